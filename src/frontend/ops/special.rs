//! Special functions, by SciPy's names. All have derivatives in every argument.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use crate::frontend::promote::{align, cast, in_wide_floats, inexact};
use crate::frontend::trace::{build, lift};
use crate::frontend::{Array, Operand, custom_jvp, jvp, lax, stop_gradient, where_, while_loop};
use crate::ir::*;

/// A continued fraction that has not converged after so many pairs of terms gives NaN.
const MOST_STEPS: i32 = 2000;

macro_rules! functions {
    ($($name:ident($x:ident) $doc:literal => $value:expr;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name($x: impl Operand) -> Array {
            lift(|| of_reals(stringify!($name), [$x.into_array()], |[$x]| Ok($value)))
        }
    )*};
}

functions! {
    erf(x) "The error function." => x.erf();
    erfc(x) "`1 - erf(x)`, accurate for large `x`." => x.erfc();
    erfinv(x) "The inverse of [`erf`]." => x.erf_inv();
    gammaln(x) "The logarithm of the gamma function's magnitude." => x.lgamma();
    digamma(x) "The derivative of [`gammaln`]." => x.digamma();
    gamma(x) "The gamma function. It is NaN at the negative integers." => {
        let sign = where_(x.lt(0) & (x.floor() % 2).not_equal(0), -1, x.full_like(1));
        where_(x.lt(0) & x.equal(x.floor()), f64::NAN, where_(x.equal(0), 1 / &x, sign * x.lgamma().exp()))
    };
    i0e(x) "The modified Bessel function of order 0, scaled by `exp(-|x|)`." => {
        build([&x], |b, x| Ok([crate::passes::transform::bessel_i0e(b, x[0])][..].into()))?.remove(0)
    };
    i1e(x) "The modified Bessel function of order 1, scaled by `exp(-|x|)`." => x.bessel_i1e();
    i0(x) "The modified Bessel function of order 0." => i0e(&x) * x.abs().exp();
    i1(x) "The modified Bessel function of order 1." => x.bessel_i1e() * x.abs().exp();
    logit(x) "`log(x / (1 - x))`." => (&x / (1 - &x)).log();
    ndtr(x) "The standard normal distribution function." => (x * -FRAC_1_SQRT_2).erfc() / 2;
    log_ndtr(x) "The logarithm of [`ndtr`], accurate in both tails." => {
        // Below this, `ndtr` nears its underflow, and the asymptotic series has converged.
        let edge = if x.dtype() == DType::F64 { -20 } else { -10 };
        let (far, near) = (where_(x.lt(edge), &x, edge), where_(x.lt(edge), edge, &x));
        let series = (1..=10).rev().fold(far.ones_like(), |rest, k| 1 - (2 * k - 1) * rest / far.square());
        let tail = series.log() - (-&far).log() - (far.square() + TAU.ln()) / 2;
        let lesser = ndtr(where_(near.gt(0), -&near, &near));
        where_(x.lt(edge), tail, where_(near.gt(0), (-&lesser).log1p(), where_(near.gt(0), 1, &lesser).log()))
    };
    ndtri(p) "The inverse of [`ndtr`]." => {
        custom_jvp(normal_quantile, |_, x: &Array, dp| dp * ((x.square() + TAU.ln()) / 2).exp())(&p)
    };
}

/// `erfinv(2p - 1)` loses a small `p`, so there Newton's method solves `log_ndtr(x) = log(p)`.
fn normal_quantile(p: &Array) -> Array {
    let lesser = p.minimum(1 - p);
    let (is_far, target) = (lesser.lt(0.125), lesser.log());
    let start = -(-2 * &target - (-2.0 * TAU * &target).log()).sqrt();
    let far = (0..if p.dtype() == DType::F64 { 4 } else { 3 }).fold(start, |x, _| {
        let mass = log_ndtr(&x);
        &x - (&mass - &target) * (mass + (x.square() + TAU.ln()) / 2).exp()
    });
    let far = where_(lesser.equal(0), f64::NEG_INFINITY, far);
    where_(is_far, where_(p.gt(0.5), -&far, &far), (2 * p - 1).erf_inv() / FRAC_1_SQRT_2)
}

/// Computes in one float dtype, at least `f32`, and in one shape.
pub(in crate::frontend) fn of_reals<const N: usize>(
    name: &str,
    x: [Array; N],
    compute: impl FnOnce([Array; N]) -> Result<Array>,
) -> Result<Array> {
    let x = align(name, x, inexact)?;
    require!(x[0].dtype().is_float(), type_error!("{name} takes real numbers, not {}", x[0].dtype()));
    in_wide_floats(&x[0], |first| {
        let wide: Vec<Array> = x.iter().map(|x| cast(x, first.dtype())).try_collect()?;
        compute(wide.try_into().expect("as many arrays"))
    })
}

/// The `n`-th derivative of [`digamma`].
#[track_caller]
pub fn polygamma(n: impl Operand, x: impl Operand) -> Array {
    lift(|| of_reals("polygamma", [n.into_array(), x.into_array()], |[n, x]| Ok(lax::polygamma(n, x))))
}

/// The logarithm of the beta function's magnitude.
#[track_caller]
pub fn betaln(a: impl Operand, b: impl Operand) -> Array {
    lift(|| of_reals("betaln", [a.into_array(), b.into_array()], |[a, b]| Ok(log_beta(&a, &b))))
}

/// Beside a large argument, two of the three logarithms nearly cancel, so Stirling's series gives their difference.
fn log_beta(a: &Array, b: &Array) -> Array {
    let (small, large) = (where_(a.lt(b), a, b), where_(a.lt(b), b, a));
    let is_far = large.gt(30) & small.gt(0);
    let (x, y) = (where_(&is_far, &small, 1), where_(&is_far, &large, 30));
    let tail = |z: &Array| {
        let series = [-1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0].into_iter();
        series.fold(z.zeros_like(), |sum, coefficient| sum / (z * z) + coefficient) / z
    };
    let far = &x - &x * (&x + &y).log() - (&y - 0.5) * (&x / &y).log1p() + tail(&y) - tail(&(&x + &y));
    small.lgamma() + where_(is_far, far, large.lgamma() - (a + b).lgamma())
}

/// `x * log(y)`, which is 0 where `x` is.
#[track_caller]
pub fn xlogy(x: impl Operand, y: impl Operand) -> Array {
    let product = |[x, y]: [Array; 2]| Ok(&x * where_(x.equal(0) & (y.le(0) | y.is_infinite()), 1, &y).log());
    lift(|| of_reals("xlogy", [x.into_array(), y.into_array()], product))
}

/// `x * log1p(y)`, which is 0 where `x` is.
#[track_caller]
pub fn xlog1py(x: impl Operand, y: impl Operand) -> Array {
    let product =
        |[x, y]: [Array; 2]| Ok(&x * where_(x.equal(0) & (y.le(-1) | y.is_infinite()), 0, &y).log1p());
    lift(|| of_reals("xlog1py", [x.into_array(), y.into_array()], product))
}

/// The regularized lower incomplete gamma function.
#[track_caller]
pub fn gammainc(a: impl Operand, x: impl Operand) -> Array {
    lift(|| {
        of_reals("gammainc", [a.into_array(), x.into_array()], |[a, x]| Ok(incomplete_gamma(&a, &x, false)))
    })
}

/// `1 - gammainc(a, x)`, accurate for large `x`.
#[track_caller]
pub fn gammaincc(a: impl Operand, x: impl Operand) -> Array {
    lift(|| {
        of_reals("gammaincc", [a.into_array(), x.into_array()], |[a, x]| Ok(incomplete_gamma(&a, &x, true)))
    })
}

fn incomplete_gamma(a: &Array, x: &Array, is_upper: bool) -> Array {
    let value = |a: &Array, x: &Array| {
        let is_inside = a.gt(0) & x.gt(0) & a.is_finite() & x.is_finite();
        let [p, z] = [a, x].map(|it| where_(&is_inside, it, 1));
        let is_far = z.gt(&p + 1);
        let fraction = continued_fraction(&where_(&is_far, &z + 1 - &p, &p), |m| {
            [1, 2].map(|half| {
                let (n, near) = (2 * m + half, if half == 1 { -(&p + m) * &z } else { (m + 1) * &z });
                (where_(&is_far, &n * (&p - &n), near), where_(&is_far, &z + 2 * &n + 1 - &p, &p + &n))
            })
        });
        let tail = (&p * z.log() - &z - p.lgamma()).exp() * fraction;
        let edge =
            where_(a.ge(0) & x.ge(0) & a.not_equal(x), (x.gt(a) ^ is_upper).astype(a.dtype()), f64::NAN);
        where_(is_inside, where_(is_far ^ is_upper, 1 - &tail, &tail), edge)
    };
    let tangent = |(a, x): &(Array, Array), _: &Array, (da, dx): &(Array, Array)| {
        let density = (xlogy(a - 1, x) - x - a.lgamma()).exp();
        da * slope(|a| value(a, x), a) + dx * if is_upper { -density } else { density }
    };
    custom_jvp(|(a, x): &(Array, Array)| value(a, x), tangent)(&(a.clone(), x.clone()))
}

/// The regularized incomplete beta function.
#[track_caller]
pub fn betainc(a: impl Operand, b: impl Operand, x: impl Operand) -> Array {
    let tangent = |[a, b, x]: &[Array; 3], _: &Array, [da, db, dx]: &[Array; 3]| {
        let density = (xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b)).exp();
        da * slope(|a| incomplete_beta(a, b, x), a)
            + db * slope(|b| incomplete_beta(a, b, x), b)
            + dx * density
    };
    let function = custom_jvp(|[a, b, x]: &[Array; 3]| incomplete_beta(a, b, x), tangent);
    lift(|| {
        of_reals("betainc", [a.into_array(), b.into_array(), x.into_array()], |operands| {
            Ok(function(&operands))
        })
    })
}

fn incomplete_beta(a: &Array, b: &Array, x: &Array) -> Array {
    let is_inside = a.gt(0) & b.gt(0) & a.is_finite() & b.is_finite() & x.gt(0) & x.lt(1);
    let [p, q, z] = [a, b, x].map(|it| where_(&is_inside, it, 0.5));
    let power = (&p * z.log() + &q * (-&z).log1p() - log_beta(&p, &q)).exp();
    // The fraction converges quickly below the mean, and the function is symmetric.
    let is_far = z.gt((&p + 1) / (&p + &q + 2));
    let (p, q, z) = (where_(&is_far, &q, &p), where_(&is_far, &p, &q), where_(&is_far, 1 - &z, &z));
    let fraction = continued_fraction(&p, |m| {
        [(-(&p + m) * (&p + &q + m) * &z, &p + 2 * m + 1), ((m + 1) * (&q - m - 1) * &z, &p + 2 * m + 2)]
    });
    let (tail, is_valid) = (
        power * fraction,
        a.ge(0) & b.ge(0) & x.ge(0) & x.le(1) & (a.not_equal(b) | a.gt(0) & a.is_finite()),
    );
    let edge = where_(is_valid, (x.equal(1) | x.gt(0) & a.lt(b)).astype(a.dtype()), f64::NAN);
    where_(is_inside, where_(is_far, 1 - &tail, &tail), edge)
}

/// Of a function that works element by element.
fn slope(function: impl FnOnce(&Array) -> Array, x: &Array) -> Array {
    jvp(function, x, &x.ones_like()).1
}

/// `1 / (first + a₁ / (b₁ + a₂ / (b₂ + …)))`, by Steed's algorithm, which adds ever smaller changes. `terms(m)` gives the
/// `m`-th two pairs.
fn continued_fraction(first: &Array, terms: impl Fn(&Array) -> [(Array, Array); 2]) -> Array {
    let precision = if first.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let start = (Array::from(0), [1 / first, 1 / first, 1 / first], first.ones_like());
    let goes_on = |(steps, _, size): &(Array, [Array; 3], Array)| {
        steps.lt(MOST_STEPS) & size.gt(precision / 4.0).any(..)
    };
    let (_, [sum, ..], size) = while_loop(start, goes_on, |(steps, mut state, mut size)| {
        for (a, b) in terms(&steps.astype(first.dtype())) {
            let [sum, change, inverse] = &state;
            let next = 1 / (b + &a * inverse);
            let ratio = -a * inverse * &next;
            // A term that is zero ends the sum, but not its derivative, so it does not count as convergence.
            size *= stop_gradient(&ratio).abs().maximum(0.05);
            state = [sum + change * &ratio, change * ratio, next];
        }
        (steps + 1, state, size)
    });
    where_(size.gt(precision), f64::NAN, sum)
}
