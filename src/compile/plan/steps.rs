//! From a body to steps. Every value gets fresh buffers, joined by copies that `coalesce` then removes.

use super::branches::Callee;
use super::classify::Class;
use super::coalesce::coalesce;
use super::fusion::Fusion;
use super::layouts::Layouts;
use super::rearranging::laid_out;
use super::{External, PlanBuilder, demand, groups, open};
use crate::common::*;
use crate::compile::Target;
use crate::compile::nest::{BodyLayouts, Extents, Limits, whole};
use crate::compile::verify::verify;
use crate::explain;
use crate::ffi::Site;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Open, Plan, Step};

/// A value's buffers: one for a tensor, none for a token, and its parts' for a tuple.
pub(super) type Leaves = SmallVec<[BufferId; 1]>;

/// One body on its way to being steps.
pub(super) struct BodyPlanner<'a> {
    pub plan: &'a mut PlanBuilder,
    pub body: &'a Body,
    pub fusion: Fusion,
    pub layouts: BodyLayouts,
    pub limits: Limits,
    pub buffers: Vec<Option<Leaves>>,
    pub steps: Vec<Step>,
    pub callees: BodyCache<Arc<Callee>>,
}

impl PlanBuilder {
    /// `donated` are the positions of the parameters whose memory may be reused. A function whose extents vary has `sizes`.
    pub fn new(body: &Body, donated: &[usize], sizes: Option<&Sizes>, target: Target) -> Result<Self> {
        let plan = Plan { threads: target.threads, tuning: target.machine.tuning.clone(), ..Plan::default() };
        let choose = || explain::phase("choose-layouts", || Layouts::choose(body, &target));
        // The cost model knows only static extents.
        let varies = sizes.is_some() || body.find_op(Op::is_bounded).is_some();
        let layouts = if varies { Layouts::default() } else { choose() };
        let known_symbols = sizes.map(|it| it.symbols.clone()).unwrap_or_default();
        let (kernels, externals) = (Vec::new(), Vec::new());
        let mut plan = Self {
            plan,
            kernels,
            externals,
            target,
            layouts,
            sizes: FxHashMap::default(),
            known_symbols,
            table: None,
            is_in_tiny_loop: false,
        };
        let extents = |values: &[Value], given: Option<&Vec<Vec<Size>>>| match given {
            Some(all) => all.iter().map(|sizes| sizes[..].into()).collect_vec(),
            None => values.iter().map(|&value| whole(body, value)).collect(),
        };
        let (mut params, mut owned) = (Vec::new(), Vec::new());
        for (position, (&param, extents)) in
            body.params.iter().zip(extents(&body.params, sizes.map(|it| &it.params))).enumerate()
        {
            let argument = |bytes| plan.buffer(bytes, Allocation::Argument(plan.plan.buffers.len()));
            let leaves: Leaves = bytes_of(body.ty(param), &extents).into_iter().map(argument).collect();
            owned.extend(leaves.iter().filter(|_| donated.contains(&position)));
            params.push((leaves, extents));
        }
        plan.table = plan.symbol_table(sizes.map_or(0, |it| it.shapes.symbols.len()));
        let first_local = plan.buffers.len();
        let (mut steps, results) =
            plan.entry(body, params, &extents(&body.results, sizes.map(|it| &it.results)))?;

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
        match sizes {
            Some(Sizes { shapes, .. }) => {
                plan.open = Some(
                    Open {
                        shapes: shapes.clone(),
                        bytes: plan.formulas_of_bytes(),
                        fits: Default::default(),
                    }
                    .into(),
                )
            }
            None => {
                plan.arena_bytes = explain::phase("place", || {
                    plan.place(&steps, 0, |_, offset| Allocation::Arena { offset })
                })
            }
        }
        let types = body.results.iter().flat_map(|&result| body.ty(result).tensors()).cloned();
        (plan.plan.steps, plan.plan.results) = (steps, results.into_iter().zip(types).collect());
        if is_verifying() {
            explain::phase("verify", || verify(&plan))?;
        }
        Ok(plan)
    }

    /// Returns the steps of the function, and the buffers of its results. Its caller knows only row-major arrays.
    fn entry(
        &mut self,
        body: &Body,
        params: Vec<(Leaves, Extents)>,
        results: &[Extents],
    ) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let mut planner = BodyPlanner::new(body, params, results, self.layouts.entry.clone(), self);
        body.params.iter().for_each(|&param| planner.adopt(param, &Location::Unknown));
        planner.insts()?;
        let given = |(&result, sizes): (&Value, &Extents)| match planner.has_sizes(result, sizes) {
            true => planner.row_major(result, &Location::Unknown),
            false => planner.conformed(result, sizes, &Location::Unknown),
        };
        let results = body.results.iter().zip(results).flat_map(given).collect();
        Ok(planner.finish(results))
    }

    pub(super) fn temporary(&mut self, bytes: impl Into<Size>) -> BufferId {
        self.buffer(bytes.into(), Allocation::Nowhere)
    }

    pub(super) fn copy(&self, steps: &mut Vec<Step>, from: &[BufferId], to: &[BufferId]) {
        let pairs = from.iter().zip(to).filter(|(_, to)| self.bytes(**to) > 0);
        steps.extend(pairs.map(|(&from, &to)| Step::Copy { from, to }));
    }
}

/// Returns the size of each buffer of a value. If it is an array, its buffer has these extents.
fn bytes_of(ty: &Type, extents: &[Size]) -> SmallVec<[Size; 1]> {
    match ty {
        Type::Tensor(ty) => [extents.iter().product::<Size>() * ty.dtype.size()].into(),
        _ => ty.tensors().into_iter().map(|ty| ty.bytes().into()).collect(),
    }
}

impl<'a> BodyPlanner<'a> {
    /// Each parameter comes with the extents of its buffer. `results` are the blocks of the results that are needed.
    fn new(
        body: &'a Body,
        params: Vec<(Leaves, Extents)>,
        results: &[Extents],
        layouts: BodyLayouts,
        plan: &'a mut PlanBuilder,
    ) -> Self {
        let (machine, mut buffers) = (&plan.target.machine, vec![None; body.value_count()]);
        let mut given = params.iter().map(|param| &param.1).chain(results).flat_map(|sizes| &sizes[..]);
        let varies =
            plan.table.is_some() && (given.any(Size::varies) || body.find_op(Op::is_bounded).is_some());
        let mut limits = if varies {
            explain::phase("limit", || demand::limits(body, results, machine))
        } else {
            Limits::default()
        };
        for (&param, (leaves, extents)) in body.params.iter().zip(params) {
            buffers[param.index()] = Some(leaves);
            limits
                .stored
                .extend((varies && extents != limits.needed(body, param)).then_some((param, extents)));
        }
        let fusion = Fusion::new(body, &limits, machine);
        Self {
            plan,
            body,
            fusion,
            layouts,
            limits,
            buffers,
            steps: Vec::new(),
            callees: BodyCache::default(),
        }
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

    fn finish(mut self, results: Vec<BufferId>) -> (Vec<Step>, Vec<BufferId>) {
        if open::is_open(&self.steps) {
            open::open(&mut self.steps, &1.into());
            return (self.steps, results);
        }
        (explain::phase("group", || groups::grouped(self.plan, self.steps, &results)), results)
    }

    fn inst(&mut self, inst: &Inst, class: Class) -> Result<()> {
        match (class, &inst.op) {
            (Class::Literal, Op::Constant(literal)) => {
                let buffer =
                    self.plan.constant(laid_out(literal.to_tensor()?, self.layouts.of(inst.result()))?);
                self.bind(&inst.results, &[buffer]);
            }
            (Class::Forward, Op::GetTupleElement { index }) => {
                let Type::Tuple(parts) = self.body.ty(inst.operands[0]) else { unreachable!("not a tuple") };
                let before: usize = parts[..*index].iter().map(|part| part.tensors().len()).sum();
                self.bind(&inst.results, &self.leaves(inst.inputs())[before..]);
            }
            (Class::Forward, Op::OptimizationBarrier) => inst
                .results
                .iter()
                .zip(&inst.operands)
                .for_each(|(&result, &operand)| self.rename(result, operand)),
            (Class::Forward, op) => {
                let inputs = self.batches(
                    inst,
                    if let Op::Bounded(Bounded::Repack { from, .. }) = op { from } else { &[] },
                );
                self.bind(&inst.results, &inputs)
            }
            (Class::View, Op::Reshape { .. }) if self.keeps_order(inst) => {
                self.bind(&inst.results, &self.leaves(inst.inputs()))
            }
            (Class::View, _) if self.limits.is_unchanged_by(self.body, inst) => {
                self.rename(inst.result(), inst.operands[0])
            }
            (Class::Measure, Op::Bounded(Bounded::Measure { symbol, requirements })) => {
                self.measure(inst, symbol, requirements)?
            }
            (Class::Linalg, &Op::Linalg(routine)) => self.linalg(inst, routine),
            (Class::Loop, _) => self.while_loop(inst)?,
            (Class::Branch, _) => self.branch(inst)?,
            (Class::External, _) => {
                let (inputs, input_types) =
                    (self.batches(inst, &[]), self.body.types(&inst.inputs().collect_vec()));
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
                    let originals = self.conformed_to(&inst.operands, &inst.results, &inst.location);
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

    /// Whether a reshape's result would lie in its buffer just as its operand does.
    fn keeps_order(&self, inst: &Inst) -> bool {
        let (body, operand, result) = (self.body, inst.operands[0], inst.result());
        let is_same_block = || {
            let (stored, needed) = (self.limits.stored(body, operand), self.limits.needed(body, result));
            let [from, to] = [operand, result].map(|it| body.shape(it));
            *demand::reshaped(&needed, to, from) == *stored && *demand::reshaped(&stored, from, to) == *needed
        };
        self.layouts.of(operand) == self.layouts.of(result) && (self.limits.is_empty() || is_same_block())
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
        let sizes = values
            .iter()
            .flat_map(|&value| bytes_of(self.body.ty(value), &self.limits.needed(self.body, value)));
        sizes.map(|bytes| self.plan.temporary(bytes)).collect()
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

    /// Returns the steps of one of an instruction's regions, and the buffers of its results.
    pub fn region(
        &mut self,
        inst: &Inst,
        region: &Region,
        arguments: &[Leaves],
    ) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let (is_condition, body) =
            (inst.op == Op::While && std::ptr::eq(region, &inst.regions[0]), &*region.body);
        let needed = inst.results.iter().map(|&result| self.limits.needed(self.body, result));
        let results = if is_condition { vec![[].into()] } else { needed.collect() };
        self.region_with(inst, region, (body, &results), arguments)
    }

    /// Plans a `body` in place of the region's own, which has the same values. It comes with the blocks of its results.
    pub fn region_with(
        &mut self,
        inst: &Inst,
        region: &Region,
        (body, results): (&Body, &[Extents]),
        arguments: &[Leaves],
    ) -> Result<(Vec<Step>, Vec<BufferId>)> {
        let captures =
            region.captures.iter().map(|it| self.buffers[it.index()].clone().expect("it is stored"));
        let outer = if inst.op == Op::While { &inst.results } else { &inst.operands };
        let extents = outer[..arguments.len()]
            .iter()
            .chain(&region.captures)
            .map(|&it| self.limits.stored(self.body, it));
        let params = arguments.iter().cloned().chain(captures).zip(extents).collect();
        let mut planner = BodyPlanner::new(body, params, results, self.plan.layouts.of(region), self.plan);
        planner.insts()?;
        let conformed =
            |(&result, sizes): (&Value, &Extents)| planner.conformed(result, sizes, &inst.location);
        let results = body.results.iter().zip(results).flat_map(conformed).collect();
        Ok(planner.finish(results))
    }

    /// Swaps each value's buffers with those that are listed beside it.
    pub fn exchange(&mut self, values: &mut [(Value, Option<Leaves>)]) {
        for (value, leaves) in values {
            std::mem::swap(&mut self.buffers[value.index()], leaves);
        }
    }
}
