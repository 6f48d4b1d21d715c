//! The calls that are not inlined: those of a layer that a very large function repeats.
//!
//! Such a layer is then optimized, planned and compiled once. Nothing fuses across its ends, which costs little, since a
//! product stores its operands and its result anyway.

use super::{Simplifier, inlined_size};
use crate::explain;
use crate::ir::*;
use crate::machine::MachineModel;

/// Finds the callees of `body` that are worth keeping, outside its loops and branches.
pub(super) fn repeated(body: &Body, sizes: &mut BodyCache<usize>, machine: &MachineModel) -> BodyCache<()> {
    let mut layers = BodyCache::default();
    if inlined_size(body, sizes) < machine.inlined_ops {
        return layers;
    }
    let (mut pending, mut calls) = (vec![body], BodyCache::<usize>::default());
    while let Some(caller) = pending.pop() {
        for inst in caller.insts.iter().filter(|inst| matches!(inst.op, Op::Call { .. })) {
            let callee = &inst.regions[0].body;
            if sizes.get(callee).is_none_or(|&size| size < machine.layer_ops) {
                continue;
            }
            let count = calls.get(callee).map_or(1, |count| count + 1);
            calls.insert(callee, count);
            if count < machine.layer_calls {
                pending.push(callee);
            } else if count == machine.layer_calls && is_layer(callee) {
                layers.insert(callee, ());
            }
        }
    }
    layers
}

/// Whether partitioning has to see the instruction.
fn is_for_a_mesh(inst: &Inst) -> bool {
    let is_sharding =
        matches!(inst.op, Op::ShardingConstraint(_) | Op::Reshard(_) | Op::Manual(_) | Op::CustomCall(_));
    is_sharding || inst.shardings.is_some() || inst.op.depends_on_device()
}

fn is_layer(body: &Body) -> bool {
    let is_array = |value: &Value| body.ty(*value).as_tensor().is_some();
    body.params.iter().chain(&body.results).all(is_array)
        && !body.has_effects()
        && body.find_map(&mut BodyCache::default(), |inst| is_for_a_mesh(inst).then_some(())).is_none()
        && body.find_op(Op::is_product).is_some()
}

impl Simplifier<'_> {
    /// Whether a call on these operands stays. Constant weights are packed for the product that reads them, so it must be seen.
    pub(super) fn keeps(&self, call: &Inst, operands: &[Value]) -> bool {
        let is_weight = |&operand: &Value| {
            let literal = self.out.literal(operand).filter(|it| it.as_splat().is_none());
            literal.is_some_and(|it| it.ty().bytes() >= self.context.machine.panel_weight_bytes)
        };
        let is_kept = matches!(call.op, Op::Call { .. })
            && self.layers.get(&call.regions[0].body).is_some()
            && !operands.iter().any(is_weight);
        if is_kept {
            explain::declined(
                &self.out.location,
                "the call is not inlined: its layer is compiled once for all its calls",
            );
        }
        is_kept
    }
}
