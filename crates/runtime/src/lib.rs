//! Loads and runs the programs that `tracelo compile` writes. It needs neither LLVM nor MLIR.
//!
//! ```no_run
//! use tracelo_runtime::{Array, Program};
//!
//! let program = Program::load("model.tracelo")?;
//! let image = Array::new(&[1, 3, 224, 224], vec![0f32; 3 * 224 * 224])?;
//! let results = program.call("main", vec![image])?;
//! println!("{:?}", results[0].as_slice::<f32>()?);
//! # Ok::<(), tracelo_runtime::Error>(())
//! ```
//!
//! A compiled program holds machine code, so load only one that you would trust as a library.

#![warn(missing_docs, unreachable_pub)]

// The hidden modules are for Tracelo's other crates, which ask for this very version. They may change in any release.
#[doc(hidden)]
#[macro_use]
pub mod error;
mod common;
#[doc(hidden)]
pub mod dtype;
#[doc(hidden)]
pub mod execute;
#[doc(hidden)]
pub mod file;
#[doc(hidden)]
pub mod program;
#[doc(hidden)]
pub mod reference;
#[doc(hidden)]
pub mod system;
#[doc(hidden)]
pub mod tensor;

#[doc(inline)]
pub use dtype::DType;
#[doc(inline)]
pub use error::{Error, ErrorKind, HostResult, Result};
#[doc(inline)]
pub use file::{Channel, describe, is_compiled};
#[doc(inline)]
pub use program::{Array, Element, Entry, HostCall, LoadOptions, Program};
#[doc(inline)]
pub use system::cancellation::{Cancellation, Cancelled};
// Their types are elements, so users need the very same versions.
pub use {half, num_complex};
