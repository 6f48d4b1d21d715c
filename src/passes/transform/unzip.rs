//! Separates the ops that are linear in some parameters from those that are known without them.
//!
//! In an *unzipped* body, an op with a linear input has only linear results. Plain ops are like that after forward
//! mode. A loop or a branch that does both kinds of work is split here into a linear op and a known one, which also
//! returns the *residuals* that the linear one needs.

use super::backward::transpose;
use super::crossings::{Boundary, marked};
use super::forward::{Mode, jvp};
use super::rules::TRANSPOSED;
use super::{
    Tangents, fixpoint, function, is_inexact, normalize, select, set_flags, stack_of, trip_count, with_gaps,
};
use crate::common::*;

use crate::ir::*;
use crate::passes::{AxisSet, ManualAxes, Variance};

/// A function split into a forward pass, and the linear map from its inputs' tangents to its results'.
pub(crate) struct Linearized {
    /// Maps the parameters to the results, then the residuals. It is empty if the function itself is linear.
    pub forward: Body,
    /// Maps the residuals, then the active parameters' tangents, to the wanted results' tangents.
    linear: Body,
    active: Vec<bool>,
}

impl Linearized {
    /// Linearizes the first `wanted` results with respect to the inexact ones among the first `inputs` parameters.
    pub fn new(body: &Arc<Body>, inputs: usize, wanted: usize, boundary: &Boundary) -> Result<Self> {
        let active = body.params[..inputs].iter().map(|&param| is_inexact(body.ty(param))).collect();
        Self::in_some(&marked(&normalize(body)?, boundary), active, wanted)
    }

    /// Like [`Self::new`], with respect to the `active` parameters of a body that is normalized and marked already.
    pub fn in_some(body: &Body, active: Vec<bool>, wanted: usize) -> Result<Self> {
        let (params, results) = (body.params.len(), body.results.len());
        let tangent_types = body.types(&select(&body.params, &active, true));
        let joint = function([body.types(&body.params), tangent_types.clone()].concat(), |b, all| {
            let arguments = (&all[..params], &with_gaps(&active, &all[params..])[..]);
            let (mut values, tangents) = jvp(b, body, arguments, &body.results[..wanted], Mode::Transpose)?;
            // The result itself stands in for a zero tangent, since a known value in a linear place counts as zero.
            let tangents: Values = (0..wanted).map(|i| tangents[i].unwrap_or(values[i])).collect();
            values.extend(tangents);
            Ok(values)
        })?;
        let is_tangent = (0..joint.params.len()).map(|param| param >= params).collect_vec();
        let parts = if joint.insts.iter().any(|inst| may_mix(&inst.op)) {
            Parts::new(&joint, &is_tangent)?
        } else {
            Parts { linear: linear_values(&joint, &is_tangent), body: joint }
        };

        let (values, tangents) = parts.body.results.split_at(results);
        let is_free = |inst: &Inst| {
            matches!(inst.op, Op::Constant(_) | Op::Iota { .. } | Op::Extent(_) | Op::BroadcastInDim { .. })
        };
        let residuals =
            parts.residuals(tangents, &[], |value| !parts.body.definition(value).is_some_and(is_free));
        let forward = function(body.types(&body.params), |b, arguments| {
            Ok(parts.write_known(b, arguments, &[values, &residuals].concat()))
        })?;
        let given = [&residuals, &parts.body.params[params..]].concat();
        let linear = function(parts.body.types(&given), |b, arguments| {
            Ok(parts.write(b, &given, arguments, tangents, false))
        })?;
        Ok(Self { forward, linear, active })
    }

    /// Wraps a `body` that is linear in its first `inputs` parameters already. The other parameters are its residuals.
    pub fn of_linear(body: &Arc<Body>, inputs: usize, boundary: &Boundary) -> Result<Self> {
        let body = marked(&normalize(body)?, boundary);
        let mut linear =
            Parts::new(&body, &(0..body.params.len()).map(|param| param < inputs).collect_vec())?.body;
        linear.params.rotate_left(inputs);
        Ok(Self { forward: Body::default(), linear, active: vec![true; inputs] })
    }

    /// Whether the linear map can be applied, and not only transposed.
    pub fn has_forward_mode(&self) -> bool {
        self.linear.find_op(|op| matches!(op, Op::CustomCall(call) if &*call.target == TRANSPOSED)).is_none()
    }

    /// Whether the backward pass has collectives.
    pub fn communicates(&self) -> bool {
        self.linear.find_op(|op| matches!(op, Op::Collective(_))).is_some()
    }

    /// Emits the linear map, given a tangent for each input.
    pub fn push_forward(&self, b: &mut Builder, residuals: &[Value], tangents: &[Value]) -> Values {
        let body = &self.linear;
        let linear =
            linear_values(body, &(0..body.params.len()).map(|at| at >= residuals.len()).collect_vec());
        let results = b.inline(body, &[residuals, &select(tangents, &self.active, true)].concat());
        let tangent =
            |(new, old): (Value, &Value)| if linear[old.index()] { new } else { b.full_like(new, 0.0) };
        results.into_iter().zip(&body.results).map(tangent).collect()
    }

    /// Emits the backward pass, and returns a cotangent for each input.
    pub fn pull_back(
        &self,
        b: &mut Builder,
        residuals: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Tangents> {
        let mut known: Tangents = residuals.iter().copied().map(Some).collect();
        known.resize(self.linear.params.len(), None);
        let mut found =
            transpose(b, &self.linear, &known, cotangents, &[])?.into_iter().skip(residuals.len());
        Ok(self.active.iter().map(|&active| if active { found.next().flatten() } else { None }).collect())
    }
}

/// Finds, for each value of an unzipped body, whether it is linear.
pub(super) fn linear_values(body: &Body, params: &[bool]) -> Vec<bool> {
    let mut linear = vec![false; body.value_count()];
    body.params.iter().zip(params).for_each(|(param, &flag)| linear[param.index()] = flag);
    mark(&body.insts, &mut linear);
    linear
}

fn mark(insts: &[Inst], linear: &mut [bool]) {
    for inst in insts {
        let flag = inst.inputs().any(|input| linear[input.index()]);
        inst.results.iter().for_each(|result| linear[result.index()] = flag);
    }
}

/// Whether the op can do both known and linear work, so that [`Parts::new`] has to split it.
fn may_mix(op: &Op) -> bool {
    matches!(op, Op::While | Op::If | Op::Case | Op::Manual(_) | Op::Derivative(_) | Op::Fusible(_))
        && *op != Op::Derivative(Derivative::StopGradient)
}

/// An unzipped body.
struct Parts {
    body: Body,
    linear: Vec<bool>,
}

impl Parts {
    fn new(body: &Body, params: &[bool]) -> Result<Self> {
        let mut b = Builder::default();
        let arguments = b.params(body.types(&body.params));
        let (mut rewriter, mut linear) = (Rewriter::new(body, &arguments), params.to_vec());
        for inst in &body.insts {
            let (first, inputs): (_, Values) =
                (b.insts.len(), inst.inputs().map(|input| rewriter.get(input)).collect());
            let flags: Vec<bool> = inputs.iter().map(|input| linear[input.index()]).collect();
            b.location = inst.location.clone();
            let results = match inst.op {
                _ if !flags.contains(&true) || !may_mix(&inst.op) => rewriter.copy(&mut b, inst),
                Op::While => split_loop(&mut b, trip_count(body, inst), inst, &inputs, flags)
                    .map_err(|error| error.at(&inst.location))?,
                Op::If | Op::Case | Op::Derivative(Derivative::Checkpoint) => {
                    split_branches(&mut b, inst, &inputs, &flags)?
                }
                Op::Manual(ref manual) => {
                    split_manual(&mut b, manual, &inst.regions[0].body, &inputs, &flags)?
                }
                Op::Derivative(Derivative::CustomJvp | Derivative::CustomVjp) | Op::Fusible(_) => {
                    let function = Self::new(&inst.regions[0].body, &flags)?.body;
                    b.inline(&function, &inputs[..function.params.len()])
                }
                Op::Derivative(Derivative::Fused) => {
                    let first = inst.regions[0].captures.len();
                    b.inline(&Self::new(&inst.regions[1].body, &flags[first..])?.body, &inputs[first..])
                }
                _ => rewriter.copy(&mut b, inst),
            };
            rewriter.bind(&inst.results, &results);
            linear.resize(b.value_count(), false);
            mark(&b.insts[first..], &mut linear);
        }
        Ok(Self { body: b.finish(&rewriter.results()), linear })
    }

    fn flags(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.linear[value.index()]).collect()
    }

    /// Finds the values and, in reverse order, the instructions that `targets` need. The search ends where `stop`
    /// holds.
    fn needed(
        &self,
        targets: &[Value],
        effects: bool,
        stop: impl Fn(Value) -> bool,
    ) -> (Vec<bool>, Vec<&Inst>) {
        let (mut needed, mut insts) = (vec![false; self.body.value_count()], Vec::new());
        targets.iter().for_each(|target| needed[target.index()] = true);
        for inst in self.body.insts.iter().rev() {
            if inst.results.iter().any(|&result| needed[result.index()] && !stop(result))
                || (effects && inst.has_effects() && !inst.inputs().any(|input| self.linear[input.index()]))
            {
                inst.inputs().for_each(|input| needed[input.index()] = true);
                insts.push(inst);
            }
        }
        (needed, insts)
    }

    /// Returns the known values to keep for the linear `targets`, if the linear values `given` are available. Only
    /// values that `save` picks are kept, and the others are recomputed.
    fn residuals(&self, targets: &[Value], given: &[Value], save: impl Fn(Value) -> bool) -> Vec<Value> {
        let is_residual = |value: Value| !self.linear[value.index()] && save(value);
        let (needed, _) = self.needed(targets, false, |value| is_residual(value) || given.contains(&value));
        let values = self.body.params.iter().chain(self.body.insts.iter().flat_map(|inst| &inst.results));
        values.copied().filter(|&value| needed[value.index()] && is_residual(value)).collect()
    }

    /// Finds the linear values in a loop's body that depend on the captures alone, and of which each iteration may read
    /// only a part. If they stayed in the loop, their transposes would cost a whole array in each iteration.
    fn indexed_invariants(&self, carried: usize) -> Vec<Value> {
        let (body, mut found) = (&self.body, Vec::new());
        let mut varies = vec![false; body.value_count()];
        body.params[..carried].iter().for_each(|param| varies[param.index()] = true);
        for inst in &body.insts {
            if inst.has_effects() || inst.inputs().any(|input| varies[input.index()]) {
                inst.results.iter().for_each(|result| varies[result.index()] = true);
                let indexes = matches!(inst.op, Op::DynamicSlice { .. } | Op::Gather { .. });
                found.extend(inst.operands.first().filter(|_| indexes));
                found.extend(inst.regions.iter().flat_map(|region| &region.captures));
            }
        }
        found.retain(|&it: &Value| {
            self.linear[it.index()] && !varies[it.index()] && body.position(it).is_some()
        });
        found.sort_unstable();
        found.dedup();
        found
    }

    /// Whether a value in a region costs less to keep than to recompute.
    fn is_costly(&self, value: Value, is_capture: impl Fn(Value) -> bool) -> bool {
        self.body.definition(value).is_some_and(|inst| match inst.op {
            Op::DynamicSlice { .. } | Op::Gather { .. } | Op::Slice { .. } => !is_capture(inst.operands[0]),
            Op::Constant(_) | Op::Iota { .. } | Op::BroadcastInDim { .. } | Op::Reshape { .. } => false,
            Op::Transpose { .. } | Op::Reverse { .. } | Op::Concatenate { .. } | Op::Pad(_) => false,
            Op::Derivative(Derivative::Vary) | Op::Extent(_) => false,
            _ => !inst.op.is_elementwise(),
        })
    }

    /// Emits the ops that compute `targets`, with `arguments` in place of the values `given`.
    fn write(
        &self,
        b: &mut Builder,
        given: &[Value],
        arguments: &[Value],
        targets: &[Value],
        effects: bool,
    ) -> Values {
        let (mut rewriter, location) = (Rewriter::unbound(&self.body), b.location.clone());
        rewriter.bind(given, arguments);
        let (_, insts) = self.needed(targets, effects, |value| rewriter.find(value).is_some());
        b.reserve(insts.len());
        insts.into_iter().rev().for_each(|inst| drop(rewriter.copy(b, inst)));
        b.location = location;
        rewriter.all(targets)
    }

    /// Emits the known part, with its effects, given the known parameters.
    fn write_known(&self, b: &mut Builder, arguments: &[Value], targets: &[Value]) -> Values {
        let known = select(&self.body.params, &self.flags(&self.body.params), false);
        self.write(b, &known, arguments, targets, true)
    }
}

/// Interleaves results: a linear one for each flag that is set, and a known one for each other.
fn merge(flags: &[bool], known: &[Value], linear: &[Value]) -> Values {
    let mut known = known.iter().copied();
    with_gaps(flags, linear).into_iter().filter_map(|linear| linear.or_else(|| known.next())).collect()
}

/// Splits a loop into a known one, which stacks the residuals of each iteration, and a linear one, which reads them.
fn split_loop(
    b: &mut Builder,
    count: Option<usize>,
    inst: &Inst,
    inputs: &[Value],
    mut flags: Vec<bool>,
) -> Result<Values> {
    let count = count.ok_or_else(|| {
        unsupported!("cannot transpose a `while` on tangents whose trip count is not a constant; a `custom_jvp` rule can solve \
             with `custom_linear_solve` instead")
    })?;
    let (step, carried) = (&inst.regions[1], inst.operands.len());
    let (inits, captures) = (&inputs[..carried], &inputs[inputs.len() - step.captures.len()..]);
    flags.drain(carried..inputs.len() - captures.len());
    let flags =
        fixpoint(flags, |flags| Parts::new(&step.body, flags).map(|parts| parts.flags(&parts.body.results)))?;
    let parts = Parts::new(&step.body, &flags)?;
    let (body, (flags, capture_flags)) = (&parts.body, flags.split_at(carried));

    let (state, invariants) = body.params.split_at(carried);
    let (known, targets) = (select(&body.results, flags, false), select(&body.results, flags, true));
    let save = |value: Value| {
        state.contains(&value) || parts.is_costly(value, |operand| invariants.contains(&operand))
    };
    let indexed = parts.indexed_invariants(carried);
    let residuals = parts.residuals(&targets, &indexed, save);
    let mut carry = select(inits, flags, false);
    for &residual in &residuals {
        let has_tuple = || unsupported!("cannot differentiate a loop over tuples");
        carry.push(stack_of(b, count, body.ty(residual).as_tensor().ok_or_else(has_tuple)?)?);
    }
    let known_captures = select(captures, capture_flags, false);
    let finals = repeat(b, count, &carry, &known_captures, |b, index, carry, captured| {
        let (state, stacks) = carry.split_at(known.len());
        let mut results =
            parts.write_known(b, &[state, captured].concat(), &[&known[..], &residuals].concat());
        for (row, &stack) in results[known.len()..].iter_mut().zip(stacks) {
            *row = write_row(b, stack, index, *row);
        }
        Ok(results)
    })?;

    let (finals, stacks) = finals.split_at(known.len());
    let hoisted = parts.write(b, invariants, captures, &indexed, false);
    let given = [&select(state, flags, true), invariants, &indexed, &residuals].concat();
    let (inits, captured) = (select(inits, flags, true), [captures, &hoisted, stacks].concat());
    let linear = repeat(b, count, &inits, &captured, |b, index, state, captured| {
        let (invariants, stacks) = captured.split_at(captures.len() + hoisted.len());
        let rows: Values = stacks.iter().map(|&stack| read_row(b, stack, index)).collect();
        Ok(parts.write(b, &given, &[state, invariants, &rows].concat(), &targets, false))
    })?;
    Ok(merge(flags, finals, &linear))
}

/// Splits a branching op. Each known branch returns the residuals of every branch, with zeros for those of the others.
/// A checkpoint is a single branch that keeps only the values marked as saved.
fn split_branches(b: &mut Builder, inst: &Inst, inputs: &[Value], flags: &[bool]) -> Result<Values> {
    let selector = &inputs[..inst.operands.len()];
    let is_checkpoint = selector.is_empty();
    if let Some(io) = inst.find_io(false).filter(|_| is_checkpoint) {
        let message = "cannot differentiate a `checkpoint` that holds an io callback, which would run twice";
        return Err(unsupported!("{message}").at(&io.location));
    }
    let (mut branches, mut linear) = (Vec::new(), vec![false; inst.results.len()]);
    for (position, region) in inst.regions.iter().enumerate() {
        let range = inst.captures_of(position);
        let parts = Parts::new(&region.body, &flags[range.clone()])?;
        set_flags(&mut linear, parts.flags(&parts.body.results));
        branches.push((parts, range));
    }
    let residuals_of = |parts: &Parts| {
        // The mark's operand is kept instead of its result, since the rule of the op that made it may read it too.
        let marks = parts.body.insts.iter().filter(|inst| inst.op == Op::Derivative(Derivative::Saved));
        let marked: FxHashSet<Value> = marks.map(|inst| inst.operands[0]).collect();
        let is_param = |value| parts.body.params.contains(&value);
        let save = |value| match is_checkpoint {
            true => marked.contains(&value) && !is_param(value),
            false => parts.is_costly(value, is_param),
        };
        parts.residuals(&select(&parts.body.results, &linear, true), &[], save)
    };
    let residuals: Vec<Vec<Value>> = branches.iter().map(|(parts, _)| residuals_of(parts)).collect();

    let mut regions = Vec::new();
    for (own, (parts, range)) in branches.iter().enumerate() {
        let captures = select(&inputs[range.clone()], &flags[range.clone()], false);
        regions.push(region(b, Vec::new(), &captures, |b, _, captured| {
            let known = select(&parts.body.results, &linear, false);
            let mut results = parts.write_known(b, captured, &[&known[..], &residuals[own]].concat());
            let kept: Values = results.drain(known.len()..).collect();
            for (other, (parts, _)) in branches.iter().enumerate() {
                let zeros = residuals[other].iter().map(|&residual| b.full(parts.body.tensor(residual), 0.0));
                if other == own { results.extend_from_slice(&kept) } else { results.extend(zeros) }
            }
            Ok(results)
        })?);
    }
    let known = b.emit_with(inst.op.clone(), selector, regions);

    let (mut regions, mut kept) = (Vec::new(), &known[select(&linear, &linear, false).len()..]);
    for ((parts, range), residuals) in branches.iter().zip(&residuals) {
        let own = kept.split_off(..residuals.len()).expect("each branch's residuals were returned");
        regions.push(region(b, Vec::new(), &[&inputs[range.clone()], own].concat(), |b, _, captured| {
            let given = [&parts.body.params[..], residuals].concat();
            Ok(parts.write(b, &given, captured, &select(&parts.body.results, &linear, true), is_checkpoint))
        })?);
    }
    Ok(merge(&linear, &known, &b.emit_with(inst.op.clone(), selector, regions)))
}

/// Splits a manual computation. Each residual passes from the known part to the linear one with a leading axis, which
/// is split over the mesh axes along which the residual varies.
fn split_manual(
    b: &mut Builder,
    manual: &Manual,
    body: &Body,
    inputs: &[Value],
    flags: &[bool],
) -> Result<Values> {
    let parts = Parts::new(body, flags)?;
    let (body, linear) = (&parts.body, parts.flags(&parts.body.results));
    let (known, targets) = (select(&body.results, &linear, false), select(&body.results, &linear, true));
    let residuals = parts.residuals(&targets, &[], |value| {
        body.ty(value).as_tensor().is_some()
            && parts.is_costly(value, |operand| body.params.contains(&operand))
    });
    // The axes of an enclosing computation count too, since the body may have collectives along them.
    let (mesh, own) = (manual.mesh.clone(), ManualAxes::default().and(manual).all);
    let everywhere = ManualAxes { all: AxisSet::of(&mesh, 0..mesh.axes.len()), mesh };
    let types = Variance::new(everywhere).values(body, &AxisSet::split_by(manual, &manual.inputs));
    let stacked = |&value: &Value| {
        let by_device = DimSharding { axes: (types[value.index()] & own).list(&manual.mesh), open: false };
        TensorSharding::replicated(&manual.mesh, body.ty(value).rank()).with_leading(by_device)
    };
    let stacked: Vec<TensorSharding> = residuals.iter().map(stacked).collect();

    let first = region(b, body.types(&select(&body.params, flags, false)), &[], |b, arguments, _| {
        let mut results = parts.write_known(b, arguments, &[&known[..], &residuals].concat());
        results[known.len()..].iter_mut().for_each(|row| *row = b.reshape(*row, &prefixed(1, b.shape(*row))));
        Ok(results)
    })?;
    let rows = first.body.types(&first.body.results[known.len()..]);
    let outputs = [select(&manual.outputs, &linear, false), stacked.clone()].concat();
    let op = manual.between(select(&manual.inputs, flags, false), outputs);
    let values = b.emit_with(op, &select(inputs, flags, false), vec![first]);

    let second = region(b, [body.types(&body.params), rows].concat(), &[], |b, arguments, _| {
        let (given, mut arguments) = ([&body.params[..], &residuals].concat(), arguments.to_vec());
        (inputs.len()..given.len())
            .for_each(|row| arguments[row] = b.reshape(arguments[row], body.shape(given[row])));
        Ok(parts.write(b, &given, &arguments, &targets, false))
    })?;
    let op = manual.between([&manual.inputs[..], &stacked].concat(), select(&manual.outputs, &linear, true));
    Ok(merge(&linear, &values, &b.emit_with(op, &[inputs, &values[known.len()..]].concat(), vec![second])))
}
