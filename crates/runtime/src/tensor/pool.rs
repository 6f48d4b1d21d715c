//! Freed memory that waits for the next buffer, so that a function that is called again and again faults in no pages.
//!
//! The pool does not grow with the number of sizes that a program goes through: fresh memory displaces as much of the
//! oldest, and what nobody has wanted for some seconds goes too.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::buffer::Allocation;
use crate::common::*;
use crate::system::PerProcess;

/// From this size on, faulting in fresh pages costs as much as a memory-bound kernel.
pub(super) const POOLED_FROM_BYTES: usize = 32 << 10;
pub(super) const MOST_BYTES: usize = 512 << 20;
const MOST_ALLOCATIONS: usize = 256;
/// The pool may hold this much whether or not it is being reused.
const IDLE_BYTES: usize = 64 << 20;
const STALE_AFTER: Duration = Duration::from_secs(5);

static POOL: PerProcess<Mutex<Pool>> = PerProcess::new();

#[derive(Default)]
struct Pool {
    /// The allocations, with the oldest first.
    freed: VecDeque<Freed>,
    bytes: usize,
}

struct Freed {
    allocation: Allocation,
    bytes: usize,
    since: Instant,
}

impl Pool {
    /// Frees the oldest allocations for as long as `is_unwanted` holds.
    fn free_while(&mut self, is_unwanted: impl Fn(&Self, &Freed) -> bool) {
        while let Some(oldest) = self.freed.front().filter(|oldest| is_unwanted(self, oldest)) {
            self.bytes -= oldest.bytes;
            self.freed.pop_front();
        }
    }
}

/// Takes the smallest allocation that has one of these sizes. Of equal ones it takes the latest, which may still be in
/// a cache.
pub(super) fn take(sizes: RangeInclusive<usize>) -> Option<(Allocation, usize)> {
    if *sizes.start() < POOLED_FROM_BYTES {
        return None;
    }
    let mut pool = POOL.lock();
    let fitting = pool.freed.iter().enumerate().rev().filter(|(_, freed)| sizes.contains(&freed.bytes));
    let position = fitting.min_by_key(|(_, freed)| freed.bytes)?.0;
    let Freed { allocation, bytes, .. } = pool.freed.remove(position)?;
    pool.bytes -= bytes;
    Some((allocation, bytes))
}

/// Frees the largest allocation of fewer bytes. A caller whose temporaries have grown then keeps one arena, not one of each size.
pub(super) fn outgrow(bytes: usize) {
    if bytes < POOLED_FROM_BYTES {
        return;
    }
    let mut pool = POOL.lock();
    let smaller = pool.freed.iter().enumerate().filter(|(_, freed)| freed.bytes < bytes);
    if let Some((position, _)) = smaller.max_by_key(|(_, freed)| freed.bytes) {
        pool.bytes -= pool.freed.remove(position).map_or(0, |freed| freed.bytes);
    }
}

pub(super) fn give(allocation: Allocation, bytes: usize) {
    let (now, mut pool) = (Instant::now(), POOL.lock());
    pool.freed.push_back(Freed { allocation, bytes, since: now });
    pool.bytes += bytes;
    pool.free_while(|pool, oldest| {
        let is_stale = pool.bytes > IDLE_BYTES && now - oldest.since > STALE_AFTER;
        is_stale || pool.bytes > MOST_BYTES || pool.freed.len() > MOST_ALLOCATIONS
    });
}

/// Frees about `bytes`, but leaves what an idle pool may hold.
pub(crate) fn shrink_by(bytes: usize) {
    let mut pool = POOL.lock();
    let kept = pool.bytes.saturating_sub(bytes).max(IDLE_BYTES);
    pool.free_while(|pool, _| pool.bytes > kept);
}

/// Gives all the pool's memory back to the system.
pub fn empty() {
    POOL.lock().free_while(|_, _| true);
}
