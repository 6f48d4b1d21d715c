//! The Schur form, by the QR algorithm on the Hessenberg form: with Wilkinson's shift for a complex matrix, and with
//! Francis's double shift for a real one, whose complex eigenvalues stay in blocks of two rows.

use super::balancing::{balance, isolate};
use super::householder::{Reflector, apply, hessenberg};
use crate::common::*;
use crate::ir::Direction::{Eq, Ge, Gt, Le, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated, repeated_while};

/// A matrix has failed after this many iterations for each of its rows and for ten more. Most take two or three.
const ITERATIONS_PER_ROW: usize = 30;
/// Whenever a block has gone this many more iterations without splitting, it gets an unusual shift, to break a cycle.
const PATIENCE: f64 = 10.0;

/// A matrix as `unit` times `basis form basis'`, once its rows are divided and its columns multiplied by `scales`.
pub(super) struct Schur<'a> {
    pub form: Term<'a>,
    pub basis: Term<'a>,
    pub unit: Term<'a>,
    pub scales: Term<'a>,
    pub has_failed: Term<'a>,
}

/// Returns the form, the basis, the eigenvalues in one part or two, the count of those selected, and `info`.
pub(super) fn schur(a: Term<'_>, has_vectors: bool) -> Vec<Term<'_>> {
    let found = Schur::of(a, false, has_vectors);
    let matrices = [found.form.times(found.unit), found.basis].map(|x| x.only(!found.has_failed));
    let info = found.has_failed.converted(DType::I32);
    [&matrices[..], &found.eigenvalues(), &[info.constant(0.0), info]].concat()
}

impl<'a> Schur<'a> {
    pub fn of(a: Term<'a>, is_balanced: bool, has_vectors: bool) -> Self {
        let (order, is_unbounded) = (a.extent(-1), a.is_unbounded());
        let [a, permutation, is_coupled] = isolate(a.only(!is_unbounded));
        let unscaled = [a, a.filled(a.ty().dtype.real(), [order, 1], 1.0)];
        let [a, scales] = if is_balanced { balance(a, is_coupled) } else { unscaled };
        let [a, unit] = a.normalized();
        let [packed, taus] = hessenberg(a);
        // Each reflector's head is one row below the diagonal, so they are QR's for the matrix moved a column right.
        let basis = apply(packed.shifted(-1, 1), taus.padded(-1, 1, 0), false, a.identity(order, order));
        let form = packed.only(a.rows().is(Le, a.columns() + 1.0));
        // The margin keeps the three lines around a bulge inside the arrays.
        let [form, basis] = [form, basis].map(|x| x.resized(order + 2, order + 2));
        let [form, basis, end] = iterate(form, basis, has_vectors);
        let [form, basis] = [form, basis].map(|x| x.resized(order, order));
        // Rounding can leave a block of complex eigenvalues with real ones, which the second round then splits.
        let [form, basis] =
            repeated(if a.is_complex() { 0 } else { 2 }, [form, basis], |_, both| standardize(both));
        let (basis, scales) = (permutation.matmul(basis), permutation.real().matmul(scales));
        Self { form, basis, unit, scales, has_failed: is_unbounded | end.is(Gt, 0.0) }
    }

    /// The eigenvalues as a column, or for a real matrix as one for each part. They are NaN if it has failed.
    pub fn eigenvalues(&self) -> Vec<Term<'a>> {
        let imaginary = (!self.form.is_complex()).then(|| imaginary_parts(self.form));
        let parts = std::iter::once(self.form.band(0.0)).chain(imaginary);
        parts.map(|part| part.times(self.unit.unless(self.has_failed, f64::NAN))).collect()
    }
}

/// The imaginary parts of the eigenvalues of a real Schur form, as a column. The positive one of a pair is first.
pub(super) fn imaginary_parts(form: Term<'_>) -> Term<'_> {
    let first = form.band(-1.0).size().sqrt() * form.band(1.0).shifted(-2, -1).size().sqrt();
    first - first.shifted(-2, 1)
}

/// Iterates on the last block that is not finished, until there is none. The third result is the last row of that
/// block, or 0.
fn iterate<'a>(form: Term<'a>, basis: Term<'a>, has_vectors: bool) -> [Term<'a>; 3] {
    let (epsilon, most) = (form.epsilon(), ITERATIONS_PER_ROW * (form.extent(-1) + 8));
    let [end, stalled] = [i32::MAX, 0].map(|value| form.filled(DType::I32, [1, 1], value.into()));
    let goes_on =
        |count: Term<'a>, [_, _, end, _]: [Term<'a>; 4]| end.is(Gt, 0.0) & count.is(Lt, most as f64);
    let [form, basis, end, _] = repeated_while([form, basis, end, stalled], goes_on, |_, carry| {
        let [form, basis, old_end, stalled] = carry;
        let (rows, size) = (form.rows(), form.band(0.0).size());
        // An element is held against its neighbours, which keeps small eigenvalues accurate, and in a block that
        // does not converge against the whole matrix.
        let scale =
            (size + size.shifted(-2, 1)).with(BinaryOp::Max, stalled.is(Gt, 2.0 * PATIENCE).like(size));
        let negligible = (scale * epsilon).with(BinaryOp::Max, form.least_normal() / epsilon);
        let is_coupled = form.band(1.0).size().is(Gt, negligible);
        let form = form.only(is_coupled | form.is_row(Le));
        let is_open = if form.is_complex() { is_coupled } else { is_coupled & is_coupled.shifted(-2, 1) };
        let end = rows.only(is_open).max_along(-2);
        let start = rows.only(!is_coupled & rows.is(Le, end)).max_along(-2);
        let stalled = (stalled + 1.0).only(end.equals(old_end) & end.is(Gt, 0.0));
        let is_unusual = stalled.with(BinaryOp::Rem, PATIENCE).equals(PATIENCE - 1.0);
        let bulge = first_column(form, [start, end], is_unusual);
        let [form, basis] = chase([form, basis], [start, end], bulge, has_vectors);
        [form, basis, end, stalled]
    });
    [form, basis, end]
}

/// The direction of the first column of the shifted block from `start` to `end`, which has three rows that are not zero.
fn first_column<'a>(form: Term<'a>, [start, end]: [Term<'a>; 2], is_unusual: Term<'a>) -> Term<'a> {
    let [above, diagonal, below] = [-1.0, 0.0, 1.0].map(|offset| form.band(offset));
    let corner = |row: Term<'a>| {
        [(diagonal, row), (above, row), (below, row + 1.0), (diagonal, row + 1.0)]
            .map(|(x, row)| x.picked(-2, row))
    };
    let ([first, right, under, second], [a, b, c, d]) = (corner(start), corner(end - 1.0));
    let spread = (c.size() + below.picked(-2, end - 1.0).size()).promoted(form);
    let centre = d + spread * 0.75;
    let [a, b, c, d] = [(a, centre), (b, spread * -0.4375), (c, spread), (d, centre)]
        .map(|(usual, unusual)| usual.unless(is_unusual, unusual));
    let column = if form.is_complex() {
        [first - nearer_eigenvalue([a, b, c, d]), under, under.constant(0.0)]
    } else {
        let (from_a, from_d) = (first - a, first - d);
        let unit = (from_d.size() + c.size() + under.size()).or_one();
        let slope = under / unit;
        let top = from_a * (from_d / unit) - b * (c / unit) + right * slope;
        [top, slope * (from_a + (second - d)), slope * below.picked(-2, start + 2.0)]
    };
    let rows = form.filled(DType::I32, [3, 1], 0.0).rows();
    column[0].unless(rows.equals(1.0), column[1]).unless(rows.equals(2.0), column[2])
}

/// The eigenvalue of the complex matrix `[[a, b], [c, d]]` that is nearer to `d`.
fn nearer_eigenvalue([a, b, c, d]: [Term<'_>; 4]) -> Term<'_> {
    let unit = ((a - d).size() + b.size().sqrt() * c.size().sqrt()).power_of_two();
    let (half_gap, product) = ((a - d).over(unit) * 0.5, b.over(unit) * c.over(unit));
    // Either square root will do, and this one needs no trigonometry, which not every consumer has in `f64`.
    let square = half_gap * half_gap + product;
    let larger = ((square.modulus() + square.real().size()) * 0.5).sqrt();
    let smaller = square.imag() * 0.5 / larger.or_one();
    let root = larger.with(BinaryOp::Complex, smaller);
    let root = root.unless(square.real().is(Lt, 0.0), smaller.with(BinaryOp::Complex, larger));
    d - (product / (half_gap + root.signed_like((half_gap.conj() * root).real())).or_one()).times(unit)
}

/// Reflects the block's first rows by `bulge`, and chases what that leaves below the subdiagonal out at the block's end.
fn chase<'a>(
    both: [Term<'a>; 2],
    [start, end]: [Term<'a>; 2],
    bulge: Term<'a>,
    has_vectors: bool,
) -> [Term<'a>; 2] {
    // The matrices of a batch go through the rows together, and each rests outside its own block.
    repeated(both[0].extent(-1) - 3, both, |own, [form, basis]| {
        let (window, is_inside) = (form.lines(-2, own, 3), own.is(Ge, start) & own.is(Lt, end));
        let column = window.line(-1, own - 1.0).unless(own.equals(start), bulge).only(is_inside);
        let reflector = Reflector::zeroing(column, own.constant(0.0));
        let is_zeroed = window.columns().equals(own - 1.0) & is_inside & own.is(Gt, start);
        let zeroed = reflector.packed.only(window.rows().equals(0.0));
        let form = form.with_lines(-2, own, reflector.adjoint().before(window).unless(is_zeroed, zeroed));
        let reflected = |x: Term<'a>| x.with_lines(-1, own, reflector.after(x.lines(-1, own, 3)));
        [reflected(form), if has_vectors { reflected(basis) } else { basis }]
    })
}

/// Rotates each real block of two rows: into a triangle if its eigenvalues are real, and else so that its diagonal
/// holds their real part twice.
fn standardize([form, basis]: [Term<'_>; 2]) -> [Term<'_>; 2] {
    let (a, b, c) = (form.band(0.0), form.band(-1.0), form.band(1.0).shifted(-2, -1));
    let unit = ((a - a.shifted(-2, -1)).size() + b.size() + c.size()).power_of_two();
    let (half_gap, b, c) = ((a - a.shifted(-2, -1)) * 0.5 / unit, b / unit, c / unit);
    // A consumer may compute a value anew for each reader, and fuse a product into a sum for only some. So the
    // discriminant `half_gap² + b c` is never written, as its readers could disagree on its sign.
    let (gap, coupling) = (half_gap.size(), (b * c).size().sqrt());
    let signs_differ = (b * c).is(Lt, 0.0);
    let is_real = !signs_differ | gap.is(Ge, coupling);
    let root = gap.hypot(coupling).unless(signs_differ, (gap - coupling).sqrt() * (gap + coupling).sqrt());
    let mean = (b + c) * 0.5;
    let cosine = (mean + mean.hypot(half_gap).signed_like(mean)).or_one();
    let cosine = cosine.unless(is_real, half_gap + root.signed_like(half_gap));
    let is_block = !c.equals(0.0);
    let [form, basis] = rotate_blocks([form, basis], is_block, cosine, (-half_gap).unless(is_real, c));

    let (diagonal, is_pair) = (form.band(0.0), is_block & !is_real);
    let centre = (diagonal + diagonal.shifted(-2, -1)) * 0.5;
    let diagonal = diagonal.unless(is_pair, centre).unless(is_pair.shifted(-2, 1), centre.shifted(-2, 1));
    let is_kept = form.is_row(Le) | is_pair.transposed() & form.rows().equals(form.columns() + 1.0);
    [form.only(is_kept).unless(form.is_row(Eq), diagonal), basis]
}

/// Changes the basis in each block of two rows, so that its first vector has the direction `(cosine, sine)`. These and
/// `is_block` are columns, which are read in the first row of each block.
pub(super) fn rotate_blocks<'a>(
    [form, basis]: [Term<'a>; 2],
    is_block: Term<'a>,
    cosine: Term<'a>,
    sine: Term<'a>,
) -> [Term<'a>; 2] {
    let length = cosine.modulus().hypot(sine.modulus());
    let (cosine, sine) = (cosine.over(length).unless(!is_block, 1.0), sine.over(length).only(is_block));
    let diagonal = cosine.unless(is_block.shifted(-2, 1), cosine.conj().shifted(-2, 1));
    let below = form.rows() - form.columns();
    let rotation = diagonal.only(below.equals(0.0));
    let rotation =
        rotation.unless(below.equals(1.0), sine.shifted(-2, 1)).unless(below.equals(-1.0), -sine.conj());
    [rotation.adjoint().matmul(form).matmul(rotation), basis.matmul(rotation)]
}
