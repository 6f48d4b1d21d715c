//! The inner loop of a matrix product: one tile of the result, held in registers.

use super::simd::{Isa, Vector, arch, prefetch};

pub(super) const TILE_ROWS: usize = 6;

/// A stretch of the contracted axes along which the left operand has one stride.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    /// Where it starts in the left and in the right operand.
    pub offsets: [isize; 2],
    pub length: usize,
}

/// `c[i][j] (+)= Σ a[i][k] * b[k][j]`. Strides count elements.
pub(super) struct Tile<'a, T> {
    /// The left operand is read where it lies. Rows past the last repeat a valid one.
    pub a: [*const T; TILE_ROWS],
    pub a_stride: isize,
    pub runs: &'a [Run],
    /// Whole vectors are read, even past `columns`.
    pub b: *const T,
    pub b_stride: isize,
    pub c: [*mut T; TILE_ROWS],
    pub rows: usize,
    pub columns: usize,
    pub accumulate: bool,
    /// Memory to fetch meanwhile, one line for every few steps: where it starts, and the stride in bytes.
    pub upcoming: (*const u8, isize),
}

/// How many steps of the inner loop go by for each line that is fetched ahead.
pub(super) const STEPS_PER_PREFETCH: usize = 4;

pub(super) trait Float: Copy + Default {
    /// # Safety
    /// The CPU has `isa`, and every element that the tile describes can be accessed.
    unsafe fn multiply(isa: Isa, tile: &Tile<Self>);
}

/// The widest tile, in bytes: as many vectors as leave registers for the operands.
pub(super) fn panel_bytes(isa: Isa) -> usize {
    let has_32_registers = isa.vector_bytes() == 64 || cfg!(target_arch = "aarch64");
    isa.vector_bytes() * if has_32_registers { 4 } else { 2 }
}

macro_rules! entry_point {
    ($vector:ty, $tile:expr, [$($vectors:literal)*] $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn sized<const ROWS: usize, const VECTORS: usize>(tile: &Tile<<$vector as Vector>::Element>) {
            // SAFETY: as for `Float::multiply`.
            unsafe { multiply::<$vector, ROWS, VECTORS>(tile) }
        }
        match ($tile.rows, $tile.columns.div_ceil(<$vector>::LANES)) {
            $((..=2, $vectors) => sized::<2, $vectors>($tile),
            (..=4, $vectors) => sized::<4, $vectors>($tile),
            (_, $vectors) => sized::<6, $vectors>($tile),)*
            _ => unreachable!("a tile is at most one panel wide"),
        }
    }};
}

macro_rules! float {
    ($float:ty, $avx512:ident, $avx2:ident, $baseline:ty) => {
        impl Float for $float {
            #[inline]
            unsafe fn multiply(isa: Isa, tile: &Tile<Self>) {
                // SAFETY: the caller vouches for the instruction set and the tile.
                unsafe {
                    match isa {
                        #[cfg(target_arch = "x86_64")]
                        Isa::Avx512 => entry_point!(std::arch::x86_64::$avx512, tile, [1 2 3 4], "avx512f"),
                        #[cfg(target_arch = "x86_64")]
                        Isa::Avx2 => entry_point!(std::arch::x86_64::$avx2, tile, [1 2], "avx2,fma"),
                        Isa::Baseline => entry_point!($baseline, tile, [1 2 3 4]),
                    }
                }
            }
        }
    };
}

float!(f32, __m512, __m256, arch::BaselineF32);
float!(f64, __m512d, __m256d, arch::BaselineF64);

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll, and stay quick in debug builds")]
unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(tile: &Tile<V::Element>) {
    // SAFETY: every access is to an element that the tile describes.
    unsafe {
        let mut sums = [[V::splat(Default::default()); VECTORS]; ROWS];
        let (mut b, (mut upcoming, upcoming_stride)) = (tile.b, tile.upcoming);
        for run in tile.runs {
            let mut k = run.offsets[0];
            macro_rules! step {
                () => {
                    let right = b.cast::<[V; VECTORS]>().read_unaligned();
                    for row in 0..ROWS {
                        let left = V::splat(tile.a[row].wrapping_offset(k).read_unaligned());
                        for vector in 0..VECTORS {
                            sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                        }
                    }
                    (k, b) = (k + tile.a_stride, b.wrapping_offset(tile.b_stride));
                };
            }
            for _ in 0..run.length / STEPS_PER_PREFETCH {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_offset(upcoming_stride);
                for _ in 0..STEPS_PER_PREFETCH {
                    step!();
                }
            }
            for _ in 0..run.length % STEPS_PER_PREFETCH {
                step!();
            }
        }
        for row in 0..ROWS {
            if row < tile.rows {
                store::<V, VECTORS>(sums[row], tile.c[row], tile.columns, tile.accumulate);
            }
        }
    }
}

#[inline(always)]
unsafe fn store<V: Vector, const VECTORS: usize>(
    mut sums: [V; VECTORS],
    c: *mut V::Element,
    columns: usize,
    accumulate: bool,
) {
    // SAFETY: `c` has `columns` elements, and those are all that is touched.
    unsafe {
        if columns == VECTORS * V::LANES {
            let c = c.cast::<[V; VECTORS]>();
            if accumulate {
                sums.iter_mut().zip(c.read_unaligned()).for_each(|(sum, old)| *sum = sum.add(old));
            }
            c.write_unaligned(sums);
        } else {
            let spilled = sums;
            store_part((&raw const spilled).cast::<V::Element>(), c, columns, accumulate);
        }
    }
}

#[inline(never)]
unsafe fn store_part<T: Copy + std::ops::Add<Output = T>>(
    sums: *const T,
    c: *mut T,
    columns: usize,
    accumulate: bool,
) {
    // SAFETY: both have `columns` elements.
    unsafe {
        if !accumulate {
            return c.cast::<u8>().copy_from_nonoverlapping(sums.cast(), columns * size_of::<T>());
        }
        for column in 0..columns {
            c.add(column).write_unaligned(c.add(column).read_unaligned() + sums.add(column).read());
        }
    }
}
