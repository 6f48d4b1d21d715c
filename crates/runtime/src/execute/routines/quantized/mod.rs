//! The product of dense rows with narrow weights that have been packed ahead: integers with their scales, `bf16` or `f16`.
//!
//! The weights are read straight through, a tile of columns at a time, while the next tile is fetched.

pub(super) mod dot_products;
mod format;
mod records;
mod staging;
pub(super) mod tiles;
mod words;

use std::ops::Range;

pub use format::{CHUNK, Factors, PANEL_COLUMNS, RecordLayout, WeightFormat, WeightValues};

use self::staging::Strip;
use self::tiles::{TILE_COLUMNS, Tile, Upcoming};
use super::microkernel::{self, Panel, Segment, TILE_ROWS};
use super::table::{Dots, PackedKernels, TileKernel, microkernels, packed_kernels};
use super::{Arithmetic, CACHE_LINE, WORKSPACE_HEADER_BYTES};
use crate::execute::InstructionSet;
use crate::system::cancellation::should_stop;

/// Up to this many rows of floats meet the weights as they are decoded. For more, it pays to store the decoded ones.
const MOST_DIRECT_ROWS: usize = 4;
/// Those rows' sums take this many terms in a row.
const DIRECT_DEPTH: usize = 1024;
/// A tile's weights are decoded this deep at a time, so that they stay in the L1 cache.
const DECODED_DEPTH: usize = 192;

/// What the left operand is, and so what the result is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activations {
    /// Rows of `f32`.
    Floats,
    /// Rows of `i8`, whose sums are `i32` and wrap. The weights have one group, and neither scales nor offsets.
    Integers,
    /// Rows of `i8`, with an `f32` scale for each group of the weights, which are integers too. The result is `f32`.
    Scaled,
}

/// Its uses are the result, the panels, the rows, their scales if they have any, and an `i32` index if there is a stack.
#[derive(Clone, Debug)]
pub struct QuantizedProduct {
    pub instructions: InstructionSet,
    pub format: WeightFormat,
    pub activations: Activations,
    pub rows: usize,
    pub columns: usize,
    /// If the panels are those of several matrices, their count. The index is clamped to it.
    pub stack: Option<usize>,
    /// At most this many rows meet each tile of the weights before the next one.
    pub block_rows: usize,
    /// Whether a dispatch's row is one tile's columns of one block of rows. Otherwise it is a row of the result.
    pub shares_columns: bool,
}

impl QuantizedProduct {
    fn tiles(&self) -> usize {
        self.columns.div_ceil(TILE_COLUMNS)
    }

    pub fn dispatch_rows(&self) -> usize {
        if self.shares_columns { self.rows.div_ceil(self.block_rows) * self.tiles() } else { self.rows }
    }

    /// Returns the bytes of one matrix's panels.
    pub fn matrix_bytes(&self) -> usize {
        self.columns.div_ceil(PANEL_COLUMNS) * self.format.panel_bytes()
    }

    /// The room does not depend on which kernels this CPU has, since a compiled file states it.
    pub(crate) fn workspace_bytes(&self) -> usize {
        WORKSPACE_HEADER_BYTES
            + match self.activations {
                Activations::Floats if self.rows <= MOST_DIRECT_ROWS => 0,
                Activations::Floats => DECODED_DEPTH.min(self.format.depth) * TILE_COLUMNS * size_of::<f32>(),
                _ => {
                    (self.block_rows + 1)
                        * Strip::row_bytes(&self.format, Dots::may_take_pairs(self.instructions))[1]
                }
            }
    }

    /// # Safety
    /// `pointers` are those of the uses, and nothing else uses the workspace or the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        debug_assert!(self.format.is_valid());
        let kernels = packed_kernels(Dots::best(self.instructions), self.format.values);
        // SAFETY: passed on from the caller.
        unsafe { self.run_with(&kernels, pointers, rows, workspace) }
    }

    unsafe fn run_with(
        &self,
        kernels: &PackedKernels,
        pointers: &[*mut u8],
        rows: Range<usize>,
        workspace: *mut u8,
    ) {
        // SAFETY: the last use of a product with a stack is an `i32`.
        let index = |count: usize| unsafe {
            (pointers[pointers.len() - 1].cast::<i32>().read().max(0) as usize).min(count - 1)
        };
        let (layout, tiles) = (self.format.layout(), self.tiles());
        let panels = pointers[1].wrapping_add(self.stack.map_or(0, index) * self.matrix_bytes());
        let call = Call { product: self, kernels, layout: &layout, pointers, panels, workspace };
        if self.shares_columns {
            for block in rows.start / tiles..rows.end.div_ceil(tiles) {
                let own = rows.start.saturating_sub(block * tiles)..tiles.min(rows.end - block * tiles);
                // SAFETY: passed on from the caller.
                unsafe {
                    call.block(block * self.block_rows..self.rows.min((block + 1) * self.block_rows), own)
                };
            }
        } else {
            for first in rows.clone().step_by(self.block_rows) {
                // SAFETY: passed on from the caller.
                unsafe { call.block(first..rows.end.min(first + self.block_rows), 0..tiles) };
            }
        }
    }
}

/// One thread's call of the routine. Each method requires what [`QuantizedProduct::run`] does.
struct Call<'a> {
    product: &'a QuantizedProduct,
    kernels: &'a PackedKernels,
    layout: &'a RecordLayout,
    pointers: &'a [*mut u8],
    panels: *const u8,
    /// Its header holds the number of the first row that is staged, plus one.
    workspace: *mut u8,
}

// SAFETY, for each block: passed on from the caller.
impl Call<'_> {
    unsafe fn block(&self, rows: Range<usize>, tiles: Range<usize>) {
        let (QuantizedProduct { format, activations, columns, .. }, panel_bytes) =
            (self.product, self.layout.end * CACHE_LINE);
        unsafe {
            if *activations != Activations::Floats
                && self.workspace.cast::<usize>().replace(rows.start + 1) != rows.start + 1
            {
                self.stage(rows.clone());
            }
            for first_column in tiles.map(|tile| tile * TILE_COLUMNS).take_while(|_| !should_stop()) {
                let (first, own) =
                    (self.panels.add(first_column / PANEL_COLUMNS * panel_bytes), columns - first_column);
                let mut tile = Tile {
                    format,
                    layout: self.layout,
                    panels: [first, if own > PANEL_COLUMNS { first.add(panel_bytes) } else { first }],
                    columns: own.min(TILE_COLUMNS),
                    chunks: 0..format.depth / CHUNK,
                    left: std::ptr::null(),
                    row_groups: std::ptr::null(),
                    is_scaled: *activations == Activations::Scaled,
                    rows: rows.len(),
                    result: self.pointers[0].cast::<u32>().wrapping_add(rows.start * columns + first_column),
                    result_stride: *columns,
                    upcoming: Upcoming { next: first.wrapping_add(2 * panel_bytes), lines: 0, pace: 0 },
                };
                match activations {
                    Activations::Floats => {
                        tile.left =
                            self.pointers[2].wrapping_add(rows.start * format.depth * size_of::<f32>());
                        if self.product.rows <= MOST_DIRECT_ROWS {
                            self.directly(tile)
                        } else {
                            self.through_decoded(tile)
                        }
                    }
                    _ => self.of_integers(tile),
                }
            }
        }
    }

    fn room(&self) -> *mut u8 {
        self.workspace.wrapping_add(WORKSPACE_HEADER_BYTES)
    }

    /// Cuts some rows into strips. Yields each one's rows, counted from the first, and its kernel.
    fn strips(&self, count: usize) -> impl ExactSizeIterator<Item = (Range<usize>, &TileKernel)> {
        let kernels = self.kernels.integers;
        let tallest = kernels[kernels.len() - 1].rows;
        (0..count).step_by(tallest).map(move |top| {
            let rows = top..count.min(top + tallest);
            (rows.clone(), TileKernel::for_rows(kernels, rows.len()))
        })
    }

    unsafe fn stage(&self, rows: Range<usize>) {
        let (QuantizedProduct { instructions, format, activations, .. }, takes_pairs) =
            (self.product, self.kernels.takes_pairs);
        for (own, kernel) in self.strips(rows.len()) {
            let (first, zero) = (rows.start + own.start, format.zero.wrapping_sub(self.kernels.deficit));
            let values = self.pointers[2].cast::<i8>().wrapping_add(first * format.depth);
            let scales = match activations {
                Activations::Scaled => self.pointers[3].cast::<f32>().wrapping_add(first * format.groups()),
                _ => std::ptr::null_mut(),
            };
            let strip = Strip { format, height: kernel.rows, rows: own.len(), takes_pairs, zero };
            let to = self.room().wrapping_add(own.start * Strip::row_bytes(format, takes_pairs)[1]);
            unsafe { strip.stage(instructions.isa(), values, scales, to) };
        }
    }

    /// Has a kernel fetch one of several equal `shares` of the next tile's weights. Returns the bytes of such a share.
    fn pace(&self, tile: &mut Tile, kernel: &TileKernel, shares: usize) -> usize {
        let (bytes, chunks) =
            ((2 * self.layout.end * CACHE_LINE).div_ceil(shares), tile.chunks.len() * kernel.passes);
        tile.upcoming.lines = bytes.div_ceil(chunks * CACHE_LINE);
        tile.upcoming.pace = bytes.div_ceil(chunks * tile.upcoming.lines);
        bytes
    }

    unsafe fn of_integers(&self, mut tile: Tile) {
        let ([group_bytes, row_bytes], strips) =
            (Strip::row_bytes(tile.format, self.kernels.takes_pairs), self.strips(tile.rows));
        let tallest = TileKernel::for_rows(self.kernels.integers, tile.rows);
        let share = self.pace(&mut tile, tallest, strips.len());
        for (rows, kernel) in strips {
            let staged = self.room().wrapping_add(rows.start * row_bytes);
            (tile.row_groups, tile.left) = (staged.cast(), staged.wrapping_add(kernel.rows * group_bytes));
            tile.rows = rows.len();
            unsafe { (kernel.run)(&tile) };
            tile.result = tile.result.wrapping_add(rows.len() * tile.result_stride);
            tile.upcoming.next = tile.upcoming.next.wrapping_add(share);
        }
    }

    unsafe fn directly(&self, mut tile: Tile) {
        // The kernel follows from all the product's rows, so that no sum's order depends on how they are shared.
        let (kernel, all) = (TileKernel::for_rows(self.kernels.floats, self.product.rows), tile.chunks.end);
        self.pace(&mut tile, kernel, 1);
        for first in (0..all).step_by(DIRECT_DEPTH / CHUNK) {
            tile.chunks = first..all.min(first + DIRECT_DEPTH / CHUNK);
            unsafe { (kernel.run)(&tile) };
            let Upcoming { next, lines, pace } = tile.upcoming;
            tile.upcoming.next = next.wrapping_add(tile.chunks.len() * kernel.passes * lines * pace);
        }
    }

    /// Decodes a block of the weights at a time, and gives it to the microkernel for `f32`.
    unsafe fn through_decoded(&self, mut tile: Tile) {
        let (isa, result, all) = (self.product.instructions.isa(), tile.result, tile.chunks.end);
        let (kernels, lanes) = (microkernels(isa, Arithmetic::F32), isa.vector_bytes() / size_of::<f32>());
        let (width, strips) = ((kernels.len() * lanes).min(TILE_COLUMNS), tile.rows.div_ceil(TILE_ROWS));
        let fetches = strips * TILE_COLUMNS / width * tile.format.depth / microkernel::STEPS_PER_PREFETCH;
        let pace = (2 * self.layout.end * CACHE_LINE).div_ceil(fetches);
        tile.result = self.room().cast();
        for first in (0..all).step_by(DECODED_DEPTH / CHUNK) {
            tile.chunks = first..all.min(first + DECODED_DEPTH / CHUNK);
            unsafe { (self.kernels.decode)(&tile) };
            let segments = [Segment {
                offsets: [(first * CHUNK) as isize, 0],
                length: tile.chunks.len() * CHUNK,
                tap: [0; 3],
            }];
            for (top, end) in
                (0..strips).map(|strip| (tile.rows * strip / strips, tile.rows * (strip + 1) / strips))
            {
                let row = |number: usize| (top + number).min(end - 1);
                let strip = microkernel::Strip {
                    a: std::array::from_fn(|number| {
                        tile.left.wrapping_add(row(number) * tile.format.depth * size_of::<f32>())
                    }),
                    a_stride: 1,
                    segments: &segments,
                    c: std::array::from_fn(|number| {
                        result.wrapping_add(row(number) * tile.result_stride).cast()
                    }),
                    rows: end - top,
                };
                for first_column in (0..tile.columns).step_by(width) {
                    let columns = width.min(tile.columns - first_column);
                    let panel = Panel {
                        b: self.room().wrapping_add(first_column * size_of::<f32>()),
                        stride: TILE_COLUMNS as isize,
                        vector_stride: lanes as isize,
                        last: columns.saturating_sub(lanes) as isize,
                        first_column,
                        columns,
                        accumulate: first > 0,
                    };
                    unsafe {
                        kernels[columns.div_ceil(lanes) - 1][strip.rows - 1](
                            &strip,
                            &panel,
                            (tile.upcoming.next, pace as isize),
                        )
                    };
                    tile.upcoming.next = tile
                        .upcoming
                        .next
                        .wrapping_add(segments[0].length / microkernel::STEPS_PER_PREFETCH * pace);
                }
            }
        }
    }
}

#[cfg(test)]
#[path = "../../../../tests/unit/quantized.rs"]
mod tests;
