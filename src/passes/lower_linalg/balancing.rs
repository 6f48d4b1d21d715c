//! Exact similarity transformations that make a finite matrix's eigenvalues less sensitive to rounding.

use super::permutations::sorting;
use crate::common::*;
use crate::ir::Direction::{Gt, Lt, Ne};
use crate::ir::*;
use crate::passes::term::{Term, repeated, repeated_while};

/// Scaling only helps accuracy, so it may stop unfinished after this many passes over the rows.
const MOST_PASSES: f64 = 32.0;

/// Moves the eigenvalues that can be read off the diagonal to its ends. Returns `p' a p`, the permutation `p`, and a row
/// that marks the indices that are left between those ends.
pub(super) fn isolate<'a>(a: Term<'a>) -> [Term<'a>; 3] {
    let (order, is_linked) = (a.extent(-1), !a.is_zero() & a.is_row(Ne));
    let start = [a.filled(DType::I32, [1, order], 0.0), a.filled(DType::Bool, [1, 1], 1.0)];
    // An index's key is 0 while it is coupled. The sooner it comes free, the further out it goes.
    let [keys, _] = repeated_while(
        start,
        |_, [_, has_changed]| has_changed,
        |round, [keys, _]| {
            let is_coupled = keys.equals(0.0);
            let links = is_linked & is_coupled & is_coupled.transposed();
            let goes_last = is_coupled & !links.max_along(-1).transposed();
            let goes_first = is_coupled & !links.max_along(-2);
            let distance = order as f64 - round;
            [
                keys.unless(goes_first, -distance).unless(goes_last, distance),
                (goes_first | goes_last).max_along(-1),
            ]
        },
    );
    let permutation = sorting(keys, a);
    let is_coupled = (keys.equals(0.0).transposed() & !permutation.is_zero()).max_along(-2);
    [permutation.transposed().matmul(a).matmul(permutation), permutation, is_coupled]
}

/// Scales by powers of two until each row that `is_coupled` is about as long as its column. Returns the matrix, and a
/// column of the factors that its eigenvectors need.
pub(super) fn balance<'a>(a: Term<'a>, is_coupled: Term<'a>) -> [Term<'a>; 2] {
    let (order, limit) = (a.extent(-1), a.least_normal().powf(-0.5));
    let start = [a, a.filled(a.ty().dtype.real(), [order, 1], 1.0), a.filled(DType::Bool, [1, 1], 1.0)];
    let goes_on = |pass: Term<'a>, [.., has_changed]: [Term<'a>; 3]| has_changed & pass.is(Lt, MOST_PASSES);
    let [a, scales, _] = repeated_while(start, goes_on, |_, [a, scales, has_changed]| {
        repeated(order, [a, scales, has_changed.constant(0.0)], |own, [a, scales, has_changed]| {
            let (lines, scale) = ([a.line(-2, own), a.line(-1, own).transposed()], scales.line(-2, own));
            let [row, column] = lines.map(|line| line.only(is_coupled & is_coupled.line(-1, own)).length(-1));
            let wanted = (row.sqrt() / column.sqrt() * 2f64.sqrt()).power_of_two();
            let factor = wanted.with(BinaryOp::Min, limit / scale).with(BinaryOp::Max, 1.0 / limit / scale);
            // The elements outside the coupled part grow too.
            let largest =
                (lines[0].size() / factor).with(BinaryOp::Max, lines[1].size() * factor).max_along(-1);
            let helps = row.with(BinaryOp::Min, column).is(Gt, 0.0)
                & (column * factor + row / factor).is(Lt, 0.95 * (column + row))
                & largest.is(Lt, limit * limit);
            let factors = factor.unless(!(helps & a.rows().equals(own)), 1.0);
            [a.times(factors.transposed() / factors), scales * factors, has_changed | helps]
        })
    });
    [a, scales]
}
