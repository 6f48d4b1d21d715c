//! Shared state that threads can wait on. Most waits are shorter than going to sleep, so a thread spins first.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

// In the unit tests these are `loom`'s, which tries every interleaving.
#[cfg(test)]
use loom::{
    sync::{Condvar, Mutex, MutexGuard, atomic::AtomicUsize},
    thread::yield_now,
};
#[cfg(not(test))]
use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic::AtomicUsize},
    thread::yield_now,
};

/// How long a thread watches for a change before it sleeps.
const PATIENCE: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 100 });

pub(crate) struct Monitor<T> {
    /// The state, and how many threads are asleep.
    state: Mutex<(T, usize)>,
    /// The number of updates so far. It changes only under the lock.
    version: AtomicUsize,
    changed: Condvar,
}

impl<T> Monitor<T> {
    pub fn new(state: T) -> Self {
        Self { state: Mutex::new((state, 0)), version: AtomicUsize::new(0), changed: Condvar::new() }
    }

    /// Changes the state, and wakes every waiting thread to check it again.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut guard = self.lock();
        let (result, has_sleepers) = (change(&mut guard.0), guard.1 > 0);
        self.version.fetch_add(1, Relaxed);
        drop(guard);
        if has_sleepers {
            self.changed.notify_all();
        }
        result
    }

    /// Works on the state in a way that no waiting thread needs to hear of.
    pub fn inspect<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.lock().0)
    }

    /// Waits until `attempt` succeeds.
    pub fn wait<R>(&self, attempt: impl FnMut(&mut T) -> Option<R>) -> R {
        self.wait_at_most(None, attempt).expect("only a limit ends a wait early")
    }

    /// Waits until `attempt` succeeds, or until the `limit` has passed.
    pub fn wait_at_most<R>(
        &self,
        limit: Option<Duration>,
        mut attempt: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        let (mut guard, mut since) = (self.lock(), None);
        loop {
            if let Some(result) = attempt(&mut guard.0) {
                return Some(result);
            }
            let (seen, since) = (self.version.load(Relaxed), *since.get_or_insert_with(Instant::now));
            let left = || limit.map(|limit| limit.saturating_sub(since.elapsed()));
            if left() == Some(Duration::ZERO) {
                return None;
            }
            drop(guard);
            while self.version.load(Relaxed) == seen && since.elapsed() < PATIENCE {
                // There may be more devices than cores, so the device being waited for may need this core.
                yield_now();
            }
            guard = self.lock();
            guard.1 += 1;
            while self.version.load(Relaxed) == seen && left() != Some(Duration::ZERO) {
                guard = match left() {
                    Some(left) => {
                        self.changed.wait_timeout(guard, left).unwrap_or_else(PoisonError::into_inner).0
                    }
                    None => self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner),
                };
            }
            guard.1 -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, (T, usize)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
