//! Calls into a plugin's table of functions.

use std::ffi::c_int;
use std::path::Path;

pub(super) use crate::runtime::pjrt::abi::*;

use crate::common::*;

/// The first version in which creating a client takes all three key-value callbacks.
const OLDEST_MINOR_VERSION: c_int = 61;

/// A loaded plugin. It is never unloaded, since its threads may outlive every client.
#[derive(Clone, Copy)]
pub(super) struct Plugin(Shared<&'static Table>);

impl Plugin {
    pub fn load(path: &Path) -> Result<Plugin> {
        let context = format!("cannot load the PJRT plugin {}", path.display());
        // A bare name would otherwise be looked for among the system's libraries.
        let whole_path =
            path.canonicalize().map_err(|error| error!(Io, "{context}: {error}").caused_by(error))?;
        // SAFETY: the user has named this library as a plugin, and a plugin's entry point has this signature.
        let table = unsafe {
            let library = libloading::Library::new(&whole_path).map_err(|error| {
                let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                invalid!("{context}: it is not a library that this system can load ({cause})")
            })?;
            let no_plugin =
                || invalid!("{context}: it has no `GetPjrtApi` that gives a table, so it is no plugin");
            let entry = *library
                .get::<unsafe extern "C" fn() -> *const Table>(b"GetPjrtApi")
                .map_err(|_| no_plugin())?;
            std::mem::forget(library);
            entry().as_ref().ok_or_else(no_plugin)?
        };
        let (major, minor) = (table.major_version, table.minor_version);
        if major != MAJOR_VERSION || minor < OLDEST_MINOR_VERSION {
            let needed = format!("{MAJOR_VERSION}.{OLDEST_MINOR_VERSION} or a later {MAJOR_VERSION}.x");
            return Err(unsupported!(
                "{context}: its API version is {major}.{minor}, and {needed} is needed"
            ));
        }
        let plugin = Plugin(Shared(table));
        // SAFETY: the function takes no pointers or handles.
        unsafe { plugin.call(Initialize::default()) }.map(|_| plugin)
    }

    /// Calls a function, and returns its arguments with its outputs filled in.
    ///
    /// # Safety
    /// The handles and pointers in `arguments` are valid, as that function requires.
    pub unsafe fn call<F: Function>(self, mut arguments: F) -> Result<F> {
        let missing = || unsupported!("the PJRT plugin has no {}", F::NAME);
        // SAFETY: passed on from the caller. An error that comes back is ours to read and destroy.
        unsafe {
            let error = self.function::<F>().ok_or_else(missing)?(&mut arguments);
            if error.is_null() { Ok(arguments) } else { Err(self.take_error(error, F::NAME)) }
        }
    }

    /// Calls a function that frees something, and ignores a failure, which nobody could act on.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn release(self, arguments: impl Function) {
        // SAFETY: passed on from the caller.
        drop(unsafe { self.call(arguments) });
    }

    /// Waits for an event and destroys it.
    ///
    /// # Safety
    /// The caller owns the event, and does not use it again.
    pub unsafe fn finish(self, event: Handle) -> Result<()> {
        // SAFETY: the event is alive until the second call.
        unsafe {
            let outcome = self.call(arguments!(EventAwait { event }));
            self.release(arguments!(EventDestroy { event }));
            outcome.map(drop)
        }
    }

    fn function<F: Function>(self) -> Callback<F> {
        let Shared(table) = self.0;
        let is_in_table = size_of::<Table>() + (F::SLOT + 1) * size_of::<Callback<F>>() <= table.struct_size;
        let functions = std::ptr::from_ref(table).wrapping_add(1).cast::<Callback<F>>();
        // SAFETY: the functions follow the header, and the table says that it reaches this one.
        is_in_table.then(|| unsafe { functions.add(F::SLOT).read() })?
    }

    unsafe fn take_error(self, error: Handle, doing: &str) -> Error {
        let (mut message, mut code) = (arguments!(ErrorMessage { error }), arguments!(ErrorCode { error }));
        // SAFETY: the error is alive until it is destroyed, and its message with it. Two of these functions
        // return nothing, so what they seem to return is ignored.
        let text = unsafe {
            self.function().map(|read| read(&mut message));
            self.function().map(|read| read(&mut code));
            let text = message.message.text();
            self.function().map(|destroy| destroy(&mut arguments!(ErrorDestroy { error })));
            text
        };
        let kind = match code.code {
            RESOURCE_EXHAUSTED => ErrorKind::OutOfMemory,
            UNIMPLEMENTED => ErrorKind::Unsupported,
            _ => ErrorKind::Plugin,
        };
        Error::new(kind, format!("{doing} failed: {}", text.trim_end()))
    }
}

/// Returns PJRT's number for a dtype. Those narrower than a byte are refused, because PJRT stores them differently.
pub(super) fn array_type(dtype: DType) -> Result<c_int> {
    let is_whole = dtype.bits() >= 8 || dtype == DType::Bool;
    require!(is_whole, unsupported!("arrays of {dtype} cannot be passed to or from a PJRT device"));
    Ok(buffer_type(Some(dtype)))
}
