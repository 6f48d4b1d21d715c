//! From a body to steps. Every value gets fresh buffers, joined by copies that `coalesce` then removes.

use super::classify::Class;
use super::coalesce::coalesce;
use super::fusion::Fusion;
use super::methods::StepMethods as _;
use super::{External, PlanBuilder, arena, groups};
use crate::common::*;
use crate::compile::Target;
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
    pub buffers: Vec<Option<Leaves>>,
    pub steps: Vec<Step>,
}

impl PlanBuilder {
    /// `donated` are the positions of the parameters whose memory may be reused.
    pub fn new(body: &Body, donated: &[usize], target: Target) -> Result<Self> {
        let plan = Plan { threads: target.threads, ..Plan::default() };
        let mut plan = Self { plan, kernels: Vec::new(), externals: Vec::new(), target };
        let (mut params, mut owned) = (Vec::new(), Vec::new());
        for (position, &param) in body.params.iter().enumerate() {
            let argument =
                |ty: &TensorType| plan.allocate(ty.bytes(), Allocation::Argument(plan.plan.buffers.len()));
            let leaves: Leaves = body.ty(param).tensors().into_iter().map(argument).collect();
            owned.extend(leaves.iter().filter(|_| donated.contains(&position)));
            params.push(leaves);
        }
        let first_local = plan.buffers.len();
        let (mut steps, results) = plan.block(body, params)?;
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

    /// Returns the steps of a body, and the buffers of its results.
    fn block(&mut self, body: &Body, params: Vec<Leaves>) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let (fusion, mut buffers) = (Fusion::new(body, &self.target.machine), vec![None; body.value_count()]);
        body.params.iter().zip(params).for_each(|(param, leaves)| buffers[param.index()] = Some(leaves));
        let mut block = BodyPlanner { plan: self, body, fusion, buffers, steps: Vec::new() };
        for (position, inst) in body.insts.iter().enumerate() {
            if inst.results.first().is_none_or(|&result| block.fusion.is_stored(result)) {
                let class = block.fusion.classes[position];
                let phase = if class == Class::Loop { "plan-loops" } else { "build-nests" };
                explain::phase(phase, || block.inst(inst, class))
                    .map_err(|error| error.at(&inst.location))?;
            }
        }
        let (results, steps) = (block.leaves(body.results.iter().copied()), block.steps);
        Ok((explain::phase("group", || groups::grouped(self, steps, &results)), results))
    }

    pub(super) fn temporary(&mut self, bytes: usize) -> BufferId {
        self.allocate(bytes, Allocation::Nowhere)
    }

    pub(super) fn copy(&self, steps: &mut Vec<Step>, from: &[BufferId], to: &[BufferId]) {
        let pairs = from.iter().zip(to).filter(|(_, to)| self.bytes(**to) > 0);
        steps.extend(pairs.map(|(&from, &to)| Step::Copy { from, to }));
    }
}

impl BodyPlanner<'_> {
    fn inst(&mut self, inst: &Inst, class: Class) -> Result<()> {
        let inputs = || self.leaves(inst.inputs());
        match (class, &inst.op) {
            (Class::Literal, Op::Constant(literal)) => {
                let buffer = self.plan.constant(literal.to_tensor()?);
                self.bind(&inst.results, &[buffer]);
            }
            (Class::Forward, Op::GetTupleElement { index }) => {
                let Type::Tuple(parts) = self.body.ty(inst.operands[0]) else { unreachable!("not a tuple") };
                let before: usize = parts[..*index].iter().map(|part| part.tensors().len()).sum();
                self.bind(&inst.results, &inputs()[before..]);
            }
            (Class::Forward, _) | (Class::View, Op::Reshape { .. }) => self.bind(&inst.results, &inputs()),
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

    pub fn region(&mut self, region: &Region, arguments: &[Leaves]) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let captures =
            region.captures.iter().map(|it| self.buffers[it.index()].clone().expect("it is stored"));
        self.plan.block(&region.body, arguments.iter().cloned().chain(captures).collect())
    }
}
