//! The gamma function's logarithm and its derivatives, Hurwitz's zeta function, and Bessel's function.
//!
//! A large argument takes an asymptotic series. A small one steps to where a polynomial holds, and a negative one is
//! reflected.

use std::f64::consts::{PI, TAU};

use super::coefficients::{BESSEL_TAIL, DIGAMMA, DIGAMMA_TAIL, LGAMMA, STIRLING, TRIGAMMA_TAIL};
use super::{Arithmetic, Real, polynomial};
use crate::reference::BinaryOp::{Pow, Rem};

/// The positive root of the digamma function, as a sum of two `f64`.
const DIGAMMA_ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];

/// The Bernoulli numbers B2, B4, ...
const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174611.0 / 330.0,
];

/// Returns the sine and the cosine of `π x`, up to a sign that they share.
fn half_turns<T: Arithmetic>(x: Real<T>) -> [Real<T>; 2] {
    let angle = (x - x.round()) * PI;
    [angle.sin(), angle.cos()]
}

pub(super) fn lgamma<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let (size, nearest) = (x.abs(), x.abs().round());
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
    let both = right.unless_lazily(x.lt(-1e-18), [x, right], |[x, right]| {
        -(x * half_turns(x)[0] * (1.0 / PI)).abs().log() - right
    });
    both.unless(size.equals(f64::INFINITY), size)
}

pub(super) fn digamma<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let z = x.unless(x.lt(0.0), 1.0 - x);
    let (whole, inverse) = (z.floor(), 1.0 / z);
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
    right.unless_lazily(x.le(0.0), [x, right], |[x, right]| {
        let [sin, cos] = half_turns(x);
        (cos / sin).fma(-PI, right).unless(sin.equals(0.0), f64::NAN)
    })
}

pub(super) fn trigamma<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let z = x.unless(x.lt(0.0), 1.0 - x);
    let inverse = 1.0 / (z + 6.0);
    let tail = (inverse * inverse).fma(inverse.fma(TRIGAMMA_TAIL.at(inverse * inverse), 0.5), inverse);
    let right = (0..6).rev().map(|k| 1.0 / (z + f64::from(k))).fold(tail, |sum, step| step.fma(step, sum));
    right.unless_lazily(x.lt(0.0), [x, right], |[x, right]| {
        let ratio = PI / half_turns(x)[0];
        ratio.fma(ratio, -right)
    })
}

pub(super) fn polygamma<T: Arithmetic>(n: Real<T>, x: Real<T>) -> Real<T> {
    let derivative =
        |[n, x]: [Real<T>; 2]| -n.constant(-1.0).with(Pow, n) * Real(n.0.factorial()) * zeta(n + 1.0, x);
    let first = x.constant(f64::NAN).unless_lazily(n.equals(0.0), [x], |[x]| digamma(x));
    first.unless_lazily(n.gt(0.0) & n.equals(n.floor()), [n, x], derivative)
}

pub(super) fn zeta<T: Arithmetic>(s: Real<T>, q: Real<T>) -> Real<T> {
    let right = zeta_of_positive(s, q.unless(q.lt(0.0), q - q.floor()));
    // The terms with a negative base are a difference of two ordinary sums.
    let sum = right.unless_lazily(q.lt(0.0), [s, q, right], |[s, q, right]| {
        let left = zeta_of_positive(s, -q - (-q).floor()) - zeta_of_positive(s, 1.0 - q);
        right + s.constant(-1.0).with(Pow, s) * left
    });
    let pole = s.constant(f64::NAN).unless(s.with(Rem, 2.0).equals(0.0), f64::INFINITY);
    sum.unless(q.le(0.0) & q.equals(q.floor()), pole)
        .unless(!s.ge(1.0) | (q.le(0.0) & !s.equals(s.floor())), f64::NAN)
        .unless(s.equals(1.0), f64::INFINITY)
}

/// Sums the first terms one by one, and the rest by Euler and Maclaurin's formula.
fn zeta_of_positive<T: Arithmetic>(s: Real<T>, q: Real<T>) -> Real<T> {
    let add_term = |[sum, q]: [Real<T>; 2]| [(sum + q.with(Pow, -s)).0, (q + 1.0).0];
    let [head, q] = T::repeated(12, [q.constant(0.0).0, q.0], |state| add_term(state.map(Real))).map(Real);
    let last = q.with(Pow, -s);
    let rough = head + (q.with(Pow, 1.0 - s) / (s - 1.0) + last / 2.0);
    let (mut sum, mut term) = (rough, last * (s / (2.0 * q)));
    for (bernoulli, k) in BERNOULLI.into_iter().zip((2..).step_by(2).map(f64::from)) {
        sum = sum + bernoulli * term;
        term = term * ((s + k - 1.0) * (s + k) / ((k + 1.0) * (k + 2.0) * q * q));
    }
    rough.unless(last.gt(0.0), sum)
}

/// Returns `exp(-|x|) I1(x)`.
pub(super) fn bessel_i1e<T: Arithmetic>(x: Real<T>) -> Real<T> {
    let terms = (1..if x.is_single() { 15 } else { 24 })
        .map(f64::from)
        .scan(0.5, |term, k| Some(std::mem::replace(term, *term / (4.0 * k * (k + 1.0)))));
    let near = Real(polynomial((x * x).0, &terms.collect::<Vec<_>>())) * (-x.abs()).exp() * x.abs();
    near.unless(x.abs().gt(8.0), BESSEL_TAIL.at(1.0 / x.abs()) / x.abs().sqrt()).copysign(x)
}
