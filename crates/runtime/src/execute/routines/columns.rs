//! The inner loops of an `f32` product whose rows are evenly spaced and dense: a whole column of tiles in one call.
//!
//! Three registers then address all the rows of a tile, and nothing is looked up between one tile and the next. That is a
//! tenth or more of the time of a product with fewer than a hundred terms.

use super::CACHE_LINE;
use super::microkernel::{Panel, STEPS_PER_PREFETCH, TILE_ROWS, Upcoming, opaque};
use super::simd::{Isa, Vector, arch, prefetch, prefetch_near, unrolled};

/// Lower tiles would leave the multipliers idle whatever their loop is like, so they have no such kernel.
pub(super) const FEWEST_ROWS: usize = 4;

/// Rows of the left operand and of the result. Strides count bytes.
#[derive(Clone, Copy)]
pub(super) struct EvenRows {
    pub a: *const u8,
    pub a_stride: isize,
    pub c: *mut u8,
    pub c_stride: isize,
    /// The number of terms in each sum.
    pub steps: usize,
}

impl EvenRows {
    pub(super) fn skip(self, rows: usize) -> Self {
        let [a, c] = [self.a_stride, self.c_stride].map(|stride| stride * rows as isize);
        Self { a: self.a.wrapping_offset(a), c: self.c.wrapping_offset(c), ..self }
    }
}

/// Computes a tile for each entry of the list, one below the other. The CPU must have the kernel's instructions, the panel
/// must be at least a vector wide, and every word that it and the rows describe must be accessible.
pub(super) type ColumnKernel = unsafe fn(&EvenRows, &Panel, &[Upcoming]);

macro_rules! kernels {
    ($vector:ty, [$($vectors:literal)*] $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn sized<const ROWS: usize, const VECTORS: usize>(rows: &EvenRows, panel: &Panel, tiles: &[Upcoming]) {
            for (tile, &upcoming) in tiles.iter().enumerate() {
                // SAFETY: as for `ColumnKernel`.
                unsafe { multiply::<$vector, ROWS, VECTORS>(rows.skip(tile * ROWS), panel, upcoming) }
            }
        }
        &[$([sized::<4, $vectors>, sized::<5, $vectors>, sized::<6, $vectors>]),*]
    }};
}

/// Returns the kernels, indexed by their vectors less one and then by their rows less [`FEWEST_ROWS`].
pub(super) fn column_kernels(isa: Isa) -> &'static [[ColumnKernel; TILE_ROWS + 1 - FEWEST_ROWS]] {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => kernels!(std::arch::x86_64::__m512, [1 2 3 4], "avx512f"),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => kernels!(std::arch::x86_64::__m256, [1 2], "avx2,fma"),
        #[cfg(target_arch = "x86_64")]
        _ => kernels!(arch::BaselineF32, [1 2]),
        #[cfg(target_arch = "aarch64")]
        _ => kernels!(arch::BaselineF32, [1 2 3 4]),
    }
}

#[inline(always)]
unsafe fn multiply<V: Vector<Element = f32>, const ROWS: usize, const VECTORS: usize>(
    EvenRows { a, a_stride, c, c_stride, steps }: EvenRows,
    panel: &Panel,
    (mut upcoming, upcoming_stride): Upcoming,
) {
    const WORD: isize = size_of::<f32>() as isize;
    // SAFETY: every access is to a word that the rows or the panel describe.
    unsafe {
        let (mut sums, mut right) = ([[V::splat(0.0); VECTORS]; ROWS], [V::splat(0.0); VECTORS]);
        let (c, c_stride) = (c.cast::<f32>().add(panel.first_column), opaque(c_stride));
        macro_rules! result {
            ($row:expr, $vector:expr) => {
                c.byte_offset($row as isize * c_stride).add(if $vector + 1 == VECTORS {
                    panel.columns - V::LANES
                } else {
                    $vector * V::LANES
                })
            };
        }
        unrolled!(row < ROWS => {
            unrolled!(vector of [0 1 2 3] < VECTORS => {
                if (vector * size_of::<V>()).is_multiple_of(CACHE_LINE) {
                    prefetch_near(c.byte_offset(row as isize * c_stride).add(vector * V::LANES).cast());
                }
            });
        });
        let (stride, vector_stride, last) =
            (panel.stride * WORD, panel.vector_stride * WORD, panel.last * WORD);
        // An address can add a register to another, once or twice, so each of these two reaches three rows.
        let (mut upper, mut lower, mut b) = (a, a.wrapping_offset(3 * a_stride), panel.b);
        macro_rules! steps {
            ($($step:literal)*) => {
                $(
                    unrolled!(vector of [0 1 2 3] < VECTORS => {
                        let at = if vector + 1 == VECTORS && vector > 0 { last } else { vector as isize * vector_stride };
                        right[vector] = V::load(b.offset(at).cast());
                    });
                    unrolled!(row < ROWS => {
                        let base = if row < 3 { upper } else { lower };
                        let left = V::splat(base.offset(row as isize % 3 * a_stride + $step * WORD).cast::<f32>().read_unaligned());
                        unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector] = left.mul_add(right[vector], sums[row][vector]) });
                    });
                    b = hidden(b.wrapping_offset(stride));
                )*
                let bytes = [$($step),*].len() * size_of::<f32>();
                (upper, lower) = (hidden(upper.wrapping_add(bytes)), hidden(lower.wrapping_add(bytes)));
            };
        }
        for _ in 0..steps / (2 * STEPS_PER_PREFETCH) {
            unrolled!(_half of [0 1] < 2 => {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_offset(upcoming_stride);
            });
            steps!(0 1 2 3);
        }
        for _ in 0..steps % (2 * STEPS_PER_PREFETCH) {
            steps!(0);
        }
        unrolled!(row < ROWS => {
            if panel.accumulate {
                unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector] = sums[row][vector].add(V::load(result!(row, vector))) });
            }
            unrolled!(vector of [0 1 2 3] < VECTORS => { sums[row][vector].store(result!(row, vector)) });
        });
    }
}

/// [`opaque`] for an address.
#[inline(always)]
fn hidden(pointer: *const u8) -> *const u8 {
    std::ptr::with_exposed_provenance(opaque(pointer.expose_provenance() as isize) as usize)
}
