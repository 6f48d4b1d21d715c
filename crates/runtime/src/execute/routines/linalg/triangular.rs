//! Triangular solves and Cholesky's factorization. Both halve the matrix, so that nearly all their work is products.

use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, ROWS, View, ViewMut, copy, half, quarters};
use super::product::{Factor, Update, multiply};
use super::scalar::{Scalar, divide};

/// The order at which halving stops.
const TILE: usize = 32;
/// One product updates this many columns of a symmetric matrix.
const STRIP: usize = 64;

type Tile<T> = [[T; TILE]; TILE];

#[derive(Clone, Copy)]
pub(super) struct Triangle {
    pub lower: bool,
    pub unit_diagonal: bool,
}

impl Triangle {
    pub(crate) const UNIT_LOWER: Self = Self { lower: true, unit_diagonal: true };
}

fn corner<T: Scalar>(tile: &mut Tile<T>, (rows, columns): (usize, usize)) -> ViewMut<'_, T> {
    ViewMut::from(&mut tile[..rows]).split_at(COLUMNS, columns).0
}

/// Replaces `b` by the `x` for which `a x = b`.
pub(super) fn solve<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, mut b: ViewMut<T>) {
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
        return substitute(cpu, a, triangle, b);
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

fn substitute<T: Scalar>(cpu: Cpu, a: Factor<T>, triangle: Triangle, mut b: ViewMut<T>) {
    let (order, [mut factors, mut x]) = (b.nrows(), [[[T::ZERO; TILE]; TILE]; 2]);
    copy(cpu, corner(&mut factors, a.view.dim()), a.view);
    if a.is_conjugated {
        factors[..order].as_flattened_mut().iter_mut().for_each(|x| *x = x.conj());
    }
    for b in b.axis_chunks_iter_mut(COLUMNS, TILE) {
        copy(cpu, corner(&mut x, b.dim()), b.view());
        in_vectors!(cpu, {
            for step in 0..order {
                let row = if triangle.lower { step } else { order - 1 - step };
                let mut rest = x[row];
                for earlier in 0..step {
                    let known = (if triangle.lower { earlier } else { order - 1 - earlier }) % TILE;
                    for lane in 0..TILE {
                        rest[lane] -= factors[row][known] * x[known][lane];
                    }
                }
                if !triangle.unit_diagonal {
                    divide(&mut rest, factors[row][row]);
                }
                x[row] = rest;
            }
        });
        let solved = corner(&mut x, b.dim());
        copy(cpu, b, solved.view());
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
    for (row, (mut a, original)) in a.outer_iter_mut().zip(original.outer_iter()).enumerate() {
        let spoiled = s![row + 1..order.min(row + STRIP)];
        a.slice_mut(spoiled).assign(&original.slice(spoiled));
    }
}

fn cholesky_of_tile<T: Scalar>(cpu: Cpu, a: ViewMut<T>) -> Result<(), usize> {
    let (order, mut columns) = (a.nrows(), [[T::ZERO; TILE]; TILE]);
    copy(cpu, corner(&mut columns, a.dim()), a.t());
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
            columns[own][..own].fill(T::ZERO);
            columns[own][own] = T::of(pivot.sqrt());
        }
        Ok(())
    })?;
    let factor = corner(&mut columns, a.dim());
    copy(cpu, a, factor.t());
    Ok(())
}
