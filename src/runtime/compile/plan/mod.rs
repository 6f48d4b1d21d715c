//! From a body to a [`Plan`].
//!
//! `fusion` decides which values are stored, `steps` and `stages` turn each into a loop nest or a library
//! call, `groups` runs neighbours block by block, `coalesce` removes copies, and `arena` places buffers.
//! A `while` goes to `loops`, or to `waves` if `independence` finds trips that can run side by side.

mod arena;
mod branches;
mod classify;
mod coalesce;
mod fusion;
mod groups;
mod independence;
mod linalg;
mod loops;
mod print;
mod stages;
mod steps;
mod waves;

pub(crate) use linalg::SmallMatrices;
pub(crate) use print::describe;

use super::Target;
use crate::execute::{BufferId, Group, Home, Loop, Plan, Slot, Step, Wave, Waves};
use crate::ir::*;
use crate::runtime::compile::nest::Schedule;

/// A plan, with what only the compiler knows of it. It dereferences to that plan.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct PlanBuilder {
    #[deref]
    #[deref_mut]
    plan: Plan,
    pub kernels: Vec<Kernel>,
    /// The callees of [`Step::Call`].
    pub externals: Vec<External>,
    pub target: Target,
}

#[derive(Debug)]
pub(crate) enum Kernel {
    Nest(Schedule),
    Loop(NativeLoop),
    Matrices(SmallMatrices),
}

/// A [`Step::Loop`] as one function. The buffers keep the names that they had when it was made.
#[derive(Debug)]
pub(crate) struct NativeLoop {
    pub step: Step,
    /// One for each use of the stage, and whether it is written.
    pub operands: Vec<(BufferId, bool)>,
    pub locals: Vec<BufferId>,
}

/// An instruction that has no kernel.
pub(crate) struct External {
    pub inst: Inst,
    pub input_types: Vec<Type>,
}

impl External {
    /// A custom call only passes through the interpreter, on its way to a user's code.
    pub fn is_interpreted(&self) -> bool {
        !matches!(self.inst.op, Op::CustomCall(_) | Op::Callback(_))
    }
}

impl PlanBuilder {
    fn allocate(&mut self, bytes: usize, home: Home) -> BufferId {
        self.buffers.push(Slot { bytes, home });
        BufferId(self.buffers.len() - 1)
    }
}

/// For the cost of a loop that does not count.
const GUESSED_TRIPS: usize = 8;

/// Roughly how long the steps take.
fn cycles(steps: &[Step]) -> usize {
    let own = |step: &Step| match step {
        Step::Group(group) => group.cost() / group.threads,
        Step::Loop(repeated) => {
            cycles(&repeated.body).max(1).saturating_mul(repeated.trips.unwrap_or(GUESSED_TRIPS))
        }
        Step::Waves(all) => {
            let rounds = |wave: &Wave| (wave.alone.len() + wave.shared.len()).div_ceil(wave.threads);
            cycles(&all.alone.steps).saturating_mul(all.waves.iter().map(rounds).sum())
        }
        Step::Branch { branches, .. } => branches.iter().map(|branch| cycles(branch)).max().unwrap_or(0),
        Step::Copy { .. } | Step::Call { .. } => 0,
    };
    steps.iter().map(own).fold(0, usize::saturating_add)
}

/// Calls `$visit` with every mention of a buffer in `$step`, and whether it is written there, and `$nested` with the
/// steps inside. With `mut` the buffers can be renamed.
macro_rules! for_each_buffer {
    ($step:expr, $visit:expr, $nested:expr $(, $mut:tt)?) => {
        match $step {
            Step::Group(Group { stages, scratch, .. }) => {
                let uses = stages.into_iter().flat_map(|stage| &$($mut)? stage.uses).filter(|used| used.block.is_none());
                uses.for_each(|used| $visit(&$($mut)? used.buffer, used.written));
                scratch.into_iter().for_each(|(buffer, _)| $visit(buffer, true));
            }
            Step::Copy { from, to } => [(from, false), (to, true)].into_iter().for_each(|it| $visit(it.0, it.1)),
            Step::Loop(Loop { condition, predicate, body, swaps, .. }) => {
                condition.into_iter().chain(body).for_each($nested);
                $visit(predicate, false);
                swaps.into_iter().flat_map(|(carry, next)| [carry, next]).for_each(|it| $visit(it, true));
            }
            Step::Waves(waves) => {
                let Waves { alone, shared, scratch, .. } = &$($mut)? **waves;
                [alone].into_iter().chain(shared).flat_map(|trip| &$($mut)? trip.steps).for_each($nested);
                $visit(scratch, true);
            }
            Step::Branch { selector, branches } => {
                $visit(selector, false);
                branches.into_iter().flatten().for_each($nested);
            }
            Step::Call { inputs, outputs, .. } => {
                inputs.into_iter().for_each(|input| $visit(input, false));
                outputs.into_iter().for_each(|output| $visit(output, true));
            }
        }
    };
}

impl Step {
    fn rename(&mut self, new: &dyn Fn(BufferId) -> BufferId) {
        let visit = |buffer: &mut BufferId, _| *buffer = new(*buffer);
        for_each_buffer!(self, visit, |step| step.rename(new), mut)
    }

    /// Each buffer that it uses, at any depth, and whether it is written there.
    pub(super) fn mentions(&self) -> Vec<(BufferId, bool)> {
        let (mut mentions, mut nested) = (Vec::new(), Vec::new());
        let mut visit = |buffer: &BufferId, written| mentions.push((*buffer, written));
        for_each_buffer!(self, visit, |step| nested.extend(step.mentions()));
        [mentions, nested].concat()
    }
}
