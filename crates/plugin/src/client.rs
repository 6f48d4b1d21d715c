//! The plugin's attributes, and clients, which are lists of devices with a queue.

use std::sync::{Arc, LazyLock};

use tracelo::Result;
use tracelo::pjrt::abi::{self as api, NamedValue, Shared, Span};
use tracelo::pjrt::server::{MOST_DEVICES, STABLEHLO_VERSIONS};

use crate::calls::Calls;
use crate::device::{Device, Memory};
use crate::python::Python;
use crate::table::{Functions, borrowed, destroy, get, handles, owned};

const DEVICES_VARIABLE: &str = "TRACELO_DEVICES";

static VERSIONS: LazyLock<[[i64; 3]; 2]> =
    LazyLock::new(|| STABLEHLO_VERSIONS.map(|version| version.map(i64::from)));
static ATTRIBUTES: LazyLock<Shared<[NamedValue; 2]>> = LazyLock::new(|| {
    let version = |name, numbers: &[i64; 3]| {
        NamedValue::new(name, api::INT64_LIST, numbers.as_ptr().expose_provenance() as u64, 3)
    };
    Shared([
        version("stablehlo_current_version", &VERSIONS[0]),
        version("stablehlo_minimum_version", &VERSIONS[1]),
    ])
});

pub struct Client {
    devices: Vec<&'static Device>,
    memories: Vec<&'static Memory>,
    pub calls: Arc<Calls>,
}

impl Client {
    /// Makes a client. `TRACELO_DEVICES` takes precedence over the option `device_count`.
    fn new(device_count: Option<i64>, calls: Arc<Calls>) -> Result<Self> {
        let (source, text) = match std::env::var_os(DEVICES_VARIABLE).filter(|text| !text.is_empty()) {
            Some(text) => (DEVICES_VARIABLE, text.to_string_lossy().into_owned()),
            None => ("device_count", device_count.unwrap_or(1).to_string()),
        };
        let count = text.trim().parse().ok().filter(|count| (1..=MOST_DEVICES).contains(count));
        let count = count
            .ok_or_else(|| invalid!("{source} must be a number from 1 to {MOST_DEVICES}, not {text:?}"))?;
        let devices: Vec<_> = (0..count).map(Device::numbered).collect();
        let memories = devices.iter().flat_map(|device| device.memories()).copied().collect();
        Ok(Self { devices, memories, calls })
    }

    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let found = usize::try_from(id).ok().and_then(|id| self.devices.get(id));
        let count = self.devices.len();
        found
            .copied()
            .ok_or_else(|| invalid!("there is no device {id} among {count}; set {DEVICES_VARIABLE}"))
    }
}

pub fn serve(table: &mut Functions) {
    table.set(|_: &mut api::Initialize| {});
    table.set(|it: &mut api::Attributes| it.attributes = Span::of(&ATTRIBUTES.0));
    // JAX and its libraries choose lowerings and algorithms by this name, and refuse one that they do not know.
    table.set(|it: &mut api::PlatformName| it.platform_name = Span::of("cpu"));
    table.set(|it: &mut api::PlatformVersion| {
        it.platform_version = Span::of(concat!("tracelo ", env!("CARGO_PKG_VERSION")))
    });
    table.set(|it: &mut api::ProcessIndex| it.process_index = 0);
    table.set(|_: &mut api::UpdateProcesses| {});
    // SAFETY: each function is given a live client, and lists of the stated lengths.
    unsafe {
        table.try_set(|it: &mut api::ClientCreate| {
            let integers = it.create_options.get().iter().filter(|it| it.r#type == api::INT64);
            let integer = |name| Some(integers.clone().find(|it| it.name.text() == name)?.int64_value as i64);
            if integer("num_nodes").is_some_and(|count| count > 1) {
                return Err(unsupported!("the Tracelo plugin runs in one process only"));
            }
            let flags = it.create_options.get().iter().filter(|it| it.r#type == api::BOOL);
            let flag = |name| Some(flags.clone().find(|it| it.name.text() == name)?.int64_value as u8 != 0);
            let python = Python::find().filter(|_| flag("python") == Some(true));
            let calls = Calls::new(python, flag("asynchronous") != Some(false));
            Client::new(integer("device_count"), calls).map(|client| it.client = owned(client))
        });
        table.set(|it: &mut api::ClientDestroy| destroy::<Client>(it.client));
        table.set(|it: &mut api::Devices| it.devices = handles(&get::<Client>(it.client).devices));
        table.set(|it: &mut api::OwnDevices| {
            it.addressable_devices = handles(&get::<Client>(it.client).devices)
        });
        table.set(|it: &mut api::Memories| {
            it.addressable_memories = handles(&get::<Client>(it.client).memories)
        });
        table.try_set(|it: &mut api::LookUpDevice| {
            get::<Client>(it.client).device(it.id.into()).map(|device| it.device = borrowed(device))
        });
        table.try_set(|it: &mut api::LookUpOwnDevice| {
            let device = get::<Client>(it.client).device(it.local_hardware_id.into());
            device.map(|device| it.addressable_device = borrowed(device))
        });
        table.try_set(|it: &mut api::DefaultAssignment| {
            let count = i64::from(it.num_replicas) * i64::from(it.num_partitions);
            get::<Client>(it.client).device(count - 1)?;
            (0..it.default_assignment_size.min(count as usize))
                .for_each(|id| it.default_assignment.add(id).write(id as i32));
            Ok(())
        });
    }
}
