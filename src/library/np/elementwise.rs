//! Functions that work element by element.

use std::f64::consts::PI;

use tracelo::np::finfo;

use crate::library::common::*;

/// Whether `x` is within `atol + rtol * |y|` of `y`. NumPy's defaults are an `rtol` of 10⁻⁵ and an `atol` of 10⁻⁸. NaN is close
/// to nothing.
#[track_caller]
pub fn isclose(x: impl Operand, y: impl Operand, rtol: f64, atol: f64) -> Array {
    lift(|| {
        let [x, y] = align("isclose", [x.into_array(), y.into_array()], inexact);
        Ok(x.equal(&y) | (y.abs().is_finite() & (x - &y).abs().le(atol + rtol * y.abs())))
    })
}

/// Whether all the elements [are close](isclose).
#[track_caller]
pub fn allclose(x: impl Operand, y: impl Operand, rtol: f64, atol: f64) -> Array {
    lift(|| Ok(isclose(x, y, rtol, atol).all(..)))
}

/// Whether two arrays have one shape and equal elements.
#[track_caller]
pub fn array_equal(x: &Array, y: &Array) -> Array {
    lift(|| Ok(if x.shape() == y.shape() { x.equal(y).all(..) } else { false.into() }))
}

/// Replaces NaN by `nan`, and the infinities by the largest finite numbers.
#[track_caller]
pub fn nan_to_num(x: &Array, nan: f64) -> Array {
    lift(|| {
        Ok(match x.dtype() {
            dtype if dtype.is_complex() => nan_to_num(&x.real(), nan).complex(nan_to_num(&x.imag(), nan)),
            dtype if dtype.is_float() => {
                let x = where_(x.is_nan(), nan, x);
                where_(x.is_infinite(), x.sign() * finfo(x.dtype())?.max, &x)
            }
            _ => x.clone(),
        })
    })
}

/// `sqrt(x² + y²)`, without overflow.
#[track_caller]
pub fn hypot(x: impl Operand, y: impl Operand) -> Array {
    lift(|| {
        let [x, y] = align("hypot", [x.into_array(), y.into_array()], inexact);
        require!(x.dtype().is_float(), type_error!("hypot takes real numbers, not {}", x.dtype()));
        in_wide_floats(&x, |x| {
            let (x, y) = (x.abs(), y.abs());
            let (large, small) = (where_(x.lt(&y), &y, &x), where_(x.lt(&y), &x, &y));
            let ratio = small / where_(large.equal(0), 1, &large);
            Ok(where_(x.is_infinite() | y.is_infinite(), f64::INFINITY, large * (1 + ratio.square()).sqrt()))
        })
    })
}

/// `sin(πx) / πx`, which is 1 at 0.
#[track_caller]
pub fn sinc(x: &Array) -> Array {
    lift_wide(x, |x| {
        // Near 0 the quotient's derivatives lose their digits to cancellation, so a series is used.
        let (angle, is_small) = (PI * x, x.abs().lt(0.05));
        let (square, far) = (where_(&is_small, &angle, 0).square(), where_(&is_small, 1, &angle));
        let series = (1..=6).rev().fold(x.ones_like(), |rest, k| 1 - rest * &square / (2 * k * (2 * k + 1)));
        Ok(where_(is_small, series, far.sin() / far))
    })
}

/// The angle of a complex number, in radians.
#[track_caller]
pub fn angle(z: &Array) -> Array {
    lift(|| Ok(z.imag().atan2(z.real())))
}

/// Rounds toward zero.
#[track_caller]
pub fn trunc(x: &Array) -> Array {
    lift(|| Ok(where_(x.lt(0), x.ceil(), x.floor())))
}

/// Whether each element's sign bit is set, as that of -0 is.
#[track_caller]
pub fn signbit(x: &Array) -> Array {
    lift(|| {
        Ok(match x.dtype() {
            DType::F64 => lax::bitcast_convert(x, DType::I64).lt(0),
            dtype if dtype.is_float() => lax::bitcast_convert(&x.astype(DType::F32), DType::I32).lt(0),
            dtype if dtype.is_complex() => return Err(type_error!("a complex number has no sign bit")),
            _ => x.astype(DType::F32).lt(0),
        })
    })
}

/// The magnitude of `x` with the sign of `y`.
#[track_caller]
pub fn copysign(x: impl Operand, y: impl Operand) -> Array {
    lift(|| {
        let [x, y] = align("copysign", [x.into_array(), y.into_array()], inexact);
        Ok(where_(signbit(&x).equal(signbit(&y)), &x, -&x))
    })
}

/// `1 / x`.
#[track_caller]
pub fn reciprocal(x: &Array) -> Array {
    1 / x
}

/// For each element, the choice of the first condition that holds, or else `default`.
///
/// ```
/// # use tracelo::prelude::*;
/// let x = arange(0..4);
/// assert_eq!(np::select([(x.lt(1), x.clone()), (x.lt(3), -&x)], 9).to_vec::<i32>()?, [0, -1, -2, 9]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn select(cases: impl IntoIterator<Item = (impl Operand, impl Operand)>, default: impl Operand) -> Array {
    let choose = |rest, (condition, choice)| where_(condition, choice, rest);
    let cases = cases.into_iter().collect_vec();
    lift(|| Ok(cases.into_iter().rfold(default.into_array(), choose)))
}
