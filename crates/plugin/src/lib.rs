//! Tracelo's runtime behind PJRT's C API. A client starts from [`GetPjrtApi`].
//!
//! Each file defines one kind of object, and ends with the functions of the API that work on it. Those functions trust
//! their caller to keep to the header's contract, and nothing else here is unsafe but the calls of Python and of the
//! system's signals.

#[macro_use]
extern crate tracelo_runtime;

mod buffer;
mod calls;
mod client;
mod ctrl_c;
mod device;
mod error;
mod event;
mod executable;
mod execute;
mod ffi;
mod host_memory;
mod inspect;
mod layout;
mod profiler;
mod python;
mod saved;
mod table;
mod transfers;
mod xplane;

use std::sync::OnceLock;

use table::Functions;
use tracelo::pjrt::abi::extensions::{Extension, FFI, LAYOUTS, SHARDINGS};
use tracelo::pjrt::abi::{
    ErrorCode, ErrorDestroy, ErrorMessage, MAJOR_VERSION, MINOR_VERSION, SLOTS, Shared, Table,
};

/// The plugin's table of functions.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const Table {
    static TABLE: OnceLock<Shared<*const Table>> = OnceLock::new();
    TABLE.get_or_init(|| Shared(table())).0
}

fn table() -> *const Table {
    let (mut main, mut layouts, mut shardings) =
        (Functions::<SLOTS>::new(), Functions::<7>::new(), Functions::<2>::new());
    let objects =
        [error::serve, event::serve, client::serve, device::serve, buffer::serve, executable::serve];
    let actions = [host_memory::serve, execute::serve, ffi::serve, saved::serve, transfers::serve];
    objects.into_iter().chain(actions).for_each(|serve| serve(&mut main));
    layout::serve(&mut layouts);
    executable::serve_shardings(&mut shardings);

    let extension = |r#type, next| move |struct_size| Extension { struct_size, r#type, next };
    let errors = [main.get::<ErrorDestroy>(), main.get::<ErrorMessage>(), main.get::<ErrorCode>()];
    let ffi = ffi::extension().after(extension(FFI, std::ptr::null_mut()));
    let profiler = profiler::extension(errors, ffi.cast());
    let shardings = shardings.after(extension(SHARDINGS, profiler));
    let layouts = layouts.after(extension(LAYOUTS, shardings.cast()));
    main.after(|struct_size| Table {
        struct_size,
        extension_start: layouts.cast(),
        version_size: 24,
        version_extension: std::ptr::null_mut(),
        major_version: MAJOR_VERSION,
        minor_version: MINOR_VERSION,
    })
}
