//! Functions of complex numbers, in `f64`. The formulas here hold for arguments of moderate size. A vector that has any
//! other also calls the runtime's scalar functions, which handle every infinity and the ends of the branch cuts.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E};

use super::formula::Term;
use super::kernel::{Cast, Opcode, Scalar};
use super::math::{LARGEST_ANGLE, exact_product, exact_sum, log_plus, sin_or_cos_of_moderate};
use super::writer::{Reg, Writer};
use crate::ir::{BinaryOp, UnaryOp};
use tracelo_runtime::reference::ScalarFunction;
use tracelo_runtime::reference::special::Arithmetic;

/// The squares of magnitudes from `TINY` to `HUGE` neither vanish nor overflow.
const TINY: f64 = 1e-140;
const HUGE: f64 = 1e140;
/// Up to here the exponential is finite.
const LARGEST_EXPONENT: f64 = 700.0;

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
        let Some((near, is_wrong)) = found else { return self.call(function, x) };
        let any_wrong = self.any(is_wrong);
        self.rarely(any_wrong, &near, |writer| {
            let far = writer.call(function, x);
            near.iter().zip(far).map(|(&near, far)| writer.select(is_wrong, far, near)).collect()
        })
    }

    /// Evaluates a function lane by lane.
    fn call(&mut self, function: ScalarFunction, arguments: &[Reg]) -> Vec<Reg> {
        let lanes = arguments.iter().map(|argument| argument.ty.lanes).max().expect("an argument");
        let slots = self.stack(8 * lanes * arguments.len());
        let mut addresses = Vec::new();
        for (position, &argument) in arguments.iter().enumerate() {
            let (wide, offset) =
                (self.cast(Cast::FpExt, argument, Scalar::F64), self.int((position * lanes) as i64));
            let (wide, address) = (self.splat(wide, lanes), self.address(slots, offset, Scalar::F64));
            self.store(wide, address, None);
            addresses.push(address);
        }
        let (entry, code, count) = (self.scalar_entry(), self.int(function.code()), self.int(lanes as i64));
        self.effect(Opcode::Call, &[entry, code, slots, count]);
        let read = |&address: &Reg| {
            let result = self.load(Scalar::F64.times(lanes), address, None, false);
            self.cast(Cast::FpTrunc, result, arguments[0].ty.scalar)
        };
        addresses[..2].iter().map(read).collect()
    }
}

fn of_moderate<'a>(function: ScalarFunction, inputs: &[Complex<'a>], is_single: bool) -> Option<Found<'a>> {
    match function {
        ScalarFunction::ComplexUnary(op) => unary(op, inputs[0], is_single),
        ScalarFunction::ComplexBinary(BinaryOp::Div) => Some(divide(inputs[0], inputs[1], is_single)),
        ScalarFunction::ComplexBinary(BinaryOp::Pow) => Some(pow(inputs[0], inputs[1], is_single)),
        ScalarFunction::ComplexBinary(BinaryOp::Atan2) => Some(atan2(inputs[0], inputs[1])),
        _ => None,
    }
}

fn unary<'a>(op: UnaryOp, z @ [x, y]: Complex<'a>, is_single: bool) -> Option<Found<'a>> {
    use UnaryOp::*;
    // Zeros and tiny numbers are common, in padding and in the tails of a wave packet, so the simplest functions take them
    // too. `w` is `z` scaled up where that is tiny, which no `f32` is.
    let (size, boost) = (x.abs() + y.abs(), 2f64.powi(700));
    let if_tiny =
        |usual: Term<'a>, tiny: Term<'a>| if is_single { usual } else { usual.unless(size.le(TINY), tiny) };
    let scaled = |part: Term<'a>, factor: f64| if_tiny(part, part * factor);
    let (w, is_not_huge) = (z.map(|part| scaled(part, boost)), size.lt(HUGE));
    Some(match op {
        Abs => ([scaled(length(w), 1.0 / boost), x.constant(0.0)], is_not_huge),
        Sign => (w.map(|part| (part / length(w)).unless(is_zero(z), part)), is_not_huge),
        Exp => exp(z),
        Exp2 => (polar(x.unary(Exp2), y * LN_2), is_within_reach(z)),
        Expm1 => (expm1(z, is_single), is_within_reach(z)),
        Logistic => {
            let (is_left, one) = (x.lt(0.0), [x.constant(1.0), x.constant(0.0)]);
            let (small, is_finite) = exp(z.map(|part| (-part).unless(is_left, part)));
            let above = [0, 1].map(|part| one[part].unless(is_left, small[part]));
            let (quotient, is_right) = divide(above, [small[0] + 1.0, small[1]], false);
            (quotient, is_right & is_finite & x.abs().lt(LARGEST_EXPONENT))
        }
        Log => {
            let [re, im] = log(w);
            ([if_tiny(re, re - boost.ln()).unless(is_zero(z), f64::NEG_INFINITY), im], is_not_huge)
        }
        Log2 => {
            let [re, im] = log(z).map(|part| part * LOG2_E);
            ([re.unless(y.equals(0.0), x.abs().unary(Log2)), im], is_moderate(z))
        }
        Log1p => (log1p(z, is_single), is_moderate([x + 1.0, y]) & (is_moderate(z) | is_zero(z))),
        Sqrt => (sqrt(w).map(|part| scaled(part, 1.0 / boost.sqrt())), is_not_huge),
        Rsqrt => ([sqrt(z)[0] / length(z), -sqrt(z)[1] / length(z)], is_moderate(z)),
        Cbrt => (polar(length(z).unary(Cbrt), y.binary(BinaryOp::Atan2, x) / 3.0), is_moderate(z)),
        Sinh | Cosh | Tanh => hyperbolic(op, z),
        Cos => hyperbolic(Cosh, [-y, x]),
        Asin | Acos | Acosh => (inverse_sine(op, z), has_moderate_parts(z)),
        Atanh => (atanh(z, is_single), has_moderate_parts(z)),
        // Each of these is `-i f(iz)` of its twin.
        Sin | Tan | Asinh | Atan => {
            let twins = [(Sin, Sinh), (Tan, Tanh), (Asinh, Asin), (Atan, Atanh)];
            let ([re, im], is_right) = unary(twins.iter().find(|pair| pair.0 == op)?.1, [-y, x], is_single)?;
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

fn has_moderate_parts(z: Complex) -> Term {
    let [re, im] = z.map(|part| (part.abs().gt(TINY) & part.abs().lt(HUGE)) | part.equals(0.0));
    re & im
}

fn is_zero([x, y]: Complex) -> Term {
    x.equals(0.0) & y.equals(0.0)
}

fn is_within_reach([x, y]: Complex) -> Term {
    x.lt(LARGEST_EXPONENT) & y.abs().lt(LARGEST_ANGLE)
}

fn length([x, y]: Complex) -> Term {
    x.fma(x, y * y).sqrt()
}

fn polar<'a>(radius: Term<'a>, angle: Term<'a>) -> Complex<'a> {
    let [sin, cos] = sin_and_cos(angle);
    [cos * radius, sin * radius]
}

fn sqrt(z @ [x, y]: Complex) -> Complex {
    let large = ((x.abs() + length(z)) * 0.5).sqrt();
    let (small, is_left) = ((y.abs() / (large * 2.0)).unless(is_zero(z), 0.0), x.lt(0.0));
    [large.unless(is_left, small), small.unless(is_left, large).copysign(y)]
}

/// Products of `f32` are exact in `f64`. Those of `f64` are not, so they take Smith's formula, as the interpreter does.
fn divide<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>, is_single: bool) -> Found<'a> {
    let [above, below] = [a.abs() + b.abs(), c.abs() + d.abs()];
    // Beyond these sizes the interpreter scales its operands.
    let is_unscaled = |size: Term<'a>| (size.gt(2e-290) & size.lt(1e307)) | size.equals(0.0);
    let is_right = is_unscaled(above) & is_unscaled(below);
    // A masked quotient often divides by zero, which gives each part divided by the real zero.
    let by_zero = below.equals(0.0);
    let unless_by_zero = |[re, im]: Complex<'a>| [re.unless(by_zero, a), im.unless(by_zero, b)];
    if is_single {
        let reciprocal = 1.0 / c.fma(c, d * d).unless(by_zero, c);
        let parts = unless_by_zero([a.fma(c, b * d), b.fma(c, -(a * d))]);
        return (parts.map(|part| part * reciprocal), is_right);
    }
    let is_steep = c.abs().lt(d.abs());
    let (long, short) = (c.unless(is_steep, d), d.unless(is_steep, c));
    let ratio = short / long;
    let parts =
        [(a + b * ratio).unless(is_steep, a * ratio + b), (b - a * ratio).unless(is_steep, b * ratio - a)];
    let divisor = (long + short * ratio).unless(by_zero, c);
    (unless_by_zero(parts).map(|part| part / divisor), is_right)
}

fn exp(z @ [x, y]: Complex) -> Found {
    (polar(x.unary(UnaryOp::Exp), y), is_within_reach(z))
}

fn expm1([x, y]: Complex, is_single: bool) -> Complex {
    let [half_sin, half_cos] = sin_and_cos(y * 0.5);
    let versine = half_sin * half_sin * 2.0;
    // The formulas for twice an angle cancel, which only `f32` has room for.
    let [sin, cos] = if is_single { [half_sin * half_cos * 2.0, 1.0 - versine] } else { sin_and_cos(y) };
    [x.unary(UnaryOp::Expm1).fma(cos, -versine), sin * x.unary(UnaryOp::Exp)]
}

/// Near the unit circle, the real part is all in the rounding errors of the squares.
fn log([x, y]: Complex) -> Complex {
    let ([p, p_lost], [q, q_lost]) = (exact_product(x, x), exact_product(y, y));
    let [sum, lost] = exact_sum(p, q);
    [(sum.unary(UnaryOp::Log) + (lost + (p_lost + q_lost)) / sum) * 0.5, y.binary(BinaryOp::Atan2, x)]
}

/// Returns `start + x² + y²`, accurate however much of it cancels. The squares of `f32` are exact.
fn plus_norm_squared<'a>(start: Term<'a>, [x, y]: Complex<'a>, is_single: bool) -> Term<'a> {
    let ([p, p_lost], [q, q_lost]) = (exact_product(x, x), exact_product(y, y));
    if is_single {
        return (start + p.at_least(q)) + p.at_most(q);
    }
    // Each sweep moves the sum to the last term, and leaves its exact rounding errors in the others.
    let mut terms = [p_lost, q_lost, start, p, q];
    for last in (0..2).flat_map(|_| 1..5) {
        [terms[last], terms[last - 1]] = exact_sum(terms[last - 1], terms[last]);
    }
    terms[1..].iter().fold(terms[0], |sum, &term| sum + term)
}

fn log1p(z @ [x, y]: Complex, is_single: bool) -> Complex {
    // The square of the length is `1 + excess`. Where that is small, it is better computed directly.
    let (excess, direct) = (plus_norm_squared(x + x, z, is_single), (x + 1.0).fma(x + 1.0, y * y));
    let square = (excess + 1.0).unless(direct.lt(0.5), direct);
    let lost = (excess - (square - 1.0)).unless(direct.lt(0.5), 0.0);
    [log_plus(square, Some(lost / square)) * 0.5, y.binary(BinaryOp::Atan2, x + 1.0)]
}

fn pow<'a>(z: Complex<'a>, [c, d]: Complex<'a>, is_single: bool) -> Found<'a> {
    let [log_radius, angle] = log(z);
    let phase = c * angle + d * log_radius + 0.0;
    // The exponential magnifies the logarithm's rounding, which only `f32` has room for.
    if is_single {
        let (power, is_right) = exp([log_radius * c - angle * d, phase]);
        return (power, is_right & is_moderate(z));
    }
    let radius = length(z).binary(BinaryOp::Pow, c) * (-d * angle).unary(UnaryOp::Exp);
    let is_normal = radius.ge(f64::MIN_POSITIVE) & radius.lt(f64::INFINITY);
    (polar(radius, phase), is_moderate(z) & is_normal & phase.abs().lt(LARGEST_ANGLE))
}

/// Returns `-i log((x + iy) / √(x² + y²))`.
fn atan2<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>) -> Found<'a> {
    let squares = [(c * c - d * d) + (a * a - b * b), (c * d + a * b) * 2.0];
    let (unit, is_right) = divide([c - b, d + a], sqrt(squares), false);
    let [re, im] = log(unit);
    ([im, -re], is_right & is_moderate(squares) & is_moderate(unit))
}

/// Computes `asin`, `acos` or `acosh` by Kahan's formulas, as the interpreter does.
fn inverse_sine(op: UnaryOp, [x, y]: Complex) -> Complex {
    let ([a, b], [c, d]) = (sqrt([1.0 - x, -y]), sqrt([x + 1.0, y]));
    let height = (a * d - b * c).unary(UnaryOp::Asinh);
    if op == UnaryOp::Asin {
        return [x.binary(BinaryOp::Atan2, a * c - b * d), height];
    }
    let angle = (a.binary(BinaryOp::Atan2, c) * 2.0).unless(x.equals(0.0), FRAC_PI_2);
    if op == UnaryOp::Acos { [angle, -height] } else { [height.abs(), angle.copysign(y)] }
}

fn atanh(z @ [x, y]: Complex, is_single: bool) -> Complex {
    let (gap, excess) = (1.0 - x.abs(), plus_norm_squared(x.constant(-1.0), z, is_single));
    let real = (x.abs() * 4.0 / y.fma(y, gap * gap)).unary(UnaryOp::Log1p) * 0.25;
    [real.copysign(x), (y + y).binary(BinaryOp::Atan2, 0.0 - excess) * 0.5]
}

fn hyperbolic(op: UnaryOp, [x, y]: Complex) -> Found {
    let ([sinh, cosh], [sin, cos]) = ([UnaryOp::Sinh, UnaryOp::Cosh].map(|op| x.unary(op)), sin_and_cos(y));
    let result = match op {
        UnaryOp::Sinh => [sinh * cos, cosh * sin],
        UnaryOp::Cosh => [cosh * cos, sinh * sin],
        _ => [sinh * cosh, sin * cos].map(|part| part / sinh.fma(sinh, cos * cos)),
    };
    // The square of the hyperbolic sine must be finite too.
    (result, is_within_reach([x.abs() * 2.0, y]))
}
