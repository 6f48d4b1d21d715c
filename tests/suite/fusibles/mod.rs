//! Fusibles, `fuse`, tiles and fusible dtypes.

mod calling;
mod tiling;

use tracelo::Error;
use tracelo::fuser::*;
use tracelo::prelude::*;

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

#[track_caller]
fn says<T>(outcome: Result<T, Error>, words: &[&str]) {
    let error = outcome.err().expect("it should fail").to_string();
    words.iter().for_each(|word| assert!(error.contains(word), "{word:?} is not in: {error}"));
}
