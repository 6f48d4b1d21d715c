//! A connection to a plugin's devices.

use std::path::Path;

use super::Options;
use super::api::{self, Handle, Plugin, Shared, Span, arguments};
use crate::common::*;
use crate::lower::Version;

/// A PJRT plugin and its devices. Clones share them.
///
/// ```no_run
/// use tracelo::prelude::*;
/// use tracelo::pjrt;
///
/// let gpu = pjrt::Client::load(pjrt::find_plugin("cuda")?, pjrt::Options::default())?;
/// let double = jit(|x: Array| x * 2).on(&gpu);
/// println!("{}", double.call(Array::from([1, 2]))?);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Client({:?}, {} devices)", _0.platform, _0.devices.len())]
pub struct Client(Arc<Connection>);

struct Connection {
    plugin: Plugin,
    handle: Shared,
    platform: String,
    devices: Vec<Device>,
    /// The options, boxed because the plugin holds their address.
    _options: Box<Options>,
}

/// One of a plugin's devices. Meshes are made of Tracelo's own [`Device`](crate::sharding::Device)s, which stand for
/// these in order.
#[derive(Clone, Debug)]
pub struct Device {
    id: usize,
    process_index: usize,
    is_addressable: bool,
    kind: String,
    pub(super) handle: Shared,
}

impl Device {
    /// The device's id, which is unique across all the processes.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The plugin's name for this kind of device.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The index of the process that the device belongs to.
    pub fn process_index(&self) -> usize {
        self.process_index
    }

    /// Whether the device belongs to this process.
    pub fn is_addressable(&self) -> bool {
        self.is_addressable
    }
}

impl Client {
    /// Loads the plugin in the shared library at `path`. That runs its code, so it must be one that you trust.
    pub fn load(path: impl AsRef<Path>, options: Options) -> Result<Client> {
        let (plugin, options) = (Plugin::load(path.as_ref())?, Box::new(options));
        let values = options.named_values();
        let create = api::ClientCreate { create_options: Span::of(&values), ..options.callbacks() };
        // SAFETY: the options outlive the client, and the client's strings and devices live as long as it does.
        unsafe {
            let client = plugin.call(create)?.client;
            let mut connection = Connection {
                plugin,
                handle: Shared(client),
                platform: String::new(),
                devices: Vec::new(),
                _options: options,
            };
            connection.platform = plugin.call(arguments!(api::PlatformName { client }))?.platform_name.text();
            let own_process = plugin.call(arguments!(api::ProcessIndex { client }))?.process_index;
            for &device in plugin.call(arguments!(api::Devices { client }))?.devices.get() {
                let device_description =
                    plugin.call(arguments!(api::Describe { device }))?.device_description;
                let process =
                    plugin.call(arguments!(api::DeviceProcess { device_description }))?.process_index;
                let kind = plugin.call(arguments!(api::DeviceKind { device_description }))?;
                connection.devices.push(Device {
                    id: plugin.call(arguments!(api::DeviceId { device_description }))?.id as usize,
                    process_index: process as usize,
                    is_addressable: process == own_process,
                    kind: kind.device_kind.text(),
                    handle: Shared(device),
                });
            }
            Ok(Client(Arc::new(connection)))
        }
    }

    /// The plugin's name for its platform, such as `cpu` or `cuda`.
    pub fn platform(&self) -> &str {
        &self.0.platform
    }

    /// The devices of all the processes. A mesh of `n` devices runs on the first `n`.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// The release of StableHLO that the plugin announces under this name, if it does.
    pub(super) fn stablehlo_version(&self, name: &str) -> Option<Version> {
        // SAFETY: the attributes live as long as the process, and an `INT64_LIST` holds the address of its integers.
        let numbers: &[i64] = unsafe {
            let listed = self.plugin().call(api::Attributes::default()).ok()?;
            let mut lists = listed.attributes.get().iter().filter(|it| it.r#type == api::INT64_LIST);
            let version = lists.find(|it| it.name.get() == name.as_bytes())?;
            let start = std::ptr::with_exposed_provenance(version.int64_value as usize);
            Span { start, len: version.value_size }.get()
        };
        let (major, minor, patch) = numbers.iter().map(|&it| u32::try_from(it).ok()).collect_tuple()?;
        Some(Version(major?, minor?, patch?))
    }

    pub(super) fn plugin(&self) -> Plugin {
        self.0.plugin
    }

    pub(super) fn handle(&self) -> Handle {
        self.0.handle.0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: buffers and executables keep the client alive, so none of them is left.
        unsafe { self.plugin.release(arguments!(api::ClientDestroy { client: self.handle.0 })) }
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Client {}
