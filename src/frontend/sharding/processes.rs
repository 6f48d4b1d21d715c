//! The processes that `mpirun` has started.

use crate::devices::processes::World;
use crate::frontend::common::*;
use crate::runtime::device::transfer;
use crate::tensor::{assemble, whole};

/// This process's number among those that `mpirun` has started, or else 0.
pub fn process_index() -> Result<usize> {
    Ok(World::get()?.map_or(0, |world| world.rank))
}

/// How many processes `mpirun` has started, or else 1.
pub fn process_count() -> Result<usize> {
    Ok(World::get()?.map_or(1, |world| world.count))
}

/// The whole value of each array, in the host memory of every process, all of which must call this. An error poisons the array.
#[track_caller]
pub fn process_allgather<T: Tree>(tree: &T) -> T {
    let gather = |array: &Array| {
        let placed = array.placed()?;
        if !placed.sharding.is_in_world() {
            return placed.gather();
        }
        let all = whole(&placed.ty.shape);
        let wanted = (0..World::joined().count).map(|process| (process, all.clone())).collect();
        assemble(placed.ty.dtype, &all, &transfer::fetch(&placed, wanted)?)
    };
    let location = Location::caller();
    tree.map_leaves(|leaf| gather(leaf).map_or_else(|error| poison(error.at(&location)), Array::from_tensor))
}
