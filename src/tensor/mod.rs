//! Arrays in host memory: their types, their elements and their buffers. Every other layer builds on these.

pub(crate) mod arguments;
mod buffer;
mod dense;
mod domain;
mod dtype;
mod element;
mod minifloat;
mod types;
mod view;

pub use arguments::{Axes, Int, KeepDims, Shape};
pub(crate) use buffer::{Buffer, Lent, OutOfMemory};
pub(crate) use dense::Tensor;
pub(crate) use domain::{IndexDomain, assemble, overlap, whole};
pub use dtype::DType;
pub(crate) use dtype::Kind;
pub(crate) use element::{Bits, Codec, Reader, Writer, from_complex, scratch, tabulate, to_complex};
pub(crate) use minifloat::FloatFormat;
pub(crate) use types::{Dims, TensorType, addressable, row_major_strides};
pub(crate) use view::{View, reverse, take, transpose};
