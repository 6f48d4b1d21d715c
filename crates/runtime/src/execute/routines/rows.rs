//! Walks a product's rows. A division for each strip of them would take as long as a shallow product's arithmetic.

use std::ops::Range;

use super::{Gemm, Place, offsets};

/// Where a row starts in the left operand and in the result, in bytes, and its place among the borders.
#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub a: isize,
    pub c: isize,
    pub place: Place,
}

/// Remembers the line of rows, along their innermost axis, that it was last asked for.
pub(super) struct Rows<'a> {
    gemm: &'a Gemm,
    line: Range<usize>,
    first: Row,
    step: Row,
}

impl<'a> Rows<'a> {
    pub(super) fn new(gemm: &'a Gemm) -> Self {
        let last = gemm.m.len() - 1;
        let place = gemm.borders.as_ref().map_or([0; 3], |borders| borders.rows[last].strides);
        let step = Row::in_bytes(gemm, gemm.m[last].strides, place);
        Self { gemm, line: 0..0, first: Row::default(), step }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, row: usize) -> Row {
        if !self.line.contains(&row) {
            self.move_to(row);
        }
        self.after(self.first, row - self.line.start)
    }

    /// Returns the row that is `count` further along the line.
    #[inline(always)]
    pub(super) fn after(&self, row: Row, count: usize) -> Row {
        let (step, count) = (self.step, count as isize);
        let place = [0, 1, 2].map(|axis| row.place[axis] + count * step.place[axis]);
        Row { a: row.a + count * step.a, c: row.c + count * step.c, place }
    }

    /// Whether the line of the last [`Self::get`] reaches up to the row `end`.
    #[inline(always)]
    pub(super) fn reaches(&self, end: usize) -> bool {
        end <= self.line.end
    }

    fn move_to(&mut self, row: usize) {
        let (gemm, length) = (self.gemm, self.gemm.m[self.gemm.m.len() - 1].extent);
        let start = row - row % length;
        let place = gemm.borders.as_ref().map_or([0; 3], |borders| borders.place(start));
        (self.line, self.first) =
            (start..start + length, Row::in_bytes(gemm, offsets(&gemm.m, start), place));
    }
}

impl Row {
    fn in_bytes(gemm: &Gemm, [a, _, c]: [isize; 3], place: Place) -> Self {
        let sizes = gemm.element_bytes();
        Self { a: a * sizes[0] as isize, c: c * sizes[2] as isize, place }
    }
}
