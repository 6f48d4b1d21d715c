//! Functions of complex numbers, arranged to avoid overflow and cancellation, with C's branch cuts.

use std::cmp::Ordering;

use num_complex::Complex64 as C;

use crate::ir::{BinaryOp, UnaryOp};

/// The op on complex numbers, if it takes them. A real result has a zero imaginary part.
pub(crate) fn complex_unary(op: UnaryOp) -> Option<fn(C) -> C> {
    Some(match op {
        UnaryOp::Abs => |z| z.norm().into(),
        UnaryOp::Cbrt => |z| C::from_polar(z.norm().cbrt(), z.arg() / 3.0),
        UnaryOp::Cos => C::cos,
        UnaryOp::Exp => exp,
        UnaryOp::Expm1 => expm1,
        UnaryOp::Imag => |z| z.im.into(),
        UnaryOp::Log => log,
        UnaryOp::Log1p => log1p,
        UnaryOp::Logistic => |z| divide(C::ONE, exp(-z) + 1.0),
        UnaryOp::Neg => |z| -z,
        UnaryOp::Real => |z| z.re.into(),
        UnaryOp::Rsqrt => |z| divide(C::ONE, sqrt(z)),
        UnaryOp::Sign => |z| if z == C::ZERO { z } else { z / z.norm() },
        UnaryOp::Sin => C::sin,
        UnaryOp::Sqrt => sqrt,
        UnaryOp::Tan => |z| rotated(tanh, z),
        UnaryOp::Tanh => tanh,
        UnaryOp::Acos => acos,
        UnaryOp::Acosh => |z| C::new(acos(z).im.abs(), acos(z).re.copysign(z.im)),
        UnaryOp::Asin => asin,
        UnaryOp::Asinh => |z| rotated(asin, z),
        UnaryOp::Atan => |z| rotated(atanh, z),
        UnaryOp::Atanh => atanh,
        UnaryOp::Conj => |z| z.conj(),
        UnaryOp::Cosh => C::cosh,
        UnaryOp::Sinh => C::sinh,
        UnaryOp::Square => |z| C::new((z.re - z.im) * (z.re + z.im), 2.0 * z.re * z.im),
        _ => return None,
    })
}

/// The op on complex numbers, if it takes them.
pub(crate) fn complex_binary(op: BinaryOp) -> Option<fn(C, C) -> C> {
    Some(match op {
        BinaryOp::Add => |x, y| x + y,
        BinaryOp::Atan2 => |y, x| -C::I * log(divide(x + C::I * y, sqrt(x * x + y * y))),
        BinaryOp::Div => divide,
        BinaryOp::Max => |x, y| if lexicographic(x, y).is_some_and(Ordering::is_gt) { x } else { y },
        BinaryOp::Min => |x, y| if lexicographic(x, y).is_some_and(Ordering::is_lt) { x } else { y },
        BinaryOp::Mul => |x, y| x * y,
        BinaryOp::Pow => pow,
        BinaryOp::Rem => |x, y| x % y,
        BinaryOp::Sub => |x, y| x - y,
        _ => return None,
    })
}

pub(super) fn lexicographic(x: C, y: C) -> Option<Ordering> {
    (x.re, x.im).partial_cmp(&(y.re, y.im))
}

/// `-i f(iz)`, which turns a hyperbolic function into its circular twin and back.
fn rotated(function: fn(C) -> C, z: C) -> C {
    let w = function(C::new(-z.im, z.re));
    C::new(w.im, -w.re)
}

/// Smith's division, with C's treatment of zeros and infinities.
pub(super) fn divide(x: C, y: C) -> C {
    let quotient = if y.re.abs() < y.im.abs() {
        let ratio = y.re / y.im;
        C::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.im + y.re * ratio)
    } else {
        let ratio = y.im / y.re;
        C::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        return quotient;
    }
    let infinite = |z: C| z.re.is_infinite() || z.im.is_infinite();
    let direction = |z: C| {
        C::new(f64::from(z.re.is_infinite()).copysign(z.re), f64::from(z.im.is_infinite()).copysign(z.im))
    };
    match () {
        () if y == C::ZERO => x * f64::INFINITY.copysign(y.re),
        () if infinite(x) && y.is_finite() => direction(x) * y.conj() * f64::INFINITY,
        () if infinite(y) && x.is_finite() => x * direction(y).conj() * 0.0,
        () => quotient,
    }
}

fn exp(z: C) -> C {
    if z.im == 0.0 {
        return C::new(z.re.exp(), z.im);
    }
    let (sin, cos) = z.im.sin_cos();
    if z.re > 700.0 {
        C::new(cos, sin) * (z.re / 2.0).exp() * (z.re / 2.0).exp()
    } else {
        C::new(cos, sin) * z.re.exp()
    }
}

fn expm1(z: C) -> C {
    C::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), exp(z).im)
}

fn log(z: C) -> C {
    let (large, small) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let near_one = (0.5..2.0).contains(&z.norm());
    let magnitude = if near_one {
        small.mul_add(small, (large - 1.0) * (large + 1.0)).ln_1p() / 2.0
    } else {
        z.norm().ln()
    };
    C::new(magnitude, z.arg())
}

fn log1p(z: C) -> C {
    if z.norm() < 0.5 {
        C::new(z.im.mul_add(z.im, z.re * (2.0 + z.re)).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
    } else {
        log(C::new(1.0 + z.re, z.im))
    }
}

fn sqrt(z: C) -> C {
    if z.im.is_infinite() || z == C::ZERO {
        return C::new(z.im.abs(), z.im);
    }
    let large = (z.re.abs() / 2.0 + (z / 2.0).norm()).sqrt();
    let small = z.im.abs() / (2.0 * large);
    if z.re >= 0.0 { C::new(large, small.copysign(z.im)) } else { C::new(small, large.copysign(z.im)) }
}

fn pow(x: C, y: C) -> C {
    if y == C::ZERO || x == C::ONE {
        return C::ONE;
    } else if x == C::ZERO && y.im == 0.0 && y.re > 0.0 {
        return C::ZERO;
    }
    let (radius, angle) = x.to_polar();
    C::from_polar(radius.powf(y.re) * (-y.im * angle).exp(), y.re * angle + y.im * radius.ln())
}

// The remaining formulas are Kahan's, from "Branch Cuts for Complex Elementary Functions".

fn tanh(z: C) -> C {
    if z.re.abs() > 350.0 {
        return C::new(1f64.copysign(z.re), 0f64.copysign((2.0 * z.im).sin()));
    }
    let (tan, sinh) = (z.im.tan(), z.re.sinh());
    let secant_squared = tan.mul_add(tan, 1.0);
    C::new(secant_squared * z.re.cosh() * sinh, tan) / (1.0 + secant_squared * sinh * sinh)
}

/// The square roots of `1 - z` and `1 + z`.
fn roots(z: C) -> (C, C) {
    (sqrt(C::new(1.0 - z.re, -z.im)), sqrt(C::new(1.0 + z.re, z.im)))
}

fn asin(z: C) -> C {
    let (a, b) = roots(z);
    C::new(z.re.atan2(a.re * b.re - a.im * b.im), libm::asinh(a.re * b.im - a.im * b.re))
}

fn acos(z: C) -> C {
    let (a, b) = roots(z);
    C::new(2.0 * a.re.atan2(b.re), libm::asinh(b.re * a.im - b.im * a.re))
}

fn atanh(z: C) -> C {
    if z.re.is_sign_negative() {
        return -atanh(-z);
    } else if z.norm() > 1e150 {
        return C::new(divide(C::ONE, z).re, std::f64::consts::FRAC_PI_2.copysign(z.im));
    }
    let (x, y) = (z.re, z.im);
    let real = (4.0 * x / y.mul_add(y, (1.0 - x).powi(2))).ln_1p() / 4.0;
    C::new(real, (2.0 * y).atan2(y.mul_add(-y, (1.0 - x) * (1.0 + x))) / 2.0)
}
