//! Ordinary Rust code, such as loading data or writing checkpoints, that runs next to the devices of its arguments and
//! takes and gives sharded arrays.

mod devices;
mod function;
mod object;
mod processes;
mod saved;
mod spec;

pub use devices::{colocated_cpu_devices, colocated_cpu_mesh};
pub use function::{Colocated, colocated};
pub use object::{ColocatedObject, register_object};
pub use saved::{from_bytes, register_colocated, to_bytes};
pub use spec::ArraySpec;
