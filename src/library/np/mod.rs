//! The part of `np` that is made of other ops.

mod calculus;
mod elementwise;
mod grids;
mod masked;
mod matrices;
mod rearrange;
mod search;
mod sets;
mod statistics;

pub use calculus::*;
pub use elementwise::*;
pub use grids::*;
pub use masked::*;
pub use matrices::*;
pub use rearrange::*;
pub use search::*;
pub use sets::*;
pub use statistics::*;

use tracelo::extend::known_extent;
use tracelo::{Array, Result};

/// The size that was given, or else the one that `count` finds in the data of `x`.
fn size_or(
    size: impl Into<Option<usize>>,
    what: &str,
    x: &Array,
    count: impl FnOnce(&Array) -> Array,
) -> Result<usize> {
    size.into().map_or_else(|| known_extent(what, "give it a size", x, count), Ok)
}
