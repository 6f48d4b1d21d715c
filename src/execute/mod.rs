//! Executes a compiled program: a [`Plan`] that is plain data, native [`Code`], built-in routines, threads and devices.
//! It decides nothing, and knows nothing of the IR, MLIR or LLVM.

mod code;
pub(crate) mod devices;
mod executor;
mod loans;
mod plan;
pub(crate) mod processes;
mod profile;
pub(crate) mod routines;
mod sync;
pub(crate) mod team;

pub(crate) use code::{Code, Emulate, KernelFn, ScalarEntry};
pub(crate) use executor::{CallOut, Executor, Lend};
pub(crate) use plan::{
    BufferId, Group, Home, Loop, Origin, Plan, Slot, Stage, Step, Trip, Use, Wave, Waves, Work,
};

/// What runs a module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Native code, generated for this CPU.
    #[default]
    Jit,
    /// The reference interpreter: slow, and as close to the specification as can be.
    Interpreter,
}
