//! Places the temporary buffers in one allocation, where those that are not live together share space.

use std::collections::{BTreeMap, BTreeSet};

use crate::common::*;
use crate::execute::routines::CACHE_LINE;
use crate::execute::{Allocation, BufferId, Plan, Step};

/// Hands out ranges of an array that grows as needed: the smallest free range that fits.
#[derive(Default)]
pub(super) struct Allocator {
    pub size: usize,
    by_offset: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Allocator {
    pub(super) fn take(&mut self, bytes: usize) -> usize {
        let bytes = bytes.next_multiple_of(CACHE_LINE);
        let last = self.by_offset.last_key_value().map(|(&offset, &length)| (length, offset));
        let at_end = last.filter(|(length, offset)| offset + length == self.size);
        let (length, offset) =
            self.by_length.range((bytes, 0)..).next().copied().or(at_end).unwrap_or((0, self.size));
        self.remove(offset, length);
        self.give_back(offset.saturating_add(bytes), length.saturating_sub(bytes));
        self.size = self.size.max(offset.saturating_add(bytes));
        offset
    }

    pub(super) fn give_back(&mut self, offset: usize, bytes: usize) {
        let (mut start, mut end) = (offset, offset.saturating_add(bytes.next_multiple_of(CACHE_LINE)));
        if start == end {
            return;
        }
        if let Some((&before, &length)) =
            self.by_offset.range(..start).next_back().filter(|(before, length)| *before + *length == start)
        {
            self.remove(before, length);
            start = before;
        }
        if let Some(&length) = self.by_offset.get(&end) {
            self.remove(end, length);
            end += length;
        }
        self.by_offset.insert(start, end - start);
        self.by_length.insert((end - start, start));
    }

    fn remove(&mut self, offset: usize, length: usize) {
        self.by_offset.remove(&offset);
        self.by_length.remove(&(length, offset));
    }
}

impl Plan {
    /// Places the temporaries from `first_local` on that `steps` use, and returns the bytes that they need. `allocation` is told
    /// each one's offset.
    pub fn place(
        &mut self,
        steps: &[Step],
        first_local: usize,
        mut allocation: impl FnMut(BufferId, usize) -> Allocation,
    ) -> usize {
        let mut lifetimes =
            Lifetimes { spans: vec![None; self.buffers.len()], loop_starts: Default::default(), now: 0 };
        lifetimes.walk(steps);
        let locals = lifetimes.spans.iter().zip(&self.buffers).enumerate().skip(first_local);
        let temporaries = locals.filter(|(_, (_, slot))| matches!(slot.allocation, Allocation::Nowhere));
        let spans = temporaries
            .filter_map(|(buffer, (span, slot))| Some((buffer, (*span)?, std::cmp::Reverse(slot.bytes))));
        let mut events: Vec<_> = spans
            .flat_map(|(buffer, (first, last), bytes)| {
                [(first, false, bytes, buffer), (last, true, bytes, buffer)]
            })
            .collect();
        events.sort_unstable();

        let (mut allocator, mut offsets) = (Allocator::default(), vec![0; self.buffers.len()]);
        for (_, is_last, _, buffer) in events {
            let slot = &mut self.buffers[buffer];
            if is_last {
                allocator.give_back(offsets[buffer], slot.bytes);
            } else {
                offsets[buffer] = allocator.take(slot.bytes);
                slot.allocation = allocation(BufferId(buffer), offsets[buffer]);
            }
        }
        allocator.size
    }
}

/// For each buffer, the first and the last moment at which it is needed.
struct Lifetimes {
    spans: Vec<Option<(usize, usize)>>,
    /// For a buffer that a finished loop was the first to write, the start of that loop.
    loop_starts: FxHashMap<BufferId, usize>,
    now: usize,
}

impl Lifetimes {
    fn touch(&mut self, buffer: BufferId) {
        let span = self.spans[buffer.0].get_or_insert((self.now, self.now));
        // What a loop has filled for later steps is needed through all of its iterations.
        *span = (self.loop_starts.get(&buffer).copied().unwrap_or(span.0), self.now);
    }

    fn walk(&mut self, steps: &[Step]) {
        for step in steps {
            self.now += 1;
            let start = self.now;
            match step {
                Step::Loop(repeated) => {
                    repeated.swaps.iter().flat_map(|it| [it.0, it.1]).for_each(|buffer| self.touch(buffer));
                    // The steps of a wavefront take turns, so none of their buffers can share memory.
                    if repeated.wavefront.is_some() {
                        step.mentions().into_iter().for_each(|(buffer, _)| self.touch(buffer));
                    }
                    self.walk(&repeated.condition);
                    self.touch(repeated.predicate);
                    self.walk(&repeated.body);
                    // What comes from outside the loop is needed again on the next iteration.
                    for (buffer, _) in step.mentions() {
                        if self.spans[buffer.0].is_some_and(|span| span.0 <= start) {
                            self.touch(buffer);
                        } else {
                            self.loop_starts.insert(buffer, start);
                        }
                    }
                }
                Step::Branch { selector, branches } => {
                    self.touch(*selector);
                    branches.iter().for_each(|branch| self.walk(branch));
                }
                _ => step.mentions().into_iter().for_each(|(buffer, _)| self.touch(buffer)),
            }
        }
    }
}
