//! Gaussian elimination with partial pivoting, by halving the columns.

use std::ops::{BitAnd, BitXor, Range};

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, Columns, ROWS, Room, ViewMut, copy, half, quarters};
use super::product::{Update, multiply};
use super::scalar::{CHUNK, Scalar, one_at_a_time};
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
        // The last chunk may still hold rows of a taller panel.
        let padding = panel.rows..panel.rows.next_multiple_of(CHUNK);
        panel
            .elements
            .chunks_exact_mut(panel.stride)
            .for_each(|column| column[padding.clone()].fill(T::ZERO));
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

/// The pivots are counted from the panel's first row. All the work is on whole, aligned chunks. The pivot rows are in the
/// first, whose finished lanes are masked.
#[inline(always)]
fn eliminate_panel<T: Scalar>(panel: &mut Columns<T>, pivots: &mut [i32]) {
    const { assert!(PANEL <= CHUNK) };
    let (stride, chunks, count) = (panel.stride / CHUNK, panel.rows.div_ceil(CHUNK), panel.count);
    let columns = panel.elements.as_chunks_mut::<CHUNK>().0;
    for (own, pivot) in pivots.iter_mut().enumerate().take(CHUNK) {
        let best = position_of_largest(&columns[own * stride..][..chunks], own);
        *pivot = best as i32;
        for column in 0..if best == own { 0 } else { count } {
            columns.as_flattened_mut().swap(column * stride * CHUNK + own, column * stride * CHUNK + best);
        }
        let diagonal = columns[own * stride][own];
        let divided = if diagonal == T::ZERO { T::ONE } else { diagonal }.divider();
        for number in 1..chunks {
            let mut factors = columns[own * stride + number];
            for factor in &mut factors {
                *factor = divided(*factor);
            }
            columns[own * stride + number] = factors;
            for later in (own + 1..count).map(|column| column * stride) {
                let (mut rest, above) = (columns[later + number], columns[later][own]);
                for lane in 0..CHUNK {
                    rest[lane] -= above * factors[lane];
                }
                columns[later + number] = rest;
                one_at_a_time();
            }
            one_at_a_time();
        }
        let (mut factors, is_below) = (columns[own * stride], lanes_from::<T>(own + 1));
        for lane in 0..CHUNK {
            factors[lane] = chosen(is_below[lane], divided(factors[lane]), factors[lane]);
        }
        columns[own * stride] = factors;
        for later in (own + 1..count).map(|column| column * stride) {
            let (mut rest, above) = (columns[later], columns[later][own]);
            for lane in 0..CHUNK {
                rest[lane] = chosen(is_below[lane], rest[lane] - above * factors[lane], rest[lane]);
            }
            columns[later] = rest;
            one_at_a_time();
        }
    }
}

/// Returns a mask for [`chosen`] that holds in the lanes from `first` on.
#[inline(always)]
fn lanes_from<T: Scalar>(first: usize) -> [T; CHUNK] {
    static EDGE: [[u64; 2 * CHUNK]; 2] = [[0; _], [u64::MAX; _]];
    let elements: &[T] = bytemuck::cast_slice(EDGE.as_flattened());
    *elements[elements.len() / 2 - first..].first_chunk().expect("half of the edge is at least a chunk")
}

/// Selects by bits, since the compiler would make branches of a condition on the lane.
#[inline(always)]
fn chosen<T: Scalar>(mask: T, mut on_true: T, on_false: T) -> T {
    #[inline(always)]
    fn in_words<W: Pod + BitAnd<Output = W> + BitXor<Output = W>>(mask: &[u8], to: &mut [u8], other: &[u8]) {
        let (mask, other) = (bytemuck::cast_slice::<_, W>(mask), bytemuck::cast_slice::<_, W>(other));
        for (at, to) in bytemuck::cast_slice_mut::<_, W>(to).iter_mut().enumerate() {
            *to = (*to ^ other[at]) & mask[at] ^ other[at];
        }
    }
    let (mask, to, other) = (bytes_of(&mask), bytes_of_mut(&mut on_true), bytes_of(&on_false));
    if size_of::<T::Real>() == 4 {
        in_words::<u32>(mask, to, other)
    } else {
        in_words::<u64>(mask, to, other)
    }
    on_true
}

/// Returns the first of the largest elements from position `first` on, which is in the first chunk. NaNs are ignored.
#[inline(always)]
fn position_of_largest<T: Scalar>(column: &[[T; CHUNK]], first: usize) -> usize {
    let (mut head, is_candidate) = (column[0], lanes_from::<T>(first));
    for lane in 0..CHUNK {
        head[lane] = chosen(is_candidate[lane], head[lane], T::ZERO);
    }
    let mut lanes = [T::Real::ZERO; CHUNK];
    let mut meet = |chunk: &[T; CHUNK]| {
        for lane in 0..CHUNK {
            lanes[lane] = if chunk[lane].size() > lanes[lane] { chunk[lane].size() } else { lanes[lane] };
        }
    };
    meet(&head);
    for chunk in &column[1..] {
        meet(chunk);
        one_at_a_time();
    }
    // The matrices of implicit solvers seldom need a swap. This branch lets the processor go on before it knows.
    let diagonal = column[0][first].size();
    if lanes.iter().fold(true, |all, &lane| all & (lane <= diagonal)) {
        return first;
    }
    let mut lanes = std::hint::black_box(lanes);
    macro_rules! halve {
        ($($width:literal)*) => {$(
            for lane in 0..$width {
                lanes[lane] = if lanes[lane + $width] > lanes[lane] { lanes[lane + $width] } else { lanes[lane] };
            }
        )*};
    }
    halve!(8 4 2 1);
    // The masked lanes and the padding are zeros, which are no candidates.
    if lanes[0] == T::Real::ZERO {
        return first;
    }
    for (number, chunk) in std::iter::once(&head).chain(&column[1..]).enumerate() {
        let mut matches = 0u32;
        for (lane, element) in chunk.iter().enumerate() {
            matches |= u32::from(element.size() == lanes[0]) << lane;
        }
        if matches != 0 {
            return number * CHUNK + matches.trailing_zeros() as usize;
        }
    }
    first
}
