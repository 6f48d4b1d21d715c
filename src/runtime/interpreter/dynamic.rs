//! The `dynamic_*` ops: once their shape operands have values, each is its static twin.

use super::element::to_indices;
use crate::error::{Error, ErrorKind, Result};
use crate::ir::{Dims, DynamicOp, Op, Padding, Tensor, TensorType, Type, infer};

/// The static op, and how many of the operands it takes.
pub(crate) fn resolve_dynamic(
    op: &DynamicOp,
    operands: &[Type],
    value: impl Fn(usize) -> Result<Tensor>,
    ty: &TensorType,
) -> Result<(Op, usize)> {
    let (resolved, count) = static_twin(op, ty, &|operand| to_indices(&value(operand)?))?;
    let actual = &infer(&resolved, &operands[..count].iter().collect::<Vec<_>>(), &[])?[0];
    if actual.as_tensor() != Some(ty) {
        return Err(invalid(op, format!("its operands give a {actual}, but it declares a {ty}")));
    }
    Ok((resolved, count))
}

fn invalid(op: &DynamicOp, message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, format!("{}: {message}", op.name()))
}

/// Like [`resolve`], given only a way to `read` the shape operands. The caller checks the result type.
pub(crate) fn static_twin(
    op: &DynamicOp,
    ty: &TensorType,
    read: &dyn Fn(usize) -> Result<Vec<i64>>,
) -> Result<(Op, usize)> {
    let sizes = |operand: usize| -> Result<Dims> {
        let size =
            |value| usize::try_from(value).map_err(|_| invalid(op, format!("the size {value} is negative")));
        read(operand)?.into_iter().map(size).collect()
    };
    Ok(match op.clone() {
        DynamicOp::BroadcastInDim { dimensions } => (Op::BroadcastInDim { shape: sizes(1)?, dimensions }, 1),
        DynamicOp::Conv(mut convolution) => {
            for (axis, edges) in convolution.window.iter_mut().zip(read(2)?.chunks(2)) {
                (axis.low, axis.high) = (edges[0], edges[1]);
            }
            (Op::Convolution(convolution.into()), 2)
        }
        DynamicOp::Gather { dims, indices_are_sorted } => {
            (Op::Gather { dims: dims.into(), slice_sizes: sizes(2)?, indices_are_sorted }, 2)
        }
        DynamicOp::Iota { dimension } => {
            (Op::Iota { ty: TensorType::new(ty.dtype, &sizes(0)?), dimension }, 0)
        }
        DynamicOp::Pad => {
            let amounts = read(2)?.into_iter().zip(read(3)?).zip(sizes(4)?);
            (Op::Pad(amounts.map(|((low, high), interior)| Padding { low, high, interior }).collect()), 2)
        }
        DynamicOp::Reshape => (Op::Reshape { shape: sizes(1)? }, 1),
    })
}
