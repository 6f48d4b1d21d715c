//! The operations that the special functions are made of, and the operators with which they are written.

use std::ops;

use crate::reference::elementwise::{real_binary, real_unary};
use crate::reference::{BinaryOp, Direction, UnaryOp};

/// A way to compute with floats, or to write code that does. One type holds both numbers and the results of comparisons.
pub trait Arithmetic: Copy {
    /// Whether [`fma`](Self::fma) rounds only once.
    const IS_FUSED: bool = true;

    /// Whether this is an `f32`, which needs fewer terms than an `f64`.
    fn is_single(self) -> bool {
        false
    }

    /// Returns `value` in the type of `self`.
    fn constant(self, value: f64) -> Self;
    /// Applies an op that StableHLO itself has. The argument of a sine or a cosine is at most π.
    fn unary(self, op: UnaryOp) -> Self;
    /// Applies an op that StableHLO itself has.
    fn binary(self, op: BinaryOp, other: Self) -> Self;
    fn compare(self, direction: Direction, other: Self) -> Self;
    fn select(self, if_true: Self, if_false: Self) -> Self;
    fn fma(self, factor: Self, addend: Self) -> Self;
    fn copysign(self, sign: Self) -> Self;

    /// [`select`](Self::select) for a costly `if_true`, which takes the `inputs` and may be skipped if nothing needs it.
    fn select_lazily<const N: usize>(
        self,
        inputs: [Self; N],
        if_true: impl FnOnce([Self; N]) -> Self,
        if_false: Self,
    ) -> Self {
        self.select(if_true(inputs), if_false)
    }

    /// Returns `eˣ - 1` for an `x` whose exponential is a normal number. A zero may lose its sign.
    fn expm1_of_moderate(self) -> Self {
        self.unary(UnaryOp::Expm1)
    }

    /// Returns `self * e^exponent`, which must be at most 1, and no less than a thousandth of the least subnormal number.
    fn times_exp(self, exponent: Self) -> Self {
        self.binary(BinaryOp::Mul, exponent.unary(UnaryOp::Exp))
    }

    /// Applies `step` that many times. Generated code does so in a loop.
    fn repeated<const N: usize>(
        times: usize,
        state: [Self; N],
        step: impl Fn([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        (0..times).fold(state, |state, _| step(state))
    }

    /// Returns the factorial of a whole number.
    fn factorial(self) -> Self {
        super::gamma::lgamma(Real(self) + 1.0).exp().0
    }
}

/// A comparison gives 0 or 1.
impl Arithmetic for f64 {
    fn constant(self, value: f64) -> f64 {
        value
    }

    #[inline(always)]
    fn unary(self, op: UnaryOp) -> f64 {
        if op == UnaryOp::Not { 1.0 - self } else { real_unary(op).expect("an op on floats")(self) }
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, other: f64) -> f64 {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul | BinaryOp::And => self * other,
            BinaryOp::Div => self / other,
            BinaryOp::Or => self.max(other),
            _ => real_binary(op).expect("an op on floats")(self, other),
        }
    }

    #[inline(always)]
    fn compare(self, direction: Direction, other: f64) -> f64 {
        f64::from(match direction {
            Direction::Eq => self == other,
            Direction::Ne => self != other,
            Direction::Lt => self < other,
            Direction::Le => self <= other,
            Direction::Gt => self > other,
            Direction::Ge => self >= other,
        })
    }

    fn select(self, if_true: f64, if_false: f64) -> f64 {
        if self == 0.0 { if_false } else { if_true }
    }

    fn fma(self, factor: f64, addend: f64) -> f64 {
        self.mul_add(factor, addend)
    }

    fn copysign(self, sign: f64) -> f64 {
        f64::copysign(self, sign)
    }

    fn select_lazily<const N: usize>(
        self,
        inputs: [f64; N],
        if_true: impl FnOnce([f64; N]) -> f64,
        if_false: f64,
    ) -> f64 {
        if self == 0.0 { if_false } else { if_true(inputs) }
    }

    fn factorial(self) -> f64 {
        libm::tgamma(self + 1.0)
    }
}

/// A value of some arithmetic, with Rust's operators.
#[derive(Clone, Copy)]
pub(super) struct Real<T>(pub T);

/// A [`Real`], or a literal that takes the type of the one beside it.
pub(super) trait Operand<T>: Copy {
    fn beside(self, other: Real<T>) -> T;
}

impl<T: Arithmetic> Operand<T> for Real<T> {
    fn beside(self, _: Self) -> T {
        self.0
    }
}

impl<T: Arithmetic> Operand<T> for f64 {
    fn beside(self, other: Real<T>) -> T {
        other.0.constant(self)
    }
}

macro_rules! methods {
    ($($function:ident $op:ident),*; $($comparison:ident $direction:ident),*) => {
        $(pub(crate) fn $function(self) -> Self {
            Self(self.0.unary(UnaryOp::$op))
        })*
        $(pub(crate) fn $comparison(self, other: impl Operand<T>) -> Self {
            Self(self.0.compare(Direction::$direction, other.beside(self)))
        })*
    };
}

impl<T: Arithmetic> Real<T> {
    methods! {
        abs Abs, sqrt Sqrt, floor Floor, round RoundEven, exp Exp, expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos;
        lt Lt, le Le, gt Gt, ge Ge, equals Eq
    }

    pub(crate) fn is_single(self) -> bool {
        self.0.is_single()
    }

    pub(crate) fn constant(self, value: f64) -> Self {
        Self(self.0.constant(value))
    }

    pub(crate) fn with(self, op: BinaryOp, other: impl Operand<T>) -> Self {
        Self(self.0.binary(op, other.beside(self)))
    }

    pub(crate) fn fma(self, factor: impl Operand<T>, addend: impl Operand<T>) -> Self {
        Self(self.0.fma(factor.beside(self), addend.beside(self)))
    }

    pub(crate) fn copysign(self, sign: Self) -> Self {
        Self(self.0.copysign(sign.0))
    }

    /// Returns `1 - self²`, which stays accurate near 1.
    pub(crate) fn one_minus_square(self) -> Self {
        if T::IS_FUSED { (-self).fma(self, 1.0) } else { (1.0 - self) * (1.0 + self) }
    }

    /// Returns `self`, but `other` where `condition` holds.
    pub(crate) fn unless(self, condition: Self, other: impl Operand<T>) -> Self {
        Self(condition.0.select(other.beside(self), self.0))
    }

    /// [`Self::unless`] for an `other` that is costly, and takes the `inputs`.
    pub(crate) fn unless_lazily<const N: usize>(
        self,
        condition: Self,
        inputs: [Self; N],
        other: impl FnOnce([Self; N]) -> Self,
    ) -> Self {
        Self(condition.0.select_lazily(inputs.map(|it| it.0), |inputs| other(inputs.map(Self)).0, self.0))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<T: Arithmetic, R: Operand<T>> ops::$operator<R> for Real<T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }

        impl<T: Arithmetic> ops::$operator<Real<T>> for f64 {
            type Output = Real<T>;

            fn $method(self, other: Real<T>) -> Real<T> {
                other.constant(self).with(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl<T: Arithmetic> ops::Neg for Real<T> {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.unary(UnaryOp::Neg))
    }
}

impl<T: Arithmetic> ops::Not for Real<T> {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.unary(UnaryOp::Not))
    }
}
