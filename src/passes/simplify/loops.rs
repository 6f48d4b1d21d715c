//! `while` loops: short ones are unrolled, and the others carry and repeat as little as possible.

use super::{Rule, Simplifier};
use crate::common::*;
use crate::explain;
use crate::interpret::Counter;
use crate::ir::*;

/// Unrolling more than this would take LLVM too long.
const MOST_UNROLLED_OPS: usize = 600;

impl Simplifier<'_> {
    /// Appends a loop whose regions have been simplified. `used` says which of its results are read.
    pub(super) fn emit_loop(&mut self, mut inst: Inst, used: Vec<bool>) -> Values {
        let mut results = inst.operands.clone();
        let kept =
            if self.has(Rule::TrimLoops) { needed_carries(&inst, used) } else { (0..used.len()).collect() };
        if kept.len() < results.len() {
            let dropped = results.len() - kept.len();
            let remark = format_args!("removed {dropped} unchanged or unused carries of a loop");
            explain::applied(&inst.location, remark);
            let [condition, step] = [(0, None), (1, Some(&kept[..]))]
                .map(|(region, kept_results)| narrowed(&inst.regions[region], &results, &kept, kept_results));
            inst.regions = vec![self.region(&condition), self.region(&step)];
            inst.operands = kept.iter().map(|&carry| results[carry]).collect();
            inst.shardings = inst.shardings.map(|all| kept.iter().map(|&carry| all[carry].clone()).collect());
        }
        let finals = if let Some(iterations) = self.iterations_to_unroll(&inst) {
            explain::applied(&inst.location, format_args!("unrolled the {iterations} iterations of a loop"));
            let Region { body, captures } = &inst.regions[1];
            (0..iterations)
                .fold(inst.operands, |state, _| self.inline(body, &[&state[..], captures].concat()))
        } else {
            if self.has(Rule::HoistInvariants) {
                let trip_count = Counter::of(&self.out, &inst).map(|counter| counter.trip_count);
                inst.regions[1] = self.hoist_invariants(&inst.regions[1], trip_count);
            }
            let types = self.out.types(&inst.operands);
            self.append(inst, types)
        };
        kept.iter().zip(finals).for_each(|(&carry, value)| results[carry] = value);
        results
    }

    /// Unrolling pays when the whole loop then fuses into one pass over its arrays, as threefry's rounds do.
    fn iterations_to_unroll(&self, inst: &Inst) -> Option<usize> {
        let is_fusible = |op: &Op| {
            let moves = matches!(op, Op::BroadcastInDim { .. } | Op::Reshape { .. } | Op::Slice { .. });
            moves || op.is_elementwise() || matches!(op, Op::Constant(_))
        };
        let step = &inst.regions[1].body.insts;
        self.has(Rule::UnrollLoops).then_some(())?;
        let subject = "the loop is not unrolled";
        if let Some(other) = step.iter().find(|inst| !is_fusible(&inst.op)) {
            explain::declined(&inst.location, format_args!("{subject}: it has a {}", other.op.name()));
            return None;
        }
        let iterations = Counter::of(&self.out, inst).map_or(usize::MAX, |counter| counter.trip_count);
        let conditions = [
            (iterations <= self.context.machine.unrolled_iterations, "its trip count is large or unknown"),
            (iterations.saturating_mul(step.len()) <= MOST_UNROLLED_OPS, "it has too many ops"),
        ];
        explain::all_hold(&inst.location, subject, conditions).then_some(iterations)
    }

    /// Moves out of the loop the work whose inputs never change, with whatever it reads. Unless the loop
    /// surely runs, its condition may be what keeps an op from failing or from never ending, so those stay.
    fn hoist_invariants(&mut self, step: &Region, trip_count: Option<usize>) -> Region {
        let surely_runs = trip_count.is_some_and(|count| count > 0);
        let iterations = trip_count.unwrap_or(self.context.machine.guessed_trip_count);
        let body = &*step.body;
        let mut varies = vec![false; body.value_count()];
        step.arguments().iter().for_each(|param| varies[param.index()] = true);
        let (mut hoisted, mut is_computed) = (Vec::new(), vec![false; body.value_count()]);
        // This has the bytes of the largest array from outside that each value is computed from.
        let mut sources: Vec<usize> =
            body.values().map(|it| body.ty(it).as_tensor().map_or(0, TensorType::bytes)).collect();
        for inst in &body.insts {
            let is_varying = inst.has_effects() || inst.inputs().any(|input| varies[input.index()]);
            if is_varying || (!surely_runs && inst.find_op(|op| !always_returns(op)).is_some()) {
                inst.results.iter().for_each(|result| varies[result.index()] = true);
                let len = |value: Value| body.ty(value).as_tensor().map_or(0, TensorType::len);
                let reads_little = matches!(inst.op, Op::DynamicSlice { .. } | Op::Gather { .. })
                    && len(inst.result()).saturating_mul(iterations) < len(inst.operands[0]);
                let inputs = inst.inputs().skip(usize::from(reads_little));
                hoisted.extend(inputs.filter(|input| is_computed[input.index()]));
            } else if is_costly(&inst.op) {
                explain::applied(&inst.location, format_args!("moved {} out of its loop", inst.op.name()));
                hoisted.extend_from_slice(&inst.results);
            } else if let [result] = inst.results[..] {
                // What is larger than its operands, as a broadcast or a widened weight is, is better computed where it is read.
                let bytes = |value: Value| body.ty(value).as_tensor().map_or(usize::MAX, TensorType::bytes);
                let largest = inst.operands.iter().map(|&it| sources[it.index()]).max().unwrap_or(0);
                // Bytes may be packed weights, whose parts would together take several times their memory.
                let is_byte = body
                    .ty(result)
                    .as_tensor()
                    .is_some_and(|it| it.dtype.size() == 1 && it.dtype != DType::Bool);
                let is_compact =
                    !is_byte && bytes(result) <= largest.min(self.context.machine.packed_invariant_bytes);
                let computed = || inst.operands.iter().copied().filter(|it| is_computed[it.index()]);
                let is_work = inst.op.is_elementwise()
                    || matches!(inst.op, Op::Gather { .. })
                    || computed().next().is_some();
                if !is_compact {
                    hoisted.extend(computed());
                }
                (is_computed[result.index()], sources[result.index()]) = (is_compact && is_work, largest);
            }
        }
        let hoisted: Vec<Value> = hoisted.into_iter().unique().collect();
        if hoisted.is_empty() {
            return step.clone();
        }
        let mut prologue = body.clone();
        prologue.params.drain(..step.arguments().len());
        prologue.insts.retain(|inst| !inst.has_effects());
        prologue.results = hoisted.clone();
        let outer = self.inline(&prologue, &step.captures);
        step.capturing(&hoisted, &outer)
    }
}

/// Whether the op is known to give its results, whatever its operands and wherever it runs.
fn always_returns(op: &Op) -> bool {
    match op {
        Op::Constant(_) | Op::Iota { .. } | Op::BitcastConvert(_) | Op::Pad(_) => true,
        Op::Concatenate { .. } | Op::DynamicUpdateSlice | Op::Gather { .. } | Op::Scatter { .. } => true,
        Op::Sort { .. } | Op::TopK { .. } | Op::ReduceWindow(_) | Op::Fft { .. } => true,
        Op::Cholesky { .. } | Op::TriangularSolve { .. } | Op::Linalg(_) | Op::If | Op::Case => true,
        op => op.is_elementwise() || op.is_view() || is_costly(op),
    }
}

fn is_costly(op: &Op) -> bool {
    match op {
        Op::Transpose { permutation } => permutation.last() != Some(&permutation.len().wrapping_sub(1)),
        Op::DotGeneral(_) | Op::Convolution(_) | Op::Reduce { .. } | Op::OptimizationBarrier => true,
        _ => false,
    }
}

/// Returns the carries that change, and that the `used` results, the condition or an effect depend on.
fn needed_carries(inst: &Inst, mut used: Vec<bool>) -> Vec<usize> {
    let (condition, step) = (&inst.regions[0].body, &inst.regions[1].body);
    let is_tested = condition.live_values();
    used.iter_mut().zip(&condition.params).for_each(|(used, param)| *used |= is_tested[param.index()]);
    loop {
        let live = step.values_needed_for(step.results.iter().zip(&used).filter(|it| *it.1).map(|it| *it.0));
        let grown: Vec<bool> =
            used.iter().zip(&step.params).map(|(&used, param)| used || live[param.index()]).collect();
        if std::mem::replace(&mut used, grown) == used {
            return (0..used.len())
                .filter(|&carry| used[carry] && step.results[carry] != step.params[carry])
                .collect();
        }
    }
}

/// Returns the region with only the `kept` carries as arguments. The others become captures of their initial values.
fn narrowed(region: &Region, inits: &[Value], kept: &[usize], kept_results: Option<&[usize]>) -> Region {
    let mut body = (*region.body).clone();
    let dropped = || (0..inits.len()).filter(|carry| kept.binary_search(carry).is_err());
    let order = kept.iter().copied().chain(dropped()).chain(inits.len()..body.params.len());
    body.params = order.map(|position| region.body.params[position]).collect();
    if let Some(kept) = kept_results {
        body.results = kept.iter().map(|&carry| region.body.results[carry]).collect();
    }
    let captures = dropped().map(|carry| inits[carry]).chain(region.captures.iter().copied()).collect();
    Region { body: body.into(), captures }
}
