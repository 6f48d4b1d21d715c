//! Programs as MLIR: text, bytecode and JAX's exports, in and out, and real modules through melior.
//!
//! No library ships the StableHLO dialect, so its syntax is ours to read and print. Every direction goes
//! through the same generic view of an op, a name with [`Attr`](attribute::Attr)s, which [`ops`] defines.

mod artifact;
mod attribute;
mod exported;
mod input;
mod load;
#[cfg_attr(not(feature = "jit"), path = "no_mlir.rs")]
mod mlir;
mod mlir_pass;
mod ops;
mod print;
mod read;
mod shardy;
mod spelling;
mod symbols;
mod vhlo;

pub(crate) use artifact::portable_artifact;
pub(crate) use exported::write_exported;
pub(crate) use load::{read_bytes, read_file, read_parts};
pub(crate) use mlir::{bytecode, generic_text, through_mlir};
pub use mlir_pass::MlirPass;
pub(crate) use print::print;
pub(crate) use read::{aliases_of, config_of, expand_shorthand, frontend_attribute, layouts_of, string_of};
pub(crate) use vhlo::Version;
