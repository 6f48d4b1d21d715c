//! Each instruction set's way to multiply unsigned bytes of weights with signed ones. All give the exact sum: none saturates.

#![allow(clippy::needless_range_loop, reason = "arrays stay in registers only if plain loops index them")]

use std::marker::PhantomData;

use super::format::CHUNK;
use super::records::Records;
use super::words::Words;
use crate::execute::routines::simd::{instruction, unrolled};

pub(in crate::execute::routines) trait DotProducts {
    type Words: Words;
    /// Whether a row's chunk is staged as `i16`: first its even terms, then its odd ones. Otherwise it stays bytes.
    const TAKES_PAIRS: bool = false;
    /// How much smaller than their values the weights of 8 bits are taken to be.
    const DEFICIT: i32 = 0;

    /// Adds the products of one chunk. `left` has that chunk of each row in turn.
    ///
    /// # Safety
    /// The CPU has the instructions, and the chunk can be read on both sides.
    unsafe fn add_chunk<const VALUES: usize, const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Self::Words; VECTORS]; ROWS],
        left: *const u8,
        right: &[Records<Self::Words, VALUES>; VECTORS],
        chunk: usize,
    );
}

/// Implements [`DotProducts`] with a body that sees the four parameters under the given names.
macro_rules! dot_products {
    (impl$(<$generic:ident: $bound:ident>)? for $name:ty, in $words:ty $(, $constant:ident: $ty:ty = $value:expr)?;
        |$sums:ident, $left:ident, $right:ident, $chunk:ident| $body:block) => {
        impl$(<$generic: $bound>)? DotProducts for $name {
            type Words = $words;
            $(const $constant: $ty = $value;)?

            #[inline(always)]
            unsafe fn add_chunk<const VALUES: usize, const ROWS: usize, const VECTORS: usize>(
                $sums: &mut [[$words; VECTORS]; ROWS],
                $left: *const u8,
                $right: &[Records<$words, VALUES>; VECTORS],
                $chunk: usize,
            ) {
                // SAFETY: passed on from the caller.
                unsafe { $body }
            }
        }
    };
}

/// An instruction that adds the products of four bytes of weights and four of a row to each word.
pub(in crate::execute::routines) trait FourWay: Words {
    const DEFICIT: i32 = 0;

    /// Takes `DEFICIT` from each byte.
    #[inline(always)]
    unsafe fn less_deficit(self) -> Self {
        self
    }

    unsafe fn plus_products(self, weights: Self, row: Self) -> Self;
}

/// VNNI's `vpdpbusd`, or NEON's `sdot`.
pub(in crate::execute::routines) struct Quads<W>(PhantomData<W>);

dot_products! {
    impl<W: FourWay> for Quads<W>, in W, DEFICIT: i32 = W::DEFICIT;
    |sums, left, right, chunk| {
        let mut weights = [W::splat(0); VECTORS];
        unrolled!(quarter of [0 1 2 3] < 4 => {
            for vector in 0..VECTORS {
                let bytes = right[vector].bytes(chunk, quarter);
                weights[vector] = if Records::<W, VALUES>::VALUES.bits() == 8 { bytes.less_deficit() } else { bytes };
            }
            for row in 0..ROWS {
                let terms = W::broadcast(left.add(row * CHUNK + 4 * quarter));
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].plus_products(weights[vector], terms);
                }
            }
        });
    }
}

/// Products of 16 bits, which every instruction set has.
pub(in crate::execute::routines) struct Pairs<W>(PhantomData<W>);

dot_products! {
    impl<W: Words> for Pairs<W>, in W, TAKES_PAIRS: bool = true;
    |sums, left, right, chunk| {
        let mut weights = [W::splat(0); VECTORS];
        unrolled!(pair of [0 1 2 3 4 5 6 7] < 8 => {
            let (quarter, parity) = (pair / 2, pair % 2);
            for vector in 0..VECTORS {
                weights[vector] = right[vector].bytes(chunk, quarter).shifted_right(8 * parity).and(W::splat(0x00ff_00ff));
            }
            for row in 0..ROWS {
                let terms = W::broadcast(left.add((2 * row + parity) * CHUNK + 4 * quarter));
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].plus(weights[vector].sum_of_pairs(terms)).opaque();
                }
            }
        });
    }
}

#[cfg(target_arch = "aarch64")]
pub(in crate::execute::routines) use neon::Matrices;
#[cfg(target_arch = "x86_64")]
pub(in crate::execute::routines) use x86::ShortSums;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    instruction!(plus_products_256, __m256i, ymm_reg, "avx2,avxvnni", "{{vex}} vpdpbusd {}, {}, {}");
    instruction!(plus_products_512, __m512i, zmm_reg, "avx512f,avx512vnni", "vpdpbusd {}, {}, {}");

    /// A register whose halves of words can hold sums of products of bytes.
    pub(in crate::execute::routines) trait Shorts: Words {
        /// Gives each half the sum of two products, which saturates unless the weights have under 8 bits.
        unsafe fn products(weights: Self, row: Self) -> Self;
        unsafe fn plus_shorts(self, other: Self) -> Self;
    }

    macro_rules! registers {
        ($($words:ty: $four_way:ident, $products:ident, $add:ident;)*) => {$(
            // SAFETY, for each block: the caller vouches for the instruction set, and nothing touches memory.
            impl FourWay for $words {
                #[inline(always)]
                unsafe fn plus_products(self, weights: Self, row: Self) -> Self {
                    unsafe { $four_way(self, weights, row) }
                }
            }

            impl Shorts for $words {
                #[inline(always)]
                unsafe fn products(weights: Self, row: Self) -> Self {
                    unsafe { $products(weights, row) }
                }

                #[inline(always)]
                unsafe fn plus_shorts(self, other: Self) -> Self {
                    unsafe { $add(self, other) }
                }
            }
        )*};
    }

    registers! {
        __m256i: plus_products_256, _mm256_maddubs_epi16, _mm256_add_epi16;
        __m512i: plus_products_512, _mm512_maddubs_epi16, _mm512_add_epi16;
    }

    /// `vpmaddubsw`, for weights of up to 6 bits. It adds as many products in 16 bits as are sure to fit: eight of at most
    /// 31 × 128, or four of at most 63 × 128.
    pub(in crate::execute::routines) struct ShortSums<W>(PhantomData<W>);

    dot_products! {
        impl<W: Shorts> for ShortSums<W>, in W;
        |sums, left, right, chunk| {
            const { assert!(Records::<W, VALUES>::VALUES.bits() <= 6) };
            let (run, mut weights) = (if Records::<W, VALUES>::VALUES.bits() == 6 { 2 } else { 4 }, [W::splat(0); 4]);
            for vector in 0..VECTORS {
                unrolled!(quarter of [0 1 2 3] < 4 => { weights[quarter] = right[vector].bytes(chunk, quarter) });
                unrolled!(row < ROWS => {
                    let mut shorts = W::splat(0);
                    unrolled!(quarter of [0 1 2 3] < 4 => {
                        let terms = W::broadcast(left.add(row * CHUNK + 4 * quarter));
                        shorts = shorts.plus_shorts(W::products(weights[quarter], terms));
                        if (quarter + 1) % run == 0 {
                            sums[row][vector] = sums[row][vector].plus(shorts.sum_of_pairs(W::splat(0x0001_0001))).opaque();
                            shorts = W::splat(0);
                        }
                    });
                });
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::*;

    instruction!(sdot, int32x4_t, vreg, "dotprod", "sdot {:v}.4s, {:v}.16b, {:v}.16b");
    instruction!(usmmla, int32x4_t, vreg, "i8mm", "usmmla {:v}.4s, {:v}.16b, {:v}.16b");

    /// Both operands of `sdot` are signed.
    // SAFETY, for each block: the caller vouches for the instruction set, and nothing touches memory.
    impl FourWay for int32x4_t {
        const DEFICIT: i32 = 128;

        #[inline(always)]
        unsafe fn less_deficit(self) -> Self {
            unsafe { veorq_s32(self, vreinterpretq_s32_u8(vdupq_n_u8(128))) }
        }

        #[inline(always)]
        unsafe fn plus_products(self, weights: Self, row: Self) -> Self {
            unsafe { sdot(self, weights, row) }
        }
    }

    /// `usmmla`, which multiplies eight terms of two columns with those of two rows. The count of rows must be even.
    pub(in crate::execute::routines) struct Matrices;

    dot_products! {
        impl for Matrices, in int32x4_t;
        |sums, left, right, chunk| {
            const { assert!(ROWS.is_multiple_of(2)) };
            let mut columns = [[[vdupq_n_s32(0); 2]; 2]; VECTORS];
            for vector in 0..VECTORS {
                for half in 0..2 {
                    let (early, late) = (right[vector].bytes(chunk, 2 * half), right[vector].bytes(chunk, 2 * half + 1));
                    columns[vector][half] = [vzip1q_s32(early, late), vzip2q_s32(early, late)];
                }
            }
            for row in (0..ROWS).step_by(2) {
                let (upper, lower) = (vld1q_s64(left.add(row * CHUNK).cast()), vld1q_s64(left.add((row + 1) * CHUNK).cast()));
                let halves = [vreinterpretq_s32_s64(vzip1q_s64(upper, lower)), vreinterpretq_s32_s64(vzip2q_s64(upper, lower))];
                for vector in 0..VECTORS {
                    // The instruction's sums alternate between the two rows.
                    let (upper, lower) = (sums[row][vector], sums[row + 1][vector]);
                    let mut squares = [vzip1q_s32(upper, lower), vzip2q_s32(upper, lower)];
                    for half in 0..2 {
                        squares[0] = usmmla(squares[0], columns[vector][half][0], halves[half]);
                        squares[1] = usmmla(squares[1], columns[vector][half][1], halves[half]);
                    }
                    sums[row][vector] = vuzp1q_s32(squares[0], squares[1]);
                    sums[row + 1][vector] = vuzp2q_s32(squares[0], squares[1]);
                }
            }
        }
    }
}
