//! The types and scalar ops that generated code has. The passes spell other ops with these where they can.

use super::*;

/// The matrix kernels' plan lists every block of a product's depth. A deeper product becomes generated code instead.
pub(crate) const DEEPEST_FOR_KERNELS: usize = 1 << 27;

/// Whether generated code can hold the type.
pub(crate) fn is_native(dtype: DType) -> bool {
    dtype == DType::Bool || dtype.bits() > 8 || matches!(dtype, DType::I8 | DType::U8)
}

/// The type in which generated code carries an element. What it cannot compute with, it moves as a byte.
pub(crate) fn carried_as(dtype: DType) -> DType {
    match dtype.kind() {
        _ if is_native(dtype) => dtype,
        Kind::Signed => DType::I8,
        _ => DType::U8,
    }
}

/// Whether an instruction only moves elements, so that generated code has it for any dtype.
pub(crate) fn only_moves(body: &Body, inst: &Inst) -> bool {
    match &inst.op {
        Op::Constant(_) | Op::Select | Op::Pad(_) | Op::Concatenate { .. } => true,
        Op::Gather { .. } | Op::DynamicUpdateSlice => true,
        Op::Scatter { .. } => {
            let combiner = &inst.regions[0].body;
            let dtype = |body: &Body, value| body.ty(value).as_tensor().map(|ty| ty.dtype);
            combiner.insts.is_empty()
                && (combiner.params.iter().zip(&inst.operands[..inst.results.len()]))
                    .all(|(&param, &input)| dtype(combiner, param) == dtype(body, input))
        }
        op => op.is_view(),
    }
}

/// Whether generated code has the op, given its first operand's type.
pub(crate) fn is_scalar_op(op: &Op, operand: Option<DType>) -> bool {
    match op {
        Op::Constant(literal) => literal.as_splat().is_some(),
        Op::Binary(BinaryOp::NextAfter) => false,
        Op::BitcastConvert(to) => {
            operand.is_some_and(|from| from.bits() == to.bits() && !from.is_complex() && !to.is_complex())
        }
        _ => op.is_elementwise(),
    }
}

/// Whether a region is nothing but scalar ops that generated code has.
pub(crate) fn is_scalar_code(body: &Body) -> bool {
    let dtype = |&value: &Value| {
        body.ty(value).as_tensor().filter(|ty| ty.rank() == 0 && is_native(ty.dtype)).map(|ty| ty.dtype)
    };
    body.params.iter().all(|param| dtype(param).is_some())
        && body.insts.iter().all(|inst| {
            is_scalar_op(&inst.op, inst.operands.first().and_then(dtype))
                && inst.results.iter().all(|result| dtype(result).is_some())
        })
}
