//! `eigh` and the SVD by Jacobi's method, which rotates pairs of columns until they are uncoupled. Step `s` of a sweep
//! rotates all the pairs whose indices add up to `s` modulo the order, so a sweep meets each pair once.

use super::householder::{apply, pivoted_qr, qr};
use super::permutations::{moving, sorting};
use crate::common::*;
use crate::ir::Direction::{Eq, Gt, Le, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated, repeated_while};

/// A matrix that is still coupled after this many sweeps has failed. Most take about ten.
const MOST_SWEEPS: f64 = 100.0;
/// A rotation leaves a coupling of up to this many roundings, and summing a column adds about the root of its length.
/// Only a coupling beyond both calls for another sweep.
const NOISE: f64 = 3.0;

/// Returns the eigenvectors of a Hermitian matrix, its eigenvalues in ascending order, and `info`.
pub(super) fn eigh(a: Term<'_>, has_vectors: bool) -> [Term<'_>; 3] {
    let is_unbounded = a.is_unbounded();
    let [a, unit] = a.only(!is_unbounded).normalized();
    let [a, vectors, is_coupled] = diagonalize(
        a,
        has_vectors,
        a.epsilon().powi(2),
        |a, pairs| [a.picked(-2, a.columns()).real(), a.picked(-2, pairs.partners(a))],
        |a, rotation| {
            // What the rotation is known to give is written, not computed, as that has less rounding error.
            let values = (a.picked(-2, a.columns()).real() + rotation.gain).promoted(a);
            let is_zeroed = a.rows().equals(rotation.pairs.partners(a)) & !rotation.sine.is_zero();
            rotation.of_rows(rotation.of_columns(a)).only(!is_zeroed).unless(a.is_row(Eq), values)
        },
    );
    let values = a.picked(-2, a.columns()).real();
    let (sorter, has_failed) = (sorting(values, a), is_unbounded | is_coupled);
    let [vectors, values] = [vectors.matmul(sorter), values.matmul(sorter.real()) * unit];
    [vectors.only(!has_failed), values.only(!has_failed), has_failed.converted(DType::I32)]
}

/// Returns the singular values in descending order, `u`, `vh` and `info`.
pub(super) fn svd(a: Term<'_>, full: bool, has_vectors: bool) -> [Term<'_>; 4] {
    let (rows, count) = (a.extent(-2), a.extent(-1));
    if rows < count {
        let [values, u, vh, info] = svd(a.transposed(), full, has_vectors);
        return [values, vh.transposed(), u.transposed(), info];
    }
    let is_unbounded = a.is_unbounded();
    let [a, unit] = a.only(!is_unbounded).normalized();
    // Pivoting leaves R with rows that are graded and nearly orthogonal, so that few sweeps are needed.
    let [packed, order, taus] = pivoted_qr(a, None);
    let [orthogonal, left, is_coupled] = diagonalize(
        packed.resized(count, count).triangle(Le).adjoint(),
        has_vectors,
        a.epsilon().powi(4),
        |x, pairs| [x.squared_modulus().sum_along(-2), (pairs.exchanged(x, -1).conj() * x).sum_along(-2)],
        |x, rotation| rotation.of_columns(x),
    );
    let values = orthogonal.length(-2);
    let (sorter, has_failed) = (sorting(-values, a), is_unbounded | is_coupled);

    let width = if full { rows } else { count };
    let left = left.matmul(sorter).resized(rows, width);
    let u = apply(
        packed,
        taus,
        false,
        left.unless(left.is_row(Eq) & !left.rows().is(Lt, Extent::from(count)), 1.0),
    );
    // Dividing the columns by their lengths would fail for those that vanish. QR completes the basis there.
    let [reflectors, taus] = qr(orthogonal.matmul(sorter));
    let right =
        apply(reflectors, taus, false, a.identity(count, count).signed_like(reflectors.real()).triangle(Eq));
    let vh = right.adjoint().matmul(moving(order - 1.0, a));
    let [values, u, vh] = [values.matmul(sorter.real()) * unit, u, vh].map(|result| result.only(!has_failed));
    [values, u, vh, has_failed.converted(DType::I32)]
}

/// Rotates the square `x` until a Hermitian matrix that follows from it is diagonal. `gram` returns two rows of that
/// matrix's elements: the diagonal, and each column's element in its partner's row. Those below `floor` count as zero.
///
/// Returns `x`, the product of the rotations if it is wanted, and whether each matrix is still coupled.
fn diagonalize<'a>(
    x: Term<'a>,
    has_vectors: bool,
    floor: f64,
    gram: impl FnOnce(Term<'a>, Pairs<'a>) -> [Term<'a>; 2],
    rotate: impl FnOnce(Term<'a>, Rotation<'a>) -> Term<'a>,
) -> [Term<'a>; 3] {
    let order = x.extent(-1);
    let start = [x, x.identity(order, order), x.filled(DType::Bool, [1, 1], 1.0)];
    let noise =
        NOISE + x.full(&TensorType::scalar(x.ty().dtype.real()), 0.0).constant(Extent::from(order)).sqrt();
    let goes_on = |sweep: Term<'a>, [.., is_coupled]: [Term<'a>; 3]| is_coupled & sweep.is(Lt, MOST_SWEEPS);
    repeated_while(start, goes_on, |_, [x, vectors, is_active]| {
        repeated(order, [x, vectors, is_active.constant(0.0)], |step, [x, vectors, is_coupled]| {
            let pairs = Pairs::at(step, order);
            let [diagonal, coupling] = gram(x, pairs);
            let root = diagonal.size().with(BinaryOp::Max, floor).sqrt();
            let rounding = (root * pairs.exchanged(root, -1) * x.epsilon()).with(BinaryOp::Max, floor);
            // A matrix that has converged is left alone, so that it does not depend on the rest of its batch.
            let coupling = coupling.only(is_active & x.columns().is(Lt, pairs.partners(x)));
            let exceeds = |bound: Term<'a>| coupling.size().is(Gt, bound);
            let rotation = Rotation::zeroing(pairs, diagonal, coupling.only(exceeds(rounding)));
            let vectors = if has_vectors { rotation.of_columns(vectors) } else { vectors };
            [rotate(x, rotation), vectors, is_coupled | exceeds(rounding * noise).max_along(-1)]
        })
    })
}

/// A vector of each column's partner. A column that rests in this step is its own.
#[derive(Clone, Copy)]
struct Pairs<'a>(Term<'a>);

impl<'a> Pairs<'a> {
    fn at(step: Term<'a>, order: usize) -> Self {
        let partners = step - step.full(&TensorType::new(DType::I32, &[order]), 0.0).position(-1);
        Self(partners.unless(partners.is(Lt, 0.0), partners + Extent::from(order)))
    }

    /// The partners, as a row of each matrix of `like`.
    fn partners(self, like: Term<'a>) -> Term<'a> {
        self.exchanged(like.columns(), -1)
    }

    fn exchanged(self, x: Term<'a>, axis: isize) -> Term<'a> {
        x.gathered(axis, self.0)
    }
}

/// A rotation of each pair, in rows that have an element for each column.
#[derive(Clone, Copy)]
struct Rotation<'a> {
    pairs: Pairs<'a>,
    /// How much of its partner a column gets.
    sine: Term<'a>,
    /// One minus the cosine. A cosine near 1 would be rounded upward time after time, and lengthen the columns.
    versine: Term<'a>,
    /// How much the column's element of the diagonal grows.
    gain: Term<'a>,
}

impl<'a> Rotation<'a> {
    /// The smallest rotation that zeroes each `coupling`, which only the first column of a pair holds.
    fn zeroing(pairs: Pairs<'a>, diagonal: Term<'a>, coupling: Term<'a>) -> Self {
        let half_gap = (diagonal - pairs.exchanged(diagonal, -1)) * 0.5;
        let tangent =
            coupling.over((half_gap + half_gap.hypot(coupling.modulus()).signed_like(half_gap)).or_one());
        let gain = (tangent * coupling.conj()).real();
        let tangent = tangent - pairs.exchanged(tangent, -1).conj();
        let square = tangent.squared_modulus();
        let secant = (1.0 + square).sqrt();
        let versine = square / (secant * (1.0 + secant));
        Self { pairs, sine: tangent.over(secant), versine, gain: gain - pairs.exchanged(gain, -1) }
    }

    fn of_columns(self, x: Term<'a>) -> Term<'a> {
        x + (self.pairs.exchanged(x, -1) * self.sine - x.times(self.versine))
    }

    /// Multiplies by the rotation's adjoint from the left.
    fn of_rows(self, x: Term<'a>) -> Term<'a> {
        x + (self.pairs.exchanged(x, -2) * self.sine.adjoint() - x.times(self.versine.transposed()))
    }
}
