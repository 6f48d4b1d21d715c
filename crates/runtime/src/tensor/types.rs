//! The type of an array. Shapes are always static.

use serde::{Deserialize, Serialize};

use super::DType;
use crate::common::*;

/// A shape, or a list of axes.
pub type Dims = SmallVec<[usize; 4]>;

#[derive(Debug, PartialEq, Eq, Hash, derive_more::Display, Serialize, Deserialize)]
#[display("{dtype}[{}]", shape.iter().format(","))]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Dims,
}

// Every op that is traced or rewritten clones a type, and `SmallVec` would clone the extents one by one.
impl Clone for TensorType {
    #[inline]
    fn clone(&self) -> Self {
        Self { dtype: self.dtype, shape: Dims::from_slice(&self.shape) }
    }
}

impl TensorType {
    #[inline]
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements. It saturates, which it never does for a type that [is addressable](Self::is_addressable).
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "a type is not a collection")]
    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size())
    }

    /// Whether the size, and every stride, fits an address with room to spare.
    pub fn is_addressable(&self) -> bool {
        let bytes =
            self.shape.iter().try_fold(self.dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        bytes.is_some_and(|bytes| bytes < 1 << 56)
    }
}

pub fn addressable(ty: TensorType) -> Result<TensorType> {
    if ty.is_addressable() { Ok(ty) } else { Err(invalid!("a {ty} is too large to address")) }
}

/// Returns the index along each axis of a row-major position.
pub fn unravel(mut position: usize, shape: &[usize]) -> Dims {
    let mut index = Dims::from(shape);
    for entry in index.iter_mut().rev() {
        (*entry, position) = (position % *entry, position / *entry);
    }
    index
}
