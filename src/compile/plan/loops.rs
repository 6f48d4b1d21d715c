//! The steps of a `while`: a loop that is replayed, or one native function.

use super::coalesce::{Boundary, coalesce};
use super::methods::{GroupMethods as _, StepMethods as _, whole_use};
use super::steps::BodyPlanner;
use super::{Kernel, NativeLoop, PlanBuilder, cycles};
use crate::common::*;
use crate::compile::codegen::REGISTER_BYTES;
use crate::explain;
use crate::interpret::Counter;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Dispatch, Group, Loop, Origin, Step, Work};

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
            (None, constant) => {
                self.generate(constant.expect("parameters are stored"), |builder| {
                    builder.map(init, carry[0])
                });
            }
        }
    }

    fn repeat(&mut self, inst: &Inst, carries: Vec<BufferId>) -> Result<()> {
        let arguments = self.leaves_by_value(&inst.results, &carries);
        inst.operands.iter().zip(&arguments).for_each(|(&init, carry)| self.start(init, carry));
        let first_local = self.plan.buffers.len();

        let (mut condition, mut predicate) = self.region(&inst.regions[0], &arguments)?;
        coalesce(
            self.plan,
            &mut condition,
            Boundary { first_local, owned: &[], results: &mut predicate, reuse_owned: false },
        );

        // The next values may be each other's old ones, so all are set aside before any is put in place.
        let (mut body, next) = self.region(&inst.regions[1], &arguments)?;
        let aside = self.fresh(&inst.results);
        self.plan.copy(&mut body, &next, &aside);
        self.plan.copy(&mut body, &aside, &carries);
        coalesce(
            self.plan,
            &mut body,
            Boundary { first_local, owned: &carries, results: &mut carries.clone(), reuse_owned: false },
        );

        let mut swaps = Vec::new();
        let last_copies =
            body.iter().rposition(|step| !matches!(step, Step::Copy { .. })).map_or(0, |last| last + 1);
        for position in (last_copies..body.len()).rev() {
            let Step::Copy { from, to } = body[position] else { continue };
            let is_last_mention = body[position + 1..]
                .iter()
                .flat_map(Step::mentions)
                .all(|(buffer, _)| buffer != from && buffer != to);
            let is_free = from.0 >= first_local
                && matches!(self.plan.buffers[from.0].allocation, Allocation::Nowhere)
                && swaps.iter().all(|&(_, next)| next != from);
            if is_last_mention
                && is_free
                && carries.contains(&to)
                && self.plan.bytes(to) >= self.plan.target.machine.swapped_bytes
            {
                swaps.push((to, from));
                body.remove(position);
            }
        }
        let trip_count = Counter::of(self.body, inst).map(|counter| counter.trip_count);
        let step = Step::Loop(Loop { condition, predicate: predicate[0], body, swaps, trip_count });
        let is_native = self.can_be_native(&step, carries.len(), &inst.location);
        let step = if is_native { self.native(step, inst, first_local) } else { step };
        self.steps.push(step);
        Ok(())
    }

    /// Whether the loop is all small generated kernels, for which calls would cost as much as the work.
    fn can_be_native(&self, step: &Step, carries: usize, location: &Location) -> bool {
        let (mut is_small, mut is_generated, mut nodes) = (true, true, 0);
        step.visit(&mut |step| match step {
            Step::Group(group) => {
                is_small &= group.threads == 1 && group.scratch.is_none();
                for dispatch in &group.dispatches {
                    is_generated &= matches!(dispatch.work, Work::Generated(_));
                    nodes += self.plan.nodes(dispatch);
                }
            }
            Step::Loop(repeated) => is_small &= repeated.swaps.is_empty(),
            Step::Waves(_) => is_small = false,
            Step::Call { .. } => is_generated = false,
            Step::Copy { .. } | Step::Branch { .. } => {}
        });
        let conditions = [
            (is_generated, "it calls a routine, a callback or the interpreter"),
            (is_small, "its steps are large enough to run one by one"),
            (
                nodes <= MOST_INSTRUCTIONS_IN_A_NATIVE_LOOP && carries <= MOST_CARRIES_IN_A_NATIVE_LOOP,
                "it has too much code",
            ),
        ];
        explain::all_hold(location, "the loop is not one native function", conditions)
    }

    fn native(&mut self, step: Step, inst: &Inst, first_local: usize) -> Step {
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
        let uses = operands.iter().map(|&(buffer, written)| whole_use(buffer, written)).collect();
        self.plan.kernels.push(Kernel::Loop(NativeLoop { step, operands, locals }));
        let origin =
            Origin { ops: vec![inst.op.name().into()], location: inst.location.clone(), ..Origin::default() };
        let dispatch = Dispatch {
            work: Work::Generated(self.plan.kernels.len() - 1),
            uses,
            rows: 1,
            grain: 1,
            cost,
            workspace: 0,
            origin,
        };
        Step::Group(Group::of(dispatch))
    }
}

impl PlanBuilder {
    /// Returns the most cycles that the steps may spend in generated code.
    pub fn generated_cycles(&self, steps: &[Step]) -> usize {
        let of_dispatch = |dispatch: &Dispatch| match dispatch.work {
            Work::Generated(kernel) if let Kernel::Loop(native) = &self.kernels[kernel] => {
                self.generated_cycles(std::slice::from_ref(&native.step))
            }
            Work::Generated(_) => dispatch.cost.saturating_add(self.nodes(dispatch)),
            _ => 0,
        };
        let of_step = |step: &Step| match step {
            Step::Group(group) => group.dispatches.iter().map(of_dispatch).fold(0, usize::saturating_add),
            Step::Loop(Loop { condition, body, trip_count, .. }) => {
                let iteration = self.generated_cycles(condition).saturating_add(self.generated_cycles(body));
                trip_count.map_or(usize::MAX, |count| iteration.saturating_mul(count))
            }
            Step::Waves(waves) => {
                let iterations = waves.waves.iter().map(|wave| wave.alone.len() + wave.shared.len()).sum();
                self.generated_cycles(&waves.alone.steps).saturating_mul(iterations)
            }
            Step::Branch { branches, .. } => {
                branches.iter().map(|it| self.generated_cycles(it)).fold(0, usize::max)
            }
            Step::Copy { .. } | Step::Call { .. } => 0,
        };
        steps.iter().map(of_step).fold(0, usize::saturating_add)
    }

    /// Returns the size of a dispatch's generated code.
    fn nodes(&self, dispatch: &Dispatch) -> usize {
        let Work::Generated(kernel) = dispatch.work else { return 0 };
        let native = match &self.kernels[kernel] {
            Kernel::Nest(schedule) => return schedule.nest.graph.code_size(),
            Kernel::Matrices(matrices) => return matrices.code_size(),
            Kernel::Loop(native) => native,
        };
        let mut nodes = 0;
        native.step.visit(&mut |step| {
            if let Step::Group(group) = step {
                nodes += group.dispatches.iter().map(|dispatch| self.nodes(dispatch)).sum::<usize>();
            }
        });
        nodes
    }
}
