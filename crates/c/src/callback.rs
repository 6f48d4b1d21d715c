//! `tracelo_callback`.

use std::ffi::{CStr, c_char, c_void};

use itertools::Itertools;
use tracelo_runtime::program::to_array;
use tracelo_runtime::tensor::{Buffer, Tensor, TensorType};
use tracelo_runtime::{Array, HostCall, HostResult, Result};

use crate::array::CArray;
use crate::is_null;

pub type Function = unsafe extern "C" fn(
    *mut c_void,
    *const CArray,
    usize,
    *const CArray,
    *const *mut c_void,
    usize,
) -> *const c_char;

pub(crate) struct Callback {
    function: Function,
    context: *mut c_void,
}

// SAFETY: the header says on which threads a callback runs, and its context is the caller's to guard.
unsafe impl Send for Callback {}
// SAFETY: as above.
unsafe impl Sync for Callback {}

impl Callback {
    /// # Safety
    /// The function keeps to what the header says of a callback, given this context.
    pub unsafe fn new(function: Option<Function>, context: *mut c_void) -> Result<Self> {
        Ok(Self { function: function.ok_or_else(|| is_null("the callback"))?, context })
    }

    pub fn run(&self, call: &HostCall) -> HostResult<Vec<Array>> {
        let operands = call.operands().iter().map(CArray::of).collect_vec();
        let types = call.result_types().into_iter().map(CArray::of_type).collect_vec();
        let mut buffers: Vec<_> = types.iter().map(|ty| Buffer::zeroed(ty.bytes)).try_collect()?;
        let results = buffers.iter_mut().map(|buffer| buffer.bytes_mut().as_mut_ptr().cast()).collect_vec();
        // SAFETY: all that it is given outlives the call, and it returns null or a string.
        unsafe {
            let Self { function, context } = *self;
            let (operands, count) = (operands.as_ptr(), operands.len());
            let message = function(context, operands, count, types.as_ptr(), results.as_ptr(), results.len());
            require!(message.is_null(), CStr::from_ptr(message).to_string_lossy().into_owned());
        }
        let filled =
            |((shape, dtype), buffer)| to_array(Tensor::from_raw(TensorType::new(dtype, shape), buffer));
        Ok(call.result_types().into_iter().zip(buffers).map(filled).collect())
    }
}
