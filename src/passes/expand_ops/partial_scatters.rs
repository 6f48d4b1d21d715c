//! A scatter that adds many updates to a small array, as several that threads can share.

use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;

/// Adds each run of the updates to an array of zeros, and then sums those. How many runs there are follows from the shapes
/// alone, so the result does not depend on the number of threads.
pub(super) fn in_runs(
    b: &mut Builder,
    dims: &IndexingDims,
    x: &[Value],
    combiner: &Region,
    machine: &MachineModel,
) -> Option<Value> {
    let &[input, indices, updates] = x else { return None };
    let (ty, count) = (b.tensor(input).clone(), *b.shape(updates).first()?);
    let is_suited = combiner.as_combiner() == Some(BinaryOp::Add)
        && (ty.dtype.is_integer() || matches!(ty.dtype, DType::F32 | DType::F64))
        && dims.operand_batching_dims.is_empty()
        && dims.index_vector_dim > 0
        && !dims.window_dims.contains(&0)
        && b.tensor(updates).len() >= machine.shared_scatter_updates;
    // Clearing and summing the arrays runs in vectors, so it is little work beside as many updates that do not.
    let is_scalar =
        dims.window_dims.iter().map(|&axis| b.shape(updates)[axis]).product::<usize>() < machine.long_axis;
    let most = b.tensor(updates).len() / ty.len().max(1) / if is_scalar { 1 } else { machine.sparsity };
    let most = most.min(2 * machine.parallel_blocks).min(count);
    let runs = [4, 8, 6, 5, 2].into_iter().find(|&runs| runs <= most && count.is_multiple_of(runs));
    let runs = runs.or((most >= 4).then_some(4)).filter(|_| is_suited)?;

    let whole = count / runs * runs;
    let scatter = |b: &mut Builder, dims: IndexingDims, operands: [Value; 3]| {
        let op = Op::Scatter { dims: dims.into(), indices_are_sorted: false, unique_indices: false };
        b.emit_with(op, &operands, vec![combiner.clone()])[0]
    };
    let [run_indices, run_updates] = [indices, updates].map(|all| {
        let (part, rest) = (b.slice_axis(all, 0, 0..whole), Dims::from(&b.shape(all)[1..]));
        b.reshape(part, &[&[runs, count / runs], &rest[..]].concat())
    });
    let shifted = |axes: &Dims| axes.iter().map(|axis| axis + 1).collect();
    let batched = IndexingDims {
        window_dims: shifted(&dims.window_dims),
        collapsed_dims: shifted(&dims.collapsed_dims),
        operand_batching_dims: [0].into_iter().collect(),
        indices_batching_dims: [0].into_iter().collect(),
        index_map: shifted(&dims.index_map),
        index_vector_dim: dims.index_vector_dim + 1,
    };
    // Only -0 leaves every element as it is.
    let zeros = b.full(&TensorType::new(ty.dtype, &prefixed(runs, &ty.shape)), -0.0);
    let parts = scatter(b, batched, [zeros, run_indices, run_updates]);
    let mut sum = b.reduce_from(BinaryOp::Add, parts, -0.0, &[0]);
    if whole < count {
        let [indices, updates] = [indices, updates].map(|all| b.slice_axis(all, 0, whole..count));
        sum = scatter(b, dims.clone(), [sum, indices, updates]);
    }
    Some(b.binary(BinaryOp::Add, input, sum))
}
