//! Follows the steps in order, and tracks which buffer each range of shared memory holds.

use std::collections::BTreeMap;

use super::Checked;
use crate::common::*;
use tracelo_runtime::execute::{Allocation, BufferId, Group, Loop, Plan, Slot, Step, Waves};

pub(super) fn check(plan: &Plan) -> Checked {
    let offset = |(buffer, slot): (usize, &Slot)| match slot.allocation {
        Allocation::Arena { offset } => Some((BufferId(buffer), offset)),
        _ => None,
    };
    let offsets =
        plan.measured.clone().unwrap_or_else(|| plan.buffers.iter().enumerate().filter_map(offset).collect());
    Memory::new(plan.arena_bytes, offsets).steps(plan, &plan.steps)
}

#[derive(Default)]
struct Memory {
    bytes: usize,
    /// The offset of each buffer that is in this memory.
    offsets: FxHashMap<BufferId, usize>,
    /// The occupied ranges, by their start. Each has its end and the buffer that it holds.
    ranges: BTreeMap<usize, (usize, BufferId)>,
    /// The buffers that have been written, and whether each has escaped being overwritten since.
    is_intact: FxHashMap<BufferId, bool>,
}

impl Memory {
    fn new(bytes: usize, offsets: impl IntoIterator<Item = (BufferId, usize)>) -> Self {
        Self { bytes, offsets: offsets.into_iter().collect(), ..Self::default() }
    }

    /// Records a use of a buffer. Its first use must write it, and evicts whatever was in its range.
    fn touch(&mut self, buffer: BufferId, start: usize, bytes: usize, is_written: bool) -> Checked {
        let end = start.saturating_add(bytes);
        if bytes == 0 || self.is_intact.contains_key(&buffer) {
            return self.check_intact(buffer);
        }
        require!(end <= self.bytes, "{buffer:?} ends outside its memory");
        require!(is_written, "{buffer:?} is read before it is written");
        while let Some((&other, &(_, evicted))) =
            self.ranges.range(..end).next_back().filter(|it| it.1.0 > start)
        {
            self.ranges.remove(&other);
            self.is_intact.insert(evicted, false);
        }
        self.ranges.insert(start, (end, buffer));
        self.is_intact.insert(buffer, true);
        Ok(())
    }

    fn check_intact(&self, buffer: BufferId) -> Checked {
        require!(self.is_intact.get(&buffer) != Some(&false), "{buffer:?} is overwritten while it is live");
        Ok(())
    }

    fn steps(&mut self, plan: &Plan, steps: &[Step]) -> Checked {
        for step in steps {
            let mut mentions = step.mentions();
            match step {
                Step::Loop(Loop { condition, body, swaps, predicate, wavefront, .. }) => {
                    // A buffer that is written before the loop and used in it must stay intact through every iteration.
                    mentions.retain(|mention| self.is_intact.contains_key(&mention.0) || wavefront.is_some());
                    mentions.extend(swaps.iter().map(|swap| (swap.1, true)));
                    self.mention(plan, &mentions)?;
                    self.steps(plan, condition)?;
                    self.mention(plan, &[(*predicate, false)])?;
                    self.steps(plan, body)?;
                }
                Step::Branch { branches, .. } => {
                    self.mention(plan, &std::mem::take(&mut mentions)[..1])?;
                    branches.iter().try_for_each(|branch| self.steps(plan, branch))?;
                }
                Step::Waves(waves) => check_iterations(plan, waves)?,
                Step::Group(group) => check_scratch(plan, group)?,
                Step::Measure(_) | Step::Copy { .. } | Step::Call { .. } => {}
            }
            self.mention(plan, &mentions)?;
        }
        Ok(())
    }

    /// Records the use of buffers that are all needed at once.
    fn mention(&mut self, plan: &Plan, mentions: &[(BufferId, bool)]) -> Checked {
        let (written, read): (Vec<_>, Vec<_>) = mentions.iter().copied().partition(|mention| mention.1);
        for (buffer, is_written) in written.into_iter().chain(read) {
            let is_usable = match plan.buffers[buffer.0].allocation {
                Allocation::Nowhere => false,
                Allocation::Argument(_) | Allocation::Constant(_) | Allocation::Symbols => !is_written,
                Allocation::Arena { .. } | Allocation::Iteration | Allocation::Measured => true,
                Allocation::Result | Allocation::Donated(_) => true,
            };
            require!(is_usable, "{buffer:?} has no memory that may be used so");
            if let Some(&offset) = self.offsets.get(&buffer) {
                self.touch(buffer, offset, plan.bytes(buffer), is_written)?;
            }
        }
        mentions.iter().try_for_each(|mention| self.check_intact(mention.0))
    }
}

fn check_iterations(plan: &Plan, waves: &Waves) -> Checked {
    let threads = waves.waves.iter().map(|wave| wave.threads).max().unwrap_or(1);
    waves.iterations().zip([threads, 1]).try_for_each(|(iteration, threads)| {
        let bytes = iteration.bytes.saturating_mul(threads);
        require!(bytes <= plan.bytes(waves.scratch), "the iterations lack memory");
        let mut memory = Memory::new(iteration.bytes, iteration.locals.iter().copied());
        memory.mention(plan, &[(iteration.counter, true)])?;
        memory.steps(plan, &iteration.steps)
    })
}

/// Checks a thread's scratch memory. It holds every dispatch's workspace throughout the group, and the blocks of values
/// that pass from one dispatch to the next.
fn check_scratch(plan: &Plan, group: &Group) -> Checked {
    let (has, bytes) = group.scratch.map_or((0, 0), |(buffer, bytes)| (plan.bytes(buffer), bytes));
    require!(bytes.saturating_mul(group.threads) <= has, "the threads of a group lack memory");
    let (mut memory, workspaces) =
        (Memory::new(bytes, []), (plan.buffers.len()..).map(BufferId).zip(&group.dispatches));
    workspaces
        .clone()
        .try_for_each(|(name, it)| memory.touch(name, it.workspace, it.work.workspace_bytes(), true))?;
    for dispatch in &group.dispatches {
        for used in dispatch.uses.iter().chain(&dispatch.uses) {
            let Some((offset, row_bytes)) = used.block else { continue };
            memory.touch(used.buffer, offset, row_bytes * group.block, used.written)?;
        }
    }
    workspaces.into_iter().try_for_each(|(name, _)| memory.check_intact(name))
}
