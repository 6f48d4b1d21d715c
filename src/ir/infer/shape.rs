//! Ops that move elements without computing.

use super::{Checked, dilated, distinct_axes, extent, indexing, is_traceable, linalg, tensors};
use crate::ir::*;

pub(super) fn iota(ty: &TensorType, dimension: usize) -> Checked<TensorType> {
    require!(dimension < ty.rank(), "(C1) iota_dimension {dimension} is out of range for {ty}");
    require!(ty.dtype != DType::Bool, "the result must be of a number type, not {ty}");
    Ok(ty.clone())
}

pub(super) fn broadcast_in_dim(
    shape: &[usize],
    dimensions: &[usize],
    [x]: [&TensorType; 1],
) -> Checked<TensorType> {
    require!(
        dimensions.len() == x.rank(),
        "(C2) broadcast_dimensions {dimensions:?} needs one entry per axis"
    );
    distinct_axes("(C3, C4) broadcast_dimensions", dimensions.iter().copied(), shape.len())?;
    for (&size, &axis) in x.shape.iter().zip(dimensions) {
        require!(
            size == 1 || size == shape[axis],
            "(C5) cannot broadcast {size} to axis {axis} of {shape:?}"
        );
    }
    Ok(TensorType::new(x.dtype, shape))
}

pub(super) fn reshape(shape: &[usize], [x]: [&TensorType; 1]) -> Checked<TensorType> {
    let result = TensorType::new(x.dtype, shape);
    require!(
        is_traceable(&result) && Extent::count(shape).may_equal(Extent::count(&x.shape)),
        "(C2) {result} has another number of elements"
    );
    Ok(result)
}

pub(super) fn transpose(permutation: &[usize], [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!(permutation.len() == x.rank(), "(C2) permutation {permutation:?} needs one entry per axis");
    distinct_axes("(C2) permutation", permutation.iter().copied(), x.rank())?;
    Ok(TensorType { dtype: x.dtype, shape: permutation.iter().map(|&axis| x.shape[axis]).collect() })
}

pub(super) fn reverse(dimensions: &[usize], [x]: [&TensorType; 1]) -> Checked<TensorType> {
    distinct_axes("(C2, C3) dimensions", dimensions.iter().copied(), x.rank())?;
    Ok(x.clone())
}

pub(super) fn slice(
    starts: &[usize],
    limits: &[usize],
    strides: &[usize],
    [x]: [&TensorType; 1],
) -> Checked<TensorType> {
    require!(
        [starts.len(), limits.len(), strides.len()] == [x.rank(); 3],
        "(C2) starts, limits and strides each need one entry per axis"
    );
    let mut result = x.clone();
    for (axis, size) in result.shape.iter_mut().enumerate() {
        let (start, limit, stride) = (Extent::from(starts[axis]), Extent::from(limits[axis]), strides[axis]);
        require!(
            start.may_be_at_most(limit) && limit.may_be_at_most(*size),
            "(C3) {start}:{limit} is out of range on axis {axis}"
        );
        require!(stride > 0, "(C4) the stride of axis {axis} must be positive");
        *size = (limit - start).div_ceil(stride).stored();
    }
    Ok(result)
}

pub(super) fn pad(padding: &[Padding], [x, fill]: [&TensorType; 2]) -> Checked<TensorType> {
    require!(*fill == TensorType::scalar(x.dtype), "(C1) the padding value must be a scalar of {}", x.dtype);
    require!(
        padding.len() == x.rank(),
        "(C2) the padding needs one entry per axis, but has {}",
        padding.len()
    );
    let mut result = x.clone();
    for (axis, (size, padding)) in result.shape.iter_mut().zip(padding).enumerate() {
        let padded = padded(*size, padding)?;
        require!((-padded).may_be_at_most(0), "(C4) the padding leaves axis {axis} with the extent {padded}");
        *size = extent(padded)?;
    }
    Ok(result)
}

/// Returns the extent after padding, which may be negative. Amounts are bounded so that index sums cannot overflow.
pub(super) fn padded(size: usize, padding: &Padding) -> Checked<Extent> {
    let edges = [padding.low, padding.high].map(Extent::from);
    for amount in edges.into_iter().chain([padding.interior.into()]).filter_map(Extent::number) {
        extent(amount.saturating_abs().into())?;
    }
    Ok(dilated(size, padding.interior + 1)? + edges[0] + edges[1])
}

pub(super) fn concatenate(dimension: usize, inputs: &[&TensorType]) -> Checked<TensorType> {
    let mut result = (*inputs.first().ok_or("(C3) needs at least one input")?).clone();
    require!(dimension < result.rank(), "(C4) dimension {dimension} is out of range");
    for x in &inputs[1..] {
        require!(x.dtype == result.dtype, "(C1) the inputs must have the same element type");
        require!(
            x.rank() == result.rank()
                && (0..x.rank()).all(|axis| axis == dimension || x.shape[axis] == result.shape[axis]),
            "(C2) the inputs' shapes may differ only on axis {dimension}"
        );
        result.shape[dimension] = (Extent::from(result.shape[dimension]) + x.shape[dimension]).stored();
    }
    Ok(result)
}

pub(super) fn get_dimension_size(dimension: usize, [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!(dimension < x.rank(), "(C1) dimension {dimension} is out of range");
    Ok(TensorType::scalar(DType::I32))
}

/// Checks what does not depend on the values of the shape operands. The rest is checked when the op runs.
pub(super) fn dynamic(op: &DynamicOp, ty: &TensorType, operands: &[&Type]) -> Checked<TensorType> {
    let integers = |operand: &TensorType, shape: &[usize]| -> Checked<()> {
        require!(
            operand.dtype.is_integer() && operand.shape[..] == *shape,
            "a shape operand must be integers of shape {shape:?}, not {operand}"
        );
        Ok(())
    };
    let result = match op {
        DynamicOp::BroadcastInDim { dimensions } => {
            let [x, shape] = tensors(operands)?;
            integers(shape, &[ty.rank()])?;
            broadcast_in_dim(&ty.shape, dimensions, [x])?
        }
        DynamicOp::Conv(convolution) => {
            let [x, kernel, padding] = tensors(operands)?;
            integers(padding, &[convolution.window.len(), 2])?;
            let mut result = linalg::convolution(convolution, [x, kernel])?;
            if result.rank() == ty.rank() {
                convolution.output.spatial.iter().for_each(|&axis| result.shape[axis] = ty.shape[axis]);
            }
            result
        }
        DynamicOp::Gather { dims, .. } => {
            let [x, indices, sizes] = tensors(operands)?;
            integers(sizes, &[x.rank()])?;
            let mut sizes = x.shape.iter().map(|&size| size.min(1)).collect_vec();
            for (axis, &position) in dims.operand_window_dims(x.rank()).into_iter().zip(&dims.window_dims) {
                sizes[axis] = ty.shape.get(position).copied().unwrap_or(0);
            }
            indexing::gather(dims, &sizes, [x, indices])?
        }
        DynamicOp::Iota { dimension } => {
            let [shape] = tensors(operands)?;
            integers(shape, &[ty.rank()])?;
            iota(ty, *dimension)?
        }
        DynamicOp::Pad => {
            let [x, fill, amounts @ ..] = tensors::<5>(operands)?;
            amounts.iter().try_for_each(|amount| integers(amount, &[ty.rank()]))?;
            pad(&vec![Padding::default(); ty.rank()], [x, fill])?;
            ty.with_dtype(x.dtype)
        }
        DynamicOp::Reshape => {
            let [x, shape] = tensors(operands)?;
            integers(shape, &[ty.rank()])?;
            reshape(&ty.shape, [x])?
        }
    };
    require!(result == *ty, "the result must be {result}, not {ty}");
    Ok(result)
}
