//! Waiting for effects, and the failures of those that had no `Result` to carry them.

use std::collections::VecDeque;
use std::thread::{ThreadId, current};

use parking_lot::Condvar;

use crate::common::*;
use crate::frontend::queue::Lane;

/// A program that never asks must not pile failures up: so many for each thread, and in all.
const MOST_REMEMBERED: [usize; 2] = [64, 4096];

static UNSEEN: Mutex<VecDeque<(ThreadId, Error)>> = Mutex::new(VecDeque::new());

/// The number of the next call with effects, and those of the unfinished ones.
static RUNNING: Mutex<(u64, Vec<u64>)> = Mutex::new((0, Vec::new()));
static FINISHED: Condvar = Condvar::new();

/// Returns once every callback that this thread has dispatched is finished, with the oldest of their failures that
/// nobody has seen yet.
///
/// A failure is unseen if its callback ran outside `jit` or in an [asynchronous](crate::Jit::asynchronous) call, and no
/// result of it has been read or checked.
pub fn effects_barrier() -> Result<()> {
    Lane::Compiled.drain_to(0);
    let own = current().id();
    oldest_unseen(|thread| thread == own)
}

/// [`effects_barrier`] for the callbacks that any thread has dispatched before this call. Inside a callback it is an error,
/// since it would wait for that one.
pub fn global_effects_barrier() -> Result<()> {
    require!(!crate::channels::is_in_callback(), invalid!("a callback cannot wait for all callbacks"));
    let mut running = RUNNING.lock();
    let first_later = running.0;
    FINISHED.wait_while(&mut running, |running| running.1.iter().any(|&number| number < first_later));
    drop(running);
    oldest_unseen(|_| true)
}

fn oldest_unseen(is_wanted: impl Fn(ThreadId) -> bool) -> Result<()> {
    let mut unseen = UNSEEN.lock();
    let found = unseen.iter().position(|entry| is_wanted(entry.0));
    found.and_then(|position| unseen.remove(position)).map_or(Ok(()), |entry| Err(entry.1))
}

/// A call with effects, from its dispatch to its end.
pub(in crate::frontend) struct Dispatched {
    number: u64,
    thread: ThreadId,
}

impl Dispatched {
    pub fn now() -> Self {
        let (next, open) = &mut *RUNNING.lock();
        open.push(*next);
        *next += 1;
        Self { number: *next - 1, thread: current().id() }
    }

    /// For a call that runs at once, which the thread's earlier effects precede.
    pub fn in_order() -> Self {
        Lane::Compiled.drain_to(0);
        Self::now()
    }

    pub fn fail(&self, error: &Error) {
        remember(self.thread, error);
    }
}

impl Drop for Dispatched {
    fn drop(&mut self) {
        RUNNING.lock().1.retain(|&number| number != self.number);
        FINISHED.notify_all();
    }
}

pub(in crate::frontend) fn remember_failure(error: &Error) {
    remember(current().id(), error);
}

fn remember(thread: ThreadId, error: &Error) {
    let mut unseen = UNSEEN.lock();
    if unseen.iter().filter(|entry| entry.0 == thread).count() < MOST_REMEMBERED[0] {
        unseen.push_back((thread, error.clone()));
    }
    let oldest = (unseen.len() > MOST_REMEMBERED[1]).then(|| unseen.pop_front());
    // A user's error may run any code when it is dropped.
    drop((unseen, oldest));
}

/// Notes that the user is about to get `error`.
pub(in crate::frontend) fn forget_failure(error: Error) -> Error {
    UNSEEN.lock().retain(|entry| !entry.1.is(&error));
    error
}
