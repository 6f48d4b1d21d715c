//! A tracing compiler in the manner of JAX.

mod error;
mod frontend;
mod ir;
mod lower;
mod passes;
mod runtime;

pub use error::{Error, ErrorKind, Result};
pub use ir::DType;
pub use lower::{Module, TextOptions};
