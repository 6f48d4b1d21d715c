//! A colocated call on the devices of several processes. Every process makes it, and those that hold shards run the code.

use std::hash::BuildHasher;

use super::spec::{ArraySpec, specs};
use super::{from_bytes, to_bytes};
use crate::devices::processes::{Ticket, World};
use crate::frontend::common::*;
use crate::runtime::device::Placed;
use crate::sharding::{Device, Sharding};

/// A call's place among those that the processes make together.
pub(super) struct Spread {
    /// This is `None` for a closure on the devices of one process, since no other process takes part in that call.
    ticket: Option<Ticket>,
    devices: Vec<Device>,
}

impl Spread {
    pub fn of(devices: &[Device], is_registered: bool) -> Result<Option<Self>> {
        if devices.is_empty() || !devices.iter().all(Device::is_in_world) {
            return Ok(None);
        }
        let is_shared = is_registered || !devices.iter().map(Device::process_index).all_equal();
        let ticket = is_shared.then(|| Ticket::take(0..World::joined().count)).transpose()?;
        Ok(Some(Self { ticket, devices: devices.into() }))
    }

    /// Runs `code` in the processes that hold shards, and gives it the first process's `saved` function, if there is
    /// one. Any other process gets results without data, with the `expected` specs or else those that the holders
    /// found.
    pub fn run<Out: Tree>(
        self,
        label: &str,
        saved: Option<&[u8]>,
        expected: Option<&Out>,
        code: impl FnOnce(Option<&[u8]>) -> Result<Out>,
    ) -> Result<Out> {
        let Self { ticket, devices } = self;
        let is_holder = devices.iter().any(Device::is_addressable);
        let unknown = || invalid!("{label} runs in other processes, so this one needs `specialize_results`");
        let without_shards = |found: Option<Vec<ArraySpec>>| match (expected, found) {
            (Some(expected), _) => {
                Ok(with_leaves(expected, Ok(specs(expected)?.iter().map(elsewhere).collect())))
            }
            (None, found) => {
                let (like, found) =
                    (Out::filled_with(&0.into()).ok_or_else(unknown)?, found.unwrap_or_default());
                require!(like.leaves().len() == found.len(), unknown());
                Ok(with_leaves(&like, Ok(found.iter().map(elsewhere).collect())))
            }
        };
        let Some(ticket) = ticket else { return if is_holder { code(None) } else { without_shards(None) } };
        let ids = devices.iter().map(Device::id).collect_vec();
        ticket.run(label, rustc_hash::FxBuildHasher.hash_one((label, ids)), |call| {
            let sent = saved.map(|own| call.share(0, || Ok(own.into()))).transpose()?;
            let results = is_holder.then(|| code(sent.as_deref())).transpose()?;
            if devices.iter().map(Device::process_index).unique().count() == World::joined().count {
                return results.ok_or_else(unknown);
            }
            let found = call.share(devices[0].process_index(), || {
                let own = specs(results.as_ref().ok_or_else(unknown)?)?;
                to_bytes(&own.into_iter().map(|spec| on_holder(spec, &devices[0])).collect_vec())
            })?;
            results.map_or_else(|| without_shards(Some(from_bytes(&found, devices[0].client())?)), Ok)
        })
    }
}

/// Other processes cannot name a device outside the world, so they see a result on such a device as on the holder's.
fn on_holder(spec: ArraySpec, holder: &Device) -> ArraySpec {
    if spec.sharding.is_in_world() { spec } else { ArraySpec { sharding: Sharding::from(holder), ..spec } }
}

fn elsewhere(spec: &ArraySpec) -> Array {
    if spec.sharding.devices().iter().any(Device::is_addressable) {
        return spec.placeholder();
    }
    Placed::new(spec.ty.clone(), spec.sharding.clone(), Ok(Vec::new())).into()
}
