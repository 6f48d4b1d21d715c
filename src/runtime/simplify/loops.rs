//! `while` loops: short ones are unrolled, and the others carry and repeat as little as possible.

use super::Simplifier;
use crate::ir::{Body, Op, Region, Value, Values};
use crate::runtime::interpreter::{self, Datum, Environment};

const MOST_UNROLLED_TRIPS: usize = 8;
const MOST_UNROLLED_OPS: usize = 600;

impl Simplifier {
    /// `used` says which of the loop's results are read.
    pub(super) fn emit_loop(&mut self, inits: &[Value], regions: &[Region], mut used: Vec<bool>) -> Values {
        let [condition, step] = regions else { unreachable!("a while has two regions") };
        if let Some(trips) = self.trips_to_unroll(inits, condition, step) {
            return (0..trips).fold(inits.into(), |state: Values, _| {
                self.inline(&step.body, &[&state[..], &step.captures].concat())
            });
        }

        // A carry stays if it changes, and if the loop's results, condition or effects depend on it.
        let read_by_condition = condition.body.live_values();
        used.iter_mut()
            .zip(condition.arguments())
            .for_each(|(used, param)| *used |= read_by_condition[param.index()]);
        loop {
            let live = live_for(&step.body, &used);
            let newly_used = |carry: &usize| !used[*carry] && live[step.arguments()[*carry].index()];
            let found: Vec<usize> = (0..inits.len()).filter(newly_used).collect();
            if found.is_empty() {
                break;
            }
            found.into_iter().for_each(|carry| used[carry] = true);
        }
        let changes = |carry: &usize| step.body.results[*carry] != step.arguments()[*carry];
        let kept: Vec<usize> = (0..inits.len()).filter(|&carry| used[carry]).filter(changes).collect();

        let condition = self.simplified_region(&narrowed(condition, inits, &kept, None));
        let step = self.simplified_region(&narrowed(step, inits, &kept, Some(&kept)));
        let step = self.hoist_invariants(&step);
        let operands: Values = kept.iter().map(|&carry| inits[carry]).collect();
        let types = self.out.types(&operands);
        let finals = self.out.append(Op::While, operands, vec![condition, step], types);
        let mut results: Values = inits.into();
        kept.iter().zip(finals).for_each(|(&carry, value)| results[carry] = value);
        results
    }

    /// Unrolling pays when the whole loop then fuses into one pass over its arrays, as threefry's rounds do.
    fn trips_to_unroll(&self, inits: &[Value], condition: &Region, step: &Region) -> Option<usize> {
        let is_fusible = |op: &Op| {
            op.is_elementwise()
                || matches!(
                    op,
                    Op::Constant(_) | Op::BroadcastInDim { .. } | Op::Reshape { .. } | Op::Slice { .. }
                )
        };
        if !step.body.insts.iter().chain(&condition.body.insts).all(|inst| is_fusible(&inst.op)) {
            return None;
        }
        let known = |&value: &Value| {
            self.out.splat(value).filter(|_| self.out.shape(value).is_empty()).cloned().map(Datum::Tensor)
        };
        let mut state: Vec<Option<Datum>> = inits.iter().map(known).collect();
        let run = |region: &Region, state: &[Option<Datum>]| {
            known_scalar_results(&region.body, state.iter().cloned().chain(region.captures.iter().map(known)))
        };
        for trips in 0..=MOST_UNROLLED_TRIPS.min(MOST_UNROLLED_OPS / step.body.insts.len().max(1)) {
            if run(condition, &state)[0].as_ref()?.tensor().bits_at(0) == 0 {
                return Some(trips);
            }
            state = run(step, &state);
        }
        None
    }

    /// Moves out of the loop the costly ops whose inputs never change, with whatever they read.
    fn hoist_invariants(&mut self, step: &Region) -> Region {
        let body = &*step.body;
        let mut varies = vec![false; body.value_count()];
        step.arguments().iter().for_each(|param| varies[param.index()] = true);
        let mut hoisted = Vec::new();
        for inst in &body.insts {
            if inst.has_effects() || inst.inputs().any(|input| varies[input.index()]) {
                inst.results.iter().for_each(|result| varies[result.index()] = true);
            } else if matches!(
                inst.op,
                Op::DotGeneral(_) | Op::Convolution(_) | Op::Reduce { .. } | Op::Transpose { .. }
            ) {
                hoisted.extend_from_slice(&inst.results);
            }
        }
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

/// Which values are live if only the `used` results are.
fn live_for(body: &Body, used: &[bool]) -> Vec<bool> {
    let results = body.results.iter().zip(used).filter(|(_, used)| **used).map(|(&result, _)| result);
    body.values_needed_for(results)
}

/// The region with only the `kept` carries as arguments. The others become captures of their initial values.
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

/// The results that follow from the known arguments by scalar ops.
fn known_scalar_results(body: &Body, arguments: impl Iterator<Item = Option<Datum>>) -> Vec<Option<Datum>> {
    let mut known: Vec<Option<Datum>> = vec![None; body.value_count()];
    body.params.iter().zip(arguments).for_each(|(param, argument)| known[param.index()] = argument);
    for inst in
        body.insts.iter().filter(|inst| body.shape(inst.result()).is_empty() && !inst.op.depends_on_device())
    {
        let inputs: Option<Vec<Datum>> = inst.inputs().map(|input| known[input.index()].clone()).collect();
        known[inst.result().index()] = inputs
            .and_then(|inputs| interpreter::evaluate(inst, &inputs, &Environment::default()).ok()?.pop());
    }
    body.results.iter().map(|result| known[result.index()].clone()).collect()
}
