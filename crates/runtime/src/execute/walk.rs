//! Walks over a plan's steps, at any depth.

use super::fit::Measure;
use super::plan::{BufferId, Dispatch, Group, Loop, Plan, Step, Waves, Work};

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
            Step::Measure(measure) => {
                let Measure { count, steps, .. } = &$($mut)? **measure;
                $visit(count, false);
                steps.into_iter().for_each($nested);
            }
            Step::Call { inputs, outputs, .. } => {
                inputs.into_iter().for_each(|input| $visit(input, false));
                outputs.into_iter().for_each(|output| $visit(output, true));
            }
        }
    };
}

impl Plan {
    /// Lists every step, with those inside loops and branches.
    pub fn all_steps(&self) -> Vec<&Step> {
        self.steps.iter().flat_map(Step::flattened).collect()
    }

    /// Makes every step run on at most `most` threads, which changes no result.
    pub(crate) fn limit_threads(&mut self, most: usize) {
        self.threads = self.threads.min(most);
        self.steps.iter_mut().for_each(|step| step.limit_threads(most));
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.all_steps().into_iter().flat_map(Step::dispatches)
    }
}

impl Step {
    fn limit_threads(&mut self, most: usize) {
        let limit = |step: &mut Step| step.limit_threads(most);
        match self {
            Step::Group(group) => {
                group.threads = group.threads.min(most);
                for dispatch in &mut group.dispatches {
                    if let Work::Linalg(linalg) = &mut dispatch.work {
                        linalg.threads = linalg.threads.map(|threads| threads.min(most));
                    }
                }
            }
            Step::Loop(repeated) => {
                repeated.wavefront.iter_mut().for_each(|it| it.threads = it.threads.min(most));
                repeated.condition.iter_mut().chain(&mut repeated.body).for_each(limit)
            }
            Step::Waves(all) => {
                all.waves.iter_mut().for_each(|wave| wave.threads = wave.threads.min(most));
                all.shared.iter_mut().flat_map(|iteration| &mut iteration.steps).for_each(limit);
            }
            Step::Branch { branches, .. } => branches.iter_mut().flatten().for_each(limit),
            Step::Measure(measure) => {
                measure.threads = measure.threads.min(most);
                measure.steps.iter_mut().for_each(limit);
            }
            Step::Copy { .. } | Step::Call { .. } => {}
        }
    }

    /// Visits the dispatches in the order in which [`Self::flattened`] has their groups.
    pub(super) fn for_each_dispatch(&mut self, visit: &mut dyn FnMut(&mut Dispatch)) {
        let inside: Vec<&mut Step> = match self {
            Step::Group(group) => return group.dispatches.iter_mut().for_each(visit),
            Step::Loop(repeated) => repeated.condition.iter_mut().chain(&mut repeated.body).collect(),
            Step::Waves(all) => {
                [&mut all.alone].into_iter().chain(&mut all.shared).flat_map(|it| &mut it.steps).collect()
            }
            Step::Branch { branches, .. } => branches.iter_mut().flatten().collect(),
            Step::Measure(measure) => measure.steps.iter_mut().collect(),
            Step::Copy { .. } | Step::Call { .. } => Vec::new(),
        };
        inside.into_iter().for_each(|step| step.for_each_dispatch(visit));
    }

    /// Lists this step, and then those inside it at any depth.
    pub fn flattened(&self) -> Vec<&Step> {
        let inside: Vec<&Step> = match self {
            Step::Loop(repeated) => repeated.condition.iter().chain(&repeated.body).collect(),
            Step::Waves(waves) => waves.iterations().flat_map(|iteration| &iteration.steps).collect(),
            Step::Branch { branches, .. } => branches.iter().flatten().collect(),
            Step::Measure(measure) => measure.steps.iter().collect(),
            Step::Group(_) | Step::Copy { .. } | Step::Call { .. } => Vec::new(),
        };
        [self].into_iter().chain(inside.into_iter().flat_map(Step::flattened)).collect()
    }

    pub fn rename(&mut self, new: &dyn Fn(BufferId) -> BufferId) {
        let visit = |buffer: &mut BufferId, _| *buffer = new(*buffer);
        for_each_buffer!(self, visit, |step| step.rename(new), mut)
    }

    /// Lists each buffer that the step uses, at any depth, and whether it is written there.
    pub fn mentions(&self) -> Vec<(BufferId, bool)> {
        let (mut mentions, mut nested) = (Vec::new(), Vec::new());
        let mut visit = |buffer: &BufferId, written| mentions.push((*buffer, written));
        for_each_buffer!(self, visit, |step| nested.extend(step.mentions()));
        [mentions, nested].concat()
    }

    /// Returns the dispatches of a group. Any other step has none of its own.
    pub fn dispatches(&self) -> &[Dispatch] {
        if let Step::Group(group) = self { &group.dispatches } else { &[] }
    }
}
