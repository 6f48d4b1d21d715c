//! Lets generated code be written as formulas. Terms of one lane are repeated to match the others.

use std::cell::RefCell;
use std::ops;

use super::instructions::Operand;
use super::kernel::{FloatTest, IntTest, Intrinsic, Scalar};
use super::math::Math;
use super::writer::{Reg, Writer};

pub(super) struct Formula {
    writer: RefCell<Writer>,
    entry: Reg,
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

impl Math<'_> {
    pub fn formula<T>(&mut self, write: impl FnOnce(&Formula) -> T) -> T {
        let formula = Formula { writer: std::mem::take(self.writer).into(), entry: self.entry };
        let result = write(&formula);
        *self.writer = formula.writer.into_inner();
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

    pub fn write<T>(&self, write: impl FnOnce(&mut Math) -> T) -> T {
        write(&mut Math { writer: &mut self.writer.borrow_mut(), entry: self.entry })
    }

    pub fn int(&self, value: usize) -> Term<'_> {
        self.term(self.write(|math| math.int(value as i64)))
    }

    /// Opens a loop or a branch, whose inside is written with [`Self::inside`].
    fn open<T>(&self, open: impl FnOnce(&mut Writer) -> T) -> T {
        let mut writer = self.writer.take();
        let result = open(&mut writer);
        self.writer.replace(writer);
        result
    }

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
            self.terms(&self.open(|writer| {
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
        self.terms(&self.open(|writer| {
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
            self.with(|math, x| if is_int { math.icmp(IntTest::$int, x, other) } else { math.fcmp(FloatTest::$float, x, other) })
        }
    )*};
}

impl<'a> Term<'a> {
    comparisons!(lt Olt Slt, le Ole Sle, gt Ogt Sgt, equals Oeq Eq);

    pub fn with(self, write: impl FnOnce(&mut Math, Reg) -> Reg) -> Self {
        self.formula.term(self.formula.write(|math| write(math, self.reg)))
    }

    fn is_int(self) -> bool {
        matches!(self.reg.ty.scalar, Scalar::Int(_))
    }

    pub fn is_single(self) -> bool {
        self.reg.ty.scalar == Scalar::F32
    }

    /// The value of a constant integer.
    pub fn known(self) -> Option<i64> {
        self.reg.known.map(|bits| bits as i64)
    }

    /// Returns a number of this term's type, in as many lanes.
    pub fn constant(self, value: impl Operand) -> Self {
        self.with(|math, x| {
            let value = value.like(math, x.ty.scalar);
            math.splat(value, x.ty.lanes)
        })
    }

    pub fn abs(self) -> Self {
        self.with(|math, x| math.abs(x))
    }

    pub fn sqrt(self) -> Self {
        self.with(|math, x| math.intrinsic(Intrinsic::Sqrt, [x]))
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.with(|math, x| math.intrinsic(Intrinsic::CopySign, [x, sign.reg]))
    }

    /// Returns `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.with(|math, x| math.fma(x, factor, addend))
    }

    /// Returns `self + x * y`, fused or not, whichever is faster.
    pub fn plus(self, x: Self, y: Self) -> Self {
        self.with(|math, sum| math.intrinsic(Intrinsic::FMulAdd, [x.reg, y.reg, sum]))
    }

    /// Returns this term, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Operand) -> Self {
        self.with(|math, x| math.select(condition.reg, other, x))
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
        self.with(|math, x| math.anchored(x))
    }

    /// Returns the results of `body` if this term is true in any lane, and `otherwise` if not.
    pub fn then(self, otherwise: &[Self], body: impl FnOnce() -> Vec<Self>) -> Vec<Self> {
        let formula = self.formula;
        formula.terms(&formula.open(|writer| {
            let any = writer.any(self.reg);
            writer.when(any, &regs(otherwise), |writer| regs(&formula.inside(writer, body)))
        }))
    }
}

macro_rules! operators {
    ($($op:ident $method:ident $float:ident $int:ident),*) => {$(
        impl<R: Operand> ops::$op<R> for Term<'_> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                let is_int = self.is_int();
                self.with(|math, x| if is_int { math.$int(x, other) } else { math.$float(x, other) })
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
operators!(BitAnd bitand and and, BitOr bitor or or);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.with(|math, x| math.fneg(x))
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.with(|math, x| math.not(x))
    }
}
