//! Executes a compiled program: a [`Plan`] that is plain data, native [`Code`], built-in routines and threads.
//! It decides only how to fit an open plan to a call, and knows nothing of the IR, MLIR or LLVM.

mod code;
mod cuts;
mod executor;
mod fit;
mod host;
mod instruction_set;
mod libcalls;
mod loans;
mod loops;
mod mailbox;
mod observer;
mod pace;
mod plan;
pub mod routines;
pub(crate) mod team;
mod walk;
mod wavefront;

pub use code::{Code, Emulate, ScalarEntry, Symbols};
pub use executor::{CallOut, Executor, Lend};
pub use fit::{
    Measure, Open, OpenAddress, OpenAxis, OpenDispatch, OpenLoop, OpenProduct, OpenRoutine, OpenShift,
    OpenTranspose, PaddedAxis, TYPICAL_CACHES, Tuning,
};
pub use host::{call_host, carried_results, check_results, is_in_callback};
pub use instruction_set::InstructionSet;
pub use libcalls::{SCRATCH_FUNCTION, STOP_FUNCTION, library_function};
pub use mailbox::Mailbox;
pub use observer::{Activity, Observer};
pub use plan::{
    Allocation, BufferId, Dispatch, Group, Iteration, Loop, Origin, Plan, Reach, Slot, Step, Sweep, Use,
    Wave, Wavefront, Waves, Work,
};
