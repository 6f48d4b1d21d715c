//! The eigenvectors of any square matrix, by back substitution in the Schur form of its balanced form.

use super::schur::{Schur, imaginary_parts, rotate_blocks};
use crate::common::*;
use crate::ir::Direction::{Ge, Gt, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated};

/// Returns the eigenvalues in one part or two, the left and the right eigenvectors, and `info`.
pub(super) fn eig(a: Term<'_>, left: bool, right: bool) -> Vec<Term<'_>> {
    let found = Schur::of(a, true, left || right);
    let imaginary = (!a.is_complex()).then(|| imaginary_parts(found.form));
    let [form, basis] = imaginary.map_or([found.form, found.basis], |imaginary| {
        let ([form, basis], is_block) = ([found.form, found.basis].map(as_complex), imaginary.is(Gt, 0.0));
        let eigenvector = imaginary.constant(0.0).with(BinaryOp::Complex, imaginary);
        rotate_blocks([form, basis], is_block, eigenvector, form.band(1.0).shifted(-2, -1))
    });
    // The left eigenvectors are the right ones of the adjoint, which in reverse order is upper triangular again.
    let turned = |x| Term::reversed(x, -1).reversed(-2);
    let left = basis.matmul(turned(substitute(turned(form.adjoint())))).over(found.scales);
    let right = basis.matmul(substitute(form)).times(found.scales);
    let vectors =
        [left, right].map(|x| standardize(x, imaginary.map(Term::transposed)).only(!found.has_failed));
    [&found.eigenvalues()[..], &vectors, &[found.has_failed.converted(DType::I32)]].concat()
}

fn as_complex(x: Term<'_>) -> Term<'_> {
    x.with(BinaryOp::Complex, 0.0)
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

/// Gives each vector norm 1, and rotates it so that its largest element is real. For a real matrix, whose
/// eigenvalues have the row `imaginary`, the vectors are exactly real or come in exactly conjugate pairs.
fn standardize<'a>(x: Term<'a>, imaginary: Option<Term<'a>>) -> Term<'a> {
    let unit = |x: Term<'a>| x.over(x.length(-2));
    let (normalized, moduli) = (unit(x), x.modulus());
    // The moduli may be computed twice, and rounded differently, so that none equals the greatest.
    let row = moduli.is(Ge, moduli.max_along(-2) * (1.0 - 4.0 * x.epsilon())).first_along(-2);
    let largest = normalized.picked(-2, row);
    let rotated = normalized * largest.conj().over(largest.modulus());
    let rotated = rotated.unless(x.rows().equals(row), as_complex(largest.modulus()));
    imaginary.map_or(rotated, |imaginary| {
        let paired = rotated.unless(imaginary.is(Lt, 0.0), rotated.shifted(-1, 1).conj());
        paired.unless(imaginary.equals(0.0), as_complex(unit(rotated.real())))
    })
}
