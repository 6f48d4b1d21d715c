//! What a program takes and gives.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::common::*;
use crate::tensor::{Buffer, DType, Tensor, TensorType, addressable};

/// A dense row-major array: the data of a `tracelo::Array`, without its ops. Clones share its memory.
///
/// ```
/// let x = tracelo_runtime::Array::new(&[2, 2], vec![1, 2, 3, 4])?;
/// assert_eq!((x.shape(), x.as_slice::<i32>()?[3]), (&[2, 2][..], 4));
/// # Ok::<(), tracelo_runtime::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Array({})", _0.ty())]
pub struct Array(pub(super) Tensor);

/// A Rust type that an array's elements can have: `bool`, the integers up to 64 bits, `f32`, `f64`,
/// `half`'s `f16` and `bf16`, and `num_complex`'s `Complex32` and `Complex64`.
pub trait Element: Stored {
    /// The dtype that holds this type's values.
    const DTYPE: DType;
}

/// No other crate can name this trait, so none can add an element type.
pub trait Stored: bytemuck::CheckedBitPattern + bytemuck::NoUninit + Send + Sync {
    type Raw: bytemuck::Pod + Send + Sync;

    fn into_raw(elements: Vec<Self>) -> Vec<Self::Raw> {
        bytemuck::cast_vec(elements)
    }
}

/// Calls a macro with each element type, its dtype, and the plain type that holds its bits.
#[doc(hidden)]
#[macro_export]
macro_rules! with_elements {
    ($each:ident) => {
        $each! {
            bool: Bool as u8,
            i8: I8 as i8, i16: I16 as i16, i32: I32 as i32, i64: I64 as i64,
            u8: U8 as u8, u16: U16 as u16, u32: U32 as u32, u64: U64 as u64,
            bf16: BF16 as bf16, f16: F16 as f16, f32: F32 as f32, f64: F64 as f64,
            Complex32: C64 as Complex32, Complex64: C128 as Complex64,
        }
    };
}

macro_rules! elements {
    ($($element:ty: $dtype:ident as $raw:ty,)*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl Stored for $element {
            type Raw = $raw;
        }
    )*};
}

with_elements!(elements);

impl Array {
    /// Takes over the elements, without a copy.
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self> {
        let (ty, given) = (addressable(TensorType::new(T::DTYPE, shape))?, elements.len());
        require!(ty.len() == given, invalid!("a {ty} has {} elements, but {given} were given", ty.len()));
        Ok(Self(Tensor::from_vec(ty, T::into_raw(elements))))
    }

    /// Copies little-endian elements of any dtype. An element that is narrower than a byte is the low bits of its own
    /// byte. For `bool`, any byte but zero is `true`.
    pub fn from_bytes(shape: &[usize], dtype: DType, bytes: &[u8]) -> Result<Self> {
        let (ty, given) = (addressable(TensorType::new(dtype, shape))?, bytes.len());
        require!(ty.bytes() == given, invalid!("a {ty} has {} bytes, but {given} were given", ty.bytes()));
        Ok(Self(Tensor::from_raw(ty, Buffer::copy_of(bytes)?)))
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The elements, without a copy. `T` must be their dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        require!(self.dtype() == T::DTYPE, type_error!("cannot view a {} as {}", self.0.ty(), T::DTYPE));
        if self.bytes().is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes())
            .map_err(|error| internal!("cannot view an array: {error}"))
    }

    /// The elements as [`Self::from_bytes`] takes them. Narrow signed integers are sign-extended.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

pub fn to_array(tensor: Tensor) -> Array {
    Array(tensor)
}

pub fn to_tensor(array: Array) -> Tensor {
    array.0
}
