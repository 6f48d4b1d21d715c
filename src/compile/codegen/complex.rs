//! Functions of complex numbers, in `f64`. The formulas here hold for arguments of moderate size. A vector that has any
//! other also calls the runtime's scalar functions, which handle every infinity and the ends of the branch cuts.

use super::formula::Term;
use super::kernel::{Cast, Scalar};
use super::math::sin_or_cos_of_moderate;
use super::writer::{Reg, Writer};
use crate::ir::{BinaryOp, UnaryOp};
use tracelo_runtime::reference::ScalarFunction;
use tracelo_runtime::reference::special::Arithmetic;

/// The squares of magnitudes from `TINY` to `HUGE` neither vanish nor overflow.
const TINY: f64 = 1e-140;
const HUGE: f64 = 1e140;
const LARGEST_EXPONENT: f64 = 300.0;
const LARGEST_ANGLE: f64 = 1e5;

type Complex<'a> = [Term<'a>; 2];

/// A result, and the lanes in which it is right.
type Found<'a> = (Complex<'a>, Term<'a>);

impl Writer {
    /// The arguments and the result are given by their parts. Only the lanes in `mask` matter.
    pub fn complex_function(&mut self, function: ScalarFunction, x: &[Reg], mask: Option<Reg>) -> Vec<Reg> {
        let (scalar, lanes) = (x[0].ty.scalar, x.iter().map(|it| it.ty.lanes).max().unwrap_or(1));
        let found = self.formula(|formula| {
            let wide = x.iter().map(|&part| formula.term(part).cast(Cast::FpExt, Scalar::F64));
            let parts: Vec<Term> = wide.map(|part| part.with(|writer, it| writer.splat(it, lanes))).collect();
            let (result, is_right) = of_moderate(function, parts.as_chunks().0, scalar == Scalar::F32)?;
            let is_wrong = mask.filter(|_| lanes > 1).map_or(!is_right, |mask| !is_right & mask);
            Some((result.map(|part| part.cast(Cast::FpTrunc, scalar).reg), is_wrong.reg))
        });
        match found {
            Some((near, is_wrong)) => self.call_where(is_wrong, function, x, &near),
            None => self.call(function, x),
        }
    }
}

fn of_moderate<'a>(function: ScalarFunction, inputs: &[Complex<'a>], is_single: bool) -> Option<Found<'a>> {
    use UnaryOp::*;
    let z @ [x, y] = inputs[0];
    let op = match function {
        ScalarFunction::ComplexUnary(op) => op,
        ScalarFunction::ComplexBinary(BinaryOp::Div) => return Some(divide(z, inputs[1], is_single)),
        // The exponential magnifies the logarithm's rounding, which only `f32` has room for.
        ScalarFunction::ComplexBinary(BinaryOp::Pow) if is_single => {
            let ([a, b], [c, d]) = (log(z, x.constant(0.0)), inputs[1]);
            let (power, is_right) = exp([a * c - b * d, a * d + b * c]);
            return Some((power, is_right & is_moderate(z)));
        }
        _ => return None,
    };
    let (length, is_zero) = (x.fma(x, y * y).sqrt(), x.equals(0.0) & y.equals(0.0));
    Some(match op {
        Abs => ([length, x.constant(0.0)], is_moderate(z) | is_zero),
        Sign => (z.map(|part| part / length), is_moderate(z)),
        Exp => exp(z),
        Expm1 => {
            let (([_, im], is_right), half) = (exp(z), sin_and_cos(y * 0.5)[0]);
            ([x.unary(Expm1).fma(sin_and_cos(y)[1], half * half * -2.0), im], is_right)
        }
        Log => (log(z, x.constant(0.0)), is_moderate(z)),
        // In `f64`, what adding 1 loses would have to be kept to more than first order.
        Log1p if is_single => {
            (log([x + 1.0, y], x - ((x + 1.0) - 1.0)), is_moderate([x + 1.0, y]) & length.gt(1e-4))
        }
        Sqrt | Rsqrt => {
            let large = ((x.abs() + length) * 0.5).sqrt();
            let (small, is_left) = (y.abs() / (large * 2.0), x.lt(0.0));
            let [re, im] = [large.unless(is_left, small), small.unless(is_left, large).copysign(y)];
            (if op == Sqrt { [re, im] } else { [re / length, -im / length] }, is_moderate(z))
        }
        Sinh | Cosh | Tanh => hyperbolic(op, z),
        Cos => hyperbolic(Cosh, [-y, x]),
        Sin | Tan => {
            let ([re, im], is_right) = hyperbolic(if op == Sin { Sinh } else { Tanh }, [-y, x]);
            ([im, -re], is_right)
        }
        _ => return None,
    })
}

/// The angle must be at most [`LARGEST_ANGLE`].
fn sin_and_cos(angle: Term) -> [Term; 2] {
    [UnaryOp::Sin, UnaryOp::Cos].map(|op| sin_or_cos_of_moderate(op, angle))
}

fn is_moderate([x, y]: Complex) -> Term {
    (x.abs() + y.abs()).gt(TINY) & (x.abs() + y.abs()).lt(HUGE)
}

fn is_within_reach([x, y]: Complex) -> Term {
    x.abs().lt(LARGEST_EXPONENT) & y.abs().lt(LARGEST_ANGLE)
}

/// Products of `f32` are exact in `f64`. Those of `f64` are not, so they take Smith's formula, as the interpreter does.
fn divide<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>, is_single: bool) -> Found<'a> {
    let is_right = is_moderate([c, d]) & (is_moderate([a, b]) | (a.abs() + b.abs()).equals(0.0));
    if is_single {
        return ([a.fma(c, b * d), b.fma(c, -(a * d))].map(|part| part * (1.0 / c.fma(c, d * d))), is_right);
    }
    let is_steep = c.abs().lt(d.abs());
    let (long, short) = (c.unless(is_steep, d), d.unless(is_steep, c));
    let ratio = short / long;
    let parts =
        [(a + b * ratio).unless(is_steep, a * ratio + b), (b - a * ratio).unless(is_steep, b * ratio - a)];
    (parts.map(|part| part / (long + short * ratio)), is_right)
}

fn exp(z @ [x, y]: Complex) -> Found {
    let [sin, cos] = sin_and_cos(y);
    ([cos, sin].map(|part| part * x.unary(UnaryOp::Exp)), is_within_reach(z))
}

/// Returns the logarithm of `x + lost + iy`. Near the unit circle, the real part is all in the rounding errors of the squares.
fn log<'a>([x, y]: Complex<'a>, lost: Term<'a>) -> Complex<'a> {
    let (p, q) = (x * x, y * y);
    let (sum, kept) = (p + q, p + q - p);
    let error = ((p - (sum - kept)) + (q - kept)) + (x * 2.0).fma(lost, x.fma(x, -p) + y.fma(y, -q));
    [(sum.unary(UnaryOp::Log) + error / sum) * 0.5, y.binary(BinaryOp::Atan2, x)]
}

fn hyperbolic(op: UnaryOp, z @ [x, y]: Complex) -> Found {
    let ([sinh, cosh], [sin, cos]) = ([UnaryOp::Sinh, UnaryOp::Cosh].map(|op| x.unary(op)), sin_and_cos(y));
    let result = match op {
        UnaryOp::Sinh => [sinh * cos, cosh * sin],
        UnaryOp::Cosh => [cosh * cos, sinh * sin],
        _ => [sinh * cosh, sin * cos].map(|part| part / sinh.fma(sinh, cos * cos)),
    };
    (result, is_within_reach(z))
}
