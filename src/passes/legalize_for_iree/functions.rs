//! The elementary functions that IREE lacks, or gets wrong at zeros and infinities.

use crate::ir::UnaryOp::{Abs, Cbrt, Exp, Expm1, IsFinite, Log, Log1p, Sign};
use crate::ir::*;
use crate::passes::term::{Term, formula};
use tracelo_runtime::reference::special::Arithmetic as _;

pub(super) fn in_f64(b: &mut Builder, op: UnaryOp, x: Value) -> Option<Value> {
    match op {
        Cbrt => Some(formula(b, [x], |[x]| cube_root(x))),
        Log1p => Some(formula(b, [x], |[x]| log_plus_one(x))),
        Expm1 => Some(formula(b, [x], |[x]| exponential_minus_one(x))),
        _ => None,
    }
}

/// IREE's `atan2` of `f32` is a polynomial in `y / x`, so zeros and infinities are replaced by a point in the same direction.
pub(super) fn angle(b: &mut Builder, y: Value, x: Value) -> Value {
    formula(b, [y, x], |[y, x]| {
        let (height, unit) = (y.apply(Abs), x.constant(1.0).copysign(x));
        let (is_far, is_high) = (x.apply(Abs).equals(f64::INFINITY), height.equals(f64::INFINITY));
        let is_corner = is_far & is_high;
        let is_level = (height.equals(0.0).with(BinaryOp::Or, is_far & height.apply(IsFinite))) & x.equals(x);
        let above = height.unless(is_corner, 1.0).with(BinaryOp::Atan2, x.unless(is_corner, unit));
        above.unless(is_level, (1.0 - unit) * std::f64::consts::FRAC_PI_2).copysign(y)
    })
}

/// A third is not a float, so the power is off by up to a hundred ulps, which one step of Newton's method removes.
fn cube_root(x: Term) -> Term {
    let rough = x.apply(Sign) * x.apply(Abs).with(BinaryOp::Pow, 1.0 / 3.0);
    let refined = rough + (x / (rough * rough) - rough) / 3.0;
    refined.unless(x.equals(0.0), x).unless(!x.apply(IsFinite), x)
}

/// IREE computes `log(1 + x)`, which loses a small `x`. In Kahan's formula, the quotient corrects for the rounding of the sum.
fn log_plus_one(x: Term) -> Term {
    let sum = 1.0 + x;
    let corrected = sum.apply(Log) * (x / (sum - 1.0));
    corrected.unless(sum.equals(1.0), x).unless(x.equals(f64::INFINITY), x)
}

/// Likewise, the quotient corrects for the rounding of the power. Away from zero, nothing cancels.
fn exponential_minus_one(x: Term) -> Term {
    let power = x.apply(Exp);
    let plain = power - 1.0;
    let corrected = (plain * (x / power.apply(Log))).unless(power.equals(1.0), x);
    plain.unless(x.apply(Abs).is(Direction::Lt, 1.0), corrected)
}
