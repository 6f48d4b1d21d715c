//! Lets generated code be written as formulas. Terms of one lane are repeated to match the others.

use std::cell::RefCell;
use std::ops;

use super::instructions::Operand;
use super::kernel::{Cast, FloatTest, IntTest, Intrinsic, Scalar};
use super::math::{expm1_of_moderate, sin_or_cos_of_moderate, times_exp};
use super::writer::{Reg, Writer};
use crate::common::DType;
use crate::ir::{BinaryOp, CompareType, Direction, UnaryOp};
use tracelo_runtime::reference::special::Arithmetic;

pub(super) struct Formula {
    writer: RefCell<Writer>,
}

/// A register, with the formula that it is part of.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub formula: &'a Formula,
    pub reg: Reg,
}

impl Operand for Term<'_> {
    fn like(self, _: &mut Writer, _: Scalar) -> Reg {
        self.reg
    }
}

impl Writer {
    pub fn formula<T>(&mut self, write: impl FnOnce(&Formula) -> T) -> T {
        let formula = Formula { writer: std::mem::take(self).into() };
        let result = write(&formula);
        *self = formula.writer.into_inner();
        result
    }

    pub fn of_terms<const N: usize>(
        &mut self,
        x: [Reg; N],
        write: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Reg {
        self.formula(|formula| write(x.map(|reg| formula.term(reg))).reg)
    }
}

impl Formula {
    pub fn term(&self, reg: Reg) -> Term<'_> {
        Term { formula: self, reg }
    }

    /// Lends the writer out. A loop or a branch that `write` opens hands it back with [`Self::inside`].
    pub fn write<T>(&self, write: impl FnOnce(&mut Writer) -> T) -> T {
        let mut writer = self.writer.take();
        let result = write(&mut writer);
        self.writer.replace(writer);
        result
    }

    pub fn int(&self, value: usize) -> Term<'_> {
        self.term(self.write(|writer| writer.int(value as i64)))
    }

    /// Runs `write` inside a loop or a branch, with the `writer` that has opened it.
    fn inside<T>(&self, writer: &mut Writer, write: impl FnOnce() -> T) -> T {
        self.writer.replace(std::mem::take(writer));
        let result = write();
        *writer = self.writer.take();
        result
    }

    fn terms(&self, regs: &[Reg]) -> Vec<Term<'_>> {
        regs.iter().map(|&reg| self.term(reg)).collect()
    }

    /// Runs `body` for each counter in `start..end`, which may be empty.
    pub fn count<'a>(
        &'a self,
        ops::Range { start, end }: ops::Range<Term<'a>>,
        state: &[Term<'a>],
        body: impl FnOnce(Term<'a>, &[Term<'a>]) -> Vec<Term<'a>>,
    ) -> Vec<Term<'a>> {
        let repeat = || {
            self.terms(&self.write(|writer| {
                writer.count((start.reg, end.reg, 1), &regs(state), |writer, counter, state| {
                    regs(&self.inside(writer, || body(self.term(counter), &self.terms(state))))
                })
            }))
        };
        match start.known().zip(end.known()) {
            Some((start, end)) if start >= end => state.to_vec(),
            Some(_) => repeat(),
            None => start.lt(end).then(state, repeat),
        }
    }

    /// Runs `body` at least once, and again while the flag that it returns is true in any lane.
    pub fn repeat<'a>(
        &'a self,
        state: &[Term<'a>],
        body: impl FnOnce(&[Term<'a>]) -> (Term<'a>, Vec<Term<'a>>),
    ) -> Vec<Term<'a>> {
        self.terms(&self.write(|writer| {
            writer.repeat(&regs(state), |writer, state| {
                let (again, next) = self.inside(writer, || body(&self.terms(state)));
                (writer.any(again.reg), regs(&next))
            })
        }))
    }
}

fn regs(terms: &[Term]) -> Vec<Reg> {
    terms.iter().map(|term| term.reg).collect()
}

macro_rules! comparisons {
    ($($name:ident $float:ident $int:ident),*) => {$(
        pub fn $name(self, other: impl Operand) -> Self {
            let is_int = self.is_int();
            self.with(|writer, x| if is_int { writer.icmp(IntTest::$int, x, other) } else { writer.fcmp(FloatTest::$float, x, other) })
        }
    )*};
}

impl<'a> Term<'a> {
    comparisons!(lt Olt Slt, le Ole Sle, gt Ogt Sgt, ge Oge Sge, equals Oeq Eq, differs One Ne);

    pub fn with(self, write: impl FnOnce(&mut Writer, Reg) -> Reg) -> Self {
        self.formula.term(self.formula.write(|writer| write(writer, self.reg)))
    }

    fn is_int(self) -> bool {
        matches!(self.reg.ty.scalar, Scalar::Int(_))
    }

    fn dtype(self) -> DType {
        match self.reg.ty.scalar {
            Scalar::F32 => DType::F32,
            Scalar::F64 => DType::F64,
            _ => DType::Bool,
        }
    }

    /// The value of a constant integer.
    pub fn known(self) -> Option<i64> {
        self.reg.known.map(|bits| bits as i64)
    }

    /// Returns a number of this term's type, in as many lanes.
    pub fn constant(self, value: impl Operand) -> Self {
        self.with(|writer, x| {
            let value = value.like(writer, x.ty.scalar);
            writer.splat(value, x.ty.lanes)
        })
    }

    pub fn cast(self, cast: Cast, to: Scalar) -> Self {
        self.with(|writer, x| writer.cast(cast, x, to))
    }

    /// Reinterprets this term as an integer of the same width.
    pub fn bits(self) -> Self {
        self.cast(Cast::Bitcast, self.reg.ty.scalar.as_int())
    }

    pub fn bitcast(self, like: Term) -> Self {
        self.cast(Cast::Bitcast, like.reg.ty.scalar)
    }

    pub fn abs(self) -> Self {
        self.with(|writer, x| writer.abs(x))
    }

    pub fn sqrt(self) -> Self {
        self.with(|writer, x| writer.intrinsic(Intrinsic::Sqrt, [x]))
    }

    /// Returns `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.with(|writer, x| writer.fma(x, factor, addend))
    }

    /// Returns `self + x * y`, fused or not, whichever is faster.
    pub fn plus(self, x: Self, y: Self) -> Self {
        self.with(|writer, sum| writer.intrinsic(Intrinsic::FMulAdd, [x.reg, y.reg, sum]))
    }

    /// Returns this term, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand) -> Self {
        self.with(|writer, x| writer.select(condition.reg, other, x))
    }

    /// Returns the larger of the two. If this term is NaN, so is the result.
    pub fn at_least(self, other: impl Operand) -> Self {
        self.unless(self.lt(other), other)
    }

    pub fn at_most(self, other: impl Operand) -> Self {
        self.unless(self.gt(other), other)
    }

    /// Returns the same value, but nothing computed from it will be moved out of the current loop or branch.
    pub fn anchored(self) -> Self {
        self.with(|writer, x| writer.anchored(x))
    }

    /// Returns the results of `body` if this term is true in any lane, and `otherwise` if not.
    pub fn then(self, otherwise: &[Self], body: impl FnOnce() -> Vec<Self>) -> Vec<Self> {
        let formula = self.formula;
        formula.terms(&formula.write(|writer| {
            let any = writer.any(self.reg);
            writer.when(any, &regs(otherwise), |writer| regs(&formula.inside(writer, body)))
        }))
    }

    /// Like [`Self::then`], for a `body` that most programs never run.
    pub fn rarely(self, otherwise: &[Self], body: impl FnOnce() -> Vec<Self>) -> Vec<Self> {
        let formula = self.formula;
        formula.terms(&formula.write(|writer| {
            let any = writer.any(self.reg);
            writer.rarely(any, &regs(otherwise), |writer| regs(&formula.inside(writer, body)))
        }))
    }

    /// See [`Writer::shared`].
    pub fn shared(self, name: &'static str, function: impl FnOnce() -> Vec<Self>) -> Vec<Self> {
        let formula = self.formula;
        let write = |writer: &mut Writer| regs(&formula.inside(writer, function));
        formula.terms(&formula.write(|writer| writer.shared(name, self.reg, write)))
    }
}

impl Arithmetic for Term<'_> {
    fn is_single(self) -> bool {
        self.reg.ty.scalar == Scalar::F32
    }

    fn constant(self, value: f64) -> Self {
        Term::constant(self, value)
    }

    fn unary(self, op: UnaryOp) -> Self {
        match op {
            UnaryOp::Sin | UnaryOp::Cos => sin_or_cos_of_moderate(op, self),
            _ => self.with(|writer, x| writer.unary(op, self.dtype(), x)),
        }
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.with(|writer, x| writer.binary(op, self.dtype(), x, other.reg))
    }

    fn compare(self, direction: Direction, other: Self) -> Self {
        self.with(|writer, x| writer.compare(direction, CompareType::Float, self.dtype(), [x, other.reg]))
    }

    fn select(self, if_true: Self, if_false: Self) -> Self {
        if_false.unless(self, if_true)
    }

    fn fma(self, factor: Self, addend: Self) -> Self {
        Term::fma(self, factor, addend)
    }

    fn copysign(self, sign: Self) -> Self {
        self.with(|writer, x| writer.intrinsic(Intrinsic::CopySign, [x, sign.reg]))
    }

    fn select_lazily<const N: usize>(
        self,
        inputs: [Self; N],
        if_true: impl FnOnce([Self; N]) -> Self,
        if_false: Self,
    ) -> Self {
        self.then(&[if_false], || vec![if_false.unless(self, if_true(inputs.map(Self::anchored)))])[0]
    }

    fn expm1_of_moderate(self) -> Self {
        expm1_of_moderate(self)
    }

    fn times_exp(self, exponent: Self) -> Self {
        times_exp(self, exponent)
    }

    fn repeated<const N: usize>(
        times: usize,
        state: [Self; N],
        step: impl Fn([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let (formula, array) = (state[0].formula, |all: &[Self]| std::array::from_fn(|at| all[at]));
        array(
            &formula.count(formula.int(0)..formula.int(times), &state, |_, state| step(array(state)).into()),
        )
    }

    fn factorial(self) -> Self {
        // The factorial of this limit is infinite already.
        self.formula.repeat(&[self.constant(1.0), self.at_most(171.0)], |state| {
            let (product, factor) = (state[0], state[1]);
            (factor.gt(2.0), vec![product.unless(factor.gt(1.0), product * factor), factor - 1.0])
        })[0]
    }
}

macro_rules! operators {
    ($($op:ident $method:ident $float:ident $int:ident),*) => {$(
        impl<R: Operand> ops::$op<R> for Term<'_> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                let is_int = self.is_int();
                self.with(|writer, x| if is_int { writer.$int(x, other) } else { writer.$float(x, other) })
            }
        }

        impl<'a> ops::$op<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                ops::$op::$method(other.constant(self), other)
            }
        }
    )*};
}

operators!(Add add fadd add, Sub sub fsub sub, Mul mul fmul mul, Div div fdiv udiv);
operators!(BitAnd bitand and and, BitOr bitor or or, BitXor bitxor xor xor, Shl shl shl shl, Shr shr lshr lshr);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.with(|writer, x| writer.fneg(x))
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.with(|writer, x| writer.not(x))
    }
}
