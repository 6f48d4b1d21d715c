//! Turns a function on a mesh into one for a single device, which holds every array whole.
//!
//! ```mlir
//! %0 = sdy.sharding_constraint %x <@mesh, [{"x"}]>    =>    %0 = stablehlo.tanh %x
//! %1 = stablehlo.tanh %0
//! ```
//!
//! The pass assumes static shapes. No sharding is left, and the device's id becomes 0. A manual computation that is
//! written for several devices is an error.

use super::walk::rewrite_bodies;
use crate::common::*;
use crate::ir::*;

pub(super) fn run(program: &Program) -> Result<Program> {
    let rule = |b: &mut Builder, rewriter: &mut Rewriter, inst: &Inst| {
        Ok(Some(match &inst.op {
            Op::ShardingConstraint(_) | Op::Reshard(_) => rewriter.all(&inst.operands),
            Op::Manual(manual) if manual.mesh.size() == 1 => rewriter.inline(b, inst, &inst.regions[0].body),
            Op::Manual(manual) => {
                let count = manual.mesh.size();
                let error =
                    unsupported!("this manual computation is written for {count} devices, not for one");
                return Err(error.at(&inst.location));
            }
            Op::ReplicaId | Op::PartitionId => b.scalar(DType::U32, 0.0).into(),
            Op::Collective(collective) if is_identity(collective, rewriter.source, inst) => {
                rewriter.all(&inst.operands)
            }
            _ if inst.shardings.is_some() => rewriter.copy(b, &Inst { shardings: None, ..inst.clone() }),
            _ => return Ok(None),
        }))
    };
    let mut program = rewrite_bodies(program, |_| true, |body| body.rewrite(rule))?;
    for function in &mut program.functions {
        function.param_shardings.fill(None);
        function.result_shardings.fill(None);
    }
    Ok(program)
}

/// Whether the collective does nothing, because device 0 is its only member and sends to itself.
fn is_identity(collective: &Collective, body: &Body, inst: &Inst) -> bool {
    collective.groups.iter().flatten().all(|&id| id == 0)
        && (collective.kind != CollectiveKind::Permute || !collective.groups.is_empty())
        && body.types(&inst.operands) == body.types(&inst.results)
}
