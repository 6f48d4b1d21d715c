//! Single elements: as bits in memory, and as numbers.

use num_complex::Complex64;

use super::{Buffer, DType, FloatFormat, Kind, OutOfMemory, Tensor, TensorType, check_room};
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

    pub fn format(self) -> FloatFormat {
        self.format.expect("a float or complex type")
    }

    /// The bits that belong to the value, without sign extension.
    pub fn unsigned(self, bits: Bits) -> Bits {
        bits & (Bits::MAX >> (128 - self.width))
    }

    /// The same bits as a two's complement number.
    pub fn signed(self, bits: Bits) -> i128 {
        (bits as i128) << (128 - self.width) >> (128 - self.width)
    }

    #[inline]
    pub fn integer(self, bits: Bits) -> i128 {
        if self.kind == Kind::Signed { self.signed(bits) } else { self.unsigned(bits) as i128 }
    }

    /// Wraps around.
    #[inline]
    pub fn encode_integer(self, value: i128) -> Bits {
        self.integer(value as Bits) as Bits
    }

    /// A float, or a complex number's real part.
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

    /// An element of any type, rounded if it is a large integer.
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

    /// A key that sorts floats in IEEE 754's total order, and integers as they are.
    pub fn total_order(self, bits: Bits) -> i128 {
        if self.kind != Kind::Float || self.dtype == DType::F8E8M0FNU {
            return self.integer(bits);
        }
        let signed = self.signed(bits);
        if signed < 0 { signed ^ ((1 << (self.width - 1)) - 1) } else { signed }
    }

    /// The shortest text that reads back as the element.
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

#[inline]
fn load(bytes: &[u8], size: usize, position: usize) -> Bits {
    let mut bits = [0; 16];
    with_size!(size, N => bits[..N].copy_from_slice(&bytes[position * N..][..N]));
    Bits::from_le_bytes(bits)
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

    pub fn all(tensors: &'a [impl std::borrow::Borrow<Tensor>]) -> Vec<Self> {
        tensors.iter().map(|tensor| Self::new(tensor.borrow())).collect()
    }

    #[inline]
    pub fn get(self, position: usize) -> Bits {
        load(self.bytes, self.size, position)
    }
}

/// A tensor that is being written.
pub struct Writer {
    ty: TensorType,
    size: usize,
    buffer: Buffer,
}

impl Writer {
    /// Every element must be set before the end.
    pub fn new(ty: TensorType) -> Result<Self> {
        Ok(Self { size: ty.dtype.size(), buffer: Buffer::recycled(ty.bytes())?, ty })
    }

    pub fn all(types: &[TensorType]) -> Result<Vec<Self>> {
        types.iter().cloned().map(Self::new).collect()
    }

    pub fn over(tensor: Tensor) -> Result<Self> {
        Ok(Self { ty: tensor.ty().clone(), size: tensor.dtype().size(), buffer: tensor.into_buffer()? })
    }

    #[inline]
    pub fn get(&self, position: usize) -> Bits {
        load(self.buffer.bytes(), self.size, position)
    }

    #[inline]
    pub fn set(&mut self, position: usize, bits: Bits) {
        let bytes = self.buffer.bytes_mut();
        with_size!(self.size, N => bytes[position * N..][..N].copy_from_slice(&bits.to_le_bytes()[..N]));
    }

    /// Copies the element of `source` at each first position to the second.
    pub fn copy(&mut self, source: &Tensor, moves: impl Iterator<Item = (usize, usize)>) {
        let (from, to) = (source.bytes(), self.buffer.bytes_mut());
        with_size!(self.size, N => {
            let (from, to) = (from.as_chunks::<N>().0, to.as_chunks_mut::<N>().0);
            moves.for_each(|(source, target)| to[target] = from[source]);
        });
    }

    pub fn finish(self) -> Tensor {
        Tensor::new(self.ty, self.buffer)
    }

    pub fn finish_all(writers: Vec<Self>) -> Vec<Tensor> {
        writers.into_iter().map(Self::finish).collect()
    }
}

/// The tensor whose element at each row-major position is given by a function.
pub fn tabulate(ty: TensorType, mut element: impl FnMut(usize) -> Bits) -> Result<Tensor> {
    let (len, mut out) = (ty.len(), Writer::new(ty)?);
    (0..len).for_each(|position| out.set(position, element(position)));
    Ok(out.finish())
}

/// Working memory of `len` items, or an error if there is not enough.
pub fn scratch<T>(len: usize, item: impl FnMut(usize) -> T) -> Result<Vec<T>> {
    let (mut items, bytes) = (Vec::new(), len.saturating_mul(size_of::<T>()));
    check_room(bytes)?;
    items.try_reserve_exact(len).map_err(|_| OutOfMemory { bytes })?;
    items.extend((0..len).map(item));
    Ok(items)
}

pub fn to_complex(x: &Tensor) -> Result<Vec<Complex64>> {
    let (codec, reader) = (Codec::new(x.dtype()), Reader::new(x));
    scratch(x.ty().len(), |position| codec.complex(reader.get(position)))
}

pub fn from_complex(ty: TensorType, values: &[Complex64]) -> Result<Tensor> {
    let codec = Codec::new(ty.dtype);
    tabulate(ty, |position| codec.encode_complex(values[position]))
}
