//! The code of a plan's kernels.

use std::any::Any;
use std::ops::Range;

/// Evaluates a function that has no vector form, from its number, its arguments and their count of lanes.
pub(crate) type ScalarEntry = unsafe extern "C" fn(i64, *mut f64, i64);
/// A kernel takes its buffers, a range of rows, and the way back into the runtime.
pub(crate) type KernelFn = unsafe extern "C" fn(*const *mut u8, usize, usize, ScalarEntry);

pub(crate) enum Code {
    Native {
        /// One that only runs inside a native loop has no function.
        kernels: Vec<Option<KernelFn>>,
        scalar_entry: ScalarEntry,
        /// Whatever keeps the functions in memory.
        _owner: Box<dyn Any + Send + Sync>,
    },
    Emulated(Box<dyn Emulate>),
}

/// Runs kernels that have not been compiled.
pub(crate) trait Emulate: Send + Sync {
    /// # Safety
    /// As for [`Code::run`].
    unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: Range<usize>);
}

impl Code {
    /// # Safety
    /// `pointers` are the buffers of a stage that runs `kernel`, `rows` is a non-empty range of its rows,
    /// and nothing else uses what those rows write.
    #[inline]
    pub unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: Range<usize>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self {
                Self::Native { kernels, scalar_entry, .. } => {
                    let function = kernels[kernel].expect("every stage's kernel is compiled");
                    function(pointers.as_ptr(), rows.start, rows.end, *scalar_entry)
                }
                Self::Emulated(emulator) => emulator.run(kernel, pointers, rows),
            }
        }
    }
}
