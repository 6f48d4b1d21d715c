//! Runs stages that work on the same rows block by block, so that what one writes the next finds in cache.
//!
//! This is what fuses across reductions and products: a softmax, a layer norm or a whole attention head is
//! a group, and a value that never leaves its group exists only one block at a time.

use num_integer::{gcd, lcm};
use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::Allocator;
use super::{Group, Plan, Stage, Step};
use crate::runtime::nest::BufferId;

/// Work of fewer cycles than this is done before another thread would have joined in.
const PARALLEL_FROM_CYCLES: usize = 16_000;
/// What a stage should touch in one block: enough to pay for the call, and little enough for the L1 cache.
const BLOCK_BYTES: usize = 24 << 10;
/// What it may touch, and how much workspace a group may have, for both to stay in the L2 cache.
const LARGEST_BLOCK_BYTES: usize = 400 << 10;
const MOST_WORKSPACE_BYTES: usize = 640 << 10;
/// Smaller arrays stay in cache anyway.
const SMALLEST_BLOCKED_BYTES: usize = 48 << 10;
const MOST_STAGES: usize = 48;
/// Groups are formed as if for this many threads at least, so that a plan is much the same on any machine.
const FEWEST_BLOCKS: usize = 4;

struct Node {
    step: Step,
    /// Its place in the new order.
    rank: usize,
    /// Whether a later node has to wait for it.
    is_awaited: bool,
}

/// `results` are the buffers that are read after these steps.
pub(super) fn grouped(plan: &mut Plan, steps: Vec<Step>, results: &[BufferId]) -> Vec<Step> {
    let mut nodes: Vec<Node> = Vec::new();
    let mut writers: FxHashMap<BufferId, usize> = FxHashMap::default();
    let mut readers: FxHashMap<BufferId, Vec<usize>> = FxHashMap::default();
    for (rank, mut step) in steps.into_iter().enumerate() {
        let mentions = step.mentions();
        let mut awaited: Vec<usize> =
            mentions.iter().filter_map(|(buffer, _)| writers.get(buffer).copied()).collect();
        if let Step::Copy { from, .. } = step {
            // The copy can be dropped only if the other readers of its source stay ahead of it.
            awaited.extend(readers.remove(&from).unwrap_or_default());
        }
        awaited.sort_by_key(|&node| std::cmp::Reverse(nodes[node].rank));
        let latest = awaited.first().map_or(0, |&node| nodes[node].rank);
        let large = mentions.iter().filter(|(buffer, _)| plan.bytes(*buffer) > LARGEST_BLOCK_BYTES);
        let siblings = large.filter_map(|(buffer, _)| readers.get(buffer)?.last().copied());
        let host =
            awaited.iter().copied().chain(siblings).find_map(|node| match (&nodes[node].step, &step) {
                (Step::Group(host), Step::Group(guest))
                    if nodes[node].rank >= latest || !nodes[node].is_awaited =>
                {
                    Some((node, host.rows_with(&guest.stages[0], plan)?))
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
                host.stages.extend(guest.stages);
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
    for (position, step) in steps.iter_mut().enumerate() {
        shared.extend(
            step.mentions()
                .into_iter()
                .map(|mention| mention.0)
                .filter(|&buffer| *owners.entry(buffer).or_insert(position) != position),
        );
    }
    for step in &mut steps {
        if let Step::Group(group) = step {
            group.lay_out(plan, &shared);
        }
    }
    steps
}

impl Group {
    pub(super) fn of(stage: Stage) -> Group {
        Group { rows: stage.rows, block: stage.rows, stages: vec![stage], seats: 1, scratch: None }
    }

    pub(super) fn cost(&self) -> usize {
        self.stages.iter().fold(0, |sum, stage| sum.saturating_add(stage.cost))
    }

    /// Whether all but the last stage write only values that stay in the group.
    pub(super) fn is_written_only_at_its_end(&self) -> bool {
        self.stages
            .iter()
            .rev()
            .skip(1)
            .flat_map(|stage| &stage.uses)
            .all(|used| !used.written || used.block.is_some())
    }

    /// The rows that the group would have with `guest` in it, if that is both right and worthwhile.
    fn rows_with(&self, guest: &Stage, plan: &Plan) -> Option<usize> {
        let (mut rows, mut is_worthwhile) = (gcd(self.rows, guest.rows), false);
        for (own, theirs) in self
            .stages
            .iter()
            .flat_map(|stage| &stage.uses)
            .flat_map(|own| guest.uses.iter().map(move |theirs| (own, theirs)))
        {
            if own.buffer == theirs.buffer {
                let locality = gcd(own.locality, theirs.locality);
                if own.written || theirs.written {
                    rows = gcd(rows, locality);
                }
                is_worthwhile |= locality > 1;
            }
        }
        let stages = || self.stages.iter().chain([guest]);
        let (grain, row_bytes) = (grain(stages(), rows), row_bytes(stages(), rows, plan));
        let workspace: usize = stages().map(|stage| stage.work.workspace_bytes()).sum();
        let fits = grain.saturating_mul(row_bytes) <= LARGEST_BLOCK_BYTES
            && workspace <= MOST_WORKSPACE_BYTES
            && self.stages.len() < MOST_STAGES;
        let is_large =
            rows * row_bytes >= SMALLEST_BLOCKED_BYTES && rows / grain >= FEWEST_BLOCKS.max(plan.threads);
        (is_worthwhile && fits && is_large).then_some(rows)
    }

    /// Chooses the block size and the threads, and gives the values that stay in the group their places.
    fn lay_out(&mut self, plan: &mut Plan, shared: &FxHashSet<BufferId>) {
        let (rows, grain) = (self.rows, grain(self.stages.iter(), self.rows));
        let cost = self.cost();
        self.seats = seats_for(cost, plan.threads).min(rows.div_ceil(grain)).max(1);
        let for_cache = if self.stages.len() > 1 {
            BLOCK_BYTES / row_bytes(self.stages.iter(), rows, plan).max(1)
        } else {
            rows
        };
        let for_balance = if self.seats > 1 {
            rows.div_ceil(self.seats * (cost / (4 * PARALLEL_FROM_CYCLES)).clamp(1, 16))
        } else {
            rows
        };
        self.block = for_cache.min(for_balance).max(1).next_multiple_of(grain).min(rows);

        // For each value that stays: the last stage that uses it.
        let mut last_uses: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
        for (position, used) in self
            .stages
            .iter()
            .enumerate()
            .flat_map(|(position, stage)| stage.uses.iter().map(move |used| (position, used)))
        {
            let is_born_here = used.written && self.stages.len() > 1 && !shared.contains(&used.buffer);
            let last = last_uses.entry(used.buffer).or_insert(is_born_here.then_some(position));
            *last = last.and(used.locality.is_multiple_of(rows).then_some(position));
        }
        let (mut allocator, mut places) = (Allocator::default(), FxHashMap::default());
        self.stages
            .iter_mut()
            .for_each(|stage| stage.workspace = allocator.take(stage.work.workspace_bytes()));
        for (position, stage) in self.stages.iter_mut().enumerate() {
            for used in stage.uses.iter_mut().filter(|used| last_uses[&used.buffer].is_some()) {
                let row_bytes = plan.bytes(used.buffer) / rows;
                used.block = Some((
                    *places.entry(used.buffer).or_insert_with(|| allocator.take(row_bytes * self.block)),
                    row_bytes,
                ));
            }
            for (offset, row_bytes) in stage
                .uses
                .iter()
                .filter(|used| last_uses[&used.buffer] == Some(position))
                .filter_map(|used| used.block)
            {
                allocator.give_back(offset, row_bytes * self.block);
            }
        }
        self.scratch =
            (allocator.size > 0).then(|| (plan.temporary(allocator.size * self.seats), allocator.size));
    }
}

/// How many threads are worth having for so many cycles of work.
pub(super) fn seats_for(cycles: usize, threads: usize) -> usize {
    (2 * (cycles / PARALLEL_FROM_CYCLES)).min(threads)
}

/// The group's rows in a block should be a multiple of this.
fn grain<'a>(stages: impl Iterator<Item = &'a Stage>, rows: usize) -> usize {
    // A few rows more than a stage's grain waste little, so a grain that large need not be met exactly.
    let own = |stage: &Stage| match stage.rows / rows {
        scale if scale >= stage.grain => 1,
        scale => stage.grain.div_ceil(scale),
    };
    stages.map(own).fold(1, |grain, own| {
        if lcm(grain, own) <= 2 * grain.max(own) { lcm(grain, own) } else { grain.max(own) }
    })
}

/// The most that any one stage touches for one of the group's rows.
fn row_bytes<'a>(stages: impl Iterator<Item = &'a Stage>, rows: usize, plan: &Plan) -> usize {
    let touched = |stage: &Stage| {
        stage.uses.iter().map(|used| if used.locality > 1 { plan.bytes(used.buffer) / rows } else { 0 }).sum()
    };
    stages.map(touched).max().unwrap_or(0)
}
