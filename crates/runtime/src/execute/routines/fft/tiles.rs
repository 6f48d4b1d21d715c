//! Moves transforms between an array and a tile, whose registers each hold one real number of them all.

use super::columns::Columns;
use super::upcoming::Upcoming;
use super::{FftLayout, Float, InLanes};
use crate::execute::routines::shuffles::{MOST_LANES, Reals, transpose_square};
use crate::execute::routines::simd::{Floats, Vectorized};

/// Up to a register's lanes of neighbouring transforms, in the input or in the result.
#[derive(Clone, Copy)]
struct Strip<T> {
    start: *mut T,
    count: usize,
    /// How many real numbers each transform has.
    numbers: usize,
    /// The product of the extents after the transformed axis.
    inner: usize,
}

/// One row of a dispatch. The arrays are those of the layout, the workspace is aligned to a cache line and has room for a
/// tile, and nothing else uses it or the row's results.
pub(super) struct Row<'a, T> {
    pub plan: &'a InLanes<T>,
    pub layout: &'a FftLayout,
    pub arrays: [*mut u8; 2],
    pub row: usize,
    pub workspace: *mut u8,
}

impl<T: Float> Vectorized for Row<'_, T> {
    #[inline(always)]
    unsafe fn run<V: Floats>(self) {
        // SAFETY: passed on from the caller.
        unsafe { run_row::<T, T::Register<V>>(self) }
    }
}

#[inline(always)]
unsafe fn run_row<T: Float, V: Reals<Element = T>>(Row { plan, layout, arrays, row, workspace }: Row<T>) {
    let ((starts, all), numbers, inner) = (layout.locate::<T>(arrays, row), layout.numbers(), layout.inner);
    assert!(workspace.cast::<V>().is_aligned());
    for first in (0..all).step_by(V::LANES) {
        let [from, to] = [0, 1].map(|side| Strip {
            start: starts[side].wrapping_add(first * if inner > 1 { 2 } else { numbers[side] }),
            count: V::LANES.min(all - first),
            numbers: numbers[side],
            inner,
        });
        let next = from.start.wrapping_add(V::LANES * if inner > 1 { 2 } else { from.numbers });
        let stride = 2 * size_of::<T>() * if inner > 1 { inner } else { V::LANES };
        let upcoming = Upcoming::new::<V>([next.cast(), to.start.cast()], stride, from.numbers / 2);
        // SAFETY: passed on from the caller. The plan's sources are within its tile.
        unsafe {
            let columns = (inner > 1 && from.count == V::LANES)
                .then(|| Columns::new([from.start, to.start], 2 * inner, &plan.targets, plan.scale));
            if columns.is_none() {
                from.load::<V>(workspace.cast());
            }
            plan.transform::<V>(
                std::slice::from_raw_parts_mut(workspace.cast(), plan.elements()),
                columns,
                upcoming,
            );
            if columns.is_none() {
                to.store::<V>(workspace.cast(), plan);
            }
        }
    }
}

impl<T: Float> Strip<T> {
    #[inline(always)]
    fn number(self, lane: usize, at: usize) -> *mut T {
        let offset =
            if self.inner > 1 { 2 * (at / 2 * self.inner + lane) + at % 2 } else { lane * self.numbers + at };
        self.start.wrapping_add(offset)
    }

    /// Yields the start of each square of numbers along the last axis. The last overlaps the one before.
    #[inline(always)]
    fn squares(self, lanes: usize) -> impl Iterator<Item = usize> {
        (0..self.numbers.div_ceil(lanes)).map(move |square| (square * lanes).min(self.numbers - lanes))
    }

    /// Lanes that have no transform repeat one, or are zero: stale values might be subnormal, which is slow.
    #[inline(always)]
    unsafe fn load<V: Reals<Element = T>>(self, tile: *mut V) {
        // SAFETY: the caller vouches for the CPU, for the strip, and for a register of the tile for each of its numbers.
        unsafe {
            let zero = V::splat(T::zero());
            if self.inner == 1 && self.numbers >= V::LANES {
                for at in self.squares(V::LANES) {
                    let mut square = [zero; MOST_LANES];
                    for (lane, row) in square[..V::LANES].iter_mut().enumerate() {
                        *row = V::load(self.start.add(lane.min(self.count - 1) * self.numbers + at));
                    }
                    transpose_square(&mut square);
                    for (step, &column) in square[..V::LANES].iter().enumerate() {
                        tile.add(at + step).write(column);
                    }
                }
            } else {
                for at in 0..self.numbers {
                    tile.add(at).write(zero);
                    for lane in 0..self.count {
                        tile.add(at).cast::<T>().add(lane).write(self.number(lane, at).read());
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<V: Reals<Element = T>>(self, tile: *const V, plan: &InLanes<T>) {
        let (sources, scale) = (&plan.sources[..], plan.scale);
        // SAFETY: the caller vouches for the CPU, for the strip, and for the registers that the sources name.
        unsafe {
            let factor = V::splat(scale);
            if self.inner == 1 && self.numbers >= V::LANES {
                for at in self.squares(V::LANES) {
                    let (mut square, sources) = ([factor; MOST_LANES], &sources[at..][..V::LANES]);
                    for step in 0..V::LANES {
                        square[step] = tile.add(sources[step] as usize).read().mul(factor);
                    }
                    transpose_square(&mut square);
                    for (lane, row) in square[..V::LANES].iter().enumerate() {
                        if lane < self.count {
                            row.store(self.start.add(lane * self.numbers + at));
                        }
                    }
                }
            } else {
                for (at, &source) in sources.iter().enumerate() {
                    for lane in 0..self.count {
                        let number = tile.add(source as usize).cast::<T>().add(lane).read();
                        self.number(lane, at).write(number * scale);
                    }
                }
            }
        }
    }
}
