//! Serves `jax.debug.inspect_array_sharding`, whose callback is called while its module is compiled.

use std::ffi::{CStr, c_char};

use tracelo::Result;
use tracelo::pjrt::abi::proto::Message;
use tracelo::pjrt::abi::{Handle, Span};
use tracelo::pjrt::server::Function;

/// What jaxlib writes into the call's `backend_config`, byte for byte.
#[repr(C)]
struct Callback {
    call: Option<unsafe extern "C" fn(data: Handle, *mut Arguments)>,
    data: Handle,
}

#[repr(C)]
struct Arguments {
    /// A serialized `OpSharding`.
    sharding: Span<u8>,
    error: *const c_char,
    error_owner: Handle,
    free_error: Option<unsafe extern "C" fn(*mut Arguments)>,
}

/// Tells each of the function's callbacks the sharding of its array.
///
/// # Safety
/// The jaxlib of this process has just written the module, since that holds the addresses of the callbacks.
pub unsafe fn report_shardings(function: &Function) -> Result<()> {
    for (config, sharding) in function.inspected_shardings()? {
        let misfit = || invalid!("the backend_config of InspectSharding is not a callback");
        require!(config.len() == size_of::<Callback>(), misfit());
        let (sharding, error_owner) = (sharding.encode_to_vec(), std::ptr::null_mut());
        let mut arguments = Arguments {
            sharding: Span::of(&sharding),
            error: std::ptr::null(),
            error_owner,
            free_error: None,
        };
        // SAFETY: passed on from the caller. An error is a C string that lasts until it is freed.
        unsafe {
            let Callback { call, data } = config.as_ptr().cast::<Callback>().read_unaligned();
            call.ok_or_else(misfit)?(data, &raw mut arguments);
            if !arguments.error.is_null() {
                let why = CStr::from_ptr(arguments.error).to_string_lossy().into_owned();
                arguments.free_error.inspect(|free| free(&raw mut arguments));
                return Err(error!(Callback, "Error calling inspect_sharding: {why}"));
            }
        }
    }
    Ok(())
}
