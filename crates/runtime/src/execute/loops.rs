//! Runs a loop whose iterations are in order, and puts its carries back in their places afterwards.

use std::collections::{BTreeMap, BTreeSet};

use super::executor::{Addresses, Executor};
use super::loans::Memory;
use super::pace::Pace;
use super::plan::{BufferId, Loop, Step};
use super::wavefront::Backlog;
use crate::common::*;

impl Executor<'_> {
    pub(super) fn repeat(
        &self,
        repeated: &Loop,
        addresses: &mut Addresses,
        memory: &mut Memory,
    ) -> Result<()> {
        let (mut iterations, mut backlog) = (0, repeated.wavefront.as_deref().map(Backlog::new));
        let (mut pace, was_alone) = (Pace::of(repeated), addresses.is_alone);
        loop {
            self.steps(&repeated.condition, addresses, memory)?;
            if self.scalar(repeated.predicate, addresses) == 0 {
                break;
            }
            match repeated.wavefront.as_ref().zip(backlog.as_mut()) {
                None => match &mut pace {
                    Some(pace) => {
                        addresses.is_alone = pace.is_alone;
                        pace.timed(|| self.steps(&repeated.body, addresses, memory))?
                    }
                    None => self.steps(&repeated.body, addresses, memory)?,
                },
                Some((wavefront, backlog)) => {
                    for (step, sweep) in repeated.body.iter().zip(&wavefront.sweeps) {
                        match (step, sweep) {
                            (Step::Group(group), Some(sweep)) => {
                                backlog.put_off(self, group, sweep, addresses)
                            }
                            _ => self.steps(std::slice::from_ref(step), addresses, memory)?,
                        }
                    }
                }
            }
            repeated.swaps.iter().for_each(|(carry, next)| addresses.buffers.swap(carry.0, next.0));
            iterations += 1;
        }
        pace.into_iter().for_each(Pace::remember);
        addresses.is_alone = was_alone;
        backlog.iter_mut().for_each(|backlog| backlog.catch_up(self));
        self.undo_swaps(&repeated.swaps, iterations, addresses);
        Ok(())
    }

    /// Moves each buffer back into its own memory, which is all that the steps after a loop may use.
    fn undo_swaps(&self, swaps: &[(BufferId, BufferId)], iterations: usize, addresses: &mut Addresses) {
        // An iteration gives each buffer the memory of its predecessor.
        let mut predecessors = BTreeMap::new();
        for &(a, b) in swaps {
            let [of_a, of_b] = [a, b].map(|it| predecessors.get(&it).copied().unwrap_or(it));
            predecessors.extend([(a, of_b), (b, of_a)]);
        }
        let carries: BTreeSet<BufferId> = swaps.iter().map(|swap| swap.0).collect();
        while let Some((first, second)) = predecessors.pop_first() {
            let rest = std::iter::successors(Some(second), |buffer| predecessors.remove(buffer));
            let cycle: SmallVec<[_; 4]> =
                [first].into_iter().chain(rest.take_while(|&it| it != first)).collect();
            let mut holders = cycle.clone();
            holders.rotate_right(iterations % cycle.len());
            for (place, &owner) in cycle.iter().enumerate() {
                let (holder, held) =
                    (holders[place], holders.iter().position(|&it| it == owner).expect("a cycle"));
                if holder != owner {
                    self.exchange([owner, holder], |it| carries.contains(&it), addresses);
                    holders.swap(place, held);
                }
            }
        }
    }

    /// Makes two buffers trade their memory. The contents of those that are needed go with them.
    fn exchange(
        &self,
        [a, b]: [BufferId; 2],
        is_needed: impl Fn(BufferId) -> bool,
        addresses: &mut Addresses,
    ) {
        addresses.buffers.swap(a.0, b.0);
        match [a, b].map(is_needed) {
            // SAFETY: the two are distinct buffers of one size, and both are the plan's to write.
            [true, true] => unsafe {
                std::ptr::swap_nonoverlapping(addresses.of(a), addresses.of(b), self.plan.bytes(a))
            },
            [true, false] => self.copy(b, a, addresses),
            [false, true] => self.copy(a, b, addresses),
            [false, false] => {}
        }
    }
}
