//! One piece of work in a queue, and when it is given up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tracelo_runtime::system::cancellation::{Cancellation, Steering as _, should_stop};

use super::Event;
use crate::common::*;

/// When a task whose results have all been dropped is given up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Abandon {
    /// The task has effects.
    Never,
    /// The task is short. Running it costs little, and keeps the timings of programs that drop their results true.
    IfSuspended,
    AtOnce,
}

pub(super) struct Task {
    pub event: Event,
    /// This is taken by whoever runs the task or gives it up.
    work: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    cancellation: Cancellation,
    abandon: Abandon,
    is_wanted: AtomicBool,
}

/// What a task's results share. It is dropped with the last of them.
pub(super) struct Interest(pub Arc<Task>);

impl Task {
    /// The task follows the `gate` of its stream, and the cancellation of the thread that makes it.
    pub fn new(event: Event, work: Box<dyn FnOnce() + Send>, gate: &Cancellation, abandon: Abandon) -> Self {
        let cancellation = Cancellation::new().within(gate).within(&Cancellation::current());
        Self { event, work: Some(work).into(), cancellation, abandon, is_wanted: true.into() }
    }

    pub fn run(&self) {
        self.cancellation.scope(|| {
            // A suspended task sleeps here. A cancelled one still starts, since other processes may wait to hear from it.
            should_stop();
            let work = self.work.lock().take();
            // Work reports its own failures. What is left to catch here is a panic in a user's `Drop`.
            drop(catch_unwind(AssertUnwindSafe(|| work.map(|work| work()))));
        })
    }

    /// Stops the task, or drops it if it has not started. That releases its inputs, which may abandon their tasks in turn.
    pub fn give_up(&self) {
        self.cancellation.cancel();
        let work = self.work.lock().take();
        drop(work);
    }

    pub fn give_up_if_abandoned(&self) {
        let is_due = || match self.abandon {
            Abandon::Never => false,
            Abandon::IfSuspended => self.cancellation.is_suspended(),
            Abandon::AtOnce => true,
        };
        if !self.is_wanted.load(SeqCst) && !self.event.has_happened() && is_due() {
            self.give_up();
        }
    }
}

impl Interest {
    pub fn abandon(&self) -> Abandon {
        self.0.abandon
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.is_wanted.store(false, SeqCst);
        self.0.give_up_if_abandoned();
    }
}
