//! How many threads each group is worth.

use crate::common::*;
use crate::execute::{BufferId, Group, Plan, Step};

/// A group that gives up its threads may make its neighbours do so too. This bounds how far that spreads.
const ROUNDS: usize = 3;

impl Plan {
    /// Returns how many threads are worth having for this many cycles of work.
    pub fn threads_for(&self, cycles: usize) -> usize {
        (2 * (cycles / self.tuning.parallel_cycles)).min(self.threads)
    }

    /// Gives each group among the steps its threads.
    pub fn choose_threads(&self, steps: &mut [Step]) {
        let groups = steps
            .iter_mut()
            .filter_map(|step| if let Step::Group(group) = step { Some(group) } else { None });
        let mut groups = groups.collect_vec();
        for group in &mut groups {
            group.threads = self.threads_for(group.cost()).min(group.most_blocks()).max(1);
        }
        keep_data_on_one_core(groups, self);
    }
}

/// Leaves one thread to each group that would save less time than it takes to move its arrays between the cores' caches.
/// They move if a group on one thread uses them too.
fn keep_data_on_one_core(mut groups: Vec<&mut Group>, plan: &Plan) {
    let tuning = &plan.tuning;
    let uses = |group: &Group| {
        group.dispatches.iter().flat_map(|it| &it.uses).map(|it| (it.buffer, it.written)).collect_vec()
    };
    let written: FxHashSet<BufferId> =
        groups.iter().flat_map(|it| uses(it)).filter(|it| it.1).map(|it| it.0).collect();
    for _ in 0..ROUNDS {
        // A group that touches only a corner of an array leaves the rest where it is.
        let mut alone: FxHashMap<BufferId, usize> = FxHashMap::default();
        for dispatch in groups.iter().filter(|it| it.threads == 1).flat_map(|it| &it.dispatches) {
            for used in dispatch.uses.iter().filter(|used| written.contains(&used.buffer)) {
                let most = alone.entry(used.buffer).or_default();
                *most = plan.bytes(used.buffer).min(dispatch.origin.bytes).max(*most);
            }
        }
        let mut has_changed = false;
        for group in groups.iter_mut().filter(|it| it.threads > 1) {
            let buffers = uses(group).into_iter().map(|it| it.0).unique();
            let moved: usize =
                buffers.filter_map(|it| alone.get(&it)).filter(|&&it| it <= tuning.most_reread_bytes).sum();
            if group.cost() < tuning.parallel_cycles + moved / tuning.moved_bytes_per_cycle {
                (group.threads, has_changed) = (1, true);
            }
        }
        if !has_changed {
            break;
        }
    }
}
