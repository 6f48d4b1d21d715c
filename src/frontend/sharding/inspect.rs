//! Looking at an array's shards, waiting for them, and freeing them.

use std::ops::Range;

use super::Sharding;
use crate::devices::Device;
use crate::frontend::callback::forget_failure;
use crate::frontend::common::*;
use crate::runtime::device::Placed;
use crate::tensor::IndexDomain;

/// One device's part of an array.
#[derive(Clone)]
pub struct Shard {
    device: Device,
    index: Result<IndexDomain>,
    replica_id: Result<usize>,
    data: Option<Array>,
}

impl Shard {
    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its range on each axis of the array, unless a custom sharding does not say.
    pub fn index(&self) -> Result<&[Range<usize>]> {
        self.index.as_deref().map_err(Clone::clone)
    }

    /// How many earlier devices hold the same part, unless a custom sharding does not say.
    pub fn replica_id(&self) -> Result<usize> {
        self.replica_id.clone()
    }

    /// Its values, as an array on that device, or `None` if the device is not addressable.
    pub fn data(&self) -> Option<&Array> {
        self.data.as_ref()
    }
}

impl fmt::Debug for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shard(device={}", self.device)?;
        if let (Ok(index), Ok(replica_id)) = (&self.index, &self.replica_id) {
            write!(f, ", index={index:?}, replica_id={replica_id}")?;
        }
        write!(f, ", data={})", self.data.as_ref().map_or("None".into(), Array::to_string))
    }
}

impl Array {
    fn as_placed(&self) -> Option<&Placed> {
        self.as_storage()?.as_placed()
    }

    /// How it is split over devices. A traced array does not know.
    #[track_caller]
    pub fn sharding(&self) -> Result<Sharding> {
        Ok(self.placed()?.sharding.clone())
    }

    /// Whether it was put where it is. An uncommitted array follows the committed ones that it is combined with.
    pub fn is_committed(&self) -> bool {
        self.commitment().is_some()
    }

    /// Whether all its shards belong to this process.
    pub fn is_fully_addressable(&self) -> bool {
        self.as_placed().is_none_or(|placed| placed.sharding.is_fully_addressable())
    }

    /// A shard for each device, in order. Nothing is copied.
    #[track_caller]
    pub fn global_shards(&self) -> Result<Vec<Shard>> {
        let placed = self.placed()?;
        let (sharding, mut buffers) = (&placed.sharding, placed.buffers()?.into_iter());
        let (indices, ids) = (sharding.indices(&placed.ty.shape), sharding.replica_ids(&placed.ty.shape));
        let shard = |(position, device): (usize, &Device)| Shard {
            device: device.clone(),
            index: indices.as_ref().map(|all| all[position].clone()).map_err(Clone::clone),
            replica_id: ids.as_ref().map(|all| all[position]).map_err(Clone::clone),
            data: device.is_addressable().then(|| buffers.next()).flatten().map(|buffer| {
                let piece = Placed::new(buffer.ty().clone(), device.into(), Ok(vec![buffer]));
                piece.committed_if(placed.committed).into()
            }),
        };
        Ok(sharding.devices().iter().enumerate().map(shard).collect())
    }

    /// The [shards](Self::global_shards) that have data.
    #[track_caller]
    pub fn addressable_shards(&self) -> Result<Vec<Shard>> {
        Ok(self.global_shards()?.into_iter().filter(|shard| shard.data.is_some()).collect())
    }

    /// Whether the computation behind it has ended. This never blocks.
    pub fn is_ready(&self) -> bool {
        self.as_placed().is_none_or(Placed::is_ready)
    }

    /// Waits for every shard, and gives the array or the error of the computation behind it.
    #[track_caller]
    pub fn block_until_ready(&self) -> Result<&Self> {
        self.placed()?.wait().map(|()| self).map_err(forget_failure)
    }

    /// The whole value as an uncommitted array in host memory, converted if a dtype is given. It is assembled from one replica of
    /// each shard, once: a second read transfers nothing.
    #[track_caller]
    pub fn to_host(&self, dtype: impl Into<Option<DType>>) -> Result<Array> {
        let whole = Array::from_tensor(self.tensor()?.clone());
        dtype.into().map_or(whole.clone(), |dtype| untraced(|| whole.astype(dtype))).check().cloned()
    }

    /// Starts assembling the whole value on another thread, so that a later read need not.
    #[track_caller]
    pub fn copy_to_host_async(&self) -> Result<()> {
        let placed = self.placed()?;
        if placed.is_ready() && placed.plugin_buffers()?.is_none() && placed.buffers()?.len() == 1 {
            return placed.host().map(drop);
        } else if !placed.is_on_host() {
            // If no thread can be started, the later read does the work.
            drop(std::thread::Builder::new().spawn(move || drop(placed.host())));
        }
        Ok(())
    }

    /// Lets go of the data, and keeps the shape, dtype and sharding.
    ///
    /// As in JAX, an array that is on devices is deleted in all its clones, and its buffers are freed once no call is using
    /// them. What a clone has already read to the host stays valid. The clones of an array in host memory keep their data.
    pub fn delete(&mut self) {
        if let Ok(placed) = self.placed() {
            placed.delete();
            // A new handle does not hold the copy that reading has left on the host.
            *self = placed.snapshot().into();
        }
    }

    /// Whether it has been [deleted](Self::delete).
    pub fn is_deleted(&self) -> bool {
        self.as_placed().is_some_and(Placed::is_deleted)
    }
}
