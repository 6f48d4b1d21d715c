//! Concrete arrays in host memory.

use crate::common::*;
use std::hash::{Hash, Hasher};

use bytemuck::Pod;

use super::{Buffer, DType, FloatFormat, Kind, OutOfMemory, TensorType};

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

    /// From bytes of a file, in which any byte but zero may mean `true`, and a narrow element's spare bits may be
    /// anything.
    pub fn from_raw(ty: TensorType, mut buffer: Buffer) -> Self {
        if let unused @ 1.. = 8usize.saturating_sub(ty.dtype.bits()) {
            buffer.bytes_mut().iter_mut().for_each(|byte| {
                *byte = match ty.dtype.kind() {
                    Kind::Bool => u8::from(*byte != 0),
                    Kind::Signed => ((*byte << unused).cast_signed() >> unused).cast_unsigned(),
                    _ => *byte << unused >> unused,
                }
            });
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

    pub fn from_byte_vec(bytes: Vec<u8>) -> Self {
        Self::from_vec(TensorType::new(DType::U8, &[bytes.len()]), bytes)
    }

    /// The scalar whose representation is the low bytes of `bits`.
    pub fn from_bits(dtype: DType, bits: u128) -> Self {
        let buffer = Buffer::copy_of(&bits.to_le_bytes()[..dtype.size()]).expect("scalars are stored inline");
        Self::new(TensorType::scalar(dtype), buffer)
    }

    /// The scalar nearest to `value`.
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

    /// The representation of the element at a row-major position.
    pub fn bits_at(&self, position: usize) -> u128 {
        let size = self.dtype().size();
        let mut bits = [0; 16];
        bits[..size].copy_from_slice(&self.bytes()[position * size..][..size]);
        u128::from_le_bytes(bits)
    }

    /// The elements of an integer tensor, limited to a range in which sums with extents cannot overflow.
    pub fn to_indices(&self) -> Result<Vec<i64>, OutOfMemory> {
        let (len, mut indices) = (self.ty.len(), Vec::new());
        indices.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes: len.saturating_mul(8) })?;
        let unused = if self.dtype().kind() == Kind::Signed { 128 - 8 * self.dtype().size() } else { 0 };
        let index =
            |position| ((self.bits_at(position) as i128) << unused >> unused).clamp(-1 << 60, 1 << 60);
        indices.extend((0..len).map(|position| index(position) as i64));
        Ok(indices)
    }

    /// The same memory under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        let ty = TensorType::new(self.dtype(), shape);
        assert_eq!(ty.len(), self.ty.len(), "cannot reshape {} to {ty}", self.ty);
        Self { ty, buffer: self.buffer.clone() }
    }

    /// The same memory as a row of bytes.
    pub fn as_bytes(&self) -> Self {
        Self { ty: TensorType::new(DType::U8, &[self.ty.bytes()]), buffer: self.buffer.clone() }
    }

    /// The same bytes as another type of that size. They are copied only if they are not aligned for it.
    pub fn reinterpreted(&self, ty: &TensorType) -> Result<Self, OutOfMemory> {
        if self.bytes().as_ptr().addr().is_multiple_of(ty.dtype.real().size()) {
            assert_eq!(ty.bytes(), self.ty.bytes(), "cannot reinterpret {} as {ty}", self.ty);
            return Ok(Self { ty: ty.clone(), buffer: self.buffer.clone() });
        }
        Ok(Self::new(ty.clone(), Buffer::copy_of(self.bytes())?))
    }

    /// Itself, or a copy if something else can see its memory.
    pub fn unshared(self) -> Result<Self, OutOfMemory> {
        if Arc::strong_count(&self.buffer) == 1 && !self.is_lent() {
            return Ok(self);
        }
        Ok(Self::new(self.ty.clone(), Buffer::copy_of(self.bytes())?))
    }

    /// Whether its memory is part of something else's.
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
