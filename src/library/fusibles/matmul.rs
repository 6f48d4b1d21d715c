//! A tiled matrix product.

use tracelo::fuser::{Fusion, OutputFusion, Tile, decode, fusible, tiles};

use super::{Tiling, finished, fold_blocks, promoted};
use crate::library::common::*;

/// With up to this many rows, reading the right operand takes longer than the arithmetic.
const FEW_ROWS: usize = 32;

/// The product of two matrices, as a fusible. Under [`fuse`](crate::fuser::fuse) it evaluates its inputs once for each
/// step along the contracted axis, and the work on its result once for each tile. Narrow floats are summed in `f32`.
///
/// A packed tile of `y` is multiplied by its dtype's rule. Operands of another rank go to [`Array::matmul`].
#[track_caller]
pub fn matmul(x: &Array, y: &Array, tiling: Tiling) -> Array {
    let body = move |(x, y): (Fusion, Fusion), output: Option<OutputFusion>| {
        let dtype = promoted(x.dtype(), y.dtype());
        let (rows, depth, columns) = match (x.shape(), y.shape()) {
            (&[rows, depth], &[other, columns]) if depth == other => (rows, depth, columns),
            _ if y.dtype() == dtype => return decode(&x.call()).matmul(&y.call()),
            _ => return decode(&x.call()).matmul(&decode(&y.call())),
        };
        // A packed tile that needs no cast is left to its dtype's own rule for products.
        let widened = |tile: Array| match tile.dtype() == dtype.widened() {
            true => tile,
            false => decode(&tile).astype(dtype).astype(dtype.widened()),
        };
        let largest = match rows {
            // Each element of `y` is used once, as it is computed, so long runs of memory are all that counts.
            1 => [1, columns, depth],
            // A tile of `y` stays in the L2 cache.
            ..=FEW_ROWS => [rows, 256, 256],
            // Each row of tiles packs all of `y` again, and each column reads all of `x`.
            512.. if !x.is_computed() => [512, 128, 1024],
            _ => [256, 256, 1024],
        };
        let [tile_rows, tile_columns, tile_depth] = tiling.extents([rows, columns, depth], largest);
        tiles([rows, columns], [tile_rows, tile_columns], |tile| {
            let (starts, shape) = (tile.starts(), tile.shape());
            let sum = fold_blocks(depth, tile_depth, |k, size, sum: Option<Array>| {
                let left = x.tile(&Tile::new([&starts[0], k], [shape[0], size]));
                let right = y.tile(&Tile::new([k, &starts[1]], [size, shape[1]]));
                let left = if right.fusible_dtype().is_some() { decode(&left) } else { left };
                let product = widened(left).matmul(&widened(right));
                sum.map_or(product.clone(), |sum| sum + product)
            });
            finished(sum.astype(dtype), output.as_ref(), tile)
        })
    };
    fusible(body).named("matmul").call(&(x.clone(), y.clone()))
}
