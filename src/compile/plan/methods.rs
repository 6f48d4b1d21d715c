//! What the compiler asks of a plan and its steps, beyond what running one needs.

use crate::common::*;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Loop, Plan, Step, Use, Waves, Work};

pub(crate) trait PlanMethods {
    /// Returns the most threads that any dispatch runs on.
    fn most_threads(&self) -> usize;
}

impl PlanMethods for Plan {
    fn most_threads(&self) -> usize {
        let own = |step: &Step| match step {
            Step::Group(group) => {
                let inner = |dispatch: &Dispatch| {
                    if let Work::Linalg(linalg) = &dispatch.work { linalg.threads } else { None }
                };
                group.dispatches.iter().filter_map(inner).fold(group.threads, usize::max)
            }
            Step::Waves(all) => all.waves.iter().map(|wave| wave.threads).fold(1, usize::max),
            _ => 1,
        };
        self.all_steps().into_iter().map(own).fold(1, usize::max)
    }
}

/// Calls `$visit` with every mention of a buffer in `$step`, and whether it is written there, and `$nested` with the
/// steps inside. With `mut` the buffers can be renamed.
macro_rules! for_each_buffer {
    ($step:expr, $visit:expr, $nested:expr $(, $mut:tt)?) => {
        match $step {
            Step::Group(Group { dispatches, scratch, .. }) => {
                let uses = dispatches.into_iter().flat_map(|dispatch| &$($mut)? dispatch.uses).filter(|used| used.block.is_none());
                uses.for_each(|used| $visit(&$($mut)? used.buffer, used.written));
                scratch.into_iter().for_each(|(buffer, _)| $visit(buffer, true));
            }
            Step::Copy { from, to } => [(from, false), (to, true)].into_iter().for_each(|it| $visit(it.0, it.1)),
            Step::Loop(Loop { condition, predicate, body, swaps, .. }) => {
                condition.into_iter().chain(body).for_each($nested);
                $visit(predicate, false);
                swaps.into_iter().flat_map(|(carry, next)| [carry, next]).for_each(|it| $visit(it, true));
            }
            Step::Waves(waves) => {
                let Waves { alone, shared, scratch, .. } = &$($mut)? **waves;
                [alone].into_iter().chain(shared).flat_map(|iteration| &$($mut)? iteration.steps).for_each($nested);
                $visit(scratch, true);
            }
            Step::Branch { selector, branches } => {
                $visit(selector, false);
                branches.into_iter().flatten().for_each($nested);
            }
            Step::Call { inputs, outputs, .. } => {
                inputs.into_iter().for_each(|input| $visit(input, false));
                outputs.into_iter().for_each(|output| $visit(output, true));
            }
        }
    };
}

pub(crate) trait StepMethods {
    fn rename(&mut self, new: &dyn Fn(BufferId) -> BufferId);
    /// Lists each buffer that the step uses, at any depth, and whether it is written there.
    fn mentions(&self) -> Vec<(BufferId, bool)>;
}

impl StepMethods for Step {
    fn rename(&mut self, new: &dyn Fn(BufferId) -> BufferId) {
        let visit = |buffer: &mut BufferId, _| *buffer = new(*buffer);
        for_each_buffer!(self, visit, |step| step.rename(new), mut)
    }

    fn mentions(&self) -> Vec<(BufferId, bool)> {
        let (mut mentions, mut nested) = (Vec::new(), Vec::new());
        let mut visit = |buffer: &BufferId, written| mentions.push((*buffer, written));
        for_each_buffer!(self, visit, |step| nested.extend(step.mentions()));
        [mentions, nested].concat()
    }
}

pub(crate) trait GroupMethods {
    fn of(dispatch: Dispatch) -> Self;
    fn cost(&self) -> usize;
    /// Whether all but the last dispatch write only values that stay in the group.
    fn is_written_only_at_its_end(&self) -> bool;
}

impl GroupMethods for Group {
    fn of(dispatch: Dispatch) -> Group {
        Group {
            rows: dispatch.rows,
            block: dispatch.rows,
            dispatches: vec![dispatch],
            threads: 1,
            scratch: None,
        }
    }

    fn cost(&self) -> usize {
        self.dispatches.iter().fold(0, |sum, dispatch| sum.saturating_add(dispatch.cost))
    }

    fn is_written_only_at_its_end(&self) -> bool {
        let earlier = self.dispatches.iter().rev().skip(1);
        earlier.flat_map(|dispatch| &dispatch.uses).all(|used| !used.written || used.block.is_some())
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

pub(super) fn whole_use(buffer: BufferId, written: bool) -> Use {
    Use { buffer, written, overwritable: false, locality: 1, shift: 0, block: None }
}
