//! The special functions of real numbers, each written once for any [`Arithmetic`].
//!
//! The code generator runs these formulas on vector registers, `expand-chlo` on StableHLO values, and the interpreter
//! on plain `f64`, for the functions that the C library lacks. `docs/numerics.md` states their accuracy.

mod arithmetic;
mod coefficients;
mod elementary;
mod error;
mod gamma;

pub use arithmetic::Arithmetic;
use arithmetic::Real;

use super::{BinaryOp, UnaryOp};

/// Computes `op`, if it is one of the special functions.
pub fn unary<T: Arithmetic>(op: UnaryOp, x: T) -> Option<T> {
    let x = Real(x);
    let result = match op {
        UnaryOp::Acos => elementary::other_leg(x).with(BinaryOp::Atan2, x),
        UnaryOp::Acosh => elementary::acosh(x),
        UnaryOp::Asin => x.with(BinaryOp::Atan2, elementary::other_leg(x)),
        UnaryOp::Asinh => elementary::asinh(x),
        UnaryOp::Atan => x.with(BinaryOp::Atan2, 1.0),
        UnaryOp::Atanh => elementary::atanh(x),
        UnaryOp::BesselI1e => gamma::bessel_i1e(x),
        UnaryOp::Cosh => elementary::sinh_and_cosh(x)[1],
        UnaryOp::Digamma => gamma::digamma(x),
        UnaryOp::Erf => error::erf(x),
        UnaryOp::Erfc => error::erfc(x),
        UnaryOp::ErfInv => error::erf_inv(x),
        UnaryOp::Lgamma => gamma::lgamma(x),
        UnaryOp::Sinh => elementary::sinh_and_cosh(x)[0],
        _ => return None,
    };
    Some(result.0)
}

/// Computes `op`, if it is one of the special functions.
pub fn binary<T: Arithmetic>(op: BinaryOp, x: T, y: T) -> Option<T> {
    let function = match op {
        BinaryOp::Atan2 => elementary::atan2,
        BinaryOp::Polygamma => gamma::polygamma,
        BinaryOp::Zeta => gamma::zeta,
        _ => return None,
    };
    Some(function(Real(x), Real(y)).0)
}

/// Computes the polygamma function of order 1, far faster than the formula for any order does.
pub fn trigamma<T: Arithmetic>(x: T) -> T {
    gamma::trigamma(Real(x)).0
}

/// Computes `Σ coefficients[i] * x^i`. The even and the odd terms are separate chains, which halves the latency.
pub fn polynomial<T: Arithmetic>(x: T, coefficients: &[f64]) -> T {
    let x = Real(x);
    let square = x * x;
    let terms = coefficients.chunks(2).rev().map(|pair| match *pair {
        [constant, slope] => x.fma(slope, constant),
        _ => x.constant(pair[0]),
    });
    terms.reduce(|sum, term| square.fma(sum, term)).expect("a coefficient").0
}

/// A polynomial in the distance from `centre`, with as many terms as each precision needs.
struct Polynomial {
    centre: f64,
    single: &'static [f64],
    double: &'static [f64],
}

impl Polynomial {
    fn at<T: Arithmetic>(&self, x: Real<T>) -> Real<T> {
        let offset = if self.centre == 0.0 { x } else { x - self.centre };
        Real(polynomial(offset.0, if x.is_single() { self.single } else { self.double }))
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/special.rs"]
mod tests;
