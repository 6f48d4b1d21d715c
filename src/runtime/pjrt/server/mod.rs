//! The runtime as the PJRT plugin needs it: functions that take and return each device's shard, and whose host is the
//! caller. Only that plugin, of the very same version, may use this.
#![allow(missing_docs, missing_debug_implementations, reason = "it is not part of the library's interface")]

mod function;
mod ports;
mod shard;
mod transfers;

pub use function::{Cost, Function, Request};
pub use ports::{Port, Tiling};
pub use shard::Shard;
pub use transfers::Host;

use crate::common::*;
use tracelo_runtime::tensor::DType;

/// The newest StableHLO whose portable artifacts can be read, and the oldest.
pub const STABLEHLO_VERSIONS: [[u32; 3]; 2] = {
    use crate::lower::Version;
    let (newest, oldest) = (Version::NEWEST, Version::OLDEST);
    [[newest.0, newest.1, newest.2], [oldest.0, oldest.1, oldest.2]]
};
pub const DTYPES: &[DType] = DType::ALL;
pub const MOST_DEVICES: usize = crate::ir::MOST_DEVICES;

pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// Turns a panic into an error.
pub fn guarded<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    tracelo_runtime::error::guarded(ErrorKind::Internal, format_args!("{what}"), code)
}
