//! The part of `special` that is made of other ops.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

mod incomplete;

use crate::library::common::*;

pub use incomplete::{betainc, gammainc, gammaincc};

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
    i1e(x) "The modified Bessel function of order 1, scaled by `exp(-|x|)`." => x.bessel_i1e();
    i0(x) "The modified Bessel function of order 0." => special::i0e(&x) * x.abs().exp();
    i1(x) "The modified Bessel function of order 1." => x.bessel_i1e() * x.abs().exp();
    logit(x) "`log(x / (1 - x))`." => (&x / (1 - &x)).log();
    ndtr(x) "The standard normal distribution function." => (x * -FRAC_1_SQRT_2).erfc() / 2;
    log_ndtr(x) "The logarithm of [`ndtr`], accurate in both tails." => {
        // Below `edge`, `ndtr` nears its underflow, and the asymptotic series has converged.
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

/// Runs `compute` on the operands in one shape and one float dtype, which is at least `f32`.
pub(super) fn of_reals<const N: usize>(
    name: &str,
    x: [Array; N],
    compute: impl FnOnce([Array; N]) -> Result<Array>,
) -> Result<Array> {
    let x = align(name, x, inexact);
    require!(x[0].dtype().is_float(), type_error!("{name} takes real numbers, not {}", x[0].dtype()));
    in_wide_floats(&x[0], |first| compute(x.each_ref().map(|x| x.astype(first.dtype()))))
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

/// From this argument on, [`stirling_series`] has converged in `f64`.
const STIRLING_FROM: i32 = 30;

/// Returns `lgamma(z)` minus Stirling's formula, `(z - 1/2) log(z) - z + log(2π) / 2`, for a large `z`.
fn stirling_series(z: &Array) -> Array {
    let series = [-1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0].into_iter();
    series.fold(z.zeros_like(), |sum, coefficient| sum / (z * z) + coefficient) / z
}

/// If one argument is large, two of the three logarithms nearly cancel, so Stirling's series gives their difference.
fn log_beta(a: &Array, b: &Array) -> Array {
    let (small, large) = (where_(a.lt(b), a, b), where_(a.lt(b), b, a));
    let is_far = large.gt(STIRLING_FROM) & small.gt(0);
    let (x, y) = (where_(&is_far, &small, 1), where_(&is_far, &large, STIRLING_FROM));
    let tails = stirling_series(&y) - stirling_series(&(&x + &y));
    let far = &x - &x * (&x + &y).log() - (&y - 0.5) * (&x / &y).log1p() + tails;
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
