//! The host's end of a program's channels: Rust closures, the types that they exchange, and their binding to
//! `send`, `recv`, `infeed` and `outfeed`. A closure always runs on the thread that called the program.

pub(crate) mod cbor;
mod environment;
mod function;
mod loaded;
mod mailbox;
mod registry;
mod serialize;
mod transfers;
mod value;

pub(crate) use environment::Environment;
pub use function::HostFunction;
pub(crate) use function::call;
pub(crate) use loaded::Binding;
pub use loaded::LoadedCallback;
pub use registry::Payload;
pub(crate) use registry::Registry;
pub(crate) use serialize::{SavedCallback, SavedType};
pub use value::{HostOutput, HostType, HostView};
