//! The inverse trigonometric functions, the hyperbolic ones and their inverses.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use super::coefficients::ATAN;
use super::{Arithmetic, Real};

/// From this magnitude on, adding 1 to a square changes nothing, and the square may overflow.
const LARGE: f64 = 1e9;
/// Up to this argument, the exponential is finite in any precision.
const LARGEST_EXPONENT: f64 = 88.0;

pub(super) fn atan2<T: Arithmetic>(y: Real<T>, x: Real<T>) -> Real<T> {
    let is_steep = y.abs().gt(x.abs());
    let (short, long) = (y.abs().unless(is_steep, x.abs()), x.abs().unless(is_steep, y.abs()));
    let ratio = (short / long).unless(short.equals(long), 1.0).unless(long.equals(0.0), short);
    let angle = (ratio * ratio * ratio).fma(ATAN.at(ratio * ratio), ratio);
    let angle = angle.unless(is_steep, FRAC_PI_2 - angle);
    angle.unless(x.constant(1.0).copysign(x).lt(0.0), PI - angle).copysign(y)
}

/// Returns `√(1 - x²)`.
pub(super) fn other_leg<T: Arithmetic>(x: Real<T>) -> Real<T> {
    x.one_minus_square().sqrt()
}

pub(super) fn sinh_and_cosh<T: Arithmetic>(x: Real<T>) -> [Real<T>; 2] {
    // For a large argument, half of it keeps the exponential finite for as long as the result is.
    let is_large = x.abs().gt(LARGEST_EXPONENT);
    let grown = x.abs().unless(is_large, x.abs() * 0.5).expm1();
    let (shrunk, large) = (grown / (grown + 1.0), grown * 0.5 * grown);
    [
        ((grown + shrunk) * 0.5).unless(is_large, large).copysign(x),
        (grown * 0.5).fma(shrunk, 1.0).unless(is_large, large),
    ]
}

/// Returns `log(1 + excess)`, or `log(2 x)` for a large `x`.
fn area<T: Arithmetic>(x: Real<T>, excess: Real<T>) -> Real<T> {
    excess.unless(x.gt(LARGE), x - 1.0).log1p() + x.constant(0.0).unless(x.gt(LARGE), LN_2)
}

pub(super) fn asinh<T: Arithmetic>(x: Real<T>) -> Real<T> {
    area(x.abs(), x.abs() + x * x / (x.fma(x, 1.0).sqrt() + 1.0)).copysign(x)
}

pub(super) fn acosh<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let square = if T::IS_FUSED { x.fma(x, -1.0) } else { -x.one_minus_square() };
    area(x, (x - 1.0) + square.sqrt()).unless(x.lt(1.0), f64::NAN)
}

pub(super) fn atanh<T: Arithmetic>(x: Real<T>) -> Real<T> {
    ((x.abs() * 2.0 / (1.0 - x.abs())).log1p() * 0.5).copysign(x)
}
