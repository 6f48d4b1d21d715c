//! Kernels as typed instructions: the subset of LLVM IR that Tracelo uses, with explicit vectors.

use crate::common::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scalar {
    Int(u8),
    F16,
    F32,
    F64,
    Pointer,
}

pub(super) const BOOL: Scalar = Scalar::Int(1);
pub(super) const I32: Scalar = Scalar::Int(32);
pub(super) const I64: Scalar = Scalar::Int(64);

/// A scalar if it has one lane, else a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ty {
    pub scalar: Scalar,
    pub lanes: usize,
}

impl Scalar {
    pub fn bits(self) -> usize {
        match self {
            Scalar::Int(bits) => bits.into(),
            Scalar::F16 => 16,
            Scalar::F32 => 32,
            Scalar::F64 | Scalar::Pointer => 64,
        }
    }

    pub fn times(self, lanes: usize) -> Ty {
        Ty { scalar: self, lanes }
    }

    pub fn as_int(self) -> Scalar {
        Scalar::Int(self.bits() as u8)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value {
    pub id: u32,
    pub ty: Ty,
}

/// Defines enums whose variants print, in lower case, as LLVM's names.
macro_rules! mnemonics {
    ($($name:ident: $($variant:ident)*;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
        #[strum(serialize_all = "lowercase")]
        #[allow(clippy::enum_variant_names, reason = "they are LLVM's")]
        pub(super) enum $name { $($variant,)* }
    )*};
}

mnemonics! {
    IntOp: Add Sub Mul UDiv SDiv URem SRem And Or Xor Shl LShr AShr;
    FloatOp: FAdd FSub FMul FDiv;
    IntTest: Eq Ne Slt Sle Sgt Sge Ult Ule Ugt Uge;
    FloatTest: Oeq One Olt Ole Ogt Oge Une Ult Ugt Uno;
    Cast: Bitcast Trunc SExt ZExt FpTrunc FpExt SiToFp UiToFp FpToSi FpToUi;
    Intrinsic: SMax SMin UMax UMin CtPop Ctlz FAbs Ceil Floor Round RoundEven Sqrt CopySign Maximum Minimum Fma FMulAdd;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Opcode {
    /// A constant with these bits in every lane.
    Constant(u64),
    /// A constant with an integer for each lane.
    Table(Vec<i64>),
    Int(IntOp),
    Float(FloatOp),
    FNeg,
    ICmp(IntTest),
    FCmp(FloatTest),
    Select,
    Cast(Cast),
    Intrinsic(Intrinsic),
    /// Takes a vector, an element and a lane.
    Insert,
    /// Takes a vector and a lane.
    Extract,
    Shuffle(Vec<usize>),
    /// Takes a base and an index, which counts elements of this type.
    Address(Scalar),
    /// Takes an address, or an address, a mask and the value for the masked-off lanes.
    Load,
    /// Takes a value, an address, and perhaps a mask.
    Store,
    /// Stores a value for another thread to read, so it is never removed or merged.
    VolatileStore,
    /// Reserves this number of bytes on the stack.
    Alloca(usize),
    Prefetch,
    /// Takes a target, a source and a count of bytes.
    Copy,
    /// Takes a function, and the arguments of
    /// [`ScalarFunction::entry`](tracelo_runtime::reference::ScalarFunction::entry).
    Call,
    /// Gives 1 if the call has been cancelled, and else 0.
    ShouldStop,
    /// Starts the block with this number. The operands are its arguments.
    Label(u32),
    Jump(u32),
    /// Takes a condition, then `split` arguments for the first block, then the arguments for the second.
    Branch {
        to: [u32; 2],
        split: usize,
        /// Which of the blocks is nearly always taken, if that is known.
        usual: Option<usize>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Instruction {
    pub opcode: Opcode,
    pub operands: SmallVec<[Value; 3]>,
    pub ty: Option<Ty>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Function {
    pub parameters: Vec<Value>,
    /// The instructions, each with the id of its result.
    pub body: Vec<(u32, Instruction)>,
}

impl Instruction {
    pub fn is_well_typed(&self) -> bool {
        let (pointer, long) = (Scalar::Pointer.times(1), I64.times(1));
        let is_int = |ty: Ty| matches!(ty.scalar, Scalar::Int(_));
        let is_float = |ty: Ty| !is_int(ty) && ty.scalar != Scalar::Pointer;
        let is_address = |at: Ty, of: Ty| at.scalar == Scalar::Pointer && [1, of.lanes].contains(&at.lanes);
        let mask = |ty: Ty| BOOL.times(ty.lanes);
        let types: SmallVec<[Ty; 4]> = self.operands.iter().map(|it| it.ty).collect();
        match (&self.opcode, &types[..], self.ty) {
            (Opcode::Constant(_), [], Some(ty)) => ty.scalar != Scalar::Pointer,
            (Opcode::Table(lanes), [], Some(ty)) => is_int(ty) && ty.lanes == lanes.len(),
            (Opcode::Int(_), &[x, y], Some(ty)) => is_int(ty) && [x, y] == [ty; 2],
            (Opcode::Float(_), &[x, y], Some(ty)) => is_float(ty) && [x, y] == [ty; 2],
            (Opcode::FNeg, &[x], Some(ty)) => is_float(ty) && x == ty,
            (Opcode::ICmp(_), &[x, y], Some(ty)) => is_int(x) && [y, ty] == [x, mask(x)],
            (Opcode::FCmp(_), &[x, y], Some(ty)) => is_float(x) && [y, ty] == [x, mask(x)],
            (Opcode::Select, &[condition, x, y], Some(ty)) => [condition, x, y] == [mask(ty), ty, ty],
            (Opcode::Cast(cast), &[x], Some(ty)) => {
                let (from, to, kinds) = (x.scalar.bits(), ty.scalar.bits(), [is_int(x), is_int(ty)]);
                let fits = match cast {
                    Cast::Bitcast => return from * x.lanes == to * ty.lanes,
                    Cast::Trunc | Cast::FpTrunc => kinds == [*cast == Cast::Trunc; 2] && to < from,
                    Cast::SExt | Cast::ZExt | Cast::FpExt => kinds == [*cast != Cast::FpExt; 2] && to > from,
                    Cast::SiToFp | Cast::UiToFp => kinds == [true, false],
                    Cast::FpToSi | Cast::FpToUi => kinds == [false, true],
                };
                fits && x.lanes == ty.lanes
            }
            (Opcode::Intrinsic(intrinsic), all, Some(ty)) => {
                use Intrinsic::*;
                let signature = match intrinsic {
                    CtPop | Ctlz => (true, 1),
                    SMax | SMin | UMax | UMin => (true, 2),
                    FAbs | Ceil | Floor | Round | RoundEven | Sqrt => (false, 1),
                    CopySign | Maximum | Minimum => (false, 2),
                    Fma | FMulAdd => (false, 3),
                };
                signature == (is_int(ty), all.len()) && all.iter().all(|&operand| operand == ty)
            }
            (Opcode::Insert, &[x, element, lane], Some(ty)) => {
                [x, element, lane] == [ty, ty.scalar.times(1), I32.times(1)]
            }
            (Opcode::Extract, &[x, lane], Some(ty)) => [ty, lane] == [x.scalar.times(1), I32.times(1)],
            (Opcode::Shuffle(picks), &[x, y], Some(ty)) => {
                [y, ty] == [x, x.scalar.times(picks.len())] && picks.iter().all(|&pick| pick < 2 * x.lanes)
            }
            (Opcode::Address(_), &[base, index], Some(ty)) => {
                is_int(index) && [base, ty] == [pointer, Scalar::Pointer.times(index.lanes)]
            }
            (Opcode::Load, &[at], Some(_))
            | (Opcode::Store | Opcode::VolatileStore, &[_, at], None)
            | (Opcode::Prefetch, &[at], None) => at == pointer,
            (Opcode::Load, &[at, lanes, others], Some(ty)) => {
                at == pointer && [lanes, others] == [mask(ty), ty]
            }
            (Opcode::Store, &[x, at, lanes], None) => is_address(at, x) && lanes == mask(x),
            (Opcode::Alloca(_), [], Some(ty)) => ty == pointer,
            (Opcode::Copy, all, None) => all == [pointer, pointer, long],
            (Opcode::Call, all, None) => all == [pointer, long, pointer, long],
            (Opcode::ShouldStop, [], Some(ty)) => ty == long,
            (Opcode::Label(_) | Opcode::Jump(_), _, None) => true,
            (Opcode::Branch { .. }, &[condition, ..], None) => condition == BOOL.times(1),
            _ => false,
        }
    }
}
