//! The Schur form of a Hessenberg matrix, by the QR algorithm: with two shifts at once for a real matrix, which keeps a
//! block of 2 by 2 for each pair of complex eigenvalues, and with one for a complex matrix.

use std::ops::Range;

use ndarray::s;
use num_complex::Complex64;

use super::cpu::{Cpu, in_vectors};
use super::householder::reflector;
use super::matrix::{COLUMNS, Columns, ViewMut, copy};
use super::scalar::{CHUNK, Real, Scalar, one_at_a_time, size};

/// This many reflectors are collected, and then applied to the columns further right, `TILE_COLUMNS` at a time.
const WINDOW: usize = 30;
const TILE_COLUMNS: usize = 64;
/// After this many sweeps without progress, an exceptional shift is used.
const PATIENCE: usize = 10;

/// A reflector whose vector has two or three elements, of which the first is 1.
#[derive(Clone, Copy)]
struct Reflector<T> {
    tau: T,
    second: T,
    third: Option<T>,
}

impl<T: Scalar> Reflector<T> {
    /// Multiplies, from the right, the `rows` of the neighbouring columns that `columns` starts with.
    #[inline(always)]
    fn reflect<const N: usize>(self, columns: &mut [T], stride: usize, rows: Range<usize>) {
        let (x, later) = columns.split_at_mut(stride);
        let (y, later) = later.split_at_mut(stride);
        let z = if self.third.is_some() { &mut later[rows.clone()] } else { &mut [] };
        let (x, y, z) = (
            x[rows.clone()].as_chunks_mut::<N>().0,
            y[rows].as_chunks_mut::<N>().0,
            z.as_chunks_mut::<N>().0,
        );
        let mut spare = [T::ZERO; N];
        for (chunk, (x, y)) in x.iter_mut().zip(y).enumerate() {
            self.reflect_rows(x, y, z.get_mut(chunk).unwrap_or(&mut spare));
            one_at_a_time();
        }
    }

    #[inline(always)]
    fn reflect_rows<const N: usize>(self, x: &mut [T; N], y: &mut [T; N], z: &mut [T; N]) {
        let (mut a, mut b, mut c, third) = (*x, *y, *z, self.third.unwrap_or(T::ZERO));
        for row in 0..N {
            let sum = a[row] + b[row] * self.second;
            let weight = self.tau * if T::IS_COMPLEX { sum } else { sum + c[row] * third };
            (a[row], b[row]) = (a[row] - weight, b[row] - weight * self.second.conj());
            c[row] -= if T::IS_COMPLEX { T::ZERO } else { weight * third };
        }
        (*x, *y, *z) = (a, b, c);
    }

    /// Returns the reflector that, applied to the transposed matrix, multiplies by this one's adjoint from the left.
    #[inline(always)]
    fn conj(self) -> Self {
        Self { tau: self.tau.conj(), second: self.second.conj(), third: self.third.map(T::conj) }
    }
}

/// Multiplies `vectors` by the transformation. Without them, only the blocks on the diagonal are finished. Fails if the
/// iteration does not converge.
pub(super) fn triangularize<T: Scalar>(
    cpu: Cpu,
    h: &mut Columns<T>,
    mut vectors: Option<&mut Columns<T>>,
) -> Option<()> {
    let (mut end, mut sweeps) = (h.count, 0);
    while end > 0 {
        let start = (1..end).rev().find(|&row| is_negligible(h, row, end)).unwrap_or(0);
        if start > 0 {
            h[(start, start - 1)] = T::ZERO;
        }
        if end - start <= if T::IS_COMPLEX { 1 } else { 2 } {
            if end - start == 2 {
                standardize(h, start, vectors.as_deref_mut());
            }
            (end, sweeps) = (start, 0);
            continue;
        }
        sweeps += 1;
        if sweeps > 30 * h.count.max(10) {
            return None;
        }
        let first = first_column(h, start..end, sweeps);
        in_vectors!(cpu, sweep(cpu, h, start..end, first, vectors.as_deref_mut()));
    }
    Some(())
}

/// Applies Ahues and Tisseur's test to the element left of the diagonal.
fn is_negligible<T: Scalar>(h: &Columns<T>, row: usize, end: usize) -> bool {
    let (at, epsilon) = (|row: usize, column: usize| size(h[(row, column)]), T::Real::EPSILON);
    let (least, below) = (T::Real::LEAST_NORMAL * h.count as f64 / epsilon, at(row, row - 1));
    let mut nearby = at(row - 1, row - 1) + at(row, row);
    if nearby == 0.0 {
        nearby =
            [row - 1, row + 1].into_iter().filter(|it| (1..end).contains(it)).map(|it| at(it, it - 1)).sum();
    }
    below <= least
        || below <= epsilon * nearby && {
            let (above, own, gap) =
                (at(row - 1, row), at(row, row), size(h[(row - 1, row - 1)] - h[(row, row)]));
            let sum = own.max(gap) + below.max(above);
            below * above / sum <= least.max(epsilon * own * gap / sum)
        }
}

/// Returns the eigenvalues of the block of 2 by 2 at `first`, each less the block's last element. The smaller comes
/// first.
fn block_offsets<T: Scalar>(h: &Columns<T>, first: usize) -> [Complex64; 2] {
    let block = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| h[(first + row, first + column)].wide());
    let unit: f64 = block.iter().map(|x| x.l1_norm()).sum();
    let [a, b, c, d] = block.map(|x| x / unit);
    let (half, product) = ((a - d) / 2.0, b * c);
    let root = (half * half + product).sqrt();
    let larger = if (half.conj() * root).re < 0.0 { half - root } else { half + root };
    [if larger == Complex64::ZERO { larger } else { -product.fdiv(larger) }, larger].map(|x| x * unit)
}

/// The direction of the first column of the shifted block, or of the product of the two shifted blocks.
fn first_column<T: Scalar>(h: &Columns<T>, Range { start, end }: Range<usize>, sweeps: usize) -> [T; 3] {
    let mut shift = h[(end - 1, end - 1)].wide() + block_offsets(h, end - 2)[0];
    if sweeps.is_multiple_of(PATIENCE) {
        let (corner, row) =
            if sweeps.is_multiple_of(2 * PATIENCE) { (end - 1, end - 1) } else { (start, start + 1) };
        shift = h[(corner, corner)].wide() + Complex64::new(0.75, 0.66) * size(h[(row, row - 1)]);
    }
    let at = |row: usize, column: usize| h[(start + row, start + column)].wide();
    let (near, below) = (at(0, 0) - shift, at(1, 0));
    if T::IS_COMPLEX {
        return [near, below, Complex64::ZERO].map(T::of);
    }
    // The second shift is the conjugate of the first.
    let unit = near.l1_norm() + below.l1_norm();
    let slope = below / unit;
    let column = [
        near / unit * near.conj() + slope * at(0, 1),
        slope * (near + at(1, 1) - shift.conj()),
        slope * at(2, 1),
    ];
    let unit: f64 = column.iter().map(|x| x.re.abs()).sum();
    column.map(|x| T::of(x.re / unit.max(f64::MIN_POSITIVE)))
}

/// Makes a bulge at the top of the block, and chases it out at the bottom.
#[inline(always)]
fn sweep<T: Scalar>(
    cpu: Cpu,
    h: &mut Columns<T>,
    block: Range<usize>,
    first: [T; 3],
    mut vectors: Option<&mut Columns<T>>,
) {
    let (stride, Range { start, end }) = (h.stride, block);
    let (top, right) = if vectors.is_some() { (0, h.count) } else { (start, end) };
    let mut window = Vec::with_capacity(WINDOW);
    for opening in (start..end - 1).step_by(WINDOW) {
        let near = end.min(opening + WINDOW + 2);
        window.clear();
        for own in opening..(end - 1).min(opening + WINDOW) {
            let (length, mut made) = ((end - own).min(if T::IS_COMPLEX { 2 } else { 3 }), first);
            let x = if own == start {
                &mut made[..length]
            } else {
                &mut h.column_mut(own - 1)[own..own + length]
            };
            let step = Reflector { tau: reflector(x), second: x[1], third: x.get(2).copied() };
            x[1..].fill(T::ZERO);
            for column in h.elements[own * stride..near * stride].chunks_exact_mut(stride) {
                step.conj().reflect::<1>(&mut column[own..], 1, 0..1);
            }
            // Rounding to whole chunks adds only zeros below the bulge, and elements above the block that nothing
            // reads.
            let rows = top / CHUNK * CHUNK..end.min(own + length + 1).next_multiple_of(CHUNK);
            step.reflect::<CHUNK>(&mut h.elements[own * stride..], stride, rows);
            if let Some(vectors) = &mut vectors {
                let rows = 0..vectors.rows.next_multiple_of(CHUNK);
                step.reflect::<CHUNK>(&mut vectors.elements[own * stride..], stride, rows);
            }
            window.push(step.conj());
        }
        if near == right {
            continue;
        }
        let mut tile = [[T::ZERO; TILE_COLUMNS]; WINDOW + 2];
        let mut beyond = h.view_mut().slice_move(s![opening..near, near..right]);
        for far in beyond.axis_chunks_iter_mut(COLUMNS, TILE_COLUMNS) {
            let (rows, columns) = far.dim();
            copy(cpu, ViewMut::from(&mut tile[..rows]).split_at(COLUMNS, columns).0, far.view());
            for (row, step) in window.iter().enumerate() {
                step.reflect::<CHUNK>(tile[row..].as_flattened_mut(), TILE_COLUMNS, 0..TILE_COLUMNS);
            }
            copy(cpu, far, ViewMut::from(&mut tile[..rows]).split_at(COLUMNS, columns).0.view());
        }
    }
}

/// Rotates a real block of 2 by 2 until it is triangular, or else has equal elements on its diagonal.
fn standardize<T: Scalar>(h: &mut Columns<T>, first: usize, mut vectors: Option<&mut Columns<T>>) {
    let second = first + 1;
    let block =
        |h: &Columns<T>| [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| h[(first + i, first + j)].wide().re);
    let mut rotate = |h: &mut Columns<T>, cos: f64, sin: f64| {
        let [cos, sin] = [cos, sin].map(|x| T::of(x / cos.hypot(sin)));
        let turn =
            |a: &mut Columns<T>, x, y| (a[x], a[y]) = (cos * a[x] + sin * a[y], cos * a[y] - sin * a[x]);
        (first..h.count).for_each(|column| turn(h, (first, column), (second, column)));
        (0..=second).for_each(|row| turn(h, (row, first), (row, second)));
        if let Some(vectors) = &mut vectors {
            (0..vectors.rows).for_each(|row| turn(vectors, (row, first), (row, second)));
        }
    };
    let [a, b, c, d] = block(h);
    if block_offsets(h, first)[1].im != 0.0 && a != d {
        let (sum, length) = (b + c, (b + c).hypot(a - d));
        rotate(h, length + sum.abs(), (d - a) * 1f64.copysign(sum));
        let mean = T::of(a.midpoint(d));
        (h[(first, first)], h[(second, second)]) = (mean, mean);
    }
    // Rounding may have made the eigenvalues real.
    let [_, b, c, d] = block(h);
    if c != 0.0
        && let [nearer, further] = block_offsets(h, first)
        && further.im == 0.0
    {
        // The first column becomes an eigenvector.
        rotate(h, further.re, c);
        (h[(first, first)], h[(second, second)]) = (T::of(d + further), T::of(d + nearer));
        (h[(first, second)], h[(second, first)]) = (T::of(b - c), T::ZERO);
    }
}

/// Reads the eigenvalues off a Schur form. Of a conjugate pair, the one above the real axis comes first.
pub(super) fn eigenvalues<T: Scalar>(t: &Columns<T>) -> Vec<Complex64> {
    let mut values: Vec<Complex64> = (0..t.count).map(|own| t[(own, own)].wide()).collect();
    for row in (1..t.count).filter(|&row| t[(row, row - 1)] != T::ZERO) {
        values[row - 1].im = size(t[(row, row - 1)]).sqrt() * size(t[(row - 1, row)]).sqrt();
        values[row].im = -values[row - 1].im;
    }
    values
}
