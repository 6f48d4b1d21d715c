//! How a routine finds an array in one of its dispatch's buffers.

use crate::tensor::{Codec, DType};

/// The place of an array's first element. A `dynamic_slice` moves it at run time.
#[derive(Clone, Debug)]
pub struct BaseAddress {
    pub operand: usize,
    pub constant: isize,
    pub shifts: Vec<Shift>,
}

/// An offset that is read from another operand, clamped to `range` and multiplied by `scale`.
#[derive(Clone, Debug)]
pub struct Shift {
    pub operand: usize,
    pub position: usize,
    pub dtype: DType,
    pub range: (i64, i64),
    pub scale: i64,
}

impl BaseAddress {
    /// # Safety
    /// `pointers` are those of the nest's operands.
    pub(crate) unsafe fn locate<T>(&self, pointers: &[*mut u8]) -> *mut T {
        // SAFETY: passed on from the caller.
        unsafe { self.locate_bytes(pointers, size_of::<T>()).cast() }
    }

    /// # Safety
    /// As for [`Self::locate`].
    pub(crate) unsafe fn locate_bytes(&self, pointers: &[*mut u8], element_bytes: usize) -> *mut u8 {
        let shift = |&Shift { operand, position, dtype, range: (min, max), scale }: &Shift| {
            let (mut bytes, size) = ([0; 16], dtype.size());
            // SAFETY: the compiler has shown the position to be within the operand.
            unsafe { bytes.as_mut_ptr().copy_from(pointers[operand].add(position * size), size) };
            let value = Codec::new(dtype).integer(u128::from_le_bytes(bytes));
            (value.clamp(min.into(), max.into()) as i64 * scale) as isize
        };
        let elements = self.constant + self.shifts.iter().map(shift).sum::<isize>();
        pointers[self.operand].wrapping_offset(elements * element_bytes as isize)
    }
}
