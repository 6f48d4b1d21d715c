//! Reading and writing at indices known only at run time. Reads clamp their starts; a scatter drops each
//! window that does not fit, as XLA does.

use super::Closure;
use super::reduction::promoted;
use super::scalar::ScalarFunction;
use crate::common::*;
use crate::ir::*;
use crate::tensor::{View, Writer, readers, row_major_strides, take};
use tracelo_runtime::tensor::Bits;

type Start = SmallVec<[i64; 4]>;

/// The block of `sizes` elements at `start`, moved as little as it takes to fit.
fn clamped_block(shape: &[usize], start: &[i64], sizes: &[usize]) -> View {
    let clamp = |axis: usize| start[axis].clamp(0, (shape[axis] - sizes[axis]) as i64) as usize;
    View::block(shape, &(0..shape.len()).map(clamp).collect::<Dims>(), None, sizes)
}

fn scalar_starts(starts: &[&Tensor]) -> Result<Start> {
    starts.iter().map(|start| Ok(start.to_indices()?[0])).collect()
}

pub(super) fn dynamic_slice(x: &Tensor, starts: &[&Tensor], ty: TensorType) -> Result<Tensor> {
    take(x, clamped_block(x.shape(), &scalar_starts(starts)?, &ty.shape), ty)
}

pub(super) fn dynamic_update_slice(x: &Tensor, update: &Tensor, starts: &[&Tensor]) -> Result<Tensor> {
    let mut out = Writer::over(x.clone())?;
    out.copy(update, clamped_block(x.shape(), &scalar_starts(starts)?, update.shape()).enumerate());
    Ok(out.finish())
}

/// Returns, for each index vector, where its window starts in an operand of `rank` axes, and where it starts in the
/// gathered or update array of `shape`.
fn windows<'a>(
    dims: &'a IndexingDims,
    rank: usize,
    indices: &'a Tensor,
    shape: &[usize],
) -> Result<impl Iterator<Item = (Start, usize)> + use<'a>> {
    let (values, vector_dim) = (indices.to_indices()?, dims.index_vector_dim);
    // Empty index vectors must still have distinct positions, since the batch indices are derived from those.
    let mut extents = Dims::from(indices.shape());
    extents.get_mut(vector_dim).into_iter().for_each(|length| *length = (*length).max(1));
    let strides = row_major_strides(&extents);
    let vector_stride = strides.get(vector_dim).copied().unwrap_or(0);
    let vectors = View::along(&extents, (0..extents.len()).filter(|&axis| axis != vector_dim));
    let corners = View::along(shape, (0..shape.len()).filter(|axis| !dims.window_dims.contains(axis)));
    let start = move |vector: usize| {
        let mut start = Start::from_elem(0, rank);
        for (component, &axis) in dims.index_map.iter().enumerate() {
            start[axis] = values[vector + component * vector_stride];
        }
        for (&axis, &paired) in dims.operand_batching_dims.iter().zip(&dims.indices_batching_dims) {
            start[axis] = (vector / strides[paired].max(1) % indices.shape()[paired]) as i64;
        }
        start
    };
    Ok(vectors.map(start).zip(corners))
}

pub(super) fn gather(
    dims: &IndexingDims,
    sizes: &[usize],
    x: &Tensor,
    indices: &Tensor,
    ty: TensorType,
) -> Result<Tensor> {
    // The specification leaves the result of an empty slice to the implementation, and here it is zeros.
    let mut out = Writer::over(Tensor::zeros(ty.clone())?)?;
    let window = View::along(&ty.shape, dims.window_dims.iter().copied());
    for (start, corner) in windows(dims, sizes.len(), indices, &ty.shape)? {
        out.copy(x, clamped_block(x.shape(), &start, sizes).zip(window.shifted(corner)));
    }
    Ok(out.finish())
}

pub(super) fn scatter(
    dims: &IndexingDims,
    operands: &[&Tensor],
    computation: Closure,
    types: &[TensorType],
) -> Result<Vec<Tensor>> {
    let (inputs, indices, updates) =
        (&operands[..types.len()], operands[types.len()], &operands[types.len() + 1..]);
    let (shape, update_shape) = (inputs[0].shape(), updates[0].shape());
    let mut outs: Vec<Writer> =
        promoted(inputs, types)?.into_iter().map(Writer::over).collect::<Result<_>>()?;
    if update_shape.contains(&0) {
        return Ok(Writer::finish_all(outs));
    }
    let updates = promoted(updates, types)?;
    let (updates, mut combine) = (readers(&updates), ScalarFunction::new(computation));

    let sizes = dims.window_sizes(shape.len(), update_shape);
    let window = View::along(update_shape, dims.window_dims.iter().copied());
    let mut values: Vec<Bits> = vec![0; types.len()];
    let fits =
        |start: &Start| (0..shape.len()).all(|i| (0..=shape[i] as i64 - sizes[i] as i64).contains(&start[i]));
    for (start, corner) in windows(dims, shape.len(), indices, update_shape)?.filter(|(start, _)| fits(start))
    {
        for (target, source) in clamped_block(shape, &start, &sizes).zip(window.shifted(corner)) {
            values.iter_mut().zip(&outs).for_each(|(value, out)| *value = out.get(target));
            combine.accumulate(&mut values, updates.iter().map(|update| update.get(source)))?;
            outs.iter_mut().zip(&values).for_each(|(out, &value)| out.set(target, value));
        }
    }
    Ok(Writer::finish_all(outs))
}
