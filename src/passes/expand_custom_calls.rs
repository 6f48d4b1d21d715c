//! Replaces the custom calls that XLA's compiler resolves itself, and turns JAX's calls of LAPACK and the composites of
//! `lower-linalg` into `tracelo.linalg`.
//!
//! ```mlir
//! %0 = stablehlo.custom_call @Sharding(%x)               =>    (%x replaces %0)
//! %1:2 = stablehlo.custom_call @lapack_sgeqrf_ffi(%0)          %1:2 = "tracelo.linalg"(%x) {routine = "geqrf"}
//! ```
//!
//! The pass assumes static shapes. It leaves alone any target that it does not know, or that the user has registered.

use super::walk::replace_ops;
use crate::common::*;
use crate::interpret::custom_call;
use crate::ir::*;
use crate::lower::layouts_of;

#[derive(Clone, Copy)]
enum Target {
    /// A call that only says how its operands are laid out or placed, and returns them unchanged.
    Annotation,
    /// A call that returns uninitialized arrays. Here they are zeros.
    Allocation,
    /// An approximate top-k, which is exact here, as it is on XLA's CPU and GPU backends.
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

/// Whether a call runs without anything having been registered for it.
pub(crate) fn is_built_in(call: &CustomCall) -> bool {
    target(call).is_some() || &*call.target == custom_call::CHECK_EQ
}

pub(super) fn is_annotation(call: &CustomCall) -> bool {
    matches!(target(call), Some(Target::Annotation))
}

pub(super) fn run(program: &Program) -> Result<Program> {
    // A target that the user has registered runs their code.
    let is_wanted = |inst: &Inst| matches!(&inst.op, Op::CustomCall(call) if target(call).is_some() && custom_call::registered(&call.target).is_none());
    replace_ops(&without_decompositions(program)?, is_wanted, |b, rewriter, inst| {
        let Op::CustomCall(call) = &inst.op else { return Ok(None) };
        let operands = rewriter.all(&inst.operands);
        let results = match target(call) {
            Some(Target::Annotation) => Some(operands.into_iter().take(call.results.len()).collect()),
            Some(Target::Allocation) => {
                call.results.iter().map(|ty| Some(b.full(ty.as_tensor()?, 0.0))).collect()
            }
            Some(Target::ApproxTopK) => top_k(b, call, &operands, &inst.regions),
            Some(Target::Linalg) => {
                Some(in_layouts(b, inst, call, &operands).map_err(|it| it.at(&inst.location))?)
            }
            None => return Ok(None),
        };
        let misfit = || {
            let (target, results) = (&call.target, Type::Tuple(call.results.clone().into()));
            type_error!("custom call {target:?} cannot give {results} with these operands and attributes")
                .at(&inst.location)
        };
        results.filter(|results| b.types(results) == call.results).map(Some).ok_or_else(misfit)
    })
}

fn without_decompositions(program: &Program) -> Result<Program> {
    let is_wanted = |inst: &Inst| matches!(inst.op, Op::Composite(_)) && inst.op.routine().is_some();
    replace_ops(program, is_wanted, |b, rewriter, inst| {
        let op = inst.op.routine().map(Op::Linalg).filter(|op| rewriter.source.has_types_of(inst, op));
        Ok(op.map(|op| {
            let results = b.emit_with(op, &rewriter.all(&inst.operands), Vec::new());
            b.shard(inst.shardings.clone());
            results
        }))
    })
}

/// Emits the routine that a call of LAPACK stands for. LAPACK reads each matrix column by column, so a call that states
/// another layout passes it, in effect, a different matrix. A call that states no layouts has XLA's default, which is
/// row by row.
fn in_layouts(b: &mut Builder, inst: &Inst, call: &CustomCall, operands: &[Value]) -> Result<Values> {
    let (routine, first) = (routine(b, call, operands)?, b.tensor(operands[0]).clone());
    let reread = |b: &mut Builder, values: &[Value], name: &str, is_written: bool| {
        let given = layouts_of(&inst.attributes, name)?;
        let one = |(position, &x): (usize, &Value)| {
            let rank = b.shape(x).len();
            let stated = given.get(position).filter(|it| it.len() == rank).cloned();
            let mut layouts =
                [stated.unwrap_or_else(|| (0..rank).rev().collect()), routine.layout(&first, rank)];
            layouts.rotate_left(usize::from(is_written));
            reinterpreted(b, x, layouts)
        };
        Ok::<Values, Error>(values.iter().enumerate().map(one).collect())
    };
    let operands = reread(b, operands, "operand_layouts", false)?;
    let results = b.linalg(routine, &operands);
    let laid_out = reread(b, &results, "result_layouts", true)?;
    if laid_out == results {
        b.shard(inst.shardings.clone());
    }
    Ok(laid_out)
}

/// Returns the array, of the same shape, that results from writing `x` to memory in the first layout and reading it
/// back in the second.
pub(super) fn reinterpreted(b: &mut Builder, x: Value, layouts: [Dims; 2]) -> Value {
    if layouts[0] == layouts[1] {
        return x;
    }
    let [written, read] = layouts.map(|innermost_first| innermost_first.into_iter().rev().collect::<Dims>());
    let (shape, memory): (Dims, _) = (permuted(b.shape(x), &read), b.transpose(x, &written));
    let memory = b.reshape(memory, &shape);
    b.transpose(memory, &argsort(&read))
}

fn routine(b: &Builder, call: &CustomCall, operands: &[Value]) -> Result<Routine> {
    let (types, target) = (b.types(operands), &call.target);
    let first = types.first().and_then(Type::as_tensor);
    let mut error = type_error!("{target} takes a matrix of its own precision first, and JAX's options");
    let is_meant = |routine: &Routine| first.is_some_and(|first| routine.is_meant_by(call, first));
    for routine in Routine::with_target(target).filter(is_meant) {
        error = match infer(&Op::Linalg(routine), &types.iter().collect_vec(), &[]) {
            Ok(results) if results[..] == call.results => return Ok(routine),
            Ok(results) => type_error!("{target} must return {} here", Type::Tuple(results[..].into())),
            Err(misfit) => type_error!("{target}: {}", misfit.message),
        };
    }
    Err(error)
}

/// Expands `ApproxTopK` into a sort. The operands are the arrays to sort and an initial value for each. Without
/// `aggregate_to_topk` the results are longer than `top_k`, so their type says how much to keep.
fn top_k(b: &mut Builder, call: &CustomCall, operands: &[Value], comparator: &[Region]) -> Option<Values> {
    let dimension = call.integer("reduction_dim")?;
    let kept = *call.results.first()?.as_tensor()?.shape.get(dimension)?;
    let sort = Op::Sort { dimension, is_stable: true };
    let sorted = b.try_emit(sort, &operands[..operands.len() / 2], comparator.to_vec()).ok()?;
    let first = |x: Value| (kept <= b.shape(x)[dimension]).then(|| b.slice_axis(x, dimension, 0..kept));
    sorted.into_iter().map(first).collect()
}
