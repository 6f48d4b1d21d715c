//! The ways in which a handler fails: it returns an error, completes a future with one, or throws.

use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use parking_lot::Condvar;

use super::header::{self, Pointer};
use crate::common::*;

/// What an [`FfiHandler`](super::FfiHandler) has reported. It is the [`source`](std::error::Error::source) of the call's
/// error.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", message.to_string_lossy())]
pub struct FfiError {
    code: c_int,
    pub(super) message: CString,
}

/// An `XLA_FFI_Error`.
#[repr(C)]
struct Lent {
    /// jaxlib's `ExecutionContext.stream` takes any error for XLA's own, which is an `absl::Status`. This word is such a
    /// status, with the code and no message, so that it raises an exception instead of crashing.
    status: usize,
    error: FfiError,
}

impl FfiError {
    /// The `XLA_FFI_Error_Code`, such as 3 for `INVALID_ARGUMENT`.
    pub fn code(&self) -> i32 {
        self.code
    }

    /// The error that XLA gives for a target without a handler.
    pub(crate) fn not_found(message: String) -> Self {
        Self::new(header::NOT_FOUND, message)
    }

    pub(super) fn new(code: c_int, message: impl Into<Vec<u8>>) -> Self {
        Self { code, message: CString::new(message).unwrap_or_default() }
    }

    /// # Safety
    /// `message` is null, or a C string.
    pub(super) unsafe fn from_c(code: c_int, message: *const c_char) -> Self {
        // SAFETY: passed on from the caller.
        Self {
            code,
            message: if message.is_null() { c"" } else { unsafe { CStr::from_ptr(message) } }.into(),
        }
    }

    pub(super) fn into_pointer(self) -> Pointer {
        Box::into_raw(Box::new(Lent { status: (self.code as usize) << 2 | 1, error: self })).cast()
    }

    /// # Safety
    /// The pointer is from [`Self::into_pointer`], and outlives the result.
    pub(super) unsafe fn behind<'a>(pointer: Pointer) -> &'a Self {
        // SAFETY: passed on from the caller.
        unsafe { &(*pointer.cast::<Lent>()).error }
    }

    /// Takes over an error. Null is success, and so is the code `OK`.
    ///
    /// # Safety
    /// The pointer is null, or from [`Self::into_pointer`] and not used again.
    pub(super) unsafe fn take(pointer: Pointer) -> Outcome {
        // SAFETY: passed on from the caller.
        let error = (!pointer.is_null()).then(|| unsafe { Box::from_raw(pointer.cast::<Lent>()) }.error);
        error.filter(|error| error.code != 0).map_or(Ok(()), Err)
    }
}

pub(super) type Outcome<T = ()> = Result<T, FfiError>;

/// The outcome of a handler that goes on after it has returned.
#[derive(Default)]
pub(super) struct Future {
    outcome: Mutex<Option<Outcome>>,
    is_complete: Condvar,
}

impl Future {
    /// Makes a future with two owners: the thread that will complete it, and the one that will wait for it.
    pub fn create() -> Pointer {
        let future = Arc::new(Self::default());
        std::mem::forget(future.clone());
        Arc::into_raw(future).cast_mut().cast()
    }

    /// # Safety
    /// The pointer is from [`Self::create`], and is completed only once.
    pub unsafe fn complete(pointer: Pointer, outcome: Outcome) {
        // SAFETY: passed on from the caller.
        let future = unsafe { Arc::from_raw(pointer.cast::<Self>()) };
        *future.outcome.lock() = Some(outcome);
        future.is_complete.notify_one();
    }

    /// # Safety
    /// The pointer is from [`Self::create`], and is waited for only once.
    pub unsafe fn wait(pointer: Pointer) -> Outcome {
        // SAFETY: passed on from the caller.
        let future = unsafe { Arc::from_raw(pointer.cast::<Self>()) };
        let mut outcome = future.outcome.lock();
        future.is_complete.wait_while(&mut outcome, |outcome| outcome.is_none());
        outcome.take().expect("the wait is over")
    }
}

/// Stands for every function of XLA's internal API. Those return C++ objects and have no way to fail, so this leaves the
/// handler by unwinding to [`catching`].
pub(super) extern "C-unwind" fn refuse_internal_api() {
    let why = "it uses XLA's internal C++ API; build it against xla/ffi/api/ffi.h instead of xla/ffi/ffi.h";
    resume_unwind(Box::new(FfiError::new(header::UNIMPLEMENTED, why)))
}

/// Runs foreign code, and turns an exception or a use of the internal API into an error.
pub(super) fn catching(mut code: impl FnMut()) -> Outcome {
    catch_unwind(AssertUnwindSafe(|| catching_exceptions(&mut code)))
        .unwrap_or_else(|payload| Err(*payload.downcast().unwrap_or_else(|panic| resume_unwind(panic))))
}

#[cfg(feature = "jit")]
fn catching_exceptions(code: &mut dyn FnMut()) -> Outcome {
    type Attempt<'a> = (&'a mut dyn FnMut(), Outcome);
    unsafe extern "C-unwind" {
        fn tracelo_catch(
            run: unsafe extern "C-unwind" fn(Pointer),
            report: unsafe extern "C" fn(Pointer, *const c_char),
            data: Pointer,
        );
    }
    unsafe extern "C-unwind" fn run(attempt: Pointer) {
        // SAFETY: this is the attempt below.
        unsafe { (*attempt.cast::<Attempt>()).0() }
    }
    unsafe extern "C" fn report(attempt: Pointer, message: *const c_char) {
        // SAFETY: this is the attempt below, and an exception's message.
        unsafe { (*attempt.cast::<Attempt>()).1 = Err(FfiError::from_c(header::UNKNOWN, message)) }
    }
    let mut attempt: Attempt = (code, Ok(()));
    // SAFETY: the function only passes `attempt` to the other two.
    unsafe { tracelo_catch(run, report, (&raw mut attempt).cast()) };
    attempt.1
}

#[cfg(not(feature = "jit"))]
fn catching_exceptions(code: &mut dyn FnMut()) -> Outcome {
    code();
    Ok(())
}
