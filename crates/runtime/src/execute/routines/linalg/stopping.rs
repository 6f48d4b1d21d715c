//! Leaves a factorization whose call has been cancelled.
//!
//! The routines are deep recursions whose later steps assume that the earlier ones were done, so skipping work could
//! make them panic. They are left by unwinding instead, which runs no panic hook.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::system::cancellation::{Cancelled, should_stop};

/// Runs `work`, or as much of it as comes before a [`stop_if_cancelled`] that stops it.
pub(super) fn stoppable(work: impl FnOnce()) {
    match catch_unwind(AssertUnwindSafe(work)) {
        Err(panic) if !panic.is::<Cancelled>() => resume_unwind(panic),
        _ => {}
    }
}

/// In a program that is built to abort on a panic, nothing can unwind, so the factorization runs to its end.
#[inline]
pub(super) fn stop_if_cancelled() {
    if should_stop() && cfg!(panic = "unwind") {
        resume_unwind(Box::new(Cancelled))
    }
}
