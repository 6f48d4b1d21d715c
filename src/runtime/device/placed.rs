//! The buffers of an array that is on devices.

use std::sync::OnceLock;

use super::sharding::tile;
use super::{Sharding, Storage, transfer};
use crate::common::*;
use crate::devices::Device;
use crate::runtime::pjrt;
use crate::runtime::queue::Eventual;
use crate::tensor::{IndexDomain, assemble, whole};
use tracelo_runtime::system::threads;

/// An array smaller than this is copied in less time than waking a second thread takes.
const PARALLEL_FROM_BYTES: usize = 1 << 20;

/// What the clones of one array share.
pub(crate) struct Placed {
    pub ty: TensorType,
    pub sharding: Sharding,
    pub committed: bool,
    /// The buffers, or `None` once the array has been deleted. A queued call holds them by a
    /// [snapshot](Self::snapshot).
    contents: Mutex<Option<Eventual<Contents>>>,
    /// The whole value on the host. Users borrow it, so it stays until the last clone is gone.
    host: OnceLock<Result<Tensor>>,
}

#[derive(Clone)]
pub(crate) enum Contents {
    /// One buffer for each addressable device.
    Host(Vec<Tensor>),
    Plugin(Arc<pjrt::Buffers>),
}

impl Placed {
    fn with(ty: TensorType, sharding: Sharding, contents: Option<Eventual<Contents>>) -> Self {
        Self { ty, sharding, committed: true, contents: contents.into(), host: OnceLock::new() }
    }

    pub fn new(ty: TensorType, sharding: Sharding, buffers: Result<Vec<Tensor>>) -> Self {
        Self::with(
            ty,
            sharding,
            Some(buffers.map(Contents::Host).map_or_else(Eventual::failed, Eventual::ready)),
        )
    }

    /// Makes an array that may not be ready. Without a sharding it is uncommitted.
    pub fn eventual(ty: TensorType, sharding: Option<&Sharding>, contents: Eventual<Contents>) -> Self {
        let own = sharding.cloned().unwrap_or_else(|| (&Device::default()).into());
        Self::with(ty, own, Some(contents)).committed_if(sharding.is_some())
    }

    /// Wraps buffers on a plugin's devices. Without a sharding the array is uncommitted.
    pub fn on_plugin(buffers: Arc<pjrt::Buffers>, sharding: Option<&Sharding>) -> Storage {
        let (ty, contents) = (buffers.ty().clone(), Eventual::ready(Contents::Plugin(buffers)));
        Storage::Placed(Self::eventual(ty, sharding, contents).into())
    }

    pub fn committed_if(self, committed: bool) -> Self {
        Self { committed, ..self }
    }

    /// Returns the same array, which deleting this one does not reach.
    pub fn snapshot(&self) -> Self {
        Self::with(self.ty.clone(), self.sharding.clone(), self.contents.lock().clone())
            .committed_if(self.committed)
    }

    /// Lets go of the buffers, for every clone of the array.
    pub fn delete(&self) {
        // The buffers are freed after the lock is released.
        let contents = self.contents.lock().take();
        drop(contents);
    }

    pub fn is_deleted(&self) -> bool {
        self.contents.lock().is_none()
    }

    pub fn is_ready(&self) -> bool {
        self.contents.lock().as_ref().is_none_or(|contents| contents.event().has_happened())
    }

    fn held(&self) -> Result<Eventual<Contents>> {
        let deleted = || invalid!("the {} with the sharding {:?} has been deleted", self.ty, self.sharding);
        self.contents.lock().clone().ok_or_else(deleted)
    }

    /// Waits for the buffers.
    pub fn contents(&self) -> Result<Contents> {
        self.held()?.wait().cloned()
    }

    pub fn wait(&self) -> Result<()> {
        self.held()?.wait().map(drop)
    }

    /// Fails, without waiting, if it cannot be an operand.
    pub fn check_usable(&self) -> Result<()> {
        match self.held()?.event().outcome() {
            Some(Err(error)) => Err(error),
            _ if self.sharding.is_fully_addressable() || self.sharding.is_in_world() => Ok(()),
            _ => Err(self.spans_processes()),
        }
    }

    /// Waits for its buffers on a plugin's devices, if it is there.
    pub fn plugin_buffers(&self) -> Result<Option<Arc<pjrt::Buffers>>> {
        Ok(if let Contents::Plugin(buffers) = self.contents()? { Some(buffers) } else { None })
    }

    /// Waits for the buffer of each addressable device.
    pub fn buffers(&self) -> Result<Vec<Tensor>> {
        match self.contents()? {
            Contents::Host(buffers) => Ok(buffers),
            Contents::Plugin(_) => {
                Storage::Host(self.host()?.clone()).into_placed().buffers_for(&self.sharding)
            }
        }
    }

    pub fn is_on_host(&self) -> bool {
        self.host.get().is_some()
    }

    /// The whole value, which is assembled once.
    pub fn host(&self) -> Result<&Tensor> {
        // A wait that is cancelled must not be remembered as the array's own failure.
        self.wait()?;
        let fetch = || self.plugin_buffers()?.map_or_else(|| self.gather(), |buffers| buffers.download());
        self.host.get_or_init(fetch).as_ref().map_err(Clone::clone)
    }

    pub fn gather(&self) -> Result<Tensor> {
        if self.plugin_buffers()?.is_some() {
            return self.host().cloned();
        }
        assemble(self.ty.dtype, &whole(&self.ty.shape), &self.covering_sources()?)
    }

    /// Returns the buffers under another sharding. Each distinct part is made once, from the shards that overlap it.
    pub fn buffers_for(&self, sharding: &Sharding) -> Result<Vec<Tensor>> {
        let is_spread = !self.sharding.is_fully_addressable();
        if self.sharding == *sharding
            || (is_spread && self.sharding.is_equivalent_to(sharding, self.ty.rank()))
        {
            return self.buffers();
        }
        let blocks = sharding.local_blocks(&self.ty.shape)?;
        let sources = if self.sharding.is_in_world() && sharding.is_in_world() {
            let holders = sharding.devices().iter().map(Device::process_index);
            transfer::fetch(self, holders.zip(sharding.indices(&self.ty.shape)?).collect())?
        } else {
            require!(!is_spread || self.sharding.is_in_world(), self.spans_processes());
            self.covering_sources()?
        };
        let firsts = first_equals(&blocks);
        let make = |own: usize| {
            (firsts[own] == own).then(|| assemble(self.ty.dtype, &blocks[own], &sources)).transpose()
        };
        let made: Vec<Option<Tensor>> = if self.ty.bytes() < PARALLEL_FROM_BYTES {
            (0..blocks.len()).map(make).collect::<Result<_>>()?
        } else {
            threads::try_map(0..blocks.len(), make)?
        };
        Ok(firsts.into_iter().filter_map(|first| made[first].clone()).collect())
    }

    fn covering_sources(&self) -> Result<Vec<(IndexDomain, Tensor)>> {
        let sources = self.sources()?;
        if !self.sharding.is_fully_addressable() {
            let blocks = sources.iter().map(|source| source.0.clone()).collect_vec();
            require!(!blocks.is_empty() && tile(&blocks, &self.ty.shape), self.spans_processes());
        }
        Ok(sources)
    }

    /// One shard for each part that this process holds: the one with the lowest replica id.
    pub(super) fn sources(&self) -> Result<Vec<(IndexDomain, Tensor)>> {
        let (buffers, blocks) = (self.buffers()?, self.sharding.local_blocks(&self.ty.shape)?);
        let mut order: Vec<usize> = (0..blocks.len()).collect();
        if let Ok(ids) = self.sharding.replica_ids(&self.ty.shape) {
            let ids =
                ids.into_iter().zip(self.sharding.devices()).filter(|(_, device)| device.is_addressable());
            let ids: Vec<usize> = ids.map(|(id, _)| id).collect();
            order.sort_by_key(|&own| ids[own]);
        }
        let distinct = order.into_iter().unique_by(|&own| &blocks[own]);
        Ok(distinct.map(|own| (blocks[own].clone(), buffers[own].clone())).collect())
    }

    fn spans_processes(&self) -> Error {
        invalid!(
            "the {} with the sharding {:?} spans devices that this process cannot address; gather it first, with \
             `process_allgather`",
            self.ty,
            self.sharding
        )
    }
}

/// For each block, the position of the first that equals it.
pub(crate) fn first_equals(blocks: &[IndexDomain]) -> Vec<usize> {
    let first = |own| blocks[..own].iter().position(|other| *other == blocks[own]).unwrap_or(own);
    (0..blocks.len()).map(first).collect()
}
