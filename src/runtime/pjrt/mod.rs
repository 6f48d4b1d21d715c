//! Runs modules on XLA, or on any other compiler behind a PJRT plugin.

// Tracelo is both a client of plugins and a plugin itself. `abi` declares the C API for both sides, and `server` is what
// the crate `tracelo-plugin` puts behind that API.
#[doc(hidden)]
pub mod abi;
mod client;
#[doc(hidden)]
pub mod server;

use crate::common::*;
use crate::ir::{Function, LogicalMesh};
pub(crate) use client::{Buffers, PluginLaunch};
pub use client::{Client, Device, KeyValueStore, Options, Value, find_plugin};

fn largest_mesh(function: &Function) -> Option<Arc<LogicalMesh>> {
    function.meshes().into_iter().max_by_key(|mesh| mesh.size())
}
