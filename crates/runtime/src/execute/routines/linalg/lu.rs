//! Gaussian elimination with partial pivoting, by halving the columns.

use std::ops::Range;

use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, Columns, ROWS, Room, ViewMut, copy, half, quarters};
use super::product::{Update, multiply};
use super::scalar::{CHUNK, Scalar, add_scaled, divide, largest};
use super::triangular::{Triangle, solve};

/// This many columns are eliminated one by one, in a copy in which they are dense.
pub(super) const PANEL: usize = 16;

/// `a` must have dense rows. Each pivot is the row that was swapped with its own, counted from 1. Returns the position
/// of the first pivot that is zero, or 0 if there is none.
pub(super) fn lu<T: Scalar>(cpu: Cpu, mut a: ViewMut<T>, pivots: &mut [i32], mut room: Room) -> usize {
    let (count, mut panel) = (pivots.len(), room.columns(a.nrows(), PANEL.min(a.ncols())));
    eliminate(cpu, &mut a, 0..count, pivots, &mut panel);
    let (factors, beyond) = a.split_at(ROWS, count).0.split_at(COLUMNS, count);
    solve(cpu, factors.view().into(), Triangle::UNIT_LOWER, beyond);
    factors.diag().iter().position(|&pivot| pivot == T::ZERO).map_or(0, |position| position + 1)
}

fn eliminate<T: Scalar>(
    cpu: Cpu,
    a: &mut ViewMut<T>,
    Range { start, end }: Range<usize>,
    pivots: &mut [i32],
    panel: &mut Columns<T>,
) {
    if end - start <= PANEL {
        (panel.rows, panel.count) = (a.nrows() - start, end - start);
        copy(cpu, panel.view_mut(), a.slice(s![start.., start..end]));
        in_vectors!(cpu, eliminate_panel(panel, &mut pivots[start..end]));
        let (width, rows) = (a.ncols(), a.as_slice_mut().expect("dense"));
        for (row, pivot) in (start..end).zip(&mut pivots[start..end]) {
            let other = start + *pivot as usize;
            if let Ok([own, other]) =
                rows.get_disjoint_mut([row, other].map(|it| it * width..(it + 1) * width))
            {
                in_vectors!(cpu, own.swap_with_slice(other));
            }
            *pivot = other as i32 + 1;
        }
        return copy(cpu, a.slice_mut(s![start.., start..end]), panel.view());
    }
    let at = half(end - start, PANEL);
    eliminate(cpu, a, start..start + at, pivots, panel);
    let [l11, mut u12, l21, a22] = quarters(a.slice_mut(s![start.., start..end]), at);
    solve(cpu, l11.view().into(), Triangle::UNIT_LOWER, u12.view_mut());
    multiply(cpu, a22, Update::Subtract, l21.view().into(), u12.view().into());
    eliminate(cpu, a, start + at..end, pivots, panel);
}

/// The pivots are counted from the panel's first row.
#[inline(always)]
fn eliminate_panel<T: Scalar>(panel: &mut Columns<T>, pivots: &mut [i32]) {
    let (stride, count) = (panel.stride, panel.count);
    for (own, pivot) in pivots.iter_mut().enumerate() {
        let best = own + position_of_largest(&panel.column(own)[own..]);
        *pivot = best as i32;
        panel.elements.chunks_exact_mut(stride).for_each(|column| column.swap(own, best));
        let (column, later) = panel.split_after(own);
        let (diagonal, below) = (column[own], &mut column[own + 1..]);
        if diagonal != T::ZERO {
            divide(below, diagonal);
        }
        for later in later.chunks_exact_mut(stride).take(count - own - 1) {
            let factor = -later[own];
            add_scaled(&mut later[own + 1..][..below.len()], factor, below);
        }
    }
}

#[inline(always)]
fn position_of_largest<T: Scalar>(x: &[T]) -> usize {
    let (best, mut skipped) = (largest(x), 0);
    for chunk in x.as_chunks::<CHUNK>().0 {
        if chunk.iter().fold(false, |is_there, x| is_there | (x.size() == best)) {
            break;
        }
        skipped += CHUNK;
    }
    x[skipped..].iter().position(|x| x.size() == best).map_or(0, |position| skipped + position)
}
