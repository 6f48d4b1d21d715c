//! The inverse and hyperbolic functions of complex numbers, by their textbook forms.

use std::f64::consts::FRAC_PI_2;

use crate::ir::UnaryOp::*;
use crate::ir::*;
use crate::passes::term::Term;

pub(super) fn unary(op: UnaryOp, z: Term) -> Term {
    match op {
        Acos => FRAC_PI_2 - unary(Asin, z),
        Asin => -times_i(unary(Asinh, times_i(z))),
        Atan => -times_i(atanh(times_i(z))),
        Acosh => (z + (z + 1.0).apply(Sqrt) * (z - 1.0).apply(Sqrt)).apply(Log),
        Asinh => {
            let is_left = z.apply(Real).is(Direction::Lt, 0.0);
            let right = asinh(z.unless(is_left, -z));
            right.unless(is_left, -right)
        }
        Atanh => atanh(z),
        Cosh => (z.apply(Exp) + (-z).apply(Exp)) * 0.5,
        Sinh => (z.apply(Expm1) - (-z).apply(Expm1)) * 0.5,
        Conj => z.apply(Real).with(BinaryOp::Complex, -z.apply(Imag)),
        _ => unreachable!("{} does not take complex numbers", op.name()),
    }
}

fn times_i(z: Term) -> Term {
    (-z.apply(Imag)).with(BinaryOp::Complex, z.apply(Real))
}

/// The real part of `x` must not be negative.
fn asinh(x: Term) -> Term {
    (x + x * x / (1.0 + (1.0 + x * x).apply(Sqrt))).apply(Log1p)
}

fn atanh(x: Term) -> Term {
    (x.apply(Log1p) - (-x).apply(Log1p)) * 0.5
}
