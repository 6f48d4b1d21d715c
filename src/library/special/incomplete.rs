//! The incomplete gamma and beta functions, for parameters of any size.
//!
//! Each is a power term times a continued fraction. With large parameters both have huge parts that nearly cancel, so they
//! are written in terms of the *excess*, by which the argument lies above the distribution's mean. The gamma function is
//! the limit of the beta function for an infinite second parameter, and its excess is `x - a`.

use std::f64::consts::TAU;

use super::{STIRLING_FROM, log_beta, ndtr, of_reals, stirling_series, xlogy};
use crate::library::common::*;

/// If all parameters are above this, a saddle-point formula is as accurate as the continued fraction, which would take
/// ever more terms.
const SADDLE_POINT_FROM: f64 = 1e6;
/// A parameter below this puts nearly all the mass at one end, and subtracting the fraction from 1 would lose the rest.
const TINY_BELOW: f64 = 3e-3;
/// A fraction that has not converged after this many terms gives NaN. Parameters below a million take up to some 1,500.
const MOST_TERMS: i32 = 10_000;

/// The regularized lower incomplete gamma function.
#[track_caller]
pub fn gammainc(a: impl Operand, x: impl Operand) -> Array {
    lift(|| in_f64("gammainc", [a.into_array(), x.into_array()], |it| incomplete_gamma(it, false)))
}

/// `1 - gammainc(a, x)`, accurate for large `x`.
#[track_caller]
pub fn gammaincc(a: impl Operand, x: impl Operand) -> Array {
    lift(|| in_f64("gammaincc", [a.into_array(), x.into_array()], |it| incomplete_gamma(it, true)))
}

/// The regularized incomplete beta function.
#[track_caller]
pub fn betainc(a: impl Operand, b: impl Operand, x: impl Operand) -> Array {
    let tangent = |[a, b, x]: &[Array; 3], _: &Array, [da, db, dx]: &[Array; 3]| {
        let (is_inside, [p, q, z]) = inside_beta(a, b, x);
        let at_edge = (xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b)).exp();
        let density =
            where_(is_inside, (log_beta_power(&p, &q, &z) - z.log() - (-&z).log1p()).exp(), at_edge);
        da * slope(|a| beta_value(a, b, x), a) + db * slope(|b| beta_value(a, b, x), b) + dx * density
    };
    let function = custom_jvp(|[a, b, x]: &[Array; 3]| beta_value(a, b, x), tangent);
    lift(|| in_f64("betainc", [a.into_array(), b.into_array(), x.into_array()], function))
}

/// A fraction sums up to thousands of terms, and a tail may be 1 minus a sum that is near 1, so `f32` would not do.
fn in_f64<const N: usize>(
    name: &str,
    x: [Array; N],
    compute: impl FnOnce(&[Array; N]) -> Array,
) -> Result<Array> {
    of_reals(name, x, |x| Ok(compute(&x.each_ref().map(|it| it.astype(DType::F64))).astype(x[0].dtype())))
}

fn incomplete_gamma(arguments: &[Array; 2], is_upper: bool) -> Array {
    let tangent = |[a, x]: &[Array; 2], _: &Array, [da, dx]: &[Array; 2]| {
        let (is_inside, [p, z]) = inside_gamma(a, x);
        let at_edge = (xlogy(a - 1, x) - x - a.lgamma()).exp();
        let density = where_(is_inside, (log_gamma_power(&p, &z) - z.log()).exp(), at_edge);
        da * slope(|a| gamma_value(a, x, is_upper), a) + dx * if is_upper { -density } else { density }
    };
    custom_jvp(|[a, x]: &[Array; 2]| gamma_value(a, x, is_upper), tangent)(arguments)
}

/// Returns where the arguments are in the open domain, and the arguments with harmless values put everywhere else.
fn inside_gamma(a: &Array, x: &Array) -> (Array, [Array; 2]) {
    let is_inside = a.gt(0) & x.gt(0) & a.is_finite() & x.is_finite();
    (is_inside.clone(), [a, x].map(|it| where_(&is_inside, it, 1)))
}

fn inside_beta(a: &Array, b: &Array, x: &Array) -> (Array, [Array; 3]) {
    let is_inside = a.gt(0) & b.gt(0) & a.is_finite() & b.is_finite() & x.gt(0) & x.lt(1);
    (is_inside.clone(), [a, b, x].map(|it| where_(&is_inside, it, 0.5)))
}

fn gamma_value(a: &Array, x: &Array, is_upper: bool) -> Array {
    let (is_inside, [p, z]) = inside_gamma(a, x);
    let is_large = p.gt(SADDLE_POINT_FROM);
    let by_saddle_point = saddle_point(&is_large, &[(p.clone(), &z - &p)], is_upper);

    let [p, z] = [p, z].map(|it| where_(&is_large, 1, it));
    let excess = &z - &p;
    let is_above = excess.gt(0.5);
    let fraction = continued_fraction(&where_(&is_above, &excess + 1, &p * (1 - &excess) / (&p + 1)), |m| {
        let (share, rising) = (&z / (&p + (2 * m - 1)), (&p + m) / (&p + (2 * m + 1)));
        let below = ((&p + (m - 1)) * m * share.square(), m + m * share + rising * (2 * m + 1 - &excess));
        (where_(&is_above, m * (&p - m), below.0), where_(&is_above, &excess + (2 * m + 1), below.1))
    });
    let tail = log_gamma_power(&p, &z).exp() * fraction;
    let is_tiny = p.lt(TINY_BELOW) & !&is_above;
    let [p, z] = [p, z].map(|it| where_(&is_tiny, it, TINY_BELOW));
    let log_tail = log_tiny_tail(&is_tiny, &p, &z, |n| -&z / n);
    let value = either_tail(&is_tiny, &log_tail, &tail, &(is_above ^ is_upper));
    let value = where_(is_large, by_saddle_point, value);
    let edge = where_(a.ge(0) & x.ge(0) & a.not_equal(x), (x.gt(a) ^ is_upper).astype(a.dtype()), f64::NAN);
    where_(is_inside, value, edge)
}

fn beta_value(a: &Array, b: &Array, x: &Array) -> Array {
    let (is_inside, [p, q, z]) = inside_beta(a, b, x);
    let (is_large, excess) = (p.minimum(&q).gt(SADDLE_POINT_FROM), beta_excess(&p, &q, &z));
    let by_saddle_point =
        saddle_point(&is_large, &[(p.clone(), excess.clone()), (q.clone(), -excess)], false);

    let [p, q, z] = [p, q, z].map(|it| where_(&is_large, 0.5, it));
    let (power, excess) = (log_beta_power(&p, &q, &z).exp(), beta_excess(&p, &q, &z));
    // The fraction converges quickly up to a little above the mean, and the function is symmetric.
    let is_above = excess.gt(0.5 - &z);
    let mirrored = [(&q, &p), (&p, &q), (&(1 - &z), &z), (&-&excess, &excess)];
    let [p, q, z, excess] = mirrored.map(|(above, below)| where_(&is_above, above, below));
    let fraction = continued_fraction(&(&p * (1 - &excess) / (&p + 1)), |m| {
        let (middle, rising) = (&p + (2 * m - 1), (&p + m) / (&p + (2 * m + 1)));
        let falling = m * ((&q - m) * &z);
        let numerator = (&p + (m - 1)) / &middle * ((&p + &q + (m - 1)) * &z / &middle) * &falling;
        (numerator, m + falling / middle + rising * (1 - &excess + m * (2 - &z)))
    });
    let tail = power * fraction;
    let is_tiny = p.lt(TINY_BELOW);
    let [p, q, z] = [p, q, z].map(|it| where_(&is_tiny, it, TINY_BELOW));
    let log_tail = log_tiny_tail(&is_tiny, &p, &z, |n| (n - &q) * &z / n) + lgamma_rise(&(&q + 1), &p)
        - (&p / &q).log1p();
    let value = where_(is_large, by_saddle_point, either_tail(&is_tiny, &log_tail, &tail, &is_above));
    let is_valid = a.ge(0) & b.ge(0) & x.ge(0) & x.le(1) & (a.not_equal(b) | a.gt(0) & a.is_finite());
    let edge = where_(is_valid, (x.equal(1) | x.gt(0) & a.lt(b)).astype(a.dtype()), f64::NAN);
    where_(is_inside, value, edge)
}

/// Returns the tail, or 1 minus the tail where `is_rest`. Where a parameter `is_tiny`, the tail is given by its
/// logarithm.
fn either_tail(is_tiny: &Array, log_tail: &Array, tail: &Array, is_rest: &Array) -> Array {
    where_(is_rest, where_(is_tiny, -log_tail.expm1(), 1 - tail), where_(is_tiny, log_tail.exp(), tail))
}

/// The logarithm of `x^a (1 + a Σ cₙ / (a + n)) / Γ(1 + a)`, where `ratio(n)` is `cₙ / cₙ₋₁`. Each part is a multiple of `a`,
/// so it keeps its digits however small that is. The terms shrink by nearly half at least.
fn log_tiny_tail(applies: &Array, a: &Array, x: &Array, ratio: impl Fn(&Array) -> Array) -> Array {
    let goes_on = |(n, ..): &(Array, Array, Array)| n.le(f64::MANTISSA_DIGITS as i32) & applies.any(..);
    let (.., sum) = while_loop((Array::from(1), a.ones_like(), a.zeros_like()), goes_on, |(n, term, sum)| {
        let place = n.astype(a.dtype());
        let term = term * ratio(&place);
        (n + 1, term.clone(), sum + term / (a + place))
    });
    a * x.log() + (a * sum).log1p() - lgamma_rise(&a.ones_like(), a)
}

/// `lgamma(y + step) - lgamma(y)` for a tiny step from 1 or more, by Gauss's quadrature of its slope.
fn lgamma_rise(y: &Array, step: &Array) -> Array {
    let [left, right] = [-1.0, 1.0].map(|side| (y + step * (0.5 + side / 12f64.sqrt())).digamma());
    step * (left + right) / 2
}

/// `(a + b) x - a`
fn beta_excess(a: &Array, b: &Array, x: &Array) -> Array {
    x * b - (1 - x) * a
}

/// The logarithm of `x^a exp(-x) / Γ(a)`.
fn log_gamma_power(a: &Array, x: &Array) -> Array {
    (a / TAU).log() / 2 - deviance(a, x, &(x - a)) - stirling_remainder(a)
}

/// The logarithm of `x^a (1 - x)^b / B(a, b)`.
fn log_beta_power(a: &Array, b: &Array, x: &Array) -> Array {
    let (sum, excess) = (a + b, beta_excess(a, b, x));
    let deviances = deviance(a, &(&sum * x), &excess) + deviance(b, &(&sum * (1 - x)), &-&excess);
    let remainders = stirling_remainder(a) + stirling_remainder(b) - stirling_remainder(&sum);
    (a.log() + b.log() - (sum * TAU).log()) / 2 - deviances - remainders
}

/// Returns `lgamma(z)` minus Stirling's formula.
fn stirling_remainder(z: &Array) -> Array {
    let is_far = z.gt(STIRLING_FROM);
    let (far, near) = (where_(&is_far, z, STIRLING_FROM), where_(&is_far, 1, z));
    where_(is_far, stirling_series(&far), near.lgamma() - (&near - 0.5) * near.log() + &near - TAU.ln() / 2.0)
}

/// Up to this magnitude, [`cubic_part`] has converged.
const SERIES_UP_TO: f64 = 0.1;

/// `(log1p(u) - u + u² / 2) / u³`
fn cubic_part(u: &Array) -> Array {
    (3..18).rev().fold(u.zeros_like(), |rest, power| 1.0 / f64::from(power) - u * rest)
}

/// `excess - a log(x / a)`, where `excess` is `x - a`, and may be more accurate than `x`.
fn deviance(a: &Array, x: &Array, excess: &Array) -> Array {
    let is_near = excess.abs().lt(a * SERIES_UP_TO);
    let relative = where_(&is_near, excess, 0) / a;
    let near = excess * &relative * (0.5 - &relative * cubic_part(&relative));
    // The quotient is more accurate, but may overflow if `a` is small.
    let logarithm = where_(a.lt(1), x.log() - a.log(), (x / where_(a.lt(1), 1, a)).log());
    where_(is_near, near, excess - a * logarithm)
}

/// Evaluates Lugannani and Rice's formula, where it `applies`. Each parameter comes with its excess, and the first
/// one's is that of the argument.
fn saddle_point(applies: &Array, parameters: &[(Array, Array)], is_upper: bool) -> Array {
    let (mut curvature, mut skew, mut signed) = (Array::from(0.0), Array::from(0.0), Vec::new());
    for ((a, excess), sign) in parameters.iter().zip([1, -1]) {
        // Beyond the series' range the tail has long underflowed, so the excess may as well stop there.
        let a = where_(applies, a, SADDLE_POINT_FROM);
        let excess = excess.minimum(&a * SERIES_UP_TO).maximum(&a * -SERIES_UP_TO);
        curvature += 1 / &a;
        skew += sign * cubic_part(&(&excess / &a)) / &a / &a;
        signed.push(sign * excess);
    }
    let excess = signed.into_iter().reduce(|x, y| where_(x.abs().le(y.abs()), &x, &y)).expect("a parameter");
    // The signed root of twice the deviance is the standardized excess times `stretch`.
    let (skew, spread) = (2 * skew / &curvature, curvature.sqrt());
    let stretch = (1 - &excess * &skew).sqrt();
    let root = excess * &spread * &stretch;
    let correction = (root.square() / -2).exp() / TAU.sqrt() * skew / (spread * &stretch * (1 + &stretch));
    if is_upper { ndtr(-root) - correction } else { ndtr(root) + correction }
}

/// Returns the derivative at `x` of a function that works element by element.
fn slope(function: impl FnOnce(&Array) -> Array, x: &Array) -> Array {
    jvp(function, x, &x.ones_like()).1
}

/// `1 / (first + a₁ / (b₁ + a₂ / (b₂ + …)))`, by Steed's algorithm, which adds ever smaller changes. `term(m)` gives the
/// `m`-th pair.
fn continued_fraction(first: &Array, term: impl Fn(&Array) -> (Array, Array)) -> Array {
    let start = (Array::from(1), [1 / first, 1 / first, 1 / first], first.ones_like());
    let goes_on =
        |(m, _, size): &(Array, [Array; 3], Array)| m.le(MOST_TERMS) & size.gt(f64::EPSILON / 16.0).any(..);
    let (_, [sum, ..], size) = while_loop(start, goes_on, |(m, [sum, change, inverse], size)| {
        let (a, b) = term(&m.astype(first.dtype()));
        let next = 1 / (b + &a * &inverse);
        let ratio = -a * inverse * &next;
        // A term that is zero ends the sum, but not its derivative, so it does not count as convergence.
        let size = size * stop_gradient(&ratio).abs().maximum(0.05);
        (m + 1, [sum + &change * &ratio, change * ratio, next], size)
    });
    where_(size.gt(f64::EPSILON), f64::NAN, sum)
}
