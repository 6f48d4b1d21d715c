//! The ways of going through memory that are too slow to fuse.

use crate::compile::nest::LONGEST_UNROLLED_WINDOW;
use crate::ir::*;
use crate::machine::MachineModel;

/// Whether this is a broadcast of anything but whole matrices, such as the keys that several heads share.
pub(super) fn repeats_within_a_matrix(body: &Body, inst: &Inst) -> bool {
    let Op::BroadcastInDim { shape, dimensions } = &inst.op else { return false };
    let (source, first) = (body.shape(inst.operands[0]), shape.len().saturating_sub(2));
    !(dimensions.ends_with(&[first, first + 1]) && source.ends_with(&shape[first..]))
}

/// Whether this is a slice in which no two elements were neighbours, or a transposition that makes rows of a few columns.
pub(super) fn takes_a_column(body: &Body, inst: &Inst) -> bool {
    if let Op::Transpose { .. } = inst.op {
        let [before, after] =
            [inst.operands[0], inst.result()].map(|it| body.shape(it).iter().rfind(|&&it| it > 1));
        return before.zip(after).is_some_and(|(&before, &after)| before < 8 && after >= 16);
    }
    let (Op::Slice { .. } | Op::DynamicSlice { .. }) = inst.op else { return false };
    let is_skipping = |axis: usize| matches!(&inst.op, Op::Slice { strides, .. } if strides[axis] > 1);
    let last = body.shape(inst.operands[0]).iter().rposition(|&extent| extent > 1);
    last.is_some_and(|axis| body.shape(inst.result())[axis] == 1 || is_skipping(axis))
}

/// Whether this is a scatter of many windows that are too short for vectors.
pub(super) fn is_scalar_scatter(body: &Body, inst: &Inst, machine: &MachineModel) -> bool {
    let Op::Scatter { dims, .. } = &inst.op else { return false };
    let updates = body.tensor(inst.operands[inst.results.len() + 1]);
    let window: usize = dims.window_dims.iter().map(|&axis| updates.shape[axis]).product();
    window <= LONGEST_UNROLLED_WINDOW && updates.len() >= 2 * machine.vector_axis * window
}

/// Whether this is a transposition that a plain loop would read with a cache miss for every element.
pub(super) fn turns_rows_into_columns(body: &Body, inst: &Inst) -> bool {
    let Op::Transpose { permutation } = &inst.op else { return false };
    let shape = body.shape(inst.operands[0]);
    let is_long = |axis: &usize| shape[*axis] > 1;
    let (before, after) = ((0..shape.len()).rfind(is_long), permutation.iter().copied().rfind(is_long));
    before != after
        && before.into_iter().chain(after).all(|axis| shape[axis] >= 8)
        && body.tensor(inst.result()).len() >= 1024
}

/// Whether an op is a view of a large constant. `precompute` leaves those that are better not stored, such as a tied embedding.
pub(super) fn views_weights(body: &Body, inst: &Inst, machine: &MachineModel) -> bool {
    let views =
        std::iter::successors(Some(inst), |it| body.definition(it.operands[0]).filter(|it| it.op.is_view()));
    let source = views.last().and_then(|first| body.literal(first.operands[0]));
    source.is_some_and(|it| it.ty().bytes() >= machine.single_row_weight_bytes)
}
