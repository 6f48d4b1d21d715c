//! Devices, as plain descriptions. During a call, the runtime gives each device that takes part a thread.

use crate::common::*;
use crate::devices::processes::World;
use std::hash::{Hash, Hasher};

/// A topology: a list of devices, numbered from 0, as this process sees them.
///
/// ```
/// let devices = tracelo::sharding::Client::cpu(4).devices();
/// assert_eq!(devices[3].to_string(), "cpu:3");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topology(Arc<[DeviceDescription]>);

/// One entry of a [topology](Topology). Devices of every kind compute on this machine's cores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceDescription {
    kind: Arc<str>,
    process_index: usize,
    colocation_id: Option<usize>,
    /// For a device that an MPI world shares out, the rank of this process.
    viewer: Option<usize>,
}

/// A place for shards. Devices with the same id and description are equal, whichever client lists them.
#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub struct Device {
    topology: Topology,
    id: usize,
}

impl Topology {
    /// `count` CPU devices in this process, which may be more than there are cores.
    pub fn cpu(count: usize) -> Self {
        Self::with_topology(vec![DeviceDescription::new("cpu"); count])
    }

    /// `count` CPU devices, shared equally and in order among the processes that `mpirun` has started, all of which must ask
    /// for the same. In a process on its own, it is [`cpu`](Self::cpu).
    pub fn world(count: usize) -> Result<Self> {
        let Some(world) = World::get()?.filter(|world| world.count > 1) else { return Ok(Self::cpu(count)) };
        require!(
            count.is_multiple_of(world.count),
            invalid!("{} processes cannot share {count} devices equally", world.count)
        );
        let cpu = DeviceDescription { viewer: Some(world.rank), ..DeviceDescription::new("cpu") };
        Ok(Self::with_topology((0..count).map(|id| cpu.clone().in_process(id / (count / world.count)))))
    }

    /// A client with these devices.
    pub fn with_topology(devices: impl IntoIterator<Item = DeviceDescription>) -> Self {
        Self(devices.into_iter().collect())
    }

    /// Every device, by id.
    pub fn devices(&self) -> Vec<Device> {
        (0..self.0.len()).map(|id| Device { topology: self.clone(), id }).collect()
    }

    /// The devices of this process.
    pub fn addressable_devices(&self) -> Vec<Device> {
        self.devices().into_iter().filter(Device::is_addressable).collect()
    }
}

impl DeviceDescription {
    /// A device of this process. The kind of CPU devices is `"cpu"`.
    pub fn new(kind: &str) -> Self {
        Self { kind: kind.into(), process_index: 0, colocation_id: None, viewer: None }
    }

    /// Gives the device to a process. Only those of process 0 are addressable.
    #[must_use]
    pub fn in_process(self, process_index: usize) -> Self {
        Self { process_index, ..self }
    }

    /// Marks the device as colocated with the others that have this id.
    #[must_use]
    pub fn colocated_at(self, colocation_id: usize) -> Self {
        Self { colocation_id: Some(colocation_id), ..self }
    }
}

impl Device {
    /// The device's position in its client.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The client that lists the device.
    pub fn client(&self) -> &Topology {
        &self.topology
    }

    /// What sort of device it is, such as `"cpu"`.
    pub fn kind(&self) -> &str {
        &self.description().kind
    }

    /// The index of the process that the device belongs to.
    pub fn process_index(&self) -> usize {
        self.description().process_index
    }

    /// The id that the device shares with those colocated with it.
    pub fn colocation_id(&self) -> Option<usize> {
        self.description().colocation_id
    }

    /// Whether this process can read and write the device's memory.
    pub fn is_addressable(&self) -> bool {
        self.process_index() == self.description().viewer.unwrap_or(0)
    }

    pub(crate) fn is_in_world(&self) -> bool {
        self.description().viewer.is_some()
    }

    fn description(&self) -> &DeviceDescription {
        &self.topology.0[self.id]
    }
}

/// The first CPU device, where arrays are until they are put elsewhere.
impl Default for Device {
    fn default() -> Self {
        Self { topology: Topology::cpu(1), id: 0 }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.description() == other.description()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id, self.description()).hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind().escape_debug(), self.id)
    }
}
