//! Colocated functions and their state as bytes. Code is a registered name, a device is its id, and each mesh and
//! sharding is stored once, in tables to which the value refers.

use std::any::Any;
use std::cell::RefCell;

use serde::de::{DeserializeOwned, Error as _};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::function::{Code, Portable};
use super::{ArraySpec, Colocated};
use crate::channels::Registry;
use crate::channels::cbor::{decode, encode};
use crate::common::*;
use crate::devices::Topology;
use crate::host::{HostResult, Payload};
use crate::sharding::{AxisType, Device, Mesh, PartitionSpec, Sharding};

const VERSION: u32 = 1;

static FUNCTIONS: Registry<Box<dyn Any>> = Registry::new("colocated function");

#[derive(Default, Serialize, Deserialize)]
struct Tables {
    meshes: Vec<SavedMesh>,
    shardings: Vec<SavedSharding>,
}

/// Device ids, shape, axis names and axis types.
type SavedMesh = (Vec<usize>, Vec<usize>, Vec<String>, Vec<AxisType>);

#[derive(PartialEq, Serialize, Deserialize)]
enum SavedSharding {
    Device(usize),
    Named(usize, PartitionSpec),
}

/// The state of the current encoding or decoding. It is thread-local, since serde has no other way to pass it down.
#[derive(Default)]
struct Context {
    tables: Tables,
    devices: Vec<Device>,
}

thread_local! {
    static CONTEXT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

fn within<T>(context: Context, code: impl FnOnce() -> Result<T>) -> Result<(T, Tables)> {
    let _restore = scopeguard::guard(CONTEXT.replace(Some(context)), |outer| CONTEXT.set(outer));
    Ok((code()?, CONTEXT.take().unwrap_or_default().tables))
}

fn save(write: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let (value, tables) = within(Context::default(), write)?;
    Ok([&VERSION.to_le_bytes()[..], &encode(&(tables, value))?].concat())
}

fn load<T>(bytes: &[u8], client: &Topology, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let rest = bytes.strip_prefix(&VERSION.to_le_bytes());
    let rest = rest.ok_or_else(|| invalid!("the bytes are not colocated state of version {VERSION}"))?;
    let (tables, value): (Tables, Vec<u8>) = decode("the colocated state", rest)?;
    Ok(within(Context { tables, devices: client.devices() }, || read(&value))?.0)
}

/// Encodes a value that may hold CPU [`Device`]s, [`Mesh`]es, [`Sharding`]s and [`ArraySpec`]s.
pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    save(|| encode(value))
}

/// Decodes what [`to_bytes`] has written, with the devices of `client`.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8], client: &Topology) -> Result<T> {
    load(bytes, client, |value| decode("the colocated state", value))
}

/// Gives code a name, by which [`Colocated::registered`] and [`Colocated::from_bytes`] find it.
pub fn register_colocated<State: DeserializeOwned + Send + Sync + 'static, In: 'static, Out: 'static>(
    name: &str,
    code: impl Fn(&State, In) -> HostResult<Out> + Send + Sync + 'static,
) -> Result<()> {
    let code = Arc::new(code);
    FUNCTIONS.register(name, move |state: State| {
        let code = code.clone();
        Ok(Box::<Code<In, Out>>::new(Arc::new(move |argument| code(&state, argument))))
    })
}

impl<In: 'static, Out: 'static> Colocated<In, Out> {
    /// The function that was [registered](register_colocated) as `name`, with a copy of `state`. Unlike a closure, it can
    /// be saved.
    #[track_caller]
    pub fn registered(name: &str, state: &impl Serialize, client: &Topology) -> Result<Self> {
        Self::from_bytes(&registered(name, state)?, client)
    }

    /// Saves a registered function as its name and its state.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let message =
            || invalid!("{self:?} cannot be saved: only a registered function can, before it is specialized");
        self.saved.clone().ok_or_else(message)
    }

    /// The function that [`to_bytes`](Self::to_bytes) has saved, with the devices of `client`.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], client: &Topology) -> Result<Self> {
        let (code, name) = restore::<Code<In, Out>>(&FUNCTIONS, bytes, client)?;
        let (mut function, client) = (Self::wrap(&name, code), client.clone());
        let restore = Box::new(move |bytes: &[u8]| Ok(restore(&FUNCTIONS, bytes, &client)?.0));
        function.portable = Some(Arc::new(Portable { bytes: bytes.into(), restore }));
        function.saved = Some(bytes.into());
        Ok(function)
    }
}

pub(super) fn registered(name: &str, state: &impl Serialize) -> Result<Vec<u8>> {
    save(|| encode(&Payload::new(name, state)?))
}

/// Decodes the bytes that [`registered`] wrote, and returns what the registry makes of them, with the registered name.
pub(super) fn restore<T: 'static>(
    registry: &Registry<Box<dyn Any>>,
    bytes: &[u8],
    client: &Topology,
) -> Result<(T, String)> {
    load(bytes, client, |value| {
        let payload: Payload = decode("the colocated function", value)?;
        let misfit = |_| invalid!("the colocated code {:?} was registered for other types", payload.name());
        Ok((*registry.restore(&payload)?.downcast().map_err(misfit)?, payload.name().into()))
    })
}

fn intern<T: PartialEq>(table: &mut Vec<T>, entry: T) -> usize {
    table.iter().position(|known| *known == entry).unwrap_or_else(|| {
        table.push(entry);
        table.len() - 1
    })
}

fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| invalid!("there is no entry {index}"))
}

fn cpu(device: &Device) -> Result<&Device> {
    require!(device.kind() == "cpu", invalid!("{device} is not a CPU device"));
    Ok(device)
}

impl Context {
    fn save_device(&mut self, device: &Device) -> Result<usize> {
        cpu(device).map(Device::id)
    }

    fn save_mesh(&mut self, mesh: &Mesh) -> Result<usize> {
        let ids = mesh.devices().iter().map(|device| self.save_device(device)).collect::<Result<_>>()?;
        let names = mesh.axis_names().into_iter().map(String::from).collect();
        Ok(intern(&mut self.tables.meshes, (ids, mesh.shape(), names, mesh.axis_types().into())))
    }

    fn save_sharding(&mut self, sharding: &Sharding) -> Result<usize> {
        let saved = match (sharding.as_device(), sharding.as_named()) {
            (Some(device), _) => SavedSharding::Device(self.save_device(device)?),
            (_, Some((mesh, spec))) => SavedSharding::Named(self.save_mesh(mesh)?, spec.clone()),
            _ => return Err(invalid!("the custom sharding {sharding:?} cannot be saved")),
        };
        Ok(intern(&mut self.tables.shardings, saved))
    }

    fn save_spec(&mut self, spec: &ArraySpec) -> Result<(Vec<usize>, &'static str, usize)> {
        Ok((spec.ty.shape.to_vec(), spec.ty.dtype.mlir_name(), self.save_sharding(&spec.sharding)?))
    }

    fn load_device(&self, id: usize) -> Result<Device> {
        cpu(self.devices.get(id).ok_or_else(|| invalid!("the client has no device with the id {id}"))?)
            .cloned()
    }

    fn load_mesh(&self, index: usize) -> Result<Mesh> {
        let (ids, shape, names, types) = entry(&self.tables.meshes, index)?;
        let devices = ids.iter().map(|&id| self.load_device(id)).collect::<Result<Vec<_>>>()?;
        Mesh::new(&devices, shape, &names.iter().map(String::as_str).collect_vec())?.with_axis_types(types)
    }

    fn load_sharding(&self, index: usize) -> Result<Sharding> {
        match entry(&self.tables.shardings, index)? {
            SavedSharding::Device(id) => Ok(Sharding::from(&self.load_device(*id)?)),
            SavedSharding::Named(mesh, spec) => self.load_mesh(*mesh)?.sharding(spec.clone()),
        }
    }

    fn load_spec(&self, (shape, dtype, sharding): (Vec<usize>, String, usize)) -> Result<ArraySpec> {
        let dtype = DType::from_mlir_name(&dtype).ok_or_else(|| invalid!("unknown dtype {dtype:?}"))?;
        ArraySpec::new(shape, dtype, &self.load_sharding(sharding)?)
    }
}

fn in_context<T>(code: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
    let outside = || invalid!("devices are saved only by `colocated::to_bytes`, and loaded by `from_bytes`");
    CONTEXT.with_borrow_mut(|context| code(context.as_mut().ok_or_else(outside)?))
}

macro_rules! through_context {
    ($($ty:ty: $save:ident $load:ident,)*) => {$(
        /// This works only within [`colocated::to_bytes`](to_bytes).
        impl Serialize for $ty {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                in_context(|context| context.$save(self)).map_err(S::Error::custom)?.serialize(serializer)
            }
        }

        /// This works only within [`colocated::from_bytes`](from_bytes).
        impl<'de> Deserialize<'de> for $ty {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let saved = Deserialize::deserialize(deserializer)?;
                in_context(|context| context.$load(saved)).map_err(D::Error::custom)
            }
        }
    )*};
}

through_context! {
    Device: save_device load_device,
    Mesh: save_mesh load_mesh,
    Sharding: save_sharding load_sharding,
    ArraySpec: save_spec load_spec,
}
