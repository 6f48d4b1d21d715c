//! From a body to steps. Every value gets fresh buffers, joined by copies that `coalesce` then removes.

use super::branches::Callee;
use super::classify::Class;
use super::coalesce::coalesce;
use super::fusion::Fusion;
use super::layouts::Layouts;
use super::methods::StepMethods as _;
use super::rearranging::laid_out;
use super::{External, PlanBuilder, arena, groups};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::BodyLayouts;
use crate::compile::verify::verify;
use crate::explain;
use crate::ffi::Site;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Plan, Step};

/// A value's buffers: one for a tensor, none for a token, and its parts' for a tuple.
pub(super) type Leaves = SmallVec<[BufferId; 1]>;

/// One body on its way to being steps.
pub(super) struct BodyPlanner<'a> {
    pub plan: &'a mut PlanBuilder,
    pub body: &'a Body,
    pub fusion: Fusion,
    pub layouts: BodyLayouts,
    pub buffers: Vec<Option<Leaves>>,
    pub steps: Vec<Step>,
    pub callees: BodyCache<Arc<Callee>>,
}

impl PlanBuilder {
    /// `donated` are the positions of the parameters whose memory may be reused.
    pub fn new(body: &Body, donated: &[usize], target: Target) -> Result<Self> {
        let plan = Plan { threads: target.threads, ..Plan::default() };
        let layouts = explain::phase("choose-layouts", || Layouts::choose(body, &target));
        let mut plan = Self { plan, kernels: Vec::new(), externals: Vec::new(), target, layouts };
        let (mut params, mut owned) = (Vec::new(), Vec::new());
        for (position, &param) in body.params.iter().enumerate() {
            let argument =
                |ty: &TensorType| plan.allocate(ty.bytes(), Allocation::Argument(plan.plan.buffers.len()));
            let leaves: Leaves = body.ty(param).tensors().into_iter().map(argument).collect();
            owned.extend(leaves.iter().filter(|_| donated.contains(&position)));
            params.push(leaves);
        }
        let first_local = plan.buffers.len();
        let (mut steps, results) = plan.entry(body, params)?;
        let results =
            explain::phase("coalesce", || coalesce(&mut plan, &mut steps, first_local, &owned, &results));

        for (buffer, _) in steps.iter().flat_map(Step::mentions).filter(|mention| mention.1) {
            if let Allocation::Argument(position) = plan.buffers[buffer.0].allocation {
                plan.buffers[buffer.0].allocation = Allocation::Donated(position);
            }
        }
        for result in &results {
            if let allocation @ Allocation::Nowhere = &mut plan.buffers[result.0].allocation {
                *allocation = Allocation::Result;
            }
        }
        plan.arena_bytes = explain::phase("place", || {
            arena::place(&mut plan, &steps, 0, |_, offset| Allocation::Arena { offset })
        });
        let types = body.results.iter().flat_map(|&result| body.ty(result).tensors()).cloned();
        (plan.plan.steps, plan.plan.results) = (steps, results.into_iter().zip(types).collect());
        if is_verifying() {
            explain::phase("verify", || verify(&plan))?;
        }
        Ok(plan)
    }

    /// Returns the steps of the function, and the buffers of its results. Its caller knows only row-major arrays.
    fn entry(&mut self, body: &Body, params: Vec<Leaves>) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let mut planner = BodyPlanner::new(body, params, self.layouts.entry.clone(), self);
        body.params.iter().for_each(|&param| planner.adopt(param, &Location::Unknown));
        planner.insts()?;
        let results = body.results.iter().flat_map(|&it| planner.row_major(it, &Location::Unknown)).collect();
        Ok(planner.finish(results))
    }

    pub(super) fn temporary(&mut self, bytes: usize) -> BufferId {
        self.allocate(bytes, Allocation::Nowhere)
    }

    pub(super) fn copy(&self, steps: &mut Vec<Step>, from: &[BufferId], to: &[BufferId]) {
        let pairs = from.iter().zip(to).filter(|(_, to)| self.bytes(**to) > 0);
        steps.extend(pairs.map(|(&from, &to)| Step::Copy { from, to }));
    }
}

impl<'a> BodyPlanner<'a> {
    fn new(body: &'a Body, params: Vec<Leaves>, layouts: BodyLayouts, plan: &'a mut PlanBuilder) -> Self {
        let (fusion, mut buffers) = (Fusion::new(body, &plan.target.machine), vec![None; body.value_count()]);
        body.params.iter().zip(params).for_each(|(param, leaves)| buffers[param.index()] = Some(leaves));
        Self { plan, body, fusion, layouts, buffers, steps: Vec::new(), callees: BodyCache::default() }
    }

    fn insts(&mut self) -> Result<()> {
        for (position, inst) in self.body.insts.iter().enumerate() {
            if inst.results.first().is_none_or(|&result| self.fusion.is_stored(result)) {
                let class = self.fusion.classes[position];
                let plan = || match class.needs_row_major(&inst.op) {
                    true => self.in_row_major(inst, |planner| planner.inst(inst, class)),
                    false => self.inst(inst, class),
                };
                let phase = if class == Class::Loop { "plan-loops" } else { "build-nests" };
                explain::phase(phase, plan).map_err(|error| error.at(&inst.location))?;
            }
        }
        Ok(())
    }

    fn finish(self, results: Vec<BufferId>) -> (Vec<Step>, Vec<BufferId>) {
        (explain::phase("group", || groups::grouped(self.plan, self.steps, &results)), results)
    }

    fn inst(&mut self, inst: &Inst, class: Class) -> Result<()> {
        let inputs = || self.leaves(inst.inputs());
        match (class, &inst.op) {
            (Class::Literal, Op::Constant(literal)) => {
                let buffer =
                    self.plan.constant(laid_out(literal.to_tensor()?, self.layouts.of(inst.result()))?);
                self.bind(&inst.results, &[buffer]);
            }
            (Class::Forward, Op::GetTupleElement { index }) => {
                let Type::Tuple(parts) = self.body.ty(inst.operands[0]) else { unreachable!("not a tuple") };
                let before: usize = parts[..*index].iter().map(|part| part.tensors().len()).sum();
                self.bind(&inst.results, &inputs()[before..]);
            }
            (Class::Forward, _) => self.bind(&inst.results, &inputs()),
            (Class::View, Op::Reshape { .. }) if inst.values().map(|it| self.layouts.of(it)).all_equal() => {
                self.bind(&inst.results, &inputs())
            }
            (Class::Linalg, &Op::Linalg(routine)) => self.linalg(inst, routine),
            (Class::Loop, _) => self.while_loop(inst)?,
            (Class::Branch, _) => self.branch(inst)?,
            (Class::External, _) => {
                let (inputs, input_types) = (inputs(), self.body.types(&inst.inputs().collect_vec()));
                let outputs = self.fresh(&inst.results);
                self.bind(&inst.results, &outputs);
                let inputs = self.move_into_aliases(&inst.op, inputs, &outputs);
                self.steps.push(Step::Call { callee: self.plan.externals.len(), inputs, outputs });
                let output_types = self.body.types(&inst.results);
                let external = External { inst: inst.clone(), input_types, output_types };
                // A collective is a message between devices, which needs no kernel.
                if external.is_interpreted() && !inst.op.depends_on_device() {
                    let (name, why) = (inst.op.name(), "no kernel has its types or its form");
                    explain::declined(&inst.location, format_args!("{name} is interpreted: {why}"));
                }
                self.plan.externals.push(external);
            }
            _ => {
                let outputs = self.fresh(&inst.results);
                if class == Class::Update {
                    let originals = self.leaves(inst.operands[..outputs.len()].iter().copied());
                    self.plan.copy(&mut self.steps, &originals, &outputs);
                }
                if self.plan.bytes(outputs[0]) > 0 {
                    self.dispatches(inst, class, &outputs)?;
                }
                self.bind(&inst.results, &outputs);
            }
        }
        Ok(())
    }

    /// Copies each operand that a foreign handler updates in place into its result, and returns the other operands.
    fn move_into_aliases(&mut self, op: &Op, inputs: Vec<BufferId>, outputs: &[BufferId]) -> Vec<BufferId> {
        let mut inputs = inputs.into_iter().map(Some).collect_vec();
        for (alias, &output) in Site::of(op).into_iter().flat_map(Site::aliased_arrays).zip(outputs) {
            let moved = alias.and_then(|position| inputs[position].take());
            self.plan.copy(&mut self.steps, moved.as_slice(), &[output]);
        }
        inputs.into_iter().flatten().collect()
    }

    pub fn leaves(&self, values: impl Iterator<Item = Value>) -> Vec<BufferId> {
        values.flat_map(|it| self.buffers[it.index()].clone().expect("what a step reads is stored")).collect()
    }

    pub fn fresh(&mut self, values: &[Value]) -> Vec<BufferId> {
        let tensors = values.iter().flat_map(|&value| self.body.ty(value).tensors());
        tensors.map(|ty| self.plan.temporary(ty.bytes())).collect()
    }

    pub fn bind(&mut self, values: &[Value], buffers: &[BufferId]) {
        for (value, leaves) in values.iter().zip(self.leaves_by_value(values, buffers)) {
            self.buffers[value.index()] = Some(leaves);
        }
    }

    /// Gives each value its share of `buffers`.
    pub fn leaves_by_value(&self, values: &[Value], buffers: &[BufferId]) -> Vec<Leaves> {
        let mut buffers = buffers.iter().copied();
        values.iter().map(|&it| buffers.by_ref().take(self.body.ty(it).tensors().len()).collect()).collect()
    }

    /// Returns the steps of a region, and the buffers of its results.
    pub fn region(&mut self, region: &Region, arguments: &[Leaves]) -> Result<(Vec<Step>, Vec<BufferId>)> {
        self.region_with(region, &region.body, arguments)
    }

    /// Plans a `body` in place of the region's own, which has the same values.
    pub fn region_with(
        &mut self,
        region: &Region,
        body: &Body,
        arguments: &[Leaves],
    ) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let captures =
            region.captures.iter().map(|it| self.buffers[it.index()].clone().expect("it is stored"));
        let params = arguments.iter().cloned().chain(captures).collect();
        let mut planner = BodyPlanner::new(body, params, self.plan.layouts.of(region), self.plan);
        planner.insts()?;
        let results = planner.leaves(body.results.iter().copied());
        Ok(planner.finish(results))
    }

    /// Swaps each value's buffers with those that are listed beside it.
    pub fn exchange(&mut self, values: &mut [(Value, Option<Leaves>)]) {
        for (value, leaves) in values {
            std::mem::swap(&mut self.buffers[value.index()], leaves);
        }
    }
}
