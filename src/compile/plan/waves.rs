//! The steps of a loop whose iterations run side by side, each on one thread with temporaries of its own.

use super::coalesce::coalesce;
use super::independence::Blockwise;
use super::steps::BodyPlanner;
use super::{PlanBuilder, cycles};
use crate::common::*;
use crate::compile::nest::whole;
use crate::explain;
use crate::ir::*;
use tracelo_runtime::execute::routines::CACHE_LINE;
use tracelo_runtime::execute::{Allocation, BufferId, Iteration, Step, Wave, Waves};

const IN_ORDER: &str = "the loop's iterations run in order";

impl BodyPlanner<'_> {
    /// Plans the loop in waves if it can, and returns whether it did. If not, the plan is as it was.
    pub(super) fn in_waves(&mut self, inst: &Inst, carries: &[BufferId]) -> Result<bool> {
        let (buffers, kernels) = (self.plan.buffers.len(), self.plan.kernels.len());
        let (has_threads, machine) = (self.plan.threads > 1, &self.plan.target.machine);
        let is_limited = |value: Value| self.limits.stored(self.body, value).iter().any(Size::varies);
        let is_static = (self.limits.is_empty() || !inst.values().any(is_limited))
            && (self.plan.table.is_none() || inst.find_op(Op::is_bounded).is_none());
        let blockwise = (has_threads && is_static).then(|| Blockwise::of(self.body, inst, machine)).flatten();
        let conditions = [
            (has_threads, "there is only one thread for them"),
            (is_static, "its extents vary"),
            (blockwise.is_some(), "its trip count is unknown, or it uses a carry other than block by block"),
        ];
        if explain::all_hold(&inst.location, IN_ORDER, conditions)
            && let Some(blockwise) = blockwise
            && self.waves(inst, &blockwise, carries)?
        {
            return Ok(true);
        }
        self.plan.buffers.truncate(buffers);
        self.plan.sizes.retain(|buffer, _| buffer.0 < buffers);
        self.plan.kernels.truncate(kernels);
        Ok(false)
    }

    fn waves(&mut self, inst: &Inst, blockwise: &Blockwise, carries: &[BufferId]) -> Result<bool> {
        let (counter, threads) = (blockwise.counter, self.plan.threads);
        let Some(alone) = self.iteration(inst, counter.position, carries, 1)? else { return Ok(false) };
        let cost = cycles(&alone.steps, &self.plan.target.machine);
        let wanted = |plan: &PlanBuilder, iterations: usize| {
            plan.threads_for(cost.saturating_mul(iterations)).min(iterations).max(1)
        };
        let machine = &self.plan.target.machine;
        let is_long = cost >= machine.parallel_iteration_cycles && wanted(self.plan, counter.trip_count) > 1;
        let conditions = [
            (is_long, "they are too short"),
            (alone.bytes <= machine.parallel_iteration_bytes, "each needs too much memory"),
        ];
        if !explain::all_hold(&inst.location, IN_ORDER, conditions) {
            return Ok(false);
        }
        let Some(found) = blockwise.order().filter(|found| found.waves.len() < counter.trip_count) else {
            explain::declined(&inst.location, format_args!("{IN_ORDER}: each may depend on the one before"));
            return Ok(false);
        };
        let (count, waves) = (counter.trip_count, found.waves.len());
        let remark = format_args!("runs {count} iterations side by side, in {waves} wave(s)");
        explain::applied(&inst.location, remark);

        if is_verifying() {
            blockwise.verify(&found)?;
        }

        // Iterations that are too few to go round would leave threads idle, so they may be better shared.
        let is_uneven = found.waves.iter().any(|iterations| !iterations.len().is_multiple_of(threads));
        let shared = if is_uneven { self.iteration(inst, counter.position, carries, threads)? } else { None };
        let shared_cost =
            shared.as_ref().map_or(cost, |iteration| cycles(&iteration.steps, &self.plan.target.machine));
        let wave = |iterations: &Vec<usize>| {
            let left_over =
                Some(iterations.len() % threads).filter(|&it| shared_cost.saturating_mul(it) < cost);
            let mut counts: Vec<i64> =
                iterations.iter().map(|&iteration| counter.after(iteration) as i64).collect();
            let shared = counts.split_off(iterations.len() - left_over.unwrap_or(0));
            Wave { threads: wanted(self.plan, counts.len()), alone: counts, shared }
        };
        let waves: Vec<Wave> = found.waves.iter().map(wave).collect();
        let shared = shared.filter(|_| waves.iter().any(|wave| !wave.shared.is_empty()));
        let most_threads = waves.iter().map(|wave| wave.threads).max().unwrap_or(1);
        let scratch =
            self.plan.temporary((most_threads * alone.bytes).max(shared.as_ref().map_or(0, |it| it.bytes)));

        for carry in 0..inst.operands.len() {
            if carry != counter.position && !found.is_replaced[carry] {
                self.start(inst, carry, &carries[carry..=carry]);
            }
        }
        self.steps.push(Step::Waves(Waves { waves, alone, shared, scratch }.into()));
        let count = inst.results[counter.position];
        let end = Tensor::from_bits(self.body.tensor(count).dtype, counter.after(counter.trip_count) as u128);
        let end = self.plan.constant(end);
        self.bind(&[count], &[end]);
        Ok(true)
    }

    /// Plans one iteration for this many threads, if it updates the carries in place and has no effect and no check whose order matters.
    fn iteration(
        &mut self,
        inst: &Inst,
        counted: usize,
        carries: &[BufferId],
        threads: usize,
    ) -> Result<Option<Iteration>> {
        let counter = self.plan.temporary(self.plan.bytes(carries[counted]));
        let (mut arguments, mut arrays) = (carries.to_vec(), carries.to_vec());
        arguments[counted] = counter;
        arrays.remove(counted);
        let mut body = (*inst.regions[1].body).clone();
        body.results.remove(counted);
        let results = body.results.iter().map(|&result| whole(&body, result)).collect_vec();

        let (first_local, all) =
            (self.plan.buffers.len(), std::mem::replace(&mut self.plan.threads, threads));
        let planned = self.region_with(
            inst,
            &inst.regions[1],
            (&body, &results),
            &self.leaves_by_value(&inst.results, &arguments),
        );
        self.plan.threads = all;
        let (mut steps, next) = planned?;
        self.plan.copy(&mut steps, &next, &arrays);
        coalesce(self.plan, &mut steps, first_local, &arrays, &arrays);

        let is_suited = steps.iter().flat_map(Step::flattened).all(|step| match step {
            Step::Copy { from, to } => !arrays.contains(from) && !arrays.contains(to),
            Step::Measure(measure) => measure.conditions.is_empty(),
            Step::Call { .. } => false,
            Step::Group(_) | Step::Loop(_) | Step::Branch { .. } | Step::Waves(_) => true,
        });
        let first = CACHE_LINE;
        let mut locals = vec![(counter, 0)];
        let bytes = self.plan.place(&steps, first_local, |buffer, offset| {
            locals.push((buffer, offset.saturating_add(first)));
            Allocation::Iteration
        });
        self.plan.buffers[counter.0].allocation = Allocation::Iteration;
        let conditions = [(is_suited, "they would copy a carry, or call out of the plan")];
        let iteration = Iteration { steps, counter, locals, bytes: bytes.saturating_add(first) };
        Ok(explain::all_hold(&inst.location, IN_ORDER, conditions).then_some(iteration))
    }
}
