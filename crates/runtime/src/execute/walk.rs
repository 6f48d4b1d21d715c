//! Walks over a plan's steps, at any depth.

use super::plan::{BufferId, Dispatch, Group, Loop, Plan, Step, Waves, Work};

impl Plan {
    /// Lists every step, with those inside loops and branches.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut all = Vec::new();
        self.steps.iter().for_each(|step| step.visit(&mut |step| all.push(step)));
        all
    }

    /// The most threads that any dispatch runs on.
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

    /// Makes every step run on at most `most` threads, which changes no result.
    pub fn limit_threads(&mut self, most: usize) {
        self.threads = self.threads.min(most);
        self.steps.iter_mut().for_each(|step| step.limit_threads(most));
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.all_steps().into_iter().flat_map(|step| match step {
            Step::Group(group) => &group.dispatches[..],
            _ => &[],
        })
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
            Step::Loop(repeated) => repeated.condition.iter_mut().chain(&mut repeated.body).for_each(limit),
            Step::Waves(all) => {
                all.waves.iter_mut().for_each(|wave| wave.threads = wave.threads.min(most));
                all.shared.iter_mut().flat_map(|iteration| &mut iteration.steps).for_each(limit);
            }
            Step::Branch { branches, .. } => branches.iter_mut().flatten().for_each(limit),
            Step::Copy { .. } | Step::Call { .. } => {}
        }
    }

    pub fn rename(&mut self, new: &dyn Fn(BufferId) -> BufferId) {
        let visit = |buffer: &mut BufferId, _| *buffer = new(*buffer);
        for_each_buffer!(self, visit, |step| step.rename(new), mut)
    }

    /// Each buffer that it uses, at any depth, and whether it is written there.
    pub fn mentions(&self) -> Vec<(BufferId, bool)> {
        let (mut mentions, mut nested) = (Vec::new(), Vec::new());
        let mut visit = |buffer: &BufferId, written| mentions.push((*buffer, written));
        for_each_buffer!(self, visit, |step| nested.extend(step.mentions()));
        [mentions, nested].concat()
    }

    pub fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Step)) {
        visitor(self);
        match self {
            Step::Loop(repeated) => {
                repeated.condition.iter().chain(&repeated.body).for_each(|step| step.visit(visitor))
            }
            Step::Waves(waves) => {
                waves.iterations().flat_map(|iteration| &iteration.steps).for_each(|step| step.visit(visitor))
            }
            Step::Branch { branches, .. } => branches.iter().flatten().for_each(|step| step.visit(visitor)),
            Step::Group(_) | Step::Copy { .. } | Step::Call { .. } => {}
        }
    }
}
