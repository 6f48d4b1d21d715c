//! The part of the reference interpreter that compiled code falls back on: what each elementwise op means, random bits,
//! and the assertions of test modules. Like the rest of it, this is exact and not tuned.

mod check;
mod complex;
mod elementwise;
mod ops;
mod random;
mod scalar_function;
pub mod special;

pub use check::{Closeness, Float, check, check_eq};
pub use complex::divide;
pub use elementwise::{Kernel, apply, bitcast_convert, kernel};
pub use ops::{BinaryOp, CompareType, Direction, Elementwise, UnaryOp};
pub use random::{RngAlgorithm, RngDistribution, rng, rng_bit_generator};
pub use scalar_function::ScalarFunction;
