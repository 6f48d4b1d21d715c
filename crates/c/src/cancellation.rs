//! Handles that stop calls.

use std::ffi::c_char;

use tracelo_runtime::Cancellation;

use crate::array::CArray;
use crate::run::{CResults, tracelo_run};
use crate::{CError, CProgram, free, hand_over, is_null};

#[unsafe(no_mangle)]
pub extern "C" fn tracelo_new_cancellation() -> Box<Cancellation> {
    Box::default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_run_cancellable(
    program: Option<&CProgram>,
    name: *const c_char,
    inputs: *const CArray,
    input_count: usize,
    cancellation: Option<&Cancellation>,
    results: *mut *mut CResults,
) -> *mut CError {
    // SAFETY: the crate's contract.
    unsafe {
        match cancellation {
            Some(handle) => handle.scope(|| tracelo_run(program, name, inputs, input_count, results)),
            None => hand_over(results, || Err(is_null("the cancellation"))),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tracelo_cancel(cancellation: Option<&Cancellation>) {
    cancellation.inspect(|handle| handle.cancel());
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_free_cancellation(cancellation: *mut Cancellation) {
    // SAFETY: the crate's contract.
    unsafe { free(cancellation) }
}
