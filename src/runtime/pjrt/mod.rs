//! Runs modules on XLA, or on any other compiler behind a PJRT plugin.

mod api;
mod buffers;
mod client;
mod function;
mod options;
mod source;
mod transfers;

pub(crate) use buffers::Buffers;
pub use client::{Client, Device};
pub(crate) use function::LoadedFunction;
pub use options::{KeyValueStore, Options, Value};
