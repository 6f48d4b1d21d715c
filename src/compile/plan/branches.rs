//! The steps of an `if` or a `case`.

use super::coalesce::coalesce;
use super::steps::{BodyPlanner, Leaves};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::execute::Step;

impl BodyPlanner<'_> {
    pub(super) fn branch(&mut self, inst: &Inst) -> Result<()> {
        let (outputs, mut branches) = (self.fresh(&inst.results), Vec::new());
        // An array that every branch only updates is copied before the branches, where `coalesce` can remove the copy.
        let mut moved: Vec<(Value, Option<Leaves>)> = Vec::new();
        for (position, output) in self.leaves_by_value(&inst.results, &outputs).into_iter().enumerate() {
            if let Some(capture) = updated_capture(inst, position)
                && moved.iter().all(|(other, _)| *other != capture)
            {
                let original = self.leaves([capture].into_iter());
                self.plan.copy(&mut self.steps, &original, &output);
                moved.push((capture, Some(output)));
            }
        }
        let selector = self.leaves(inst.operands.iter().copied())[0];
        self.exchange(&mut moved);
        for region in &inst.regions {
            let first_local = self.plan.buffers.len();
            let (mut steps, results) = self.region(region, &[])?;
            // A result may be the old value of another output.
            let aside = self.fresh(&inst.results);
            self.plan.copy(&mut steps, &results, &aside);
            self.plan.copy(&mut steps, &aside, &outputs);
            coalesce(self.plan, &mut steps, first_local, &outputs, &outputs);
            branches.push(steps);
        }
        self.exchange(&mut moved);
        if inst.op == Op::If {
            branches.reverse();
        }
        self.steps.push(Step::Branch { selector, branches });
        self.bind(&inst.results, &outputs);
        Ok(())
    }

    /// Swaps each value's buffers with those that are listed beside it.
    fn exchange(&mut self, values: &mut [(Value, Option<Leaves>)]) {
        for (value, leaves) in values {
            std::mem::swap(&mut self.buffers[value.index()], leaves);
        }
    }
}

/// The one capture that every branch gives as its result at `position`, updated in place or not at all.
fn updated_capture(inst: &Inst, position: usize) -> Option<Value> {
    let of_branch = |Region { body, captures }: &Region| {
        let original = before_updates(body, body.results[position]);
        body.params.iter().position(|&param| param == original).map(|param| captures[param])
    };
    inst.regions.iter().map(of_branch).reduce(|a, b| a.filter(|_| a == b))?
}

fn before_updates(body: &Body, mut value: Value) -> Value {
    while let Some(inst) = body.definition(value) {
        let position = inst.results.iter().position(|&result| result == value).expect("it defines the value");
        let earlier = match inst.op {
            Op::DynamicUpdateSlice | Op::Scatter { .. } | Op::While => Some(inst.operands[position]),
            Op::If | Op::Case => updated_capture(inst, position),
            _ => None,
        };
        let Some(earlier) = earlier.filter(|&earlier| body.ty(earlier) == body.ty(value)) else { break };
        value = earlier;
    }
    value
}
