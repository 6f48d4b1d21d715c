//! Runs dispatches that work on the same rows block by block, so that what one writes the next finds in cache.
//!
//! This is what fuses across reductions and products: a softmax, a layer norm or a whole attention head is
//! a group, and a value that never leaves its group exists only one block at a time.

use super::PlanBuilder;
use super::methods::DispatchMethods as _;
use super::overwriting::overwrite_operands;
use crate::common::*;
use crate::explain;
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Step};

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
    plan.choose_threads(&mut steps);
    for step in &mut steps {
        if let Step::Group(group) = step {
            overwrite_operands(group, plan, &shared);
            plan.lay_out(group, &|buffer| shared.contains(&buffer));
            remark_on_blocks(group);
        }
    }
    steps
}

fn rows_with(group: &Group, guest: &Dispatch, plan: &PlanBuilder) -> Option<usize> {
    let last = group.dispatches.last()?;
    let remark = |reason: &&str| {
        let (own, theirs) = (fmt::from_fn(|f| f.write_str(&guest.summary())), placed(last));
        explain::declined(&guest.origin.location, format_args!("{own} runs apart from {theirs}: {reason}"));
    };
    plan.rows_with(group, guest).inspect_err(remark).ok()
}

fn remark_on_blocks(group: &Group) {
    for (before, dispatch) in group.dispatches.iter().tuple_windows() {
        let (own, blocks) =
            (fmt::from_fn(|f| f.write_str(&dispatch.summary())), group.rows.div_ceil(group.block));
        let remark = format_args!("{own} follows {} on each of {blocks} blocks", placed(before));
        explain::applied(&dispatch.origin.location, remark);
    }
}

fn placed(dispatch: &Dispatch) -> impl fmt::Display {
    fmt::from_fn(|f| write!(f, "{} at {}", dispatch.summary(), dispatch.origin.location))
}
