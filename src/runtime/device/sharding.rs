//! Which device holds which part of an array.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use super::mesh::first_repeat;
use super::{Mesh, PartitionSpec};
use crate::common::*;
use crate::devices::Device;
use crate::ir::*;
use crate::tensor::{IndexDomain, overlap, whole};

/// Says which part of an array each of some devices holds. Made by [`Mesh::sharding`], from a [`Device`], or from a
/// [`CustomSharding`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sharding(Arc<Kind>);

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Single(Arc<[Device]>),
    Named(Mesh, PartitionSpec),
    Custom(Custom),
}

/// A user's sharding, which is equal only to itself.
struct Custom {
    rules: Box<dyn CustomSharding>,
    devices: Arc<[Device]>,
}

/// A sharding of the user's own. Compiled functions replicate an array that has one.
pub trait CustomSharding: Send + Sync + 'static {
    /// The sharding's name in error messages.
    fn name(&self) -> String;

    /// The devices, in the order of the other methods' answers.
    fn devices(&self) -> Vec<Device>;

    /// Each device's range on each axis. Any two devices must hold the same part or disjoint parts, and together the
    /// whole array.
    fn indices(&self, _shape: &[usize]) -> Option<Vec<Vec<Range<usize>>>> {
        None
    }

    /// Each device's number among those that hold the same part.
    fn replica_ids(&self, _shape: &[usize]) -> Option<Vec<usize>> {
        None
    }
}

impl Sharding {
    pub(crate) fn named(mesh: Mesh, spec: PartitionSpec) -> Self {
        Self(Kind::Named(mesh, spec).into())
    }

    /// Wraps a user's sharding, which must have devices and repeat none.
    pub fn custom(rules: impl CustomSharding) -> Result<Self> {
        let devices: Arc<[Device]> = rules.devices().into();
        if devices.is_empty() || first_repeat(&devices).is_some() {
            return Err(invalid!("{} needs distinct devices, not {devices:?}", rules.name()));
        }
        Ok(Self(Kind::Custom(Custom { rules: Box::new(rules), devices }).into()))
    }

    /// Its devices, in order.
    pub fn devices(&self) -> &[Device] {
        self.device_list()
    }

    pub(crate) fn device_list(&self) -> &Arc<[Device]> {
        match &*self.0 {
            Kind::Single(devices) | Kind::Custom(Custom { devices, .. }) => devices,
            Kind::Named(mesh, _) => mesh.device_list(),
        }
    }

    /// The mesh and spec of a sharding that was made from them.
    pub fn as_named(&self) -> Option<(&Mesh, &PartitionSpec)> {
        if let Kind::Named(mesh, spec) = &*self.0 { Some((mesh, spec)) } else { None }
    }

    /// The device of a sharding that was made from one.
    pub fn as_device(&self) -> Option<&Device> {
        if let Kind::Single(devices) = &*self.0 { devices.first() } else { None }
    }

    /// Whether all its devices belong to this process.
    pub fn is_fully_addressable(&self) -> bool {
        self.devices().iter().all(Device::is_addressable)
    }

    /// Whether its devices belong to the processes that `mpirun` has started.
    pub(crate) fn is_in_world(&self) -> bool {
        self.devices().iter().all(Device::is_in_world)
    }

    /// Whether every device holds all of any array.
    pub fn is_fully_replicated(&self) -> bool {
        let is_whole = |resolved: TensorSharding| resolved.axes().all(|axis| resolved.mesh.axes[axis].1 == 1);
        self.as_named().map_or(self.devices().len() == 1, |(mesh, spec)| {
            mesh.resolve(spec, spec.entries().len()).is_ok_and(is_whole)
        })
    }

    /// Whether both give the same devices, in order, the same parts of arrays with `rank` axes.
    pub fn is_equivalent_to(&self, other: &Self, rank: usize) -> bool {
        // Every mesh axis divides the number of devices, so both shardings can split this shape.
        let shape = vec![self.devices().len(); rank];
        let same_parts =
            || self.indices(&shape).is_ok_and(|own| other.indices(&shape).is_ok_and(|it| it == own));
        self == other || (self.devices() == other.devices() && same_parts())
    }

    /// The shape of the first device's part of an array of `shape`.
    pub fn shard_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        Ok(self.indices(shape)?[0].iter().map(Range::len).collect())
    }

    /// For each device, its range on each axis of an array of `shape`.
    pub fn indices(&self, shape: &[usize]) -> Result<Vec<Vec<Range<usize>>>> {
        match &*self.0 {
            Kind::Single(_) => Ok(vec![whole(shape)]),
            Kind::Named(mesh, spec) => {
                let resolved = mesh.resolve(spec, shape.len())?;
                let shard = resolved.shard_shape(shape).map_err(|why| invalid!("{why}, under {spec:?}"))?;
                Ok((0..mesh.devices().len()).map(|position| resolved.block(&shard, position)).collect())
            }
            Kind::Custom(Custom { rules, devices }) => {
                let blocks = rules.indices(shape).ok_or_else(|| self.lacks("index map"))?;
                if blocks.len() == devices.len() && tile(&blocks, shape) {
                    return Ok(blocks);
                }
                Err(invalid!(
                    "{self:?} must tile {shape:?} with one part for each device, but gives {blocks:?}"
                ))
            }
        }
    }

    /// For each device, how many before it hold the same part of an array of `shape`.
    pub fn replica_ids(&self, shape: &[usize]) -> Result<Vec<usize>> {
        if let Kind::Custom(Custom { rules, devices }) = &*self.0 {
            let ids = rules.replica_ids(shape).filter(|ids| ids.len() == devices.len());
            return ids.ok_or_else(|| self.lacks("replica ids"));
        }
        let blocks = self.indices(shape)?;
        let earlier_copies = |own| blocks[..own].iter().filter(|it| **it == blocks[own]).count();
        Ok((0..blocks.len()).map(earlier_copies).collect())
    }

    /// The parts that this process holds, in the order of their devices.
    pub(crate) fn local_blocks(&self, shape: &[usize]) -> Result<Vec<IndexDomain>> {
        let blocks = self.indices(shape)?.into_iter().zip(self.devices());
        Ok(blocks.filter(|(_, device)| device.is_addressable()).map(|(block, _)| block).collect())
    }

    pub(crate) fn is_custom(&self) -> bool {
        matches!(*self.0, Kind::Custom(_))
    }

    pub(crate) fn has_indices(&self, shape: &[usize]) -> bool {
        !matches!(&*self.0, Kind::Custom(custom) if custom.rules.indices(shape).is_none())
    }

    fn lacks(&self, what: &str) -> Error {
        invalid!("the sharding {self:?} has no {what}")
    }
}

/// Whether the distinct blocks hold each element of an array exactly once.
pub(crate) fn tile(blocks: &[IndexDomain], shape: &[usize]) -> bool {
    let is_inside = |block: &IndexDomain| {
        block.len() == shape.len()
            && block.iter().zip(shape).all(|(at, &extent)| at.start <= at.end && at.end <= extent)
    };
    let volume = |block: &IndexDomain| block.iter().map(Range::len).fold(1, usize::saturating_mul);
    let distinct = blocks.iter().unique().collect_vec();
    distinct.iter().all(|block| is_inside(block))
        && distinct.iter().tuple_combinations().all(|(first, second)| overlap(first, second).is_none())
        && distinct.into_iter().map(volume).fold(0, usize::saturating_add) == volume(&whole(shape))
}

/// All of an array on one device.
impl From<&Device> for Sharding {
    fn from(device: &Device) -> Self {
        Self(Kind::Single([device.clone()].into()).into())
    }
}

impl fmt::Debug for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Single(devices) => devices[0].fmt(f),
            Kind::Named(mesh, spec) => write!(f, "{spec:?} over {mesh:?}"),
            Kind::Custom(custom) => {
                write!(f, "{} on {:?}", custom.rules.name().escape_debug(), custom.devices)
            }
        }
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
