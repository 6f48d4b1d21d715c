//! LLVM's instructions as methods. A scalar or a literal operand is broadcast to the other operands' lanes.

use super::kernel::{
    BOOL, Cast, FloatOp, FloatTest, I32, I64, IntOp, IntTest, Intrinsic, Opcode, Scalar, Ty,
};
use super::writer::{Reg, Writer};

/// A register, or a literal that takes the type of the operand beside it.
pub(super) trait Operand: Copy {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg;
}

impl Operand for Reg {
    fn like(self, _: &mut Writer, _: Scalar) -> Reg {
        self
    }
}

impl Operand for i64 {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg {
        writer.constant(scalar.times(1), self as u64)
    }
}

impl Operand for f64 {
    fn like(self, writer: &mut Writer, scalar: Scalar) -> Reg {
        let bits = if scalar == Scalar::F64 { self.to_bits() } else { (self as f32).to_bits().into() };
        writer.constant(scalar.times(1), bits)
    }
}

macro_rules! binary_instructions {
    ($kind:ident: $($name:ident $op:expr),*) => {$(
        pub fn $name(&mut self, x: Reg, y: impl Operand) -> Reg {
            self.arithmetic(Opcode::$kind($op), x, y)
        }
    )*};
}

impl Writer {
    binary_instructions!(Int: sub IntOp::Sub, and IntOp::And, or IntOp::Or, xor IntOp::Xor, udiv IntOp::UDiv);
    binary_instructions!(Int: shl IntOp::Shl, lshr IntOp::LShr, ashr IntOp::AShr, urem IntOp::URem);
    binary_instructions!(Float: fadd FloatOp::FAdd, fsub FloatOp::FSub, fmul FloatOp::FMul, fdiv FloatOp::FDiv);

    pub fn constant(&mut self, ty: Ty, bits: u64) -> Reg {
        let bits = bits & (u64::MAX >> (64 - ty.scalar.bits()));
        let mut constant = self.pure(Opcode::Constant(bits), &[], ty);
        constant.known = Some(bits);
        constant
    }

    pub fn int(&mut self, value: i64) -> Reg {
        value.like(self, I64)
    }

    /// The vector whose lane `i` is `lane(i)`.
    pub fn table(&mut self, ty: Ty, lane: impl Fn(usize) -> i64) -> Reg {
        self.pure(Opcode::Table((0..ty.lanes).map(lane).collect()), &[], ty)
    }

    pub fn splat(&mut self, x: Reg, lanes: usize) -> Reg {
        let ty = x.ty.scalar.times(lanes);
        match x.known {
            _ if x.ty == ty => x,
            Some(bits) => self.constant(ty, bits),
            None => {
                let (empty, first) = (self.constant(ty, 0), 0.like(self, I32));
                let one = self.pure(Opcode::Insert, &[empty, x, first], ty);
                self.shuffle(one, one, (0..lanes).map(|_| 0))
            }
        }
    }

    pub fn matched<const N: usize>(&mut self, operands: [Reg; N]) -> [Reg; N] {
        let lanes = operands.iter().map(|operand| operand.ty.lanes).max().unwrap_or(1);
        operands.map(|operand| self.splat(operand, lanes))
    }

    /// Picks lanes out of `x` followed by `y`. Picking one lane gives a scalar.
    pub fn shuffle(&mut self, x: Reg, y: Reg, picks: impl IntoIterator<Item = usize>) -> Reg {
        let picks: Vec<usize> = picks.into_iter().collect();
        let ty = x.ty.scalar.times(picks.len());
        if let [pick] = picks[..] {
            let lane = (pick as i64).like(self, I32);
            return self.pure(Opcode::Extract, &[x, lane], ty);
        }
        self.pure(Opcode::Shuffle(picks), &[x, y], ty)
    }

    /// Emits an op of two operands of one type. A comparison gives booleans, and any other op gives that type.
    pub fn arithmetic(&mut self, opcode: Opcode, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        let [x, y] = self.matched([x, y]);
        let scalar = if let Opcode::ICmp(_) | Opcode::FCmp(_) = opcode { BOOL } else { x.ty.scalar };
        self.pure(opcode, &[x, y], scalar.times(x.ty.lanes))
    }

    pub fn add(&mut self, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        match (x.known, y.known) {
            (Some(a), Some(b)) if x.ty == y.ty => self.constant(x.ty, a.wrapping_add(b)),
            (_, Some(0)) if y.ty.lanes == 1 => x,
            (Some(0), _) if x.ty.lanes == 1 => y,
            _ => self.arithmetic(Opcode::Int(IntOp::Add), x, y),
        }
    }

    pub fn mul(&mut self, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        match (x.known, y.known) {
            (Some(a), Some(b)) if x.ty == y.ty => self.constant(x.ty, a.wrapping_mul(b)),
            (_, Some(1)) if y.ty.lanes == 1 => x,
            _ => self.arithmetic(Opcode::Int(IntOp::Mul), x, y),
        }
    }

    pub fn not(&mut self, x: Reg) -> Reg {
        self.xor(x, -1)
    }

    pub fn fneg(&mut self, x: Reg) -> Reg {
        self.pure(Opcode::FNeg, &[x], x.ty)
    }

    pub fn abs(&mut self, x: Reg) -> Reg {
        self.intrinsic(Intrinsic::FAbs, [x])
    }

    pub fn icmp(&mut self, test: IntTest, x: Reg, y: impl Operand) -> Reg {
        self.arithmetic(Opcode::ICmp(test), x, y)
    }

    pub fn fcmp(&mut self, test: FloatTest, x: Reg, y: impl Operand) -> Reg {
        self.arithmetic(Opcode::FCmp(test), x, y)
    }

    /// `replacement` where `condition` holds, and `x` elsewhere.
    pub fn select(&mut self, condition: Reg, replacement: impl Operand, x: Reg) -> Reg {
        let replacement = replacement.like(self, x.ty.scalar);
        let operands = self.matched([condition, replacement, x]);
        self.pure(Opcode::Select, &operands, operands[2].ty)
    }

    pub fn cast(&mut self, cast: Cast, x: Reg, to: Scalar) -> Reg {
        if to == x.ty.scalar { x } else { self.pure(Opcode::Cast(cast), &[x], to.times(x.ty.lanes)) }
    }

    pub fn bitcast(&mut self, x: Reg, to: Scalar) -> Reg {
        self.cast(Cast::Bitcast, x, to)
    }

    /// Reinterprets `x` as an integer of the same width.
    pub fn bits(&mut self, x: Reg) -> Reg {
        self.bitcast(x, x.ty.scalar.as_int())
    }

    pub fn resize(&mut self, x: Reg, to: Scalar, signed: bool) -> Reg {
        let widening = if signed { Cast::SExt } else { Cast::ZExt };
        self.cast(if to.bits() < x.ty.scalar.bits() { Cast::Trunc } else { widening }, x, to)
    }

    /// Emits an intrinsic whose operands and result have one type.
    pub fn intrinsic<const N: usize>(&mut self, name: Intrinsic, operands: [Reg; N]) -> Reg {
        let operands = self.matched(operands);
        self.pure(Opcode::Intrinsic(name), &operands, operands[0].ty)
    }

    pub fn intrinsic_with(&mut self, name: Intrinsic, x: Reg, y: impl Operand) -> Reg {
        let y = y.like(self, x.ty.scalar);
        self.intrinsic(name, [x, y])
    }

    pub fn clamp(&mut self, x: Reg, min: i64, max: impl Operand) -> Reg {
        let raised = self.intrinsic_with(Intrinsic::SMax, x, min);
        self.intrinsic_with(Intrinsic::SMin, raised, max)
    }

    /// `x * y + z`, rounded once.
    pub fn fma(&mut self, x: Reg, y: impl Operand, z: impl Operand) -> Reg {
        let operands = [x, y.like(self, x.ty.scalar), z.like(self, x.ty.scalar)];
        self.intrinsic(Intrinsic::Fma, operands)
    }

    /// Whether any lane is true.
    pub fn any(&mut self, mask: Reg) -> Reg {
        if mask.ty.lanes == 1 {
            return mask;
        }
        let packed =
            self.pure(Opcode::Cast(Cast::Bitcast), &[mask], Scalar::Int(mask.ty.lanes as u8).times(1));
        self.icmp(IntTest::Ne, packed, 0)
    }

    pub fn both(&mut self, a: Option<Reg>, b: Option<Reg>) -> Option<Reg> {
        a.into_iter().chain(b).reduce(|a, b| self.and(a, b))
    }

    /// Computes the address of an element, or one address for each lane of `index`. It need not be valid.
    pub fn address(&mut self, base: Reg, index: Reg, element: Scalar) -> Reg {
        if index.known == Some(0) && index.ty.lanes == 1 {
            return base;
        }
        self.pure(Opcode::Address(element), &[base, index], Scalar::Pointer.times(index.ty.lanes))
    }

    /// Reads consecutive elements. Only lanes in `mask` touch memory. `settled`
    /// promises that the memory does not change while the address is in scope, so the load may be hoisted or shared.
    pub fn load(&mut self, ty: Ty, address: Reg, mask: Option<Reg>, settled: bool) -> Reg {
        let operands = mask.map_or_else(|| vec![address], |mask| vec![address, mask, self.constant(ty, 0)]);
        let emit = if settled { Self::pure } else { Self::impure };
        emit(self, Opcode::Load, &operands, ty)
    }

    pub fn store(&mut self, value: Reg, address: Reg, mask: Option<Reg>) {
        let mask = mask.or((address.ty.lanes > 1).then(|| self.constant(BOOL.times(value.ty.lanes), 1)));
        self.effect(Opcode::Store, &[&[value, address], mask.as_slice()].concat());
    }

    /// Stores the first `count` lanes, in pieces whose lengths are powers of two.
    pub fn store_first(&mut self, value: Reg, address: Reg, count: usize) {
        let mut done = 0;
        while done < count {
            let (length, distance) = (1 << (count - done).ilog2(), self.int(done as i64));
            let piece = self.shuffle(value, value, done..done + length);
            let place = self.address(address, distance, value.ty.scalar);
            self.store(piece, place, None);
            done += length;
        }
    }

    /// Prefetches the cache line `distance` elements from `address`, which need not be valid.
    pub fn prefetch(&mut self, address: Reg, distance: i64, element: Scalar) {
        let distance = self.int(distance);
        let address = self.address(address, distance, element);
        self.effect(Opcode::Prefetch, &[address]);
    }

    pub fn copy(&mut self, from: Reg, to: Reg, bytes: impl Operand) {
        let bytes = bytes.like(self, I64);
        self.effect(Opcode::Copy, &[to, from, bytes]);
    }
}
