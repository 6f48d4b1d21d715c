//! Fusibles, `fuse`, tiles and fusible dtypes.

mod calling;
mod dtypes;
mod kernels;
mod properties;
mod tiling;

use tracelo::fuser::*;
use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine};

use crate::support::says;

type Output = Option<OutputFusion>;

fn noise(seed: u64, shape: &[usize]) -> Array {
    random::normal(&random::key(seed), shape, DType::F32)
}

fn floats(x: &impl Tree) -> Vec<f32> {
    x.leaves().iter().flat_map(|leaf| leaf.astype(DType::F32).to_vec::<f32>().unwrap()).collect()
}

#[track_caller]
fn assert_close(actual: &Array, expected: &Array) {
    assert_eq!((actual.shape(), actual.dtype()), (expected.shape(), expected.dtype()));
    let (actual, expected) = (floats(actual), floats(expected));
    let scale = expected.iter().fold(1f32, |scale, x| scale.max(x.abs()));
    assert!(
        actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-5 * scale),
        "{actual:?}\n{expected:?}"
    );
}

fn applied(output: &Output, y: Array) -> Array {
    output.as_ref().map_or(y.clone(), |output| output.call(&y))
}

fn interpreted<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out, argument: In) -> Out {
    let mut options = CompileOptions::default();
    options.engine = Engine::Interpreter;
    jit(|argument| f(&argument)).with_options(options).call(argument).unwrap()
}

/// A kernel that copies a matrix in tiles of this shape.
fn copy(shape: [usize; 2]) -> Fusible<Array, Array> {
    fusible(move |x: Fusion, output: Output| {
        tiles(x.shape(), shape, |tile| output.map_or(x.tile(tile), |output| output.tile(&x.tile(tile), tile)))
    })
}

/// The StableHLO of a function.
fn lowered<In: Tree, Out: Tree>(f: impl Fn(&In) -> Out, argument: &In) -> String {
    jit(|argument| f(&argument)).lower(argument).unwrap().to_string()
}
