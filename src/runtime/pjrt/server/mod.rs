//! The runtime as the PJRT plugin needs it: functions that take and return each device's shard, and whose host is the
//! caller. Only that plugin, of the very same version, may use this.
#![allow(missing_docs, missing_debug_implementations, reason = "it is not part of the library's interface")]

mod function;
mod handlers;
mod ports;
mod transfers;

pub use crate::ffi::UserData;
pub use crate::runtime::profile::{Label, Recording, Span, Timeline};
pub use crate::runtime::queue::{
    Abandon, Event, Eventual, Lane, MOST_QUEUED, Promise, QUICK_CYCLES, Queue, Submitted,
};
pub use function::{Cost, Function};
pub use handlers::{FindHandler, find_handlers_with};
pub use ports::Port;
pub use transfers::{Host, clear_spare_bits};

/// The newest StableHLO whose portable artifacts can be read, and the oldest.
pub const STABLEHLO_VERSIONS: [[u32; 3]; 2] = {
    use crate::lower::Version;
    let (newest, oldest) = (Version::NEWEST, Version::OLDEST);
    [[newest.0, newest.1, newest.2], [oldest.0, oldest.1, oldest.2]]
};
pub const MOST_DEVICES: usize = crate::ir::MOST_DEVICES;
