//! Single elements: as bits in memory, and as numbers.

use num_complex::Complex64;

use super::{Buffer, DType, FloatFormat, Kind, Tensor, TensorType};
use crate::common::*;

/// An element's representation, in the low bytes.
pub type Bits = u128;

/// Reads and writes the elements of one dtype as numbers that are wide enough for all of its kind.
#[derive(Clone, Copy)]
pub struct Codec {
    pub dtype: DType,
    pub kind: Kind,
    pub width: u32,
    format: Option<FloatFormat>,
}

impl Codec {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, kind: dtype.kind(), width: dtype.bits() as u32, format: FloatFormat::of(dtype) }
    }

    pub(crate) fn format(self) -> FloatFormat {
        self.format.expect("a float or complex type")
    }

    /// Returns the bits that belong to the value, without sign extension.
    pub(crate) fn unsigned(self, bits: Bits) -> Bits {
        bits & (Bits::MAX >> (128 - self.width))
    }

    /// Reads the bits as a two's complement number.
    pub(crate) fn signed(self, bits: Bits) -> i128 {
        (bits as i128) << (128 - self.width) >> (128 - self.width)
    }

    #[inline]
    pub fn integer(self, bits: Bits) -> i128 {
        if self.kind == Kind::Signed { self.signed(bits) } else { self.unsigned(bits) as i128 }
    }

    /// A value that does not fit wraps around.
    #[inline]
    pub fn encode_integer(self, value: i128) -> Bits {
        self.integer(value as Bits) as Bits
    }

    /// Reads a float, or a complex number's real part.
    #[inline]
    pub fn real(self, bits: Bits) -> f64 {
        match self.dtype {
            DType::F32 | DType::C64 => f32::from_bits(bits as u32).into(),
            _ => self.format().decode(bits as u64),
        }
    }

    #[inline]
    pub fn encode_real(self, value: f64) -> Bits {
        match self.dtype {
            DType::F32 | DType::C64 => (value as f32).to_bits().into(),
            _ => self.format().encode(value).into(),
        }
    }

    /// Reads an element of any type. A large integer is rounded.
    pub fn complex(self, bits: Bits) -> Complex64 {
        match self.kind {
            Kind::Complex => Complex64::new(self.real(bits), self.real(bits >> (self.width / 2))),
            Kind::Float => self.real(bits).into(),
            Kind::Bool | Kind::Signed | Kind::Unsigned => (self.integer(bits) as f64).into(),
        }
    }

    /// A real type takes the real part.
    pub fn encode_complex(self, value: Complex64) -> Bits {
        let imaginary = if self.kind == Kind::Complex { self.encode_real(value.im) } else { 0 };
        self.encode_real(value.re) | imaginary << (self.width / 2)
    }

    /// Returns a key that sorts floats in IEEE 754's total order, and integers as they are.
    pub fn total_order(self, bits: Bits) -> i128 {
        if self.kind != Kind::Float || self.dtype == DType::F8E8M0FNU {
            return self.integer(bits);
        }
        let signed = self.signed(bits);
        if signed < 0 { signed ^ ((1 << (self.width - 1)) - 1) } else { signed }
    }

    /// Returns the shortest text that reads back as the element.
    pub fn show(self, bits: Bits) -> String {
        let real = |value: f64| match self.dtype.real() {
            DType::F64 => format!("{value:?}"),
            _ => format!("{:?}", value as f32),
        };
        match self.kind {
            Kind::Bool => (bits != 0).to_string(),
            Kind::Signed | Kind::Unsigned => self.integer(bits).to_string(),
            Kind::Float => real(self.real(bits)),
            Kind::Complex => {
                let Complex64 { re, im } = self.complex(bits);
                format!("{}{}{}i", real(re), if im.is_sign_negative() { '-' } else { '+' }, real(im.abs()))
            }
        }
    }
}

/// Runs the expression with `$size` as a constant, so that moving an element is a single load or store.
#[doc(hidden)]
#[macro_export]
macro_rules! with_size {
    ($size:expr, $constant:ident => $body:expr) => {
        with_size!($size, $constant => $body; 1 2 4 8 16)
    };
    ($size:expr, $constant:ident => $body:expr; $($bytes:literal)*) => {
        match $size {
            $($bytes => { const $constant: usize = $bytes; $body })*
            _ => unreachable!("elements take a power of two of bytes"),
        }
    };
}

/// Reads the element at `position` among elements of `size` bytes.
#[inline]
pub fn load_element(bytes: &[u8], size: usize, position: usize) -> Bits {
    let mut bits = [0; 16];
    with_size!(size, N => bits[..N].copy_from_slice(&bytes[position * N..][..N]));
    Bits::from_le_bytes(bits)
}

#[inline]
pub fn store_element(bytes: &mut [u8], size: usize, position: usize, bits: Bits) {
    with_size!(size, N => bytes[position * N..][..N].copy_from_slice(&bits.to_le_bytes()[..N]));
}

/// Random access to a tensor's elements.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    size: usize,
}

impl<'a> Reader<'a> {
    pub fn new(tensor: &'a Tensor) -> Self {
        Self { bytes: tensor.bytes(), size: tensor.dtype().size() }
    }

    #[inline]
    pub fn get(self, position: usize) -> Bits {
        load_element(self.bytes, self.size, position)
    }
}

/// Builds a tensor from a function that gives the element at each row-major position.
pub fn tabulate(ty: TensorType, mut element: impl FnMut(usize) -> Bits) -> Result<Tensor> {
    let (size, mut buffer) = (ty.dtype.size(), Buffer::recycled(ty.bytes())?);
    let bytes = buffer.bytes_mut();
    (0..ty.len()).for_each(|position| store_element(bytes, size, position, element(position)));
    Ok(Tensor::new(ty, buffer))
}
