//! Rows that belong to groups.

use tracelo::np::Side;

use crate::library::common::*;

macro_rules! segment_reductions {
    ($($name:ident $neutral:expr, $update:ident $doc:literal;)*) => {$(
        #[doc = concat!("The ", $doc, " of the rows of `x` that have each id below `count`. Other ids are left out.")]
        #[track_caller]
        pub fn $name(x: &Array, ids: &Array, count: impl Into<Extent>) -> Array {
            let count = count.into();
            lift(|| {
                require!(x.extents().starts_with(&ids.extents()), type_error!("the ids {} do not fit {}", ids.type_name(), x.type_name()));
                let neutral: fn(DType) -> Array = $neutral;
                let empty = neutral(x.dtype()).broadcast_to([&[count], &x.extents()[ids.ndim()..]].concat());
                let ids = if np::iinfo(ids.dtype()).is_ok_and(|limits| limits.min < 0) { ids.astype(DType::I64) } else { ids.clone() };
                Ok(empty.at(if ids.dtype() == DType::I64 { where_(ids.lt(0), count, &ids) } else { ids }).$update(x))
            })
        }
    )*};
}

segment_reductions! {
    segment_sum |dtype| zeros((), dtype), add "sum";
    segment_prod |dtype| ones((), dtype), mul "product";
    segment_max |dtype| extend::bounds(dtype)[0].clone(), max "maximum";
    segment_min |dtype| extend::bounds(dtype)[1].clone(), min "minimum";
}

/// Multiplies the first `sizes[0]` rows of `x` by `weights[0]`, the next `sizes[1]` by `weights[1]`, and so on, as a mixture
/// of experts does. Rows that are left over give zeros. The work is at most about 1.5 times that of one product.
#[track_caller]
pub fn ragged_dot(x: &Array, weights: &Array, sizes: &Array) -> Array {
    lift(|| {
        let [left, right, split] = [x, weights, sizes].map(Array::type_name);
        let misfit = || type_error!("ragged_dot cannot multiply {left} by {right} in groups of {split}");
        let (&[rows, depth], &[groups, other_depth, columns]) = (x.shape(), weights.shape()) else {
            return Err(misfit());
        };
        require!(depth == other_depth && sizes.shape() == [groups] && sizes.dtype().is_integer(), misfit());
        if rows == 0 || groups == 0 {
            let (nothing, matrix) = (zeros([rows, depth], x.dtype()), weights.sum(0).astype(weights.dtype()));
            return Ok(nothing.matmul(&matrix).reshape([rows, columns]));
        }
        // Each group is cut into tiles of one height, so that a tile needs one matrix.
        let height = (rows / (2 * groups)).clamp(1, 256);
        let ends = sizes.astype(DType::I64).clip(0, rows).cumsum(0).minimum(rows).astype(DType::I32);
        let starts = ends.roll(1, 0).at(0).set(0);
        let tiles = lax::div(&ends - &starts + (height - 1), height);
        let (tile_ends, tile) = (tiles.cumsum(0), arange(0..(rows + groups * (height - 1)) / height));
        let (tile_starts, group) = (&tile_ends - tiles, np::searchsorted(&tile_ends, &tile, Side::Right));
        let taken = (starts.get(&group) + (tile - tile_starts.get(&group)) * height).expand_dims(1)
            + arange(0..height);
        let tiled = x.at(where_(taken.lt(ends.get(&group).expand_dims(1)), &taken, rows)).get_or(0);
        let product = |(rows, group): &(Array, Array)| rows.matmul(&weights.get(group));
        let products = lax::map(product, &(tiled, group), None);
        let (row, count) = (arange(0..rows), products.shape()[0] * height);
        let group = np::searchsorted(&ends, &row, Side::Right);
        let place =
            where_(group.lt(groups), tile_starts.get(&group) * height + row - starts.get(&group), count);
        Ok(products.reshape([count, columns]).at(place).get_or(0))
    })
}
