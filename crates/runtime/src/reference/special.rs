//! The special functions that the C library lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

/// The Bernoulli numbers B2, B4, ...
pub const BERNOULLI: [f64; 10] = [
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

/// From this argument on, the asymptotic series above have converged.
const ASYMPTOTIC: f64 = 12.0;

pub fn digamma(mut x: f64) -> f64 {
    if x <= 0.0 {
        return if x == x.floor() { f64::NAN } else { digamma(1.0 - x) - PI / (PI * (x - x.round())).tan() };
    }
    let mut shifted = 0.0;
    while x < ASYMPTOTIC {
        shifted += 1.0 / x;
        x += 1.0;
    }
    let terms = BERNOULLI.iter().enumerate().rev();
    let series = terms.fold(0.0, |sum, (k, bernoulli)| (sum + bernoulli / (2 * k + 2) as f64) / (x * x));
    x.ln() - 0.5 / x - series - shifted
}

/// Hurwitz's zeta function, by Euler-Maclaurin summation.
pub fn zeta(s: f64, mut q: f64) -> f64 {
    if s == 1.0 {
        return f64::INFINITY;
    } else if s < 1.0 || s.is_nan() || (q <= 0.0 && s != s.floor()) {
        return f64::NAN;
    } else if q <= 0.0 && q == q.floor() {
        return if s % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    } else if q < 0.0 {
        // The terms with a negative base are a difference of two ordinary sums.
        let fraction = q - q.floor();
        return zeta(s, fraction) + (-1f64).powf(s) * (zeta(s, 1.0 - fraction) - zeta(s, 1.0 - q));
    }
    let mut sum = 0.0;
    for _ in 0..ASYMPTOTIC as usize {
        sum += q.powf(-s);
        q += 1.0;
    }
    let mut term = q.powf(-s);
    sum += q.powf(1.0 - s) / (s - 1.0) + term / 2.0;
    if term > 0.0 {
        term *= s / (2.0 * q);
        for (bernoulli, k) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
            sum += bernoulli * term;
            term *= (s + k - 1.0) * (s + k) / ((k + 1.0) * (k + 2.0) * q * q);
        }
    }
    sum
}

pub fn polygamma(n: f64, x: f64) -> f64 {
    match n {
        0.0 => digamma(x),
        _ if n < 0.0 || n != n.floor() => f64::NAN,
        _ => -(-1f64).powf(n) * libm::tgamma(n + 1.0) * zeta(n + 1.0, x),
    }
}

/// Halley's iteration from Winitzki's approximation.
pub fn erf_inv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    let log = ((1.0 - size) * (1.0 + size)).ln();
    let middle = 2.0 / (PI * 0.147) + log / 2.0;
    let mut x = ((middle * middle - log / 0.147).sqrt() - middle).sqrt();
    for _ in 0..3 {
        let error = if size < 0.5 { libm::erf(x) - size } else { (1.0 - size) - libm::erfc(x) };
        x -= error / (FRAC_2_SQRT_PI * (-x * x).exp() + x * error);
    }
    x.copysign(y)
}

/// `exp(-|x|) I1(x)`, by its power series or its asymptotic one.
pub fn bessel_i1e(x: f64) -> f64 {
    let size = x.abs();
    // Horner's rule over the ratios of successive terms.
    let series = |terms: u32, ratio: &dyn Fn(f64) -> f64| {
        (1..terms).rev().fold(1.0, |sum, k| 1.0 + sum * ratio(k.into()))
    };
    let value = if size < 20.0 {
        size / 2.0 * series(45, &|k| size * size / (4.0 * k * (k + 1.0))) * (-size).exp()
    } else {
        series(30, &|k| (2.0 * k - 3.0) * (2.0 * k + 1.0) / (8.0 * k * size)) / (2.0 * PI * size).sqrt()
    };
    value.copysign(x)
}

#[cfg(test)]
#[path = "../../tests/unit/special.rs"]
mod tests;
