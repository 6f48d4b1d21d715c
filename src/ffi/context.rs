//! What a handler may ask about the run that it is part of.

use std::ffi::c_int;

use super::failure::{FfiError, Outcome};
use super::header::{self, Pointer};
use super::state::State;
use crate::common::*;
use crate::devices::{Process, RunId};

/// The addresses of the caller's own objects, each after the number of its type.
pub type UserData = SmallVec<[(i64, usize); 1]>;

/// One run of a function on one device.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub id: RunId,
    pub device: usize,
    /// The device's place among those of the run, if there are several.
    pub process: Option<&'a Process>,
    pub user_data: &'a UserData,
}

/// An `XLA_FFI_InvokeContext`.
pub(super) struct Context<'a> {
    /// The minor version of the header that the handler was built against.
    pub version: c_int,
    /// This is `None` while the function is being compiled.
    pub run: Option<Run<'a>>,
    /// Whether the handler was called on a thread of the pool, which may then have no other thread for its tasks.
    pub is_in_pool: bool,
    instantiated: &'a State,
    prepared: State,
    initialized: State,
}

impl<'a> Context<'a> {
    pub fn new(version: c_int, instantiated: &'a State, run: Option<Run<'a>>) -> Self {
        let (is_in_pool, [prepared, initialized]) =
            (rayon::current_thread_index().is_some(), Default::default());
        Self { version, run, is_in_pool, instantiated, prepared, initialized }
    }

    /// # Safety
    /// The pointer is that of a call frame whose handler has not finished.
    pub unsafe fn of(pointer: Pointer) -> Outcome<&'a Self> {
        // SAFETY: passed on from the caller.
        let context = unsafe { pointer.cast::<Self>().as_ref() };
        context.ok_or_else(|| FfiError::new(header::INVALID_ARGUMENT, "the context is null"))
    }

    pub fn run(&self) -> Outcome<Run<'a>> {
        self.run.ok_or_else(|| FfiError::new(header::FAILED_PRECONDITION, "the function is not running yet"))
    }

    pub fn state(&self, stage: c_int) -> Outcome<&State> {
        match stage {
            header::INSTANTIATE => Ok(self.instantiated),
            header::PREPARE => Ok(&self.prepared),
            header::INITIALIZE => Ok(&self.initialized),
            _ => Err(FfiError::new(header::INVALID_ARGUMENT, format!("stage {stage} has no state"))),
        }
    }
}
