//! Derivatives of the formulas that other producers write for `sigmoid` and `softplus`.
//!
//! An exported module has lost the producer's own rules for these. Applied op by op, the chain rule would multiply an
//! `exp` that has overflowed by a factor that has vanished, or add up the kinks of `max` and `abs` to the wrong slope.

use super::*;
use crate::ir::UnaryOp::{Abs, Exp, Logistic, Neg};

/// The tangent of `log(1 + exp(u))`, if `power` is `exp(u)`.
pub(super) fn softplus_tangent(cx: &mut Forward, power: Value) -> Option<Value> {
    let u = exponent(cx.source, power)?;
    let Some(gap) = operand_of(cx.source, Neg, u).and_then(|size| operand_of(cx.source, Abs, size)) else {
        let values = cx.earlier(u)?;
        return Some(formula(cx.b, values, |[u, du]| du * u.apply(Logistic)));
    };
    let values = cx.earlier(gap).filter(|_| cx.source.ty(gap) == cx.source.ty(u))?;
    // In softplus this term is added to a `max` that splits a tie evenly, so at a gap of 0 its slope must be 0. The two
    // one-sided formulas agree in their next derivative, which using `sign` here would lose.
    Some(formula(cx.b, values, |[gap, t]| {
        let slope = gap.apply(Logistic).unless(gap.is(Direction::Ge, 0.0), -(-gap).apply(Logistic));
        t * (slope + gap.constant(0.0).unless(gap.equals(0.0), 0.5))
    }))
}

/// The tangent of `log(sum)`, if `sum` is `1 + exp(u)`.
pub(super) fn log_sum_tangent(cx: &mut Forward, sum: Value) -> Option<Value> {
    let add = cx.source.definition(sum).filter(|inst| inst.op == Op::Binary(BinaryOp::Add))?;
    let one = add.operands.iter().position(|&operand| is_one(cx.source, operand))?;
    let values = cx.earlier(exponent(cx.source, add.operands[1 - one])?)?;
    Some(formula(cx.b, values, |[u, du]| du * u.apply(Logistic)))
}

fn exponent(body: &Body, power: Value) -> Option<Value> {
    operand_of(body, Exp, power).filter(|&u| body.tensor(u).dtype.is_float())
}

fn operand_of(body: &Body, op: UnaryOp, value: Value) -> Option<Value> {
    Some(body.operands_of(value, Op::Unary(op))?[0])
}

fn is_one(body: &Body, mut value: Value) -> bool {
    let keeps_one = |op: &Op| matches!(op, Op::BroadcastInDim { .. } | Op::Reshape { .. } | Op::Convert(_));
    while let Some(inst) = body.definition(value).filter(|inst| keeps_one(&inst.op)) {
        value = inst.operands[0];
    }
    body.is_full_of(value, 1.0)
}
