//! Decides whether Fourier transforms run side by side in the lanes of vectors, or one at a time.

use crate::common::*;
use crate::compile::Target;
use tracelo_runtime::execute::routines::{FFT_LANES, Fft, FftLayout, Transform};

/// Plans the transforms along the middle axis of `[outer, length, inner]`, whose real numbers are `part`s.
pub(in crate::compile) fn plan_fft(
    &Target { isa, ref machine, .. }: &Target,
    part: DType,
    transform: Transform,
    [outer, inner]: [usize; 2],
) -> Result<Fft> {
    // This comes first, since it also rules out lengths that would overflow below.
    transform.check_tables(2 * part.size())?;
    let (width, number_bytes) = (FFT_LANES, part.size());
    let layout = FftLayout { isa, transform, outer, inner, width, number_bytes, scratch: None };
    let is_suited = (if inner > 1 { inner } else { outer }) >= FFT_LANES / 2
        && (inner > 1 || transform.is_real || transform.length <= machine.fft_row_length)
        && layout.numbers()[0] * FFT_LANES * part.size() <= machine.fft_tile_bytes;
    let in_lanes = if is_suited { Fft::in_lanes(layout)? } else { None };
    in_lanes.map_or_else(|| Fft::one_at_a_time(FftLayout { width: inner.min(FFT_LANES / 2), ..layout }), Ok)
}

/// Any equal share of the rows whose count divides the result touches only that share of both arrays.
pub(in crate::compile) fn fft_locality(fft: &Fft) -> usize {
    match fft.layout {
        FftLayout { inner: 2.., outer, .. } => outer,
        FftLayout { outer, width, .. } if outer.is_multiple_of(width) => fft.rows(),
        _ => 1,
    }
}
