//! The operations that generated code and the built-in routines have, and what they cost. The passes expand other
//! ops into these where they can.

use tracelo_runtime::execute::routines::{Arithmetic, Isa, Linalg, Part, WinogradTile, WinogradTransform};

use crate::common::*;
use crate::ir::*;

/// The matrix routine's plan lists every block of a product's depth. A deeper product becomes generated code instead.
pub(crate) const DEEPEST_FOR_KERNELS: usize = 1 << 27;

/// The depthwise routine lists the taps of its window, so a larger window goes elsewhere.
pub(crate) const MOST_TAPS: usize = 128;

/// Whether a bit cast between types of different widths leaves the bytes in memory as they are.
pub(crate) fn regroups_whole_bytes(from: DType, to: DType) -> bool {
    from.bits().min(to.bits()) >= 8
}

/// Whether generated code has the op, given its first operand's type.
pub(crate) fn is_scalar_op(op: &Op, operand: Option<DType>) -> bool {
    match op {
        Op::Constant(literal) => literal.as_splat().is_some(),
        Op::BitcastConvert(to) => {
            operand.is_some_and(|from| from.bits() == to.bits() && !from.is_complex() && !to.is_complex())
        }
        _ => op.is_elementwise(),
    }
}

/// Whether a region is nothing but scalar ops that generated code has.
pub(crate) fn is_scalar_code(body: &Body) -> bool {
    let dtype = |&value: &Value| body.ty(value).as_tensor().filter(|ty| ty.rank() == 0).map(|ty| ty.dtype);
    body.params.iter().all(|param| dtype(param).is_some())
        && body.insts.iter().all(|inst| {
            is_scalar_op(&inst.op, inst.operands.first().and_then(dtype))
                && inst.results.iter().all(|result| dtype(result).is_some())
        })
}

/// Roughly the cycles that an elementwise op takes for one vector.
pub(crate) fn unary_cycles(op: UnaryOp) -> usize {
    use UnaryOp::*;
    match op {
        Abs | Ceil | Conj | Floor | Imag | Neg | Not | Real | RoundEven | Square => 1,
        IsFinite | IsInf | IsNegInf | IsPosInf => 2,
        CountLeadingZeros | Popcnt | RoundAway | Sign => 4,
        Sqrt | Rsqrt => 12,
        Cos | Erf | ErfInv | Erfc | Exp | Exp2 | Expm1 | Log | Log1p | Log2 | Logistic | Sin | Tanh => 24,
        Acos | Acosh | Asin | Asinh | Atan | Atanh | BesselI1e | Cbrt | Cosh | Digamma | Lgamma | Sinh
        | Tan => 60,
    }
}

pub(crate) fn binary_cycles(op: BinaryOp) -> usize {
    use BinaryOp::*;
    match op {
        Add | And | Complex | Mul | Or | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | Sub | Xor => {
            1
        }
        Max | Min => 2,
        Div | NextAfter => 8,
        Rem => 16,
        Atan2 | Pow => 80,
        Polygamma | Zeta => 400,
    }
}

/// Returns the call of a routine for these types, on one thread. It skips what it can of the results that are not read.
pub(crate) fn linalg_call(
    routine: Routine,
    isa: Isa,
    [operands, results]: [&[&TensorType]; 2],
    is_read: impl Fn(usize) -> bool,
) -> Linalg {
    let (batch, is_complex) = (routine.batch_rank(operands[0]), operands[0].dtype.is_complex());
    let part = |ty: &&TensorType| Part {
        dtype: ty.dtype,
        shape: [0, 1].map(|axis| ty.shape.get(batch + axis).copied().unwrap_or(1)),
    };
    let output = |(result, ty): (usize, _)| match can_skip(routine, result, is_complex) && !is_read(result) {
        true => Part { shape: [0; 2], ..part(ty) },
        false => part(ty),
    };
    Linalg {
        routine,
        isa,
        threads: None,
        batch: operands[0].shape[..batch].iter().product(),
        inputs: operands.iter().map(part).collect(),
        outputs: results.iter().enumerate().map(output).collect(),
    }
}

/// Whether the routine takes less time without this result.
fn can_skip(routine: Routine, result: usize, is_complex: bool) -> bool {
    let leanest = match routine {
        Routine::Eigh { lower, .. } => Routine::Eigh { lower, vectors: false },
        Routine::Svd { .. } if result == 0 => return true,
        Routine::Svd { full, .. } => Routine::Svd { full, vectors: false },
        Routine::Eig { .. } => Routine::Eig { left: false, right: false },
        Routine::Schur { .. } => Routine::Schur { vectors: false },
        _ => routine,
    };
    !leanest.computes(result, is_complex)
}

/// Returns the plainest arithmetic in which the matrix routine sums products of `stored` elements as `sum`, if there is one.
pub(crate) fn product_arithmetic(stored: DType, sum: DType) -> Option<Arithmetic> {
    match (stored, sum) {
        (DType::F64, DType::F64) => Some(Arithmetic::F64),
        (DType::F32 | DType::BF16 | DType::F16 | DType::I8 | DType::U8, DType::F32) => Some(Arithmetic::F32),
        (DType::F8E4M3FN | DType::F8E5M2, DType::F32) => Some(Arithmetic::F32),
        (DType::I32, DType::I32) | (DType::U32, DType::U32) => Some(Arithmetic::I32),
        (DType::I8 | DType::U8 | DType::I16, DType::I32) => {
            Some(Arithmetic::IntegerPairs { has_vnni: false })
        }
        _ => None,
    }
}

/// Returns the side of the tile of the input that a tile of the result of Winograd's convolution reads.
pub(crate) fn winograd_window(tile: WinogradTile) -> usize {
    tile as usize + 2
}

/// Returns the type of the side of a transform that is not the image.
pub(crate) fn winograd_points(
    WinogradTransform { tile, image, tiles, .. }: &WinogradTransform,
) -> TensorType {
    TensorType::new(DType::F32, &[winograd_window(*tile).pow(2), image[0] * tiles[0] * tiles[1], image[3]])
}
