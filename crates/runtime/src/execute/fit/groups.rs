//! Which dispatches may share a group, and how a group's rows are cut into blocks.

use std::iter::repeat;

use num_integer::{gcd, lcm};

use super::arena::Allocator;
use crate::common::*;
use crate::execute::{Allocation, BufferId, Dispatch, Group, Plan, Use};

/// Each dispatch that joins a group is compared with all the others, so this bounds the time that planning takes.
const MOST_DISPATCHES: usize = 48;

impl Group {
    /// Returns the group that runs one dispatch whole, on one thread.
    pub fn of(dispatch: Dispatch) -> Self {
        Self {
            rows: dispatch.rows,
            block: dispatch.rows,
            threads: 1,
            scratch: None,
            dispatches: vec![dispatch],
        }
    }

    /// Roughly how many cycles the group takes on one thread.
    pub fn cost(&self) -> usize {
        self.dispatches.iter().map(|dispatch| dispatch.cost).fold(0, usize::saturating_add)
    }

    /// The most blocks that the rows can be cut into.
    pub(super) fn most_blocks(&self) -> usize {
        self.rows.div_ceil(grain(self.dispatches.iter(), self.rows))
    }
}

impl Plan {
    /// Returns the rows that the group would have with `guest` in it, or why that is not worthwhile.
    pub fn rows_with(&self, group: &Group, guest: &Dispatch) -> Result<usize, &'static str> {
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
        let (grain, row_bytes) = (grain(dispatches(), rows), row_bytes(dispatches(), rows, self));
        let workspace: usize = dispatches().map(|dispatch| dispatch.work.workspace_bytes()).sum();
        let tuning = &self.tuning;
        let fits =
            grain.saturating_mul(row_bytes) <= tuning.l2_block_bytes && workspace <= tuning.workspace_bytes;
        let has_blocks = rows / grain >= tuning.parallel_blocks.max(self.threads);
        let conditions = [
            (rows * row_bytes >= tuning.blocked_bytes, "their arrays stay in cache anyway"),
            (is_worthwhile && has_blocks, "they have too few rows in common"),
            (fits, "a block of both would not fit the cache"),
            (group.dispatches.len() < MOST_DISPATCHES, "that group is full"),
        ];
        conditions.into_iter().find(|condition| !condition.0).map_or(Ok(rows), |unmet| Err(unmet.1))
    }

    /// Chooses the block size, and gives the values that stay in the group their places. `is_shared` says whether something
    /// outside the group uses a buffer.
    pub fn lay_out(&mut self, group: &mut Group, is_shared: &dyn Fn(BufferId) -> bool) {
        let (rows, grain) = (group.rows, grain(group.dispatches.iter(), group.rows));
        let cost = group.cost();
        let tuning = &self.tuning;
        let cached_rows = tuning.l1_block_bytes / row_bytes(group.dispatches.iter(), rows, self).max(1);
        let for_cache = if group.dispatches.len() > 1 { cached_rows } else { rows };
        let blocks_per_thread = (cost / (4 * tuning.parallel_cycles)).clamp(1, 16);
        let for_balance =
            if group.threads > 1 { rows.div_ceil(group.threads * blocks_per_thread) } else { rows };
        // A product checks for cancellation itself, and would pack its right operand again for each block.
        let has_product = group.dispatches.iter().any(|it| it.work.is_product());
        let for_stopping =
            if has_product { rows } else { rows.div_ceil(1 + cost / tuning.longest_block_cycles) };
        group.block = for_cache.min(for_balance).min(for_stopping).max(1).next_multiple_of(grain).min(rows);
        // This finds the last dispatch that uses each value that stays in the group.
        let mut last_uses: FxHashMap<BufferId, Option<usize>> = FxHashMap::default();
        let uses =
            group.dispatches.iter().enumerate().flat_map(|(at, dispatch)| repeat(at).zip(&dispatch.uses));
        for (position, used) in uses {
            let is_born_here = used.written && group.dispatches.len() > 1 && !is_shared(used.buffer);
            let last = last_uses.entry(used.buffer).or_insert(is_born_here.then_some(position));
            *last = last.and(used.locality.is_multiple_of(rows).then_some(position));
        }
        let (mut allocator, mut places) = (Allocator::default(), FxHashMap::default());
        for dispatch in &mut group.dispatches {
            dispatch.workspace = allocator.take(dispatch.work.workspace_bytes());
        }
        for (position, dispatch) in group.dispatches.iter_mut().enumerate() {
            for used in dispatch.uses.iter_mut().filter(|used| last_uses[&used.buffer].is_some()) {
                let row_bytes = self.bytes(used.buffer) / rows;
                let place =
                    places.entry(used.buffer).or_insert_with(|| allocator.take(row_bytes * group.block));
                used.block = Some((*place, row_bytes));
            }
            let ending = dispatch.uses.iter().filter(|used| last_uses[&used.buffer] == Some(position));
            for (offset, row_bytes) in ending.filter_map(|used| used.block).unique() {
                allocator.give_back(offset, row_bytes * group.block);
            }
        }
        group.scratch = (allocator.size > 0)
            .then(|| (self.allocate(allocator.size * group.threads, Allocation::Nowhere), allocator.size));
    }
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
fn row_bytes<'a>(dispatches: impl Iterator<Item = &'a Dispatch>, rows: usize, plan: &Plan) -> usize {
    let of_use = |used: &Use| if used.locality > 1 { plan.bytes(used.buffer) / rows } else { 0 };
    dispatches.map(|dispatch| dispatch.uses.iter().map(of_use).sum()).max().unwrap_or(0)
}
