//! Ops that combine or order many elements.

use super::{Checked, combiner, combiner_of_shape, dilated, distinct_axes, extent, scalar, shape, signature};
use crate::ir::*;

/// Checks operands that are inputs followed by their initial values, and returns the inputs.
fn inputs_with_inits<'a, 'b>(operands: &'a [&'b TensorType]) -> Checked<&'a [&'b TensorType]> {
    require!(
        !operands.is_empty() && operands.len().is_multiple_of(2),
        "needs at least one input, and one initial value per input"
    );
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    require!(inputs.iter().all(|x| x.shape == inputs[0].shape), "the inputs must have the same shape");
    for (input, init) in inputs.iter().zip(inits) {
        require!(init.shape == inits[0].shape, "the initial values must have the same shape");
        require!(init.dtype == input.dtype, "each initial value must have its input's element type");
    }
    Ok(inputs)
}

fn shaped(dtypes: &[DType], shape: &[usize]) -> Types {
    dtypes.iter().map(|&dtype| TensorType::new(dtype, shape).into()).collect()
}

pub(super) fn reduce(dimensions: &[usize], operands: &[&TensorType], body: &Region) -> Checked<Types> {
    let inputs = inputs_with_inits(operands).map_err(|message| format!("(C1 to C3) {message}"))?;
    let shape = &inputs[0].shape;
    distinct_axes("(C4, C5) dimensions", dimensions.iter().copied(), shape.len())?;
    let kept: Dims =
        (0..shape.len()).filter(|axis| !dimensions.contains(axis)).map(|axis| shape[axis]).collect();
    results(body, operands, &kept, &kept, "(C6) the body")
}

/// Checks a reduction's body, and returns the result types. The specification wants a body over scalars, but
/// StableHLO's verifier accepts one over some of the extents in `allowed`. Such a module can be read and printed,
/// though not run.
fn results(
    body: &Region,
    operands: &[&TensorType],
    allowed: &[usize],
    shape: &[usize],
    what: &str,
) -> Checked<Types> {
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let mut rest = allowed.iter();
    require!(
        inits[0].shape.iter().all(|size| rest.any(|allowed| allowed == size)),
        "(I2) the initial values must be scalars, or have some of the extents {allowed:?}"
    );
    Ok(shaped(&combiner_of_shape(what, body, inputs, &inits[0].shape)?, shape))
}

pub(super) fn reduce_window(
    window: &[WindowAxis],
    operands: &[&TensorType],
    body: &Region,
) -> Checked<Types> {
    let inputs = inputs_with_inits(operands).map_err(|message| format!("(C1 to C3) {message}"))?;
    let shape = window_counts("(C4 to C11)", window, &inputs[0].shape)?;
    let sizes: Dims = window.iter().map(|axis| axis.size).collect();
    results(body, operands, &sizes, &shape, "(C13) the body")
}

pub(super) fn select_and_scatter(
    window: &[WindowAxis],
    [x, source, init]: [&TensorType; 3],
    regions: &[Region],
) -> Checked<TensorType> {
    let expected = TensorType { dtype: x.dtype, shape: window_counts("(C4 to C7)", window, &x.shape)? };
    require!(*source == expected, "(C1, C2) the source must be {expected}");
    require!(*init == TensorType::scalar(x.dtype), "(C3) the initial value must be a scalar of {}", x.dtype);
    signature("(C9) select", &regions[0], &[scalar(x.dtype), scalar(x.dtype)], &[scalar(DType::Bool)])?;
    Ok(x.with_dtype(combiner("(C10) scatter", &regions[1], &[x])?[0]))
}

fn window_counts(cite: &str, window: &[WindowAxis], shape: &[usize]) -> Checked<Dims> {
    require!(window.len() == shape.len(), "{cite} the window has {} axes, not {}", window.len(), shape.len());
    require!(window.iter().all(|axis| axis.size > 0), "{cite} window_dimensions must be positive");
    window.iter().zip(shape).map(|(axis, &size)| window_count(cite, axis, size)).collect()
}

/// How many positions a window takes along an axis of `size` elements.
pub(super) fn window_count(cite: &str, axis: &WindowAxis, size: usize) -> Checked<usize> {
    require!(axis.stride > 0, "{cite} window strides must be positive");
    require!(axis.base_dilation > 0, "{cite} base dilations must be positive");
    require!(axis.window_dilation > 0, "{cite} window dilations must be positive");
    extent(axis.stride.max(axis.window_dilation).into())?;
    let (padded, span) = (shape::padded(size, &axis.padding())?, dilated(axis.size, axis.window_dilation)?);
    extent((padded - span + axis.stride).max(0) / axis.stride)
}

pub(super) fn sort(dimension: usize, inputs: &[&TensorType], comparator: &Region) -> Checked<Types> {
    let first = inputs.first().ok_or("(C1) needs at least one input")?;
    require!(inputs.iter().all(|x| x.shape == first.shape), "(C3) the inputs must have the same shape");
    require!(dimension < first.rank(), "(C4) dimension {dimension} is out of range");
    let pairs: Vec<Type> = inputs.iter().flat_map(|x| [scalar(x.dtype), scalar(x.dtype)]).collect();
    signature("(C5) the comparator", comparator, &pairs, &[scalar(DType::Bool)])?;
    Ok(inputs.iter().map(|&x| x.clone().into()).collect())
}

pub(super) fn top_k(k: usize, [x]: [&TensorType; 1]) -> Checked<Types> {
    require!(!x.dtype.is_complex(), "complex numbers have no order");
    let mut shape = x.shape.clone();
    require!(
        shape.pop().is_some_and(|size| Extent::from(k).may_be_at_most(size)),
        "the last axis must have at least k = {k} elements"
    );
    shape.push(k);
    Ok(shaped(&[x.dtype, DType::I32], &shape))
}

pub(super) fn batch_norm(
    kind: BatchNormKind,
    feature_index: usize,
    operands: &[&TensorType],
) -> Checked<Types> {
    let count = if kind == BatchNormKind::Training { 3 } else { 5 };
    require!(operands.len() == count, "takes {count} operands, but has {}", operands.len());
    let x = operands[0];
    require!(x.dtype.is_float(), "(I1) the operand must be of a float type");
    require!(feature_index < x.rank(), "(C1) feature_index {feature_index} is out of range");
    let per_feature = TensorType::new(x.dtype, &[x.shape[feature_index]]);
    for (position, &operand) in operands.iter().enumerate().skip(1) {
        let expected = if (kind, position) == (BatchNormKind::Grad, 4) { x } else { &per_feature };
        require!(operand == expected, "(C2 to C5) operand {position} must be {expected}");
    }
    let statistics = if kind == BatchNormKind::Inference { 0 } else { 2 };
    Ok([x].into_iter().chain(vec![&per_feature; statistics]).map(|ty| ty.clone().into()).collect())
}
