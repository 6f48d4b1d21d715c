//! Matrix products of any two strided arrays: batched and transposed
//! products, and convolutions, differ only in their strides.
//!
//! Weights come packed in panels, each of which meets many rows of the left operand while the next is fetched. Of any
//! other right operand, each thread packs a block to stay in its L2 cache, so threads never wait for each other.

use std::ops::Range;

use super::columns::{EvenRows, FEWEST_ROWS, column_kernels};
use super::microkernel::{Panel, STEPS_PER_PREFETCH, Segment, Strip, TILE_ROWS, Upcoming};
use super::rows::Rows;
use super::table::{microkernels, panel_bytes};
use super::{
    Arithmetic, Axis, BaseAddress, Borders, CACHE_LINE, Isa, WORKSPACE_HEADER_BYTES, extent, offsets,
};
use crate::common::*;
use crate::system::cancellation::should_stop;
use crate::tensor::DType;

pub const MOST_STRIPS: usize = 16;

/// A batch of matrix products. Strides and offsets are those of the left operand, the right one and the result.
#[derive(Clone, Debug)]
pub struct Gemm {
    pub arithmetic: Arithmetic,
    /// The types of the operands' elements in memory.
    pub stored: [DType; 2],
    pub isa: Isa,
    pub origins: [BaseAddress; 3],
    pub batch: Vec<Axis<3>>,
    pub m: Vec<Axis<3>>,
    pub n: Axis<3>,
    pub k_strides: [isize; 3],
    /// The contracted axes, in as many parts as it takes for a block to fit the cache.
    pub k_blocks: Vec<Vec<Segment>>,
    pub block_columns: usize,
    /// How many strips of rows meet each panel before the next one.
    pub strips: usize,
    pub reading: Reading,
    /// Whether every strip of the left operand is copied to the workspace, since its rows are scattered and read many times.
    pub stages_rows: bool,
    pub borders: Option<Borders>,
}

/// How the microkernel gets at the right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// The operand is packed a block at a time.
    Packed,
    /// The operand is packed a few of its rows at a time, since it comes from main memory and the product is too thin
    /// to hide the wait.
    Streamed,
    InPlace,
    /// The operand lies in panels that are one cache line wide and `stride` elements apart.
    Panels {
        stride: isize,
    },
}

impl Gemm {
    fn column_blocks(&self) -> usize {
        self.n.extent.div_ceil(self.block_columns)
    }

    /// The dispatch has a row for each row of each block of columns of each product in the batch.
    pub fn rows(&self) -> usize {
        extent(&self.batch) * self.column_blocks() * extent(&self.m)
    }

    /// The workspace holds the header, a packed block of the right operand, and the staged strips of the left one.
    pub(crate) fn workspace_bytes(&self) -> usize {
        let is_staged = self.borders.is_some() || self.stages_every_strip();
        let staged = self.strips * TILE_ROWS * self.most_steps() * self.arithmetic.word_bytes();
        WORKSPACE_HEADER_BYTES + self.packed_bytes() + if is_staged { staged } else { 0 }
    }

    fn stages_every_strip(&self) -> bool {
        self.stages_rows || !self.arithmetic.takes(self.stored[0])
    }

    fn packed_bytes(&self) -> usize {
        // Packed rows are padded to whole vectors, not to whole panels.
        let row_bytes = self.block_columns.min(self.n.extent) * self.arithmetic.word_bytes();
        match self.reading {
            Reading::Panels { .. } => 0,
            _ => self.most_steps() * row_bytes.next_multiple_of(self.isa.vector_bytes()),
        }
    }

    /// Returns how many steps the microkernel takes for the segments. A word never spans two of them.
    pub(super) fn steps(&self, segments: &[Segment]) -> usize {
        segments.iter().map(|segment| segment.length.div_ceil(self.arithmetic.depth())).sum()
    }

    fn most_steps(&self) -> usize {
        self.k_blocks.iter().map(|segments| self.steps(segments)).max().unwrap_or(0)
    }

    /// Returns the size of an element of the left operand, of the right one and of the result.
    pub fn element_bytes(&self) -> [usize; 3] {
        [self.stored[0].size(), self.stored[1].size(), self.arithmetic.word_bytes()]
    }

    pub(super) fn lanes(&self) -> usize {
        self.isa.vector_bytes() / self.arithmetic.word_bytes()
    }

    /// # Safety
    /// `pointers` are those of the nest's operands, and nothing else uses the workspace or the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        let (height, sizes) = (extent(&self.m), self.element_bytes());
        // SAFETY: passed on from the caller.
        let origins = [0, 1, 2].map(|i| unsafe { self.origins[i].locate_bytes(pointers, sizes[i]) });
        for block in rows.start / height..rows.end.div_ceil(height) {
            let own = rows.start.max(block * height) - block * height..height.min(rows.end - block * height);
            // SAFETY: as above.
            unsafe { self.block(origins, block, own, workspace) }
            if should_stop() {
                return;
            }
        }
    }

    /// Returns where a block's three arrays start, and how many columns it has.
    fn locate(&self, origins: [*mut u8; 3], block: usize) -> ([*mut u8; 3], usize) {
        let (batch, column) =
            (block / self.column_blocks(), block % self.column_blocks() * self.block_columns);
        let (within, sizes) = (offsets(&self.batch, batch), self.element_bytes());
        let along = [0, self.column_offset(column), column as isize];
        let starts =
            [0, 1, 2].map(|i| origins[i].wrapping_offset((within[i] + along[i]) * sizes[i] as isize));
        (starts, self.block_columns.min(self.n.extent - column))
    }

    /// Returns the offset of a column in the right operand.
    fn column_offset(&self, column: usize) -> isize {
        let Reading::Panels { stride } = self.reading else { return column as isize * self.n.strides[1] };
        let width = CACHE_LINE / self.arithmetic.word_bytes();
        (column / width) as isize * stride + (column % width) as isize
    }

    unsafe fn block(&self, origins: [*mut u8; 3], block: usize, rows: Range<usize>, workspace: *mut u8) {
        let ([a, b, c], columns) = self.locate(origins, block);
        let (header, packed) = (workspace.cast::<usize>(), workspace.wrapping_add(WORKSPACE_HEADER_BYTES));
        let (staged, kernels) =
            (packed.wrapping_add(self.packed_bytes()), microkernels(self.isa, self.arithmetic));
        let (word, lanes) = (self.arithmetic.word_bytes(), self.lanes());
        // Seven rows go better as a four and a three than as a six and a one.
        let strip_count = rows.len().div_ceil(TILE_ROWS);
        let (height, taller) = (rows.len() / strip_count, rows.len() % strip_count);
        let top = |strip: usize| rows.start + strip * height + strip.min(taller);
        let together = strip_count.div_ceil(strip_count.div_ceil(self.strips));
        let (mut walk, is_staged) = (Rows::new(self), self.stages_every_strip());
        let has_column_kernels = self.arithmetic == Arithmetic::F32 && height >= FEWEST_ROWS;
        // The lists are filled where they lie, since moving one takes as long as a shallow tile.
        let mut panels = Panels::new();
        for (number, segments) in self.k_blocks.iter().enumerate() {
            let (steps, key) = (self.steps(segments), block * self.k_blocks.len() + number + 1);
            self.find_panels(&mut panels, b, columns, number, packed);
            let narrowest = panels[panels.len() - 1].0.columns;
            // SAFETY: the workspace is this thread's, and the compiler has shown all strides to stay in bounds.
            unsafe {
                if header.replace(key) != key && !self.is_in_place(narrowest) {
                    self.pack(b, segments, &panels);
                }
            }
            let whole = [Segment { length: steps, ..Segment::default() }];
            let mut next_block =
                self.next_block(origins, block, number, rows.start * panels.len() / TILE_ROWS);
            let next_panel = NextPanel::new(self, steps, together, panels[0].1);
            let blank = Strip { a: [a; _], a_stride: 0, segments, c: [c; _], rows: 0 };
            let mut strips = SmallVec::<[Strip; MOST_STRIPS]>::new();
            (0..together).for_each(|_| strips.push(blank));
            let mut upcoming = [(a.cast_const(), 0); MOST_STRIPS];
            for first in (0..strip_count).step_by(together) {
                if should_stop() {
                    return;
                }
                let strips = &mut strips[..together.min(strip_count - first)];
                let (upcoming, own) = (&mut upcoming[..strips.len()], top(first)..top(first + strips.len()));
                let line = self.locate_line([a, c], &mut walk, own.clone(), segments);
                let mut even = line.filter(|_| has_column_kernels && narrowest >= lanes);
                let is_read_in_place = even.is_some_and(|it| it.steps == steps && self.k_strides[0] == 1)
                    && !is_staged
                    && self.is_inside(&mut walk, own.clone());
                if !is_read_in_place {
                    let mut are_all_staged = true;
                    for (position, strip) in strips.iter_mut().enumerate() {
                        let rows = top(first + position)..top(first + position + 1);
                        (strip.a_stride, strip.segments) = (self.k_strides[0], segments);
                        let must_stage =
                            !self.locate_strip(strip, [a, c], &mut walk, rows.clone()) || is_staged;
                        if must_stage {
                            let room = staged.wrapping_add((rows.start - own.start) * steps * word);
                            // SAFETY: as above.
                            unsafe { self.stage(strip, &mut walk, rows.start, &whole, room) };
                        }
                        are_all_staged &= must_stage;
                    }
                    let a_stride = (steps * word) as isize;
                    even = even.filter(|_| are_all_staged).map(|it| EvenRows {
                        a: staged,
                        a_stride,
                        steps,
                        ..it
                    });
                }
                let tall = taller.saturating_sub(first).min(strips.len());
                for (panel, vectors) in &panels {
                    match &next_panel {
                        Some(next) => next.share(panel, upcoming),
                        None => upcoming.fill_with(|| next_block.next().unwrap_or((panel.b, 0))),
                    }
                    // SAFETY: as above.
                    unsafe {
                        let Some(rows) = &even else {
                            for (strip, &upcoming) in strips.iter().zip(&*upcoming) {
                                kernels[vectors - 1][strip.rows - 1](strip, panel, upcoming);
                            }
                            continue;
                        };
                        let kernels = &column_kernels(self.isa)[vectors - 1][height - FEWEST_ROWS..];
                        if tall > 0 {
                            kernels[1](rows, panel, &upcoming[..tall]);
                        }
                        if tall < upcoming.len() {
                            kernels[0](&rows.skip(tall * (height + 1)), panel, &upcoming[tall..]);
                        }
                    }
                }
            }
        }
    }

    /// Returns the first segment of some rows, if they are evenly spaced.
    #[inline(always)]
    fn locate_line(
        &self,
        [a, c]: [*mut u8; 2],
        walk: &mut Rows,
        rows: Range<usize>,
        segments: &[Segment],
    ) -> Option<EvenRows> {
        let first = walk.get(rows.start);
        let (second, start) = (walk.after(first, 1), segments[0].offsets[0] * self.stored[0].size() as isize);
        walk.reaches(rows.end).then(|| EvenRows {
            a: a.wrapping_offset(first.a + start),
            a_stride: second.a - first.a,
            c: c.wrapping_offset(first.c),
            c_stride: second.c - first.c,
            steps: segments[0].length,
        })
    }

    /// Whether every tap of some rows of one line is inside the borders.
    #[inline(always)]
    fn is_inside(&self, walk: &mut Rows, rows: Range<usize>) -> bool {
        self.borders.as_ref().is_none_or(|borders| {
            [rows.start, rows.end - 1].into_iter().all(|row| borders.contains_all_taps(walk.get(row).place))
        })
    }

    /// Whether a panel that is `columns` wide is read where it lies, without packing.
    pub(super) fn is_in_place(&self, columns: usize) -> bool {
        matches!(self.reading, Reading::InPlace | Reading::Panels { .. }) && columns >= self.lanes()
    }

    /// Lists the panels of a block, each with its width in vectors.
    fn find_panels(
        &self,
        panels: &mut Panels,
        b: *const u8,
        columns: usize,
        k_block: usize,
        packed: *const u8,
    ) {
        let (word, lanes, segments) = (self.arithmetic.word_bytes(), self.lanes(), &self.k_blocks[k_block]);
        // The panels are as equal as whole vectors allow: five vectors go as three and two, not as four and one.
        let (all, count) = (columns.div_ceil(lanes), (columns * word).div_ceil(panel_bytes(self.isa)));
        let (narrow, wider, steps) = (all / count, all % count, self.steps(segments));
        let panel = |number: usize| {
            let (first_column, vectors) =
                ((number * narrow + number.min(wider)) * lanes, narrow + usize::from(number < wider));
            let columns = (vectors * lanes).min(columns - first_column);
            let last = columns.saturating_sub(lanes);
            let mut panel = Panel {
                b: packed.wrapping_add(first_column * steps * word),
                stride: (vectors * lanes) as isize,
                vector_stride: lanes as isize,
                last: last as isize,
                first_column,
                columns,
                accumulate: k_block > 0,
            };
            if self.is_in_place(columns) {
                let start = segments[0].offsets[1] + self.column_offset(first_column);
                (panel.b, panel.stride) = (b.wrapping_offset(start * word as isize), self.k_strides[1]);
                (panel.vector_stride, panel.last) = (self.column_offset(lanes), self.column_offset(last));
            }
            (panel, vectors)
        };
        panels.clear();
        (0..count).for_each(|number| panels.push(panel(number)));
    }

    /// Points a strip at some rows of the left operand `a` and of the result `c`. Returns whether it can be read there.
    #[inline(always)]
    fn locate_strip(
        &self,
        strip: &mut Strip,
        [a, c]: [*mut u8; 2],
        walk: &mut Rows,
        rows: Range<usize>,
    ) -> bool {
        let (first, last) = (walk.get(rows.start), rows.len() - 1);
        let is_inside = |place| self.borders.as_ref().is_none_or(|borders| borders.contains_all_taps(place));
        strip.rows = rows.len();
        if walk.reaches(rows.end) {
            for row in 0..TILE_ROWS {
                let own = walk.after(first, row.min(last));
                (strip.a[row], strip.c[row]) = (a.wrapping_offset(own.a), c.wrapping_offset(own.c));
            }
            return self.is_inside(walk, rows);
        }
        let mut are_inside = true;
        for row in 0..TILE_ROWS {
            let own = walk.get(rows.start + row.min(last));
            (strip.a[row], strip.c[row]) = (a.wrapping_offset(own.a), c.wrapping_offset(own.c));
            are_inside &= is_inside(own.place);
        }
        are_inside
    }

    /// Copies a strip's rows, from `top` on, to `room`. It then reads them there, as one `whole` segment.
    unsafe fn stage<'a>(
        &self,
        strip: &mut Strip<'a>,
        walk: &mut Rows,
        top: usize,
        whole: &'a [Segment; 1],
        room: *mut u8,
    ) {
        let row_bytes = whole[0].length * self.arithmetic.word_bytes();
        for row in 0..strip.rows {
            let borders = self.borders.as_ref().map(|borders| (borders, walk.get(top + row).place));
            // SAFETY: passed on from the caller.
            unsafe { self.stage_row(strip.a[row], borders, strip.segments, room.add(row * row_bytes)) };
        }
        strip.a = std::array::from_fn(|row| room.wrapping_add(row.min(strip.rows - 1) * row_bytes) as _);
        (strip.a_stride, strip.segments) = (1, whole);
    }

    /// Yields, for each tile from the `first` on, a part of the block that will be packed next. Fetching it during the
    /// arithmetic hides the time that memory takes.
    fn next_block(
        &self,
        origins: [*mut u8; 3],
        block: usize,
        k_block: usize,
        first: usize,
    ) -> impl Iterator<Item = Upcoming> {
        let next = if k_block + 1 < self.k_blocks.len() { (block, k_block + 1) } else { (block + 1, 0) };
        let ([_, b, _], columns) = self.locate(origins, next.0);
        let (segment, size) = (self.k_blocks[next.1][0], self.stored[1].size());
        let start = b.wrapping_offset(segment.offsets[1] * size as isize).cast_const();
        // The block is `across` neighbouring cache lines in each of `down` rows.
        let (across, down, row_stride) = match self.n.strides[1] {
            _ if self.is_in_place(usize::MAX) || next.0 * extent(&self.m) >= self.rows() => (0, 0, 0),
            1 => ((columns * size).div_ceil(CACHE_LINE), segment.length, self.k_strides[1] * size as isize),
            stride => ((segment.length * size).div_ceil(CACHE_LINE), columns, stride * size as isize),
        };
        let per_tile = (self.steps(&[segment]) / STEPS_PER_PREFETCH).max(1);
        let strips = down.div_ceil(per_tile);
        (first..across * strips).map(move |tile| {
            let offset =
                (tile / across * per_tile) as isize * row_stride + (tile % across * CACHE_LINE) as isize;
            (start.wrapping_offset(offset), row_stride)
        })
    }
}

/// The part of the weights' next panel that each strip fetches, as an offset from the current panel.
struct NextPanel {
    offsets: [isize; MOST_STRIPS],
    pace: isize,
}

impl NextPanel {
    /// `together` strips meet each panel, which is `vectors` wide.
    fn new(gemm: &Gemm, steps: usize, together: usize, vectors: usize) -> Option<Self> {
        let Reading::Panels { stride } = gemm.reading else { return None };
        let word = gemm.arithmetic.word_bytes();
        let ahead = gemm.column_offset(panel_bytes(gemm.isa).max(CACHE_LINE) / word) * word as isize;
        let mut offsets = [ahead; MOST_STRIPS];
        if vectors * gemm.isa.vector_bytes() > CACHE_LINE {
            // Each vector has lines of its own, and a strip fetches half of those of one.
            let parts = (0..2).flat_map(|half| (0..vectors).map(move |vector| (half, vector))).cycle();
            for (offset, (half, vector)) in offsets[..together].iter_mut().zip(parts) {
                *offset +=
                    vector as isize * stride * word as isize + (half * steps * CACHE_LINE / 2) as isize;
            }
            return Some(Self { offsets, pace: CACHE_LINE as isize });
        }
        let share = (steps * CACHE_LINE / together) as isize;
        (0..).zip(&mut offsets[..together]).for_each(|(position, offset)| *offset += position * share);
        let pace = (STEPS_PER_PREFETCH * CACHE_LINE / together).min(CACHE_LINE) as isize;
        (together > 1).then_some(Self { offsets, pace })
    }

    #[inline(always)]
    fn share(&self, panel: &Panel, upcoming: &mut [Upcoming]) {
        for (upcoming, &offset) in upcoming.iter_mut().zip(&self.offsets) {
            *upcoming = (panel.b.wrapping_offset(offset), self.pace);
        }
    }
}

pub(super) type Panels = SmallVec<[(Panel, usize); 16]>;
