//! The part of `np` that needs more than the public API, or that indexing by a mask is made of.

mod limits;

pub use limits::*;

use super::extend::{known_extent, lift_or};
use super::{arange, lax, where_, zeros};
use crate::frontend::common::*;
use crate::ir::*;

/// `2^x`, which is exact for an integer.
#[track_caller]
pub fn exp2(x: &Array) -> Array {
    lift(|| emit(Op::Unary(UnaryOp::Exp2), [&cast(x, inexact(x.dtype()))?]))
}

/// The row-major positions of the first `size` elements that are not zero. If there are fewer, zeros follow.
#[track_caller]
pub fn flatnonzero(x: &Array, size: impl Into<Option<usize>>) -> Array {
    lift(|| {
        let count = || known_extent("`nonzero`", "give it a size", x, |x| x.astype(DType::Bool).sum(..));
        let (size, mask) = (size.into().map_or_else(count, Ok)?, x.astype(DType::Bool).ravel());
        let places = where_(&mask, mask.cumsum(0) - 1, size);
        Ok(zeros(size, DType::I32).at(places).set(arange(..mask.extent(0))))
    })
}

/// The indices of [`flatnonzero`], as one vector for each axis.
#[track_caller]
pub fn nonzero(x: &Array, size: impl Into<Option<usize>>) -> Vec<Array> {
    lift_list(x.ty().map_or(1, TensorType::rank), || {
        require!(x.ndim() > 0, type_error!("a scalar has no indices"));
        Ok(unravel_index(&flatnonzero(x, size), x.shape().iter().map(|&extent| extent.max(1)).collect_vec()))
    })
}

/// The indices along each axis of row-major positions in `shape`. A negative position counts from the end, and one that
/// is out of range is clamped.
#[track_caller]
pub fn unravel_index(positions: &Array, shape: impl Shape) -> Vec<Array> {
    lift_list(shape.list().len(), || {
        let (ty, shape) = (positions.ty()?, shape.extents()?);
        require!(ty.dtype.is_integer(), type_error!("positions must be integers, unlike {ty}"));
        let len = tracelo_runtime::tensor::addressable(TensorType::new(DType::U8, &shape))?.len();
        require!(len > 0 || ty.len() == 0, invalid!("the shape {shape:?} has no positions"));
        let wide = positions.astype(DType::I64);
        let (flat, mut stride) = (where_(wide.lt(0), &wide + len, &wide).clip(0, len.max(1) - 1), len.max(1));
        let index = |&extent: &usize| {
            stride /= extent.max(1);
            lax::rem(lax::div(&flat, stride), extent).astype(ty.dtype)
        };
        Ok(shape.iter().map(index).collect())
    })
}

/// [`lift`] for a list of results. A failure gives `count` poisoned ones, and at least one.
#[track_caller]
fn lift_list(count: usize, op: impl FnOnce() -> Result<Vec<Array>>) -> Vec<Array> {
    lift_or(op, |poisoned| vec![poisoned.clone(); count.max(1)])
}
