//! The special functions on vectors of `f32` or `f64`, and the functions of complex numbers.

mod complex;

use tracelo_runtime::reference::ScalarFunction;
use tracelo_runtime::reference::special::{self, Arithmetic};

use super::formula::Term;
use super::kernel::Scalar;
use super::math::Math;
use super::writer::Reg;
use crate::common::*;
use crate::ir::*;

impl Term<'_> {
    fn dtype(self) -> DType {
        match self.reg.ty.scalar {
            Scalar::F32 => DType::F32,
            Scalar::F64 => DType::F64,
            _ => DType::Bool,
        }
    }
}

impl Arithmetic for Term<'_> {
    fn is_single(self) -> bool {
        Term::is_single(self)
    }

    fn constant(self, value: f64) -> Self {
        Term::constant(self, value)
    }

    fn unary(self, op: UnaryOp) -> Self {
        self.with(|math, x| match op {
            UnaryOp::Sin | UnaryOp::Cos => math.sin_or_cos_of_moderate(op, x),
            _ => math.unary(op, self.dtype(), x),
        })
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.with(|math, x| math.binary(op, self.dtype(), x, other.reg))
    }

    fn compare(self, direction: Direction, other: Self) -> Self {
        self.with(|math, x| math.compare(direction, CompareType::Float, self.dtype(), x, other.reg))
    }

    fn select(self, if_true: Self, if_false: Self) -> Self {
        if_false.unless(self, if_true)
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        Term::fma(self, factor, addend)
    }

    fn copysign(self, sign: Self) -> Self {
        Term::copysign(self, sign)
    }

    fn select_lazily<const N: usize>(
        self,
        inputs: [Self; N],
        if_true: impl FnOnce([Self; N]) -> Self,
        if_false: Self,
    ) -> Self {
        self.then(&[if_false], || vec![if_false.unless(self, if_true(inputs.map(Self::anchored)))])[0]
    }
}

impl Math<'_> {
    pub fn function(&mut self, op: UnaryOp, x: Reg) -> Reg {
        let found = match op {
            UnaryOp::Cbrt => Some(self.of_terms([x], |[x]| cbrt(x))),
            UnaryOp::Tan => {
                let [sin, cos] = [UnaryOp::Sin, UnaryOp::Cos].map(|op| self.sin_or_cos(op, x));
                Some(self.fdiv(sin, cos))
            }
            _ => self.formula(|formula| Some(special::unary(op, formula.term(x))?.reg)),
        };
        found.unwrap_or_else(|| self.call(ScalarFunction::Unary(op), &[x])[0])
    }

    pub fn binary_function(&mut self, op: BinaryOp, x: Reg, y: Reg) -> Reg {
        let is_first = x.known.is_some() && x.known == self.of_terms([x], |[x]| x.constant(1.0)).known;
        let [x, y] = self.matched([x, y]);
        match op {
            BinaryOp::Atan2 => {
                self.of_terms([x, y], |[y, x]| special::binary(op, y, x).expect("a special function"))
            }
            BinaryOp::Polygamma if is_first => self.of_terms([y], |[x]| special::trigamma(x)),
            _ => self.call(ScalarFunction::Binary(op), &[x, y])[0],
        }
    }
}

/// One step of Newton's method makes up for what the exponential magnifies.
fn cbrt(x: Term) -> Term {
    let guess = (x.abs().unary(UnaryOp::Log) * (1.0 / 3.0)).unary(UnaryOp::Exp);
    let root = (x.abs() / (guess * guess) - guess).fma(1.0 / 3.0, guess);
    root.copysign(x).unless(x.equals(0.0) | x.abs().equals(f64::INFINITY), x)
}
