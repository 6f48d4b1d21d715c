//! Keeps the error of a long sum logarithmic in its length: no accumulator takes more than a short chain of terms.
//!
//! A sum that is held in registers becomes nested loops, each of which starts from zero and adds its part to the loop
//! around it. A banded sum keeps its total in memory and adds one part to it for each band, so a deep one is done in
//! several passes.

use super::{Nest, Role, Schedule};

/// A banded product's chains may be this many times longer, which makes them as long as the matrix routine's.
const PRODUCT_ALLOWANCE: usize = 16;

impl Nest {
    fn is_rounded_sum(&self) -> bool {
        self.accumulators.iter().any(|accumulator| accumulator.is_rounded_sum)
    }

    /// How many terms each result has.
    fn depth(&self) -> usize {
        self.extent((0..self.dims.len()).filter(|&dim| self.dims[dim].role >= Role::Reduced))
    }

    /// The most terms that a total in memory may take in a row, or `None` if the sum does not round.
    fn longest_banded_chain(&self, longest_chain: usize) -> Option<usize> {
        let allowance = if self.accumulators.iter().any(|it| it.is_product) { PRODUCT_ALLOWANCE } else { 1 };
        self.is_rounded_sum().then_some(longest_chain * allowance)
    }

    /// Whether a reduction in bands of this many elements can be accurate, if need be in several passes.
    pub(super) fn allows_bands(&self, band: usize, longest_chain: usize) -> bool {
        let Some(deepest) = self.longest_banded_chain(longest_chain).map(|chain| chain * band) else {
            return true;
        };
        // The partial results of a reduction must take less memory than its operands. A scan cannot be cut into parts.
        let can_be_cut =
            self.dims_with(Role::Scanned).next().is_none() && self.points() / deepest <= self.traffic() / 8;
        self.depth() <= deepest || can_be_cut
    }
}

impl Schedule {
    fn band(&self) -> Option<usize> {
        self.sweep?.band
    }

    /// Whether each band is summed by itself before it is added to the total.
    pub fn sums_each_band(&self) -> bool {
        self.nest.longest_banded_chain(self.longest_chain).is_some_and(|chain| self.nest.depth() > chain)
    }

    /// Returns the length of the runs for [`Nest::in_two_passes`], if this is a banded sum that is too deep.
    pub fn accurate_run_length(&self) -> Option<usize> {
        let deepest = self.nest.longest_banded_chain(self.longest_chain)? * self.band()?;
        let depth = Some(self.nest.depth()).filter(|&depth| depth > deepest)?;
        let extent = self.nest.dims[self.nest.dims_with(Role::Reduced).next()?].extent;
        let longest = (deepest / (depth / extent)).max(1);
        Some((longest.div_ceil(2)..=longest).rfind(|&run| extent.is_multiple_of(run)).unwrap_or(longest))
    }

    /// For each dim, the lengths of the blocks that its loop is cut into, the outermost first. Each block is summed by
    /// itself. A dim that has none is a plain loop.
    pub fn summed_blocks(&self) -> Vec<Vec<usize>> {
        let dims = &self.nest.dims;
        let mut blocks = vec![Vec::new(); dims.len()];
        if !self.nest.is_rounded_sum() || self.band().is_some() {
            return blocks;
        }
        let swept = self.sweep.filter(|sweep| dims[sweep.dim].role >= Role::Reduced);
        let scalar = (0..dims.len())
            .filter(|&dim| dims[dim].role >= Role::Reduced && swept.is_none_or(|sweep| sweep.dim != dim));
        let loops = scalar.map(|dim| (dim, 1)).chain(swept.map(|sweep| (sweep.dim, sweep.lanes)));
        // Going outwards from the innermost loop, `chain` counts the terms that one iteration adds in a row.
        let mut chain = 1;
        for (dim, mut step) in loops.rev() {
            while chain * (dims[dim].extent / step) > self.longest_chain {
                step *= (self.longest_chain / chain).max(1);
                blocks[dim].insert(0, step);
                chain = 1;
            }
            chain *= dims[dim].extent.div_ceil(step);
        }
        blocks
    }
}
