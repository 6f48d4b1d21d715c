//! Rewrites what XLA refuses on a GPU, or computes there wrongly or with an outcome that depends on the order of its threads.
//!
//! A complex convolution becomes four real ones. In a scatter that overwrites, only the last update of each place keeps its
//! index. Otherwise the result and its derivative, which are two scatters, could each let another update win.
//! An integer's `abs` gets a kernel of its own, since the assembler of CUDA 13.0 drops it before a `maximum` for an H100.
//!
//! ```mlir
//! %0 = scatter %x, [2, 0, 2], %updates { return %new }    =>    %0 = scatter %x, [-1, 0, 2], %updates { return %new }
//! ```

use super::expand_ops::{scatter_rows, with_vector_axis};
use super::legalize_for_iree::convolution_by_parts;
use super::term::formula;
use super::walk::replace_ops;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_wanted = |inst: &Inst| match &inst.op {
        Op::Convolution(conv) => conv.dtype.is_complex(),
        Op::Unary(UnaryOp::Abs) => true,
        Op::Scatter { unique_indices: false, .. } => {
            let Region { body, .. } = &inst.regions[0];
            body.results[..] == inst.regions[0].arguments()[body.results.len()..]
        }
        _ => false,
    };
    replace_ops(program, is_wanted, |b, rewriter, inst| {
        let (mut x, regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        if let Op::Unary(op) = inst.op {
            return Ok(b.tensor(x[0]).dtype.is_integer().then(|| {
                let magnitude = b.unary(op, x[0]);
                b.barrier(magnitude).into()
            }));
        }
        let Op::Scatter { dims, .. } = &inst.op else {
            return Ok(convolution_by_parts(b, &inst.op, &x).map(Values::from));
        };
        let (count, shape) = (inst.results.len(), Dims::from(b.shape(x[0])));
        let (updates, sizes) =
            (b.tensor(x[count + 1]), dims.window_sizes(shape.len(), b.shape(x[count + 1])));
        if shape.contains(&0) || updates.len() == sizes.iter().product::<usize>() || updates.len() == 0 {
            return Ok(None);
        } else if dims.index_map.is_empty() || dims.index_map.iter().any(|&axis| sizes[axis] > 1) {
            // Windows may overlap in part.
            let types =
                inst.results.iter().map(|&result| rewriter.source.tensor(result).clone()).collect_vec();
            return scatter_rows(b, dims, &x, &regions[0], &types).map(Some);
        }
        x[count] = last_indices(b, dims, x[count], &shape);
        let results = b.emit_with(
            Op::Scatter { dims: dims.clone(), indices_are_sorted: false, unique_indices: false },
            &x,
            regions,
        );
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })
}

/// Moves outside the array each index vector that a later one repeats. The windows must be equal or disjoint.
fn last_indices(b: &mut Builder, dims: &IndexingDims, indices: Value, shape: &[usize]) -> Value {
    let indices = with_vector_axis(b, indices, dims);
    let (whole, rank) = (Dims::from(b.shape(indices)), shape.len());
    let axes = (0..whole.len()).filter(|&axis| axis != dims.index_vector_dim).collect_vec();
    let batch: Dims = permuted(&whole, &axes);
    let numbers = b.iota(TensorType::new(DType::I64, &[batch.iter().product()]), 0);
    let numbers = b.reshape(numbers, &batch);

    // This array has an element for each place that a window can have.
    let is_batching = |axis: &usize| dims.operand_batching_dims.contains(axis);
    let places = (0..rank)
        .map(|axis| if dims.index_map.contains(&axis) || is_batching(&axis) { shape[axis] } else { 1 });
    let nobody = b.full(&TensorType { dtype: DType::I64, shape: places.collect() }, -1.0);
    let collapsed_dims = (0..rank).filter(|axis| !is_batching(axis)).collect();
    let dims = Box::new(IndexingDims { window_dims: Dims::new(), collapsed_dims, ..dims.clone() });
    let claim = Op::Scatter { dims: dims.clone(), indices_are_sorted: false, unique_indices: false };
    let owners =
        b.emit_with(claim, &[nobody, indices, numbers], vec![b.combiner(BinaryOp::Max, DType::I64)])[0];

    let read = Op::Gather { dims, slice_sizes: Dims::from_elem(1, rank), indices_are_sorted: false };
    let owners = b.emit(read, &[owners, indices]);
    let is_overwritten = b.compare(Direction::Ne, owners, numbers);
    let is_overwritten = b.broadcast(is_overwritten, &whole, &axes);
    formula(b, [indices, is_overwritten], |[indices, is_overwritten]| indices.unless(is_overwritten, -1.0))
}
