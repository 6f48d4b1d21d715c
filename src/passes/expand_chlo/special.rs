//! The special functions of real numbers, by their series and continued fractions.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use crate::ir::Direction::{Ge, Gt, Le, Lt};
use crate::ir::UnaryOp::*;
use crate::ir::*;
use crate::passes::term::Term;
use tracelo_runtime::reference::BERNOULLI;

/// Below this `erf`'s series converges quickly, and above it `erfc`'s continued fraction does.
const ERF_CROSSOVER: f64 = 2.0;
/// Arguments are raised by this much, to where the asymptotic series have converged.
const SHIFT: usize = 10;
const BESSEL_CROSSOVER: f64 = 20.0;

/// Unless the result `is_double`, fewer terms do.
pub(super) fn unary(op: UnaryOp, x: Term, is_double: bool) -> Term {
    let (size, sign, terms) = (x.apply(Abs), x.apply(Sign), if is_double { 60 } else { 22 });
    match op {
        Erf => erf(size, terms).0 * sign,
        Erfc => erf(size, terms).1.unless(x.is(Lt, 0.0), 1.0 + erf(size, terms).0),
        ErfInv => erf_inv(size, terms) * sign,
        Lgamma => lgamma(x),
        Digamma => digamma(x),
        BesselI1e => bessel_i1e(size) * sign,
        _ => unreachable!("{} is elementary", op.name()),
    }
}

/// `erf` and `erfc` of what is not negative.
fn erf(x: Term, terms: usize) -> (Term, Term) {
    let (square, is_far) = (x * x, x.is(Ge, ERF_CROSSOVER));
    let density = (-square).apply(Exp) * FRAC_2_SQRT_PI;
    let series = (1..=terms.min(32))
        .rev()
        .fold(x.constant(1.0), |sum, k| 1.0 + square * sum * (2.0 / (2 * k + 1) as f64));
    let fraction = (1..=terms).rev().fold(x, |tail, k| x + (k as f64 / 2.0) / tail);
    let (near, far) = (density * x * series, density / (fraction * 2.0));
    (near.unless(is_far, 1.0 - far), (1.0 - near).unless(is_far, far))
}

/// Winitzki's estimate, then Halley's method.
fn erf_inv(y: Term, terms: usize) -> Term {
    const A: f64 = 0.147;
    let logarithm = ((1.0 - y) * (1.0 + y)).apply(Log);
    let middle = logarithm * 0.5 + 2.0 / (PI * A);
    let estimate = ((middle * middle - logarithm / A).apply(Sqrt) - middle).apply(Abs).apply(Sqrt);
    let root = (0..2 + terms / 30).fold(estimate, |x, _| {
        let (below, above) = erf(x, terms);
        let excess = (below - y).unless(x.is(Ge, ERF_CROSSOVER), (1.0 - y) - above);
        let step = excess / ((-(x * x)).apply(Exp) * FRAC_2_SQRT_PI);
        x - step / (1.0 + x * step)
    });
    root.unless(y.equals(1.0), f64::INFINITY)
}

/// The sum of `B(2k) / (divisor(2k) * x^2k)`.
fn asymptotic(x: Term, divisor: impl Fn(f64) -> f64) -> Term {
    let terms = BERNOULLI.iter().enumerate().rev();
    terms.fold(x.constant(0.0), |sum, (k, number)| (sum + number / divisor(2.0 * k as f64 + 2.0)) / (x * x))
}

/// `x`, or `1 - x` if that is larger; whether it is; and `x` in half turns, reduced.
fn reflected(x: Term) -> [Term; 3] {
    let is_left = x.is(Lt, 0.5);
    [x.unless(is_left, 1.0 - x), is_left, (x - x.apply(RoundEven)) * PI]
}

fn lgamma(x: Term) -> Term {
    let [z, is_left, angle] = reflected(x);
    let is_large = z.is(Gt, SHIFT as f64);
    let rising = (1..SHIFT).fold(z, |product, k| product * (z + k as f64)).unless(is_large, 1.0);
    let w = (z + SHIFT as f64).unless(is_large, z);
    let stirling = (w - 0.5) * w.apply(Log) - w + TAU.ln() / 2.0 + w * asymptotic(w, |n| n * (n - 1.0));
    let right = (stirling - rising.apply(Log)).unless(z.equals(1.0).with(BinaryOp::Or, z.equals(2.0)), 0.0);
    let left = PI.ln() - angle.apply(Sin).apply(Abs).apply(Log) - right;
    right.unless(is_left, left).unless(x.apply(Abs).equals(f64::INFINITY), f64::INFINITY)
}

fn digamma(x: Term) -> Term {
    let [z, is_left, angle] = reflected(x);
    let w = z + SHIFT as f64;
    let right =
        (0..SHIFT).fold(w.apply(Log) - 0.5 / w - asymptotic(w, |n| n), |sum, k| sum - 1.0 / (z + k as f64));
    let left = right - PI * angle.apply(Cos) / angle.apply(Sin);
    right.unless(is_left, left.unless(angle.equals(0.0), f64::NAN))
}

/// Hurwitz's, by Euler-Maclaurin summation.
pub(super) fn zeta<'a>(s: Term<'a>, q: Term<'a>) -> Term<'a> {
    let (w, power) = (q + SHIFT as f64, |base: Term<'a>| base.with(BinaryOp::Pow, -s));
    let mut sum = (0..SHIFT).fold(power(w) * (w / (s - 1.0) + 0.5), |sum, k| sum + power(q + k as f64));
    let mut factor = power(w) * s / (w * 2.0);
    for (k, &number) in BERNOULLI.iter().enumerate() {
        let n = 2.0 * k as f64 + 2.0;
        sum = sum + factor * number;
        factor = factor * (s + (n - 1.0)) * (s + n) / (w * w * ((n + 1.0) * (n + 2.0)));
    }
    sum.unless(s.is(Lt, 1.0), f64::NAN).unless(s.equals(1.0), f64::INFINITY)
}

pub(super) fn polygamma<'a>(n: Term<'a>, x: Term<'a>) -> Term<'a> {
    let sign = n.with(BinaryOp::Rem, 2.0) * 2.0 - 1.0;
    let derivative = sign * lgamma(n + 1.0).apply(Exp) * zeta(n + 1.0, x);
    let is_invalid = n.is(Lt, 0.0).with(BinaryOp::Or, n.is(Direction::Ne, n.apply(Floor)));
    derivative.unless(n.equals(0.0), digamma(x)).unless(is_invalid, f64::NAN)
}

/// Of what is not negative.
fn bessel_i1e(x: Term) -> Term {
    let one = x.constant(1.0);
    let series = (1..=45).rev().fold(one, |sum, k| 1.0 + sum * x * x / f64::from(4 * k * (k + 1)));
    let tail = (1..=20)
        .rev()
        .fold(one, |sum, k| 1.0 + sum * (f64::from((2 * k - 1) * (2 * k - 1) - 4) / f64::from(8 * k)) / x);
    (tail / (x * TAU).apply(Sqrt)).unless(x.is(Le, BESSEL_CROSSOVER), series * x * 0.5 * (-x).apply(Exp))
}
