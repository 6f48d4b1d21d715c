//! The vector instruction sets, behind one small trait.

use std::num::Wrapping;

use super::shuffles::Reals;

/// The vectors that a routine or a kernel is made for. Such code runs only on a CPU that has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Sse2,
    Avx2,
    Avx512,
    Neon,
}

impl Isa {
    #[inline]
    pub fn vector_bytes(self) -> usize {
        match self {
            Isa::Avx512 => 64,
            Isa::Avx2 => 32,
            Isa::Sse2 | Isa::Neon => 16,
        }
    }
}

/// Work that is written once for vectors of any width.
pub(super) trait Vectorized {
    /// # Safety
    /// The CPU has `V`, and the work's pointers are valid.
    unsafe fn run<V: Floats>(self);
}

/// # Safety
/// The CPU has `isa`, and the work's pointers are valid.
pub(super) unsafe fn with_vectors(isa: Isa, work: impl Vectorized) {
    // SAFETY: passed on from the caller.
    unsafe {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => arch::with_avx512(work),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => arch::with_avx2(work),
            _ => work.run::<arch::BaselineF32>(),
        }
    }
}

/// Runs plain loops, which the compiler may turn into vector code for `isa`.
///
/// # Safety
/// The CPU has `isa`.
#[inline(always)]
pub(super) unsafe fn with_features(isa: Isa, loops: impl FnOnce()) {
    struct Plain<F>(F);

    impl<F: FnOnce()> Vectorized for Plain<F> {
        #[inline(always)]
        unsafe fn run<V: Floats>(self) {
            self.0()
        }
    }
    // SAFETY: passed on from the caller.
    unsafe { with_vectors(isa, Plain(loops)) }
}

/// A loop that is written out, so that what it indexes stays in registers whatever the optimizer thinks.
///
/// rustc checks one copy of the body for each index that the loop could have, in time that grows faster than their number.
/// So a loop in a nest lists the indices that its count can reach.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:block) => {
        unrolled!($index of [0 1 2 3 4 5] < $count => $body)
    };
    ($index:ident of [$($value:literal)*] < $count:expr => $body:block) => {
        const { assert!($count <= [$($value),*].len()) };
        $(if const { $count > $value } {
            let $index = const { $value % ($count) };
            $body
        })*
    };
}

/// Defines a function that is one instruction, which adds products to its first operand. LLVM would split an intrinsic in two to
/// shorten a chain, and run out of registers; and Rust has no stable ones for Arm.
macro_rules! instruction {
    ($name:ident, $vector:ty, $class:ident, $features:literal, $text:literal) => {
        #[inline]
        #[target_feature(enable = $features)]
        unsafe fn $name(mut sums: $vector, a: $vector, b: $vector) -> $vector {
            // SAFETY: the caller vouches for the instruction set, and only these registers are touched.
            unsafe {
                std::arch::asm!($text, inout($class) sums, in($class) a, in($class) b, options(pure, nomem, nostack, preserves_flags))
            };
            sums
        }
    };
}

pub(super) use {instruction, unrolled};

/// A register of `f32`.
pub(super) trait Floats: Reals<Element = f32> {
    /// The register of `f64` that has the same size.
    type Doubles: Reals<Element = f64>;

    /// `self + factor * other`.
    #[inline(always)]
    unsafe fn plus(self, factor: f32, other: Self) -> Self {
        // SAFETY: the caller vouches for the instruction set.
        unsafe { other.mul_add(Self::splat(factor), self) }
    }
}

macro_rules! floats {
    ($($floats:ty: $doubles:ty),*) => {$(
        impl super::Floats for $floats {
            type Doubles = $doubles;
        }
    )*};
}

/// `f32` or `f64`.
pub(super) trait InRegisters: std::ops::Neg<Output = Self> + Sized {
    /// The register of this type that has the size of `V`.
    type Register<V: Floats>: Reals<Element = Self>;
}

impl InRegisters for f32 {
    type Register<V: Floats> = V;
}

impl InRegisters for f64 {
    type Register<V: Floats> = V::Doubles;
}

/// A register of a product's words or sums. Every method requires that the CPU has the register's instruction set.
pub(super) trait Vector: Copy {
    type Element: Copy + Default + std::ops::Add<Output = Self::Element>;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Element>();

    unsafe fn splat(element: Self::Element) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;

    #[inline(always)]
    unsafe fn load(from: *const Self::Element) -> Self {
        // SAFETY: the caller vouches for the elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Element) {
        // SAFETY: the caller vouches for the elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Stores the first `count` lanes, or adds them to what is there. Those elements must be accessible.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut Self::Element, count: usize, accumulate: bool) {
        let lanes = (&raw const self).cast::<Self::Element>();
        for lane in 0..count.min(Self::LANES) {
            // SAFETY: the lane is in the register, and the caller vouches for the element.
            unsafe {
                let (new, to) = (lanes.add(lane).read(), to.add(lane));
                to.write_unaligned(if accumulate { to.read_unaligned() + new } else { new });
            }
        }
    }
}

macro_rules! vector {
    ($vector:ty, $element:ty, $splat:expr, $add:expr, $mul_add:expr $(, masked by $load:ident, $store:ident)?) => {
        // SAFETY, for each block: the caller vouches for the instruction set, and nothing touches memory.
        #[allow(unused_unsafe, reason = "portable vectors need none")]
        impl Vector for $vector {
            type Element = $element;

            #[inline(always)]
            unsafe fn splat(element: $element) -> Self {
                unsafe { $splat(element) }
            }

            #[inline(always)]
            unsafe fn add(self, other: Self) -> Self {
                unsafe { $add(self, other) }
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                unsafe { $mul_add(self, factor, addend) }
            }

            $(#[inline(always)]
            unsafe fn store_first(self, to: *mut $element, count: usize, accumulate: bool) {
                let mask = ((1u32 << count.min(Self::LANES)) - 1) as _;
                // SAFETY: the caller vouches for the elements in the mask, and no others are touched.
                unsafe { $store(to, mask, if accumulate { $add($load(mask, to), self) } else { self }) }
            })?
        }
    };
}

#[derive(Clone, Copy)]
pub(super) struct PortableIntegers([Wrapping<i32>; 4]);

vector!(
    PortableIntegers,
    Wrapping<i32>,
    |x| Self([x; 4]),
    |a: Self, b: Self| Self(std::array::from_fn(|lane| a.0[lane] + b.0[lane])),
    |a: Self, b: Self, c: Self| Self(std::array::from_fn(|lane| a.0[lane] * b.0[lane] + c.0[lane]))
);

/// Pairs of `i16`, or their sums.
#[derive(Clone, Copy)]
pub(super) struct PortablePairs([i32; 4]);

fn sum_of_products(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

vector!(
    PortablePairs,
    Wrapping<i32>,
    |x: Wrapping<i32>| Self([x.0; 4]),
    |a: Self, b: Self| Self(std::array::from_fn(|lane| a.0[lane].wrapping_add(b.0[lane]))),
    |a: Self, b: Self, c: Self| c.add(Self(std::array::from_fn(|i| sum_of_products(a.0[i], b.0[i]))))
);

#[cfg(target_arch = "x86_64")]
pub(super) mod arch {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Vector, Vectorized, Wrapping};

    #[derive(Clone, Copy)]
    pub(crate) struct Vnni256(__m256i);
    #[derive(Clone, Copy)]
    pub(crate) struct Vnni512(__m512i);
    #[derive(Clone, Copy)]
    pub(crate) struct Bf16Pairs(__m512);

    #[target_feature(enable = "avx2,fma,f16c")]
    pub(crate) unsafe fn with_avx2(work: impl Vectorized) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<__m256>() }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
    pub(crate) unsafe fn with_avx512(work: impl Vectorized) {
        // SAFETY: passed on from the caller.
        unsafe { work.run::<__m512>() }
    }

    instruction!(add_products_256, __m256i, ymm_reg, "avx2,avxvnni", "{{vex}} vpdpwssd {}, {}, {}");
    instruction!(add_products_512, __m512i, zmm_reg, "avx512f,avx512vnni", "vpdpwssd {}, {}, {}");

    macro_rules! pairs {
        ($plain:ty, $vnni:ty, $splat:ident, $add:ident, $multiply:ident, $fused:ident) => {
            vector!($plain, Wrapping<i32>, |x: Wrapping<i32>| $splat(x.0), $add, |a, b, c| $add(
                $multiply(a, b),
                c
            ));
            vector!(
                $vnni,
                Wrapping<i32>,
                |x: Wrapping<i32>| Self($splat(x.0)),
                |a: Self, b: Self| Self($add(a.0, b.0)),
                |a: Self, b: Self, c: Self| Self($fused(c.0, a.0, b.0))
            );
        };
    }

    macro_rules! integers {
        ($name:ident, $register:ty, $splat:ident, $add:ident, $multiply:ident) => {
            #[derive(Clone, Copy)]
            pub(crate) struct $name($register);

            vector!(
                $name,
                Wrapping<i32>,
                |x: Wrapping<i32>| Self($splat(x.0)),
                |a: Self, b: Self| Self($add(a.0, b.0)),
                |a: Self, b: Self, c: Self| Self($add($multiply(a.0, b.0), c.0))
            );
        };
    }

    integers!(Integers256, __m256i, _mm256_set1_epi32, _mm256_add_epi32, _mm256_mullo_epi32);
    integers!(Integers512, __m512i, _mm512_set1_epi32, _mm512_add_epi32, _mm512_mullo_epi32);
    pairs!(__m256i, Vnni256, _mm256_set1_epi32, _mm256_add_epi32, _mm256_madd_epi16, add_products_256);
    pairs!(__m512i, Vnni512, _mm512_set1_epi32, _mm512_add_epi32, _mm512_madd_epi16, add_products_512);
    vector!(
        Bf16Pairs,
        f32,
        |x| Self(_mm512_set1_ps(x)),
        |a: Self, b: Self| Self(_mm512_add_ps(a.0, b.0)),
        |a, b, c: Self| Self(_mm512_dpbf16_ps(
            c.0,
            transmute::<Self, __m512bh>(a),
            transmute::<Self, __m512bh>(b)
        ))
    );

    pub(crate) type BaselineF32 = __m128;
    pub(crate) type BaselineF64 = __m128d;

    floats!(__m512: __m512d, __m256: __m256d, __m128: __m128d);
    vector!(__m512, f32, _mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps, masked by _mm512_maskz_loadu_ps, _mm512_mask_storeu_ps);
    vector!(__m512d, f64, _mm512_set1_pd, _mm512_add_pd, _mm512_fmadd_pd, masked by _mm512_maskz_loadu_pd, _mm512_mask_storeu_pd);
    vector!(__m256, f32, _mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps);
    vector!(__m256d, f64, _mm256_set1_pd, _mm256_add_pd, _mm256_fmadd_pd);
    vector!(__m128, f32, _mm_set1_ps, _mm_add_ps, |a, b, c| _mm_add_ps(_mm_mul_ps(a, b), c));
    vector!(__m128d, f64, _mm_set1_pd, _mm_add_pd, |a, b, c| _mm_add_pd(_mm_mul_pd(a, b), c));
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arch {
    use std::arch::aarch64::*;

    use super::Vector;

    pub(crate) type BaselineF32 = float32x4_t;
    pub(crate) type BaselineF64 = float64x2_t;

    floats!(float32x4_t: float64x2_t);
    vector!(float32x4_t, f32, vdupq_n_f32, vaddq_f32, |a, b, c| vfmaq_f32(c, a, b));
    vector!(float64x2_t, f64, vdupq_n_f64, vaddq_f64, |a, b, c| vfmaq_f64(c, a, b));
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Tracelo's CPU runtime is written for x86-64 and AArch64");

/// Asks for a cache line that will be needed in a while. The address need not be valid.
#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

/// Like [`prefetch`], but brings the line into the L1 cache.
#[inline(always)]
pub(super) fn prefetch_near(_address: *const u8) {
    // SAFETY: as for `prefetch`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
