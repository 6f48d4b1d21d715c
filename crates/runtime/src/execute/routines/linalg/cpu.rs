//! The instructions and the threads that a routine may use.

use super::stopping::{stop_if_cancelled, stoppable};
use crate::common::*;
use crate::execute::routines::Isa;
use crate::execute::routines::simd::with_features;
use crate::execute::team;

/// Work of fewer multiply-adds than this is over before another thread would have joined in.
const SHARED_WORK: usize = 150_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    /// The CPU has these vectors, or else the plan would not be running.
    pub isa: Isa,
    pub threads: usize,
}

impl Cpu {
    /// Runs loops that the compiler may turn into vector code. That takes their being inlined into `loops`, and `loops`
    /// into this. Every routine spends its time in such loops or in products, so those are where it can be stopped.
    #[inline(always)]
    pub(crate) fn in_vectors<R>(self, loops: impl FnOnce() -> R) -> R {
        stop_if_cancelled();
        let mut result = None;
        // SAFETY: the CPU has the instruction set.
        unsafe {
            with_features(
                self.isa,
                #[inline(always)]
                || result = Some(loops()),
            )
        };
        result.expect("the loops have run")
    }

    /// Returns how many threads are worth having for a task that takes as long as `work` multiply-adds of a large
    /// product.
    pub(crate) fn threads_for(self, work: usize) -> usize {
        (work / SHARED_WORK).clamp(1, self.threads)
    }

    /// Runs `task` on each part: side by side and on one thread each, if the `work` is worth it.
    pub(crate) fn share<P: Send>(
        self,
        work: usize,
        parts: impl IntoIterator<Item = P>,
        task: impl Fn(Cpu, P) + Sync,
    ) {
        let parts: SmallVec<[_; 8]> = parts.into_iter().map(|part| Mutex::new(Some(part))).collect();
        let threads = self.threads_for(work).min(parts.len()).max(1);
        let own = if threads > 1 { Self { threads: 1, ..self } } else { self };
        team::run(threads, parts.len(), &|_, part| {
            stoppable(|| task(own, parts[part].lock().take().expect("one turn")))
        });
        stop_if_cancelled();
    }
}

/// Runs a block of code in [`Cpu::in_vectors`].
macro_rules! in_vectors {
    ($cpu:expr, $loops:expr) => {
        $cpu.in_vectors(
            #[inline(always)]
            || $loops,
        )
    };
}

pub(super) use in_vectors;
