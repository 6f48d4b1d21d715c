//! The client's side of PJRT: it loads a plugin, and has it compile and run modules.

mod api;
mod buffers;
mod connection;
mod function;
mod installed;
mod launch;
mod options;
mod source;
mod transfers;

pub(crate) use buffers::Buffers;
pub use connection::{Client, Device};
use function::LoadedFunction;
pub use installed::find_plugin;
pub(crate) use launch::PluginLaunch;
pub use options::{KeyValueStore, Options, Value};
