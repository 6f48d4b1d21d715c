//! The product of a matrix in compressed sparse rows with a dense one, as a gather and a scatter.

use crate::ir::Direction::{Ge, Le, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated};

/// The rows' `starts` must not fall. An entry whose place is outside the arrays counts for nothing.
pub(super) fn product<'a>(
    entries: Term<'a>,
    starts: Term<'a>,
    columns: Term<'a>,
    dense: Term<'a>,
) -> Term<'a> {
    let dense = if dense.ty().rank() == 1 { dense.with_axis(-1) } else { dense };
    let (height, depth) = (starts.extent(-1) - 1, dense.extent(-2));
    let zeros = dense.filled(dense.ty().dtype, [height, dense.extent(-1)], 0.0);
    if depth == 0 {
        return zeros;
    }
    // Bisection finds the last row that starts at or before each entry, or -1.
    let (place, limited) = (entries.position(-1).like(starts), |index: Term<'a>, count: usize| {
        index.with(BinaryOp::Max, 0.0).with(BinaryOp::Min, (count - 1) as f64)
    });
    let bounds = [-1.0, (height + 1) as f64].map(|bound| place.constant(bound));
    let [rows, _] = repeated((height + 1).ilog2() as usize + 1, bounds, |_, [low, high]| {
        let middle = low + (high - low) / 2.0;
        let is_reached = middle.is(Lt, 0.0) | starts.gathered(-1, limited(middle, height + 1)).is(Le, place);
        [low.unless(is_reached, middle), middle.unless(is_reached, high)]
    });
    let is_inside = |index: Term<'a>, count: usize| index.is(Ge, 0.0) & index.is(Lt, count as f64);
    let counts = (is_inside(rows, height) & is_inside(columns, depth)).with_axis(-1);
    let terms = (entries.with_axis(-1) * dense.gathered(-2, limited(columns, depth))).only(counts);
    zeros.with_added(-2, limited(rows, height), terms)
}
