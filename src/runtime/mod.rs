//! Compiles a program from any producer, and launches it on the CPU's devices or a plugin's. Knows nothing of tracing.

pub(crate) mod ahead;
pub mod backend;
mod compilation;
pub(crate) mod compile;
mod cpu;
pub(crate) mod device;
mod dump;
mod options;
pub mod pjrt;
mod precompute;
pub(crate) mod saving;
mod shape_cache;
mod signature;
mod slots;

pub(crate) use compilation::{Backend, Compilation};
use cpu::CpuFunction;
pub(crate) use options::DEBUG_NANS;
pub use options::{CompileOptions, Stage};
pub(crate) use shape_cache::ShapeCache;
pub(crate) use slots::with_slots;
