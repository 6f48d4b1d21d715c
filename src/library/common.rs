//! The names and the small helpers that the library's modules share.

use std::fmt::{self, Display};

pub use itertools::Itertools;
pub use tracelo::extend::{self, abandon, align, in_wide_floats, inexact, lift, lift_or, promote};
pub use tracelo::prelude::*;
pub use tracelo::{Axes, IndexPart, Int, Operand, Result, Shape};

macro_rules! error {
    ($kind:ident, $($message:tt)+) => { tracelo::extend::error(tracelo::ErrorKind::$kind, format!($($message)+)) };
}

macro_rules! invalid { ($($message:tt)+) => { error!(InvalidArgument, $($message)+) } }

macro_rules! type_error { ($($message:tt)+) => { error!(Type, $($message)+) } }

macro_rules! unsupported { ($($message:tt)+) => { error!(Unsupported, $($message)+) } }

/// Returns the error from the function, unless the condition holds.
macro_rules! require {
    ($condition:expr, $error:expr $(,)?) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($error);
        }
    }};
}

pub trait DTypeExt {
    /// Returns the type of a complex number's parts. Any other type is its own.
    fn real(self) -> DType;
    /// Returns `f32` for a narrower float, since sums and statistics are kept in that. Any other type is its own.
    fn widened(self) -> DType;
}

impl DTypeExt for DType {
    fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }

    fn widened(self) -> DType {
        if self.is_float() && self.bits() < 32 { DType::F32 } else { self }
    }
}

pub trait ArrayExt {
    /// Returns the type as messages show it, such as `f32[2,3]`. Nothing is formatted until a message is.
    fn type_name(&self) -> impl Display;
    /// Resolves one axis. A negative one counts from the end.
    fn axis(&self, axis: impl Int) -> Result<usize>;
    /// Returns the elements from `start` up to, but without, `limit` along an axis.
    fn between(&self, start: impl Into<Extent>, limit: impl Into<Extent>, axis: usize) -> Array;
    /// Returns the last two extents.
    fn matrix_extents(&self) -> Result<[Extent; 2]>;
    /// Returns the last two extents, which must be numbers.
    fn matrix_shape(&self) -> Result<[usize; 2]>;
    /// Whether it has no elements, for every value of the symbols.
    fn is_empty(&self) -> bool;
    /// Converts integers and bools to floats.
    fn to_inexact(&self) -> Array;
}

impl ArrayExt for Array {
    fn type_name(&self) -> impl Display {
        let (dtype, shape) = (self.dtype(), self.extents());
        fmt::from_fn(move |f| write!(f, "{dtype}[{}]", shape.iter().format(",")))
    }

    fn axis(&self, axis: impl Int) -> Result<usize> {
        Ok(extend::axes(&axis, self.ndim())?[0])
    }

    fn between(&self, start: impl Into<Extent>, limit: impl Into<Extent>, axis: usize) -> Array {
        let leading = std::iter::repeat_n(IndexPart::from(..), axis);
        self.get(leading.chain([IndexPart::from(start.into()..limit.into())]).collect_vec())
    }

    fn matrix_extents(&self) -> Result<[Extent; 2]> {
        let too_few = || type_error!("a matrix needs 2 axes, unlike {}", self.type_name());
        self.extents().last_chunk().copied().ok_or_else(too_few)
    }

    fn matrix_shape(&self) -> Result<[usize; 2]> {
        let [rows, columns] = self.matrix_extents()?;
        Ok([rows.known()?, columns.known()?])
    }

    fn is_empty(&self) -> bool {
        self.extents().contains(&0.into())
    }

    fn to_inexact(&self) -> Array {
        self.astype(inexact(self.dtype()))
    }
}

/// [`lift`] for a result with the structure of `like`.
#[track_caller]
pub fn lift_like<T: Tree>(like: &T, body: impl FnOnce() -> Result<T>) -> T {
    lift_or(body, |poisoned| filled(like, poisoned))
}

/// [`lift`] for a body that computes [in wide floats](in_wide_floats).
#[track_caller]
pub fn lift_wide<T: Tree>(x: &Array, body: impl FnOnce(&Array) -> Result<T>) -> T {
    lift(|| in_wide_floats(x, body))
}

/// Converts an integer. One that is too large saturates.
pub fn to_i64(number: impl Int) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Returns the length of an argument that must be a vector.
pub fn symbolic_length(what: &str, x: &Array) -> Result<Extent> {
    require!(x.ndim() == 1, type_error!("{what} must have one axis, unlike {}", x.type_name()));
    Ok(x.extent(0))
}

/// Returns the [length](symbolic_length), which must be a number.
pub fn length(what: &str, x: &Array) -> Result<usize> {
    symbolic_length(what, x)?.known()
}

/// Compares two extents, or fails if the outcome depends on the values of their symbols.
pub fn is_less(a: Extent, b: Extent) -> Result<bool> {
    let is_less = b.is_at_least(a + 1);
    let unknown = || {
        unsupported!("this function must know whether {a} is less than {b}; narrow the ranges of the symbols")
    };
    require!(is_less || a.is_at_least(b), unknown());
    Ok(is_less)
}

/// Reshapes a vector to `rank` axes, so that it varies along `axis` alone.
pub fn along(vector: &Array, axis: usize, rank: usize) -> Array {
    vector.expand_dims((0..rank).filter(|&other| other != axis).collect_vec())
}

/// Returns a tree with the structure of `like`, and `leaf` everywhere.
pub fn filled<T: Tree>(like: &T, leaf: &Array) -> T {
    like.map_leaves(|_| leaf.clone())
}

pub fn copy<T: Tree>(tree: &T) -> T {
    tree.map_leaves(Array::clone)
}

/// Returns `x + by * along`, in the dtypes of `x`.
pub fn moved<T: Tree>(x: &T, by: &Array, along: &T) -> T {
    x.zip_map(along, |x, along| (x + by * along).astype(x.dtype()))
}
