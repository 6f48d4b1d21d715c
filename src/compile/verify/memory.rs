//! Follows the steps in order, and tracks which buffer each range of shared memory holds.

use std::collections::BTreeMap;

use crate::common::*;
use crate::compile::plan::methods::StepMethods as _;

use super::{Checked, ensure};
use tracelo_runtime::execute::{Allocation, BufferId, Group, Loop, Plan, Step, Waves};

pub(super) fn check(plan: &Plan) -> Checked {
    let place = |buffer: BufferId| {
        if let Allocation::Arena { offset } = plan.buffers[buffer.0].allocation { Some(offset) } else { None }
    };
    Memory::new(plan.arena_bytes).steps(plan, &plan.steps, &place)
}

#[derive(Default)]
struct Memory {
    bytes: usize,
    /// The occupied ranges, by their start. Each has its end and the buffer that it holds.
    ranges: BTreeMap<usize, (usize, BufferId)>,
    /// The buffers that have been written, and whether each has escaped being overwritten since.
    is_intact: FxHashMap<BufferId, bool>,
}

impl Memory {
    fn new(bytes: usize) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Records a use of a buffer. Its first use must write it, and evicts whatever was in its range.
    fn touch(&mut self, buffer: BufferId, start: usize, bytes: usize, is_written: bool) -> Checked {
        let end = start.saturating_add(bytes);
        if bytes == 0 || self.is_intact.contains_key(&buffer) {
            return self.check_intact(buffer);
        }
        ensure(end <= self.bytes, || format!("{buffer:?} ends outside its memory"))?;
        ensure(is_written, || format!("{buffer:?} is read before it is written"))?;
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
        ensure(self.is_intact.get(&buffer) != Some(&false), || {
            format!("{buffer:?} is overwritten while it is live")
        })
    }

    /// Follows `steps`. `place` gives the offset of each buffer that is in this memory.
    fn steps(&mut self, plan: &Plan, steps: &[Step], place: &dyn Fn(BufferId) -> Option<usize>) -> Checked {
        for step in steps {
            let mut mentions = step.mentions();
            match step {
                Step::Loop(Loop { condition, body, swaps, predicate, .. }) => {
                    // A buffer that is written before the loop and used in it must stay intact through every iteration.
                    mentions.retain(|mention| self.is_intact.contains_key(&mention.0));
                    mentions.extend(swaps.iter().map(|swap| (swap.1, true)));
                    self.mention(plan, &mentions, place)?;
                    self.steps(plan, condition, place)?;
                    self.mention(plan, &[(*predicate, false)], place)?;
                    self.steps(plan, body, place)?;
                }
                Step::Branch { branches, .. } => {
                    self.mention(plan, &std::mem::take(&mut mentions)[..1], place)?;
                    branches.iter().try_for_each(|branch| self.steps(plan, branch, place))?;
                }
                Step::Waves(waves) => check_iterations(plan, waves)?,
                Step::Group(group) => check_scratch(plan, group)?,
                Step::Copy { .. } | Step::Call { .. } => {}
            }
            self.mention(plan, &mentions, place)?;
        }
        Ok(())
    }

    /// Records the use of buffers that are all needed at once.
    fn mention(
        &mut self,
        plan: &Plan,
        mentions: &[(BufferId, bool)],
        place: &dyn Fn(BufferId) -> Option<usize>,
    ) -> Checked {
        let (written, read): (Vec<_>, Vec<_>) = mentions.iter().copied().partition(|mention| mention.1);
        for (buffer, is_written) in written.into_iter().chain(read) {
            let is_usable = match plan.buffers[buffer.0].allocation {
                Allocation::Nowhere => false,
                Allocation::Argument(_) | Allocation::Constant(_) => !is_written,
                Allocation::Arena { .. }
                | Allocation::Iteration
                | Allocation::Result
                | Allocation::Donated(_) => true,
            };
            ensure(is_usable, || format!("{buffer:?} has no memory that may be used so"))?;
            place(buffer)
                .map_or(Ok(()), |offset| self.touch(buffer, offset, plan.bytes(buffer), is_written))?;
        }
        mentions.iter().try_for_each(|mention| self.check_intact(mention.0))
    }
}

fn check_iterations(plan: &Plan, waves: &Waves) -> Checked {
    let threads = waves.waves.iter().map(|wave| wave.threads).max().unwrap_or(1);
    waves.iterations().zip([threads, 1]).try_for_each(|(iteration, threads)| {
        ensure(iteration.bytes.saturating_mul(threads) <= plan.bytes(waves.scratch), || {
            "the iterations lack memory".into()
        })?;
        let (mut memory, locals) =
            (Memory::new(iteration.bytes), FxHashMap::from_iter(iteration.locals.iter().copied()));
        let place = |buffer| locals.get(&buffer).copied();
        memory.mention(plan, &[(iteration.counter, true)], &place)?;
        memory.steps(plan, &iteration.steps, &place)
    })
}

/// Checks a thread's scratch memory. It holds every dispatch's workspace throughout the group, and the blocks of values
/// that pass from one dispatch to the next.
fn check_scratch(plan: &Plan, group: &Group) -> Checked {
    let (has, bytes) = group.scratch.map_or((0, 0), |(buffer, bytes)| (plan.bytes(buffer), bytes));
    ensure(bytes.saturating_mul(group.threads) <= has, || "the threads of a group lack memory".into())?;
    let (mut memory, workspaces) =
        (Memory::new(bytes), (plan.buffers.len()..).map(BufferId).zip(&group.dispatches));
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
