//! What the author of a library needs, to write functions that behave as Tracelo's own do.
//!
//! [`np`](crate::np), [`nn`](crate::nn) and [`optim`](crate::optim) are written with this module and the rest of the
//! public API. A function wraps its body in [`lift`], resolves its arguments, and refuses bad ones with [`error()`]:
//!
//! ```
//! # use tracelo::prelude::*;
//! use tracelo::{ErrorKind, Int, extend};
//!
//! /// The difference between the last and the first element along an axis.
//! #[track_caller]
//! fn rise(x: &Array, axis: impl Int) -> Array {
//!     extend::lift(|| {
//!         let axis = extend::axes(&axis, x.ndim())?[0];
//!         if x.shape()[axis] == 0 {
//!             return Err(extend::error(ErrorKind::InvalidArgument, "an empty axis has no rise"));
//!         }
//!         extend::in_wide_floats(&x.moveaxis(axis, 0), |x| Ok(x.get(-1) - x.get(0)))
//!     })
//! }
//!
//! assert_eq!(rise(&arange(2..6), -1).item::<f32>()?, 3.0);
//! let (failed, line) = (rise(&arange(0..0), 0), line!());
//! assert_eq!(failed.check().unwrap_err().location().unwrap().1, line);
//! # Ok::<(), tracelo::Error>(())
//! ```

pub use super::ops::precedes;
pub use super::promote::{in_wide_floats, inexact};
pub use super::trace::{abandon, lift};
pub use super::tree::signature::same_types;

use super::{ops, promote};
use crate::frontend::common::*;

/// [`lift`] for a result whose type does not determine its structure, such as a `Vec`. If `body` fails, `stand_in`
/// makes the result from the poisoned array.
#[track_caller]
pub fn lift_or<T: Tree>(body: impl FnOnce() -> Result<T>, stand_in: impl FnOnce(&Array) -> T) -> T {
    lift_at(Location::caller(), body, |poisoned| Some(stand_in(poisoned)))
}

/// Makes an error for the body of a [`lift`] to return, which gives it the user's line.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

/// Returns the extents of a shape, or an error if one is negative or symbolic.
pub fn extents(shape: &impl Shape) -> Result<Vec<usize>> {
    shape.extents().map(Dims::into_vec)
}

/// [`extents`] for a function that also takes symbolic ones.
pub fn symbolic_extents(shape: &impl Shape) -> Result<Vec<Extent>> {
    Ok(shape.dims()?.into_iter().map_into().collect())
}

/// Returns the chosen axes of an array of `rank` in increasing order, or an error if one is out of range or repeated.
pub fn axes(choice: &impl Axes, rank: usize) -> Result<Vec<usize>> {
    choice.select(rank).map(Dims::into_vec)
}

/// Converts the operands to what `adjust` makes of their common dtype, by [JAX's rules](crate::Operand). `adjust` is
/// usually [`inexact`] or the identity. If they have no common dtype, they are poisoned by an error that names
/// `function`.
pub fn promote<const N: usize>(
    function: &str,
    mut operands: [Array; N],
    adjust: fn(DType) -> DType,
) -> [Array; N] {
    lift(|| promote::promote(function, &mut operands, adjust).map(|()| operands))
}

/// [Promotes](promote()) the operands, and broadcasts them to one shape.
pub fn align<const N: usize>(function: &str, operands: [Array; N], adjust: fn(DType) -> DType) -> [Array; N] {
    lift(|| promote::align(function, operands, adjust))
}

/// Whether `x` was made from plain Rust numbers alone, so that it [takes the dtype](crate::Operand) of what it meets.
pub fn is_weak(x: &Array) -> bool {
    x.weak
}

/// Returns the lowest and the highest value of a dtype, as scalars. They are the infinities, if it has those.
pub fn bounds(dtype: DType) -> [Array; 2] {
    [-1.0, 1.0].map(|sign| ops::extreme(dtype, sign))
}

/// Returns the extent that `count` finds in the data of `x`. `count` runs at once, even while a function is being
/// traced.
///
/// A traced `x` has no data, so the error says that the shape of `what` would depend on it, and ends with `advice`.
pub fn known_extent(
    what: &str,
    advice: &str,
    x: &Array,
    count: impl FnOnce(&Array) -> Array,
) -> Result<usize> {
    if let Repr::Traced(tracer) = &x.check()?.repr {
        return Err(type_error!("the shape of {what} would depend on the traced {}; {advice}", tracer.ty));
    }
    Ok(untraced(|| count(x).astype(DType::I64).item::<i64>())?.max(0) as usize)
}
