//! How a profiler hears what an executor does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Dispatch, Group};
use crate::common::*;

/// One of the things that a plan does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// The dispatch at this address.
    Dispatch(usize),
    /// The [call](super::Step::Call) of the callee with this number.
    Call(usize),
}

pub trait Observer: Sync {
    /// Hears that an activity has run, from the thread that led it. `peers` threads were running iterations of their own
    /// meanwhile, this one included.
    fn ran(&self, activity: Activity, start: Instant, duration: Duration, peers: usize);

    /// An address that a dispatch's kernel takes after its buffers, if it was compiled to take one.
    fn probe(&self, _activity: Activity) -> Option<*mut u8> {
        None
    }
}

impl Dispatch {
    pub fn activity(&self) -> Activity {
        self.source.unwrap_or(Activity::Dispatch(std::ptr::from_ref(self).addr()))
    }
}

/// Times a group. Its dispatches take turns on each block and on several threads, so each is reported as one stretch of
/// the group's time, in proportion to its work.
pub(super) struct GroupClock<'a> {
    observer: &'a dyn Observer,
    start: Instant,
    nanoseconds: SmallVec<[AtomicU64; 8]>,
}

impl<'a> GroupClock<'a> {
    pub(super) fn start(observer: &'a dyn Observer, group: &Group) -> Self {
        Self {
            observer,
            nanoseconds: group.dispatches.iter().map(|_| 1.into()).collect(),
            start: Instant::now(),
        }
    }

    /// Starts to time a block, unless the group has only one dispatch.
    pub(super) fn start_block(&self) -> Option<Instant> {
        (self.nanoseconds.len() > 1).then(Instant::now)
    }

    pub(super) fn add(&self, dispatch: usize, start: Instant) {
        self.nanoseconds[dispatch].fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
    }

    pub(super) fn report(&self, group: &Group, peers: usize) {
        let (whole, mut start) = (self.start.elapsed(), self.start);
        let total: u64 = self.nanoseconds.iter().map(|own| own.load(Relaxed)).sum();
        for (dispatch, own) in group.dispatches.iter().zip(&self.nanoseconds) {
            let share = whole.as_nanos() * u128::from(own.load(Relaxed)) / u128::from(total);
            let duration = Duration::from_nanos(share as u64);
            self.observer.ran(dispatch.activity(), start, duration, peers);
            start += duration;
        }
    }
}
