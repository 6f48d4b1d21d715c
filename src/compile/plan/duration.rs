//! How long a plan's steps may take, in estimated cycles. A loop whose trip count is unknown may take for ever.

use super::{Kernel, PlanBuilder};
use crate::ir::*;
use tracelo_runtime::execute::{BufferId, Dispatch, Loop, Step, Work};

#[derive(Clone, Copy, PartialEq)]
enum Counted {
    GeneratedCode,
    Everything,
    /// Everything but the loops that check for cancellation themselves.
    Unchecked,
}

impl PlanBuilder {
    /// Returns the most cycles that a call may take on one thread.
    pub fn most_cycles(&self) -> usize {
        self.cycles(&self.steps, Counted::Everything)
    }

    pub(super) fn most_cycles_of(&self, step: &Step) -> usize {
        self.cycles(std::slice::from_ref(step), Counted::Everything)
    }

    /// Returns the most cycles that a call may spend in generated code.
    pub fn generated_cycles(&self) -> usize {
        self.cycles(&self.steps, Counted::GeneratedCode)
    }

    /// Whether a loop is over so soon that its native code need not check for cancellation.
    pub fn is_brief(&self, repeated: &Loop) -> bool {
        self.loop_cycles(repeated, Counted::Everything) <= self.target.machine.unchecked_cycles
    }

    /// Returns how much of the time between two checks for cancellation one iteration of a native loop uses up.
    pub fn unchecked_iteration_cycles(&self, repeated: &Loop) -> usize {
        self.iteration_cycles(repeated, Counted::Unchecked).min(self.target.machine.unchecked_cycles + 1)
    }

    fn cycles(&self, steps: &[Step], counted: Counted) -> usize {
        let machine = &self.target.machine;
        let bytes = |buffers: &[BufferId]| total(buffers.iter().map(|&buffer| self.bytes(buffer)));
        let of_step = |step: &Step| match step {
            Step::Group(group) => total(group.dispatches.iter().map(|it| self.dispatch_cycles(it, counted))),
            Step::Loop(repeated) if counted == Counted::Unchecked && !self.is_brief(repeated) => 0,
            Step::Loop(repeated) => self.loop_cycles(repeated, counted),
            Step::Waves(waves) => {
                let iterations = waves.waves.iter().map(|wave| wave.alone.len() + wave.shared.len()).sum();
                self.cycles(&waves.alone.steps, counted).saturating_mul(iterations)
            }
            Step::Measure(measure) => self.cycles(&measure.steps, counted),
            Step::Branch { branches, .. } => {
                branches.iter().map(|it| self.cycles(it, counted)).fold(0, usize::max)
            }
            Step::Copy { .. } | Step::Call { .. } if counted == Counted::GeneratedCode => 0,
            Step::Copy { to, .. } => self.bytes(*to) / machine.kernel_bytes_per_cycle,
            Step::Call { callee, .. } if may_loop(&self.externals[*callee].inst) => usize::MAX,
            Step::Call { inputs, outputs, .. } => {
                let moved = bytes(inputs).saturating_add(bytes(outputs));
                moved.saturating_mul(machine.call_out_cycles_per_byte).saturating_add(machine.call_out_cycles)
            }
        };
        total(steps.iter().map(of_step))
    }

    fn dispatch_cycles(&self, dispatch: &Dispatch, counted: Counted) -> usize {
        match dispatch.work {
            Work::Generated(kernel) if let Kernel::Steps(native) = &self.kernels[kernel] => {
                self.cycles(&native.steps, counted)
            }
            Work::Generated(_) => dispatch.cost.saturating_add(self.code_size(dispatch)),
            _ if counted == Counted::GeneratedCode => 0,
            _ => dispatch.cost,
        }
    }

    fn loop_cycles(&self, repeated: &Loop, counted: Counted) -> usize {
        let all = |count| self.iteration_cycles(repeated, counted).saturating_mul(count);
        repeated.trip_count.map_or(usize::MAX, all)
    }

    fn iteration_cycles(&self, Loop { condition, body, .. }: &Loop, counted: Counted) -> usize {
        self.cycles(condition, counted).saturating_add(self.cycles(body, counted)).max(1)
    }
}

fn total(counts: impl Iterator<Item = usize>) -> usize {
    counts.fold(0, usize::saturating_add)
}

fn may_loop(inst: &Inst) -> bool {
    matches!(inst.op, Op::While) || inst.regions.iter().any(|region| region.body.insts.iter().any(may_loop))
}
