//! Triangular solves and Cholesky's factorization. Both halve the matrix, so that nearly all their work is products.

use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, ROWS, View, ViewMut, copy, half, quarters};
use super::product::{Factor, Update, multiply};
use super::scalar::{Scalar, divide, one_at_a_time};
use super::substitution::{FEW, solve_vectors};

/// The order at which halving stops.
const TILE: usize = 32;
/// One product updates this many columns of a symmetric matrix.
const STRIP: usize = 64;

#[repr(align(64))]
struct Tile<T, const WIDTH: usize>([[T; WIDTH]; TILE]);

#[derive(Clone, Copy)]
pub(super) struct Triangle {
    pub lower: bool,
    pub unit_diagonal: bool,
}

impl Triangle {
    pub(crate) const UNIT_LOWER: Self = Self { lower: true, unit_diagonal: true };
}

impl<T: Scalar, const WIDTH: usize> Tile<T, WIDTH> {
    fn corner(&mut self, (rows, columns): (usize, usize)) -> ViewMut<'_, T> {
        ViewMut::from(&mut self.0[..rows]).split_at(COLUMNS, columns).0
    }

    /// Returns a corner whose rows run backwards if the triangle is an upper one.
    fn oriented(&mut self, shape: (usize, usize), triangle: Triangle) -> ViewMut<'_, T> {
        let mut corner = self.corner(shape);
        (!triangle.lower).then(|| corner.invert_axis(ROWS));
        corner
    }
}

/// Replaces `b` by the `x` for which `a x = b`.
pub(super) fn solve<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, mut b: ViewMut<T>) {
    if b.ncols() <= FEW {
        return solve_vectors(cpu, a, triangle, b);
    }
    let (work, columns) = (a.view.len().saturating_mul(b.ncols()), b.ncols());
    let threads = cpu.threads_for(work);
    let width = columns.div_ceil(threads).next_multiple_of(TILE);
    // A single column would be summed in another order.
    if threads == 1 || columns < threads * TILE || columns % width == 1 {
        return solve_by_halves(cpu, a, triangle, b);
    }
    cpu.share(work, b.axis_chunks_iter_mut(COLUMNS, width), |cpu, b| solve_by_halves(cpu, a, triangle, b));
}

fn solve_by_halves<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, b: ViewMut<T>) {
    if b.nrows() <= TILE {
        // The last few columns get a narrower tile.
        let whole = (b.ncols() + TILE / 2 - 1) / TILE * TILE;
        let at = whole.min(b.ncols());
        let (wide, narrow) = b.split_at(COLUMNS, at);
        substitute::<T, TILE>(cpu, a, triangle, wide);
        return substitute::<T, { TILE / 2 }>(cpu, a, triangle, narrow);
    }
    let at = half(b.nrows(), TILE);
    let ((top, bottom), (upper, lower)) = (a.view.split_at(ROWS, at), b.split_at(ROWS, at));
    let ((a11, a12), (a21, a22)) = (top.split_at(COLUMNS, at), bottom.split_at(COLUMNS, at));
    let ([first, between, second], mut early, mut late) =
        if triangle.lower { ([a11, a21, a22], upper, lower) } else { ([a22, a12, a11], lower, upper) };
    solve_by_halves(cpu, a.with(first), triangle, early.view_mut());
    multiply(cpu, late.view_mut(), Update::Subtract, a.with(between), early.view().into());
    solve_by_halves(cpu, a.with(second), triangle, late);
}

fn substitute<T: Scalar, const WIDTH: usize>(cpu: Cpu, a: Factor<T>, triangle: Triangle, b: ViewMut<T>) {
    if b.is_empty() {
        return;
    }
    let (mut factors, mut b, mut x) = (a.view, b, Tile([[T::ZERO; WIDTH]; TILE]));
    // An upper triangle is a lower one that is read backwards.
    if !triangle.lower {
        [ROWS, COLUMNS].into_iter().for_each(|axis| factors.invert_axis(axis));
    }
    for b in b.axis_chunks_iter_mut(COLUMNS, WIDTH) {
        let shape = b.dim();
        copy(cpu, x.oriented(shape, triangle), b.view());
        in_vectors!(cpu, substitute_rows(Factor { view: factors, ..a }, triangle.unit_diagonal, &mut x));
        copy(cpu, b, x.oriented(shape, triangle).view());
    }
}

#[inline(always)]
fn substitute_rows<T: Scalar, const WIDTH: usize>(a: Factor<T>, unit_diagonal: bool, x: &mut Tile<T, WIDTH>) {
    let (order, first, strides) =
        (a.view.nrows().min(TILE), a.view.as_ptr(), [0, 1].map(|it| a.view.strides()[it]));
    assert_eq!(a.view.dim(), (order, order));
    let is_conjugated = a.is_conjugated;
    // SAFETY: only the elements of a row up to the diagonal are read.
    let read = move |at: *const T| unsafe { if is_conjugated { (*at).conj() } else { *at } };
    for row in 0..order {
        let (mut rest, mut at) = (x.0[row], first.wrapping_offset(row as isize * strides[0]));
        for known in &x.0[..row] {
            let factor = read(at);
            for lane in 0..WIDTH {
                rest[lane] -= factor * known[lane];
            }
            at = at.wrapping_offset(strides[1]);
            one_at_a_time();
        }
        if !unit_diagonal {
            divide(&mut rest, read(at));
        }
        x.0[row] = rest;
    }
}

/// Replaces the lower triangle by its factor, and overwrites the upper one near the diagonal. Fails with the order of
/// the first minor that is not positive.
pub(super) fn cholesky<T: Scalar>(cpu: Cpu, a: ViewMut<T>) -> Result<(), usize> {
    if a.nrows() <= TILE {
        return cholesky_of_tile(cpu, a);
    }
    let at = half(a.nrows(), TILE);
    let [mut a11, _, mut a21, mut a22] = quarters(a, at);
    cholesky(cpu, a11.view_mut())?;
    let triangle = Triangle { lower: true, unit_diagonal: false };
    solve(cpu, Factor::adjoint(a11.view()).transposed(), triangle, a21.view_mut().reversed_axes());
    let (l21, work) = (a21.view(), a22.len().saturating_mul(at) / 2);
    // The strips are taken from both ends in turn, so that each thread's share has long and short ones.
    let mut strips: Vec<_> = a22.axis_chunks_iter_mut(COLUMNS, STRIP).enumerate().collect();
    strips.sort_by_key(|strip| matches!(strip.0 % 4, 1 | 2));
    cpu.share(work, strips, |cpu, (number, strip)| {
        let (top, width) = (number * STRIP, strip.ncols());
        let (below, own) = (l21.slice(s![top.., ..]), l21.slice(s![top..top + width, ..]));
        multiply(cpu, strip.split_at(ROWS, top).1, Update::Subtract, below.into(), Factor::adjoint(own));
    });
    cholesky(cpu, a22).map_err(|order| at + order)
}

/// Restores the part of the upper triangle that [`cholesky`] has overwritten.
pub(super) fn restore_upper<T: Scalar>(mut a: ViewMut<T>, original: View<T>) {
    let order = a.nrows();
    for row in 0..order {
        (row + 1..order.min(row + STRIP)).for_each(|column| a[(row, column)] = original[(row, column)]);
    }
}

fn cholesky_of_tile<T: Scalar>(cpu: Cpu, a: ViewMut<T>) -> Result<(), usize> {
    let (order, mut tile) = (a.nrows(), Tile([[T::ZERO; TILE]; TILE]));
    copy(cpu, tile.corner(a.dim()), a.t());
    let columns = &mut tile.0;
    in_vectors!(cpu, {
        for own in 0..order {
            let mut column = columns[own];
            for known in &columns[..own] {
                for lane in 0..TILE {
                    column[lane] -= known[own].conj() * known[lane];
                }
            }
            // As in the LAPACK that JAX ships, a NaN is no failure: it spreads.
            let pivot = column[own].wide().re;
            if pivot <= 0.0 {
                return Err(own + 1);
            }
            divide(bytemuck::cast_slice_mut(&mut column), T::Real::of(pivot.sqrt()));
            columns[own] = column;
            columns[own][own] = T::of(pivot.sqrt());
        }
        Ok(())
    })?;
    let factor = tile.corner(a.dim());
    copy(cpu, a, factor.t());
    Ok(())
}
