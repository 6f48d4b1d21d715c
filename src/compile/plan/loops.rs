//! The steps of a `while`: a loop that is replayed, or one native function.

use super::coalesce::coalesce;
use super::methods::{StepMethods as _, use_of};
use super::steps::BodyPlanner;
use super::{Kernel, NativeLoop, PlanBuilder, cycles};
use crate::common::*;
use crate::compile::codegen::REGISTER_BYTES;
use crate::explain;
use crate::interpret::Counter;
use crate::ir::*;
use tracelo_runtime::execute::{Activity, Allocation, BufferId, Dispatch, Loop, Origin, Step, Work};

/// LLVM's time grows with the length of a function times the number of values that are live in it.
const MOST_INSTRUCTIONS_IN_A_NATIVE_LOOP: usize = 6000;
const MOST_CARRIES_IN_A_NATIVE_LOOP: usize = 256;

impl BodyPlanner<'_> {
    pub(super) fn while_loop(&mut self, inst: &Inst) -> Result<()> {
        let carries = self.fresh(&inst.results);
        self.bind(&inst.results, &carries);
        if self.in_waves(inst, &carries)? { Ok(()) } else { self.repeat(inst, carries) }
    }

    /// Gives a carry its initial value. A constant that is not stored is written in place.
    pub(super) fn start(&mut self, init: Value, carry: &[BufferId]) {
        match (&self.buffers[init.index()], self.body.definition(init)) {
            (Some(stored), _) => self.plan.copy(&mut self.steps, stored, carry),
            (None, _) if self.plan.bytes(carry[0]) == 0 => {}
            (None, Some(constant)) => self.generate(constant, |builder| builder.map(init, carry[0])),
            (None, None) => unreachable!("parameters are stored"),
        }
    }

    fn repeat(&mut self, inst: &Inst, carries: Vec<BufferId>) -> Result<()> {
        let arguments = self.leaves_by_value(&inst.results, &carries);
        inst.operands.iter().zip(&arguments).for_each(|(&init, carry)| self.start(init, carry));
        let first_local = self.plan.buffers.len();

        let (mut condition, predicate) = self.region(&inst.regions[0], &arguments)?;
        let predicate = coalesce(self.plan, &mut condition, first_local, &[], &predicate)[0];

        // The next values may be each other's old ones, so all are set aside before any is put in place.
        let (mut body, next) = self.region(&inst.regions[1], &arguments)?;
        let aside = self.fresh(&inst.results);
        self.plan.copy(&mut body, &next, &aside);
        self.plan.copy(&mut body, &aside, &carries);
        coalesce(self.plan, &mut body, first_local, &carries, &carries);

        let mut swaps = Vec::new();
        let last_copies =
            body.iter().rposition(|step| !matches!(step, Step::Copy { .. })).map_or(0, |last| last + 1);
        for position in (last_copies..body.len()).rev() {
            let Step::Copy { from, to } = body[position] else { continue };
            let mut later = body[position + 1..].iter().flat_map(Step::mentions);
            let is_last_mention = later.all(|(buffer, _)| buffer != from && buffer != to);
            let is_free = from.0 >= first_local
                && matches!(self.plan.buffers[from.0].allocation, Allocation::Nowhere)
                && swaps.iter().all(|&(_, next)| next != from);
            let is_large = self.plan.bytes(to) >= self.plan.target.machine.swapped_bytes;
            if is_last_mention && is_free && is_large && carries.contains(&to) {
                swaps.push((to, from));
                body.remove(position);
            }
        }
        let trip_count = Counter::of(self.body, inst).map(|counter| counter.trip_count);
        let step = Step::Loop(Loop { condition, predicate, body, swaps, trip_count });
        if self.can_be_native(&step, carries.len(), &inst.location) {
            self.native(step, inst, first_local);
        } else {
            self.steps.push(step);
        }
        Ok(())
    }

    /// Whether the loop is all small generated kernels, for which calls would cost as much as the work.
    fn can_be_native(&self, step: &Step, carries: usize, location: &Location) -> bool {
        let (mut is_small, mut is_generated) = (true, true);
        for step in step.flattened() {
            match step {
                Step::Group(group) => {
                    is_small &= group.threads == 1 && group.scratch.is_none();
                    is_generated &= group.dispatches.iter().all(|it| matches!(it.work, Work::Generated(_)));
                }
                Step::Loop(repeated) => is_small &= repeated.swaps.is_empty(),
                Step::Waves(_) => is_small = false,
                Step::Call { .. } => is_generated = false,
                Step::Copy { .. } | Step::Branch { .. } => {}
            }
        }
        let is_short = self.plan.total_code_size(step) <= MOST_INSTRUCTIONS_IN_A_NATIVE_LOOP;
        let conditions = [
            (is_generated, "it calls a routine, a callback or the interpreter"),
            (is_small, "its steps are large enough to run one by one"),
            (is_short && carries <= MOST_CARRIES_IN_A_NATIVE_LOOP, "it has too much code"),
        ];
        explain::all_hold(location, "the loop is not one native function", conditions)
    }

    fn native(&mut self, step: Step, inst: &Inst, first_local: usize) {
        explain::applied(&inst.location, "made the loop one native function");
        let (mut operands, cost) =
            (step.mentions(), cycles(std::slice::from_ref(&step), &self.plan.target.machine));
        operands.sort_by_key(|&(buffer, written)| (buffer, !written));
        operands.dedup_by_key(|mention| mention.0);
        let is_local = |(buffer, _): &mut (BufferId, bool)| {
            buffer.0 >= first_local
                && self.plan.bytes(*buffer) <= REGISTER_BYTES
                && matches!(self.plan.buffers[buffer.0].allocation, Allocation::Nowhere)
        };
        let locals = operands.extract_if(.., is_local).map(|mention| mention.0).collect();
        let uses = operands.iter().map(|&(buffer, written)| use_of(buffer, written, 1)).collect();
        self.plan.kernels.push(Kernel::Loop(NativeLoop { step, operands, locals }));
        let origin =
            Origin { ops: vec![inst.op.name().into()], location: inst.location.clone(), ..Origin::default() };
        self.push(Work::Generated(self.plan.kernels.len() - 1), uses, [1, 1], cost, origin);
    }
}

impl PlanBuilder {
    /// Lists a dispatch and, if it is a native loop, the dispatches in it at any depth.
    pub fn with_kernels_inside<'a>(&'a self, dispatch: &'a Dispatch) -> Vec<&'a Dispatch> {
        let mut all = vec![dispatch];
        if let Work::Generated(kernel) = dispatch.work
            && let Kernel::Loop(native) = &self.kernels[kernel]
        {
            let inside = native.step.flattened().into_iter().flat_map(Step::dispatches);
            all.extend(inside.flat_map(|dispatch| self.with_kernels_inside(dispatch)));
        }
        all
    }

    /// Numbers the native loops and the dispatches in them, from one, for a profile.
    pub fn probed(&self) -> FxHashMap<Activity, usize> {
        let loops = self.dispatches().map(|it| self.with_kernels_inside(it)).filter(|all| all.len() > 1);
        loops.flatten().map(Dispatch::activity).zip(1..).collect()
    }

    /// Returns the size of a dispatch's generated code.
    pub(super) fn code_size(&self, dispatch: &Dispatch) -> usize {
        let Work::Generated(kernel) = dispatch.work else { return 0 };
        match &self.kernels[kernel] {
            Kernel::Nest(schedule) => schedule.nest.graph.code_size(),
            Kernel::Matrices(matrices) => matrices.code_size(),
            Kernel::Loop(native) => self.total_code_size(&native.step),
        }
    }

    fn total_code_size(&self, step: &Step) -> usize {
        step.flattened().into_iter().flat_map(Step::dispatches).map(|it| self.code_size(it)).sum()
    }
}
