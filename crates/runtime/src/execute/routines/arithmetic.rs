//! What a product's microkernel multiplies, and how narrower elements become that.

use half::{bf16, f16};

use super::Isa;
use super::simd::with_features;
use crate::tensor::DType;

/// What each lane of the microkernel does in a step. Its operands are *words*: floats, or two 16-bit numbers that are
/// neighbours along the contracted axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    F32,
    F64,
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
        if matches!(self, Self::F32 | Self::F64) { 1 } else { 2 }
    }

    pub(super) fn element_bytes(self) -> usize {
        self.word_bytes() / self.depth()
    }

    /// Whether `stored` elements are words already, so that they need no conversion.
    pub fn takes(self, stored: DType) -> bool {
        matches!((self, stored), (Self::F32, DType::F32) | (Self::F64, DType::F64))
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
                (Self::F32, DType::F16) => block.copy(isa, widen_half),
                (Self::F32, DType::I8) => block.copy(isa, |x: i8| f32::from(x)),
                (Self::F32, DType::U8) => block.copy(isa, |x: u8| f32::from(x)),
                (Self::F32, _) => block.copy(isa, |x: f32| x),
                (Self::F64, _) => block.copy(isa, |x: f64| x),
                (_, DType::I8) => block.copy(isa, |x: i8| i16::from(x)),
                (_, DType::U8) => block.copy(isa, |x: u8| i16::from(x)),
                _ => block.copy(isa, |x: u16| x),
            }
        }
    }
}

impl Widening {
    #[inline(always)]
    unsafe fn copy<S: Copy, T>(&self, isa: Isa, convert: impl Fn(S) -> T + Copy) {
        const RUN: usize = 16;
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
                            for (lane, element) in run.into_iter().enumerate() {
                                to.add(at + lane).write_unaligned(convert(element));
                            }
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
fn widen_half(x: f16) -> u32 {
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
