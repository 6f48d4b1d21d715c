//! The objects that one stage of a handler leaves for the later ones, and the types that say how to destroy them.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::OnceLock;

use super::failure::{FfiError, Outcome};
use super::header::{self, Deleter, Pointer, TypeInfo};
use crate::common::*;

static DELETERS: Mutex<BTreeMap<i64, Deleter>> = Mutex::new(BTreeMap::new());

/// Registers the type of an [`FfiHandler`](super::FfiHandler)'s state, which must be done before the handler is.
///
/// `id` is the type's `XLA_FFI_TypeId`, which gets a number here unless it has one. `info` is its `XLA_FFI_TypeInfo`.
/// If that is null, such states are never destroyed.
///
/// # Safety
/// Both point to what they are said to, nothing else is using `id`, and the type's library is never unloaded.
pub unsafe fn register_ffi_type(id: *mut i64, info: *const c_void) {
    // SAFETY: passed on from the caller.
    let (id, info) = unsafe { (&mut *id, info.cast::<TypeInfo>().as_ref()) };
    if *id == 0 {
        // XLA counts from one, so an address differs from the numbers that it gives out in the same process.
        *id = std::ptr::from_mut(id).addr() as i64;
    }
    DELETERS.lock().insert(*id, info.and_then(|info| info.deleter));
}

/// The place for one stage's state.
#[derive(Default)]
pub(super) struct State(OnceLock<Object>);

struct Object {
    type_id: i64,
    pointer: Pointer,
    deleter: Deleter,
}

// SAFETY: XLA, too, runs a handler and destroys its state on any thread, so a state must allow that.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the handler has given up the object, and the deleter is that of its type.
        self.deleter.inspect(|delete| unsafe { delete(self.pointer) });
    }
}

impl State {
    /// Takes over an object. Without a `deleter`, its type must have been registered.
    ///
    /// # Safety
    /// The object is of that type, and the caller gives it up.
    pub unsafe fn set(&self, type_id: i64, pointer: Pointer, deleter: Deleter) -> Outcome {
        let failed = |why| FfiError::new(header::FAILED_PRECONDITION, why);
        let deleter = deleter.map(Some).or_else(|| DELETERS.lock().get(&type_id).copied());
        let deleter = deleter.ok_or_else(|| failed("the type of the state has not been registered"))?;
        self.0.set(Object { type_id, pointer, deleter }).map_err(|_| failed("the stage already has a state"))
    }

    pub fn get(&self, type_id: i64) -> Outcome<Pointer> {
        match self.0.get() {
            Some(object) if object.type_id == type_id => Ok(object.pointer),
            Some(_) => Err(FfiError::new(header::INVALID_ARGUMENT, "the state is of another type")),
            None => Err(FfiError::new(header::NOT_FOUND, "that stage has not set a state")),
        }
    }
}
