//! The error function, its complement and its inverse.

use super::coefficients::{ERF_EXPONENT, ERFC_LONG, ERFC_SHORT, INVERSE_CENTRE, INVERSE_END, INVERSE_TAIL};
use super::{Arithmetic, Real};

/// `√π / 2`, as a sum of two `f64`.
const SLOPE: [f64; 2] = [0.886_226_925_452_758, -3.833_293_249_912_899_3e-17];

/// One formula serves all arguments, since a vector would pay for each of two.
pub(super) fn erf<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let last = if x.is_single() { 4.0 } else { 6.0 };
    let size = x.abs().unless(x.abs().gt(last), last);
    Real((-size).fma(ERF_EXPONENT.at(size), -size).0.expm1_of_moderate()).copysign(x)
}

pub(super) fn erfc<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let (series, shift, last) = if x.is_single() { (ERFC_SHORT, 2.0, 10.1) } else { (ERFC_LONG, 4.0, 27.3) };
    let size = x.abs().unless(x.abs().gt(last), last);
    let scaled = series.at((size - shift) / (size + shift)) / (size + shift);
    // The exponential magnifies the rounding of x², so a fused product puts that error back.
    let complement = Real(scaled.fma((-size).fma(size, size * size), scaled).0.times_exp((-(size * size)).0));
    complement.unless(x.lt(0.0), 2.0 - complement)
}

pub(super) fn erf_inv<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let w = -x.one_minus_square().log();
    // The slope at zero is added last, and in two parts, so that most of the result has only one rounding.
    let high = if x.is_single() { f64::from(SLOPE[0] as f32) } else { SLOPE[0] };
    let centre = x.fma(high, x * w.fma(INVERSE_CENTRE.at(w), (SLOPE[0] - high) + SLOPE[1])).copysign(x);
    centre.unless_lazily(!w.le(5.0), [w], |[w]| {
        let tail = INVERSE_TAIL.at(w.sqrt());
        let tail = if w.is_single() { tail } else { tail.unless(w.gt(16.0), INVERSE_END.at(w.sqrt())) };
        tail.unless(w.equals(f64::INFINITY), w) * x
    })
}
