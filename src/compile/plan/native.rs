//! Joins small steps into native functions, where calling each would cost as much as its work: a whole loop if it can,
//! and else each run of such steps in the loop.

use super::methods::use_of;

use super::open::is_open;
use super::{Kernel, NativeSteps, PlanBuilder, cycles};
use crate::common::*;
use crate::compile::codegen::REGISTER_BYTES;
use crate::explain;
use tracelo_runtime::execute::{Activity, Allocation, BufferId, Dispatch, Group, Loop, Origin, Step, Work};

/// LLVM's time grows with the length of a function times the number of values that are live in it.
const MOST_INSTRUCTIONS_IN_A_NATIVE_LOOP: usize = 6000;
const MOST_CARRIES_IN_A_NATIVE_LOOP: usize = 256;
const MOST_INSTRUCTIONS_IN_A_RUN: usize = 1500;

/// Helpers that have fallen asleep take about this many times as long to join in as those that are awake.
const SLOWER_FROM_SLEEP: usize = 16;

/// The buffers of a loop.
struct Scope {
    first_local: usize,
    /// How often the loop mentions each.
    mentions: FxHashMap<BufferId, usize>,
}

impl PlanBuilder {
    /// Returns the step for a loop with this many carries, whose own buffers are those from `first_local` on.
    pub(super) fn natively(
        &mut self,
        mut repeated: Loop,
        carries: usize,
        first_local: usize,
        location: &Location,
    ) -> Step {
        let is_long = repeated.trip_count.is_none_or(|count| count >= self.target.machine.joined_iterations);
        if is_long {
            keep_branches_on_one_core(&mut repeated.body, self);
        }
        let mut step = Step::Loop(repeated);
        let scope = Scope { first_local, mentions: mention_counts(std::slice::from_ref(&step)) };
        let (is_generated, is_small) = suitability(&step);
        let is_short = self.total_code_size(&step) <= MOST_INSTRUCTIONS_IN_A_NATIVE_LOOP;
        let conditions = [
            (!self.varies(&step), "its extents vary"),
            (is_generated, "it calls a routine, a callback or the interpreter"),
            (is_small, "its steps are large enough to run one by one"),
            (is_short && carries <= MOST_CARRIES_IN_A_NATIVE_LOOP, "it has too much code"),
        ];
        if explain::all_hold(location, "the loop is not one native function", conditions) {
            explain::applied(location, "made the loop one native function");
            return self.joined(vec![step], &scope, "stablehlo.while", location);
        }
        if let Step::Loop(Loop { condition, body, .. }) = &mut step
            && is_long
        {
            [condition, body].into_iter().for_each(|steps| self.join_runs(steps, &scope, location));
        }
        step
    }

    fn join_runs(&mut self, steps: &mut Vec<Step>, scope: &Scope, location: &Location) {
        if is_open(steps) {
            return;
        }
        let (mut run, mut size) = (Vec::new(), 0);
        for mut step in std::mem::take(steps) {
            let own_size = self.total_code_size(&step);
            let is_tiny = suitability(&step) == (true, true)
                && !self.varies(&step)
                && self.most_cycles_of(&step) <= self.target.machine.joined_cycles + own_size
                && own_size <= MOST_INSTRUCTIONS_IN_A_RUN;
            if !is_tiny || size + own_size > MOST_INSTRUCTIONS_IN_A_RUN {
                steps.extend(self.joined_run(std::mem::take(&mut run), scope, location));
                size = 0;
            }
            if is_tiny {
                run.push(step);
                size += own_size;
                continue;
            }
            if let Step::Branch { branches, .. } = &mut step {
                branches.iter_mut().for_each(|branch| self.join_runs(branch, scope, location));
            }
            steps.push(step);
        }
        steps.extend(self.joined_run(run, scope, location));
    }

    fn joined_run(&mut self, run: Vec<Step>, scope: &Scope, location: &Location) -> Vec<Step> {
        let count = run.iter().flat_map(Step::flattened).count();
        // Equal steps share their code while they are apart, which is worth more than joining steps that pass nothing on.
        let passes_values =
            || mention_counts(&run).iter().any(|(&it, &count)| self.is_local(it, count, scope));
        if count < self.target.machine.joined_steps || !passes_values() {
            return run;
        }
        explain::applied(location, format_args!("made {count} small steps of the loop one native function"));
        vec![self.joined(run, scope, "steps", location)]
    }

    /// Whether steps that mention a buffer this often can keep it in registers.
    fn is_local(&self, buffer: BufferId, mentions: usize, scope: &Scope) -> bool {
        buffer.0 >= scope.first_local
            && mentions == scope.mentions[&buffer]
            && self.bytes(buffer) <= REGISTER_BYTES
            && matches!(self.buffers[buffer.0].allocation, Allocation::Nowhere)
    }

    fn joined(&mut self, steps: Vec<Step>, scope: &Scope, name: &'static str, location: &Location) -> Step {
        let (mut operands, counts) =
            (steps.iter().flat_map(Step::mentions).collect_vec(), mention_counts(&steps));
        operands.sort_by_key(|&(buffer, written)| (buffer, !written));
        operands.dedup_by_key(|mention| mention.0);
        let is_local = |it: &mut (BufferId, bool)| self.is_local(it.0, counts[&it.0], scope);
        let locals = operands.extract_if(.., is_local).map(|mention| mention.0).collect();
        let uses = operands.iter().map(|&(buffer, written)| use_of(buffer, written)).collect();
        let (work, cost) = (Work::Generated(self.kernels.len()), cycles(&steps, &self.target.machine));
        self.kernels.push(Kernel::Steps(NativeSteps { steps, operands, locals }));
        let origin = Origin { ops: vec![name.into()], location: location.clone(), ..Origin::default() };
        Step::Group(Group::of(Dispatch {
            work,
            uses,
            rows: 1,
            grain: 1,
            cost,
            workspace: 0,
            origin,
            open: None,
            source: None,
        }))
    }

    /// Lists a dispatch and, if it is native steps, the dispatches in it at any depth.
    pub fn with_kernels_inside<'a>(&'a self, dispatch: &'a Dispatch) -> Vec<&'a Dispatch> {
        let mut all = vec![dispatch];
        if let Work::Generated(kernel) = dispatch.work
            && let Kernel::Steps(native) = &self.kernels[kernel]
        {
            let inside = native.steps.iter().flat_map(Step::flattened).flat_map(Step::dispatches);
            all.extend(inside.flat_map(|dispatch| self.with_kernels_inside(dispatch)));
        }
        all
    }

    /// Numbers the native steps and the dispatches in them, from one, for a profile.
    pub fn probed(&self) -> FxHashMap<Activity, usize> {
        let loops = self.dispatches().map(|it| self.with_kernels_inside(it)).filter(|all| all.len() > 1);
        loops.flatten().map(Dispatch::activity).unique().zip(1..).collect()
    }

    /// Returns the size of a dispatch's generated code.
    pub(super) fn code_size(&self, dispatch: &Dispatch) -> usize {
        let Work::Generated(kernel) = dispatch.work else { return 0 };
        match &self.kernels[kernel] {
            Kernel::Nest(schedule) => schedule.nest.graph.code_size(),
            Kernel::Matrices(matrices) => matrices.code_size(),
            Kernel::Steps(native) => native.steps.iter().map(|step| self.total_code_size(step)).sum(),
        }
    }

    fn total_code_size(&self, step: &Step) -> usize {
        step.flattened().into_iter().flat_map(Step::dispatches).map(|it| self.code_size(it)).sum()
    }
}

fn mention_counts(steps: &[Step]) -> FxHashMap<BufferId, usize> {
    let mut counts = FxHashMap::default();
    steps.iter().flat_map(Step::mentions).for_each(|(buffer, _)| *counts.entry(buffer).or_default() += 1);
    counts
}

/// Says whether all of a step is generated code, and whether it is too small to need threads, blocks or swaps.
fn suitability(step: &Step) -> (bool, bool) {
    let (mut is_generated, mut is_small) = (true, true);
    for step in step.flattened() {
        match step {
            Step::Group(group) => {
                is_small &= group.threads == 1 && group.scratch.is_none();
                is_generated &= group.dispatches.iter().all(|it| matches!(it.work, Work::Generated(_)));
            }
            Step::Loop(repeated) => is_small &= repeated.swaps.is_empty() && repeated.wavefront.is_none(),
            Step::Waves(_) => is_small = false,
            Step::Measure(_) | Step::Call { .. } => is_generated = false,
            Step::Copy { .. } | Step::Branch { .. } => {}
        }
    }
    (is_generated, is_small)
}

/// Takes the threads from a loop's body if only short groups in its branches have them. A branch may be taken too rarely to
/// find the helpers awake, and without threads the whole loop can become one native function.
fn keep_branches_on_one_core(body: &mut [Step], plan: &PlanBuilder) {
    fn leave_one_thread(step: &mut Step) {
        match step {
            Step::Group(group) => group.threads = 1,
            Step::Branch { branches, .. } => branches.iter_mut().flatten().for_each(leave_one_thread),
            _ => {}
        }
    }
    let longest = SLOWER_FROM_SLEEP * plan.target.machine.parallel_cycles;
    let needs_threads = |step: &Step| {
        let is_branch = matches!(step, Step::Branch { .. });
        step.flattened().into_iter().any(|inside| match inside {
            Step::Group(group) => group.threads > 1 && (!is_branch || group.cost() > longest),
            Step::Waves(_) | Step::Call { .. } => true,
            _ => false,
        })
    };
    if !body.iter().any(needs_threads) {
        body.iter_mut().for_each(leave_one_thread);
    }
}
