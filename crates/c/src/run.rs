//! Calls, and their results.

use std::borrow::Cow;
use std::ffi::c_char;
use std::ptr::null_mut;

use itertools::Itertools;
use tracelo_runtime::error::ErrorDetails as _;
use tracelo_runtime::program::{to_array, to_tensor};
use tracelo_runtime::tensor::Tensor;
use tracelo_runtime::{Array, Cancellation, Program, Result};

use crate::array::CArray;
use crate::{CError, CProgram, free, hand_over, is_null, outcome, slice, text};

#[repr(C)]
pub struct CResults {
    count: usize,
    arrays: *const CArray,
    owners: Vec<Array>,
    _views: Vec<CArray>,
}

/// A call whose inputs are borrowed from C. Nothing that is borrowed outlives it: a result that is lent is copied, and
/// callbacks of C keep nothing.
struct Call<'a> {
    program: &'a Program,
    name: Cow<'a, str>,
    inputs: Vec<Array>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// The pointers are valid until the call has run.
    unsafe fn new(
        program: Option<&'a CProgram>,
        name: *const c_char,
        inputs: *const CArray,
        count: usize,
    ) -> Result<Self> {
        let CProgram { program, .. } = program.ok_or_else(|| is_null("the program"))?;
        // SAFETY: passed on from the caller.
        unsafe {
            let borrowed = |(position, input): (usize, &CArray)| {
                input.borrowed().map(to_array).map_err(|error| error.within(&format!("input {position}")))
            };
            let inputs = slice("`inputs`", inputs, count)?.iter().enumerate().map(borrowed).try_collect()?;
            Ok(Self { program, name: text("the name", name)?.to_string_lossy(), inputs })
        }
    }

    fn run(self) -> Result<CResults> {
        let results = self.program.call(&self.name, self.inputs)?;
        let own = |result: Tensor| if result.is_lent() { result.unshared() } else { Ok(result) };
        let owners: Vec<_> = results.into_iter().map(to_tensor).map(own).map_ok(to_array).try_collect()?;
        let views = owners.iter().map(CArray::of).collect_vec();
        Ok(CResults { count: views.len(), arrays: views.as_ptr(), owners, _views: views })
    }

    /// Replaces each input that is one of the arrays of `state` by that array itself. Returns those that an input still borrows
    /// a part of, which must outlast the call unchanged.
    fn take_over(&mut self, mut state: Vec<Array>) -> Vec<Array> {
        let is_same = |a: &Array, b: &Array| {
            std::ptr::eq(a.bytes(), b.bytes()) && (a.shape(), a.dtype()) == (b.shape(), b.dtype())
        };
        let mut borrowed = Vec::new();
        for input in &mut self.inputs {
            match state.iter().find(|array| is_same(array, input)) {
                Some(array) => *input = array.clone(),
                None => borrowed.push(input.bytes().as_ptr()),
            }
        }
        state.retain(|array| borrowed.iter().any(|start| array.bytes().as_ptr_range().contains(start)));
        state
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_run(
    program: Option<&CProgram>,
    name: *const c_char,
    inputs: *const CArray,
    input_count: usize,
    results: *mut *mut CResults,
) -> *mut CError {
    // SAFETY: the crate's contract.
    unsafe { hand_over(results, || Call::new(program, name, inputs, input_count)?.run()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_run_with_state(
    program: Option<&CProgram>,
    name: *const c_char,
    inputs: *const CArray,
    input_count: usize,
    cancellation: Option<&Cancellation>,
    state: Option<&mut *mut CResults>,
) -> *mut CError {
    outcome(|| {
        let state = state.ok_or_else(|| is_null("the place for the state"))?;
        // SAFETY: the crate's contract. The inputs may borrow from the state, whose arrays `take_over` keeps alive.
        let mut call = unsafe { Call::new(program, name, inputs, input_count)? };
        call.program.entry_for(&call.name, &call.inputs)?;
        let earlier = std::mem::replace(state, null_mut());
        // SAFETY: it came from a box, and the caller has given it up.
        let _borrowed =
            (!earlier.is_null()).then(|| call.take_over(unsafe { Box::from_raw(earlier) }.owners));
        let results = match cancellation {
            Some(handle) => handle.scope(|| call.run()),
            None => call.run(),
        };
        *state = Box::into_raw(Box::new(results?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tracelo_free_results(results: *mut CResults) {
    // SAFETY: the crate's contract.
    unsafe { free(results) }
}
