//! `tracelo_array`.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use tracelo_runtime::tensor::{Buffer, DTypeFacts as _, Lent, Tensor, TensorType, addressable};
use tracelo_runtime::{Array, DType, Result};

use crate::{c_string, slice, text};

static DTYPE_NAMES: LazyLock<Vec<(DType, CString)>> =
    LazyLock::new(|| DType::ALL.iter().map(|&dtype| (dtype, c_string(&dtype.to_string()))).collect());

/// A view that points into the array or the type that it was made of.
#[repr(C)]
pub struct CArray {
    dtype: *const c_char,
    rank: usize,
    shape: *const usize,
    pub(crate) bytes: usize,
    data: *const c_void,
}

struct Borrowed(&'static [u8]);

impl Lent for Borrowed {
    fn bytes(&self) -> &[u8] {
        self.0
    }
}

impl CArray {
    pub(crate) fn of_type((shape, dtype): (&[usize], DType)) -> Self {
        let (_, name) = DTYPE_NAMES.iter().find(|entry| entry.0 == dtype).expect("every dtype is listed");
        let bytes = TensorType::new(dtype, shape).bytes();
        Self { dtype: name.as_ptr(), rank: shape.len(), shape: shape.as_ptr(), bytes, data: null() }
    }

    pub(crate) fn of(array: &Array) -> Self {
        Self { data: array.bytes().as_ptr().cast(), ..Self::of_type((array.shape(), array.dtype())) }
    }

    /// Borrows the array as a tensor. The elements are copied only if they are not aligned, or may have stray bits.
    ///
    /// # Safety
    /// Its pointers are valid for as long as the tensor lives.
    pub(crate) unsafe fn borrowed(&self) -> Result<Tensor> {
        // SAFETY: passed on from the caller.
        let (name, shape) =
            unsafe { (text("the dtype", self.dtype)?, slice("the shape", self.shape, self.rank)?) };
        let known = DTYPE_NAMES.iter().find(|entry| *entry.1 == *name);
        let ty =
            addressable(TensorType::new(known.ok_or_else(|| invalid!("unknown dtype {name:?}"))?.0, shape))?;
        require!(
            ty.bytes() == self.bytes,
            invalid!("a {ty} has {} bytes, but {} were given", ty.bytes(), self.bytes)
        );
        // SAFETY: as above.
        let bytes = unsafe { slice("the data", self.data.cast::<u8>(), self.bytes)? };
        if ty.dtype.bits() < 8 || !bytes.as_ptr().addr().is_multiple_of(ty.dtype.real().size()) {
            return Ok(Tensor::from_raw(ty, Buffer::copy_of(bytes)?));
        }
        Ok(Tensor::new(ty, Buffer::lent(Borrowed(bytes))))
    }
}
