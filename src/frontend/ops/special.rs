//! The part of `special` that needs more than the public API.

use crate::frontend::common::*;
use crate::passes::transform::bessel_i0e;

/// The modified Bessel function of order 0, scaled by `exp(-|x|)`.
#[track_caller]
pub fn i0e(x: impl Operand) -> Array {
    lift(|| {
        let [x] = align("i0e", [x.into_array()], inexact)?;
        require!(x.dtype().is_float(), type_error!("i0e takes real numbers, not {}", x.dtype()));
        in_wide_floats(&x, |x| build_one([x], |b, x| Ok(bessel_i0e(b, x[0]))))
    })
}
