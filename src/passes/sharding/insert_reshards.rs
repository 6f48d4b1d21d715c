//! Makes each op's shardings agree with its [`Factors`], by putting `sdy.reshard` before and after it. The pass assumes
//! that shardings have been propagated, and takes a value without one to be replicated. No `sdy.sharding_constraint` is
//! left outside manual computations.
//!
//! ```mlir
//! %x: [{"a"}]                           %0 = sdy.reshard %x [{}]
//! %0 = reverse %x  [{"a"}]       =>     %1 = reverse %0
//!                                       %2 = sdy.reshard %1 [{"a"}]
//! ```

use std::cmp::Reverse;

use super::effects::takes_shards;
use super::{CommonMesh, ShardingReport};
use crate::common::*;
use crate::ir::*;
use crate::passes::factors::{Factors, Mapping};

pub(super) fn apply(
    function: &Function,
    common: &CommonMesh,
    report: &mut ShardingReport,
) -> Result<Function> {
    let body = &function.body;
    let settled = |values: &[Value], said: &[Option<TensorSharding>]| -> Vec<TensorSharding> {
        let types = values.iter().map(|&value| body.ty(value));
        said.iter().zip(types).map(|(sharding, ty)| common.settled(sharding.as_ref(), ty)).collect()
    };
    let params = settled(&body.params, &function.param_shardings);
    let results = settled(&body.results, &function.result_shardings);
    let body = rewrite(body, &params, &results, common, report)?.into();
    let [param_shardings, result_shardings] =
        [params, results].map(|all| all.into_iter().map(Some).collect());
    Ok(Function { body, param_shardings, result_shardings, ..function.clone() })
}

/// A body under construction, with the sharding of each value.
#[derive(Default)]
struct Writer {
    out: Builder,
    shardings: FxHashMap<Value, TensorSharding>,
    /// `origins` maps each resharded value to the original, and `versions` finds an original's copy in a given
    /// sharding.
    origins: FxHashMap<Value, Value>,
    versions: FxHashMap<(Value, TensorSharding), Value>,
}

impl Writer {
    fn define(&mut self, value: Value, sharding: &TensorSharding, origin: Value) {
        self.shardings.insert(value, sharding.clone());
        self.origins.insert(value, origin);
        self.versions.insert((origin, sharding.clone()), value);
    }

    fn reshard(&mut self, value: Value, to: &TensorSharding) -> Value {
        let origin = self.origins[&value];
        self.versions.get(&(origin, to.clone())).copied().unwrap_or_else(|| {
            let moved = self.out.emit(Op::Reshard(to.clone()), &[value]);
            self.define(moved, to, origin);
            moved
        })
    }

    fn reshard_all(&mut self, values: &[Value], to: &[TensorSharding]) -> Values {
        values.iter().zip(to).map(|(&value, to)| self.reshard(value, to)).collect()
    }

    /// Moves the reshards of a loop's captures before the loop, so that data moves once and not on every iteration.
    fn hoist_reshards(&mut self, region: &mut Region) {
        let (mut inner, mut outer) = (Vec::new(), Vec::new());
        let captured = region.captured();
        for inst in &region.body.insts {
            if let Op::Reshard(to) = &inst.op
                && let Some(position) = captured.iter().position(|&param| param == inst.operands[0])
            {
                let location = std::mem::replace(&mut self.out.location, inst.location.clone());
                inner.push(inst.result());
                outer.push(self.reshard(region.captures[position], to));
                self.out.location = location;
            }
        }
        if !inner.is_empty() {
            *region = region.capturing(&inner, &outer);
        }
    }

    fn shardings(&self, values: &[Value]) -> Vec<TensorSharding> {
        values.iter().map(|value| self.shardings[value].clone()).collect()
    }
}

fn rewrite(
    body: &Body,
    params: &[TensorSharding],
    results: &[TensorSharding],
    common: &CommonMesh,
    report: &mut ShardingReport,
) -> Result<Body> {
    let mut writer = Writer::default();
    let arguments = writer.out.params(body.types(&body.params));
    for (&argument, sharding) in arguments.iter().zip(params) {
        writer.define(argument, sharding, argument);
    }
    let mut rewriter = Rewriter::new(body, &arguments);
    for inst in &body.insts {
        writer.out.location = inst.location.clone();
        let (operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let (given, wanted) = (writer.shardings(&operands), common.results(body, inst));
        let [taken, made] = match &inst.op {
            Op::ShardingConstraint(sharding) | Op::Reshard(sharding) => {
                let moved =
                    writer.reshard(operands[0], &common.settled(Some(sharding), body.ty(inst.result())));
                rewriter.bind(&inst.results, &[moved]);
                continue;
            }
            Op::Manual(manual) => common.boundary(body, inst, manual),
            Op::While => [wanted.clone(), wanted.clone()],
            Op::If | Op::Case => [given, wanted.clone()],
            op if takes_shards(op) => {
                [given, body.types(&inst.results).iter().map(|ty| common.replicated(ty)).collect()]
            }
            _ => {
                let agreed = agree(body, inst, &given, &wanted, common, report);
                check_explicit_axes(inst, &given, &agreed[0], &common.mesh)?;
                agreed
            }
        };
        for (index, Region { body, captures }) in regions.iter_mut().enumerate() {
            if matches!(inst.op, Op::While | Op::If | Op::Case) {
                let params =
                    [&made[..body.params.len() - captures.len()], &writer.shardings(captures)].concat();
                let predicate = [TensorSharding::replicated(&common.mesh, 0)];
                let results = if inst.op == Op::While && index == 0 { &predicate[..] } else { &made };
                *body = rewrite(body, &params, results, common, report)?.into();
            } else {
                let whole: Vec<TensorSharding> =
                    captures.iter().map(|&value| common.replicated(writer.out.ty(value))).collect();
                *captures = writer.reshard_all(captures, &whole).to_vec();
            }
        }
        if inst.op == Op::While {
            regions.iter_mut().for_each(|region| writer.hoist_reshards(region));
        }
        let operands = writer.reshard_all(&operands, &taken);
        let results = writer.out.append(inst.op.clone(), operands, regions, body.types(&inst.results));
        writer.out.annotate(inst.attributes.clone());
        let is_split = made.iter().any(|sharding| sharding.axes().next().is_some());
        writer.out.shard(is_split.then(|| made[..].into()));
        results.iter().zip(&made).for_each(|(&result, sharding)| writer.define(result, sharding, result));
        rewriter.bind(&inst.results, &writer.reshard_all(&results, &wanted));
    }
    let results = writer.reshard_all(&rewriter.results(), results);
    Ok(remove_dead_code(writer.out.finish(&results)))
}

/// Refuses to gather or move an operand along an explicit axis.
fn check_explicit_axes(
    inst: &Inst,
    given: &[TensorSharding],
    taken: &[TensorSharding],
    mesh: &LogicalMesh,
) -> Result<()> {
    for (index, (given, taken)) in given.iter().zip(taken).enumerate() {
        for (dim, (from, to)) in given.dims.iter().zip(&taken.dims).enumerate() {
            let kept = from.axes.iter().zip(&to.axes).take_while(|(a, b)| a == b).count();
            if let Some(&axis) = from.axes[kept..].iter().find(|axis| mesh.explicit.contains(axis)) {
                return Err(invalid!(
                    "{} cannot keep axis {dim} of operand {index} split over the explicit mesh axis {:?}; \
                     reshard it first, with `with_sharding_constraint` or `device_put`",
                    inst.op.name(),
                    mesh.axes[axis].0
                )
                .at(&inst.location));
            }
        }
    }
    Ok(())
}

/// Assigns mesh axes to the op's factors, each axis to at most one, and returns the shardings that this implies for the
/// operands and for the results.
fn agree(
    body: &Body,
    inst: &Inst,
    given: &[TensorSharding],
    wanted: &[TensorSharding],
    common: &CommonMesh,
    report: &mut ShardingReport,
) -> [Vec<TensorSharding>; 2] {
    fn claims<'a>(
        mapping: &'a Mapping,
        sharding: &'a TensorSharding,
    ) -> impl Iterator<Item = (usize, &'a Dims)> {
        mapping.iter().zip(&sharding.dims).filter_map(|(factor, dim)| Some(((*factor)?, &dim.axes)))
    }
    let factors = Factors::over_devices(body, inst);
    let mut by_size: Vec<usize> = (0..given.len()).collect();
    by_size.sort_by_key(|&index| Reverse(body.ty(inst.operands[index]).as_tensor().map(|ty| ty.bytes())));
    let of_operands: Vec<_> =
        by_size.iter().flat_map(|&index| claims(&factors.operands[index], &given[index])).collect();
    // A reduced factor that every operand has split alike chooses first, since then only the result moves. Next the
    // results choose, and then the operands, starting with the one that would cost most to move.
    let unanimous = of_operands.iter().copied().filter(|&(factor, axes)| {
        factors.is_reduced(factor) && of_operands.iter().all(|other| other.0 != factor || other.1 == axes)
    });
    let of_results =
        factors.results.iter().zip(wanted).flat_map(|(mapping, sharding)| claims(mapping, sharding));
    let mut chosen = vec![Dims::new(); factors.sizes.len()];
    for (factor, axes) in unanimous.chain(of_results).chain(of_operands.iter().copied()) {
        while let Some(&[next, ..]) = axes.strip_prefix(&chosen[factor][..])
            && chosen.iter().all(|taken| !taken.contains(&next))
            && factors.sizes[factor].is_multiple_of(common.mesh.parts(&axes[..=chosen[factor].len()]))
        {
            chosen[factor].push(next);
        }
    }
    for (index, (mapping, sharding)) in factors.operands.iter().zip(given).enumerate() {
        let must_gather = |&dim: &usize| {
            let parts = common.mesh.parts(&sharding.dims[dim].axes);
            mapping[dim].map_or(parts > 1, |factor| !factors.sizes[factor].is_multiple_of(parts))
        };
        if let Some(dim) = (0..mapping.len()).find(must_gather) {
            let why = format!("it cannot be split along axis {dim} of operand {index}, which is gathered");
            report.fall_back(inst.op.name(), body.tensor(inst.operands[index]), &inst.location, why);
        }
    }
    let axes = |factor: &Option<usize>| factor.map_or_else(Dims::new, |it| chosen[it].clone());
    let sharding = |mapping: &Mapping| TensorSharding::closed(&common.mesh, mapping.iter().map(axes));
    [&factors.operands, &factors.results].map(|mappings| mappings.iter().map(sharding).collect())
}
