//! Functions of complex numbers, arranged to avoid overflow and cancellation. Branch cuts, signed zeros and
//! infinities follow Annex G of the C standard.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};

use num_complex::Complex64 as C;

use super::{BinaryOp, UnaryOp};

/// Above this a square may overflow, and 1 is lost beside it.
const HUGE: f64 = 1e150;
/// Up to here `exp` is finite.
const LARGEST_EXPONENT: f64 = 709.0;

/// Returns the op's function on complex numbers, if it takes them. A real result has a zero imaginary part.
pub(crate) fn complex_unary(op: UnaryOp) -> Option<fn(C) -> C> {
    Some(match op {
        UnaryOp::Abs => |z| z.norm().into(),
        UnaryOp::Cbrt => cbrt,
        UnaryOp::Cos => |z| cosh(C::new(-z.im, z.re)),
        UnaryOp::Exp => exp,
        UnaryOp::Exp2 => exp2,
        UnaryOp::Expm1 => expm1,
        UnaryOp::Imag => |z| z.im.into(),
        UnaryOp::Log => log,
        UnaryOp::Log1p => log1p,
        UnaryOp::Log2 => {
            |z| C::new(if z.im == 0.0 { z.re.abs().log2() } else { log(z).re * LOG2_E }, z.arg() * LOG2_E)
        }
        UnaryOp::Logistic => {
            |z| if z.re < 0.0 { divide(exp(z), exp(z) + 1.0) } else { divide(C::ONE, exp(-z) + 1.0) }
        }
        UnaryOp::Neg => |z| -z,
        UnaryOp::Real => |z| z.re.into(),
        UnaryOp::Rsqrt => |z| divide(C::ONE, sqrt(z)),
        UnaryOp::Sign => |z| if z == C::ZERO { z } else { moderated(z).0 / moderated(z).0.norm() },
        UnaryOp::Sin => |z| rotated(sinh, z),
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
        UnaryOp::Cosh => cosh,
        UnaryOp::Sinh => sinh,
        UnaryOp::Square => square,
        _ => return None,
    })
}

/// The op on complex numbers, if it takes them.
pub(crate) fn complex_binary(op: BinaryOp) -> Option<fn(C, C) -> C> {
    Some(match op {
        BinaryOp::Add => |x, y| x + y,
        BinaryOp::Atan2 => atan2,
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

pub(crate) fn lexicographic(x: C, y: C) -> Option<Ordering> {
    (x.re, x.im).partial_cmp(&(y.re, y.im))
}

/// `-i f(iz)`, which turns a hyperbolic function into its circular twin and back.
fn rotated(function: fn(C) -> C, z: C) -> C {
    let w = function(C::new(-z.im, z.re));
    C::new(w.im, -w.re)
}

/// Returns the larger magnitude of the two parts, and ignores a NaN.
fn size(z: C) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// `(w, n)` such that `z = w * 2^n`, and sums of `w`'s parts neither overflow nor lose bits to underflow.
/// `n` is a multiple of 6, so that square and cube roots scale exactly.
fn moderated(z: C) -> (C, i32) {
    let n = match size(z) {
        1e307.. => 6,
        ..1e-290 => -108,
        _ => return (z, 0),
    };
    (z * libm::scalbn(1.0, -n), n)
}

/// Smith's division.
pub fn divide(x: C, y: C) -> C {
    let ((x, m), (y, n)) = (moderated(x), moderated(y));
    let quotient = if y.re.abs() < y.im.abs() {
        let ratio = y.re / y.im;
        C::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.im + y.re * ratio)
    } else {
        let ratio = y.im / y.re;
        C::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        return if m == n { quotient } else { quotient * libm::scalbn(1.0, m - n) };
    }
    let direction = |z: C| {
        C::new(f64::from(z.re.is_infinite()).copysign(z.re), f64::from(z.im.is_infinite()).copysign(z.im))
    };
    match () {
        () if y == C::ZERO => x * f64::INFINITY.copysign(y.re),
        () if size(x).is_infinite() && y.is_finite() => direction(x) * y.conj() * f64::INFINITY,
        () if size(y).is_infinite() && x.is_finite() => x * direction(y).conj() * 0.0,
        () => quotient,
    }
}

/// Generated code uses the same formula.
fn square(z: C) -> C {
    let (x, y) = (z.re.abs(), z.im.abs());
    let real = if x == y && x.is_finite() { 0.0 } else { (x - y) * (x + y) };
    C::new(real, z.re.mul_add(z.im, z.re * z.im))
}

/// `e^x * (cos y + i sin y)`, given `power(f) = e^(f * x)`. A part may be finite where `e^x` is not.
fn from_polar_power(x: f64, y: f64, power: impl Fn(f64) -> f64) -> C {
    if y == 0.0 {
        return C::new(power(1.0), y);
    } else if x.is_infinite() && !y.is_finite() {
        return if x < 0.0 { C::ZERO } else { C::new(x, f64::NAN) };
    }
    let pieces = [1, 2].into_iter().find(|&pieces| x <= LARGEST_EXPONENT * f64::from(pieces)).unwrap_or(4);
    let piece = power(1.0 / f64::from(pieces));
    (0..pieces).fold(C::cis(y), |product, _| product * piece)
}

/// An infinite angle gives NaN even where the radius is 0 or infinite, as StableHLO's tests require.
fn exp(z: C) -> C {
    if z.im.is_infinite() {
        return C::new(f64::NAN, f64::NAN);
    }
    from_polar_power(z.re, z.im, |fraction| (z.re * fraction).exp())
}

fn exp2(z: C) -> C {
    from_polar_power(z.re * LN_2, z.im * LN_2, |fraction| (z.re * fraction).exp2())
}

fn expm1(z: C) -> C {
    if z.re.abs() > LARGEST_EXPONENT {
        return exp(z) - 1.0;
    }
    C::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), exp(z).im)
}

/// `e^(|x| + iy) / 2`, which for a large `x` is both `sinh` and `cosh` but for signs.
fn half_exp(z: C) -> C {
    let root = (z.re.abs() / 2.0).exp();
    if root.is_finite() && z.im != 0.0 {
        C::cis(z.im) * root * (root / 2.0)
    } else {
        from_polar_power(z.re.abs(), z.im, |fraction| (z.re.abs() * fraction).exp() * 0.5f64.powf(fraction))
    }
}

fn sinh(z: C) -> C {
    match z {
        C { im: 0.0, .. } => C::new(z.re.sinh(), z.im),
        C { re: 0.0, .. } if !z.im.is_finite() => C::new(z.re, f64::NAN),
        _ if z.re.abs() > LARGEST_EXPONENT => C::new(half_exp(z).re * z.re.signum(), half_exp(z).im),
        _ => z.sinh(),
    }
}

fn cosh(z: C) -> C {
    match z {
        C { im: 0.0, .. } => C::new(z.re.cosh(), z.im * 1f64.copysign(z.re)),
        C { re: 0.0, .. } if !z.im.is_finite() => C::new(f64::NAN, z.re),
        _ if z.re.abs() > LARGEST_EXPONENT => C::new(half_exp(z).re, half_exp(z).im * z.re.signum()),
        _ => z.cosh(),
    }
}

/// `start + x² + y²`, accurate however much of it cancels.
fn plus_norm_squared(start: f64, C { re: x, im: y }: C) -> f64 {
    let mut terms = [x.mul_add(x, -x * x), y.mul_add(y, -y * y), start, x * x, y * y];
    // Each sweep moves the sum to the last term, and leaves its exact rounding errors in the others.
    for last in (0..2).flat_map(|_| 1..5) {
        let (a, b) = (terms[last - 1], terms[last]);
        let (sum, kept) = (a + b, a + b - a);
        (terms[last - 1], terms[last]) = ((a - (sum - kept)) + (b - kept), sum);
    }
    terms.iter().sum()
}

fn is_near_unit_circle(z: C) -> bool {
    (0.5..4.0).contains(&z.norm_sqr())
}

fn log(z: C) -> C {
    if is_near_unit_circle(z) {
        return C::new(plus_norm_squared(-1.0, z).ln_1p() / 2.0, z.arg());
    }
    let (w, n) = moderated(z);
    C::new(w.norm().ln() + f64::from(n) * LN_2, z.arg())
}

fn log1p(z: C) -> C {
    let sum = C::new(1.0 + z.re, z.im);
    if is_near_unit_circle(sum) {
        C::new(plus_norm_squared(2.0 * z.re, z).ln_1p() / 2.0, sum.arg())
    } else {
        log(sum)
    }
}

fn sqrt(z: C) -> C {
    if z.im.is_infinite() || z == C::ZERO {
        return C::new(z.im.abs(), z.im);
    }
    let (w, n) = moderated(z);
    let large = ((w.re.abs() + w.norm()) / 2.0).sqrt() * libm::scalbn(1.0, n / 2);
    let small = z.im.abs() / (2.0 * large);
    if z.re >= 0.0 { C::new(large, small.copysign(z.im)) } else { C::new(small, large.copysign(z.im)) }
}

fn cbrt(z: C) -> C {
    let (w, n) = moderated(z);
    let radius = w.norm().cbrt() * libm::scalbn(1.0, n / 3);
    if z.arg() == 0.0 { C::new(radius, z.arg()) } else { C::from_polar(radius, z.arg() / 3.0) }
}

fn pow(x: C, y: C) -> C {
    if y == C::ZERO || x == C::ONE {
        return C::ONE;
    } else if x == C::ZERO && y.im == 0.0 && y.re > 0.0 {
        return C::ZERO;
    }
    // A factor of zero keeps its part at zero even if the logarithm is infinite.
    let times = |factor: f64, other: f64| if factor == 0.0 { 0.0 } else { factor * other };
    let C { re: log_radius, im: angle } = log(x);
    let phase = times(y.re, angle) + times(y.im, log_radius);
    match x.norm().powf(y.re) * (-y.im * angle).exp() {
        radius if radius.is_normal() && x.norm().is_normal() => C::from_polar(radius, phase),
        _ => exp(C::new(times(y.re, log_radius) - times(y.im, angle), phase)),
    }
}

fn atan2(y: C, x: C) -> C {
    // The angle does not depend on the scale.
    let scale = libm::ilogb(size(x).max(size(y)).clamp(f64::MIN_POSITIVE, f64::MAX));
    let [y, x] = [y, x].map(|z| C::new(libm::scalbn(z.re, -scale), libm::scalbn(z.im, -scale)));
    -C::I * log(divide(x + C::I * y, sqrt(x * x + y * y)))
}

// The remaining formulas are Kahan's, from "Branch Cuts for Complex Elementary Functions".

fn tanh(z: C) -> C {
    if z.im == 0.0 {
        return C::new(z.re.tanh(), z.im);
    } else if z.re.abs() > 22.0 && (z.im.is_finite() || z.re.is_infinite()) {
        let (slope, decay) =
            (if z.im.is_finite() { 4.0 * z.im.sin() * z.im.cos() } else { 0.0 }, (-z.re.abs()).exp());
        return C::new(z.re.signum(), slope * decay * decay);
    } else if z.re == 0.0 {
        return C::new(z.re, z.im.tan());
    }
    let (tan, sinh) = (z.im.tan(), z.re.sinh());
    let secant_squared = tan.mul_add(tan, 1.0);
    C::new(secant_squared * z.re.cosh() * sinh, tan) / (1.0 + secant_squared * sinh * sinh)
}

/// The square roots of `1 - z` and `1 + z`.
fn roots(z: C) -> (C, C) {
    (sqrt(C::new(1.0 - z.re, -z.im)), sqrt(C::new(1.0 + z.re, z.im)))
}

/// The imaginary part of `asin(z)`.
fn asin_height(z: C) -> f64 {
    if size(z) > HUGE {
        return (log(z).re + LN_2).copysign(z.im);
    } else if z.re.abs() < 1.0 && z.im.abs() < 1.0 / HUGE {
        // The roots would halve a subnormal number.
        return z.im / ((1.0 - z.re) * (1.0 + z.re)).sqrt();
    }
    let (a, b) = roots(z);
    libm::asinh(a.re * b.im - a.im * b.re)
}

fn asin(z: C) -> C {
    let (a, b) = roots(z);
    let cosine = if size(z) > HUGE { z.im.abs() } else { a.re * b.re - a.im * b.im };
    C::new(if z.re == 0.0 { z.re } else { z.re.atan2(cosine) }, asin_height(z))
}

fn acos(z: C) -> C {
    let (a, b) = roots(z);
    let angle = match z {
        C { re: 0.0, .. } => FRAC_PI_2,
        _ if size(z) > HUGE => z.im.abs().atan2(z.re),
        _ => 2.0 * a.re.atan2(b.re),
    };
    C::new(angle, -asin_height(z))
}

fn atanh(z: C) -> C {
    let C { re: x, im: y } = z;
    if x.is_sign_negative() {
        return -atanh(-z);
    } else if size(z) > HUGE {
        let real = if size(z).is_infinite() { 0.0 } else { divide(C::ONE, z).re };
        return C::new(real, if y.is_nan() { y } else { FRAC_PI_2.copysign(y) });
    } else if x == 0.0 {
        return C::new(x, y.atan());
    } else if x == 1.0 && y != 0.0 && y.abs() < 1.0 / HUGE {
        return C::new((LN_2 - y.abs().ln()) / 2.0, (FRAC_PI_2 / 2.0).copysign(y));
    }
    let real = (4.0 * x / y.mul_add(y, (1.0 - x).powi(2))).ln_1p() / 4.0;
    C::new(real, (2.0 * y).atan2(0.0 - plus_norm_squared(-1.0, z)) / 2.0)
}
