//! From a body to a [`Plan`].
//!
//! `layouts` orders each array's elements, `fusion` decides which values are stored, `steps` and `dispatches` turn each into a loop nest or a call of a
//! routine, `groups` runs neighbours block by block, `coalesce` removes copies, and `arena` places buffers.
//! A `while` goes to `loops`, or to `waves` if `independence` finds iterations that can run side by side.
//! `native` joins a loop's small steps, and `wavefront` blocks its large ones for the cache.

mod arena;
mod branches;
mod classify;
mod coalesce;
mod dispatches;
mod duration;
mod fusion;
mod groups;
mod independence;
mod layouts;
mod linalg;
mod loops;
pub(crate) mod methods;
mod native;
mod overwriting;
mod print;
mod rearranging;
mod steps;
mod threads;
mod wavefront;
mod waves;

pub(crate) use linalg::SmallMatrices;
pub(crate) use print::describe;

use self::methods::group_cost;
use super::Target;
use crate::common::*;
use crate::compile::nest::Schedule;
use crate::ir::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::{Allocation, BufferId, Plan, Slot, Step, Wave};

/// A plan, with what only the compiler knows of it. It dereferences to that plan.
#[derive(derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct PlanBuilder {
    #[deref]
    #[deref_mut]
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
    /// The callees of [`Step::Call`].
    pub externals: Vec<External>,
    pub target: Target,
    layouts: layouts::Layouts,
}

#[derive(Debug)]
pub(crate) enum Kernel {
    Nest(Schedule),
    Steps(NativeSteps),
    Matrices(SmallMatrices),
}

/// A loop, or a run of the steps in one, as one function. The buffers keep the names that they had when it was made.
#[derive(Debug)]
pub(crate) struct NativeSteps {
    pub steps: Vec<Step>,
    /// The buffer for each use of the dispatch, and whether it is written.
    pub operands: Vec<(BufferId, bool)>,
    pub locals: Vec<BufferId>,
}

/// An instruction that has no kernel.
pub(crate) struct External {
    pub inst: Inst,
    pub input_types: Vec<Type>,
    pub output_types: Vec<Type>,
}

impl External {
    /// A custom call only passes through the interpreter, on its way to a user's code.
    pub fn is_interpreted(&self) -> bool {
        !matches!(self.inst.op, Op::CustomCall(_) | Op::Callback(_))
    }
}

impl PlanBuilder {
    fn allocate(&mut self, bytes: usize, allocation: Allocation) -> BufferId {
        self.buffers.push(Slot { bytes, allocation });
        BufferId(self.buffers.len() - 1)
    }

    fn constant(&mut self, tensor: Tensor) -> BufferId {
        let buffer = self.allocate(tensor.bytes().len(), Allocation::Constant(self.constants.len()));
        self.constants.push(tensor);
        buffer
    }
}

/// Estimates how long the steps take.
fn cycles(steps: &[Step], machine: &MachineModel) -> usize {
    let own = |step: &Step| match step {
        Step::Group(group) => group_cost(group) / group.threads,
        Step::Loop(repeated) => cycles(&repeated.body, machine)
            .max(1)
            .saturating_mul(repeated.trip_count.unwrap_or(machine.guessed_trip_count)),
        Step::Waves(all) => {
            let rounds = |wave: &Wave| (wave.alone.len() + wave.shared.len()).div_ceil(wave.threads);
            cycles(&all.alone.steps, machine).saturating_mul(all.waves.iter().map(rounds).sum())
        }
        Step::Branch { branches, .. } => {
            branches.iter().map(|branch| cycles(branch, machine)).max().unwrap_or(0)
        }
        Step::Copy { .. } | Step::Call { .. } => 0,
    };
    steps.iter().map(own).fold(0, usize::saturating_add)
}
