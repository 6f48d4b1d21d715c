//! Cuts a function into what comes before its kernel, what can go into it, and what comes after.

use std::sync::atomic::Ordering;

use super::fusible::emit_fusible;
use super::graph::{Graph, replay};
use super::kernel::Groups;
use super::output::Bundle;
use super::packing::unpacked;
use super::{Fusion, Kernel, OutputFusion, noting_calls};
use crate::frontend::common::*;
use crate::frontend::trace::{explain, recover, site, with_aliases};
use crate::ir::*;
use crate::passes::{Pass, physicalized_around_fusibles, run_on_body};

/// Moves the work around the first [`fusible`](super::fusible) in `f` into that kernel. The results are those of `f`.
///
/// ```
/// use tracelo::fuser::fuse;
/// use tracelo::kernels::{Tiling, matmul};
/// # use tracelo::prelude::*;
/// let layer = fuse(|(x, w): &(Array, Array)| nn::relu(&(matmul(&(x * 2), w, Tiling::default()) - 3)));
/// assert_eq!(layer(&(Array::from([[1f32, 2.0]]), eye(2, DType::F32))).to_vec::<f32>()?, [0.0, 1.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn fuse<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Out {
    FuseOptions::default().fuse(f)
}

/// [`fuse`] with options.
#[derive(Clone, Copy, Debug, Default)]
pub struct FuseOptions {
    is_strict: bool,
    stays_packed: bool,
}

impl FuseOptions {
    /// Makes an op around the kernel that has no tile rule an error, instead of running that op whole.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Leaves the fused kernel in the trace as a fusible, and the operands of all fusibles packed, instead of
    /// [`physicalize`](super::physicalize)-ing it.
    #[must_use]
    pub fn without_physicalizing(self) -> Self {
        Self { stays_packed: true, ..self }
    }

    /// Does what [`fuse`] does, with these options.
    #[track_caller]
    pub fn fuse<In: Tree, Out: Tree, F: Fn(&In) -> Out>(self, f: F) -> impl Fn(&In) -> Out + use<In, Out, F> {
        lifted(move |x: &In| self.apply(&f, x, &mut Vec::new()))
    }

    /// Traces the fused function, and returns the error that strict mode would give for each op that has to run whole.
    #[track_caller]
    pub fn report<In: Tree, Out: Tree>(self, f: impl Fn(&In) -> Out, argument: &In) -> Result<Vec<Error>> {
        let mut report = Vec::new();
        trace_at(&Location::caller(), argument, |x| self.apply(&f, &x, &mut report))?;
        Ok(report)
    }

    fn apply<In: Tree, Out: Tree>(self, f: impl Fn(&In) -> Out, x: &In, report: &mut Vec<Error>) -> Out {
        let ((result, closure), calls_fusible) = noting_calls(|| trace_call(x, |x| f(&x)));
        let fuse = |closure: Closure| {
            require!(!closure.body.is_symbolic(), unsupported!("`fuse` needs extents that are numbers"));
            // Tiles pass through the ops of a dtype's rules, and not through an op on a packed value.
            let original = match self.stays_packed {
                true => run_on_body(&[Pass::Flatten], &physicalized_around_fusibles(&closure.body)?)?,
                false => run_on_body(&[Pass::Physicalize, Pass::Flatten], &closure.body)?,
            };
            let body = remove_dead_code(without_derivative_rules(&original));
            if !is_reachable(&body, calls_fusible || original.find_op(is_fusible).is_some())? {
                let message = "no fusible is left to fuse: it is unused, or inlined by a derivative, which belongs outside `fuse`";
                let error = unsupported!("{message}").at(&site());
                require!(!self.is_strict, error);
                report.push(error);
            }
            let arguments = [x.leaves(), closure.captures].concat();
            // Custom rules and checkpoints apply to whole arrays, so they are lost in the fused form.
            let mut changes_derivative = original.insts.iter().any(|inst| wrapped_function(inst).is_some());
            let rebuild = |it| {
                let rebuilt = self.rebuild(body, it, report, &mut changes_derivative);
                rebuilt.unwrap_or_else(|error| vec![poison(error)])
            };
            let fused = trace(&arguments, rebuild).1?;
            let body =
                if self.stays_packed { fused.body } else { run_on_body(&[Pass::Physicalize], &fused.body)? };
            let captures = [&arguments[..], &fused.captures].concat();
            let fused = Closure { body, captures };
            if !changes_derivative {
                return fused.inline(&fused.body, &[]);
            }
            let original = Closure { body: original, captures: arguments };
            emit_with(Op::Derivative(Derivative::Fused), [], &[fused, original])
        };
        with_results(&result, closure.and_then(fuse))
    }

    /// Traces `body` again, with its first fusible fused.
    fn rebuild(
        self,
        body: Body,
        arguments: Vec<Array>,
        report: &mut Vec<Error>,
        changes_derivative: &mut bool,
    ) -> Result<Vec<Array>> {
        let mut arrays = vec![None; body.value_count()];
        body.params.iter().zip(arguments).for_each(|(param, array)| arrays[param.index()] = Some(array));
        let first = body.insts.iter().position(|inst| is_fusible(&inst.op)).unwrap_or(body.insts.len());
        let is_ready = |inst: &Inst, arrays: &[Option<Array>]| {
            inst.inputs().all(|input| arrays[input.index()].is_some())
        };
        let mut is_done = vec![false; body.insts.len()];
        for (position, inst) in body.insts.iter().enumerate() {
            if position < first || (position > first && !inst.has_effects() && is_ready(inst, &arrays)) {
                replay(&body, inst, &mut arrays)?;
                is_done[position] = true;
            }
        }
        let graph = Arc::new(Graph {
            body,
            whole: arrays.clone(),
            is_strict: self.is_strict,
            report: Mutex::default(),
            changes_derivative: false.into(),
        });
        let body = &graph.body;
        if let Some(Inst { op: Op::Fusible(op), location, .. }) = body.insts.get(first) {
            match &Kernel::of(op) {
                Some(kernel) if kernel.is_empty() => {}
                Some(kernel) => {
                    let outputs = output_fusions(&graph, first, kernel)?;
                    let context = format!("in the fusible {:?}, called at {location} and fused", op.name);
                    let run = || {
                        let groups =
                            self.trace_kernel(&graph, &body.insts[first], &op.name, kernel, &outputs)?;
                        absorb(&graph, first, groups, &outputs, &mut arrays, &mut is_done)
                    };
                    recover(run).map_err(|error| explain(error, &context))?;
                }
                None => graph.fall_back(first, "in place of")?,
            }
        }
        for (inst, _) in body.insts.iter().zip(is_done).filter(|(_, is_done)| !is_done) {
            replay(body, inst, &mut arrays)?;
        }
        *changes_derivative |= graph.changes_derivative.load(Ordering::Relaxed);
        report.extend(graph.report.lock().drain(..).map(|entry| entry.1));
        Ok(body.results.iter().filter_map(|result| arrays[result.index()].clone()).collect())
    }

    /// Traces the body of the fusible `inst` again, with fusions.
    fn trace_kernel(
        self,
        graph: &Arc<Graph>,
        inst: &Inst,
        name: &Arc<str>,
        kernel: &Kernel,
        outputs: &[OutputFusion],
    ) -> Result<Groups> {
        let pack = |operand: Value| match graph.body.definition(operand)? {
            Inst { op: Op::Pack(packing), operands: parts, .. } => Some((packing, &parts[..])),
            _ => None,
        };
        let parts = inst.operands.iter().flat_map(|it| pack(*it).map_or(std::slice::from_ref(it), |it| it.1));
        let run = || kernel.trace(parts.map(|&part| Fusion::computed(graph, part)).collect(), outputs);
        if !self.stays_packed {
            return run();
        }
        // The kernel reads the parts through its packed operands, and captures whatever else its fusions need.
        let (packed, packs): (Vec<Array>, Vec<_>) =
            inst.operands.iter().filter_map(|&it| Some((graph.whole(it).clone(), pack(it)?))).unzip();
        let (groups, closure) = trace(&packed, |operands| {
            let own = operands.iter().zip(&packs).map(|(operand, (packing, parts))| {
                unpacked(
                    operand,
                    &packing.dtype,
                    parts.iter().map(|&part| graph.body.tensor(part).clone()).collect(),
                )
            });
            let groups = match own.flatten_ok().collect::<Result<Vec<_>>>() {
                Ok(own) => {
                    with_aliases(packs.iter().flat_map(|it| it.1).map(|&it| graph.whole(it)).zip(&own), run)
                }
                Err(error) => Err(error),
            };
            groups.unwrap_or_else(|error| vec![vec![poison(error)]])
        });
        let results = emit_fusible(name.clone(), Handle::new(Arc::new(AlreadyFused)), closure?, &packed)?;
        Ok(with_leaves(&groups, Ok(results)))
    }
}

/// What a fusible holds in place of a [`Kernel`] once it has absorbed the work around it.
struct AlreadyFused;

/// Whether the op is a fusible that has not been fused yet.
fn is_fusible(op: &Op) -> bool {
    matches!(op, Op::Fusible(it) if it.kernel.as_ref().and_then(Handle::get::<AlreadyFused>).is_none())
}

/// Whether there is a fusible to fuse. Having none is an error, unless one was called and has since been removed or
/// inlined.
fn is_reachable(body: &Body, calls_fusible: bool) -> Result<bool> {
    if body.insts.iter().any(|inst| is_fusible(&inst.op)) {
        return Ok(true);
    }
    match body.insts.iter().find_map(|holder| Some((holder, holder.find_op(is_fusible)?))) {
        Some((holder, fusible)) => {
            let (name, place) = (holder.op.name(), &holder.location);
            Err(invalid!("`fuse` cannot reach this fusible inside the {name} at {place}; fuse there")
                .at(&fusible.location))
        }
        None if calls_fusible => Ok(false),
        None => Err(invalid!("`fuse` needs a function that calls a fusible")),
    }
}

fn wrapped_function(inst: &Inst) -> Option<&Region> {
    inst.regions.first().filter(|_| matches!(inst.op, Op::Derivative(_)))
}

/// Replaces each op that steers differentiation by its function, through which tiles can pass.
fn without_derivative_rules(body: &Body) -> Body {
    let Ok(bare) = body.rewrite::<std::convert::Infallible>(|out, rewriter, inst| {
        let function = wrapped_function(inst);
        Ok(function.map(|function| rewriter.inline(out, inst, &without_derivative_rules(&function.body))))
    });
    bare
}

/// Makes an output fusion for each group of results. It holds the ops without effects that depend only on that group
/// and on values that are known before the kernel.
fn output_fusions(graph: &Arc<Graph>, first: usize, kernel: &Kernel) -> Result<Vec<OutputFusion>> {
    let (body, mut outputs) = (&graph.body, Vec::new());
    // For each value, the lowest and highest group that it depends on, and whether it is in an output fusion.
    let mut origins: Vec<Option<(usize, usize, bool)>> = vec![None; body.value_count()];
    let mut results = body.insts[first].results.iter().copied();
    for (group, &size) in kernel.group_sizes.iter().enumerate() {
        let inputs: Vec<Value> = results.by_ref().take(size).collect();
        inputs.iter().for_each(|input| origins[input.index()] = Some((group, group, true)));
        outputs.push(OutputFusion { graph: graph.clone(), group, inputs, work: Vec::new() });
    }
    for (position, inst) in body.insts.iter().enumerate().skip(first + 1) {
        let known = inst.inputs().filter_map(|input| origins[input.index()]);
        let Some((low, high, is_inside)) = known.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 && b.2))
        else {
            continue;
        };
        let is_available =
            |input: Value| origins[input.index()].is_some() || graph.whole[input.index()].is_some();
        let is_inside = is_inside && low == high && !inst.has_effects() && inst.inputs().all(is_available);
        outputs[low].work.extend(is_inside.then_some(position));
        inst.results.iter().for_each(|result| origins[result.index()] = Some((low, high, is_inside)));
    }
    for (position, &result) in body.results.iter().enumerate() {
        if let Some(((low, high, _), inst)) =
            origins[result.index()].filter(|it| it.0 != it.1).zip(body.definition(result))
        {
            return Err(invalid!("result {position}, from this {}, depends on both output groups {low} and {high} of the fusible; make them one",
                inst.op.name()).at(&inst.location));
        }
    }
    Ok(outputs)
}

/// Records which values the fused kernel has given, and which ops it has absorbed.
fn absorb(
    graph: &Graph,
    first: usize,
    groups: Groups,
    outputs: &[OutputFusion],
    arrays: &mut [Option<Array>],
    is_done: &mut [bool],
) -> Result<()> {
    let body = &graph.body;
    is_done[first] = true;
    for (output, leaves) in outputs.iter().zip(groups) {
        let results = leaves.leaves();
        let values = match leaves.first().and_then(Bundle::of) {
            Some((bundle, _)) if bundle.blocks.is_some() || bundle.group != output.group => {
                return Err(Bundle::misused());
            }
            Some((bundle, _)) => &bundle.values,
            None => &output.inputs,
        };
        let types = results.iter().map(Array::ty).collect::<Result<Vec<_>>>()?;
        if !types.into_iter().eq(values.iter().map(|&value| body.tensor(value))) {
            let (group, given) = (output.group, describe(&results));
            return Err(type_error!(
                "group {group} is ({given}) when fused, which does not fit what it is unfused"
            ));
        }
        values.iter().zip(results).for_each(|(value, array)| arrays[value.index()] = Some(array));
        // An op must still run only if a result or another remaining op reads a value of it that the kernel did not
        // give.
        let mut is_missing = vec![false; body.value_count()];
        body.results.iter().for_each(|result| is_missing[result.index()] = true);
        for (position, inst) in body.insts.iter().enumerate().skip(first + 1).rev() {
            if output.work.binary_search(&position).is_ok() {
                is_done[position] =
                    inst.results.iter().all(|it| arrays[it.index()].is_some() || !is_missing[it.index()]);
            }
            inst.inputs().filter(|_| !is_done[position]).for_each(|input| is_missing[input.index()] = true);
        }
    }
    Ok(())
}
