//! StableHLO's elementwise ops on registers, edge cases included. Nothing here can trap.

use super::instructions::Operand;
use super::kernel::{BOOL, Cast, FloatTest, IntTest, Intrinsic, Opcode, Scalar};
use super::math::unary_function;
use super::narrow_floats::format;
use super::writer::{Reg, Writer};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Specials;

/// How a real type sits in a register. Narrow floats are kept as bits, so that moving one never changes it. A type of
/// fewer than 8 bits is an integer of just that width, for which LLVM finds the instructions.
pub(super) fn register_type(dtype: DType) -> Scalar {
    match dtype {
        DType::F32 => Scalar::F32,
        DType::F64 => Scalar::F64,
        _ => Scalar::Int(dtype.bits() as u8),
    }
}

impl Writer {
    pub fn unary(&mut self, op: UnaryOp, dtype: DType, x: Reg) -> Reg {
        if dtype.is_float() {
            let wide = self.for_arithmetic(x, dtype);
            let result = self.float_unary(op, wide);
            return self.narrow(result, dtype);
        }
        match op {
            UnaryOp::Not => self.not(x),
            UnaryOp::Neg => self.negate(x),
            UnaryOp::Abs => {
                let negated = self.negate(x);
                self.intrinsic(Intrinsic::SMax, [x, negated])
            }
            UnaryOp::Sign => self.clamp(x, -1, 1),
            UnaryOp::Popcnt => self.intrinsic(Intrinsic::CtPop, [x]),
            UnaryOp::CountLeadingZeros => self.intrinsic(Intrinsic::Ctlz, [x]),
            _ => unreachable!("{} does not take integers", op.name()),
        }
    }

    fn float_unary(&mut self, op: UnaryOp, x: Reg) -> Reg {
        match op {
            UnaryOp::Abs => self.abs(x),
            UnaryOp::Neg => self.fneg(x),
            UnaryOp::Ceil => self.intrinsic(Intrinsic::Ceil, [x]),
            UnaryOp::Floor => self.intrinsic(Intrinsic::Floor, [x]),
            UnaryOp::RoundAway => self.intrinsic(Intrinsic::Round, [x]),
            UnaryOp::RoundEven => self.intrinsic(Intrinsic::RoundEven, [x]),
            UnaryOp::Sqrt => self.intrinsic(Intrinsic::Sqrt, [x]),
            UnaryOp::Sign => {
                let (one, is_signed) = (1.0.like(self, x.ty.scalar), self.fcmp(FloatTest::One, x, 0.0));
                let unit = self.intrinsic(Intrinsic::CopySign, [one, x]);
                self.select(is_signed, unit, x)
            }
            _ => self.of_terms([x], |[x]| unary_function(op, x)),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, dtype: DType, x: Reg, y: Reg) -> Reg {
        if op == BinaryOp::NextAfter {
            return self.next_after(dtype, x, y);
        } else if dtype.is_float() {
            let [x, y] = [x, y].map(|it| self.for_arithmetic(it, dtype));
            let result = match op {
                BinaryOp::Add => self.fadd(x, y),
                BinaryOp::Sub => self.fsub(x, y),
                BinaryOp::Mul => self.fmul(x, y),
                BinaryOp::Div => self.fdiv(x, y),
                BinaryOp::Max => self.maximum(x, y),
                BinaryOp::Min => self.intrinsic(Intrinsic::Minimum, [x, y]),
                _ => self.binary_function(op, x, y),
            };
            return self.narrow(result, dtype);
        }
        let (signed, width) = (dtype.kind() == Kind::Signed, dtype.bits() as i64);
        match op {
            BinaryOp::Add => self.add(x, y),
            BinaryOp::Sub => self.sub(x, y),
            BinaryOp::Mul => self.mul(x, y),
            BinaryOp::And => self.and(x, y),
            BinaryOp::Or => self.or(x, y),
            BinaryOp::Xor => self.xor(x, y),
            BinaryOp::Max => self.intrinsic(if signed { Intrinsic::SMax } else { Intrinsic::UMax }, [x, y]),
            BinaryOp::Min => self.intrinsic(if signed { Intrinsic::SMin } else { Intrinsic::UMin }, [x, y]),
            BinaryOp::Div | BinaryOp::Rem => self.divide(op, signed, x, y),
            BinaryOp::Pow => self.integer_power(signed, x, y),
            BinaryOp::ShiftRightArithmetic => {
                let amount = self.intrinsic_with(Intrinsic::UMin, y, width - 1);
                self.ashr(x, amount)
            }
            BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical => {
                let shifted = if op == BinaryOp::ShiftLeft { self.shl(x, y) } else { self.lshr(x, y) };
                if y.known.is_some_and(|amount| amount < width as u64) {
                    return shifted;
                }
                let oversized = self.icmp(IntTest::Uge, y, width);
                self.select(oversized, 0, shifted)
            }
            _ => unreachable!("{} does not take integers", op.name()),
        }
    }

    /// Takes the maximum in half the instructions that LLVM needs on x86 when it knows neither operand. Selecting in
    /// both orders gives the same bits unless one operand is NaN or both are zero. Then the union of the bits is right,
    /// with the sign set only if both have it.
    fn maximum(&mut self, x: Reg, y: Reg) -> Reg {
        if x.known.or(y.known).is_some() {
            return self.intrinsic(Intrinsic::Maximum, [x, y]);
        }
        self.of_terms([x, y], |[x, y]| {
            let [first, second] = [(x, y), (y, x)].map(|(a, b)| b.unless(a.gt(b), a).bits());
            let sign = 1 << (x.reg.ty.scalar.bits() - 1);
            ((first | second) ^ ((first ^ second) & sign)).bitcast(x)
        })
    }

    fn negate(&mut self, x: Reg) -> Reg {
        let zero = self.constant(x.ty, 0);
        self.sub(zero, x)
    }

    fn integer_power(&mut self, signed: bool, x: Reg, y: Reg) -> Reg {
        let [x, y] = self.matched([x, y]);
        let one = self.constant(x.ty, 1);
        let power = self.repeat(&[one, x, y], |writer, state| {
            let (odd, product) = (writer.resize(state[2], BOOL, false), writer.mul(state[0], state[1]));
            let next = vec![
                writer.select(odd, product, state[0]),
                writer.mul(state[1], state[1]),
                writer.lshr(state[2], 1),
            ];
            let remaining = writer.icmp(IntTest::Ne, next[2], 0);
            (writer.any(remaining), next)
        })[0];
        if !signed {
            return power;
        }
        // A negative power is a fraction, and so 0, unless the base is 1 or -1.
        let (magnitude, negative) = (self.unary(UnaryOp::Abs, DType::I64, x), self.icmp(IntTest::Slt, y, 0));
        let is_not_unit = self.icmp(IntTest::Ne, magnitude, 1);
        let vanishes = self.and(negative, is_not_unit);
        self.select(vanishes, 0, power)
    }

    pub fn compare(&mut self, direction: Direction, order: CompareType, dtype: DType, x: [Reg; 2]) -> Reg {
        let (signed, unsigned, float) = match direction {
            Direction::Eq => (IntTest::Eq, IntTest::Eq, FloatTest::Oeq),
            Direction::Ne => (IntTest::Ne, IntTest::Ne, FloatTest::Une),
            Direction::Lt => (IntTest::Slt, IntTest::Ult, FloatTest::Olt),
            Direction::Le => (IntTest::Sle, IntTest::Ule, FloatTest::Ole),
            Direction::Gt => (IntTest::Sgt, IntTest::Ugt, FloatTest::Ogt),
            Direction::Ge => (IntTest::Sge, IntTest::Uge, FloatTest::Oge),
        };
        let (opcode, [x, y]) = match order {
            CompareType::Float => (Opcode::FCmp(float), x.map(|it| self.widen(it, dtype))),
            CompareType::TotalOrder if dtype == DType::F8E8M0FNU => (Opcode::ICmp(unsigned), x),
            CompareType::TotalOrder => (Opcode::ICmp(signed), x.map(|it| self.ordered_bits(it))),
            CompareType::Signed => (Opcode::ICmp(signed), x),
            CompareType::Unsigned => (Opcode::ICmp(unsigned), x),
        };
        self.arithmetic(opcode, x, y)
    }

    /// Returns a signed integer that orders as the float does in the total order.
    fn ordered_bits(&mut self, x: Reg) -> Reg {
        let bits = self.bits(x);
        let sign = self.ashr(bits, bits.ty.scalar.bits() as i64 - 1);
        let flip = self.lshr(sign, 1);
        self.xor(bits, flip)
    }

    pub fn convert(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        let signed = from.kind() == Kind::Signed;
        let x = self.widen(x, from);
        match (from.is_float(), to.kind()) {
            (true, Kind::Bool) => self.fcmp(FloatTest::Une, x, 0.0),
            (false, Kind::Bool) => self.icmp(IntTest::Ne, x, 0),
            (true, Kind::Float) => self.narrow(x, to),
            (true, _) => self.saturate(x, to),
            (false, Kind::Float) => {
                // The first rounding must be exact, or the second could go the wrong way.
                let needs_f64 = to == DType::F64 || (to != DType::F32 && from.bits() > 16);
                let exact = if needs_f64 { Scalar::F64 } else { Scalar::F32 };
                let float = self.cast(if signed { Cast::SiToFp } else { Cast::UiToFp }, x, exact);
                self.narrow(float, to)
            }
            (false, _) => self.resize(x, register_type(to), signed),
        }
    }

    fn saturate(&mut self, x: Reg, to: DType) -> Reg {
        let signed = to.kind() == Kind::Signed;
        let limit = 1i128 << (to.bits() - usize::from(signed));
        let least = if signed { -limit } else { 0 };
        let mut result = self.cast(if signed { Cast::FpToSi } else { Cast::FpToUi }, x, register_type(to));
        for (predicate, bound, value) in
            [(FloatTest::Oge, limit, limit - 1), (FloatTest::Ole, least, least), (FloatTest::Uno, 0, 0)]
        {
            let beyond = self.fcmp(predicate, x, bound as f64);
            result = self.select(beyond, value as i64, result);
        }
        result
    }

    /// Returns a float in the type that its arithmetic is done in. The powers of two reach the ends of `f32`'s range, and
    /// unlike an `f32` they do not become zero below it.
    fn for_arithmetic(&mut self, x: Reg, dtype: DType) -> Reg {
        let wide = self.widen(x, dtype);
        if dtype == DType::F8E8M0FNU { self.cast(Cast::FpExt, wide, Scalar::F64) } else { wide }
    }

    fn next_after(&mut self, dtype: DType, from: Reg, toward: Reg) -> Reg {
        let format = format(dtype);
        let pattern = |value: f64| format.encode(value) as i64;
        let [from, toward] = self.matched([from, toward]);
        let operands =
            [self.bits(from), self.bits(toward), self.widen(from, dtype), self.widen(toward, dtype)];
        let next = self.of_terms(operands, |[from, toward, x, y]| {
            let mut inwards = from - 1;
            if format.specials == Specials::NegativeZeroIsNan {
                inwards = inwards.unless(inwards.equals(pattern(f64::NAN)), 0);
            }
            let least = from.constant(1).unless(y.lt(0.0), pattern(-format.decode(1)));
            let moved = (from + 1).unless(x.lt(y) ^ x.gt(0.0), inwards).unless(x.equals(0.0), least);
            moved.unless(!x.differs(y), pattern(f64::NAN)).unless(x.equals(y), toward)
        });
        self.bitcast(next, from.ty.scalar)
    }
}
