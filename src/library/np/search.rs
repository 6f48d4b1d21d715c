//! Sorting, and searching what is sorted.

use tracelo::extend::precedes;

use crate::library::common::*;

/// Where a value goes among those that equal it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// Before the equal elements.
    #[default]
    Left,
    /// After the equal elements.
    Right,
}

/// The position at which each of `values` would go in a sorted vector, in which NaN comes last.
#[track_caller]
pub fn searchsorted(sorted: &Array, values: impl Operand, side: Side) -> Array {
    lift(|| {
        let len = length("the sorted array", sorted)?;
        let pair = promote("searchsorted", [sorted.clone(), values.into_array()], std::convert::identity);
        let [sorted, values] = stop_gradient(&pair);
        let is_passed = |at: &Array| match side {
            Side::Left => precedes(&sorted.get(at), &values),
            Side::Right => !precedes(&values, &sorted.get(at)),
        };
        // The answer is from `first` to `first + left`. How `left` shrinks does not depend on the data.
        let (mut first, mut left) = (zeros(values.extents(), DType::I32), len);
        while left > 0 {
            let half = left.div_ceil(2);
            first = where_(is_passed(&(&first + (half - 1))), &first + half, &first);
            left /= 2;
        }
        Ok(first)
    })
}

/// The bin of each element, among increasing or decreasing edges. A bin includes its lower edge, or with `right` its upper.
#[track_caller]
pub fn digitize(x: &Array, edges: &Array, right: bool) -> Array {
    lift(|| {
        let (len, side) = (length("the edges", edges)?, if right { Side::Left } else { Side::Right });
        if len == 0 {
            return Ok(zeros(x.extents(), DType::I32));
        }
        let rises = edges.get(-1).ge(edges.get(0));
        let found = searchsorted(&where_(&rises, edges, edges.flip(0)), x, side);
        Ok(where_(rises, &found, -&found + len))
    })
}

/// Sorts along an axis, in decreasing order with NaN first.
#[track_caller]
pub fn sort_descending(x: &Array, axis: impl Int) -> Array {
    lift(|| Ok(x.sort(axis).flip(axis)))
}

/// The indices that sort in decreasing order. Equal elements keep their order.
#[track_caller]
pub fn argsort_descending(x: &Array, axis: impl Int) -> Array {
    lift(|| {
        let indices = lax::iota(x.extents(), axis, DType::I32);
        Ok(lax::sort(&(x.clone(), indices), axis, |a, b| precedes(&b.0, &a.0)).1)
    })
}

/// The indices that sort by the last of some keys of one shape, then by the one before it, and so on.
#[track_caller]
pub fn lexsort<'a>(keys: impl IntoIterator<Item = &'a Array>, axis: impl Int) -> Array {
    let keys: Vec<Array> = keys.into_iter().cloned().collect();
    lift(|| {
        let first = keys.first().ok_or_else(|| invalid!("lexsort needs at least one key"))?;
        let indices = lax::iota(first.extents(), axis, DType::I32);
        let by_keys = |a: &(Vec<Array>, Array), b: &(Vec<Array>, Array)| {
            let pairs = a.0.iter().zip(&b.0);
            pairs.fold(false.into(), |tie: Array, (a, b)| precedes(a, b) | (!precedes(b, a) & tie))
        };
        Ok(lax::sort(&(keys, indices), axis, by_keys).1)
    })
}

fn place(x: &Array, kth: impl Int, axis: impl Int) -> Result<(usize, usize)> {
    let axis = x.axis(axis)?;
    let len = x.extent(axis).known()?;
    let beyond = |_| invalid!("position {} is out of range for an axis of {len}", to_i64(kth));
    Ok((extend::axes(&kth, len).map_err(beyond)?[0], axis))
}

/// The `kth` smallest element in its place, with the smaller ones before it. As in JAX, those increase and the rest decrease.
#[track_caller]
pub fn partition(x: &Array, kth: impl Int, axis: impl Int) -> Array {
    lift(|| {
        let ((kth, axis), sorted) = (place(x, kth, axis)?, x.sort(axis));
        let parts = sorted.split_at(kth + 1, axis);
        Ok(concatenate([&parts[0], &parts[1].flip(axis)], axis))
    })
}

/// The indices of the `kth` smallest element and those before it, in their order, and then the other indices.
#[track_caller]
pub fn argpartition(x: &Array, kth: impl Int, axis: impl Int) -> Array {
    lift(|| {
        let (kth, axis) = place(x, kth, axis)?;
        let parts = x.argsort(axis).split_at(kth + 1, axis);
        Ok(concatenate([&parts[0], &parts[1].sort(axis)], axis))
    })
}
