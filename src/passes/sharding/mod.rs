//! Turns one annotated program into the program that each device runs, by [`propagate_shardings`], [`insert_reshards`]
//! and [`partition`], in that order. What they know about each op is in [`factors`](super::factors).

mod common_mesh;
mod effects;
mod insert_reshards;
mod inspect;
pub(super) mod keep_terms;
mod movement;
mod partition;
mod propagate_shardings;
mod report;
mod variance;

use common_mesh::CommonMesh;
pub(crate) use inspect::inspected_shardings;
pub use report::{ShardingNote, ShardingReport};
pub(crate) use variance::{AxisSet, ManualAxes, Variance, unproven_replication};

use super::simplify::{self, Rule};
use super::{Pass, TO_COMPUTATIONS};
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;

/// A function as each device runs it.
pub(crate) struct Partitioned {
    pub program: Program,
    pub mesh: Arc<LogicalMesh>,
    /// The function before it was partitioned, with a sharding on each parameter and result.
    pub whole: Function,
    pub report: ShardingReport,
}

/// Partitions one function of `program`.
pub(crate) fn partitioned(program: &Program, function: &Function) -> Result<Partitioned> {
    let program = flattened(&program.only(function))?;
    let (common, mut report) = (CommonMesh::of(&program.functions[0])?, ShardingReport::default());
    let with = |function| Program { functions: vec![function], ..program.clone() };
    let mut whole = program.functions[0].clone();
    for (pass, phase) in [
        (Pass::PropagateShardings, propagate_shardings::apply as Phase),
        (Pass::InsertReshards, insert_reshards::apply),
    ] {
        whole = super::run_as(pass, || phase(&whole, &common, &mut report).map(with))?.functions.remove(0);
    }
    let divide = || Ok(with(partition::apply(&whole, &common, &LoadedCallback::all(&program))));
    // The collectives are new sums, whose accumulators may need widening.
    let cleanup = [Pass::KeepTerms, Pass::Dce, Pass::WidenAccumulators];
    let program = super::run(&cleanup, &super::run_as(Pass::Partition, divide)?)?;
    report.list_collectives(&program.functions[0].body);
    Ok(Partitioned { program: program.on_devices(common.mesh.size()), mesh: common.mesh, whole, report })
}

/// Inlines calls, because a callee may need different shardings at each call. It also removes the carries that a loop
/// leaves unchanged, because XLA drops those but not their shardings, and then fails.
fn flattened(program: &Program) -> Result<Program> {
    let program = super::run(&[TO_COMPUTATIONS, &[Pass::ExpandCustomCalls]].concat(), program)?;
    // JAX marks an array that is committed to a device with a mesh of just that one, which has nothing to partition.
    let is_single = program.functions.iter().flat_map(Function::meshes).all(|mesh| mesh.size() == 1);
    let rules: &[Rule] = if is_single { &[Rule::Inline, Rule::KeepLayers] } else { &[Rule::Inline] };
    let inlined = super::run_as(Pass::Inline, || simplify::run(&program, rules, &MachineModel::default()))?;
    super::run(&[Pass::TrimLoops], &inlined)
}

type Phase = fn(&Function, &CommonMesh, &mut ShardingReport) -> Result<Function>;

/// Rewrites each function that has a mesh.
fn run(program: &Program, rewrite: impl Fn(&Program, &Function) -> Result<Function>) -> Result<Program> {
    let is_sharded = |function: &Function| !function.meshes().is_empty();
    if !program.functions.iter().any(is_sharded) {
        return Ok(program.clone());
    }
    let program = flattened(program)?;
    let rewritten = |it: &Function| if is_sharded(it) { rewrite(&program, it) } else { Ok(it.clone()) };
    Ok(Program { functions: program.functions.iter().map(rewritten).try_collect()?, ..program })
}

fn run_phase(program: &Program, phase: Phase) -> Result<Program> {
    run(program, |_, function| phase(function, &CommonMesh::of(function)?, &mut ShardingReport::default()))
}

pub(super) fn propagate(program: &Program) -> Result<Program> {
    run_phase(program, propagate_shardings::apply)
}

pub(super) fn reshard(program: &Program) -> Result<Program> {
    run_phase(program, insert_reshards::apply)
}

/// Partitions each function. This first propagates and reshards, which changes nothing if that was done already.
pub(super) fn partition(program: &Program) -> Result<Program> {
    run(program, |program, function| Ok(partitioned(program, function)?.program.functions.remove(0)))
}
