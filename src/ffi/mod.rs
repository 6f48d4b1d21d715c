//! Serves XLA's foreign function interface, through which a `custom_call` runs a handler that is written in C or C++.
//!
//! A [`Site`] is one call of a handler in a compiled function. It is made once, with the attributes already in the form
//! that the handler reads, and each run then only fills in the addresses of the buffers. The handler asks for everything
//! else through the table of functions in [`services`].

mod attributes;
mod buffers;
mod context;
mod failure;
mod handler;
mod header;
mod services;
mod site;
mod state;

pub(crate) use attributes::{Attribute, Dictionary};
pub(crate) use context::Run;
pub use context::UserData;
pub use failure::FfiError;
pub(crate) use handler::Foreign;
pub use handler::{FfiFunction, FfiHandler};
pub(crate) use site::{Config, Form, Site};
pub use state::register_ffi_type;
