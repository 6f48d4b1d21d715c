//! Where arrays are, and how a function is launched on the devices that hold them.

mod launch;
mod mesh;
mod placed;
mod placement;
mod sharding;
mod storage;
pub(crate) mod transfer;

pub(crate) use launch::Launch;
pub(crate) use mesh::first_repeat;
pub use mesh::{AxisType, Mesh, MeshAxes, PartitionSpec};
pub(crate) use placed::{Placed, first_equals};
pub(crate) use placement::Placement;
pub(crate) use sharding::tile;
pub use sharding::{CustomSharding, Sharding};
pub(crate) use storage::{Dependent, Frozen, Storage};
