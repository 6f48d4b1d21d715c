//! Writes the program that each device runs, on shards and with StableHLO's collectives. It assumes that reshards have
//! been inserted, and leaves no `sdy` op.
//!
//! ```mlir
//! %x: 4x8 [{}, {"a"}]   %w: 8x4 [{"a"}, {}]          %x: 4x4   %w: 4x4
//! %0 = dot_general %x, %w                      =>    %0 = dot_general %x, %w
//!                                                    %1 = all_reduce %0
//! ```

use super::CommonMesh;
use super::effects::{once, sole_device};
use super::movement::reshard;
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::{Factors, resize};

pub(super) fn apply(function: &Function, common: &CommonMesh, callbacks: &[LoadedCallback]) -> Function {
    let params: Vec<TensorSharding> = function.param_shardings.iter().flatten().cloned().collect();
    Function {
        body: rewrite(&function.body, &params, common, callbacks).into(),
        param_shardings: vec![None; params.len()],
        result_shardings: vec![None; function.result_shardings.len()],
        ..function.clone()
    }
}

fn shard_type(ty: &Type, sharding: &TensorSharding) -> Type {
    let Type::Tensor(ty) = ty else { return ty.clone() };
    TensorType::new(ty.dtype, &sharding.shard_shape(&ty.shape).expect("only even shardings are adopted"))
        .into()
}

fn rewrite(
    body: &Body,
    params: &[TensorSharding],
    common: &CommonMesh,
    callbacks: &[LoadedCallback],
) -> Body {
    let (mut out, mut shardings) =
        (Builder::default(), vec![TensorSharding::replicated(&common.mesh, 0); body.value_count()]);
    body.params.iter().zip(params).for_each(|(param, sharding)| shardings[param.index()] = sharding.clone());
    let arguments =
        out.params(body.params.iter().map(|&param| shard_type(body.ty(param), &shardings[param.index()])));
    let mut rewriter = Rewriter::new(body, &arguments);
    // Effects that run on one device are collected here, and emitted together once a later op depends on them.
    let (mut effects, mut root) = (Vec::new(), 0);
    for inst in &body.insts {
        let device = sole_device(&inst.op, common, callbacks);
        let is_waiting = || inst.has_effects() || inst.inputs().any(|input| rewriter.find(input).is_none());
        if !effects.is_empty() && device.map_or_else(is_waiting, |device| device != root) {
            once(&mut out, &mut rewriter, &std::mem::take(&mut effects), root, common.mesh.size());
        }
        if let Some(device) = device {
            inst.results.iter().for_each(|&it| shardings[it.index()] = common.replicated(body.ty(it)));
            effects.push(inst);
            root = device;
            continue;
        }
        out.location = inst.location.clone();
        let shardings_of = |values: &[Value]| -> Vec<TensorSharding> {
            values.iter().map(|value| shardings[value.index()].clone()).collect()
        };
        let (given, mut made) = (shardings_of(&inst.operands), common.results(body, inst));
        let (operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let results = match &inst.op {
            Op::Reshard(to) => {
                made = vec![to.clone()];
                reshard(&mut out, operands[0], &given[0], to).into()
            }
            Op::Manual(manual) => {
                out.inline(&by_positions(&without_annotations(&regions[0].body), &manual.mesh), &operands)
            }
            Op::While | Op::If | Op::Case => {
                for (new, old) in regions.iter_mut().zip(&inst.regions) {
                    let params = [&made[..old.arguments().len()], &shardings_of(&old.captures)].concat();
                    new.body = rewrite(&old.body, &params, common, callbacks).into();
                }
                out.emit_with(inst.op.clone(), &operands, regions)
            }
            // Only a callee without annotations is left, and its calls go on sharing it.
            Op::Call { .. } => out.emit_with(inst.op.clone(), &operands, regions),
            _ => {
                regions.iter_mut().for_each(|region| region.body = without_annotations(&region.body).into());
                on_shards(&mut out, body, inst, (operands, regions), &given, &made)
            }
        };
        rewriter.bind(&inst.results, &results);
        inst.results.iter().zip(made).for_each(|(result, sharding)| shardings[result.index()] = sharding);
    }
    if !effects.is_empty() {
        once(&mut out, &mut rewriter, &effects, root, common.mesh.size());
    }
    out.finish(&rewriter.results())
}

/// Emits an op on its operands' shards, followed by an all-reduce if one of its reduced factors is split.
fn on_shards(
    out: &mut Builder,
    body: &Body,
    inst: &Inst,
    inputs: (Values, Vec<Region>),
    given: &[TensorSharding],
    made: &[TensorSharding],
) -> Values {
    let ((mut operands, regions), factors, mut op) =
        (inputs, Factors::over_devices(body, inst), inst.op.clone());
    let wholes = inst.results.iter().map(|&result| body.ty(result));
    let types = wholes.zip(made).map(|(ty, sharding)| shard_type(ty, sharding)).collect_vec();
    resize(&mut op, out, &operands, &types);
    let dims =
        factors.operands.iter().zip(given).flat_map(|(mapping, sharding)| mapping.iter().zip(&sharding.dims));
    let reduced = dims.filter(|(factor, _)| factor.is_some_and(|factor| factors.is_reduced(factor)));
    let axes: Dims = reduced.flat_map(|(_, dim)| dim.axes.clone()).sorted().dedup().collect();
    let combiner = factors.combiner.filter(|_| !axes.is_empty());
    if let (Some(combiner), Op::Reduce { .. } | Op::Scatter { .. }) = (combiner, &op) {
        let start = &mut operands[usize::from(matches!(op, Op::Reduce { .. }))];
        *start = counted_once(out, *start, combiner, &made[0].mesh, &axes);
    }
    let mut results = out.append(op, operands, regions, types);
    out.annotate(inst.attributes.clone());
    if let Some(combiner) = combiner {
        results[0] = out.all_reduce(combiner, &made[0].mesh, &axes, results[0]);
    }
    results
}

/// Returns a reduction's initial value on the first device along `axes` and the identity on the others, so that the
/// all-reduce counts it once.
fn counted_once(
    out: &mut Builder,
    start: Value,
    combiner: BinaryOp,
    mesh: &LogicalMesh,
    axes: &[usize],
) -> Value {
    let identity = match combiner {
        BinaryOp::Add | BinaryOp::Xor => out.full_like(start, 0.0),
        BinaryOp::Mul => out.full_like(start, 1.0),
        _ => return start,
    };
    if out.literal(start) == out.literal(identity) {
        return start;
    }
    out.on_first(mesh, axes, start, identity)
}

/// Renumbers the devices in a body that was written for a mesh with its own order of device ids. At run time a
/// partition's id is its position in the mesh.
fn by_positions(body: &Body, mesh: &LogicalMesh) -> Body {
    let Some(ids) = &mesh.device_ids else { return body.clone() };
    let Ok(renumbered) = body.rewrite::<std::convert::Infallible>(|out, rewriter, inst| {
        let mut regions = rewriter.regions(inst);
        regions.iter_mut().for_each(|region| region.body = by_positions(&region.body, mesh).into());
        Ok(Some(match &inst.op {
            Op::PartitionId => {
                let id = out.own_entry(ids.iter().copied());
                out.convert(id, DType::U32).into()
            }
            Op::Collective(collective) if collective.lists_partitions() => {
                let mut collective = collective.clone();
                let listed = collective.groups.iter_mut().flatten().filter(|id| **id >= 0);
                listed.for_each(|id| *id = mesh.position(*id as usize) as i64);
                let (operands, types) = (rewriter.all(&inst.operands), body.types(&inst.results));
                out.append(Op::Collective(collective), operands, regions, types)
            }
            _ => rewriter.copy_with(out, inst, regions),
        }))
    });
    renumbered
}

/// Removes the sharding annotations from a body that already works on one device's values. A manual computation nested
/// in it slices those values further.
fn without_annotations(body: &Body) -> Body {
    let Ok(plain) = body.rewrite::<std::convert::Infallible>(|out, rewriter, inst| {
        let (operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        regions.iter_mut().for_each(|region| region.body = without_annotations(&region.body).into());
        Ok(Some(match &inst.op {
            Op::ShardingConstraint(_) | Op::Reshard(_) => operands,
            Op::Manual(manual) => {
                let ends = |sharding: &TensorSharding| (sharding.along(&[]), sharding.along(&manual.axes));
                let slice = |(&x, (whole, part)): (&Value, (TensorSharding, TensorSharding))| {
                    reshard(out, x, &whole, &part)
                };
                let shards: Values = operands.iter().zip(manual.inputs.iter().map(ends)).map(slice).collect();
                let results =
                    out.inline(&regions[0].body, &shards).into_iter().zip(manual.outputs.iter().map(ends));
                results.map(|(y, (whole, part))| reshard(out, y, &part, &whole)).collect()
            }
            _ => {
                let results = rewriter.copy_with(out, inst, regions);
                out.shard(None);
                results
            }
        }))
    });
    plain
}
