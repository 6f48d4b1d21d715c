//! Rules for ops that work element by element. Complex cotangents follow JAX's convention, without conjugation.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, PI};

use super::super::batch::vectorized;
use super::exponential::{log_sum_tangent, softplus_tangent};
use super::*;
use crate::ir::BinaryOp::{self, And, Max, Min, Polygamma, Pow, Zeta};
use crate::ir::UnaryOp::{self, *};
use crate::passes::term::{Term, formula};

/// Gives every operand the result's shape, except an unmapped scalar of `select` or `clamp`.
fn batch_elementwise(cx: &mut Batch) -> Result<Values> {
    let shape = prefixed(cx.size, cx.source.shape(cx.inst.result()));
    let count = cx.inst.operands.len();
    let operand = |input: usize| match (cx.mapped[input], cx.b.shape(cx.x[input]).len()) {
        (false, 0) if shape.len() > 1 => cx.x[input],
        (true, 1) => cx.b.broadcast(cx.x[input], &shape, &[0]),
        _ => cx.input(input),
    };
    let operands: Values = (0..count).map(operand).collect();
    result(cx.b.emit(cx.inst.op.clone(), &operands))
}

impl Rules for UnaryOp {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let (values, is_complex) =
            ([cx.x[0], cx.result(), cx.tangent(0)], cx.b.tensor(cx.x[0]).dtype.is_complex());
        let rule: for<'a> fn([Term<'a>; 3]) -> Term<'a> = match self {
            Neg | Real | Imag | Conj => return cx.linear_in(0..1),
            Log if let Some(t) = log_sum_tangent(cx, cx.inst.operands[0]) => return tangent(t),
            Log1p if let Some(t) = softplus_tangent(cx, cx.inst.operands[0]) => return tangent(t),
            Abs if is_complex => |[x, y, t]| {
                let radius = y.unless(y.equals(0.0), 1.0);
                (t * (x.apply(Real) / radius).with(BinaryOp::Complex, -x.apply(Imag) / radius)).apply(Real)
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
            Tan if is_complex => |[x, _, t]| {
                t * (4.0 * logistic_slope(2.0 * (-x.apply(Imag)).with(BinaryOp::Complex, x.apply(Real))))
            },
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

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, is_complex) = (cx.cotangent(), cx.ty(0).dtype.is_complex());
        match self {
            Neg | Conj => cx.add(0, |b| b.unary(*self, t)),
            Real => cx.add(0, |_| t),
            Imag if is_complex => {
                cx.add(0, |b| formula(b, [t], |[t]| t.constant(0.0).with(BinaryOp::Complex, -t)))
            }
            Imag => {}
            _ => return Err(cx.not_linear()),
        }
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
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

impl Rules for BinaryOp {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let (x, y, z) = (cx.x[0], cx.x[1], cx.result());
        if *self == Self::Complex || (*self == Self::Sub && cx.dx.iter().all(Option::is_some)) {
            return cx.linear_in(0..2);
        }
        cx.sum(|cx, side, t| {
            let rule: for<'a> fn([Term<'a>; 4]) -> Term<'a> = match (self, side) {
                (Self::Add, _) | (Self::Sub | Self::Rem | Self::NextAfter, 0) => return Ok(t),
                (Self::Sub, _) => |[.., t]| -t,
                (Self::NextAfter, _) => |[.., t]| t.constant(0.0),
                (Self::Mul, 0) => |[_, y, _, t]| t * y,
                (Self::Mul, _) => |[x, _, _, t]| x * t,
                (Self::Div, 0) => |[_, y, _, t]| t / y,
                (Self::Div, _) if let Some(relative) = log_sum_tangent(cx, cx.inst.operands[1]) => {
                    return Ok(formula(cx.b, [z, relative], |[z, t]| t * -z));
                }
                (Self::Div, _) => |[_, y, z, t]| t * -(z / y),
                (Self::Rem, _) if cx.b.tensor(x).dtype.is_float() => {
                    |[x, y, z, t]| t * ((z - x) / y).apply(RoundEven)
                }
                (Self::Atan2, 0) => |[x, y, _, t]| t * angle_slope(y, x),
                (Self::Atan2, _) => |[x, y, _, t]| t * -angle_slope(x, y),
                (Max | Min, 0) => |[x, y, z, t]| t * share(x, y, z),
                (Max | Min, _) => |[x, y, z, t]| t * share(y, x, z),
                (Pow, 0) => |[x, y, _, t]| {
                    t * (y * x.unless(x.equals(0.0).with(And, y.equals(0.0)), 1.0).with(Pow, y - 1.0))
                },
                (Pow, _) => |[x, _, z, t]| t * (z * x.unless(x.equals(0.0), 1.0).apply(Log)),
                (Polygamma, 1) => |[n, x, _, t]| t * (n + 1.0).with(Polygamma, x),
                (Zeta, 1) => |[s, q, _, t]| t * (-s * (s + 1.0).with(Zeta, q)),
                (Polygamma | Zeta | Self::Rem, _) => return Err(cx.no_rule(&format!(" in operand {side}"))),
                (Self::Complex | And | Self::Or | Self::Xor, _)
                | (Self::ShiftLeft | Self::ShiftRightArithmetic | Self::ShiftRightLogical, _) => {
                    unreachable!()
                }
            };
            Ok(formula(cx.b, [x, y, z, t], rule))
        })
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let t = cx.cotangent();
        match self {
            Self::Add => (0..2).for_each(|side| cx.add(side, |_| t)),
            Self::Sub => {
                cx.add(0, |_| t);
                cx.add(1, |b| b.unary(Neg, t));
            }
            Self::Complex => {
                cx.add(0, |b| b.unary(Real, t));
                cx.add(1, |b| formula(b, [t], |[t]| -t.apply(Imag)));
            }
            Self::Mul | Self::Div => {
                let side = usize::from(*self == Self::Mul && cx.known[0].is_some());
                let other = cx.constant(1 - side)?;
                cx.add(side, |b| b.binary(*self, t, other));
            }
            _ => return Err(cx.not_linear()),
        }
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
}

/// The share of `extreme`, the maximum or minimum of `x` and `other`, that is due to `x`. A tie is split evenly.
fn share<'a>(x: Term<'a>, other: Term<'a>, extreme: Term<'a>) -> Term<'a> {
    x.constant(0.0).unless(x.equals(extreme), x.constant(1.0).unless(other.equals(extreme), 0.5))
}

pub(super) struct Select;

impl Rules for Select {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(1..3)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (predicate, t) = (cx.constant(0)?, cx.cotangent());
        let zeros = cx.b.full_like(t, 0.0);
        cx.add(1, |b| b.select(predicate, t, zeros));
        cx.add(2, |b| b.select(predicate, zeros, t));
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
}

pub(super) struct Clamp;

impl Rules for Clamp {
    /// As in JAX, an operand that is exactly at a bound contributes no derivative.
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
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
                t.constant(0.0).unless(decides, t)
            }))
        })
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
}

pub(super) struct Fma;

impl Rules for Fma {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.sum(|cx, input, t| Ok(if input == 2 { t } else { cx.b.binary(BinaryOp::Mul, t, cx.x[1 - input]) }))
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
}

/// `convert` and `reduce_precision`, which count as the identity.
pub(super) struct Rounding;

impl Rules for Rounding {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, op) = (cx.cotangent(), &cx.inst.op);
        cx.add(0, |b| if matches!(op, Op::Convert(_)) { t } else { b.emit(op.clone(), &[t]) });
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        batch_elementwise(cx)
    }
}

/// `compare` and `bitcast_convert`, whose derivative is zero.
pub(super) struct Discrete;

impl Rules for Discrete {
    fn jvp(&self, _: &mut Forward) -> Result<Tangents> {
        Ok(Tangents::new())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(cx.inst.op.clone())
    }
}

pub(super) struct Map;

impl Rules for Map {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let (inst, count) = (cx.inst, cx.inst.operands.len());
        cx.through(|b, inputs| vectorized(b, &inst.regions[0], &inputs[..count], &inputs[count..]))
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::Map { dimensions: (0..=cx.source.shape(cx.inst.result()).len()).collect() })
    }
}
