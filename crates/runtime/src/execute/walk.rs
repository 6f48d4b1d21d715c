//! Walks over a plan's steps, at any depth.

use super::plan::{Dispatch, Plan, Step, Work};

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
            Step::Copy { .. } | Step::Call { .. } => {}
        }
    }

    /// Lists this step, and then those inside it at any depth.
    pub fn flattened(&self) -> Vec<&Step> {
        let inside: Vec<&Step> = match self {
            Step::Loop(repeated) => repeated.condition.iter().chain(&repeated.body).collect(),
            Step::Waves(waves) => waves.iterations().flat_map(|iteration| &iteration.steps).collect(),
            Step::Branch { branches, .. } => branches.iter().flatten().collect(),
            Step::Group(_) | Step::Copy { .. } | Step::Call { .. } => Vec::new(),
        };
        [self].into_iter().chain(inside.into_iter().flat_map(Step::flattened)).collect()
    }

    /// Returns the dispatches of a group. Any other step has none of its own.
    pub fn dispatches(&self) -> &[Dispatch] {
        if let Step::Group(group) = self { &group.dispatches } else { &[] }
    }
}
