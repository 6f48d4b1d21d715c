//! The functions that are formulas over those of `math`, on vectors of `f32` or `f64`. `docs/numerics.md` states their
//! accuracy.

mod coefficients;
mod complex;
mod elementary;
mod error;
mod special;

use super::formula::Term;
use super::math::Math;
use super::writer::Reg;
use crate::ir::*;
use tracelo_runtime::reference::ScalarFunction;

/// In powers of the distance from `centre`, with as many terms as each precision needs.
struct Polynomial {
    centre: f64,
    single: &'static [f64],
    double: &'static [f64],
}

impl Polynomial {
    fn at<'a>(&self, x: Term<'a>) -> Term<'a> {
        let (offset, coefficients) = (
            if self.centre == 0.0 { x } else { x - self.centre },
            if x.is_single() { self.single } else { self.double },
        );
        offset.with(|math, x| math.polynomial(x, coefficients.iter().copied()))
    }
}

macro_rules! from_math {
    ($($name:ident)*) => {$(
        fn $name(self) -> Self {
            self.with(|math, x| math.$name(x))
        }
    )*};
}

impl Term<'_> {
    from_math!(exp expm1 log log1p);

    /// Of an angle up to 10⁵.
    fn sin_and_cos(self) -> [Self; 2] {
        [UnaryOp::Sin, UnaryOp::Cos].map(|op| self.with(|math, x| math.sin_or_cos_of_moderate(op, x)))
    }
}

impl Math<'_> {
    pub fn function(&mut self, op: UnaryOp, x: Reg) -> Reg {
        let formula: fn(Term) -> Term = match op {
            UnaryOp::Acos => |x| elementary::atan2(elementary::other_leg(x), x),
            UnaryOp::Acosh => elementary::acosh,
            UnaryOp::Asin => |x| elementary::atan2(x, elementary::other_leg(x)),
            UnaryOp::Asinh => elementary::asinh,
            UnaryOp::Atan => |x| elementary::atan2(x, x.constant(1.0)),
            UnaryOp::Atanh => elementary::atanh,
            UnaryOp::BesselI1e => special::bessel_i1e,
            UnaryOp::Cbrt => elementary::cbrt,
            UnaryOp::Cosh => |x| elementary::sinh_and_cosh(x)[1],
            UnaryOp::Digamma => special::digamma,
            UnaryOp::Erf => error::erf,
            UnaryOp::Erfc => error::erfc,
            UnaryOp::ErfInv => error::erf_inv,
            UnaryOp::Lgamma => special::lgamma,
            UnaryOp::Sinh => |x| elementary::sinh_and_cosh(x)[0],
            UnaryOp::Tan => elementary::tan,
            _ => return self.call(ScalarFunction::Unary(op), &[x])[0],
        };
        self.of_terms([x], |[x]| formula(x))
    }

    pub fn binary_function(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg {
        let is_first = x.known.is_some() && x.known == self.of_terms([x], |[x]| x.constant(1.0)).known;
        let [x, y] = self.matched([x, y]);
        match op {
            BinaryOp::Atan2 => self.of_terms([x, y], |[y, x]| elementary::atan2(y, x)),
            BinaryOp::Polygamma if is_first => self.of_terms([y], |[x]| special::trigamma(x)),
            _ => self.call(ScalarFunction::Binary(op), &[x, y])[0],
        }
    }
}
