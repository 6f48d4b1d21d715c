//! Errors, which JAX raises as exceptions.

use std::ffi::{c_char, c_int};

use tracelo::host::FfiError;
use tracelo::pjrt::abi::{self as api, Handle, Span};
use tracelo::{Error, ErrorKind};

use crate::table::{Functions, destroy, get, owned};

struct Failure {
    code: c_int,
    message: String,
}

pub fn handle(error: Error) -> Handle {
    let of_handler = std::error::Error::source(&error).and_then(|source| source.downcast_ref::<FfiError>());
    let code = match error.kind() {
        _ if let Some(reported) = of_handler => reported.code(),
        ErrorKind::Syntax | ErrorKind::Type | ErrorKind::InvalidArgument => api::INVALID_ARGUMENT,
        ErrorKind::Cancelled => api::CANCELLED,
        ErrorKind::Unsupported => api::UNIMPLEMENTED,
        ErrorKind::OutOfMemory => api::RESOURCE_EXHAUSTED,
        _ => api::INTERNAL,
    };
    owned(Failure { code, message: error.to_string() })
}

/// The function that a caller's callback uses to create an error for the plugin.
pub unsafe extern "C" fn make(code: c_int, message: *const c_char, length: usize) -> Handle {
    // SAFETY: the message lasts for the call.
    owned(Failure { code, message: unsafe { Span { start: message.cast::<u8>(), len: length }.text() } })
}

/// # Safety
/// The handle is null, or from [`make`] and not used again.
pub unsafe fn of_callback(handle: Handle) -> tracelo::Result<()> {
    // SAFETY: passed on from the caller.
    let failure = (!handle.is_null()).then(|| unsafe { Box::from_raw(handle.cast::<Failure>()) });
    failure.map_or(Ok(()), |failure| Err(error!(Callback, "{}", failure.message)))
}

pub fn serve(table: &mut Functions) {
    // SAFETY: each function is given a live error.
    unsafe {
        table.set(|it: &mut api::ErrorDestroy| destroy::<Failure>(it.error));
        table.set(|it: &mut api::ErrorMessage| it.message = Span::of(&get::<Failure>(it.error).message));
        table.set(|it: &mut api::ErrorCode| it.code = get::<Failure>(it.error).code);
    }
}
