//! Fusible kernels and dtypes, written with the public API alone: to use, and to copy from.

mod attention;
mod gguf_blocks;
mod matmul;
mod quantized;
mod tiling;

pub use attention::attention;
pub use gguf_blocks::GgufBlocks;
pub use matmul::matmul;
pub use quantized::{Int4Blocks, Int8Channels};
pub use tiling::Tiling;

use tracelo::fuser::{OutputFusion, Tile};

use crate::library::common::*;

fn promoted(a: DType, b: DType) -> DType {
    (zeros((), a) * zeros((), b)).dtype()
}

/// Threads a state through `step(start, size, state)` over blocks that cover `extent` exactly once. The first block has
/// no state yet.
fn fold_blocks<T: Tree>(extent: usize, size: usize, step: impl Fn(&Array, usize, Option<T>) -> T) -> T {
    let size = size.min(extent).max(1);
    // The first block takes the remainder, so that all the blocks in the loop have one size.
    let first = extent - (extent.max(1) - 1) / size * size;
    let state = step(&0.into(), first, None);
    match (extent - first) / size {
        0 => state,
        count => fori_loop(0, count, state, |block, state| step(&(block * size + first), size, Some(state))),
    }
}

fn finished(result: Array, output: Option<&OutputFusion>, tile: &Tile) -> Array {
    output.map_or(result.clone(), |output| output.tile(&result, tile))
}
