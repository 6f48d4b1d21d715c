//! Arrays that are split over several devices, and functions that compute on them.
//!
//! A [`Mesh`] names the axes of a grid of devices, a [`PartitionSpec`] assigns an array's axes to them, and
//! [`device_put`] splits the array. Any op or jitted function then runs on all the devices. [`shard_map`] is for writing
//! each device's program, and its communication, by hand.

mod checkpoint;
mod collectives;
mod construct;
mod inspect;
mod map;
mod picture;
mod processes;
mod put;
pub(super) mod varying;

pub use checkpoint::{restore_checkpoint, save_checkpoint};
pub use collectives::{
    all_gather, all_to_all, axis_index, pmax, pmean, pmin, ppermute, psum, psum_scatter, pvary,
};
pub use construct::{make_array_from_callback, make_array_from_pieces, make_array_from_process_local_data};
pub use inspect::Shard;
pub(super) use map::manual_mesh;
pub use map::{ShardMap, Specs, pmap, shard_map};
pub use processes::{process_allgather, process_count, process_index};
pub use put::{Target, device_put, with_sharding_constraint};

pub use crate::devices::{Device, DeviceDescription, Topology as Client};
pub use crate::passes::{ShardingNote, ShardingReport};
pub use crate::runtime::device::{AxisType, CustomSharding, Mesh, MeshAxes, PartitionSpec, Sharding};
