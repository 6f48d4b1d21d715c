//! Where a group's rows are cut into blocks.

use std::ops::Range;

/// Whole blocks are kept unless they give some thread more than its share, by that share divided by this.
const TOLERATED_EXCESS_DIVISOR: usize = 24;

pub(super) struct Cuts {
    pub count: usize,
    rows: usize,
    /// The length of every block but the last. Without one, the blocks are as equal as they can be.
    block: Option<usize>,
}

impl Cuts {
    /// No block has more than `block` rows. Seven blocks would leave one of two threads idle for an eighth of the time, so their
    /// rows are cut into eight.
    pub(super) fn new(rows: usize, block: usize, threads: usize) -> Self {
        let whole = Self { count: rows.div_ceil(block), rows, block: Some(block) };
        if threads == 1 {
            return whole;
        }
        let (share, longest) = (rows.div_ceil(threads), whole.count.div_ceil(threads) * block);
        let count = share.div_ceil(block) * threads;
        let is_uneven = longest > share + share / TOLERATED_EXCESS_DIVISOR;
        if is_uneven && count <= rows { Self { count, rows, block: None } } else { whole }
    }

    pub(super) fn rows(&self, number: usize) -> Range<usize> {
        let start = |number: usize| match self.block {
            Some(block) => self.rows.min(number * block),
            None => number * (self.rows / self.count) + number * (self.rows % self.count) / self.count,
        };
        start(number)..start(number + 1)
    }
}

#[cfg(test)]
#[path = "../../tests/unit/cuts.rs"]
mod tests;
