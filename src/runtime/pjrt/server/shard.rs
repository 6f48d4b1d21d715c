//! An array on one device.

use crate::common::*;
use tracelo_runtime::tensor::{Buffer, Kind, Lent, addressable};

/// The alignment that lent memory needs. It is that of XLA's CPU backend, so a program that changes a lent array sees
/// the same effects here as there.
const LENT_ALIGNMENT: usize = 64;

/// A dense, row-major array. Clones share their memory, and an element narrower than a byte takes a whole byte.
#[derive(Clone)]
pub struct Shard(pub(super) Tensor);

struct Loan<T>(T);

impl<T: AsRef<[u8]> + Send + Sync> Lent for Loan<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl Shard {
    /// Returns the size in bytes of such an array, or an error if it is too large.
    pub fn size(dtype: DType, shape: &[usize]) -> Result<usize> {
        Ok(addressable(TensorType::new(dtype, shape))?.bytes())
    }

    /// Makes an array whose bytes `fill` writes. It must write all of them.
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

    /// Wraps the caller's memory without copying. The memory is never written, and is dropped with the last clone.
    pub fn lent(dtype: DType, shape: &[usize], memory: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Tensor::new(TensorType::new(dtype, shape), Buffer::lent(Loan(memory))))
    }

    /// Returns the same elements, in memory that nothing else refers to.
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

    /// Clears the spare bits of narrow elements in a copy of an array's bytes, as NumPy expects.
    pub fn clear_spare_bits(dtype: DType, bytes: &mut [u8]) {
        if dtype.bits() < 8 && dtype.kind() == Kind::Signed {
            bytes.iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
        }
    }
}
