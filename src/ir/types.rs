//! The types of values. Shapes are always static.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::DType;

/// A shape, or a list of axes.
pub(crate) type Dims = SmallVec<[usize; 4]>;
pub(crate) type Types = SmallVec<[Type; 1]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Tensor(TensorType),
    Token,
    Tuple(Arc<[Type]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorType {
    pub dtype: DType,
    pub shape: Dims,
}

impl Type {
    pub fn as_tensor(&self) -> Option<&TensorType> {
        match self {
            Type::Tensor(tensor) => Some(tensor),
            Type::Token | Type::Tuple(_) => None,
        }
    }

    /// What is not a tensor has no axes.
    pub fn rank(&self) -> usize {
        self.as_tensor().map_or(0, TensorType::rank)
    }

    /// The tensors that a value of this type consists of.
    pub fn tensors(&self) -> Vec<&TensorType> {
        match self {
            Type::Tensor(tensor) => vec![tensor],
            Type::Token => Vec::new(),
            Type::Tuple(parts) => parts.iter().flat_map(Type::tensors).collect(),
        }
    }
}

impl TensorType {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.into() }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.shape)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements. Verified types never overflow: see [`Self::is_addressable`].
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Whether the size, and every stride, fits an address with room to spare.
    pub fn is_addressable(&self) -> bool {
        let bytes =
            self.shape.iter().try_fold(self.dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        bytes.is_some_and(|bytes| bytes < 1 << 56)
    }
}

/// Strides in elements.
pub(crate) fn row_major_strides(shape: &[usize]) -> Dims {
    let mut strides: Dims = shape.iter().map(|_| 1).collect();
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

impl From<TensorType> for Type {
    fn from(tensor: TensorType) -> Self {
        Type::Tensor(tensor)
    }
}

/// The short form that messages use: `f32[2,3]`.
impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, dims.join(","))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Tensor(tensor) => tensor.fmt(f),
            Type::Token => f.write_str("token"),
            Type::Tuple(parts) => {
                let parts: Vec<_> = parts.iter().map(Type::to_string).collect();
                write!(f, "({})", parts.join(", "))
            }
        }
    }
}
