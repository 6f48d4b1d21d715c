//! Arrays in host memory: their types, their elements and their buffers. Every later layer builds on these.

mod buffer;
mod dense;
mod element;
mod formula;
mod minifloat;
pub mod pool;
mod shapes;
mod types;

pub use crate::dtype::{DType, DTypeFacts, Kind};
pub use buffer::{Buffer, Lent, OutOfMemory, check_room};
pub use dense::{Tensor, tidy_raw_bytes};
pub use element::{Bits, Codec, Reader, load_element, store_element, tabulate};
pub use formula::Formula;
pub use minifloat::{FloatFormat, Specials};
pub use shapes::{Condition, Shapes, Symbol, SymbolicType};
pub use types::{Dims, TensorType, addressable, unravel};
