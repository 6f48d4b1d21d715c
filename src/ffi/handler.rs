//! A handler's functions, and one call of one of them.

use std::ffi::{c_int, c_void};

use super::failure::{FfiError, Future, Outcome, catching};
use super::header::{self, CallFrame, Metadata, MetadataExtension};
use super::services::api;
use crate::common::*;

/// An `XLA_FFI_Handler`, as `XLA_FFI_DEFINE_HANDLER_SYMBOL` defines one. It takes a call frame, and returns an error or
/// null.
pub type FfiFunction = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// The functions of a handler for XLA's FFI, one for each stage that it has.
///
/// A stage may leave a state for the later ones, if [its type is registered](super::register_ffi_type).
#[derive(Clone, Copy, Debug)]
pub struct FfiHandler {
    /// Runs once for each call in a function, while that is compiled. Its state is destroyed with the function.
    pub instantiate: Option<FfiFunction>,
    /// Runs first in each call. Its state is destroyed after that call.
    pub prepare: Option<FfiFunction>,
    /// Runs next, and its state lives as long.
    pub initialize: Option<FfiFunction>,
    /// Computes the results.
    pub execute: FfiFunction,
}

impl From<FfiFunction> for FfiHandler {
    fn from(execute: FfiFunction) -> Self {
        Self { instantiate: None, prepare: None, initialize: None, execute }
    }
}

/// Foreign code that whoever made this has vouched for.
#[derive(Clone, Copy)]
pub(crate) struct Foreign {
    pub(super) handler: FfiHandler,
    /// The minor version of the handler's header. An untyped function has none, and is in the place of `execute`.
    pub(super) version: Option<c_int>,
    pub(super) is_packed: bool,
}

impl Foreign {
    /// Asks the handler for its version, and fails if that is not served.
    ///
    /// # Safety
    /// The functions stay loaded, and keep to the header for every call that any module makes of them.
    pub unsafe fn typed(handler: FfiHandler) -> Result<Self> {
        let api_version = header::Version::default();
        let mut metadata =
            Metadata { struct_size: header::METADATA_SIZE, api_version, traits: 0, state_type_id: 0 };
        let (struct_size, next) = (size_of::<MetadataExtension>(), std::ptr::null_mut());
        let extension_base = header::Extension { struct_size, r#type: header::METADATA_EXTENSION, next };
        let mut extension = MetadataExtension { extension_base, metadata: &raw mut metadata };
        let mut frame = CallFrame { extension_start: (&raw mut extension).cast(), ..CallFrame::default() };
        // SAFETY: a handler answers a frame with this extension without looking at the rest.
        let asked = unsafe { invoke(handler.execute, header::EXECUTE, &mut frame) };
        asked.map_err(|why| invalid!("the handler does not tell its version: {why}").caused_by(why))?;
        let header::Version { major_version: major, minor_version: minor, .. } = metadata.api_version;
        require!(
            major == header::MAJOR_VERSION && minor >= 1,
            unsupported!(
                "the handler is for version {major}.{minor} of XLA's FFI, not for 0.1 or a later 0.x"
            )
        );
        Ok(Self { handler, version: Some(minor), is_packed: true })
    }

    /// Wraps a function of XLA's older convention, which gets only the addresses of the result and the operands.
    ///
    /// # Safety
    /// The function stays loaded, and every module calls it with the types that it assumes.
    pub unsafe fn untyped(function: FfiFunction) -> Self {
        Self { handler: function.into(), version: None, is_packed: true }
    }

    /// Gives each narrow element a byte of its own, as NumPy does.
    pub fn unpacked(self) -> Self {
        Self { is_packed: false, ..self }
    }
}

/// Calls one stage of a handler, and waits until it has finished.
///
/// # Safety
/// The function is a handler, and the frame's pointers are valid.
pub(super) unsafe fn invoke(function: FfiFunction, stage: c_int, frame: &mut CallFrame) -> Outcome {
    let mut error = std::ptr::null_mut();
    (frame.struct_size, frame.api, frame.stage) = (header::CALL_FRAME_SIZE, api(), stage);
    frame.future = std::ptr::null_mut();
    // SAFETY: passed on from the caller. The handler hands over the error or the future that it has made.
    unsafe {
        catching(|| error = function(std::ptr::from_mut(frame).cast()))?;
        FfiError::take(error)?;
        if frame.future.is_null() { Ok(()) } else { Future::wait(frame.future) }
    }
}
