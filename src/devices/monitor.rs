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

pub(super) struct Monitor<T> {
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

    /// Waits until `attempt` succeeds.
    pub fn wait<R>(&self, mut attempt: impl FnMut(&mut T) -> Option<R>) -> R {
        let (mut guard, mut since) = (self.lock(), None);
        loop {
            if let Some(result) = attempt(&mut guard.0) {
                return result;
            }
            let (seen, since) = (self.version.load(Relaxed), *since.get_or_insert_with(Instant::now));
            drop(guard);
            while self.version.load(Relaxed) == seen && since.elapsed() < PATIENCE {
                // There may be more devices than cores, so the device being waited for may need this core.
                yield_now();
            }
            guard = self.lock();
            guard.1 += 1;
            while self.version.load(Relaxed) == seen {
                guard = self.changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
            }
            guard.1 -= 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, (T, usize)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
