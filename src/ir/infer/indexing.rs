//! Ops that read or write at indices known only at run time.

use super::{Checked, combiner, distinct_axes};
use crate::ir::*;

pub(super) fn dynamic_slice(sizes: &[usize], operands: &[&TensorType]) -> Checked<TensorType> {
    let [x, starts @ ..] = operands else { return Err("needs an operand".into()) };
    start_indices("(C2, C3)", starts, x.rank())?;
    require!(sizes.len() == x.rank(), "(C2) slice_sizes {sizes:?} needs one entry per axis");
    require!(fits(sizes, &x.shape), "(C4) slice_sizes {sizes:?} exceeds the operand");
    Ok(TensorType::new(x.dtype, sizes))
}

pub(super) fn dynamic_update_slice(operands: &[&TensorType]) -> Checked<TensorType> {
    let [x, update, starts @ ..] = operands else { return Err("needs an operand and an update".into()) };
    require!(update.dtype == x.dtype, "(C2) the update must have the operand's element type");
    require!(update.rank() == x.rank(), "(C3) the update must have the operand's rank");
    start_indices("(C4, C5)", starts, x.rank())?;
    require!(fits(&update.shape, &x.shape), "(C6) the update exceeds the operand");
    Ok((*x).clone())
}

fn fits(sizes: &[usize], shape: &[usize]) -> bool {
    sizes.iter().zip(shape).all(|(&size, &extent)| Extent::from(size).may_be_at_most(extent))
}

fn start_indices(cite: &str, starts: &[&TensorType], rank: usize) -> Checked<()> {
    require!(starts.len() == rank, "{cite} needs {rank} start indices, but has {}", starts.len());
    require!(
        starts.iter().all(|start| start.rank() == 0 && start.dtype.is_integer() && *start == starts[0]),
        "{cite} the start indices must be integer scalars of one type"
    );
    Ok(())
}

/// The words that error messages use for each part of [`IndexingDims`]: its constraints' numbers and its name.
struct Vocabulary {
    rank: &'static str,
    index_vector_dim: &'static str,
    window: &'static str,
    collapsed: &'static str,
    operand_batching: &'static str,
    dropped: &'static str,
    indices_batching: &'static str,
    index_map: &'static str,
    mapped: &'static str,
}

const GATHER: Vocabulary = Vocabulary {
    rank: "(C1) offset_dims, collapsed_slice_dims and operand_batching_dims",
    index_vector_dim: "(C2) index_vector_dim",
    window: "(C4, C5) offset_dims",
    collapsed: "(C7, C8) collapsed_slice_dims",
    operand_batching: "(C10, C11) operand_batching_dims",
    dropped: "(C6) collapsed_slice_dims with operand_batching_dims",
    indices_batching: "(C13 to C17) start_indices_batching_dims",
    index_map: "(C3, C19) start_index_map",
    mapped: "(C18) start_index_map with operand_batching_dims",
};

const SCATTER: Vocabulary = Vocabulary {
    rank: "(C2) update_window_dims, inserted_window_dims and input_batching_dims",
    index_vector_dim: "(C22) index_vector_dim",
    window: "(C7, C8) update_window_dims",
    collapsed: "(C10, C11) inserted_window_dims",
    operand_batching: "(C12, C13) input_batching_dims",
    dropped: "(C9) inserted_window_dims with input_batching_dims",
    indices_batching: "(C14 to C18) scatter_indices_batching_dims",
    index_map: "(C19, C21) scatter_dims_to_operand_dims",
    mapped: "(C20) scatter_dims_to_operand_dims with input_batching_dims",
};

/// Checks what `gather` and `scatter` have in common, and returns the shape of `indices` without its vector axis.
fn batch_shape(
    words: &Vocabulary,
    dims: &IndexingDims,
    x: &TensorType,
    indices: &TensorType,
) -> Checked<Dims> {
    require!(indices.dtype.is_integer(), "(I2) the indices must be integers");
    let vector_dim = dims.index_vector_dim;
    require!(vector_dim <= indices.rank(), "{} {vector_dim} is out of range", words.index_vector_dim);
    let mut batch = indices.shape.clone();
    let vector_length = if vector_dim < batch.len() { batch.remove(vector_dim) } else { 1 };

    let IndexingDims { window_dims, collapsed_dims, operand_batching_dims, index_map, .. } = dims;
    for (what, axes, rank) in [
        (words.window, window_dims, batch.len() + window_dims.len()),
        (words.collapsed, collapsed_dims, x.rank()),
        (words.operand_batching, operand_batching_dims, x.rank()),
    ] {
        require!(axes.is_sorted(), "{what} must be sorted, but is {axes:?}");
        distinct_axes(what, axes.iter().copied(), rank)?;
    }
    distinct_axes(words.dropped, collapsed_dims.iter().chain(operand_batching_dims).copied(), x.rank())?;
    let named = window_dims.len() + collapsed_dims.len() + operand_batching_dims.len();
    require!(named == x.rank(), "{} name {named} axes, but the operand has {}", words.rank, x.rank());

    let (what, batching) = (words.indices_batching, &dims.indices_batching_dims);
    distinct_axes(what, batching.iter().copied(), indices.rank())?;
    require!(!batching.contains(&vector_dim), "{what} must not hold index_vector_dim {vector_dim}");
    require!(
        batching.len() == operand_batching_dims.len(),
        "{what} needs one entry per batching axis of the operand"
    );
    for (&axis, &operand_axis) in batching.iter().zip(operand_batching_dims) {
        require!(
            indices.shape[axis] == x.shape[operand_axis],
            "{what}: axis {axis} must have the extent of the operand's axis {operand_axis}"
        );
    }

    let (what, entries) = (words.index_map, index_map.len());
    require!(
        entries == vector_length,
        "{what} has {entries} entries, but an index vector has {vector_length}"
    );
    distinct_axes(what, index_map.iter().copied(), x.rank())?;
    distinct_axes(words.mapped, index_map.iter().chain(operand_batching_dims).copied(), x.rank())?;
    Ok(batch)
}

/// Checks those constraints of a scatter that do not depend on the unknown extents.
pub(super) fn check_scatter_axes(dims: &IndexingDims, x: &OpenType, indices: &OpenType) -> Checked<()> {
    let [x, mut probe] = [x, indices].map(|ty| TensorType::new(ty.dtype, &vec![1; ty.shape.len()]));
    if let Some(length) = indices.shape.get(dims.index_vector_dim) {
        probe.shape[dims.index_vector_dim] = length.unwrap_or(dims.index_map.len());
    }
    batch_shape(&SCATTER, dims, &x, &probe).map(drop)
}

pub(super) fn gather(
    dims: &IndexingDims,
    sizes: &[usize],
    [x, indices]: [&TensorType; 2],
) -> Checked<TensorType> {
    let mut shape = batch_shape(&GATHER, dims, x, indices)?;
    require!(sizes.len() == x.rank(), "(C20) slice_sizes {sizes:?} needs one entry per axis");
    require!(fits(sizes, &x.shape), "(C21) slice_sizes {sizes:?} exceeds the operand");
    require!(
        dims.collapsed_dims.iter().chain(&dims.operand_batching_dims).all(|&axis| sizes[axis] <= 1),
        "(C9, C12) slice_sizes {sizes:?} must be at most 1 on collapsed and batching axes"
    );
    for (&position, axis) in dims.window_dims.iter().zip(dims.operand_window_dims(x.rank())) {
        shape.insert(position, sizes[axis]);
    }
    Ok(TensorType { dtype: x.dtype, shape })
}

pub(super) fn scatter(dims: &IndexingDims, operands: &[&TensorType], region: &Region) -> Checked<Types> {
    require!(
        operands.len() >= 3 && operands.len() % 2 == 1,
        "(C5) needs at least one input, the indices, and one update per input"
    );
    let count = operands.len() / 2;
    let (inputs, indices, updates) = (&operands[..count], operands[count], &operands[count + 1..]);
    let (x, update) = (inputs[0], updates[0]);
    require!(inputs.iter().all(|other| other.shape == x.shape), "(C1) the inputs must have the same shape");
    require!(
        updates.iter().all(|other| other.shape == update.shape),
        "(C3) the updates must have the same shape"
    );
    let mut expected = batch_shape(&SCATTER, dims, x, indices)?;
    let rank = expected.len() + dims.window_dims.len();
    require!(update.rank() == rank, "(C4) the updates must have rank {rank}");
    for (&position, axis) in dims.window_dims.iter().zip(dims.operand_window_dims(x.rank())) {
        require!(
            fits(&[update.shape[position]], &[x.shape[axis]]),
            "(C4) window axis {position} of the updates exceeds axis {axis} of the inputs"
        );
        expected.insert(position, update.shape[position]);
    }
    require!(
        update.shape == expected,
        "(C4) to match the indices, the updates must have the shape {expected:?}"
    );
    require!(
        inputs.iter().zip(updates).all(|(input, update)| input.dtype == update.dtype),
        "(C6) each update must have its input's element type"
    );
    let dtypes = combiner("(C23) update_computation", region, inputs)?;
    Ok(dtypes.into_iter().map(|dtype| x.with_dtype(dtype).into()).collect())
}
