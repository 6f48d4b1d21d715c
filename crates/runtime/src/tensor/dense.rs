//! Concrete arrays in host memory.

use crate::common::*;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;

use super::{Buffer, DType, FloatFormat, Kind, OutOfMemory, TensorType, load_element};

/// A dense row-major array. Clones share their memory, and equality is of bits.
///
/// Types narrower than a byte take a byte each: `bool` is 0 or 1, signed integers are sign-extended, and
/// the others sit in the low bits.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    buffer: Arc<Buffer>,
}

impl Tensor {
    pub fn new(ty: TensorType, buffer: Buffer) -> Self {
        assert_eq!(ty.bytes(), buffer.bytes().len(), "the buffer does not hold a {ty}");
        Self { ty, buffer: Arc::new(buffer) }
    }

    /// Takes bytes from outside, in which any byte but zero may mean `true` and a narrow element's spare bits may be
    /// anything, and normalizes them.
    pub fn from_raw(ty: TensorType, mut buffer: Buffer) -> Self {
        if ty.dtype.bits() < 8 {
            tidy_raw_bytes(ty.dtype, buffer.bytes_mut());
        }
        Self::new(ty, buffer)
    }

    pub fn zeros(ty: TensorType) -> Result<Self, OutOfMemory> {
        let buffer = Buffer::zeroed(ty.bytes())?;
        Ok(Self::new(ty, buffer))
    }

    pub fn from_vec<T: Pod + Send + Sync>(ty: TensorType, elements: Vec<T>) -> Self {
        Self::new(ty, Buffer::from_vec(elements))
    }

    pub(crate) fn from_byte_vec(bytes: Vec<u8>) -> Self {
        Self::from_vec(TensorType::new(DType::U8, &[bytes.len()]), bytes)
    }

    /// Returns the scalar whose representation is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u128) -> Self {
        let buffer = Buffer::copy_of(&bits.to_le_bytes()[..dtype.size()]).expect("scalars are stored inline");
        Self::new(TensorType::scalar(dtype), buffer)
    }

    /// Returns the scalar nearest to `value`.
    pub fn scalar(dtype: DType, value: f64) -> Self {
        let _floats = crate::system::StandardFloats::enter();
        let bits = match (FloatFormat::of(dtype), dtype.kind()) {
            (Some(format), _) => format.encode(value).into(),
            (None, Kind::Bool) => u128::from(value != 0.0),
            (None, kind) => {
                let count = 1i128 << dtype.bits();
                let lowest = if kind == Kind::Signed { -count / 2 } else { 0 };
                (value as i128).clamp(lowest, lowest + count - 1) as u128
            }
        };
        Self::from_bits(dtype, bits)
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    pub fn elements<T: Pod>(&self) -> &[T] {
        if self.bytes().is_empty() { &[] } else { bytemuck::cast_slice(self.bytes()) }
    }

    /// Returns the representation of the element at a row-major position.
    pub fn bits_at(&self, position: usize) -> u128 {
        load_element(self.bytes(), self.dtype().size(), position)
    }

    /// Returns the same memory as a row of bytes.
    pub(crate) fn as_bytes(&self) -> Self {
        Self { ty: TensorType::new(DType::U8, &[self.ty.bytes()]), buffer: self.buffer.clone() }
    }

    /// Returns the same bytes as another type of that size. They are copied only if they are not aligned for it.
    pub fn reinterpreted(&self, ty: &TensorType) -> Result<Self, OutOfMemory> {
        if self.bytes().as_ptr().addr().is_multiple_of(ty.dtype.real().size()) {
            assert_eq!(ty.bytes(), self.ty.bytes(), "cannot reinterpret {} as {ty}", self.ty);
            return Ok(Self { ty: ty.clone(), buffer: self.buffer.clone() });
        }
        Ok(Self::new(ty.clone(), Buffer::copy_of(self.bytes())?))
    }

    /// Returns this tensor, or a copy if something else can see its memory.
    pub fn unshared(self) -> Result<Self, OutOfMemory> {
        if Arc::strong_count(&self.buffer) == 1 && !self.is_lent() {
            return Ok(self);
        }
        Ok(Self::new(self.ty.clone(), Buffer::copy_of(self.bytes())?))
    }

    /// Whether the memory is borrowed from another owner, such as a file or a running call.
    pub fn is_lent(&self) -> bool {
        self.buffer.is_lent()
    }

    /// Takes the memory, or a copy of it if something else can see it.
    pub fn into_buffer(self) -> Result<Buffer, OutOfMemory> {
        if self.is_lent() {
            return Buffer::copy_of(self.bytes());
        }
        Arc::try_unwrap(self.buffer).or_else(|shared| Buffer::copy_of(shared.bytes()))
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (Arc::ptr_eq(&self.buffer, &other.buffer) || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A prefix keeps the cost of hashing an op independent of the size of its constant.
        self.ty.hash(state);
        self.bytes()[..self.bytes().len().min(256)].hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head: Vec<_> = (0..self.ty.len().min(8)).map(|position| self.bits_at(position)).collect();
        write!(f, "{} {head:x?}", self.ty)
    }
}

/// Sets the spare bits of elements narrower than a byte as a tensor has them, whatever their writer has left there.
pub fn tidy_raw_bytes(dtype: DType, bytes: &mut [u8]) {
    match (8usize.saturating_sub(dtype.bits()), dtype.kind()) {
        (0, _) => {}
        (_, Kind::Bool) => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        (unused, Kind::Signed) => bytes
            .iter_mut()
            .for_each(|byte| *byte = ((*byte << unused).cast_signed() >> unused).cast_unsigned()),
        (unused, _) => bytes.iter_mut().for_each(|byte| *byte = *byte << unused >> unused),
    }
}
