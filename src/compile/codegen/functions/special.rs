//! The gamma function's logarithm and its derivatives, and Bessel's function.
//!
//! A large argument takes an asymptotic series. A small one steps to where a polynomial holds, and a negative one is
//! reflected.

use std::f64::consts::{PI, TAU};

use super::coefficients::{BESSEL_TAIL, DIGAMMA, DIGAMMA_TAIL, LGAMMA, STIRLING, TRIGAMMA_TAIL};
use crate::compile::codegen::formula::Term;
use crate::compile::codegen::kernel::Intrinsic;

/// Where the digamma function is zero, as a sum of two `f64`.
const DIGAMMA_ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];

fn rounded(x: Term, how: Intrinsic) -> Term {
    x.with(|math, x| math.intrinsic(how, [x]))
}

/// The sine and the cosine of `π x`, but for a sign that they share.
fn half_turns(x: Term) -> [Term; 2] {
    ((x - rounded(x, Intrinsic::RoundEven)) * PI).sin_and_cos()
}

pub(super) fn lgamma(x: Term) -> Term {
    let (size, nearest) = (x.abs(), rounded(x.abs(), Intrinsic::RoundEven));
    let (t, is_large, is_small) = (size - nearest, size.ge(7.5), nearest.lt(2.0));
    // The gamma function differs from its value at `2 + t` by these factors.
    let rising = (2..7)
        .map(f64::from)
        .fold(x.constant(1.0), |product, k| product.unless(nearest.gt(k), product * (t + k)));
    let falling = size.unless(nearest.equals(0.0), size.fma(size, size));
    let (logarithm, inverse) = (rising.unless(is_small, falling).unless(is_large, size).log(), 1.0 / size);
    let near = t.fma(LGAMMA.at(t), logarithm.unless(is_small, 0.0 - logarithm));
    let far = (size - 0.5)
        .fma(logarithm - 1.0, inverse.fma(STIRLING.at(inverse * inverse), (TAU.ln() - 1.0) / 2.0));
    let right = near.unless(is_large, far);
    let both = right.unless_rarely(x.lt(-1e-18), [x, right], |[x, right]| {
        -(x * half_turns(x)[0] * (1.0 / PI)).abs().log() - right
    });
    both.unless(size.equals(f64::INFINITY), size)
}

pub(super) fn digamma(x: Term) -> Term {
    let z = x.unless(x.lt(0.0), 1.0 - x);
    let (whole, inverse) = (rounded(z, Intrinsic::Floor), 1.0 / z);
    let (fraction, is_small) = (z - whole, whole.equals(0.0));
    // The steps `1 / (fraction + k)` are added as one fraction.
    let (sum, divisor) =
        (1..7).map(f64::from).fold((x.constant(0.0), x.constant(1.0)), |(sum, divisor), k| {
            let (step, is_taken) = (fraction + k, whole.gt(k));
            (sum.unless(is_taken, sum.fma(step, divisor)), divisor.unless(is_taken, divisor * step))
        });
    let high = if x.is_single() { f64::from(DIGAMMA_ROOT[0] as f32) } else { DIGAMMA_ROOT[0] };
    let (y, from_root) =
        (fraction + 1.0, (fraction - (high - 1.0)) - (DIGAMMA_ROOT[0] - high + DIGAMMA_ROOT[1]));
    let near = (from_root * DIGAMMA.at(y)).fma(divisor, sum * y) / (divisor * y);
    let far = inverse.fma(inverse.fma(DIGAMMA_TAIL.at(inverse * inverse), -0.5), z.log());
    let right = near.unless(is_small, near - inverse).unless(z.ge(8.0), far);
    right.unless_rarely(x.le(0.0), [x, right], |[x, right]| {
        let [sin, cos] = half_turns(x);
        (cos / sin).fma(-PI, right).unless(sin.equals(0.0), f64::NAN)
    })
}

pub(super) fn trigamma(x: Term) -> Term {
    let z = x.unless(x.lt(0.0), 1.0 - x);
    let inverse = 1.0 / (z + 6.0);
    let tail = (inverse * inverse).fma(inverse.fma(TRIGAMMA_TAIL.at(inverse * inverse), 0.5), inverse);
    let right = (0..6).rev().map(|k| 1.0 / (z + f64::from(k))).fold(tail, |sum, step| step.fma(step, sum));
    right.unless_rarely(x.lt(0.0), [x, right], |[x, right]| {
        let ratio = PI / half_turns(x)[0];
        ratio.fma(ratio, -right)
    })
}

pub(super) fn bessel_i1e(x: Term) -> Term {
    let terms = (1..if x.is_single() { 15 } else { 24 })
        .map(f64::from)
        .scan(0.5, |term, k| Some(std::mem::replace(term, *term / (4.0 * k * (k + 1.0)))));
    let near = (x * x).with(|math, square| math.polynomial(square, terms)) * (-x.abs()).exp() * x.abs();
    near.unless(x.abs().gt(8.0), BESSEL_TAIL.at(1.0 / x.abs()) / x.abs().sqrt()).copysign(x)
}
