//! What the compiler asks of a plan and its steps, beyond what running one needs.

use super::PlanBuilder;
use crate::common::*;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Loop, Step, Use, Waves, Work};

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

pub(super) fn group_cost(group: &Group) -> usize {
    group.dispatches.iter().map(|dispatch| dispatch.cost).fold(0, usize::saturating_add)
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

pub(super) fn use_of(buffer: BufferId, written: bool, locality: usize) -> Use {
    Use { buffer, written, overwritable: false, locality, shift: 0, block: None }
}
