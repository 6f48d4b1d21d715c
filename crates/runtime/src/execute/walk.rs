//! Walks over a plan's steps, at any depth.

use super::plan::{Dispatch, Plan, Step, Work};

impl Plan {
    /// Lists every step, with those inside loops and branches.
    pub fn all_steps(&self) -> Vec<&Step> {
        let mut all = Vec::new();
        self.steps.iter().for_each(|step| step.visit(&mut |step| all.push(step)));
        all
    }

    /// Makes every step run on at most `most` threads, which changes no result.
    pub(crate) fn limit_threads(&mut self, most: usize) {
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
