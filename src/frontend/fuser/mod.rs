//! Kernels that take in the work around them, tile by tile, and element types made of several arrays.
//!
//! A [`fusible`] gets its inputs as lazy [`Fusion`]s and the work on its results as an [`OutputFusion`]. [`fuse`]
//! cuts the surrounding function into those pieces. [`kernels`](crate::kernels) has worked examples.

mod dtype;
mod fuse;
mod fusible;
mod fusion;
mod graph;
mod kernel;
mod output;
mod packing;
mod pull;
mod push;
mod rules;
mod tile;
mod tiler;
mod trees;

pub(super) use dtype::Packed;
pub use dtype::{FusibleDType, Operation, decode, pack, physicalize, unpack};
pub use fuse::{FuseOptions, fuse};
pub use fusible::{Fusible, fusible};
pub(super) use fusible::{note_call, noting_calls};
pub use fusion::Fusion;
use kernel::Kernel;
pub use output::OutputFusion;
pub(super) use packing::emit_packed;
pub(super) use rules::with_rules;
pub use tile::{Tile, tiles};
pub use trees::{FusionTree, Fusions, OutputFusions};
