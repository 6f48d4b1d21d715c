//! Registers of floats, and the shuffles that transpose a square of them.

use super::simd::Vector;

/// A register of floats. Every method requires that the CPU has the register's instruction set.
pub(super) trait Reals: Vector<Element: std::ops::Neg<Output = Self::Element>> {
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// Cuts both into blocks of `block` lanes, a power of two, and trades this one's odd blocks for the other's even ones.
    unsafe fn exchange(self, other: Self, block: usize) -> [Self; 2];
    /// Runs `work` in a function of its own that may use these registers. An unoptimized build shares no slots of the stack, so
    /// one function with everything inlined could overflow it.
    unsafe fn apart(work: impl FnOnce());
}

macro_rules! reals {
    ($vector:ty, $features:literal, $sub:ident, $mul:ident, |$a:ident, $b:ident, $block:pat_param| $exchange:expr) => {
        // SAFETY, for each block: the caller vouches for the instruction set, and nothing touches memory.
        impl Reals for $vector {
            #[inline(always)]
            unsafe fn sub(self, other: Self) -> Self {
                unsafe { $sub(self, other) }
            }

            #[inline(always)]
            unsafe fn mul(self, other: Self) -> Self {
                unsafe { $mul(self, other) }
            }

            #[inline(always)]
            unsafe fn exchange(self, $b: Self, $block: usize) -> [Self; 2] {
                let $a = self;
                unsafe { $exchange }
            }

            #[inline(never)]
            #[target_feature(enable = $features)]
            unsafe fn apart(work: impl FnOnce()) {
                work()
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Reals;

    /// Exchanges blocks of `words` 32-bit words.
    #[inline(always)]
    unsafe fn exchange_words(a: __m512, b: __m512, words: usize) -> [__m512; 2] {
        let (mut low, mut high) = ([0; 16], [0; 16]);
        for word in 0..16 {
            low[word] = (if word & words == 0 { word } else { 16 + word - words }) as u32;
            high[word] = low[word] + words as u32;
        }
        // SAFETY: the caller vouches for the instruction set, and any bits make a register.
        unsafe {
            let [low, high] = transmute::<[[u32; 16]; 2], [__m512i; 2]>([low, high]);
            [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)]
        }
    }

    reals!(__m512, "avx512f", _mm512_sub_ps, _mm512_mul_ps, |a, b, block| exchange_words(a, b, block));
    reals!(__m512d, "avx512f", _mm512_sub_pd, _mm512_mul_pd, |a, b, block| {
        let [a, b] = exchange_words(_mm512_castpd_ps(a), _mm512_castpd_ps(b), 2 * block);
        [_mm512_castps_pd(a), _mm512_castps_pd(b)]
    });
    reals!(__m256, "avx2,fma", _mm256_sub_ps, _mm256_mul_ps, |a, b, block| match block {
        1 => [
            _mm256_blend_ps::<0xaa>(a, _mm256_moveldup_ps(b)),
            _mm256_blend_ps::<0xaa>(_mm256_movehdup_ps(a), b)
        ],
        2 => [_mm256_shuffle_ps::<0x44>(a, b), _mm256_shuffle_ps::<0xee>(a, b)],
        _ => [_mm256_permute2f128_ps::<0x20>(a, b), _mm256_permute2f128_ps::<0x31>(a, b)],
    });
    reals!(__m256d, "avx2,fma", _mm256_sub_pd, _mm256_mul_pd, |a, b, block| match block {
        1 => [_mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b)],
        _ => [_mm256_permute2f128_pd::<0x20>(a, b), _mm256_permute2f128_pd::<0x31>(a, b)],
    });
    reals!(__m128, "sse2", _mm_sub_ps, _mm_mul_ps, |a, b, block| {
        let (a, b) = if block == 1 { (_mm_unpacklo_ps(a, b), _mm_unpackhi_ps(a, b)) } else { (a, b) };
        [_mm_movelh_ps(a, b), _mm_movehl_ps(b, a)]
    });
    reals!(__m128d, "sse2", _mm_sub_pd, _mm_mul_pd, |a, b, _| [_mm_unpacklo_pd(a, b), _mm_unpackhi_pd(a, b)]);
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use super::Reals;

    reals!(float32x4_t, "neon", vsubq_f32, vmulq_f32, |a, b, block| match block {
        1 => [vtrn1q_f32(a, b), vtrn2q_f32(a, b)],
        _ =>
            [vcombine_f32(vget_low_f32(a), vget_low_f32(b)), vcombine_f32(vget_high_f32(a), vget_high_f32(b))],
    });
    reals!(float64x2_t, "neon", vsubq_f64, vmulq_f64, |a, b, _| [vtrn1q_f64(a, b), vtrn2q_f64(a, b)]);
}

/// No register has more lanes.
pub(super) const MOST_LANES: usize = 16;

/// Transposes the square that the first [`Vector::LANES`] registers make.
///
/// # Safety
/// The CPU has `V`.
#[inline(always)]
pub(super) unsafe fn transpose_square<V: Reals>(rows: &mut [V; MOST_LANES]) {
    macro_rules! exchange_blocks {
        ($($block:literal)*) => {$(
            for pair in 0..if $block < V::LANES { V::LANES / 2 } else { 0 } {
                let row = pair + pair / $block * $block;
                // SAFETY: passed on from the caller.
                [rows[row], rows[row + $block]] = unsafe { rows[row].exchange(rows[row + $block], $block) };
            }
        )*};
    }
    exchange_blocks!(1 2 4 8);
}
