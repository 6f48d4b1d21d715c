//! Arrays in host memory: their types, their elements and their buffers. Every other layer builds on these.

mod buffer;
mod dense;
mod domain;
mod element;
mod minifloat;
pub mod pool;
mod types;
mod view;

pub use crate::dtype::{DType, DTypeFacts, Kind};
pub use buffer::{Buffer, Lent, OutOfMemory, check_room};
pub use dense::Tensor;
pub use domain::{IndexDomain, assemble, overlap, whole};
pub use element::{Bits, Codec, Reader, Writer, from_complex, scratch, tabulate, to_complex};
pub use minifloat::FloatFormat;
pub use types::{Dims, TensorType, addressable, row_major_strides, unravel};
pub use view::{View, reverse, take, transpose};
