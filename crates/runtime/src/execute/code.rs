//! The code of a plan's kernels.

use std::ops::Range;

use super::libcalls;
use crate::common::*;
use crate::reference::ScalarFunction;
use memmap2::{Mmap, MmapMut};

/// Evaluates a function that has no vector form, from its number, its arguments and their count of lanes.
pub type ScalarEntry = unsafe extern "C" fn(i64, *mut f64, i64);
/// A kernel takes its buffers, a range of rows, and the function that evaluates ops without a vector form.
type KernelFn = unsafe extern "C" fn(*const *mut u8, usize, usize, ScalarEntry);

pub enum Code {
    Native {
        /// A kernel that only runs inside a native loop has no function.
        kernels: Vec<Option<KernelFn>>,
        _pages: Mmap,
    },
    Emulated(Box<dyn Emulate>),
}

/// Offsets in an image, which is machine code that has been linked to run at the start of any page.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub functions: Vec<usize>,
    /// The library functions that the image calls, each with the offset of the word that must hold its address.
    pub imports: Vec<(String, usize)>,
}

/// Runs kernels that have not been compiled.
pub trait Emulate: Send + Sync {
    /// # Safety
    /// `pointers` are the buffers of a dispatch that runs `kernel`, and nothing else uses what its `rows` write.
    unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: Range<usize>);
}

impl Code {
    /// Makes a copy of an image executable. `numbers` gives the function of each of a plan's kernels.
    pub fn load(image: &[u8], symbols: &Symbols, numbers: &[Option<usize>]) -> Result<Self> {
        let refused = |error| error!(Io, "cannot map memory for machine code: {error}").caused_by(error);
        let mut pages = MmapMut::map_anon(image.len().max(1)).map_err(refused)?;
        pages[..image.len()].copy_from_slice(image);
        for (name, place) in &symbols.imports {
            let address = libcalls::library_function(name)
                .ok_or_else(|| unsupported!("the machine code calls {name:?}, which this runtime lacks"))?;
            pages[*place..][..8].copy_from_slice(&address.to_le_bytes());
        }
        let pages = pages.make_exec().map_err(refused)?;
        show_to_instruction_cache(&pages);
        // SAFETY: every function was written with the signature of `KernelFn`, and `Code` keeps it mapped.
        let function = |number: usize| unsafe {
            std::mem::transmute::<*const u8, KernelFn>(pages[symbols.functions[number]..].as_ptr())
        };
        Ok(Self::Native {
            kernels: numbers.iter().map(|number| number.map(function)).collect(),
            _pages: pages,
        })
    }

    /// # Safety
    /// `pointers` are the buffers of a dispatch that runs `kernel`, `rows` is a non-empty range of its rows,
    /// and nothing else uses what those rows write.
    #[inline]
    pub(crate) unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: Range<usize>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self {
                Self::Native { kernels, .. } => {
                    let function = kernels[kernel].expect("every dispatch's kernel is compiled");
                    function(pointers.as_ptr(), rows.start, rows.end, ScalarFunction::entry)
                }
                Self::Emulated(emulator) => emulator.run(kernel, pointers, rows),
            }
        }
    }
}

/// Shrinks the pool, since the buffers that this code's calls have left there may be of sizes that nothing asks for
/// again.
impl Drop for Code {
    fn drop(&mut self) {
        crate::tensor::pool::shrink_by(usize::MAX);
    }
}

/// Makes freshly written code visible to instruction fetches. x86 keeps its caches coherent by itself.
fn show_to_instruction_cache(_code: &[u8]) {
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *const u8, end: *const u8);
        }
        // SAFETY: the range is mapped, and its contents stay as they are.
        unsafe { __clear_cache(_code.as_ptr_range().start, _code.as_ptr_range().end) }
    }
}
