//! From a body to a [`Plan`].
//!
//! `layouts` orders each array's elements, `demand` limits them where extents vary, and `fusion` decides which values are
//! stored. `steps` and `dispatches` turn each into a loop nest or a call of a routine, `groups` runs neighbours block by block,
//! and `coalesce` removes copies. `open` leaves to each call what depends on its extents.
//! A `while` goes to `loops`, or to `waves` if `independence` finds iterations that can run side by side.
//! `native` joins a loop's small steps, and `wavefront` blocks its large ones for the cache.

mod branches;
mod classify;
mod coalesce;
mod demand;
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
mod open;
mod overwriting;
mod print;
pub(super) mod quantized;
mod rearranging;
mod steps;

mod wavefront;
mod waves;

pub(crate) use linalg::SmallMatrices;
pub(crate) use print::describe;

use super::Target;
use crate::common::*;
use crate::compile::nest::Schedule;
use crate::ir::*;
use crate::machine::MachineModel;
use tracelo_runtime::execute::{Allocation, BufferId, Plan, Step, Wave};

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
    /// The size of each buffer whose size varies. Its slot has the most that this can be.
    sizes: FxHashMap<BufferId, Size>,
    /// Each symbol at its number.
    pub known_symbols: Vec<Size>,
    /// The buffer in which the steps that are being planned find the symbols, if there are any.
    table: Option<BufferId>,
    /// Whether those steps are in a loop that has only tiny steps outside its branches.
    is_in_tiny_loop: bool,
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
    fn buffer(&mut self, size: Size, allocation: Allocation) -> BufferId {
        let buffer = self.allocate(size.most(), allocation);
        self.sizes.extend(size.varies().then_some((buffer, size)));
        buffer
    }

    pub fn size(&self, buffer: BufferId) -> Size {
        self.sizes.get(&buffer).cloned().unwrap_or(self.bytes(buffer).into())
    }

    fn constant(&mut self, tensor: Tensor) -> BufferId {
        let buffer =
            self.plan.allocate(tensor.bytes().len(), Allocation::Constant(self.plan.constants.len()));
        self.constants.push(tensor);
        buffer
    }
}

/// Estimates how long the steps take.
fn cycles(steps: &[Step], machine: &MachineModel) -> usize {
    let own = |step: &Step| match step {
        Step::Group(group) => group.cost() / group.threads,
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
        Step::Measure(measure) => cycles(&measure.steps, machine),
        Step::Copy { .. } | Step::Call { .. } => 0,
    };
    steps.iter().map(own).fold(0, usize::saturating_add)
}
