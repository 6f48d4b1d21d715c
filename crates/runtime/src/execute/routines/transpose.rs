//! Copies in which the source and the result run along different axes, done in register-sized tiles.

use std::ops::Range;

use super::{Axis, BaseAddress, Isa, extent, offsets};

/// A strided copy. Strides and offsets are those of the source and of the result.
#[derive(Clone, Debug)]
pub struct Transpose {
    pub isa: Isa,
    pub element_size: usize,
    pub origins: [BaseAddress; 2],
    /// The axes of the dispatch's rows. The source is contiguous along the last of them.
    pub rows: Vec<Axis<2>>,
    pub between: Vec<Axis<2>>,
    /// The axis along which the result is contiguous.
    pub columns: Axis<2>,
}

impl Transpose {
    /// # Safety
    /// `pointers` are those of the nest's operands, and nothing else uses the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.element_size {
                1 => self.copy::<u8>(pointers, rows),
                2 => self.copy::<u16>(pointers, rows),
                4 => self.copy::<u32>(pointers, rows),
                _ => self.copy::<u64>(pointers, rows),
            }
        }
    }

    unsafe fn copy<T: Copy>(&self, pointers: &[*mut u8], mut rows: Range<usize>) {
        let across = self.rows[self.rows.len() - 1];
        // SAFETY: passed on from the caller.
        let origins = self.origins.each_ref().map(|origin| unsafe { origin.locate::<T>(pointers) });
        while !rows.is_empty() {
            let (count, start) =
                (rows.len().min(across.extent - rows.start % across.extent), offsets(&self.rows, rows.start));
            let (strides, shape) = ([1, self.columns.strides[0]], [count, self.columns.extent]);
            for position in 0..extent(&self.between) {
                let within = offsets(&self.between, position);
                let [from, to] = [0, 1].map(|i| origins[i].wrapping_offset(start[i] + within[i]));
                // SAFETY: the compiler has shown the strides to stay in bounds.
                unsafe { transpose(self.isa, from, strides, to, across.strides[1], shape) };
            }
            rows.start += count;
        }
    }
}

/// `to[row * to_stride + column] = from[row * strides[0] + column * strides[1]]`.
///
/// # Safety
/// The CPU has `isa`, and all those elements can be accessed.
pub(super) unsafe fn transpose<T: Copy>(
    isa: Isa,
    from: *const T,
    strides: [isize; 2],
    to: *mut T,
    to_stride: isize,
    [rows, columns]: [usize; 2],
) {
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_mut, reason = "only AVX has tiles"))]
    let mut tiled = [0, 0];
    #[cfg(target_arch = "x86_64")]
    if isa != Isa::Sse2 && size_of::<T>() == 4 && strides[0] == 1 {
        tiled = [rows / 8 * 8, columns / 8 * 8];
        // SAFETY: the tiles are part of the whole.
        unsafe { avx::transpose(from.cast(), strides[1], to.cast(), to_stride, tiled) };
    }
    #[cfg(target_arch = "x86_64")]
    if isa != Isa::Sse2 && size_of::<T>() == 8 && strides[0] == 1 {
        tiled = [rows / 4 * 4, columns / 4 * 4];
        // SAFETY: as above.
        unsafe { avx::transpose_wide(from.cast(), strides[1], to.cast(), to_stride, tiled) };
    }
    let _ = isa;
    for (rows, columns) in [(0..tiled[0], tiled[1]..columns), (tiled[0]..rows, 0..columns)] {
        for first in columns.clone().step_by(16) {
            for row in rows.clone().map(|row| row as isize) {
                for column in (first..columns.end.min(first + 16)).map(|column| column as isize) {
                    // SAFETY: one of the elements that the caller vouches for.
                    unsafe {
                        let element =
                            from.wrapping_offset(row * strides[0] + column * strides[1]).read_unaligned();
                        to.wrapping_offset(row * to_stride + column).write_unaligned(element);
                    }
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use crate::execute::routines::simd::prefetch;

    /// Both extents must be multiples of 4.
    #[target_feature(enable = "avx2")]
    pub(crate) unsafe fn transpose_wide(
        from: *const f64,
        from_stride: isize,
        to: *mut f64,
        to_stride: isize,
        [rows, columns]: [usize; 2],
    ) {
        // Bands of columns write whole cache lines.
        for band in (0..columns).step_by(16) {
            for row in (0..rows as isize).step_by(2) {
                for column in (band as isize..columns.min(band + 16) as isize).step_by(4) {
                    // SAFETY: these are 2 rows of a 4 by 4 tile of both arrays.
                    unsafe {
                        let (from, to) =
                            (from.offset(column * from_stride + row), to.offset(row * to_stride + column));
                        let at = |i: isize| from.offset(i * from_stride);
                        let load = |i: isize| _mm256_loadu2_m128d(at(i + 2), at(i));
                        _mm256_storeu_pd(to, _mm256_unpacklo_pd(load(0), load(1)));
                        _mm256_storeu_pd(to.offset(to_stride), _mm256_unpackhi_pd(load(0), load(1)));
                    }
                }
            }
        }
    }

    /// Both extents must be multiples of 8.
    #[target_feature(enable = "avx2")]
    pub(crate) unsafe fn transpose(
        from: *const f32,
        from_stride: isize,
        to: *mut f32,
        to_stride: isize,
        [rows, columns]: [usize; 2],
    ) {
        for column in (0..columns as isize).step_by(8) {
            for row in (0..rows as isize).step_by(8) {
                let from = from.wrapping_offset(column * from_stride + row);
                let to = to.wrapping_offset(row * to_stride + column);
                if row % 16 == 0 {
                    // Each column is on another page, where the hardware does not look ahead.
                    (24..32).for_each(|ahead| prefetch(from.wrapping_offset(ahead * from_stride).cast()));
                }
                for half in [0, 4] {
                    // SAFETY: these are 4 rows of an 8 by 8 tile of both arrays.
                    unsafe {
                        let at = |i: isize| from.offset(i * from_stride + half);
                        let load = |i: isize| _mm256_loadu2_m128(at(i + 4), at(i));
                        let (a, b, c, d) = (load(0), load(1), load(2), load(3));
                        let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                        let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                        let target = |i: isize| to.offset((half + i) * to_stride);
                        _mm256_storeu_ps(target(0), _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                        _mm256_storeu_ps(target(1), _mm256_shuffle_ps::<0xEE>(ab_low, cd_low));
                        _mm256_storeu_ps(target(2), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                        _mm256_storeu_ps(target(3), _mm256_shuffle_ps::<0xEE>(ab_high, cd_high));
                    }
                }
            }
        }
    }
}
