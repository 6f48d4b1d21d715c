//! The eigenvectors of any square matrix, by back substitution in the Schur form of its balanced form.

use super::elimination::first_greatest;
use super::schur::{Schur, imaginary_parts, rotate_blocks};
use crate::common::*;
use crate::ir::Direction::{Gt, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated, repeated_while};

/// Balancing only helps accuracy, so it may stop unfinished after this many passes over the rows.
const MOST_PASSES: f64 = 32.0;

/// Returns the eigenvalues in one part or two, the left and the right eigenvectors, and `info`.
pub(super) fn eig(a: Term<'_>, left: bool, right: bool) -> Vec<Term<'_>> {
    let [balanced, scales] = balance(a);
    let found = Schur::of(balanced, left || right);
    let imaginary = (!a.is_complex()).then(|| imaginary_parts(found.form));
    let [form, basis] = imaginary.map_or([found.form, found.basis], |imaginary| {
        let ([form, basis], is_block) = ([found.form, found.basis].map(as_complex), imaginary.is(Gt, 0.0));
        let eigenvector = imaginary.constant(0.0).with(BinaryOp::Complex, imaginary);
        rotate_blocks([form, basis], is_block, eigenvector, form.band(1.0).shifted(-2, -1))
    });
    // The left eigenvectors are the right ones of the adjoint, which in reverse order is upper triangular again.
    let turned = |x| Term::reversed(x, -1).reversed(-2);
    let left = basis.matmul(turned(substitute(turned(form.adjoint())))).over(scales);
    let right = basis.matmul(substitute(form)).times(scales);
    let vectors =
        [left, right].map(|x| standardize(x, imaginary.map(Term::transposed)).only(!found.has_failed));
    [&found.eigenvalues()[..], &vectors, &[found.has_failed.converted(DType::I32)]].concat()
}

fn as_complex(x: Term<'_>) -> Term<'_> {
    x.with(BinaryOp::Complex, 0.0)
}

/// Scales by powers of two until each row is about as long as its column. Returns the matrix, and a column of the factors
/// that its eigenvectors need.
fn balance<'a>(a: Term<'a>) -> [Term<'a>; 2] {
    let (order, limit) = (a.extent(-1), a.least_normal().powf(-0.5));
    let start = [a, a.filled(a.ty().dtype.real(), [order, 1], 1.0), a.filled(DType::Bool, [1, 1], 1.0)];
    let goes_on = |pass: Term<'a>, [.., has_changed]: [Term<'a>; 3]| has_changed & pass.is(Lt, MOST_PASSES);
    let [a, scales, _] = repeated_while(start, goes_on, |_, [a, scales, has_changed]| {
        repeated(order, [a, scales, has_changed.constant(0.0)], |own, [a, scales, has_changed]| {
            let (row, column, scale) =
                (a.line(-2, own).length(-1), a.line(-1, own).length(-2), scales.line(-2, own));
            let wanted = (row.sqrt() / column.sqrt() * 2f64.sqrt()).power_of_two();
            let factor = wanted.with(BinaryOp::Min, limit / scale).with(BinaryOp::Max, 1.0 / limit / scale);
            let helps = row.with(BinaryOp::Min, column).is(Gt, 0.0)
                & (column * factor + row / factor).is(Lt, 0.95 * (column + row));
            let factors = factor.unless(!(helps & a.rows().equals(own)), 1.0);
            [a.times(factors.transposed() / factors), scales * factors, has_changed | helps]
        })
    });
    [a, scales]
}

/// The eigenvectors of the upper triangle of `form`, all at once, from the last row up.
fn substitute(form: Term<'_>) -> Term<'_> {
    let (order, values, epsilon) = (form.extent(-1), form.band(0.0).transposed(), form.epsilon());
    // A repeated eigenvalue would divide by zero, so it is perturbed a little.
    let least = (values.size() * epsilon).with(BinaryOp::Max, form.least_normal() / epsilon);
    repeated(order, [form.identity(order, order)], |step, [x]| {
        let own = (order - 1) as f64 - step;
        let dividend = (form.line(-2, own).transposed() * x).only(x.rows().is(Gt, own)).sum_along(-2);
        let gap = values - values.line(-1, own);
        let gap = gap.unless(gap.size().is(Lt, least), least.promoted(gap));
        // Where the quotient would exceed 1, the vector so far is shrunk instead, so that nothing overflows.
        let length = gap.modulus();
        let unit = length.with(BinaryOp::Max, dividend.modulus());
        let solved = dividend.over(unit) * gap.conj().over(length);
        [x.unless(x.columns().is(Gt, own), x.times(length / unit).unless(x.rows().equals(own), solved))]
    })[0]
}

/// Gives each vector norm 1, and rotates a complex one so that its largest element is real. For a real matrix, whose
/// eigenvalues have the row `imaginary`, the vectors are exactly real or come in exactly conjugate pairs.
fn standardize<'a>(x: Term<'a>, imaginary: Option<Term<'a>>) -> Term<'a> {
    let unit = |x: Term<'a>| x.over(x.length(-2));
    let first = x.full(&TensorType::scalar(DType::I32), 0.0);
    let (normalized, row) = (unit(x), first_greatest(x.modulus(), -2, first));
    let largest = normalized.picked(-2, row);
    let rotated = normalized * largest.conj().over(largest.modulus());
    let rotated = rotated.unless(x.rows().equals(row), as_complex(largest.modulus()));
    imaginary.map_or(rotated, |imaginary| {
        let paired = rotated.unless(imaginary.is(Lt, 0.0), rotated.shifted(-1, 1).conj());
        paired.unless(imaginary.equals(0.0), as_complex(unit(x.real())))
    })
}
