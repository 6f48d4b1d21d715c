//! Devices and their memories. They are only names for this machine's cores and memory, so all clients share them.

use std::sync::OnceLock;

use parking_lot::Mutex;
use tracelo::Result;
use tracelo::pjrt::abi::{self as api, Span, extensions};

use crate::table::{Functions, borrowed, destroy, get, handles};

/// The memory kinds of XLA's CPU backend. The first is the default.
pub const MEMORY_KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

pub struct Device {
    pub id: usize,
    short_name: String,
    name: String,
    memories: OnceLock<[&'static Memory; 3]>,
    usage: Mutex<Usage>,
}

pub struct Memory {
    pub device: &'static Device,
    kind: usize,
    name: String,
}

/// Statistics of the memory that a device's buffers hold.
#[derive(Clone, Copy, Default)]
struct Usage {
    bytes: i64,
    peak: i64,
    largest: i64,
    allocations: i64,
}

/// Counts bytes towards a device's usage for as long as it lives.
pub struct Claim(&'static Device, i64);

impl Device {
    pub fn numbered(id: usize) -> &'static Self {
        static ALL: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        for id in all.len()..=id {
            // Checkpoints name their devices by the short name, so it is the same as XLA's.
            let (short_name, name) = (format!("cpu:{id}"), format!("TraceloCpuDevice(id={id})"));
            let device = Self { id, short_name, name, memories: OnceLock::new(), usage: Mutex::default() };
            all.push(Box::leak(Box::new(device)));
        }
        all[id]
    }

    pub fn memories(&'static self) -> &'static [&'static Memory] {
        let memory = |kind: usize| Memory {
            device: self,
            kind,
            name: format!("{}:{}", self.short_name, MEMORY_KINDS[kind]),
        };
        self.memories.get_or_init(|| std::array::from_fn(|kind| &*Box::leak(Box::new(memory(kind)))))
    }

    pub fn claim(&'static self, bytes: usize) -> Claim {
        let (usage, bytes) = (&mut *self.usage.lock(), bytes as i64);
        usage.bytes += bytes;
        usage.allocations += 1;
        (usage.peak, usage.largest) = (usage.peak.max(usage.bytes), usage.largest.max(bytes));
        Claim(self, bytes)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.usage.lock().bytes -= self.1;
    }
}

/// Returns the position of `name` among [`MEMORY_KINDS`], or of the default if there is no name.
pub fn memory_kind(name: Option<&str>) -> Result<usize> {
    let Some(name) = name else { return Ok(0) };
    let found = MEMORY_KINDS.iter().position(|&kind| kind == name);
    found.ok_or_else(|| invalid!("the memory kinds are {MEMORY_KINDS:?}, and not {name:?}"))
}

pub fn serve(table: &mut Functions) {
    table.set(|it: &mut api::Describe| it.device_description = it.device);
    table.set(|it: &mut api::DeviceProcess| it.process_index = 0);
    table.set(|it: &mut api::DeviceAttributes| (it.attributes, it.num_attributes) = ([].as_ptr(), 0));
    table.set(|it: &mut api::DeviceKind| it.device_kind = Span::of("cpu"));
    table.set(|it: &mut api::IsAddressable| it.is_addressable = true);
    table.set(|it: &mut extensions::OwnAttributes| {
        it.attributes = Span::of(&[]);
        it.device_attributes = std::ptr::null_mut();
        it.attributes_deleter = Some(destroy::<()>);
    });
    table.set(|it: &mut extensions::StartTracking| it.event = std::ptr::null_mut());
    table.set(|_: &mut extensions::StopTracking| {});
    // SAFETY: each function is given a device or a memory, and those live for ever.
    unsafe {
        table.set(|it: &mut api::DeviceId| it.id = get::<Device>(it.device_description).id as i32);
        table.set(|it: &mut api::HardwareId| it.local_hardware_id = get::<Device>(it.device).id as i32);
        table.set(|it: &mut api::DeviceDebug| {
            it.debug_string = Span::of(&get::<Device>(it.device_description).short_name)
        });
        table.set(|it: &mut api::DeviceText| {
            it.to_string = Span::of(&get::<Device>(it.device_description).name)
        });
        table.set(|it: &mut api::DeviceMemories| it.memories = handles(get::<Device>(it.device).memories()));
        table.set(|it: &mut api::DefaultMemory| it.memory = borrowed(get::<Device>(it.device).memories()[0]));
        table.set(|it: &mut api::MemoryStats| {
            let usage = *get::<Device>(it.device).usage.lock();
            *it = api::arguments!(api::MemoryStats {
                struct_size: it.struct_size,
                device: it.device,
                bytes_in_use: usage.bytes,
                peak_bytes_in_use: usage.peak,
                peak_bytes_in_use_is_set: true,
                num_allocs: usage.allocations,
                num_allocs_is_set: true,
                largest_alloc_size: usage.largest,
                largest_alloc_size_is_set: true
            });
        });
        table.set(|it: &mut api::MemoryId| {
            let memory = get::<Memory>(it.memory);
            it.id = (memory.device.id * MEMORY_KINDS.len() + memory.kind) as i32;
        });
        table.set(|it: &mut api::MemoryKind| it.kind = Span::of(MEMORY_KINDS[get::<Memory>(it.memory).kind]));
        table.set(|it: &mut api::MemoryKindId| it.kind_id = get::<Memory>(it.memory).kind as i32);
        table.set(|it: &mut api::MemoryDebug| it.debug_string = Span::of(&get::<Memory>(it.memory).name));
        table.set(|it: &mut api::MemoryText| it.to_string = Span::of(&get::<Memory>(it.memory).name));
        table.set(|it: &mut api::MemoryDevices| {
            it.devices = handles(std::slice::from_ref(&get::<Memory>(it.memory).device))
        });
    }
}
