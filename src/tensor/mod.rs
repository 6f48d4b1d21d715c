//! Operations on tensors in host memory that the interpreter, the passes and the frontend share. The tensors themselves
//! are `tracelo_runtime::tensor`'s, which has only what running a compiled program needs.

mod domain;
mod elements;
mod view;

use tracelo_runtime::tensor::{DType, DTypeFacts as _, Kind, OutOfMemory, Tensor, TensorType};

pub(crate) use domain::{IndexDomain, assemble, overlap, whole};
pub(crate) use elements::{Writer, convert, from_complex, readers, scratch, to_complex};
pub(crate) use view::{View, reverse, row_major_strides, take, transpose};

pub(crate) trait DTypeLookup {
    fn from_mlir_name(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.mlir_name() == name)
    }

    fn of(kind: Kind, bits: usize) -> Option<DType> {
        // The search starts from the back, so that 16 float bits mean `f16`.
        DType::ALL.iter().rev().copied().find(|dtype| dtype.kind() == kind && dtype.bits() == bits)
    }
}

impl DTypeLookup for DType {}

pub(crate) trait TensorTypeMethods {
    fn with_dtype(&self, dtype: DType) -> Self;
}

impl TensorTypeMethods for TensorType {
    fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }
}

pub(crate) trait TensorMethods {
    /// Returns the elements of an integer tensor, clamped so that adding an extent to one cannot overflow.
    fn to_indices(&self) -> Result<Vec<i64>, OutOfMemory>;
    /// Returns the same memory under another shape.
    fn reshaped(&self, shape: &[usize]) -> Self;
}

impl TensorMethods for Tensor {
    fn to_indices(&self) -> Result<Vec<i64>, OutOfMemory> {
        let (len, mut indices) = (self.ty().len(), Vec::new());
        indices.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes: len.saturating_mul(8) })?;
        let unused = if self.dtype().kind() == Kind::Signed { 128 - 8 * self.dtype().size() } else { 0 };
        let index =
            |position| ((self.bits_at(position) as i128) << unused >> unused).clamp(-1 << 60, 1 << 60);
        indices.extend((0..len).map(|position| index(position) as i64));
        Ok(indices)
    }

    fn reshaped(&self, shape: &[usize]) -> Self {
        self.reinterpreted(&TensorType::new(self.dtype(), shape))
            .expect("a tensor is aligned for its own dtype")
    }
}
