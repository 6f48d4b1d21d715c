//! How many threads each group is worth.

use super::PlanBuilder;
use super::methods::group_cost;
use crate::common::*;
use tracelo_runtime::execute::{BufferId, Group, Step};

/// A group that gives up its threads may make its neighbours do so too. This bounds how far that spreads.
const ROUNDS: usize = 3;

/// Helpers that have fallen asleep take about this many times as long to join in as those that are awake.
const SLOWER_FROM_SLEEP: usize = 16;

/// Returns how many threads are worth having for this many cycles of work.
pub(super) fn threads_for(cycles: usize, plan: &PlanBuilder) -> usize {
    (2 * (cycles / plan.target.machine.parallel_cycles)).min(plan.threads)
}

/// Leaves one thread to each group that would save less time than it takes to move its arrays between the cores' caches.
/// They move if a group on one thread uses them too.
pub(super) fn keep_data_on_one_core(steps: &mut [Step], plan: &PlanBuilder) {
    let machine = &plan.target.machine;
    let mut groups: Vec<&mut Group> = steps
        .iter_mut()
        .filter_map(|step| if let Step::Group(group) = step { Some(group) } else { None })
        .collect();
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
                buffers.filter_map(|it| alone.get(&it)).filter(|&&it| it <= machine.most_reread_bytes).sum();
            if group_cost(group) < machine.parallel_cycles + moved / machine.moved_bytes_per_cycle {
                (group.threads, has_changed) = (1, true);
            }
        }
        if !has_changed {
            break;
        }
    }
}

/// Takes the threads from a loop's body if only short groups in its branches have them. A branch may be taken too rarely to
/// find the helpers awake, and without threads the whole loop can become one native function.
pub(super) fn keep_branches_on_one_core(body: &mut [Step], plan: &PlanBuilder) {
    fn leave_one_thread(step: &mut Step) {
        match step {
            Step::Group(group) => group.threads = 1,
            Step::Branch { branches, .. } => branches.iter_mut().flatten().for_each(leave_one_thread),
            _ => {}
        }
    }
    let longest = SLOWER_FROM_SLEEP * plan.target.machine.parallel_cycles;
    let needs_threads = |step: &Step| {
        let is_branch = matches!(step, Step::Branch { .. });
        step.flattened().into_iter().any(|inside| match inside {
            Step::Group(group) => group.threads > 1 && (!is_branch || group_cost(group) > longest),
            Step::Waves(_) | Step::Call { .. } => true,
            _ => false,
        })
    };
    if !body.iter().any(needs_threads) {
        body.iter_mut().for_each(leave_one_thread);
    }
}
