//! The values of constants.

use std::hash::{Hash, Hasher};
use std::sync::Weak;

use super::*;
use crate::weights::Weights;
use tracelo_runtime::tensor::{Buffer, OutOfMemory};

/// A constant of more bytes is held as [`Weights`].
const MOST_PLAIN_BYTES: usize = 16 << 10;

/// The value of a `constant`. One that repeats a single element is never expanded, whatever its shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Literal {
    ty: TensorType,
    elements: Elements,
}

#[derive(Clone, Debug)]
enum Elements {
    Plain(Tensor),
    Weights(Arc<Weights>),
}

/// Tells constants apart without reading large ones or keeping them alive. Equal ones may have different identities.
pub(crate) enum Identity {
    Value(Tensor),
    Address(Weak<Weights>),
}

impl Literal {
    pub fn splat(scalar: Tensor, shape: &[usize]) -> Self {
        Self { ty: TensorType::new(scalar.dtype(), shape), elements: Elements::Plain(scalar.reshaped(&[])) }
    }

    /// The inverse of [`Self::weights`].
    pub fn of_weights(ty: TensorType, weights: Arc<Weights>) -> Self {
        Self { ty, elements: Elements::Weights(weights) }
    }

    /// Reads MLIR's raw storage, which has every element, one for all, or booleans packed into bits.
    pub fn from_raw(ty: TensorType, buffer: Buffer) -> Result<Option<Self>, OutOfMemory> {
        let (bytes, len) = (buffer.bytes(), ty.len());
        Ok(if bytes.len() == ty.bytes() {
            Some(Tensor::from_raw(ty, buffer).into())
        } else if ty.dtype == DType::Bool && bytes.len() == len.div_ceil(8) {
            let mut unpacked = Buffer::zeroed(len)?;
            for (at, byte) in unpacked.bytes_mut().iter_mut().enumerate() {
                *byte = bytes[at / 8] >> (at % 8) & 1;
            }
            Some(Tensor::new(ty, unpacked).into())
        } else {
            let is_splat = bytes.len() == ty.dtype.size();
            is_splat.then(|| Self::splat(Tensor::from_raw(TensorType::scalar(ty.dtype), buffer), &ty.shape))
        })
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Returns the elements as they are stored: all of them, or the single one of a splat.
    pub fn stored(&self) -> Result<Tensor> {
        match &self.elements {
            Elements::Plain(tensor) => Ok(tensor.clone()),
            Elements::Weights(weights) => weights.original(),
        }
    }

    /// The one element of a splat, as a scalar.
    pub fn as_splat(&self) -> Option<&Tensor> {
        let Elements::Plain(tensor) = &self.elements else { return None };
        tensor.shape().is_empty().then_some(tensor)
    }

    pub fn weights(&self) -> Option<&Arc<Weights>> {
        if let Elements::Weights(weights) = &self.elements { Some(weights) } else { None }
    }

    pub fn identity(&self) -> Identity {
        match &self.elements {
            Elements::Plain(tensor) => Identity::Value(tensor.clone()),
            Elements::Weights(weights) => Identity::Address(Arc::downgrade(weights)),
        }
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        let stored = self.stored()?;
        if stored.ty().len() == self.ty.len() {
            return Ok(stored.reshaped(&self.ty.shape));
        }
        let (mut buffer, element) = (Buffer::recycled(self.ty.bytes())?, stored.bytes());
        buffer.bytes_mut().chunks_exact_mut(element.len()).for_each(|slot| slot.copy_from_slice(element));
        Ok(Tensor::new(self.ty.clone(), buffer))
    }
}

impl From<Tensor> for Literal {
    fn from(tensor: Tensor) -> Self {
        let mut elements = tensor.bytes().chunks_exact(tensor.dtype().size());
        match elements.next() {
            Some(first) if elements.all(|element| element == first) => {
                Self::splat(Tensor::from_bits(tensor.dtype(), tensor.bits_at(0)), tensor.shape())
            }
            _ if tensor.bytes().len() > MOST_PLAIN_BYTES => {
                Self::of_weights(tensor.ty().clone(), Weights::new(tensor).into())
            }
            _ => Self { ty: tensor.ty().clone(), elements: Elements::Plain(tensor) },
        }
    }
}

impl PartialEq for Elements {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Plain(a), Self::Plain(b)) => a == b,
            (Self::Weights(a), Self::Weights(b)) => {
                Arc::ptr_eq(a, b)
                    || (a.hash == b.hash
                        && matches!([a, b].map(|it| it.original()), [Ok(a), Ok(b)] if a == b))
            }
            _ => false,
        }
    }
}

impl Eq for Elements {}

impl Hash for Elements {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Plain(tensor) => tensor.hash(state),
            Self::Weights(weights) => weights.hash.hash(state),
        }
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Value(a), Self::Value(b)) => a == b,
            (Self::Address(a), Self::Address(b)) => a.ptr_eq(b),
            _ => false,
        }
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Value(tensor) => tensor.hash(state),
            Self::Address(weights) => weights.as_ptr().hash(state),
        }
    }
}
