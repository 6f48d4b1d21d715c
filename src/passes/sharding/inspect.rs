//! Finds the shardings that propagation gives to the operands of JAX's `InspectSharding` calls.

use super::{CommonMesh, ShardingReport, flattened, propagate_shardings};
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::INSPECTED;
use crate::passes::replace_ops;

/// Returns the attributes of each such call in `program`'s only function, with the sharding unless that is replicated.
/// This propagates by itself, and the real partitioning drops the calls, so that looking never changes a program.
pub(crate) fn inspected_shardings(program: &Program) -> Result<Vec<(Attributes, Option<TensorSharding>)>> {
    let is_call_of =
        |inst: &Inst, target: &str| matches!(&inst.op, Op::CustomCall(call) if &*call.target == target);
    let is_inspection = |inst: &Inst| is_call_of(inst, "InspectSharding") && inst.operands.len() == 1;
    if program.find(is_inspection).is_none() {
        return Ok(Vec::new());
    }
    let marked = replace_ops(program, is_inspection, |b, rewriter, inst| {
        let operands = rewriter.all(&inst.operands);
        let call = CustomCall { has_side_effect: true, ..CustomCall::pure(INSPECTED, b.types(&operands)) };
        b.emit(Op::CustomCall(call.into()), &operands);
        b.annotate(inst.attributes.clone());
        Ok(Some(operands.into_iter().take(inst.results.len()).collect()))
    })?;
    let function = &flattened(&marked)?.functions[0];
    let propagated =
        propagate_shardings::apply(function, &CommonMesh::of(function)?, &mut ShardingReport::default())?;
    let mut found = Vec::new();
    propagated.body.find_map(&mut BodyCache::default(), |inst| {
        if is_call_of(inst, INSPECTED) {
            found.push((inst.attributes.clone(), inst.shardings.as_ref().map(|all| all[0].clone())));
        }
        None::<()>
    });
    Ok(found)
}
