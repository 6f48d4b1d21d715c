//! Sees inside native loops.
//!
//! A kernel in such a loop may take a few nanoseconds, which is less than reading the clock. So the loop is compiled again,
//! to note in a *probe* which kernel it is in and how often it has run each. Another thread samples the probe, and the
//! loop's time is shared out by those samples. The processor overlaps neighbouring kernels, so a tiny one's time is partly
//! its neighbours'.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::Label;
use crate::common::*;
use crate::compile::PlanBuilder;
use tracelo_runtime::execute::{Activity, Dispatch};

const SAMPLING_PERIOD: Duration = Duration::from_micros(50);

pub(in crate::runtime) struct Sampler<'a> {
    plan: &'a PlanBuilder,
    /// The number of each of [`PlanBuilder::probed`].
    numbers: FxHashMap<Activity, usize>,
    /// The number of the dispatch that is running, or zero, and then how often each has run.
    probe: Vec<AtomicU64>,
    /// How often the probe was found to hold each number.
    samples: Vec<AtomicU64>,
}

impl<'a> Sampler<'a> {
    pub fn new(plan: &'a PlanBuilder) -> Self {
        let numbers = plan.probed();
        let zeros = || (0..=numbers.len()).map(|_| AtomicU64::new(0)).collect();
        Self { plan, probe: zeros(), samples: zeros(), numbers }
    }

    /// Whether the plan has no native loop.
    pub fn is_idle(&self) -> bool {
        self.numbers.is_empty()
    }

    pub(super) fn probe(&self, activity: Activity) -> Option<*mut u8> {
        self.numbers.contains_key(&activity).then(|| self.probe.as_ptr().cast_mut().cast())
    }

    /// Takes samples for as long as `run` runs.
    pub(super) fn during<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let (is_over, Self { probe, samples, .. }) = (AtomicBool::new(false), self);
        let sample = || {
            while !is_over.load(Relaxed) {
                samples[probe[0].load(Relaxed) as usize].fetch_add(1, Relaxed);
                std::thread::sleep(SAMPLING_PERIOD);
            }
        };
        std::thread::scope(|scope| {
            scopeguard::defer!(is_over.store(true, Relaxed));
            let refused = |error| error!(Io, "cannot start the profiler's thread: {error}").caused_by(error);
            std::thread::Builder::new().spawn_scoped(scope, sample).map_err(refused)?;
            run()
        })
    }

    /// Lists the kernels of a native loop, each with how often it has run and with its share of the loop's time. What the
    /// loop itself does between them comes first. For any other dispatch, and for a loop that no sample has caught, the
    /// list is empty.
    pub(super) fn parts(&self, dispatch: &Dispatch) -> Vec<(Label, u64, f64)> {
        let parts = self.plan.with_kernels_inside(dispatch);
        let read = |counts: &[AtomicU64], part: &Dispatch| {
            self.numbers.get(&part.activity()).map_or(0, |&number| counts[number].load(Relaxed))
        };
        let total: u64 = parts.iter().map(|part| read(&self.samples, part)).sum();
        let part = |part: &&Dispatch| {
            (Label::of(part), read(&self.probe, part), read(&self.samples, part) as f64 / total as f64)
        };
        parts.iter().filter(|_| total > 0).map(part).collect()
    }
}
