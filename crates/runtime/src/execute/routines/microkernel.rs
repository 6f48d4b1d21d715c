//! The inner loop of a matrix product: one tile of the result, held in registers.

use super::simd::{Vector, prefetch, prefetch_near, unrolled};
use super::{CACHE_LINE, Place};

pub const TILE_ROWS: usize = 6;

/// A stretch of the contracted axes along which the left operand has one stride.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// The segment's start in the left and in the right operand.
    pub offsets: [isize; 2],
    /// The number of terms, which is never zero.
    pub length: usize,
    /// The segment's offset from the place of its row, along the left operand's padded axes.
    pub tap: Place,
}

/// A tile's rows, in the left operand and in the result. Those past the last repeat a valid one.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub a: [*const u8; TILE_ROWS],
    /// The stride along the contracted axis. It counts words, as the segments do.
    pub a_stride: isize,
    pub segments: &'a [Segment],
    pub c: [*mut u8; TILE_ROWS],
    pub rows: usize,
}

/// A tile's columns of the right operand. Strides count words.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    /// The first word. A whole vector is read even if there are fewer `columns`.
    pub b: *const u8,
    pub stride: isize,
    pub vector_stride: isize,
    /// The offset of the last vector, which ends with the columns and so may overlap the one before.
    pub last: isize,
    pub first_column: usize,
    pub columns: usize,
    pub accumulate: bool,
}

/// The start and the stride in bytes of memory to prefetch, at one line for every [`STEPS_PER_PREFETCH`] steps.
pub(super) type Upcoming = (*const u8, isize);

pub(super) const STEPS_PER_PREFETCH: usize = 2;
const UNROLLED_STEPS: usize = 2 * STEPS_PER_PREFETCH;

/// `c[i][j] (+)= Σ a[i][k] * b[k][j]`. The CPU must have the kernel's instructions, and every word that the strip and
/// the panel describe must be accessible.
pub(super) type Microkernel = unsafe fn(&Strip, &Panel, Upcoming);

/// Hides how an index changes. LLVM would otherwise keep a pointer for each row, and step them all.
#[inline(always)]
pub(super) fn opaque(mut index: isize) -> isize {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) index, options(pure, nomem, nostack, preserves_flags)) };
    index
}

#[inline(always)]
pub(super) unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip,
    panel: &Panel,
    (mut upcoming, upcoming_stride): Upcoming,
) {
    // SAFETY: every access is to a word that the strip or the panel describes.
    unsafe {
        let zero = V::splat(Default::default());
        let (mut sums, mut right) = ([[zero; VECTORS]; ROWS], [zero; VECTORS]);
        let last_column = panel.columns.saturating_sub(V::LANES);
        macro_rules! result {
            ($row:expr, $vector:expr) => {
                strip.c[$row].cast::<V::Element>().wrapping_add(
                    panel.first_column
                        + if $vector + 1 == VECTORS { last_column } else { $vector * V::LANES },
                )
            };
        }
        unrolled!(row < ROWS => {
            unrolled!(vector of [0 1 2 3] < VECTORS => {
                if (vector * size_of::<V>()).is_multiple_of(CACHE_LINE) {
                    prefetch_near(result!(row, vector).cast());
                }
            });
        });
        let mut b = panel.b.cast::<V::Element>();
        let (mut segments, mut k, mut steps) =
            (strip.segments[1..].iter(), strip.segments[0].offsets[0], strip.segments[0].length);
        macro_rules! step {
            () => {
                unrolled!(vector of [0 1 2 3] < VECTORS => {
                    let at = if vector + 1 == VECTORS { panel.last } else { vector as isize * panel.vector_stride };
                    right[vector] = V::load(b.offset(at));
                });
                unrolled!(row < ROWS => {
                    let left = V::splat(strip.a[row].cast::<V::Element>().offset(k).read_unaligned());
                    unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector] = left.mul_add(right[vector], sums[row][vector]) });
                });
                (k, b) = (opaque(k + strip.a_stride), b.wrapping_offset(panel.stride));
            };
        }
        // This is one loop that runs at least once, because LLVM spills the sums between the segments of nested ones.
        loop {
            if steps >= UNROLLED_STEPS {
                unrolled!(_half of [0 1] < UNROLLED_STEPS / STEPS_PER_PREFETCH => {
                    prefetch(upcoming);
                    upcoming = upcoming.wrapping_offset(upcoming_stride);
                    unrolled!(_step of [0 1] < STEPS_PER_PREFETCH => { step!(); });
                });
                steps -= UNROLLED_STEPS;
            } else {
                step!();
                steps -= 1;
            }
            if steps == 0 {
                let Some(segment) = segments.next() else { break };
                (k, steps) = (segment.offsets[0], segment.length);
            }
        }
        unrolled!(row < ROWS => {
            if VECTORS == 1 && panel.columns < V::LANES && row < strip.rows {
                sums[row][0].store_first(result!(row, 0), panel.columns, panel.accumulate);
            } else if row + 1 < ROWS || row < strip.rows {
                if panel.accumulate {
                    unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector] = sums[row][vector].add(V::load(result!(row, vector))) });
                }
                unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector].store(result!(row, vector)) });
            }
        });
    }
}
