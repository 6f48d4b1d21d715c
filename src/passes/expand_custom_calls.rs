//! Replaces the custom calls that XLA's compiler resolves itself, and makes ops of JAX's calls of LAPACK.
//!
//! ```mlir
//! %0 = stablehlo.custom_call @Sharding(%x)    =>    %0 = stablehlo.tanh %x
//! %1 = stablehlo.tanh %0
//! ```

use super::walk::replace_ops;
use crate::interpret::custom_call;
use crate::ir::*;

#[derive(Clone, Copy)]
enum Target {
    /// Says how its operands are laid out or placed, and gives them back.
    Annotation,
    /// Gives arrays whose elements may be anything.
    Allocation,
    /// Is exact here, as it is on XLA's CPU and GPU backends.
    ApproxTopK,
    Linalg,
}

fn target(call: &CustomCall) -> Option<Target> {
    Some(match &*call.target {
        "Sharding" | "InspectSharding" | "LayoutConstraint" | "annotate_device_placement" => {
            Target::Annotation
        }
        "MoveToHost" | "MoveToDevice" | "dce_sink" | "control_dep" => Target::Annotation,
        "xla.sdy.FuncResultSharding" | "xla.sdy.ShardingGroup" | "xla.sdy.PropagationBarrier" => {
            Target::Annotation
        }
        "AllocateBuffer" => Target::Allocation,
        "ApproxTopK" => Target::ApproxTopK,
        target if Routine::with_target(target).next().is_some() => Target::Linalg,
        _ => return None,
    })
}

pub(super) fn is_annotation(call: &CustomCall) -> bool {
    matches!(target(call), Some(Target::Annotation))
}

pub(super) fn run(program: &Program) -> Result<Program> {
    // A target that the user has registered runs their code.
    let is_wanted = |inst: &Inst| matches!(&inst.op, Op::CustomCall(call) if target(call).is_some() && custom_call::registered(&call.target).is_none());
    replace_ops(program, is_wanted, |b, rewriter, inst| {
        let Op::CustomCall(call) = &inst.op else { return Ok(None) };
        let operands = rewriter.all(&inst.operands);
        let results = match target(call) {
            Some(Target::Annotation) => Some(operands.into_iter().take(call.results.len()).collect()),
            Some(Target::Allocation) => {
                call.results.iter().map(|ty| Some(b.full(ty.as_tensor()?, 0.0))).collect()
            }
            Some(Target::ApproxTopK) => top_k(b, call, &operands, &inst.regions),
            Some(Target::Linalg) => {
                let results = routine(b, call, &operands).map_err(|error| error.at(&inst.location))?;
                b.shard(inst.shardings.clone());
                return Ok(Some(results));
            }
            None => return Ok(None),
        };
        let misfit = || {
            let results = Type::Tuple(call.results.clone().into());
            type_error!(
                "custom call {:?} cannot give {results} with these operands and attributes",
                call.target
            )
            .at(&inst.location)
        };
        results.filter(|results| b.types(results) == call.results).map(Some).ok_or_else(misfit)
    })
}

fn routine(b: &mut Builder, call: &CustomCall, operands: &[Value]) -> Result<Values> {
    let (types, target) = (b.types(operands), &call.target);
    let first = types.first().and_then(Type::as_tensor);
    let mut error = type_error!("{target} takes a matrix of its own precision first, and JAX's options");
    for routine in
        Routine::with_target(target).filter(|it| first.is_some_and(|first| it.is_meant_by(call, first)))
    {
        error = match infer(&Op::Linalg(routine), &types.iter().collect_vec(), &[]) {
            Ok(results) if results[..] == call.results => return Ok(b.linalg(routine, operands)),
            Ok(results) => type_error!("{target} must return {} here", Type::Tuple(results[..].into())),
            Err(misfit) => type_error!("{target}: {}", misfit.message),
        };
    }
    Err(error)
}

/// The operands are the arrays to sort and an initial value for each. Without `aggregate_to_topk` the results are
/// longer than `top_k`, so their type says how much to keep.
fn top_k(b: &mut Builder, call: &CustomCall, operands: &[Value], comparator: &[Region]) -> Option<Values> {
    let dimension = call.integer("reduction_dim")?;
    let kept = *call.results.first()?.as_tensor()?.shape.get(dimension)?;
    let sort = Op::Sort { dimension, is_stable: true };
    let sorted = b.try_emit(sort, &operands[..operands.len() / 2], comparator.to_vec()).ok()?;
    let first = |x: Value| (kept <= b.shape(x)[dimension]).then(|| b.slice_axis(x, dimension, 0..kept));
    sorted.into_iter().map(first).collect()
}
