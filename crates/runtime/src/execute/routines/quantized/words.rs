//! Registers of 32-bit words, one for each column, with what it takes to unpack weights from them.

use std::mem::transmute;

use crate::execute::routines::arithmetic::widen_half;
use crate::execute::routines::simd::Floats;

/// Every method requires that the CPU has the register's instruction set. A shift is by less than 32 bits.
pub(in crate::execute::routines) trait Words: Copy {
    type Floats: Floats;
    const LANES: usize = size_of::<Self>() / size_of::<u32>();

    unsafe fn splat(word: i32) -> Self;
    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;
    unsafe fn plus(self, other: Self) -> Self;
    unsafe fn times(self, other: Self) -> Self;
    unsafe fn shifted_left(self, bits: usize) -> Self;
    unsafe fn shifted_right(self, bits: usize) -> Self;
    unsafe fn shifted_right_signed(self, bits: usize) -> Self;
    /// Multiplies the two signed halves of each word with those of the other's, and adds the products.
    unsafe fn sum_of_pairs(self, other: Self) -> Self;
    unsafe fn to_floats(self) -> Self::Floats;
    /// Hides where a sum came from. LLVM would otherwise reorder a chain of additions, and hold all its terms at once.
    unsafe fn opaque(self) -> Self;
    /// Widens words that each hold an `f16`, and zeros above it.
    unsafe fn halves_to_floats(self) -> Self::Floats;

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the bytes.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// Fills the register with the word at an address.
    #[inline(always)]
    unsafe fn broadcast(from: *const u8) -> Self {
        // SAFETY: the caller vouches for the word.
        unsafe { Self::splat(from.cast::<i32>().read_unaligned()) }
    }

    #[inline(always)]
    unsafe fn bits_as_floats(self) -> Self::Floats {
        // SAFETY: both registers have one size, and any bits are a float.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

macro_rules! words {
    ($words:ty, $floats:ty, $class:ident, $features:literal, $comment:literal, $($method:ident($($parameter:tt)*) -> $result:ty = $body:expr;)*) => {
        // SAFETY, for each block: the caller vouches for the instruction set, and nothing touches memory.
        impl Words for $words {
            type Floats = $floats;

            #[inline]
            #[target_feature(enable = $features)]
            unsafe fn opaque(mut self) -> Self {
                unsafe { std::arch::asm!($comment, inout($class) self, options(pure, nomem, nostack, preserves_flags)) };
                self
            }

            $(#[inline(always)]
            unsafe fn $method($($parameter)*) -> $result {
                unsafe { $body }
            })*
        }
    };
}

/// Widens four `f16` without an instruction for it.
#[inline(always)]
fn widen_halves(words: [u32; 4]) -> [u32; 4] {
    words.map(|word| widen_half(half::f16::from_bits(word as u16)))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    words! {
        __m512i, __m512, zmm_reg, "avx512f", "/* {} */",
        splat(word: i32) -> Self = _mm512_set1_epi32(word);
        and(self, other: Self) -> Self = _mm512_and_si512(self, other);
        or(self, other: Self) -> Self = _mm512_or_si512(self, other);
        plus(self, other: Self) -> Self = _mm512_add_epi32(self, other);
        times(self, other: Self) -> Self = _mm512_mullo_epi32(self, other);
        shifted_left(self, bits: usize) -> Self = _mm512_sllv_epi32(self, Self::splat(bits as i32));
        shifted_right(self, bits: usize) -> Self = _mm512_srlv_epi32(self, Self::splat(bits as i32));
        shifted_right_signed(self, bits: usize) -> Self = _mm512_srav_epi32(self, Self::splat(bits as i32));
        sum_of_pairs(self, other: Self) -> Self = _mm512_madd_epi16(self, other);
        to_floats(self) -> __m512 = _mm512_cvtepi32_ps(self);
        halves_to_floats(self) -> __m512 = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(self));
    }

    words! {
        __m256i, __m256, ymm_reg, "avx2", "/* {} */",
        splat(word: i32) -> Self = _mm256_set1_epi32(word);
        and(self, other: Self) -> Self = _mm256_and_si256(self, other);
        or(self, other: Self) -> Self = _mm256_or_si256(self, other);
        plus(self, other: Self) -> Self = _mm256_add_epi32(self, other);
        times(self, other: Self) -> Self = _mm256_mullo_epi32(self, other);
        shifted_left(self, bits: usize) -> Self = _mm256_sllv_epi32(self, Self::splat(bits as i32));
        shifted_right(self, bits: usize) -> Self = _mm256_srlv_epi32(self, Self::splat(bits as i32));
        shifted_right_signed(self, bits: usize) -> Self = _mm256_srav_epi32(self, Self::splat(bits as i32));
        sum_of_pairs(self, other: Self) -> Self = _mm256_madd_epi16(self, other);
        to_floats(self) -> __m256 = _mm256_cvtepi32_ps(self);
        halves_to_floats(self) -> __m256 =
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(self), _mm256_extracti128_si256::<1>(self)));
    }

    words! {
        __m128i, __m128, xmm_reg, "sse2", "/* {} */",
        splat(word: i32) -> Self = _mm_set1_epi32(word);
        and(self, other: Self) -> Self = _mm_and_si128(self, other);
        or(self, other: Self) -> Self = _mm_or_si128(self, other);
        plus(self, other: Self) -> Self = _mm_add_epi32(self, other);
        times(self, other: Self) -> Self = {
            let [a, b] = transmute::<[Self; 2], [[i32; 4]; 2]>([self, other]);
            transmute::<[i32; 4], Self>(std::array::from_fn(|lane| a[lane].wrapping_mul(b[lane])))
        };
        shifted_left(self, bits: usize) -> Self = _mm_sll_epi32(self, _mm_cvtsi32_si128(bits as i32));
        shifted_right(self, bits: usize) -> Self = _mm_srl_epi32(self, _mm_cvtsi32_si128(bits as i32));
        shifted_right_signed(self, bits: usize) -> Self = _mm_sra_epi32(self, _mm_cvtsi32_si128(bits as i32));
        sum_of_pairs(self, other: Self) -> Self = _mm_madd_epi16(self, other);
        to_floats(self) -> __m128 = _mm_cvtepi32_ps(self);
        halves_to_floats(self) -> __m128 = transmute::<[u32; 4], __m128>(widen_halves(bytemuck::cast(self)));
    }
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::*;

    words! {
        int32x4_t, float32x4_t, vreg, "neon", "/* {:v} */",
        splat(word: i32) -> Self = vdupq_n_s32(word);
        and(self, other: Self) -> Self = vandq_s32(self, other);
        or(self, other: Self) -> Self = vorrq_s32(self, other);
        plus(self, other: Self) -> Self = vaddq_s32(self, other);
        times(self, other: Self) -> Self = vmulq_s32(self, other);
        shifted_left(self, bits: usize) -> Self = vshlq_s32(self, Self::splat(bits as i32));
        shifted_right(self, bits: usize) -> Self =
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(self), Self::splat(-(bits as i32))));
        shifted_right_signed(self, bits: usize) -> Self = vshlq_s32(self, Self::splat(-(bits as i32)));
        sum_of_pairs(self, other: Self) -> Self = {
            let (a, b) = (vreinterpretq_s16_s32(self), vreinterpretq_s16_s32(other));
            vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b))
        };
        to_floats(self) -> float32x4_t = vcvtq_f32_s32(self);
        halves_to_floats(self) -> float32x4_t =
            transmute::<[u32; 4], float32x4_t>(widen_halves(transmute::<Self, [u32; 4]>(self)));
    }
}
