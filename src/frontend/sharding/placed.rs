//! The storage of an array that has been given a place: one buffer for each addressable device.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::Sharding;
use super::layout::tile;
use crate::frontend::array::Repr;
use crate::frontend::trace::invalid;
use crate::ir::{Block, Device, Tensor, TensorType};
use crate::runtime::devices::{assemble, whole};
use crate::{Array, Result};

/// Smaller arrays are copied before a second thread would have woken.
const PARALLEL_FROM_BYTES: usize = 1 << 20;

pub(in crate::frontend) struct Placed {
    pub ty: TensorType,
    pub sharding: Sharding,
    pub committed: bool,
    pub deleted: bool,
    /// Unset until the computation behind them has ended.
    pub buffers: OnceLock<Result<Vec<Tensor>>>,
    pub(super) host: OnceLock<Result<Tensor>>,
}

impl Placed {
    pub fn pending(ty: TensorType, sharding: Sharding) -> Self {
        Self {
            ty,
            sharding,
            committed: true,
            deleted: false,
            buffers: OnceLock::new(),
            host: OnceLock::new(),
        }
    }

    pub fn new(ty: TensorType, sharding: Sharding, buffers: Result<Vec<Tensor>>) -> Self {
        Self { buffers: buffers.into(), ..Self::pending(ty, sharding) }
    }

    /// Waits for the buffers.
    pub fn buffers(&self) -> Result<&[Tensor]> {
        self.buffers.wait().as_deref().map_err(Clone::clone)
    }

    /// The whole value, which is assembled once.
    pub fn host(&self) -> Result<&Tensor> {
        self.host.get_or_init(|| self.gather()).as_ref().map_err(Clone::clone)
    }

    pub fn gather(&self) -> Result<Tensor> {
        assemble(self.ty.dtype, &whole(&self.ty.shape), &self.sources()?)
    }

    /// The buffers under another sharding. Each distinct part is made once, from the shards that overlap it.
    pub fn buffers_for(&self, sharding: &Sharding) -> Result<Vec<Tensor>> {
        if self.sharding == *sharding {
            return self.buffers().map(<[Tensor]>::to_vec);
        }
        let blocks = sharding.local_blocks(&self.ty.shape)?;
        if !self.sharding.is_fully_addressable() {
            let is_same = self.sharding.is_equivalent_to(sharding, self.ty.rank());
            return if is_same {
                self.buffers().map(<[Tensor]>::to_vec)
            } else {
                Err(self.spans_processes())
            };
        }
        let (sources, firsts) = (self.sources()?, first_equals(&blocks));
        let make = |own: usize| {
            (firsts[own] == own).then(|| assemble(self.ty.dtype, &blocks[own], &sources)).transpose()
        };
        let made: Vec<Option<Tensor>> = if self.ty.bytes() < PARALLEL_FROM_BYTES {
            (0..blocks.len()).map(make).collect::<Result<_>>()?
        } else {
            (0..blocks.len()).into_par_iter().map(make).collect::<Result<_>>()?
        };
        Ok(firsts.into_iter().filter_map(|first| made[first].clone()).collect())
    }

    /// One shard for each part of the array: the local one with the lowest replica id.
    fn sources(&self) -> Result<Vec<(Block, Tensor)>> {
        let (buffers, blocks) = (self.buffers()?, self.sharding.local_blocks(&self.ty.shape)?);
        if !self.sharding.is_fully_addressable() && (blocks.is_empty() || !tile(&blocks, &self.ty.shape)) {
            return Err(self.spans_processes());
        }
        let mut order: Vec<usize> = (0..blocks.len()).collect();
        if let Ok(ids) = self.sharding.replica_ids(&self.ty.shape) {
            let ids =
                ids.into_iter().zip(self.sharding.devices()).filter(|(_, device)| device.is_addressable());
            let ids: Vec<usize> = ids.map(|(id, _)| id).collect();
            order.sort_by_key(|&own| ids[own]);
        }
        let mut sources: Vec<(Block, Tensor)> = Vec::new();
        for own in order {
            if sources.iter().all(|source| source.0 != blocks[own]) {
                sources.push((blocks[own].clone(), buffers[own].clone()));
            }
        }
        Ok(sources)
    }

    /// Fails if it cannot be an operand. This does not wait.
    pub fn check_usable(&self) -> Result<()> {
        match self.buffers.get() {
            Some(Err(error)) => Err(error.clone()),
            _ if !self.sharding.is_fully_addressable() => Err(self.spans_processes()),
            _ => Ok(()),
        }
    }

    fn spans_processes(&self) -> crate::Error {
        invalid(format!(
            "the {} with the sharding {:?} spans devices that this process cannot address; gather it first",
            self.ty, self.sharding
        ))
    }
}

/// For each block, the position of the first that equals it.
pub(super) fn first_equals(blocks: &[Block]) -> Vec<usize> {
    (0..blocks.len())
        .map(|own| blocks[..own].iter().position(|other| *other == blocks[own]).unwrap_or(own))
        .collect()
}

impl From<Placed> for Array {
    fn from(placed: Placed) -> Self {
        Repr::Placed(placed.into()).into()
    }
}

impl Array {
    /// Its storage. An array that was never placed is uncommitted, on the default device.
    #[track_caller]
    pub(in crate::frontend) fn placed(&self) -> Result<Arc<Placed>> {
        if let Repr::Placed(placed) = &self.repr {
            return Ok(placed.clone());
        }
        let tensor = self.tensor()?;
        let placed = Placed::new(tensor.ty().clone(), (&Device::default()).into(), Ok(vec![tensor.clone()]));
        if let Some(sharding) = self.commitment() {
            // It comes from a plugin's devices.
            return Ok(
                Placed::new(tensor.ty().clone(), sharding.clone(), placed.buffers_for(sharding)).into()
            );
        }
        Ok(Placed { committed: false, ..placed }.into())
    }

    /// The sharding that it is committed to.
    pub(in crate::frontend) fn commitment(&self) -> Option<&Sharding> {
        match &self.repr {
            Repr::Placed(placed) if placed.committed => Some(&placed.sharding),
            Repr::Resident(resident) => resident.sharding.as_ref(),
            _ => None,
        }
    }
}
