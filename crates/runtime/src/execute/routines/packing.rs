//! Copies parts of a product's operands into its workspace, as the words that the microkernel reads.

use super::arithmetic::Widening;
use super::gemm::{Gemm, Panels, Reading};
use super::microkernel::{Panel, Segment};
use super::simd::{prefetch, with_features};
use super::transpose::{copy_rows, transpose};
use super::{Borders, CACHE_LINE, Place};

/// How many rows of a streamed operand cross all the panels together, so that memory is read in order.
const STREAMED_ROWS: usize = 4;
/// Narrow elements are widened on the stack, in patches of this many along each axis, before they are put in order.
const PATCH: usize = 64;

impl Gemm {
    /// Fills the panels that are not read in place.
    ///
    /// # Safety
    /// The block at `b` can be read, and the panels can be written.
    pub(super) unsafe fn pack(&self, b: *const u8, segments: &[Segment], panels: &Panels) {
        let (down, across, size) = (self.k_strides[1], self.n.strides[1], self.stored[1].size() as isize);
        let (word, depth, mut done) = (self.arithmetic.word_bytes(), self.arithmetic.depth(), 0);
        for segment in segments {
            let band = if self.reading == Reading::Streamed { STREAMED_ROWS } else { segment.length };
            for top in (0..segment.length).step_by(band) {
                let rows = band.min(segment.length - top);
                for (panel, _) in panels.iter().filter(|(panel, _)| !self.is_in_place(panel.columns)) {
                    let start =
                        segment.offsets[1] + top as isize * down + panel.first_column as isize * across;
                    let (from, row_bytes) = (b.wrapping_offset(start * size), panel.stride as usize * word);
                    if self.reading == Reading::Streamed {
                        (rows..2 * rows)
                            .for_each(|row| prefetch(from.wrapping_offset(row as isize * down * size)));
                    }
                    // SAFETY: passed on from the caller.
                    unsafe {
                        let to = panel.b.cast_mut().add((done + top / depth) * row_bytes);
                        if panel.columns < self.lanes() {
                            // Stale values in the padding might be subnormal, which are slow to multiply.
                            to.write_bytes(0, rows.div_ceil(depth) * row_bytes);
                        }
                        self.pack_rows(from, rows, panel, to);
                    }
                }
            }
            done += segment.length.div_ceil(depth);
        }
    }

    #[inline(always)]
    unsafe fn pack_rows(&self, from: *const u8, rows: usize, panel: &Panel, to: *mut u8) {
        let (isa, strides, shape) = (self.isa, [self.k_strides[1], self.n.strides[1]], [rows, panel.columns]);
        let (word, width) = (self.arithmetic.word_bytes(), panel.stride as usize);
        // SAFETY: passed on from the caller.
        unsafe {
            match (self.arithmetic.takes(self.stored[1]), strides[1], word) {
                (true, 1, _) => {
                    let strides = [strides[0], panel.stride].map(|stride| stride * word as isize);
                    copy_rows(isa, from, to, strides, [rows, shape[1] * word])
                }
                (true, _, 4) => transpose::<f32>(isa, from.cast(), strides, to.cast(), panel.stride, shape),
                (true, ..) => transpose::<f64>(isa, from.cast(), strides, to.cast(), panel.stride, shape),
                (false, 1, _) if self.arithmetic.depth() == 1 => {
                    let block = Widening { from, strides, to, to_stride: width, shape };
                    self.arithmetic.widen(isa, self.stored[1], &block)
                }
                (false, ..) => self.pack_in_patches(from, rows, panel, to.cast()),
            }
        }
    }

    /// Widens along the axis that is dense, then transposes words or interleaves rows.
    unsafe fn pack_in_patches(&self, from: *const u8, rows: usize, panel: &Panel, to: *mut u32) {
        let (down, across, columns) = (self.k_strides[1], self.n.strides[1], panel.columns);
        let (depth, mut patch) =
            (self.arithmetic.depth(), std::mem::MaybeUninit::<[u32; PATCH * PATCH]>::uninit());
        let halves = patch.as_mut_ptr().cast::<u16>();
        for top in (0..rows).step_by(PATCH) {
            let count = PATCH.min(rows - top);
            let from = from.wrapping_offset(top as isize * down * self.stored[1].size() as isize);
            let (strides, shape) =
                if across == 1 { ([down, 1], [count, columns]) } else { ([across, down], [columns, count]) };
            // SAFETY: no panel is wider than the patch, of which only what has been written is read.
            unsafe {
                let block = Widening { from, strides, to: halves.cast(), to_stride: PATCH, shape };
                self.arithmetic.widen(self.isa, self.stored[1], &block);
                let (to, steps) = (to.offset((top / depth) as isize * panel.stride), count.div_ceil(depth));
                for column in (0..columns).filter(|_| steps * depth > count) {
                    let at = if across == 1 { count * PATCH + column } else { column * PATCH + count };
                    halves.add(at).write(0);
                }
                if across != 1 {
                    let strides = [1, (PATCH / depth) as isize];
                    transpose(self.isa, halves.cast::<u32>(), strides, to, panel.stride, [steps, columns]);
                    continue;
                }
                with_features(
                    self.isa,
                    #[inline(always)]
                    || {
                        for step in 0..steps {
                            let (low, to) =
                                (halves.add(2 * step * PATCH), to.offset(step as isize * panel.stride));
                            for column in 0..columns {
                                let pair = [*low.add(column), *low.add(PATCH + column)].map(u32::from);
                                to.add(column).write(pair[0] | pair[1] << 16);
                            }
                        }
                    },
                );
            }
        }
    }

    /// Writes one row of the left operand as consecutive words, with zeros for what lies beyond the borders.
    ///
    /// # Safety
    /// The row at `a` can be read as far as it is inside, and `to` has room for a word in each step.
    pub(super) unsafe fn stage_row(
        &self,
        a: *const u8,
        borders: Option<(&Borders, Place)>,
        segments: &[Segment],
        mut to: *mut u8,
    ) {
        static ZEROS: [u8; CACHE_LINE] = [0; _];
        let size = self.arithmetic.element_bytes();
        let is_inside = |it: &Segment| borders.is_none_or(|(borders, place)| borders.contains(place, it.tap));
        let is_in_lines = |it: &Segment| it.length * size >= CACHE_LINE;
        if self.arithmetic.takes(self.stored[0]) && self.k_strides[0] == 1 && segments.iter().all(is_in_lines)
        {
            // SAFETY: passed on from the caller. The last line of a segment overlaps the one before.
            return unsafe {
                with_features(
                    self.isa,
                    #[inline(always)]
                    || {
                        for segment in segments {
                            let from = a.wrapping_offset(segment.offsets[0] * size as isize);
                            let last = segment.length * size - CACHE_LINE;
                            let (from, pace) =
                                if is_inside(segment) { (from, 1) } else { (ZEROS.as_ptr(), 0) };
                            for at in (0..last + CACHE_LINE).step_by(CACHE_LINE).map(|at| at.min(last)) {
                                to.add(at).copy_from_nonoverlapping(from.add(at * pace), CACHE_LINE);
                            }
                            to = to.add(last + CACHE_LINE);
                        }
                    },
                )
            };
        }
        for segment in segments {
            let copied = if is_inside(segment) { segment.length } else { 0 };
            let all = segment.length.next_multiple_of(self.arithmetic.depth());
            let from = a.wrapping_offset(segment.offsets[0] * self.stored[0].size() as isize);
            let block =
                Widening { from, strides: [0, self.k_strides[0]], to, to_stride: 0, shape: [1, copied] };
            // SAFETY: passed on from the caller.
            unsafe {
                self.arithmetic.widen(self.isa, self.stored[0], &block);
                if copied < all {
                    to.add(copied * size).write_bytes(0, (all - copied) * size);
                }
                to = to.add(all * size);
            }
        }
    }
}
