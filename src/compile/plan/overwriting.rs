//! Lets an elementwise kernel write over an operand that exists only in its group.
//!
//! A block then has half as much to keep in the cache. And if a routine made the operand, that routine now writes to the result's
//! own memory, and waits for it while it has arithmetic to do.

use super::{Kernel, PlanBuilder};
use crate::common::*;
use crate::compile::nest::Sweep;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Use, Work};

/// `shared` are the buffers that something outside the group uses.
pub(super) fn overwrite_operands(group: &mut Group, plan: &mut PlanBuilder, shared: &FxHashSet<BufferId>) {
    for position in 1..group.dispatches.len() {
        let Work::Generated(kernel) = group.dispatches[position].work else { continue };
        let Some([operand, result]) = overwritten(group, position, plan, shared) else { continue };
        let uses = group.dispatches.iter_mut().flat_map(|dispatch| &mut dispatch.uses);
        uses.filter(|used| used.buffer == operand).for_each(|used| used.buffer = result);
        if let Kernel::Nest(schedule) = &mut plan.kernels[kernel] {
            schedule.is_in_place = true;
        }
    }
}

/// Returns an operand of a dispatch, and the result that can take its place.
fn overwritten(
    group: &Group,
    position: usize,
    plan: &PlanBuilder,
    shared: &FxHashSet<BufferId>,
) -> Option<[BufferId; 2]> {
    let (before, [own, after @ ..]) = group.dispatches.split_at(position) else { return None };
    let Work::Generated(kernel) = own.work else { return None };
    let Kernel::Nest(schedule) = &plan.kernels[kernel] else { return None };
    let (number, result) = own.uses.iter().enumerate().filter(|it| it.1.written).exactly_one().ok()?;
    let is_in_blocks = |used: &Use| used.locality.is_multiple_of(group.rows);
    let is_spent = |operand: &&Use| {
        let mut earlier = uses_of(before, operand.buffer).peekable();
        operand.overwritable
            && !shared.contains(&operand.buffer)
            && plan.bytes(operand.buffer) == plan.bytes(result.buffer)
            && earlier.peek().is_some_and(|(_, first)| first.written)
            && earlier.all(|(_, used)| is_in_blocks(used))
            && is_in_blocks(operand)
            && uses_of(after, operand.buffer).next().is_none()
    };
    let operand = own.uses.iter().find(is_spent)?;
    // A result that leaves the group might instead take the place of an array in memory, such as a loop's carry.
    let has_better_place = own.uses.iter().any(|used| used.overwritable && shared.contains(&used.buffer));
    let is_from_routine =
        |(it, _): (&Dispatch, _)| it.work.is_product() || matches!(it.work, Work::Depthwise(_));
    let pays = !shared.contains(&result.buffer)
        || (!has_better_place && uses_of(before, operand.buffer).next().is_some_and(is_from_routine));
    let is_long = |sweep: Sweep| {
        schedule.nest.dims[sweep.dim].extent / sweep.lanes >= plan.target.machine.masked_row_vectors
    };
    let is_suited = pays
        && is_in_blocks(result)
        && result.shift == 0
        && uses_of(before, result.buffer).next().is_none()
        && uses_of(after, result.buffer).all(|(_, used)| is_in_blocks(used))
        && (!schedule.overlaps_last_vector() || schedule.sweep.is_some_and(is_long))
        && schedule.nest.fills(number);
    is_suited.then_some([operand.buffer, result.buffer])
}

fn uses_of(dispatches: &[Dispatch], buffer: BufferId) -> impl Iterator<Item = (&Dispatch, &Use)> {
    let uses = dispatches.iter().flat_map(|dispatch| dispatch.uses.iter().map(move |used| (dispatch, used)));
    uses.filter(move |(_, used)| used.buffer == buffer)
}
