//! LU, Cholesky's factorization and triangular solves, as loops that eliminate one column in each iteration.

use crate::common::*;
use crate::ir::Direction::{Ge, Gt, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated};

/// LU with partial pivoting. Returns the factors, the pivots and `info`.
pub(super) fn lu(a: Term<'_>) -> [Term<'_>; 3] {
    let count = a.extent(-2).min(a.extent(-1));
    let [pivots, info] = [count, 1].map(|length| a.filled(DType::I32, [1, length], 0.0));
    repeated(count, [a, pivots, info], |own, [a, pivots, info]| {
        let (rows, columns) = (a.rows(), a.columns());
        let best = first_greatest(a.line(-1, own).size(), -2, own);
        let a = a.swapped(-2, own, best);
        let (row, column) = (a.line(-2, own), a.line(-1, own));
        let pivot = row.line(-1, own);
        let factors = column / pivot.or_one();
        let eliminated =
            a.unless(columns.is(Gt, own), a - factors * row).unless(columns.equals(own), factors);
        let info = info.unless(info.equals(0.0) & pivot.is_zero(), own + 1.0);
        [a.unless(rows.is(Gt, own), eliminated), pivots.with_lines(-1, own, best + 1.0), info]
    })
}

/// The index of the first greatest of `sizes` along the axis, from `first` on. A NaN counts as zero.
pub(super) fn first_greatest<'a>(sizes: Term<'a>, axis: isize, first: Term<'a>) -> Term<'a> {
    let is_candidate = sizes.position(axis).is(Ge, first);
    let sizes = sizes.only(is_candidate & sizes.equals(sizes));
    (sizes.equals(sizes.max_along(axis)) & is_candidate).first_along(axis)
}

/// Returns the factor, with the other triangle of `a` kept, and `info`.
pub(super) fn cholesky(a: Term<'_>, lower: bool) -> [Term<'_>; 2] {
    // The upper factor of a matrix is the transposed lower factor of its transpose.
    let turned = |x| if lower { x } else { Term::transposed(x) };
    let success = a.filled(DType::I32, [1, 1], 0.0);
    let [factor, info] = repeated(a.extent(-1), [turned(a), success], |own, [a, info]| {
        let column = a.line(-1, own);
        let pivot = column.line(-2, own).real();
        let info = info.unless(info.equals(0.0) & !pivot.is(Gt, 0.0), own + 1.0);
        let column = column.over(pivot.sqrt()).unless(a.rows().equals(own), pivot.sqrt().promoted(a));
        let eliminated = (a - column * column.adjoint()).unless(a.columns().equals(own), column);
        [a.unless(a.is_row(Ge) & a.columns().is(Ge, own) & info.equals(0.0), eliminated), info]
    });
    [turned(factor), info]
}

/// Computes `stablehlo.triangular_solve` with these attributes.
pub(in crate::passes) fn substitute<'a>(
    [a, b]: [Term<'a>; 2],
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose: Transposition,
) -> Term<'a> {
    // `x a = b` is `a' x' = b'`.
    let turned = |x| if left_side { x } else { Term::transposed(x) };
    let flips = (transpose != Transposition::None) == left_side;
    let (a, lower) = if flips { (a.transposed(), !lower) } else { (a, lower) };
    let (a, order) = (if transpose == Transposition::Adjoint { a.conj() } else { a }, a.extent(-1));
    let [x] = repeated(order, [turned(b)], |step, [x]| {
        let own = if lower { step } else { step.constant(Extent::from(order) - 1) - step };
        let (column, row) = (a.line(-1, own), x.line(-2, own));
        let solved = if unit_diagonal { row } else { row / column.line(-2, own) };
        let is_open = x.rows().is(if lower { Gt } else { Lt }, own);
        [x.unless(is_open, x - column * solved).unless(x.rows().equals(own), solved)]
    });
    turned(x)
}
