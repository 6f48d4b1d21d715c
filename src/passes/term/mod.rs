//! Lets a rule write ops as a formula.

mod lines;
mod loops;
mod matrix;

use std::cell::RefCell;
use std::ops;

pub(super) use loops::{repeated, repeated_while};

use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::FloatFormat;

/// A value with the builder that it lives in. The operands of an elementwise op are broadcast to one shape: each is a
/// scalar, or has the rank of the others.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    builder: &'a RefCell<Builder>,
    value: Value,
}

pub(super) fn formula<const N: usize>(
    b: &mut Builder,
    values: [Value; N],
    write: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Value {
    formulas(b, values, |terms| [write(terms)])[0]
}

pub(super) fn formulas<const N: usize, const M: usize>(
    b: &mut Builder,
    values: [Value; N],
    write: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
) -> [Value; M] {
    let builder = RefCell::new(std::mem::take(b));
    let results = write(values.map(|value| Term { builder: &builder, value })).map(|term| term.value);
    *b = builder.into_inner();
    results
}

/// Writes a function of parameters of these types.
pub(super) fn function_of_terms(
    params: &[Type],
    write: impl for<'a> FnOnce(&[Term<'a>]) -> Vec<Term<'a>>,
) -> Body {
    let builder = RefCell::new(Builder::default());
    let params = builder.borrow_mut().params(params.iter().cloned());
    let terms = params.into_iter().map(|value| Term { builder: &builder, value }).collect_vec();
    let results = write(&terms).into_iter().map(|term| term.value).collect_vec();
    remove_dead_code(builder.into_inner().finish(&results))
}

/// Repeats each value along the axes where it has one element and another value has not.
fn aligned<const N: usize>(b: &mut Builder, values: [Value; N]) -> [Value; N] {
    let mut shape = Dims::new();
    for own in values.map(|value| b.shape(value)) {
        shape.resize(shape.len().max(own.len()), 1);
        shape
            .iter_mut()
            .zip(own)
            .filter(|(extent, _)| **extent == 1)
            .for_each(|(extent, own)| *extent = *own);
    }
    values.map(|value| b.broadcast(value, &shape, &(0..b.shape(value).len()).collect::<Dims>()))
}

/// A term, or a number that takes the type of the term beside it.
pub(super) trait Beside<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Beside<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Beside<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.then(|b, like| b.full_like(like, self))
    }
}

impl<'a> Beside<'a> for Extent {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.then(|b, like| b.full_of(&b.tensor(like).clone(), self))
    }
}

impl<'a> Term<'a> {
    fn then(self, write: impl FnOnce(&mut Builder, Value) -> Value) -> Self {
        Self { value: write(&mut self.builder.borrow_mut(), self.value), ..self }
    }

    pub fn apply(self, op: UnaryOp) -> Self {
        self.then(|b, x| b.unary(op, x))
    }

    pub fn with(self, op: BinaryOp, other: impl Beside<'a>) -> Self {
        let y = other.beside(self).value;
        self.then(|b, x| {
            let [x, y] = aligned(b, [x, y]);
            b.binary(op, x, y)
        })
    }

    pub fn is(self, direction: Direction, other: impl Beside<'a>) -> Self {
        let y = other.beside(self).value;
        self.then(|b, x| {
            let [x, y] = aligned(b, [x, y]);
            b.compare(direction, x, y)
        })
    }

    pub fn equals(self, other: impl Beside<'a>) -> Self {
        self.is(Direction::Eq, other)
    }

    /// Returns this term, but `other` where `condition` holds.
    pub fn unless(self, condition: Self, other: impl Beside<'a>) -> Self {
        let other = other.beside(self).value;
        self.then(|b, x| {
            let [condition, other, x] = aligned(b, [condition.value, other, x]);
            b.select(condition, other, x)
        })
    }

    /// Returns this term where `condition` holds, and zero elsewhere.
    pub fn only(self, condition: Self) -> Self {
        self.constant(0.0).unless(condition, self)
    }

    /// Converts this term to the dtype of another.
    pub fn like(self, other: Self) -> Self {
        self.then(|b, x| b.convert(x, b.tensor(other.value).dtype))
    }

    pub fn converted(self, dtype: DType) -> Self {
        self.then(|b, x| b.convert(x, dtype))
    }

    pub fn bitcast(self, dtype: DType) -> Self {
        self.then(|b, x| b.bitcast(x, dtype))
    }

    /// A constant of any type, in the same body as this term.
    pub fn full(self, ty: &TensorType, value: f64) -> Self {
        self.then(|b, _| b.full(ty, value))
    }

    /// Returns this magnitude, limited to the finite numbers from `least` up, and without a derivative. Dividing by it
    /// keeps squares from overflowing.
    pub fn scale(self, least: f64) -> Self {
        let largest =
            FloatFormat::of(self.builder.borrow().tensor(self.value).dtype).map_or(1.0, FloatFormat::max);
        let limited = self.with(BinaryOp::Max, least).with(BinaryOp::Min, largest);
        limited.then(|b, x| b.emit(Op::Derivative(Derivative::StopGradient), &[x]))
    }

    pub fn constant(self, value: impl Beside<'a>) -> Self {
        value.beside(self)
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl<'a, R: Beside<'a>> ops::$op<R> for Term<'a> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.with(BinaryOp::$op, other)
            }
        }

        impl<'a> ops::$op<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.constant(self).with(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl ops::BitAnd for Term<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.with(BinaryOp::And, other)
    }
}

impl ops::BitOr for Term<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(BinaryOp::Or, other)
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(UnaryOp::Not)
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(UnaryOp::Neg)
    }
}
