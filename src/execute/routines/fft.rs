//! Fourier transforms of rows, on rustfft. The compiler brings each axis of a transform to the end in turn.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{FftNum, FftPlanner};

use crate::common::*;
use crate::tensor::DType;

#[derive(derive_more::Debug)]
#[debug("Fft({row_bytes:?})")]
pub(crate) struct Fft {
    transform: Box<dyn Transform>,
    /// Of one row of the input, and of the result.
    pub row_bytes: [usize; 2],
    scratch_bytes: usize,
}

trait Transform: Send + Sync {
    /// The input is scratch too.
    fn row(&self, input: &mut [u8], output: &mut [u8], scratch: &mut [u8]);
}

enum Planned<T> {
    /// With what to scale the result by.
    Complex(Arc<dyn rustfft::Fft<T>>, T),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>, T),
}

impl Fft {
    pub fn new(length: usize, is_inverse: bool, is_real: bool, part: DType) -> Fft {
        if part == DType::F32 {
            Self::planned::<f32>(length, is_inverse, is_real)
        } else {
            Self::planned::<f64>(length, is_inverse, is_real)
        }
    }

    fn planned<T: FftNum + Pod>(length: usize, is_inverse: bool, is_real: bool) -> Fft {
        let (inverse, halved) = (T::from_f64(1.0 / length as f64).expect("a float"), 2 * (length / 2 + 1));
        let (planned, numbers) = match (is_real, is_inverse) {
            (false, false) => {
                (Planned::Complex(FftPlanner::new().plan_fft_forward(length), T::one()), [2 * length; 2])
            }
            (false, true) => {
                (Planned::Complex(FftPlanner::new().plan_fft_inverse(length), inverse), [2 * length; 2])
            }
            (true, false) => {
                (Planned::FromReal(RealFftPlanner::new().plan_fft_forward(length)), [length, halved])
            }
            (true, true) => {
                (Planned::ToReal(RealFftPlanner::new().plan_fft_inverse(length), inverse), [halved, length])
            }
        };
        let scratch = match &planned {
            Planned::Complex(plan, _) => plan.get_outofplace_scratch_len(),
            Planned::FromReal(plan) => plan.get_scratch_len(),
            Planned::ToReal(plan, _) => plan.get_scratch_len(),
        };
        Fft {
            transform: Box::new(planned),
            row_bytes: numbers.map(|count| count * size_of::<T>()),
            scratch_bytes: scratch * size_of::<Complex<T>>(),
        }
    }

    /// A row of the input, which the transform spoils, and its own scratch.
    pub fn workspace_bytes(&self) -> usize {
        self.row_bytes[0].next_multiple_of(64) + self.scratch_bytes
    }

    /// # Safety
    /// `pointers` are the input and the result, and nothing else uses the workspace or the rows' results.
    pub unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        let [from, to] = self.row_bytes;
        // SAFETY: the workspace has that size, and each row is inside its buffer.
        unsafe {
            let (input, scratch) = std::slice::from_raw_parts_mut(workspace, self.workspace_bytes())
                .split_at_mut(from.next_multiple_of(64));
            for row in rows {
                input.as_mut_ptr().copy_from_nonoverlapping(pointers[0].wrapping_add(row * from), from);
                let output = std::slice::from_raw_parts_mut(pointers[1].wrapping_add(row * to), to);
                self.transform.row(&mut input[..from], output, scratch);
            }
        }
    }
}

impl<T: FftNum + Pod> Transform for Planned<T> {
    fn row(&self, input: &mut [u8], output: &mut [u8], scratch: &mut [u8]) {
        let (from, to, scratch) = (input, &mut *output, cast_slice_mut(scratch));
        // The real transforms fail only for wrong lengths, or to point out imaginary parts that they ignored.
        let scale = match self {
            Planned::Complex(plan, scale) => {
                plan.process_outofplace_with_scratch(cast_slice_mut(from), cast_slice_mut(to), scratch);
                *scale
            }
            Planned::FromReal(plan) => {
                let _ = plan.process_with_scratch(cast_slice_mut(from), cast_slice_mut(to), scratch);
                T::one()
            }
            Planned::ToReal(plan, scale) => {
                let _ = plan.process_with_scratch(cast_slice_mut(from), cast_slice_mut(to), scratch);
                *scale
            }
        };
        if scale != T::one() {
            cast_slice_mut::<u8, T>(output).iter_mut().for_each(|number| *number = *number * scale);
        }
    }
}
