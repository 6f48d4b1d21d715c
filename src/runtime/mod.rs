//! Compiles a program from any producer, and launches it on the CPU's devices or a plugin's. Knows nothing of tracing.

pub(crate) mod ahead;
mod compilation;
mod configure;
mod cpu;
pub(crate) mod device;
mod dump;
mod native;
mod options;
pub mod pjrt;
pub(crate) mod profile;
pub(crate) mod queue;
mod shape_cache;
mod signature;
mod slots;

pub(crate) use compilation::{Backend, Compilation};
use cpu::CpuFunction;
use native::Native;
pub use options::CompileOptions;
pub(crate) use shape_cache::ShapeCache;
pub(crate) use slots::with_slots;
