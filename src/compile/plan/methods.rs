//! What the compiler asks of a plan and its steps, beyond what running one needs.

use super::PlanBuilder;
use crate::common::*;
use tracelo_runtime::execute::{BufferId, Dispatch, Step, Use, Work};

impl PlanBuilder {
    /// Returns the most threads that any dispatch runs on.
    pub fn most_threads(&self) -> usize {
        let own = |step: &Step| match step {
            Step::Group(group) => {
                let inner = |dispatch: &Dispatch| {
                    if let Work::Linalg(linalg) = &dispatch.work { linalg.threads } else { None }
                };
                group.dispatches.iter().filter_map(inner).fold(group.threads, usize::max)
            }
            Step::Waves(all) => all.waves.iter().map(|wave| wave.threads).fold(1, usize::max),
            Step::Measure(measure) => measure.threads,
            _ => 1,
        };
        self.all_steps().into_iter().map(own).fold(1, usize::max)
    }
}

pub(crate) trait DispatchMethods {
    /// Returns the result's type, and the ops without their dialects.
    fn summary(&self) -> String;
}

impl DispatchMethods for Dispatch {
    fn summary(&self) -> String {
        let all = self.origin.ops.iter().filter_map(|op| op.rsplit('.').next());
        let counts = all.clone().counts();
        let ops =
            all.unique().map(|op| if counts[op] == 1 { op.into() } else { format!("{op}*{}", counts[op]) });
        self.origin.result.iter().map(ToString::to_string).chain(ops).join(" ")
    }
}

pub(super) fn use_of(buffer: BufferId, written: bool) -> Use {
    Use { buffer, written, overwritable: false, locality: 1, shift: 0, block: None }
}
