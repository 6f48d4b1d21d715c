//! Decides whether Fourier transforms run side by side in the lanes of vectors, or one at a time.

use crate::common::*;
use crate::compile::Target;
use tracelo_runtime::execute::routines::{CACHE_LINE, Fft, FftLayout, Transform};

/// Plans the transforms along the middle axis of `[outer, length, inner]`, whose real numbers are `part`s.
pub(in crate::compile) fn plan_fft(
    &Target { isa, ref machine, .. }: &Target,
    part: DType,
    transform: Transform,
    [outer, inner]: [usize; 2],
) -> Result<Fft> {
    // This comes first, since it also rules out lengths that would overflow below.
    transform.check_tables(2 * part.size())?;
    let (width, number_bytes) = (isa.vector_bytes() / part.size(), part.size());
    let layout = FftLayout { isa, transform, outer, inner, width, number_bytes, scratch: None };
    let fills_lanes = (if inner > 1 { inner } else { outer }) >= (width / 2).max(2);
    if fills_lanes && transform.length * isa.vector_bytes() <= machine.fft_tile_bytes {
        let in_lanes = Fft::in_lanes(layout)?;
        if in_lanes.workspace_bytes() <= machine.fft_tile_bytes {
            return Ok(in_lanes);
        }
    }
    // Neighbouring columns are copied out together, so that they use whole cache lines.
    Fft::one_at_a_time(FftLayout { width: inner.min(CACHE_LINE / 8), ..layout })
}

/// Returns the rows of a transform that has this `outer` size, and their locality in both arrays.
pub(in crate::compile) fn fft_rows(fft: &Fft, outer: &Size) -> [Size; 2] {
    let FftLayout { inner, width, .. } = fft.layout;
    let rows = if inner > 1 { outer * inner.div_ceil(width) } else { outer.div_ceil(width as i64) };
    let locality = if inner > 1 {
        outer.clone()
    } else if outer.is_multiple_of(width) {
        rows.clone()
    } else {
        1.into()
    };
    [rows, locality]
}
