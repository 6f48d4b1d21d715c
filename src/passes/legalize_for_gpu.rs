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
        _ => overwrites(inst),
    };
    let program = replace_ops(program, overwrites, without_partial_overlaps)?;
    replace_ops(&program, is_wanted, |b, rewriter, inst| {
        let (mut x, count) = (rewriter.all(&inst.operands), inst.results.len());
        Ok(match &inst.op {
            Op::Unary(op) => b.tensor(x[0]).dtype.is_integer().then(|| {
                let magnitude = b.unary(*op, x[0]);
                b.barrier(magnitude).into()
            }),
            Op::Scatter { dims, .. } => several_windows(b, dims, &x).map(|_| {
                x[count] = last_indices(b, dims, x[count], &Dims::from(b.shape(x[0])));
                let op = Op::Scatter { dims: dims.clone(), indices_are_sorted: false, unique_indices: false };
                let results = b.emit_with(op, &x, rewriter.regions(inst));
                b.shard(inst.shardings.clone());
                results
            }),
            op => convolution_by_parts(b, op, &x).map(Values::from),
        })
    })
}

/// Whether it is a scatter that overwrites, and may do so twice in one place.
fn overwrites(inst: &Inst) -> bool {
    matches!(inst.op, Op::Scatter { unique_indices: false, .. }) && {
        let Region { body, .. } = &inst.regions[0];
        body.results[..] == inst.regions[0].arguments()[body.results.len()..]
    }
}

/// Returns the extents of a window of a scatter with the operands `x`, if it writes more than one.
fn several_windows(b: &Builder, dims: &IndexingDims, x: &[Value]) -> Option<Dims> {
    let (shape, updates) = (b.shape(x[0]), b.tensor(x[x.len() - 1]));
    let sizes = dims.window_sizes(shape.len(), &updates.shape);
    (!shape.contains(&0) && updates.len() > sizes.iter().product()).then_some(sizes)
}

/// Turns a scatter whose windows may overlap in part into one of whole rows.
fn without_partial_overlaps(b: &mut Builder, rewriter: &mut Rewriter, inst: &Inst) -> Result<Option<Values>> {
    let (Op::Scatter { dims, .. }, x) = (&inst.op, rewriter.all(&inst.operands)) else { return Ok(None) };
    let overlaps =
        |sizes: Dims| dims.index_map.is_empty() || dims.index_map.iter().any(|&axis| sizes[axis] > 1);
    if !several_windows(b, dims, &x).is_some_and(overlaps) {
        return Ok(None);
    }
    let types = inst.results.iter().map(|&result| rewriter.source.tensor(result).clone()).collect_vec();
    scatter_rows(b, dims, &x, &rewriter.regions(inst)[0], &types).map(Some)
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
