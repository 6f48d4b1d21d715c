//! Runs dispatches that work on the same rows block by block, so that what one writes the next finds in cache.
//!
//! This is what fuses across reductions and products: a softmax, a layer norm or a whole attention head is
//! a group, and a value that never leaves its group exists only one block at a time.

use super::methods::{DispatchMethods as _, StepMethods as _, group_cost};
use std::iter::repeat;

use num_integer::{gcd, lcm};

use super::PlanBuilder;
use super::arena::Allocator;
use super::overwriting::overwrite_operands;
use super::threads::{keep_data_on_one_core, threads_for};
use crate::common::*;
use crate::explain;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Step, Use, Work};

/// Each dispatch that joins a group is compared with all the others, so this bounds the time that planning takes.
const MOST_DISPATCHES: usize = 48;

struct Node {
    step: Step,
    /// The node's place in the new order.
    rank: usize,
    /// Whether a later node has to wait for it.
    is_awaited: bool,
}

/// `results` are the buffers that are read after these steps.
pub(super) fn grouped(plan: &mut PlanBuilder, steps: Vec<Step>, results: &[BufferId]) -> Vec<Step> {
    let mut nodes: Vec<Node> = Vec::new();
    let mut writers: FxHashMap<BufferId, usize> = FxHashMap::default();
    let mut readers: FxHashMap<BufferId, Vec<usize>> = FxHashMap::default();
    for (rank, step) in steps.into_iter().enumerate() {
        let mentions = step.mentions();
        let mut awaited: Vec<usize> =
            mentions.iter().filter_map(|(buffer, _)| writers.get(buffer).copied()).collect();
        if let Step::Copy { from, .. } = step {
            // The copy can be dropped only if the other readers of its source stay ahead of it.
            awaited.extend(readers.remove(&from).unwrap_or_default());
        }
        awaited.sort_by_key(|&node| std::cmp::Reverse(nodes[node].rank));
        let latest = awaited.first().map_or(0, |&node| nodes[node].rank);
        let large =
            mentions.iter().filter(|(buffer, _)| plan.bytes(*buffer) > plan.target.machine.l2_block_bytes);
        let siblings = large.filter_map(|(buffer, _)| readers.get(buffer)?.last().copied());
        let host =
            awaited.iter().copied().chain(siblings).find_map(|node| match (&nodes[node].step, &step) {
                (Step::Group(host), Step::Group(guest))
                    if nodes[node].rank >= latest || !nodes[node].is_awaited =>
                {
                    Some((node, rows_with(host, &guest.dispatches[0], plan)?))
                }
                _ => None,
            });
        let own = host.map_or(nodes.len(), |host| host.0);
        match (host, step) {
            (Some((node, rows)), Step::Group(guest)) => {
                let Node { step: Step::Group(host), rank: place, .. } = &mut nodes[node] else {
                    unreachable!("hosts are groups")
                };
                host.rows = rows;
                host.dispatches.extend(guest.dispatches);
                *place = if *place < latest { rank } else { *place };
            }
            (_, step) => nodes.push(Node { step, rank, is_awaited: false }),
        }
        awaited.into_iter().filter(|&node| node != own).for_each(|node| nodes[node].is_awaited = true);
        for (buffer, written) in mentions {
            if written {
                writers.insert(buffer, own);
            } else {
                readers.entry(buffer).or_default().push(own);
            }
        }
    }

    nodes.sort_by_key(|node| node.rank);
    let mut steps: Vec<Step> = nodes.into_iter().map(|node| node.step).collect();
    let mut owners: FxHashMap<BufferId, usize> = FxHashMap::default();
    let mut shared: FxHashSet<BufferId> = results.iter().copied().collect();
    for (position, step) in steps.iter().enumerate() {
        let buffers = step.mentions().into_iter().map(|mention| mention.0);
        shared.extend(buffers.filter(|&buffer| *owners.entry(buffer).or_insert(position) != position));
    }
    for step in &mut steps {
        if let Step::Group(group) = step {
            let blocks = group.rows.div_ceil(grain(group.dispatches.iter(), group.rows));
            group.threads = threads_for(group_cost(group), plan).min(blocks).max(1);
        }
    }
    keep_data_on_one_core(&mut steps, plan);
    for step in &mut steps {
        if let Step::Group(group) = step {
            overwrite_operands(group, plan, &shared);
            lay_out(group, plan, &shared);
        }
    }
    steps
}

/// Returns the rows that the group would have with `guest` in it, if that is both right and worthwhile.
fn rows_with(group: &Group, guest: &Dispatch, plan: &PlanBuilder) -> Option<usize> {
    let (mut rows, mut is_worthwhile) = (gcd(group.rows, guest.rows), false);
    for (own, theirs) in
        group.dispatches.iter().flat_map(|dispatch| &dispatch.uses).cartesian_product(&guest.uses)
    {
        if own.buffer == theirs.buffer {
            let locality = gcd(own.locality, theirs.locality);
            if own.written || theirs.written {
                rows = gcd(rows, locality);
            }
            is_worthwhile |= locality > 1;
        }
    }
    let dispatches = || group.dispatches.iter().chain([guest]);
    let (grain, row_bytes) = (grain(dispatches(), rows), row_bytes(dispatches(), rows, plan));
    let workspace: usize = dispatches().map(|dispatch| dispatch.work.workspace_bytes()).sum();
    let machine = &plan.target.machine;
    let fits =
        grain.saturating_mul(row_bytes) <= machine.l2_block_bytes && workspace <= machine.workspace_bytes;
    let has_blocks = rows / grain >= machine.parallel_blocks.max(plan.threads);
    let conditions = [
        (rows * row_bytes >= machine.blocked_bytes, "their arrays stay in cache anyway"),
        (is_worthwhile && has_blocks, "they have too few rows in common"),
        (fits, "a block of both would not fit the cache"),
        (group.dispatches.len() < MOST_DISPATCHES, "that group is full"),
    ];
    let last = group.dispatches.last()?;
    let pair = fmt::from_fn(|f| {
        write!(f, "{} runs apart from {} at {}", guest.summary(), last.summary(), last.origin.location)
    });
    explain::all_hold(&guest.origin.location, pair, conditions).then_some(rows)
}

/// Chooses the block size, and gives the values that stay in the group their places.
fn lay_out(group: &mut Group, plan: &mut PlanBuilder, shared: &FxHashSet<BufferId>) {
    let (rows, grain) = (group.rows, grain(group.dispatches.iter(), group.rows));
    let cost = group_cost(group);
    let machine = &plan.target.machine;
    let cached_rows = machine.l1_block_bytes / row_bytes(group.dispatches.iter(), rows, plan).max(1);
    let for_cache = if group.dispatches.len() > 1 { cached_rows } else { rows };
    let blocks_per_thread = (cost / (4 * machine.parallel_cycles)).clamp(1, 16);
    let for_balance = if group.threads > 1 { rows.div_ceil(group.threads * blocks_per_thread) } else { rows };
    // A product checks for cancellation itself, and would pack its right operand again for each block.
    let has_product = group.dispatches.iter().any(|it| matches!(it.work, Work::Gemm(_)));
    let for_stopping =
        if has_product { rows } else { rows.div_ceil(1 + cost / machine.longest_block_cycles) };
    group.block = for_cache.min(for_balance).min(for_stopping).max(1).next_multiple_of(grain).min(rows);
    for (before, dispatch) in group.dispatches.iter().tuple_windows() {
        let pair = fmt::from_fn(|f| {
            write!(f, "{} follows {} at {}", dispatch.summary(), before.summary(), before.origin.location)
        });
        let remark = format_args!("{pair} on each of {} blocks", rows.div_ceil(group.block));
        explain::applied(&dispatch.origin.location, remark);
    }

    // This finds the last dispatch that uses each value that stays in the group.
    let mut last_uses: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
    let uses = group.dispatches.iter().enumerate().flat_map(|(at, dispatch)| repeat(at).zip(&dispatch.uses));
    for (position, used) in uses {
        let is_born_here = used.written && group.dispatches.len() > 1 && !shared.contains(&used.buffer);
        let last = last_uses.entry(used.buffer).or_insert(is_born_here.then_some(position));
        *last = last.and(used.locality.is_multiple_of(rows).then_some(position));
    }
    let (mut allocator, mut places) = (Allocator::default(), FxHashMap::default());
    for dispatch in &mut group.dispatches {
        dispatch.workspace = allocator.take(dispatch.work.workspace_bytes());
    }
    for (position, dispatch) in group.dispatches.iter_mut().enumerate() {
        for used in dispatch.uses.iter_mut().filter(|used| last_uses[&used.buffer].is_some()) {
            let row_bytes = plan.bytes(used.buffer) / rows;
            let place = places.entry(used.buffer).or_insert_with(|| allocator.take(row_bytes * group.block));
            used.block = Some((*place, row_bytes));
        }
        let ending = dispatch.uses.iter().filter(|used| last_uses[&used.buffer] == Some(position));
        for (offset, row_bytes) in ending.filter_map(|used| used.block).unique() {
            allocator.give_back(offset, row_bytes * group.block);
        }
    }
    group.scratch =
        (allocator.size > 0).then(|| (plan.temporary(allocator.size * group.threads), allocator.size));
}

/// Returns the number that the group's rows in a block should be a multiple of.
fn grain<'a>(dispatches: impl Iterator<Item = &'a Dispatch>, rows: usize) -> usize {
    // A few rows more than a dispatch's grain waste little, so a grain that large need not be met exactly.
    let own = |dispatch: &Dispatch| match dispatch.rows / rows {
        scale if scale >= dispatch.grain => 1,
        scale => dispatch.grain.div_ceil(scale),
    };
    dispatches.map(own).fold(1, |grain, own| {
        if lcm(grain, own) <= 2 * grain.max(own) { lcm(grain, own) } else { grain.max(own) }
    })
}

/// Returns the most bytes that any one dispatch touches for one of the group's rows.
fn row_bytes<'a>(dispatches: impl Iterator<Item = &'a Dispatch>, rows: usize, plan: &PlanBuilder) -> usize {
    let of_use = |used: &Use| if used.locality > 1 { plan.bytes(used.buffer) / rows } else { 0 };
    dispatches.map(|dispatch| dispatch.uses.iter().map(of_use).sum()).max().unwrap_or(0)
}
