//! Cholesky, LU and triangular solves.

use std::ops::Range;

use super::lanes::Matrix;
use super::number::Number;
use crate::compile::codegen::formula::Term;
use crate::compile::codegen::kernel::I32;
use crate::ir::Routine;

/// Returns `start` minus the products of the pairs that `factors` gives over `range`.
fn remainder<'a>(
    a: Matrix<'a>,
    start: Number<'a>,
    range: Range<Term<'a>>,
    factors: impl Fn(Term<'a>) -> [Number<'a>; 2],
) -> Number<'a> {
    Number::of(&a.problems.fold(range, &start.parts(), |at, rest| {
        let [x, y] = factors(at);
        Number::of(rest).less(x, y).parts()
    }))
}

/// Converts an index to an `i32` that counts from 1, as LAPACK's do.
fn numbered(index: Term) -> Term {
    (index + 1).with(|writer, x| writer.resize(x, I32, true))
}

/// Records `step` in `info`, if it is the first step to have failed.
fn note<'a>(info: Matrix<'a>, step: Term<'a>, has_failed: Term<'a>) {
    let first = step.formula.int(0);
    let known = info.real(first, first);
    info.put(first, known.unless(has_failed & known.equals(0), numbered(step)));
}

/// Factors `a` in place, and returns `info`.
pub(super) fn cholesky(a: Matrix) -> Matrix {
    let (problems, info) = (a.problems, a.problems.result(1));
    let Range { start: first, end } = problems.up_to(a.rows);
    info.put(first, info.zero());
    problems.each(first..end, |own| {
        let rest =
            |row| remainder(a, a.get(row, own), first..own, |at| [a.get(row, at), a.get(own, at).conj()]);
        let pivot = rest(own).re;
        note(info, own, pivot.le(0.0));
        problems.each(own + 1..end, |row| a.set(row, own, rest(row).over(pivot.sqrt().into())));
        a.set(own, own, pivot.sqrt());
    });
    info
}

/// Factors `a` in place, and returns the pivots and `info`.
pub(super) fn lu(a: Matrix) -> [Matrix; 2] {
    let (problems, [pivots, info]) = (a.problems, [1, 2].map(|output| a.problems.result(output)));
    let [rows, columns] = [a.rows, a.columns].map(|extent| problems.formula.int(extent));
    info.put(problems.formula.int(0), info.zero());
    problems.each(problems.up_to(pivots.rows), |own| {
        let start = [a.get(own, own).size(), info.zero() + numbered(own)];
        let best = problems.fold(own + 1..rows, &start, |row, best| {
            let size = a.get(row, own).size();
            vec![best[0].unless(size.gt(best[0]), size), best[1].unless(size.gt(best[0]), numbered(row))]
        });
        let is_zero = best[0].equals(0.0);
        pivots.put(own, best[1]);
        note(info, own, is_zero);
        problems.each(own + 1..rows, |row| {
            let is_best = best[1].equals(numbered(row));
            problems.if_any(is_best, || a.swap_rows(is_best, [own, row]));
        });
        let pivot = a.get(own, own).map(|part| part.unless(is_zero, 1.0));
        problems.each(own + 1..rows, |row| {
            let factor = a.get(row, own).over(pivot);
            a.set(row, own, factor);
            problems.each(own + 1..columns, |at| a.set(row, at, a.get(row, at).less(factor, a.get(own, at))));
        });
    });
    [pivots, info]
}

/// Solves in place, and returns `b`.
pub(super) fn solve<'a>(routine: Routine, a: Matrix<'a>, b: Matrix<'a>) -> Matrix<'a> {
    let Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint } = routine else {
        unreachable!("{routine:?} is no triangular solve")
    };
    // A solve from the right, `x a = b`, becomes one from the left, `a' x' = b'`.
    let (problems, flips) = (a.problems, transposed == left_side);
    let (a, x) = (if flips { a.transposed() } else { a }, if left_side { b } else { b.transposed() });
    let place = |step: Term<'a>| if lower == flips { step * -1 + (a.rows as i64 - 1) } else { step };
    let factor = |row, column| if adjoint { a.get(row, column).conj() } else { a.get(row, column) };
    problems.each(problems.up_to(a.rows), |step| {
        let (row, earlier) = (place(step), problems.formula.int(0)..step);
        problems.each(problems.up_to(x.columns), |column| {
            let factors = |known| [factor(row, place(known)), x.get(place(known), column)];
            let rest = remainder(a, x.get(row, column), earlier.clone(), factors);
            x.set(row, column, if unit_diagonal { rest } else { rest.over(factor(row, row)) });
        });
    });
    b
}
