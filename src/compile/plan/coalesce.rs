//! Removes copies, by merging buffers that are never live at the same time. Updates in place, loop carries
//! and donated arguments all come down to this.

use super::{Kernel, PlanBuilder};
use crate::common::*;
use tracelo_runtime::execute::{Allocation, BufferId, Dispatch, Group, Step, Use, Work};

/// The times at which a set of merged buffers is live. Each step, or each dispatch of a group, reads at one time and writes at the next.
#[derive(Default)]
struct Lifetime {
    spans: Vec<(usize, usize)>,
    merged_into: Option<BufferId>,
}

/// Merges the buffers of one block. Those from `first_local` on belong to the block, which may also overwrite the `owned`
/// ones. `results` are read after the block, and go into owned buffers where they can. Returns their new names.
pub(super) fn coalesce(
    plan: &mut PlanBuilder,
    steps: &mut Vec<Step>,
    first_local: usize,
    owned: &[BufferId],
    results: &[BufferId],
) -> Vec<BufferId> {
    let is_local = |buffer: BufferId| buffer.0 >= first_local;
    let mut lifetimes: FxHashMap<BufferId, Lifetime> =
        owned.iter().map(|&buffer| (buffer, Lifetime::default())).collect();
    let mut touch = |buffer: BufferId, from: usize, to: usize, is_replaced: bool| {
        if is_local(buffer) && matches!(plan.buffers[buffer.0].allocation, Allocation::Nowhere) {
            lifetimes.entry(buffer).or_default();
        }
        let Some(Lifetime { spans, .. }) = lifetimes.get_mut(&buffer) else { return };
        match spans.last_mut() {
            Some(span) if !is_replaced => span.1 = span.1.max(to),
            _ => spans.push((if is_replaced || is_local(buffer) { from } else { 0 }, to)),
        }
    };
    let mut now = 0;
    for step in steps.iter() {
        let (read, write) = (now, now + 1);
        now += 2;
        match step {
            Step::Copy { from, to } => {
                touch(*from, read, read, false);
                touch(*to, write, write, true);
            }
            Step::Group(group) if let Some((last, earlier)) = written_only_at_its_end(group) => {
                let earlier = earlier.iter().flat_map(in_memory).map(|used| used.buffer);
                earlier
                    .chain(group.scratch.map(|it| it.0))
                    .for_each(|buffer| touch(buffer, read, write, false));
                for used in in_memory(last) {
                    let (from, to) = span(used, read);
                    touch(used.buffer, from, to, false);
                }
            }
            // Dispatches run in order only within a block, so a buffer whose blocks are not its own is live throughout.
            Step::Group(group) => {
                now = read + 2 * group.dispatches.len();
                let uses = group.dispatches.iter().flat_map(in_memory);
                let shared = uses.filter(|used| !used.locality.is_multiple_of(group.rows));
                let shared = shared.map(|used| used.buffer).chain(group.scratch.map(|scratch| scratch.0));
                shared.for_each(|buffer| touch(buffer, read, now - 1, false));
                for (position, dispatch) in group.dispatches.iter().enumerate() {
                    for used in in_memory(dispatch) {
                        let (from, to) = span(used, read + 2 * position);
                        touch(used.buffer, from, to, false);
                    }
                }
            }
            _ => step.mentions().into_iter().for_each(|(buffer, _)| touch(buffer, read, write, false)),
        }
    }
    results.iter().for_each(|&result| touch(result, usize::MAX, usize::MAX, false));

    let mut classes = Classes { lifetimes, first_local };
    steps.retain(|step| !matches!(*step, Step::Copy { from, to } if classes.merge(from, to)));
    let mut candidates = owned.iter().copied().into_group_map_by(|&owned| plan.size(owned));
    for &result in results {
        if let Some(same_size) = candidates.get_mut(&plan.size(result))
            && let Some(taken) = same_size.iter().position(|&owned| classes.merge(owned, result))
        {
            same_size.remove(taken);
        }
    }
    steps.iter_mut().for_each(|step| step.rename(&|buffer| classes.find(buffer)));
    steps.iter().flat_map(Step::dispatches).for_each(|dispatch| mark_if_in_place(plan, dispatch));
    results.iter().map(|&result| classes.find(result)).collect()
}

/// Lists the uses of whole buffers, as opposed to those of values that stay in their group.
fn in_memory(dispatch: &Dispatch) -> impl Iterator<Item = &Use> {
    dispatch.uses.iter().filter(|used| used.block.is_none())
}

/// Splits off the group's last dispatch, if the others write only values that stay in the group.
fn written_only_at_its_end(group: &Group) -> Option<(&Dispatch, &[Dispatch])> {
    let is_read_only = |dispatch| in_memory(dispatch).all(|used| !used.written);
    group.dispatches.split_last().filter(|(_, earlier)| earlier.iter().all(is_read_only))
}

/// Tells a kernel that it overwrites an operand, so that it computes no point twice.
fn mark_if_in_place(plan: &mut PlanBuilder, dispatch: &Dispatch) {
    let is_written = |buffer| dispatch.uses.iter().any(|used| used.written && used.buffer == buffer);
    if let Work::Generated(kernel) = dispatch.work
        && let Kernel::Nest(schedule) = &mut plan.kernels[kernel]
    {
        schedule.is_in_place = dispatch.uses.iter().any(|used| used.overwritable && is_written(used.buffer));
    }
}

/// Returns the times between which a dispatch that reads at the time `read` needs a buffer.
fn span(used: &Use, read: usize) -> (usize, usize) {
    (read + usize::from(used.written), read + usize::from(!used.overwritable))
}

struct Classes {
    lifetimes: FxHashMap<BufferId, Lifetime>,
    first_local: usize,
}

impl Classes {
    fn find(&self, mut buffer: BufferId) -> BufferId {
        while let Some(next) = self.lifetimes.get(&buffer).and_then(|lifetime| lifetime.merged_into) {
            buffer = next;
        }
        buffer
    }

    /// Merges two buffers if they are never live together, and returns whether they are now one.
    fn merge(&mut self, a: BufferId, b: BufferId) -> bool {
        let (a, b) = (self.find(a), self.find(b));
        // The older name is kept, since it may be known outside.
        let (kept, dropped) = (a.min(b), a.max(b));
        if kept == dropped {
            return true;
        }
        let [Some(first), Some(second)] = self.lifetimes.get_disjoint_mut([&kept, &dropped]) else {
            return false;
        };
        let mut spans = [&first.spans[..], &second.spans].concat();
        spans.sort_unstable();
        if dropped.0 < self.first_local || spans.windows(2).any(|pair| pair[0].1 >= pair[1].0) {
            return false;
        }
        // Joining spans that touch keeps a long chain of updates linear.
        spans.dedup_by(|next, previous| {
            let touches = next.0 == previous.1 + 1;
            previous.1 = if touches { next.1 } else { previous.1 };
            touches
        });
        (first.spans, second.merged_into) = (spans, Some(kept));
        true
    }
}
