//! What a product's microkernel multiplies, and how narrower elements become that.

use half::{bf16, f16};

use super::Isa;
use super::simd::with_features;
use crate::tensor::DType;

/// What each lane of the microkernel does in a step. Its operands are *words*: single numbers, or two 16-bit numbers that are
/// neighbours along the contracted axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    F32,
    F64,
    /// Integers of 32 bits, whose products and sums wrap.
    I32,
    /// Pairs of `i16` are multiplied, and summed in `i32`.
    IntegerPairs {
        has_vnni: bool,
    },
    /// Pairs of `bf16` are multiplied with AVX-512 BF16, and summed in `f32`.
    Bf16Pairs,
}

/// A block of elements to be copied. Strides count elements, and the copy's rows are dense.
pub(super) struct Widening {
    pub from: *const u8,
    pub strides: [isize; 2],
    pub to: *mut u8,
    pub to_stride: usize,
    pub shape: [usize; 2],
}

impl Arithmetic {
    /// Returns the size of a word, which is also that of a sum.
    pub fn word_bytes(self) -> usize {
        if self == Self::F64 { 8 } else { 4 }
    }

    /// Returns how many elements a word has.
    pub fn depth(self) -> usize {
        if matches!(self, Self::F32 | Self::F64 | Self::I32) { 1 } else { 2 }
    }

    pub(super) fn element_bytes(self) -> usize {
        self.word_bytes() / self.depth()
    }

    /// Whether `stored` elements are words already, so that they need no conversion.
    pub fn takes(self, stored: DType) -> bool {
        matches!(
            (self, stored),
            (Self::F32, DType::F32) | (Self::F64, DType::F64) | (Self::I32, DType::I32 | DType::U32)
        )
    }

    /// Copies a block of `stored` elements, and converts them to the type that words are made of.
    ///
    /// # Safety
    /// The CPU has `isa`, and the whole block can be accessed on both sides.
    pub(super) unsafe fn widen(self, isa: Isa, stored: DType, block: &Widening) {
        // SAFETY: passed on from the caller.
        unsafe {
            match (self, stored) {
                (Self::F32, DType::BF16) => block.copy(isa, |x: bf16| u32::from(x.to_bits()) << 16),
                (Self::F32, DType::F16) => block.copy_as_halves(isa, |x: u16| x, 1.0),
                (Self::F32, DType::F8E5M2) => block.copy_as_halves(isa, |x: u8| u16::from(x) << 8, 1.0),
                (Self::F32, DType::F8E4M3FN) => block.copy_as_halves(isa, e4m3_as_half, 256.0),
                (Self::F32, DType::I8) => block.copy(isa, |x: i8| f32::from(x)),
                (Self::F32, DType::U8) => block.copy(isa, |x: u8| f32::from(x)),
                (Self::F32 | Self::I32, _) => block.copy(isa, |x: u32| x),
                (Self::F64, _) => block.copy(isa, |x: f64| x),
                (_, DType::I8) => block.copy(isa, |x: i8| i16::from(x)),
                (_, DType::U8) => block.copy(isa, |x: u8| i16::from(x)),
                _ => block.copy(isa, |x: u16| x),
            }
        }
    }
}

/// This many consecutive elements are converted together.
const RUN: usize = 16;

impl Widening {
    #[inline(always)]
    unsafe fn copy<S: Copy, T: Copy>(&self, isa: Isa, convert: impl Fn(S) -> T + Copy) {
        // SAFETY: passed on from the caller.
        unsafe {
            self.copy_in_runs(
                isa,
                convert,
                #[inline(always)]
                |run| each(run, convert),
            )
        }
    }

    /// Copies floats that are `scale` times an `f16`, which x86 widens with one instruction.
    #[inline(always)]
    unsafe fn copy_as_halves<S: Copy>(&self, isa: Isa, as_half: impl Fn(S) -> u16 + Copy, scale: f32) {
        let convert = move |x| f32::from_bits(widen_half(f16::from_bits(as_half(x)))) * scale;
        #[cfg(target_arch = "x86_64")]
        if isa != Isa::Sse2 {
            use std::arch::x86_64::{__m128i, _mm256_cvtph_ps};
            // SAFETY: passed on from the caller. Both of the other instruction sets have F16C.
            return unsafe {
                self.copy_in_runs(
                    isa,
                    convert,
                    #[inline(always)]
                    |run| {
                        let [low, high]: [__m128i; 2] = bytemuck::cast(each(run, as_half));
                        each(bytemuck::cast([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]), |x: f32| {
                            x * scale
                        })
                    },
                )
            };
        }
        // SAFETY: passed on from the caller.
        unsafe { self.copy(isa, convert) }
    }

    #[inline(always)]
    unsafe fn copy_in_runs<S: Copy, T>(
        &self,
        isa: Isa,
        convert: impl Fn(S) -> T + Copy,
        convert_run: impl Fn([S; RUN]) -> [T; RUN] + Copy,
    ) {
        let Self { from, strides, to, to_stride, shape: [rows, columns] } = *self;
        // SAFETY: passed on from the caller.
        unsafe {
            with_features(
                isa,
                #[inline(always)]
                || {
                    for row in 0..rows {
                        let from = from.cast::<S>().wrapping_offset(row as isize * strides[0]);
                        let to = to.cast::<T>().add(row * to_stride);
                        let in_runs = if strides[1] == 1 { columns / RUN * RUN } else { 0 };
                        for at in (0..in_runs).step_by(RUN) {
                            let run = from.add(at).cast::<[S; RUN]>().read_unaligned();
                            to.add(at).cast::<[T; RUN]>().write_unaligned(convert_run(run));
                        }
                        for at in in_runs..columns {
                            let element = from.offset(at as isize * strides[1]).read_unaligned();
                            to.add(at).write_unaligned(convert(element));
                        }
                    }
                },
            )
        }
    }
}

/// Computes the bits of `f16::to_f32` without its branches, so that the loop around it becomes vector code.
#[inline(always)]
pub(super) fn widen_half(x: f16) -> u32 {
    const EXPONENT: u32 = 0x1f << 23;
    const REBIAS: u32 = (127 - 15) << 23;
    let (sign, rest) = (u32::from(x.to_bits() & 0x8000) << 16, u32::from(x.to_bits() & 0x7fff) << 13);
    let subnormal = (rest >> 13) as i32 as f32 * f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
    sign | match rest & EXPONENT {
        0 => subnormal.to_bits(),
        EXPONENT => rest + 2 * REBIAS,
        _ => rest + REBIAS,
    }
}

/// Returns the bits of the `f16` that is an `f8E4M3FN` divided by 256.
#[inline(always)]
fn e4m3_as_half(x: i8) -> u16 {
    const TOP_OF_EXPONENT: u16 = 1 << 14;
    let bits = (i16::from(x) << 7) as u16 & !TOP_OF_EXPONENT;
    // Only the largest magnitude, which is NaN, carries into that bit.
    bits | (bits + (1 << 7)) & TOP_OF_EXPONENT
}

/// This is `map`, which may stay a call and then lacks the caller's instruction set.
#[inline(always)]
fn each<S: Copy, T: Copy>(run: [S; RUN], convert: impl Fn(S) -> T) -> [T; RUN] {
    let mut converted = [convert(run[0]); RUN];
    for lane in 1..RUN {
        converted[lane] = convert(run[lane]);
    }
    converted
}
