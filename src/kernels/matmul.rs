//! A tiled matrix product.

use super::{accumulator, finished, fold_blocks, promoted};
use crate::Array;
use crate::fuser::{Fusion, OutputFusion, Tile, decode, fusible, tiles};

/// The extents of one step of a kernel. Each is cut down to what the arrays have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The rows of a tile of the result.
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
    /// How much of the contracted axis a step takes.
    pub depth: usize,
}

impl Default for Tiling {
    fn default() -> Self {
        Self { rows: 512, columns: 1024, depth: 1024 }
    }
}

/// The product of two matrices, as a fusible. Under [`fuse`](crate::fuser::fuse) it evaluates its inputs once for each
/// step along the contracted axis, and the work on its result once for each tile. Narrow floats are summed in `f32`.
///
/// Operands of another rank go to [`Array::matmul`].
#[track_caller]
pub fn matmul(x: &Array, y: &Array, tiling: Tiling) -> Array {
    let body = move |(x, y): (Fusion, Fusion), output: Option<OutputFusion>| {
        let (rows, depth, columns) = match (x.shape(), y.shape()) {
            (&[rows, depth], &[other, columns]) if depth == other => (rows, depth, columns),
            _ => return x.call().matmul(&y.call()),
        };
        let dtype = promoted(x.dtype(), y.dtype());
        let widened = |tile: Array| decode(&tile).astype(dtype).astype(accumulator(dtype));
        tiles([rows, columns], [tiling.rows, tiling.columns], |tile| {
            let (starts, shape) = (tile.starts(), tile.shape());
            let sum = fold_blocks(depth, tiling.depth, |k, size, sum: Option<Array>| {
                let left = x.tile(&Tile::new([&starts[0], k], [shape[0], size]));
                let right = y.tile(&Tile::new([k, &starts[1]], [size, shape[1]]));
                let product = widened(left).matmul(&widened(right));
                sum.map_or(product.clone(), |sum| sum + product)
            });
            finished(sum.astype(dtype), output.as_ref(), tile)
        })
    };
    fusible(body).named("matmul").call(&(x.clone(), y.clone()))
}
