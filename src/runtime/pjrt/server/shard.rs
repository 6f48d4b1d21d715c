//! An array on one device.

use crate::common::*;
use tracelo_runtime::tensor::{Buffer, Kind, Lent, addressable};

/// XLA's CPU backend shares the same arrays, so programs see no other changes to them than they do there.
const LENT_ALIGNMENT: usize = 64;

/// Dense and row-major. Clones share their memory, and an element narrower than a byte takes one.
#[derive(Clone)]
pub struct Shard(pub(super) Tensor);

struct Loan<T>(T);

impl<T: AsRef<[u8]> + Send + Sync> Lent for Loan<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl Shard {
    /// The size of such an array, unless it is too large.
    pub fn size(dtype: DType, shape: &[usize]) -> Result<usize> {
        Ok(addressable(TensorType::new(dtype, shape))?.bytes())
    }

    /// `fill` writes every byte.
    pub fn filled(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let mut buffer = Buffer::recycled(Self::size(dtype, shape)?)?;
        fill(buffer.bytes_mut());
        Ok(Self(Tensor::from_raw(TensorType::new(dtype, shape), buffer)))
    }

    /// Whether these bytes can be [lent](Self::lent).
    pub fn can_share(dtype: DType, bytes: &[u8]) -> bool {
        bytes.as_ptr().addr().is_multiple_of(LENT_ALIGNMENT)
            && (dtype.bits() >= 8
                || (dtype == DType::Bool && bytes.iter().fold(0, |all, byte| all | byte) <= 1))
    }

    /// Memory that is never written. It is dropped with the last clone.
    pub fn lent(dtype: DType, shape: &[usize], memory: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Tensor::new(TensorType::new(dtype, shape), Buffer::lent(Loan(memory))))
    }

    /// The same elements, in memory that nothing else has.
    pub fn unshared(self) -> Result<Self> {
        Ok(Self(self.0.unshared()?))
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Clears the spare bits in a copy of such an array's bytes, as NumPy has them.
    pub fn clear_spare_bits(dtype: DType, bytes: &mut [u8]) {
        if dtype.bits() < 8 && dtype.kind() == Kind::Signed {
            bytes.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
        }
    }
}
