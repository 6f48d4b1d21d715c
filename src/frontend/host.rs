//! Calls from compiled code into Rust.
//!
//! | To | Use |
//! | --- | --- |
//! | call a closure from a traced function | [`pure_callback`], [`io_callback`], [`debug_print`], or [`Callback`] for options |
//! | run a function on many threads | [`thread_map`], or [`ThreadMap`] for options |
//! | serve a module's `send` and `recv`, or borrow its buffers | [`LoadedCallback`], [`HostFunction`] |
//! | stop a call from another thread | [`Cancellation`] |
//! | serve a module's `custom_call` | [`register_custom_call`], or [`register_ffi_handler`] for code that was written for XLA |
//! | save a program with its callbacks | [`SavedProgram`], [`register_callback`] |

pub use super::callback::{
    Callback, SavedProgram, THREAD_TOKEN, TOP_LEVEL_TOKEN, ThreadMap, VmapMethod, debug_callback,
    debug_print, effects_barrier, io_callback, pure_callback, register_callback, thread_map,
};
pub use super::custom_call::{CustomCallContext, register_custom_call, register_ffi_handler};
pub use crate::channels::{HostFunction, HostOutput, HostType, HostView, LoadedCallback, Payload};
pub use crate::ffi::{FfiError, FfiFunction, FfiHandler, register_ffi_type};
pub use tracelo_runtime::{Cancellation, Cancelled, HostResult};
