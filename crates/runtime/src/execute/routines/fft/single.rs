//! One transform at a time, of any length, on rustfft.

use bytemuck::cast_slice_mut;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{FftDirection, FftPlanner};

use super::{Float, Transform};
use crate::common::*;

pub(super) enum Single<T> {
    Complex(Arc<dyn rustfft::Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: Float> Single<T> {
    pub(crate) fn new(Transform { length, is_inverse, is_real }: Transform) -> Self {
        match (is_real, is_inverse) {
            (false, false) => Self::Complex(FftPlanner::new().plan_fft(length, FftDirection::Forward)),
            (false, true) => Self::Complex(FftPlanner::new().plan_fft(length, FftDirection::Inverse)),
            (true, false) => Self::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
            (true, true) => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
        }
    }

    /// Returns how many real numbers of scratch memory rustfft needs.
    pub(crate) fn scratch(&self) -> usize {
        2 * match self {
            Self::Complex(plan) => plan.get_outofplace_scratch_len(),
            Self::FromReal(plan) => plan.get_scratch_len(),
            Self::ToReal(plan) => plan.get_scratch_len(),
        }
    }

    /// Overwrites the input, and does not scale the result.
    pub(crate) fn run(&self, from: &mut [T], to: &mut [T], scratch: &mut [T]) {
        // rustfft chooses its algorithm by the CPU, so a plan from another machine may have too little.
        let mut more =
            if scratch.len() < self.scratch() { vec![T::zero(); self.scratch()] } else { Vec::new() };
        let scratch = cast_slice_mut(scratch.get_mut(..self.scratch()).unwrap_or(&mut more));
        // The real transforms fail only for wrong lengths, or to point out imaginary parts that they ignored.
        match self {
            Self::Complex(plan) => {
                plan.process_outofplace_with_scratch(cast_slice_mut(from), cast_slice_mut(to), scratch)
            }
            Self::FromReal(plan) => _ = plan.process_with_scratch(from, cast_slice_mut(to), scratch),
            Self::ToReal(plan) => _ = plan.process_with_scratch(cast_slice_mut(from), to, scratch),
        }
    }
}
