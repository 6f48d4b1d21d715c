//! The steps of an `if`, a `case`, or a call that was not inlined.

use super::coalesce::coalesce;
use super::steps::{BodyPlanner, Leaves};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Step};

/// The steps of a callee, which each call copies with its own buffers.
pub(super) struct Callee {
    /// For each input, the output that it lies in, if any.
    aliases: Vec<Option<usize>>,
    /// The stand-ins for the inputs, and then for the outputs.
    interface: Vec<BufferId>,
    steps: Vec<Step>,
}

impl BodyPlanner<'_> {
    pub(super) fn branch(&mut self, inst: &Inst) -> Result<()> {
        let outputs = self.fresh(&inst.results);
        // An array that a branch only updates is copied before the branches, where `coalesce` can remove the copy.
        let mut moved: Vec<(Value, Option<Leaves>)> = Vec::new();
        for (position, output) in self.leaves_by_value(&inst.results, &outputs).into_iter().enumerate() {
            if let Some(capture) = updated_capture(inst, position)
                && (self.fusion.is_last_reader(self.body, inst, capture)
                    || updated_captures(inst, position).all(|it| it == Some(capture)))
                && moved.iter().all(|(other, _)| *other != capture)
                && self.has_sizes(capture, &self.limits.needed(self.body, inst.results[position]))
            {
                let original = self.leaves([capture].into_iter());
                self.plan.copy(&mut self.steps, &original, &output);
                moved.push((capture, Some(output)));
            }
        }
        let selector = match inst.op {
            Op::Call { .. } => self.plan.constant(Tensor::from_bits(DType::I32, 0)),
            _ => self.leaves(inst.operands.iter().copied())[0],
        };
        self.exchange(&mut moved);
        let mut branches: Vec<_> = match inst.op {
            Op::Call { .. } => vec![self.call(inst, &outputs)?],
            _ => inst.regions.iter().map(|region| self.arm(inst, region, &[], &outputs)).try_collect()?,
        };
        self.exchange(&mut moved);
        if inst.op == Op::If {
            branches.reverse();
        }
        self.steps.push(Step::Branch { selector, branches });
        self.bind(&inst.results, &outputs);
        Ok(())
    }

    pub(super) fn arm(
        &mut self,
        inst: &Inst,
        region: &Region,
        arguments: &[Leaves],
        outputs: &[BufferId],
    ) -> Result<Vec<Step>> {
        let first_local = self.plan.buffers.len();
        let (mut steps, results) = self.region(inst, region, arguments)?;
        // A result may be the old value of another output.
        let aside = self.fresh(&inst.results);
        self.plan.copy(&mut steps, &results, &aside);
        self.plan.copy(&mut steps, &aside, outputs);
        coalesce(self.plan, &mut steps, first_local, outputs, outputs);
        Ok(steps)
    }

    fn call(&mut self, inst: &Inst, outputs: &[BufferId]) -> Result<Vec<Step>> {
        let (region, inputs) = (&inst.regions[0], self.leaves(inst.operands.iter().copied()));
        if !region.captures.is_empty() {
            return self.arm(inst, region, &self.leaves_by_value(&inst.operands, &inputs), outputs);
        }
        let aliases = inputs.iter().map(|input| outputs.iter().position(|it| it == input)).collect_vec();
        let callee = match self.callees.get(&region.body).filter(|known| known.aliases == aliases) {
            Some(known) => known.clone(),
            None => {
                let (mut inputs, outputs) = (self.fresh(&inst.operands), self.fresh(&inst.results));
                inputs
                    .iter_mut()
                    .zip(&aliases)
                    .for_each(|(it, alias)| *it = alias.map_or(*it, |at| outputs[at]));
                let steps =
                    self.arm(inst, region, &self.leaves_by_value(&inst.operands, &inputs), &outputs)?;
                let callee = Arc::new(Callee { aliases, interface: [inputs, outputs].concat(), steps });
                self.callees.insert(&region.body, callee.clone());
                callee
            }
        };
        let mut names: FxHashMap<BufferId, BufferId> =
            callee.interface.iter().copied().zip(inputs.iter().chain(outputs).copied()).collect();
        for (buffer, _) in callee.steps.iter().flat_map(Step::mentions) {
            if matches!(self.plan.buffers[buffer.0].allocation, Allocation::Nowhere) {
                names.entry(buffer).or_insert_with(|| self.plan.temporary(self.plan.size(buffer)));
            }
        }
        let mut steps = callee.steps.clone();
        steps
            .iter_mut()
            .for_each(|step| step.rename(&|buffer| names.get(&buffer).copied().unwrap_or(buffer)));
        Ok(steps)
    }
}

/// Lists what a branch's parameters stand for.
fn inputs_of<'a>(inst: &'a Inst, region: &'a Region) -> impl Iterator<Item = &'a Value> {
    inst.operands[..region.arguments().len()].iter().chain(&region.captures)
}

/// For each branch, the capture that it gives as its result at `position`, updated in place or not at all.
fn updated_captures(inst: &Inst, position: usize) -> impl Iterator<Item = Option<Value>> {
    inst.regions.iter().map(move |region| {
        let original = before_updates(&region.body, region.body.results[position]);
        region.body.params.iter().zip(inputs_of(inst, region)).find(|it| *it.0 == original).map(|it| *it.1)
    })
}

/// The one such capture of all the branches that have any.
pub(super) fn updated_capture(inst: &Inst, position: usize) -> Option<Value> {
    updated_captures(inst, position).flatten().all_equal_value().ok()
}

fn before_updates(body: &Body, mut value: Value) -> Value {
    while let Some(inst) = body.definition(value) {
        let position = inst.results.iter().position(|&result| result == value).expect("it defines the value");
        let earlier = match inst.op {
            Op::DynamicUpdateSlice | Op::Bounded(Bounded::Update { .. }) | Op::Scatter { .. } | Op::While => {
                Some(inst.operands[position])
            }
            Op::If | Op::Case => updated_capture(inst, position),
            _ => None,
        };
        let Some(earlier) = earlier.filter(|&earlier| body.ty(earlier) == body.ty(value)) else { break };
        value = earlier;
    }
    value
}
