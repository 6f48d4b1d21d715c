//! Rules for ops that work element by element. Complex cotangents follow JAX's convention, without conjugation.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, PI};

use super::exponential::{log_sum_tangent, softplus_tangent};
use super::*;
use crate::ir::BinaryOp::*;
use crate::ir::UnaryOp::*;

/// Gives every operand the result's shape, except an unmapped scalar of `select` or `clamp`.
pub(super) fn batch(cx: &mut Batch) -> Result<Values> {
    let shape = prefixed(cx.size, cx.source.shape(cx.inst.result()));
    let count = cx.inst.operands.len();
    let operand = |input: usize| match (cx.mapped[input], cx.b.shape(cx.x[input]).len()) {
        (false, 0) if shape.len() > 1 => cx.x[input],
        (true, 1) => cx.b.broadcast(cx.x[input], &shape, &[0]),
        _ => cx.input(input),
    };
    let operands: Values = (0..count).map(operand).collect();
    Ok(cx.b.emit(cx.inst.op.clone(), &operands).into())
}

pub(super) fn unary_jvp(cx: &mut Forward, op: UnaryOp) -> Result<Tangents> {
    let (values, is_complex) =
        ([cx.x[0], cx.result(), cx.tangent(0)], cx.b.tensor(cx.x[0]).dtype.is_complex());
    let rule: for<'a> fn([Term<'a>; 3]) -> Term<'a> = match op {
        Neg | Real | Imag | Conj => return cx.linear_in(0..1),
        Log if let Some(t) = log_sum_tangent(cx, cx.inst.operands[0]) => return tangent(t),
        Log1p if let Some(t) = softplus_tangent(cx, cx.inst.operands[0]) => return tangent(t),
        Abs if is_complex => |[x, y, t]| {
            let radius = y.unless(y.equals(0.0), 1.0);
            (t * (x.apply(Real) / radius).with(Complex, -x.apply(Imag) / radius)).apply(Real)
        },
        Abs => |[x, _, t]| (-t).unless(x.is(Direction::Ge, 0.0), t),
        Sign if is_complex => |[x, y, t]| {
            let radius = x.apply(Abs).like(x);
            (t - y * (t * y.apply(Conj)).apply(Real).like(x)) / radius.unless(radius.equals(0.0), 1.0)
        },
        Cbrt => |[_, y, t]| t / (3.0 * y * y),
        Cos => |[x, _, t]| t * -x.apply(Sin),
        Exp => |[_, y, t]| t * y,
        Exp2 => |[_, y, t]| t * (y * LN_2),
        Expm1 => |[x, _, t]| t * x.apply(Exp),
        Log => |[x, _, t]| t / x,
        Log1p => |[x, _, t]| t / (x + 1.0),
        Log2 => |[x, _, t]| t * (LOG2_E / x),
        Logistic => |[x, _, t]| t * logistic_slope(x),
        Rsqrt => |[x, y, t]| t * (-0.5 * (y / x)),
        Sin => |[x, _, t]| t * x.apply(Cos),
        Sqrt => |[_, y, t]| t * (0.5 / y),
        Tan if is_complex => {
            |[x, _, t]| t * (4.0 * logistic_slope(2.0 * (-x.apply(Imag)).with(Complex, x.apply(Real))))
        }
        Tan => |[_, y, t]| t * (1.0 + y * y),
        Tanh => |[x, _, t]| t * (4.0 * logistic_slope(2.0 * x)),
        Acos => |[x, _, t]| t * -((1.0 - x).apply(Rsqrt) * (1.0 + x).apply(Rsqrt)),
        Acosh => |[x, _, t]| t * ((x - 1.0).apply(Rsqrt) * (x + 1.0).apply(Rsqrt)),
        Asin => |[x, _, t]| t * ((1.0 - x).apply(Rsqrt) * (1.0 + x).apply(Rsqrt)),
        Asinh => |[x, _, t]| {
            let scale = x.apply(Abs).scale(1.0).like(x);
            t * (norm_squared(x.constant(1.0), x, scale).apply(Rsqrt) / scale)
        },
        Atan => |[x, _, t]| t * angle_slope(x.constant(1.0), x),
        Atanh => |[x, _, t]| t / ((1.0 + x) * (1.0 - x)),
        BesselI1e => |[x, y, t]| {
            let at_zero = x.equals(0.0);
            t * (scaled_i0(x) - y * (x.apply(Sign) + 1.0 / x.unless(at_zero, 1.0))).unless(at_zero, 0.5)
        },
        Cosh => |[x, _, t]| t * x.apply(Sinh),
        Digamma => |[x, _, t]| t * x.constant(1.0).with(Polygamma, x),
        Erf => |[x, _, t]| t * (FRAC_2_SQRT_PI * (-(x * x)).apply(Exp)),
        Erfc => |[x, _, t]| t * (-FRAC_2_SQRT_PI * (-(x * x)).apply(Exp)),
        ErfInv => |[_, y, t]| t * ((y * y).apply(Exp) / FRAC_2_SQRT_PI),
        Lgamma => |[x, _, t]| t * x.apply(Digamma),
        Sinh => |[x, _, t]| t * x.apply(Cosh),
        Square => |[x, _, t]| t * (2.0 * x),
        Ceil | Floor | RoundAway | RoundEven | Sign => return Ok(Tangents::new()),
        CountLeadingZeros | Not | Popcnt | IsFinite | IsInf | IsNegInf | IsPosInf => {
            return Ok(Tangents::new());
        }
    };
    tangent(formula(cx.b, values, rule))
}

pub(super) fn unary_transpose(cx: &mut Backward, op: UnaryOp) -> Result<()> {
    let (t, is_complex) = (cx.cotangent(), cx.ty(0).dtype.is_complex());
    match op {
        Neg | Conj => cx.add(0, |b| b.unary(op, t)),
        Real => cx.add(0, |_| t),
        Imag if is_complex => cx.add(0, |b| formula(b, [t], |[t]| t.constant(0.0).with(Complex, -t))),
        Imag => {}
        _ => return Err(cx.not_linear()),
    }
    Ok(())
}

/// `σ(x) σ(-x)`, computed from the smaller factor, since the larger one rounds to 1.
fn logistic_slope(x: Term) -> Term {
    let small = (-x).unless(x.apply(Real).is(Direction::Lt, 0.0), x).apply(Logistic);
    small * (1.0 - small)
}

/// `(x² + y²) / scale²`.
fn norm_squared<'a>(x: Term<'a>, y: Term<'a>, scale: Term<'a>) -> Term<'a> {
    let (x, y) = (x / scale, y / scale);
    x * x + y * y
}

/// `x / (x² + y²)`, the derivative of `atan2(y, x)` in `y`.
fn angle_slope<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let scale = x.apply(Abs).with(Max, y.apply(Abs)).scale(0.0).like(x);
    x / scale / norm_squared(x, y, scale) / scale
}

/// Emits `exp(-|x|) I0(x)`, which has no op, as its power series or its asymptotic series.
pub(crate) fn bessel_i0e(b: &mut Builder, x: Value) -> Value {
    formula(b, [x], |[x]| scaled_i0(x))
}

fn scaled_i0(x: Term) -> Term {
    let size = x.apply(Abs);
    let is_large = size.is(Direction::Gt, 15.0);
    let (small, large) = (size.unless(is_large, 1.0), size.constant(15.0).unless(is_large, size));
    fn series(x: Term, terms: u32, ratio: fn(f64) -> f64) -> Term {
        (1..terms).rev().fold(x.constant(1.0), |sum, k| 1.0 + sum * x * ratio(k.into()))
    }
    let near = series(small * small, 32, |k| 0.25 / (k * k)) * (-small).apply(Exp);
    let far =
        series(1.0 / large, 24, |k| (2.0 * k - 1.0).powi(2) / (8.0 * k)) * (2.0 * PI * large).apply(Rsqrt);
    near.unless(is_large, far)
}

pub(super) fn binary_jvp(cx: &mut Forward, op: BinaryOp) -> Result<Tangents> {
    let (x, y, z) = (cx.x[0], cx.x[1], cx.result());
    if op == Complex || (op == Sub && cx.dx.iter().all(Option::is_some)) {
        return cx.linear_in(0..2);
    }
    cx.sum(|cx, side, t| {
        let rule: for<'a> fn([Term<'a>; 4]) -> Term<'a> = match (op, side) {
            (Add, _) | (Sub | Rem | NextAfter, 0) => return Ok(t),
            (Sub, _) => |[.., t]| -t,
            (NextAfter, _) => |[.., t]| t.constant(0.0),
            (Mul, 0) => |[_, y, _, t]| t * y,
            (Mul, _) => |[x, _, _, t]| x * t,
            (Div, 0) => |[_, y, _, t]| t / y,
            (Div, _) if let Some(relative) = log_sum_tangent(cx, cx.inst.operands[1]) => {
                return Ok(formula(cx.b, [z, relative], |[z, t]| t * -z));
            }
            (Div, _) => |[_, y, z, t]| t * -(z / y),
            (Rem, _) if cx.b.tensor(x).dtype.is_float() => |[x, y, z, t]| t * ((z - x) / y).apply(RoundEven),
            (Atan2, 0) => |[x, y, _, t]| t * angle_slope(y, x),
            (Atan2, _) => |[x, y, _, t]| t * -angle_slope(x, y),
            (Max | Min, 0) => |[x, y, z, t]| t * share(x, y, z),
            (Max | Min, _) => |[x, y, z, t]| t * share(y, x, z),
            (Pow, 0) => |[x, y, _, t]| {
                t * (y * x.unless(x.equals(0.0).with(And, y.equals(0.0)), 1.0).with(Pow, y - 1.0))
            },
            (Pow, _) => |[x, _, z, t]| t * (z * x.unless(x.equals(0.0), 1.0).apply(Log)),
            (Polygamma, 1) => |[n, x, _, t]| t * (n + 1.0).with(Polygamma, x),
            (Zeta, 1) => |[s, q, _, t]| t * (-s * (s + 1.0).with(Zeta, q)),
            (Polygamma | Zeta | Rem, _) => return Err(cx.no_rule(&format!(" in operand {side}"))),
            (Complex | And | Or | Xor | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical, _) => {
                unreachable!()
            }
        };
        Ok(formula(cx.b, [x, y, z, t], rule))
    })
}

pub(super) fn binary_transpose(cx: &mut Backward, op: BinaryOp) -> Result<()> {
    let t = cx.cotangent();
    match op {
        Add => (0..2).for_each(|side| cx.add(side, |_| t)),
        Sub => {
            cx.add(0, |_| t);
            cx.add(1, |b| b.unary(Neg, t));
        }
        Complex => {
            cx.add(0, |b| b.unary(Real, t));
            cx.add(1, |b| formula(b, [t], |[t]| -t.apply(Imag)));
        }
        Mul | Div => {
            let side = usize::from(op == Mul && cx.known[0].is_some());
            let other = cx.constant(1 - side)?;
            cx.add(side, |b| b.binary(op, t, other));
        }
        _ => return Err(cx.not_linear()),
    }
    Ok(())
}

/// The share of `extreme`, the maximum or minimum of `x` and `other`, that is due to `x`. A tie is split evenly.
fn share<'a>(x: Term<'a>, other: Term<'a>, extreme: Term<'a>) -> Term<'a> {
    x.constant(0.0).unless(x.equals(extreme), x.constant(1.0).unless(other.equals(extreme), 0.5))
}

pub(super) fn select_transpose(cx: &mut Backward) -> Result<()> {
    let (predicate, t) = (cx.constant(0)?, cx.cotangent());
    let zeros = cx.b.full_like(t, 0.0);
    cx.add(1, |b| b.select(predicate, t, zeros));
    cx.add(2, |b| b.select(predicate, zeros, t));
    Ok(())
}

/// As in JAX, an operand that is exactly at a bound contributes no derivative.
pub(super) fn clamp_jvp(cx: &mut Forward) -> Result<Tangents> {
    let shape = cx.source.shape(cx.inst.result());
    let whole =
        |b: &mut Builder, x: Value| if b.shape(x).is_empty() { b.broadcast(x, shape, &[]) } else { x };
    let [low, x, high] = [0, 1, 2].map(|input| whole(cx.b, cx.x[input]));
    cx.sum(|cx, input, t| {
        let values = [low, x, high, whole(cx.b, t)];
        Ok(formula(cx.b, values, |[low, x, high, t]| {
            let decides = match input {
                0 => x.is(Direction::Lt, low).with(And, low.is(Direction::Lt, high)),
                1 => low.is(Direction::Lt, x).with(And, x.is(Direction::Lt, high)),
                _ => high.is(Direction::Lt, x.with(Max, low)),
            };
            t.only(decides)
        }))
    })
}

pub(super) fn fma_jvp(cx: &mut Forward) -> Result<Tangents> {
    cx.sum(|cx, input, t| Ok(if input == 2 { t } else { cx.b.binary(Mul, t, cx.x[1 - input]) }))
}

pub(super) fn map_jvp(cx: &mut Forward) -> Result<Tangents> {
    let (inst, count) = (cx.inst, cx.inst.operands.len());
    cx.through(|b, inputs| vectorized(b, &inst.regions[0], &inputs[..count], &inputs[count..]))
}
