//! The NumPy-style functions, by family.

mod convolution;
mod create;
mod einsum;
mod elementwise;
pub mod fft;
mod index;
pub mod linalg;
mod operators;
mod product;
mod reduce;
mod shape;
mod sort;
pub mod special;

pub use convolution::{Conv, Padding, Pool};
pub use create::{arange, eye, full, linspace, ones, zeros};
pub use einsum::einsum;
pub use elementwise::where_;
pub use index::{At, Ellipsis, Index, IndexPart, NewAxis, Slice};
pub(super) use reduce::{combiner, extreme};
pub use shape::{concatenate, stack};
pub use sort::precedes;
