//! Functions that work element by element, with broadcasting and promotion.

use std::convert::identity;

use crate::frontend::common::*;
use crate::frontend::promote::common_shape;
use crate::frontend::{lax, stop_gradient};
use crate::ir::*;

pub(super) fn unary(op: UnaryOp, x: &Array, adjust: fn(DType) -> DType) -> Result<Array> {
    let [x] = align(op.name(), [x.clone()], adjust)?;
    Ok(emit(Op::Unary(op), [&x])?.weak_if(x.weak))
}

pub(super) fn binary(op: BinaryOp, x: Array, y: Array, adjust: fn(DType) -> DType) -> Result<Array> {
    let [x, y] = align(op.name(), [x, y], adjust)?;
    Ok(emit(Op::Binary(op), [&x, &y])?.weak_if(x.weak))
}

/// `x` where `condition` is not zero, and `y` elsewhere.
#[track_caller]
pub fn where_(condition: impl Operand, x: impl Operand, y: impl Operand) -> Array {
    lift(|| {
        let operands = [condition.into_array(), x.into_array(), y.into_array()];
        let shape = common_shape("where_", &operands)?;
        let [condition, x, y] = operands;
        let [x, y] = align("where_", [x, y], identity)?;
        let condition = broadcast(&cast(&condition, DType::Bool)?, &shape)?;
        Ok(emit(Op::Select, [&condition, &broadcast(&x, &shape)?, &broadcast(&y, &shape)?])?.weak_if(x.weak))
    })
}

macro_rules! methods {
    ($(unary $name:ident $op:ident $adjust:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self) -> Array {
            lift(|| unary(UnaryOp::$op, self, $adjust))
        }
    )*};
    ($(binary $name:ident $op:ident $adjust:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Array {
            lift(|| binary(BinaryOp::$op, self.clone(), other.into_array(), $adjust))
        }
    )*};
    ($(compare $name:ident $direction:ident $symbol:literal;)*) => {$(
        #[doc = concat!("`self ", $symbol, " other`, element by element.")]
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Array {
            lift(|| {
                let [x, y] = align(stringify!($name), [self.clone(), other.into_array()], identity)?;
                let compare_type = CompareType::natural(x.dtype());
                emit(Op::Compare { direction: Direction::$direction, compare_type }, [&x, &y])
            })
        }
    )*};
    ($(unless $kinds:pat => $name:ident $op:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(&self) -> Array {
            lift(|| match self.ty()?.dtype.kind() {
                $kinds => Ok(self.clone()),
                _ => unary(UnaryOp::$op, self, identity),
            })
        }
    )*};
}

impl Array {
    methods! {
        unary exp Exp inexact "The exponential.";
        unary expm1 Expm1 inexact "`exp(x) - 1`, accurate near zero.";
        unary log Log inexact "The natural logarithm.";
        unary log1p Log1p inexact "`log(1 + x)`, accurate near zero.";
        unary sqrt Sqrt inexact "The square root.";
        unary rsqrt Rsqrt inexact "`1 / sqrt(x)`.";
        unary cbrt Cbrt inexact "The cube root.";
        unary sin Sin inexact "The sine.";
        unary cos Cos inexact "The cosine.";
        unary tan Tan inexact "The tangent.";
        unary asin Asin inexact "The inverse sine.";
        unary acos Acos inexact "The inverse cosine.";
        unary atan Atan inexact "The inverse tangent.";
        unary sinh Sinh inexact "The hyperbolic sine.";
        unary cosh Cosh inexact "The hyperbolic cosine.";
        unary tanh Tanh inexact "The hyperbolic tangent.";
        unary asinh Asinh inexact "The inverse hyperbolic sine.";
        unary acosh Acosh inexact "The inverse hyperbolic cosine.";
        unary atanh Atanh inexact "The inverse hyperbolic tangent.";
        unary sigmoid Logistic inexact "`1 / (1 + exp(-x))`.";
        unary erf Erf inexact "The error function.";
        unary erfc Erfc inexact "`1 - erf(x)`, accurate for large `x`.";
        unary erf_inv ErfInv inexact "The inverse of the error function.";
        unary lgamma Lgamma inexact "The logarithm of the gamma function's magnitude.";
        unary digamma Digamma inexact "The derivative of [`lgamma`](Self::lgamma).";
        unary bessel_i1e BesselI1e inexact "The modified Bessel function of order 1, scaled by `exp(-|x|)`.";
        unary imag Imag inexact "The imaginary part.";
        unary is_finite IsFinite inexact "Whether each element is neither infinite nor NaN.";
        unary is_infinite IsInf inexact "Whether each element is infinite.";
        unary count_ones Popcnt identity "The number of bits that are set.";
        unary leading_zeros CountLeadingZeros identity "The number of zero bits above the highest set bit.";
    }

    methods! {
        unless Kind::Bool | Kind::Unsigned => abs Abs "The magnitude.";
        unless Kind::Bool | Kind::Signed | Kind::Unsigned => floor Floor "Rounds down.";
        unless Kind::Bool | Kind::Signed | Kind::Unsigned => ceil Ceil "Rounds up.";
        unless Kind::Bool | Kind::Signed | Kind::Unsigned => round RoundEven "Rounds to the nearest integer, ties to even.";
        unless Kind::Bool | Kind::Signed | Kind::Unsigned | Kind::Float => real Real "The real part.";
        unless Kind::Bool | Kind::Signed | Kind::Unsigned | Kind::Float => conj Conj "The complex conjugate.";
    }

    methods! {
        binary maximum Max identity "The larger of two elements, or NaN if either is.";
        binary minimum Min identity "The smaller of two elements, or NaN if either is.";
        binary atan2 Atan2 inexact "The angle of the point `(other, self)`.";
        binary next_after NextAfter inexact "The next float in the direction of `other`.";
        binary zeta Zeta inexact "Hurwitz's zeta function, with `other` as the offset.";
        binary complex Complex inexact "The complex numbers with `other` as their imaginary parts.";
    }

    methods! {
        compare equal Eq "==";
        compare not_equal Ne "!=";
        compare lt Lt "<";
        compare le Le "<=";
        compare gt Gt ">";
        compare ge Ge ">=";
    }

    /// Converts the elements. Floats saturate when they become integers.
    #[track_caller]
    pub fn astype(&self, dtype: DType) -> Array {
        lift(|| {
            if dtype == DType::Bool && self.ty()?.dtype.is_complex() {
                Ok(self.not_equal(0))
            } else if let Some(packed) = self.packed() {
                Err(crate::passes::no_rule("stablehlo.convert", &[&packed.dtype.name()]))
            } else {
                cast(self, dtype)
            }
        })
    }

    /// -1, 0 or 1; for a complex number, `x / abs(x)`.
    #[track_caller]
    pub fn sign(&self) -> Array {
        lift(|| match self.ty()?.dtype.kind() {
            Kind::Bool | Kind::Unsigned => Ok(self.not_equal(0).astype(self.dtype())),
            _ => unary(UnaryOp::Sign, self, identity),
        })
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(&self) -> Array {
        self * self
    }

    /// The power. For a fixed integer exponent, [`powi`](Self::powi) is faster.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Array {
        lift(|| binary(BinaryOp::Pow, self.clone(), exponent.into_array(), identity))
    }

    /// The power, by repeated multiplication.
    #[track_caller]
    pub fn powi(&self, exponent: i32) -> Array {
        lift(|| {
            let bits = exponent.unsigned_abs();
            let Some(top) = bits.checked_ilog2() else { return Ok(self.ones_like()) };
            let step = |power: Array, bit: u32| {
                if bits >> bit & 1 == 1 { power.square() * self } else { power.square() }
            };
            let power = (0..top).rev().fold(self.clone(), step);
            Ok(if exponent < 0 { 1 / power } else { power })
        })
    }

    /// The logarithm to base 2, which is exact for a power of 2.
    #[track_caller]
    pub fn log2(&self) -> Array {
        lift(|| self.logarithm(2.0))
    }

    /// The logarithm to base 10, which is exact for a power of 10.
    #[track_caller]
    pub fn log10(&self) -> Array {
        lift(|| self.logarithm(10.0))
    }

    /// Computes a logarithm without `stablehlo.log2`, which many consumers lack.
    fn logarithm(&self, base: f64) -> Result<Array> {
        let result = in_wide_floats(self, |x| {
            let rough = x.log() / base.ln();
            if x.dtype().is_complex() {
                return Ok(rough);
            }
            // The quotient is off by a few ulps at most. Near a whole number, `x` is tested for being that exact power.
            let (held, tolerance) =
                (stop_gradient(&rough), if x.dtype() == DType::F64 { 1e-15 } else { 5e-7 });
            let (whole, wide) = (held.round(), |x: &Array| x.astype(DType::F64));
            let is_near = (&whole - &held).abs().le(whole.abs() * tolerance);
            let is_power = is_near & Array::from(base).pow(wide(&whole)).astype(x.dtype()).equal(x);
            Ok(rough + where_(is_power, whole - held, -0.0))
        })?;
        Ok(result.weak_if(self.weak))
    }

    /// `log(exp(self) + exp(other))`, without overflow.
    #[track_caller]
    pub fn logaddexp(&self, other: impl Operand) -> Array {
        lift(|| {
            let [x, y] = align("logaddexp", [self.clone(), other.into_array()], inexact)?;
            let (first, gap) = (x.ge(&y), &x - &y);
            // Equal infinities have no difference.
            let gap = where_(x.equal(&y) & x.is_infinite(), 0, gap);
            Ok(where_(&first, x, y) + where_(&first, -&gap, &gap).exp().log1p())
        })
    }

    /// Limits the elements to the range from `low` to `high`.
    #[track_caller]
    pub fn clip(&self, low: impl Operand, high: impl Operand) -> Array {
        lift(|| Ok(self.maximum(low).minimum(high)))
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Array {
        self.not_equal(self)
    }

    /// The quotient, rounded down: Python's `//`.
    #[track_caller]
    pub fn floor_div(&self, other: impl Operand) -> Array {
        lift(|| {
            let [x, y] = align("floor_div", [self.clone(), other.into_array()], identity)?;
            let remainder = lax::rem(&x, &y);
            let quotient =
                if x.dtype().is_float() { ((x - &remainder) / &y).round() } else { lax::div(x, &y) };
            Ok(where_(differ_in_sign(&remainder, &y), &quotient - 1, &quotient))
        })
    }
}

/// Whether a remainder that was rounded toward zero needs a correction to be rounded down.
pub(super) fn differ_in_sign(remainder: &Array, divisor: &Array) -> Array {
    remainder.not_equal(0) & remainder.lt(0).not_equal(divisor.lt(0))
}
