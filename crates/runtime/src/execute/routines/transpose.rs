//! Copies in which the source and the result run along different axes, done in register-sized tiles.

use std::ops::Range;

use super::shuffles::{MOST_LANES, Reals, transpose_square};
use super::simd::{arch, prefetch, with_features};
use super::{Axis, BaseAddress, CACHE_LINE, Isa, extent, offsets};

/// A band of columns writes this many cache lines of each row, which is what lets the hardware fetch them together.
const BAND_LINES: usize = 4;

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
    let squares =
        Squares { from: from.cast(), from_stride: strides[1], to: to.cast(), to_stride, rows, columns };
    // SAFETY: passed on from the caller.
    if strides[0] == 1 && unsafe { squares.copy_if_large(isa, size_of::<T>()) } {
        return;
    }
    for first in (0..columns).step_by(16) {
        for row in 0..rows as isize {
            for column in first as isize..columns.min(first + 16) as isize {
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

/// A transposition whose source is dense along the result's columns. Strides count elements.
struct Squares {
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    rows: usize,
    columns: usize,
}

impl Squares {
    /// Copies with the widest registers that both extents fill, and returns whether there are any.
    unsafe fn copy_if_large(&self, isa: Isa, element_bytes: usize) -> bool {
        let side = (self.rows.min(self.columns) * element_bytes).min(isa.vector_bytes());
        #[cfg(target_arch = "x86_64")]
        macro_rules! with {
            ($vector:ident, $features:literal) => {{
                #[target_feature(enable = $features)]
                unsafe fn copy(squares: &Squares) {
                    // SAFETY: passed on from the caller.
                    unsafe { squares.copy::<std::arch::x86_64::$vector>() }
                }
                copy(self)
            }};
        }
        // SAFETY: passed on from the caller. A CPU that has wide registers has the narrower ones too.
        unsafe {
            match (element_bytes, side) {
                #[cfg(target_arch = "x86_64")]
                (4, 64..) => with!(__m512, "avx512f"),
                #[cfg(target_arch = "x86_64")]
                (8, 64..) => with!(__m512d, "avx512f"),
                #[cfg(target_arch = "x86_64")]
                (4, 32..) => with!(__m256, "avx2"),
                #[cfg(target_arch = "x86_64")]
                (8, 32..) => with!(__m256d, "avx2"),
                (4, 16..) => self.copy::<arch::BaselineF32>(),
                (8, 16..) => self.copy::<arch::BaselineF64>(),
                _ => return false,
            }
        }
        true
    }

    /// The last square along each axis is moved back to end with it, so it may overlap the one before.
    #[inline(always)]
    unsafe fn copy<V: Reals>(&self) {
        let &Self { from_stride, to_stride, rows, columns, .. } = self;
        let (from, to) = (self.from.cast::<V::Element>(), self.to.cast::<V::Element>());
        let line = CACHE_LINE / size_of::<V::Element>();
        let is_far = from_stride.unsigned_abs() * size_of::<V::Element>() > 8 * CACHE_LINE;
        let width = BAND_LINES * line;
        for band in (0..columns).step_by(width) {
            for top in (0..rows).step_by(line) {
                if is_far {
                    // Each column is on another page, where the hardware does not look ahead.
                    for ahead in band + width..columns.min(band + 2 * width) {
                        prefetch(from.wrapping_offset(ahead as isize * from_stride + top as isize).cast());
                    }
                }
                for column in (band..columns.min(band + width)).step_by(V::LANES) {
                    let column = column.min(columns - V::LANES) as isize;
                    // A line of the source is used up at once, since those of a band may all compete for one set of the cache.
                    for row in (top..rows.min(top + line)).step_by(V::LANES) {
                        let row = row.min(rows - V::LANES) as isize;
                        // SAFETY: the square is part of both arrays, and the caller vouches for the instruction set.
                        unsafe {
                            let mut square = [V::splat(Default::default()); MOST_LANES];
                            let (from, to) = (
                                from.offset(column * from_stride + row),
                                to.offset(row * to_stride + column),
                            );
                            for (step, register) in square[..V::LANES].iter_mut().enumerate() {
                                *register = V::load(from.offset(step as isize * from_stride));
                            }
                            transpose_square(&mut square);
                            for (step, register) in square[..V::LANES].iter().enumerate() {
                                register.store(to.offset(step as isize * to_stride));
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Copies rows without a call for each. The strides are the source's and the result's, in bytes.
///
/// # Safety
/// The CPU has `isa`, and the first `bytes` of each of the `rows` can be read at `from` and written at `to`.
pub(super) unsafe fn copy_rows(
    isa: Isa,
    from: *const u8,
    to: *mut u8,
    strides: [isize; 2],
    [rows, bytes]: [usize; 2],
) {
    /// The last piece of a row overlaps the one before.
    #[inline(always)]
    unsafe fn in_pieces<const PIECE: usize>(
        from: *const u8,
        to: *mut u8,
        strides: [isize; 2],
        [rows, bytes]: [usize; 2],
    ) {
        for row in 0..rows as isize {
            for at in (0..bytes.div_ceil(PIECE)).map(|piece| (piece * PIECE).min(bytes - PIECE)) {
                // SAFETY: passed on from the caller.
                unsafe {
                    to.offset(row * strides[1])
                        .add(at)
                        .copy_from_nonoverlapping(from.offset(row * strides[0]).add(at), PIECE)
                };
            }
        }
    }
    // SAFETY: passed on from the caller.
    unsafe {
        with_features(
            isa,
            #[inline(always)]
            || match bytes {
                64.. => in_pieces::<64>(from, to, strides, [rows, bytes]),
                16.. => in_pieces::<16>(from, to, strides, [rows, bytes]),
                4.. => in_pieces::<4>(from, to, strides, [rows, bytes]),
                _ => in_pieces::<1>(from, to, strides, [rows, bytes]),
            },
        )
    }
}
