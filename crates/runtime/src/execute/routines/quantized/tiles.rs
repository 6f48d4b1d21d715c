//! The microkernels for packed weights: each computes a tile of the result, or decodes a block of the weights.
//!
//! Every function here requires that the CPU has its registers, and that all that its [`Tile`] describes can be accessed.

#![allow(clippy::needless_range_loop, reason = "arrays stay in registers only if plain loops index them")]

use std::ops::Range;

use super::dot_products::DotProducts;
use super::format::{CHUNK, PANEL_COLUMNS, RecordLayout, WeightFormat};
use super::records::Records;
use super::staging::RowGroup;
use super::words::Words;
use crate::execute::routines::shuffles::Reals;
use crate::execute::routines::simd::{Vector, prefetch, unrolled};

/// A tile has the columns of two panels. A kernel with fewer registers goes over it in several passes.
pub(in crate::execute::routines) const TILE_COLUMNS: usize = 2 * PANEL_COLUMNS;

pub(in crate::execute::routines) struct Tile<'a> {
    pub format: &'a WeightFormat,
    pub layout: &'a RecordLayout,
    /// The tile's panels. If the weights end with the first, the second repeats it.
    pub panels: [*const u8; 2],
    pub columns: usize,
    /// The part of each sum to compute. Unless it starts at zero, it is added to the result. Only floats are summed in parts.
    pub chunks: Range<usize>,
    /// The first row of floats, which are the format's depth apart, or a staged strip of integers.
    pub left: *const u8,
    /// For a strip of integers, the [`RowGroup`]s of its rows, group after group.
    pub row_groups: *const RowGroup,
    /// Whether the sums of integers are scaled and added as floats. Otherwise there is one group, whose sums are the result.
    pub is_scaled: bool,
    /// How many of the kernel's rows are stored.
    pub rows: usize,
    pub result: *mut u32,
    pub result_stride: usize,
    pub upcoming: Upcoming,
}

/// Weights that will be needed next. A kernel asks for some `lines` of them with each chunk, `pace` bytes apart.
#[derive(Clone, Copy)]
pub(in crate::execute::routines) struct Upcoming {
    pub next: *const u8,
    pub lines: usize,
    pub pace: usize,
}

impl Upcoming {
    #[inline(always)]
    fn fetch(&mut self) {
        for _ in 0..self.lines {
            prefetch(self.next);
            self.next = self.next.wrapping_add(self.pace);
        }
    }
}

impl Tile<'_> {
    #[inline(always)]
    fn records<W: Words, const VALUES: usize, const VECTORS: usize>(
        &self,
        first: usize,
    ) -> [Records<'_, W, VALUES>; VECTORS] {
        std::array::from_fn(|vector| {
            let column = first + vector * W::LANES;
            Records::new(
                self.panels[column / PANEL_COLUMNS % 2].wrapping_add(column % PANEL_COLUMNS * 4),
                self.layout,
            )
        })
    }

    /// Yields each group that has some of the tile's chunks, with those chunks.
    #[inline(always)]
    fn groups(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (each, Range { start, end }) = (self.format.group / CHUNK, self.chunks.clone());
        (start / each..end.div_ceil(each))
            .map(move |group| (group, start.max(group * each)..end.min((group + 1) * each)))
    }

    /// Only a sum that is added to the result is taken for a float, so this stores the bits of integers too.
    #[inline(always)]
    unsafe fn store<F: Vector<Element = f32>, const ROWS: usize, const VECTORS: usize>(
        &self,
        first: usize,
        sums: &[[F; VECTORS]; ROWS],
    ) {
        let accumulates = self.chunks.start > 0;
        unrolled!(row < ROWS => {
            unrolled!(vector of [0 1 2 3] < VECTORS => {
                let column = first + vector * F::LANES;
                if row < self.rows && column < self.columns {
                    // SAFETY: passed on from the caller.
                    unsafe {
                        let (sum, to) = (sums[row][vector], self.result.add(row * self.result_stride + column).cast());
                        match self.columns - column {
                            count if count < F::LANES => sum.store_first(to, count, accumulates),
                            _ if accumulates => sum.add(F::load(to)).store(to),
                            _ => sum.store(to),
                        }
                    }
                }
            });
        });
    }
}

/// Multiplies a staged strip of 8-bit integers with the weights' values. Each group's sum is exact.
#[inline(always)]
pub(in crate::execute::routines) unsafe fn of_integers<
    D: DotProducts,
    const VALUES: usize,
    const ROWS: usize,
    const VECTORS: usize,
>(
    tile: &Tile,
) {
    let (format, mut upcoming) = (tile.format, tile.upcoming);
    let (chunk_bytes, each) = (ROWS * CHUNK * if D::TAKES_PAIRS { 2 } else { 1 }, format.group / CHUNK);
    // SAFETY: passed on from the caller.
    unsafe {
        for first in (0..tile.columns).step_by(VECTORS * D::Words::LANES) {
            let right = tile.records::<D::Words, VALUES, VECTORS>(first);
            let mut totals = [[D::Words::splat(0).bits_as_floats(); VECTORS]; ROWS];
            let (mut chunk, mut group) = (0, 0);
            while chunk < tile.chunks.end {
                let rows = &*tile.row_groups.cast::<[RowGroup; ROWS]>().add(group);
                let mut sums = [[D::Words::splat(0); VECTORS]; ROWS];
                unrolled!(row < ROWS => { sums[row] = [D::Words::splat(rows[row].start); VECTORS] });
                let end = chunk + each;
                loop {
                    upcoming.fetch();
                    D::add_chunk(&mut sums, tile.left.add(chunk * chunk_bytes), &right, chunk);
                    chunk += 1;
                    if chunk == end {
                        break;
                    }
                }
                if format.has_zeros {
                    unrolled!(vector of [0 1 2 3] < VECTORS => {
                        let zeros = right[vector].zeros(group);
                        unrolled!(row < ROWS => {
                            sums[row][vector] = sums[row][vector].plus(zeros.times(D::Words::splat(rows[row].negated_sum)));
                        });
                    });
                }
                if !tile.is_scaled {
                    unrolled!(row < ROWS => {
                        unrolled!(vector of [0 1 2 3] < VECTORS => { totals[row][vector] = sums[row][vector].bits_as_floats() });
                    });
                    break;
                }
                unrolled!(vector of [0 1 2 3] < VECTORS => {
                    let scales = right[vector].scales(format, group);
                    unrolled!(row < ROWS => {
                        let weighted = sums[row][vector].to_floats().mul(scales);
                        totals[row][vector] = weighted.mul_add(Vector::splat(rows[row].scale), totals[row][vector]);
                    });
                });
                if format.offsets.is_some() {
                    unrolled!(vector of [0 1 2 3] < VECTORS => {
                        let offsets = right[vector].offsets(format, group);
                        unrolled!(row < ROWS => {
                            totals[row][vector] = offsets.mul_add(Vector::splat(rows[row].scaled_sum), totals[row][vector]);
                        });
                    });
                }
                group += 1;
            }
            tile.store(first, &totals);
        }
    }
}

/// Multiplies a few rows of floats with weights that it decodes in registers.
#[inline(always)]
pub(in crate::execute::routines) unsafe fn of_floats<
    W: Words,
    const VALUES: usize,
    const ROWS: usize,
    const VECTORS: usize,
>(
    tile: &Tile,
) {
    let (format, mut upcoming) = (tile.format, tile.upcoming);
    // SAFETY: passed on from the caller.
    unsafe {
        let left: [*const f32; ROWS] =
            std::array::from_fn(|row| tile.left.cast::<f32>().add(row.min(tile.rows - 1) * format.depth));
        for first in (0..tile.columns).step_by(VECTORS * W::LANES) {
            let right = tile.records::<W, VALUES, VECTORS>(first);
            // With few rows, the odd terms get sums of their own, so that no multiplication waits for the one before.
            let (mut sums, parts) =
                ([[[W::Floats::splat(0.0); VECTORS]; ROWS]; 2], if ROWS <= 2 { 2 } else { 1 });
            for (group, chunks) in tile.groups() {
                let mut by = [right[0].dequantization(format, group); VECTORS];
                for vector in 1..VECTORS {
                    by[vector] = right[vector].dequantization(format, group);
                }
                for chunk in chunks {
                    upcoming.fetch();
                    unrolled!(term of [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] < CHUNK => {
                        for vector in 0..VECTORS {
                            let (weights, sums) = (right[vector].weights(&by[vector], chunk, term), &mut sums[term % parts]);
                            for row in 0..ROWS {
                                let factor = W::Floats::splat(*left[row].add(chunk * CHUNK + term));
                                sums[row][vector] = weights.mul_add(factor, sums[row][vector]);
                            }
                        }
                    });
                }
            }
            for row in 0..ROWS * (parts - 1) {
                for vector in 0..VECTORS {
                    sums[0][row][vector] = sums[0][row][vector].add(sums[1][row][vector]);
                }
            }
            tile.store(first, &sums[0]);
        }
    }
}

/// Writes the weights of the tile's chunks to its result, as rows of [`TILE_COLUMNS`] floats.
#[inline(always)]
pub(in crate::execute::routines) unsafe fn decode<W: Words, const VALUES: usize>(tile: &Tile) {
    // SAFETY: passed on from the caller.
    unsafe {
        for first in (0..tile.columns).step_by(W::LANES) {
            let [records] = tile.records::<W, VALUES, 1>(first);
            for (group, chunks) in tile.groups() {
                let by = records.dequantization(tile.format, group);
                for chunk in chunks {
                    let to = tile
                        .result
                        .cast::<f32>()
                        .add((chunk - tile.chunks.start) * CHUNK * TILE_COLUMNS + first);
                    unrolled!(term of [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] < CHUNK => {
                        records.weights(&by, chunk, term).store(to.add(term * TILE_COLUMNS));
                    });
                }
            }
        }
    }
}
