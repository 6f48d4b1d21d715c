//! The functions of `jax.numpy` that are not methods of [`Array`], and the fuller forms of some that are.
//!
//! Positions and counts are `i32`. Where a result's shape would depend on data, the function takes a size; with `None` it
//! looks at the data, which a traced array does not have.
//!
//! ```
//! # use tracelo::prelude::*;
//! let x = Array::from([3f32, 1.0, f32::NAN, 1.0]);
//! assert_eq!(np::nanmedian(&x, ..).item::<f32>()?, 1.0);
//! assert_eq!(np::unique(&x.get(x.is_finite()), None).to_vec::<f32>()?, [1.0, 3.0]);
//! # Ok::<(), tracelo::Error>(())
//! ```

mod calculus;
mod elementwise;
mod grids;
mod limits;
mod masked;
mod matrices;
mod rearrange;
mod search;
mod sets;
mod statistics;

pub use calculus::*;
pub use elementwise::*;
pub use grids::*;
pub use limits::*;
pub use masked::*;
pub use matrices::*;
pub use rearrange::*;
pub use search::*;
pub use sets::*;
pub use statistics::*;

use crate::Array;
use crate::common::*;
use crate::extend::{known, lift_at};

/// The length of an argument that must be a vector.
pub(super) fn length(what: &str, x: &Array) -> Result<usize> {
    match x.ty()?.shape[..] {
        [length] => Ok(length),
        _ => Err(type_error!("{what} must have one axis, unlike {}", x.ty()?)),
    }
}

fn size_or(
    size: impl Into<Option<usize>>,
    what: &str,
    x: &Array,
    count: impl FnOnce(&Array) -> Array,
) -> Result<usize> {
    size.into().map_or_else(|| known(what, "give it a size", x, count), Ok)
}

/// [`lift`](crate::extend::lift) for a list of results. A failure gives `count` poisoned ones, and at least one.
#[track_caller]
fn lift_list(count: usize, op: impl FnOnce() -> Result<Vec<Array>>) -> Vec<Array> {
    lift_at(Location::caller(), op, |poisoned| Some(vec![poisoned.clone(); count.max(1)]))
}

/// A vector as an array of `rank` axes that varies along `axis` alone.
pub(crate) fn along(vector: &Array, axis: usize, rank: usize) -> Array {
    vector.expand_dims((0..rank).filter(|&other| other != axis).collect_vec())
}
