//! Finds the CPU device next to each of some devices.

use std::hash::Hash;
use std::sync::LazyLock;

use crate::common::*;
use crate::devices::Topology;
use crate::sharding::{Device, Mesh};

const MOST_REMEMBERED: usize = 1024;

/// A cache of look-ups. Equal devices may have different neighbours in different clients, so the key includes the
/// clients.
type Memo<K, V> = LazyLock<Mutex<FxHashMap<(K, Vec<Topology>), V>>>;

fn remembered<K: Eq + Hash, V: Clone>(
    memo: &Memo<K, V>,
    key: K,
    devices: &[Device],
    find: impl FnOnce() -> Result<V>,
) -> Result<V> {
    let mut clients: Vec<Topology> = devices.iter().map(|device| device.client().clone()).collect();
    clients.dedup();
    let (mut memo, key) = (memo.lock(), (key, clients));
    if let Some(known) = memo.get(&key) {
        return Ok(known.clone());
    } else if memo.len() == MOST_REMEMBERED {
        memo.clear();
    }
    Ok(memo.entry(key).or_insert(find()?).clone())
}

/// For each device, in order, the CPU device of its client that has the same colocation id. A CPU device maps to
/// itself.
///
/// In a client without colocation ids, the i-th device of a kind gets the i-th addressable CPU device; in one without
/// CPU devices, the i-th of [`Client::cpu`](crate::sharding::Client::cpu).
pub fn colocated_cpu_devices(devices: &[Device]) -> Result<Arc<[Device]>> {
    static MEMO: Memo<Vec<Device>, Arc<[Device]>> = LazyLock::new(Mutex::default);
    remembered(&MEMO, devices.to_vec(), devices, || devices.iter().map(cpu_next_to).collect())
}

/// The mesh with the same axes, on its [`colocated_cpu_devices`].
pub fn colocated_cpu_mesh(mesh: &Mesh) -> Result<Mesh> {
    static MEMO: Memo<Mesh, Mesh> = LazyLock::new(Mutex::default);
    remembered(&MEMO, mesh.clone(), mesh.devices(), || {
        Mesh::new(&colocated_cpu_devices(mesh.devices())?, mesh.shape(), &mesh.axis_names())?
            .with_axis_types(mesh.axis_types())
    })
}

fn cpu_next_to(device: &Device) -> Result<Device> {
    let all = device.client().devices();
    let mut cpus: Vec<Device> = all.iter().filter(|other| other.kind() == "cpu").cloned().collect();
    if cpus.contains(device) {
        return Ok(device.clone());
    } else if cpus.is_empty() || all.iter().all(|other| other.colocation_id().is_none()) {
        let place = all[..device.id()].iter().filter(|other| other.kind() == device.kind()).count();
        cpus = if cpus.is_empty() { Topology::cpu(all.len()).devices() } else { cpus };
        cpus.retain(Device::is_addressable);
        let too_few = || invalid!("there are too few CPU devices for {device}: {cpus:?}");
        return cpus.get(place).cloned().ok_or_else(too_few);
    }
    cpus.retain(|cpu| cpu.colocation_id().is_some() && cpu.colocation_id() == device.colocation_id());
    match &cpus[..] {
        [only] => Ok(only.clone()),
        [] => Err(invalid!("no CPU device is colocated with {device}")),
        _ => Err(invalid!("several CPU devices are colocated with {device}: {cpus:?}")),
    }
}
