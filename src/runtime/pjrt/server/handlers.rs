//! Asks the plugin's caller for the handlers of the custom calls in a module.
//!
//! Asking only for the targets that Tracelo lacks keeps JAX's calls of LAPACK on our own routines, and makes it
//! irrelevant when and how a handler has reached the caller.

use std::ffi::{CString, c_char, c_int};

use crate::common::*;
use crate::ffi::{FfiError, FfiFunction, FfiHandler, Foreign};
use crate::interpret::custom_call::{Target, is_python_callback, register, registered};
use crate::ir::*;
use crate::passes::is_built_in;

/// The caller's answer. Without `execute`, it has no such target.
#[repr(C)]
#[derive(Default)]
pub struct Offer {
    instantiate: Option<FfiFunction>,
    prepare: Option<FfiFunction>,
    initialize: Option<FfiFunction>,
    execute: Option<FfiFunction>,
    /// As for `jax.ffi.register_ffi_target`, this is 0 for an untyped function and 1 for a typed handler.
    api_version: c_int,
}

pub type FindHandler = unsafe extern "C" fn(target: *const c_char, offer: *mut Offer);

static FIND: Mutex<Option<FindHandler>> = Mutex::new(None);

/// # Safety
/// Any thread may call `find` from now on, and what it offers is fit for [`crate::host::register_ffi_handler`].
pub unsafe fn find_handlers_with(find: Option<FindHandler>) {
    *FIND.lock() = find;
}

pub(super) fn register_missing(program: &Program) -> Result<()> {
    let Some(find) = *FIND.lock() else { return Ok(()) };
    let mut outcome = Ok(());
    program.find(|inst| {
        if let Op::CustomCall(call) = &inst.op
            && !is_built_in(call)
            && registered(&call.target).is_none()
        {
            outcome = ask(find, &call.target).map_err(|error| error.at(&inst.location));
        }
        outcome.is_err()
    });
    outcome
}

fn ask(find: FindHandler, target: &str) -> Result<()> {
    let (name, mut offer) = (CString::new(target).unwrap_or_default(), Offer::default());
    // SAFETY: the caller of `find_handlers_with` has vouched for the function.
    unsafe { find(name.as_ptr(), &raw mut offer) };
    let Offer { instantiate, prepare, initialize, execute: Some(execute), api_version } = offer else {
        // A call back into Python may be on an error path, so it fails only once it is reached.
        let why = format!(
            "No FFI handler registered for {target} on a platform Host; see jax.ffi.register_ffi_target"
        );
        require!(is_python_callback(target), unsupported!("{why}").caused_by(FfiError::not_found(why)));
        return Ok(());
    };
    // SAFETY: it has vouched for the answers too.
    let foreign = unsafe {
        match api_version {
            0 => Foreign::untyped(execute),
            _ => Foreign::typed(FfiHandler { instantiate, prepare, initialize, execute })
                .map_err(|error| error.within(&format!("cannot call {target:?}")))?,
        }
    };
    register(target, Target::Foreign(if is_python_callback(target) { foreign.unpacked() } else { foreign }));
    Ok(())
}
