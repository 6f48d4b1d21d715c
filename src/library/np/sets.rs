//! Which values occur, where, and how often.

use tracelo::np::nonzero;

use super::{Side, linspace, searchsorted, size_or};
use crate::library::common::*;

/// The indices of [`nonzero`], as one row for each element.
#[track_caller]
pub fn argwhere(x: &Array, size: impl Into<Option<usize>>) -> Array {
    lift(|| Ok(stack(nonzero(x, size), 1)))
}

/// What [`unique_all`] finds.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct values, in increasing order. If there are too few, the smallest is repeated after them.
    pub values: Array,
    /// The first row-major position of each value.
    pub indices: Array,
    /// For each element, the number of its value.
    pub inverse: Array,
    /// How often each value occurs, which is 0 for the repeats that fill the size.
    pub counts: Array,
}

/// Marks the first occurrence of each value in a sorted vector. All NaNs are one value.
fn is_first(sorted: &Array) -> Array {
    let (before, after) = (sorted.get(..-1), sorted.get(1..));
    let changes = before.not_equal(&after) & !(before.is_nan() & after.is_nan());
    concatenate([ones(sorted.size().min(1), DType::Bool), changes], 0)
}

/// The first `size` distinct values, with their places and counts. All NaNs are one value.
#[track_caller]
pub fn unique_all(x: &Array, size: impl Into<Option<usize>>) -> Unique {
    lift(|| {
        let size = size_or(size, "`unique`", x, |x| is_first(&x.ravel().sort(0)).sum(..))?;
        let ty = x.type_name();
        require!(x.size() > 0 || size == 0, invalid!("the empty {ty} has no value to fill a size with"));
        let order = x.ravel().argsort(0);
        let is_first = is_first(&x.ravel().get(&order));
        let ends = size.saturating_add(1);
        let places = where_(&is_first, is_first.cumsum(0) - 1, ends);
        let starts = full(ends, x.size(), DType::I32).at(places).set(arange(0..x.size()));
        let counts = starts.get(1..) - starts.get(..-1);
        let indices = order.get(where_(counts.gt(0), starts.get(..-1), 0));
        let inverse = order.zeros_like().at(&order).set(is_first.cumsum(0) - 1).reshape(x.shape());
        Ok(Unique { values: x.ravel().get(&indices), indices, inverse, counts })
    })
}

/// The values of [`unique_all`].
#[track_caller]
pub fn unique(x: &Array, size: impl Into<Option<usize>>) -> Array {
    lift(|| Ok(unique_all(x, size).values))
}

/// Whether each element equals one of `members`.
#[track_caller]
pub fn isin(x: &Array, members: &Array) -> Array {
    /// With up to this many members, comparing with each is faster than sorting them.
    const FEW: usize = 32;
    lift(|| {
        if members.size() <= FEW || x.dtype().is_complex() || members.dtype().is_complex() {
            return Ok(x.expand_dims(-1).equal(members.ravel()).any(-1));
        }
        let sorted = members.ravel().sort(0);
        Ok(sorted.get(searchsorted(&sorted, x, Side::Left)).equal(x))
    })
}

/// How often each number below `length` occurs in a vector, or the sum of its weights. A negative one counts as 0.
#[track_caller]
pub fn bincount(x: &Array, weights: Option<&Array>, length: impl Into<Option<usize>>) -> Array {
    lift(|| {
        crate::library::common::length("what `bincount` counts", x)?;
        let bins = size_or(length, "`bincount`", x, |x| {
            concatenate([x.astype(DType::I64).maximum(0) + 1, zeros(1, DType::I64)], 0).max(0)
        })?;
        let numbers = if x.dtype() == DType::Bool { x.astype(DType::I32) } else { x.maximum(0) };
        let weights = weights_of(x, weights, DType::I32)?;
        Ok(zeros(bins, weights.dtype()).at(numbers).add(weights))
    })
}

fn weights_of(x: &Array, weights: Option<&Array>, dtype: DType) -> Result<Array> {
    let weights = weights.cloned().unwrap_or_else(|| ones(x.shape(), dtype));
    let fits = weights.shape() == x.shape();
    require!(fits, type_error!("the weights {} do not fit {}", weights.type_name(), x.type_name()));
    Ok(weights)
}

/// The counts in `bins` equal bins over `range`, or from the least element to the greatest, and the edges of the bins.
#[track_caller]
pub fn histogram(x: &Array, bins: usize, range: Option<(f64, f64)>) -> (Array, Array) {
    lift(|| {
        let x = x.to_inexact();
        let (low, high) =
            range.map_or_else(|| (x.min(..), x.max(..)), |it| (it.0.into_array(), it.1.into_array()));
        let (low, high) = (low.astype(x.dtype()), high.astype(x.dtype()));
        let margin = where_(low.equal(&high), 0.5, 0.0);
        let edges = linspace(low - &margin, high + margin, bins.saturating_add(1), true);
        Ok((histogram_between(&x, &edges, None), edges))
    })
}

/// The count, or the sum of the weights, between each two increasing edges. The last bin includes both of its own.
#[track_caller]
pub fn histogram_between(x: &Array, edges: &Array, weights: Option<&Array>) -> Array {
    lift(|| {
        let count = length("the edges", edges)?;
        require!(count > 0, invalid!("a histogram needs at least one edge"));
        let pair = promote("histogram", [x.clone(), weights_of(x, weights, x.dtype())?], inexact);
        let (x, weights) = (stop_gradient(&pair[0]), &pair[1]);
        let bins = where_(x.equal(edges.get(-1)), count - 1, searchsorted(edges, &x, Side::Right));
        // Counting in `f32` would stop at 2²⁴.
        let wide = if weights.dtype().is_float() { DType::F64 } else { weights.dtype() };
        Ok(zeros(count, wide).at(bins).add(weights).get(1..).astype(weights.dtype()))
    })
}
