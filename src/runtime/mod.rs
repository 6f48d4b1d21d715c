//! Runs a lowered module: plan, generate, execute. Knows nothing of tracing.

mod codegen;
pub(crate) mod constants;
pub(crate) mod custom_call;
pub(crate) mod devices;
mod executable;
mod execute;
pub(crate) mod host;
pub(crate) mod interpreter;
mod library;
mod nest;
pub mod pjrt;
mod plan;
mod profile;
mod simplify;
mod team;

pub use executable::Engine;
pub(crate) use executable::{CompileOptions, Executable, Listing};
