//! Quotients and remainders, which no CPU has vector instructions for. All of them are exact.

use super::formula::Term;
use super::kernel::{Cast, I32, I64, IntOp, IntTest, Opcode, Scalar};
use super::narrow_floats::format;
use super::writer::{Reg, Writer};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::reference::special::Arithmetic;

/// Added to a smaller whole number, this power of two leaves the number in the low bits of an `f64`.
const SHIFTER: f64 = (1u64 << 52) as f64;

impl Writer {
    /// Dividing by zero gives all ones and leaves the dividend as the remainder; overflow wraps.
    pub fn divide(&mut self, op: BinaryOp, signed: bool, x: Reg, y: Reg) -> Reg {
        let opcode = [IntOp::UDiv, IntOp::SDiv, IntOp::URem, IntOp::SRem]
            [2 * usize::from(op == BinaryOp::Rem) + usize::from(signed)];
        let minus_one = u64::MAX >> (64 - y.ty.scalar.bits());
        if y.known.is_some_and(|divisor| divisor != 0 && divisor != minus_one) {
            return self.arithmetic(Opcode::Int(opcode), x, y);
        }
        // These divisors could trap, and so are replaced by 1.
        let (by_zero, by_minus_one) = (self.icmp(IntTest::Eq, y, 0), self.icmp(IntTest::Eq, y, -1));
        let is_replaced = if signed { self.or(by_zero, by_minus_one) } else { by_zero };
        let divisor = self.select(is_replaced, 1, y);
        self.of_terms([x, divisor, by_zero, by_minus_one], |[x, y, by_zero, by_minus_one]| {
            let result = match (x.reg.ty.lanes.max(y.reg.ty.lanes), op) {
                (1, _) => x.with(|writer, x| writer.arithmetic(Opcode::Int(opcode), x, y.reg)),
                (_, BinaryOp::Rem) => x - vector_quotient(x, y, signed) * y,
                _ => vector_quotient(x, y, signed),
            };
            match op {
                BinaryOp::Rem => result.unless(by_zero, x),
                _ if signed => result.unless(by_minus_one, x.constant(0) - x).unless(by_zero, -1),
                _ => result.unless(by_zero, -1),
            }
        })
    }
}

fn vector_quotient<'a>(x: Term<'a>, y: Term<'a>, signed: bool) -> Term<'a> {
    let own = x.reg.ty.scalar;
    if own == I64 && signed {
        let sign = |it: Term<'a>| it.with(|writer, it| writer.ashr(it, 63));
        let with_sign = |it: Term<'a>, sign: Term<'a>| (it ^ sign) - sign;
        return with_sign(long_quotient(with_sign(x, sign(x)), with_sign(y, sign(y))), sign(x ^ y));
    } else if own == I64 {
        return long_quotient(x, y);
    } else if own == I32 && !signed {
        let [x, y] = [x, y].map(|it| as_float(it.cast(Cast::ZExt, I64)));
        return whole_part(rough_quotient(x, y)).cast(Cast::Trunc, I32);
    }
    let float = if own == I32 { Scalar::F64 } else { Scalar::F32 };
    let [x, y] =
        [x, y].map(|it| it.with(|writer, it| writer.resize(it, I32, signed)).cast(Cast::SiToFp, float));
    rough_quotient(x, y).cast(Cast::FpToSi, I32).cast(Cast::Trunc, own)
}

/// Returns a float with the whole part of the quotient, for whole numbers of at least five bits fewer than the float has.
/// The reciprocal, which a loop can often share, is a little too large, so that an exact quotient never falls short.
fn rough_quotient<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let epsilon = if x.is_single() { f32::EPSILON.into() } else { f64::EPSILON };
    x * ((1.0 + 4.0 * epsilon) / y)
}

/// Converts an integer below 2⁵², for which only the newest CPUs have a vector instruction.
fn as_float(x: Term) -> Term {
    (x | SHIFTER.to_bits() as i64).cast(Cast::Bitcast, Scalar::F64) - SHIFTER
}

/// Rounds a number from 0 to 2⁵² down to an `i64`.
fn whole_part(x: Term) -> Term {
    (x.unary(UnaryOp::Floor) + SHIFTER).bits() - SHIFTER.to_bits() as i64
}

/// Divides `u64`s. Most are small enough for one division of floats.
fn long_quotient<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let small = whole_part(rough_quotient(as_float(x), as_float(y)));
    ((x | y) >> 48).differs(0).then(&[small], || {
        let [x, y] = [x, y].map(Term::anchored);
        let rounded = |it: Term<'a>| as_float(it >> 32) * 2f64.powi(32) + as_float(it & 0xFFFF_FFFF);
        // The reciprocal is a little too small, so no estimate is too large. The first one finds the high bits of the
        // quotient, and the second leaves less than twice the divisor.
        let reciprocal = (1.0 - 2f64.powi(-50)) / rounded(y);
        let high = whole_part(rounded(x) * (reciprocal * 2f64.powi(-16))) << 16;
        let both = high + whole_part(rounded(x - high * y) * reciprocal);
        let is_short = (x - both * y).with(|writer, rest| writer.icmp(IntTest::Uge, rest, y));
        vec![both.unless(is_short, both + 1)]
    })[0]
}

/// The remainder of floats, which has the sign of the dividend.
pub(super) fn remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if x.reg.ty.lanes > 1 {
        return any_remainder(x, y);
    }
    // Scalar code is bound by latency, so a branch that skips the division pays off, as it does for a wrapped phase.
    (!x.abs().lt(y.abs())).then(&[x], || vec![any_remainder(x.anchored(), y)])[0]
}

fn any_remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let format = format(if x.is_single() { DType::F32 } else { DType::F64 });
    let (divisor, reach) = (y.abs(), 2f64.powi(format.mantissa_bits as i32));
    let is_far = |rest: Term<'a>| rest.gt(divisor * reach) & rest.lt(f64::INFINITY) & divisor.gt(0.0);
    let near = is_far(x.abs()).rarely(&[x.abs()], || {
        // Each step divides by the multiple of the divisor that makes the quotient as long as it may be.
        let (divisor, exponent_mask) = (divisor.anchored(), format.encode(f64::INFINITY) as i64);
        let normal = divisor.unless(divisor.lt(format.tiny()), divisor * reach);
        let significand = ((normal.bits() & !exponent_mask) | format.encode(1.0) as i64).bitcast(x);
        x.formula.repeat(&[x.abs()], |state| {
            let scale = (state[0].bits() & exponent_mask).bitcast(x) * (2.0 / reach);
            let rest = state[0].unless(is_far(state[0]), reduced(state[0], significand * scale));
            (is_far(rest), vec![rest])
        })
    })[0];
    reduced(near, divisor).unless(near.lt(divisor), near).copysign(x)
}

/// The remainder of positive numbers whose quotient has fewer bits than a float. Rounding makes that at most one too large.
fn reduced<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let rest = (x / y).unary(UnaryOp::Floor).fma(-y, x);
    rest.unless(rest.lt(0.0), rest + y)
}
