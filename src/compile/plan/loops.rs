//! The steps of a `while` whose iterations run in order, and how its carries get from one to the next.

use super::coalesce::coalesce;
use super::steps::{BodyPlanner, Leaves};
use crate::common::*;
use crate::interpret::Counter;
use crate::ir::*;
use tracelo_runtime::execute::{Allocation, BufferId, Loop, Step};

impl BodyPlanner<'_> {
    pub(super) fn while_loop(&mut self, inst: &Inst) -> Result<()> {
        let carries = self.fresh(&inst.results);
        self.bind(&inst.results, &carries);
        if self.in_waves(inst, &carries)? { Ok(()) } else { self.repeat(inst, carries) }
    }

    /// Gives a carry its initial value. A constant that is not stored is written in place.
    pub(super) fn start(&mut self, inst: &Inst, position: usize, carry: &[BufferId]) {
        let (init, sizes) = (inst.operands[position], self.limits.needed(self.body, inst.results[position]));
        match (&self.buffers[init.index()], self.body.definition(init)) {
            (Some(_), _) => {
                let stored = self.conformed(init, &sizes, &inst.location);
                self.plan.copy(&mut self.steps, &stored, carry)
            }
            (None, _) if self.plan.bytes(carry[0]) == 0 => {}
            (None, Some(constant)) if self.has_sizes(init, &sizes) => {
                self.generate(constant, |builder| builder.map(init, carry[0]))
            }
            (None, Some(constant)) => {
                self.generate(constant, |builder| builder.block(init, &sizes, carry[0]))
            }
            (None, None) => unreachable!("parameters are stored"),
        }
    }

    fn repeat(&mut self, inst: &Inst, carries: Vec<BufferId>) -> Result<()> {
        let arguments = self.leaves_by_value(&inst.results, &carries);
        let counter = Counter::of(self.body, inst);
        let is_large = |carry: &usize| {
            arguments[*carry].iter().any(|&it| self.plan.bytes(it) >= self.plan.target.machine.swapped_bytes)
        };
        let large = (0..arguments.len()).filter(is_large);
        let filled = counter.map(|it| it.filled_stacks(&inst.regions[1].body, large)).unwrap_or_default();
        for carry in (0..arguments.len()).filter(|carry| !filled.contains(carry)) {
            self.start(inst, carry, &arguments[carry]);
        }
        let first_local = self.plan.buffers.len();

        let (mut condition, predicate) = self.region(inst, &inst.regions[0], &arguments)?;
        let predicate = coalesce(self.plan, &mut condition, first_local, &[], &predicate)[0];

        // The next values may be each other's old ones, so all are set aside before any is put in place.
        let is_tiny = self.is_long_and_tiny(&inst.regions[1].body, counter);
        let outer = std::mem::replace(&mut self.plan.is_in_tiny_loop, is_tiny);
        let (mut body, next) = self.region(inst, &inst.regions[1], &arguments)?;
        self.plan.is_in_tiny_loop = outer;
        let next = self.over_outgoing_carries(inst, &mut body, next, &arguments, first_local);
        let aside = self.fresh(&inst.results);
        self.plan.copy(&mut body, &next, &aside);
        self.plan.copy(&mut body, &aside, &carries);
        coalesce(self.plan, &mut body, first_local, &carries, &carries);

        let swaps = self.swaps_for_last_copies(&mut body, &carries, first_local);
        let trip_count = counter.map(|counter| counter.trip_count);
        let repeated = Loop { condition, predicate, body, swaps, trip_count, wavefront: None };
        let is_static = !repeated.condition.iter().chain(&repeated.body).any(|step| self.plan.varies(step));
        let wavefront = is_static.then(|| self.plan.wavefront(&repeated, &inst.location)).flatten();
        self.steps.push(match wavefront {
            Some(wavefront) => Step::Loop(Loop { wavefront: Some(wavefront.into()), ..repeated }),
            None => self.plan.natively(repeated, carries.len(), first_local, &inst.location),
        });
        Ok(())
    }

    /// Whether a loop has many iterations, and computes nothing large outside its branches.
    fn is_long_and_tiny(&self, step: &Body, counter: Option<Counter>) -> bool {
        let machine = &self.plan.target.machine;
        let is_small =
            |&result: &Value| step.ty(result).tensors().iter().all(|ty| ty.len() <= machine.short_row_points);
        counter.is_none_or(|it| it.trip_count >= machine.joined_iterations)
            && step
                .insts
                .iter()
                .all(|inst| matches!(inst.op, Op::If | Op::Case) || inst.results.iter().all(is_small))
    }

    /// Where a large carry only takes the value of another, as the previous step of a wave does, its memory is free for a
    /// next value. Returns the buffers of the `next` values once they have taken such memory.
    fn over_outgoing_carries(
        &mut self,
        inst: &Inst,
        body: &mut Vec<Step>,
        next: Vec<BufferId>,
        carries: &[Leaves],
        first_local: usize,
    ) -> Vec<BufferId> {
        let step = &inst.regions[1].body;
        let is_outgoing = |&carry: &usize| {
            step.definition(step.results[carry]).is_none() && !step.results.contains(&step.params[carry])
        };
        let outgoing = (0..carries.len()).filter(is_outgoing).flat_map(|carry| carries[carry].clone());
        let large = outgoing
            .filter(|&it| self.plan.bytes(it) >= self.plan.target.machine.swapped_bytes)
            .collect_vec();
        if large.is_empty() { next } else { coalesce(self.plan, body, first_local, &large, &next) }
    }

    /// Takes the large copies off the end of a loop's body where their sources are not needed again, and returns the pairs of
    /// buffers that trade places instead. In a chain of them, each carry takes the place of the next.
    fn swaps_for_last_copies(
        &self,
        body: &mut Vec<Step>,
        carries: &[BufferId],
        first_local: usize,
    ) -> Vec<(BufferId, BufferId)> {
        let is_temporary = |buffer: BufferId| {
            buffer.0 >= first_local && matches!(self.plan.buffers[buffer.0].allocation, Allocation::Nowhere)
        };
        // Going backwards, this says of each buffer whether the next thing that happens to it is to be replaced.
        let mut is_replaced: FxHashMap<BufferId, bool> = FxHashMap::default();
        let (mut swaps, mut copied) = (Vec::new(), FxHashSet::default());
        for position in (0..body.len()).rev() {
            let Step::Copy { from, to } = body[position] else { break };
            let is_movable =
                |it: BufferId| !copied.contains(&it) && (is_temporary(it) || carries.contains(&it));
            let is_dead = is_replaced.get(&from).copied().unwrap_or(is_temporary(from));
            if self.plan.bytes(to) >= self.plan.target.machine.swapped_bytes
                && is_dead
                && is_movable(from)
                && is_movable(to)
            {
                swaps.push((to, from));
                body.remove(position);
            } else {
                copied.extend([from, to]);
            }
            is_replaced.extend([(to, true), (from, false)]);
        }
        swaps.reverse();
        swaps
    }
}
