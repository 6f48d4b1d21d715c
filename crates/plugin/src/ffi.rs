//! What handlers of XLA's FFI need from the caller: their functions, their types, and the data of one call.

use std::ffi::c_void;

use tracelo::host::register_ffi_type;
use tracelo::pjrt::abi::{self as api, Handle, extensions};
use tracelo::pjrt::server::{FindHandler, UserData, find_handlers_with};

use crate::table::{Functions, destroy, owned};

/// Sets the function that is asked, while compiling, for each custom call target that Tracelo lacks. PJRT's own way to
/// register a handler has no place for its stages.
///
/// # Safety
/// As for [`find_handlers_with`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_find_handlers_with(find: Option<FindHandler>) {
    // SAFETY: passed on from the caller.
    unsafe { find_handlers_with(find) }
}

/// # Safety
/// As for [`register_ffi_type`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_register_type(id: *mut i64, info: *const c_void) {
    // SAFETY: passed on from the caller.
    unsafe { register_ffi_type(id, info) }
}

/// Copies the list in a context, which the caller may destroy before the call has run.
///
/// # Safety
/// The handle is null, or a live execute context's.
pub unsafe fn user_data(context: Handle) -> UserData {
    // SAFETY: passed on from the caller.
    unsafe { context.cast::<UserData>().as_ref() }.cloned().unwrap_or_default()
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::ContextCreate| it.context = owned(UserData::new()));
    // SAFETY: the function is given a live context.
    table.set(|it: &mut api::ContextDestroy| unsafe { destroy::<UserData>(it.context) });
}

pub fn extension() -> Functions<3> {
    let mut table = Functions::new();
    table.set(|it: &mut extensions::AddUserData| {
        // SAFETY: the function is given a live context, which nothing else is using.
        unsafe { &mut *it.context.cast::<UserData>() }.push((it.type_id, it.data.expose_provenance()))
    });
    table
}
