//! The zeros around a convolution's input, which are never stored.

use super::{Axis, offsets};

/// An element's coordinates along up to three padded axes.
pub type Place = [isize; 3];

/// Where a product's left operand ends. An element outside is zero, and its address means nothing.
#[derive(Clone, Debug)]
pub struct Borders {
    pub extents: Place,
    /// The operand's stride along each of the padded axes.
    pub strides: [isize; 3],
    /// The place of the first row's first tap. `rows` says how that place moves from row to row.
    pub origin: Place,
    pub rows: Vec<Axis<3>>,
    /// The least and the greatest offsets that a tap adds to the place of its row.
    pub reach: [Place; 2],
}

impl Borders {
    #[inline(always)]
    pub(super) fn place(&self, row: usize) -> Place {
        let moved = offsets(&self.rows, row);
        [0, 1, 2].map(|axis| self.origin[axis] + moved[axis])
    }

    #[inline(always)]
    pub(super) fn contains(&self, row: Place, tap: Place) -> bool {
        (0..3).all(|axis| (0..self.extents[axis]).contains(&(row[axis] + tap[axis])))
    }

    #[inline(always)]
    pub(super) fn contains_all_taps(&self, row: Place) -> bool {
        self.contains(row, self.reach[0]) && self.contains(row, self.reach[1])
    }
}
