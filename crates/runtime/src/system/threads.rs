//! The one way to hand work to the pool of threads, which is rayon's. The work runs with [`StandardFloats`].

use std::sync::OnceLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{PerProcess, StandardFloats, forks};
use crate::common::*;

enum Pool {
    /// The pool that this thread belongs to, or else rayon's global one.
    Current,
    /// A forked child has lost the threads of the global pool, and rayon cannot start them again.
    AfterFork(&'static ThreadPool),
    /// The system has refused a forked child its threads.
    Missing,
}

fn pool() -> Pool {
    static AFTER_FORK: PerProcess<OnceLock<Option<ThreadPool>>> = PerProcess::new();
    if forks() == 0 || rayon::current_thread_index().is_some() {
        return Pool::Current;
    }
    let start = || ThreadPoolBuilder::new().num_threads(rayon::current_num_threads()).build().ok();
    AFTER_FORK.get_or_init(start).as_ref().map_or(Pool::Missing, Pool::AfterFork)
}

/// Offers work to the pool. Nothing may wait for it to start, since the pool may be busy or missing.
pub(crate) fn offer(work: impl FnOnce() + Send + 'static) {
    let work = || {
        let _floats = StandardFloats::enter();
        work()
    };
    match pool() {
        Pool::Current => rayon::spawn(work),
        Pool::AfterFork(pool) => pool.spawn(work),
        Pool::Missing => {}
    }
}

/// Starts work that may be waited for, though not by a thread of the pool. Without a pool, this thread does it at once.
pub fn hand_over(work: impl FnOnce() + Send + 'static) {
    if matches!(pool(), Pool::Missing) { work() } else { offer(work) }
}

/// Returns the results of `work` for all items, which start in their order and run side by side.
pub fn try_map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items = items.into_iter().enumerate().collect_vec();
    let work = |(position, item)| {
        let _floats = StandardFloats::enter();
        Ok((position, work(item)?))
    };
    let side_by_side = |items: Vec<_>| items.into_iter().par_bridge().map(work).collect::<Result<Vec<_>>>();
    let results = match (items.len() > 1).then(pool) {
        Some(Pool::Current) => side_by_side(items),
        Some(Pool::AfterFork(pool)) => pool.install(|| side_by_side(items)),
        Some(Pool::Missing) | None => items.into_iter().map(work).collect(),
    };
    Ok(results?.into_iter().sorted_by_key(|result| result.0).map(|result| result.1).collect())
}
