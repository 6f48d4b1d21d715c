//! The profiler extension. Its functions are in a table of their own, and their arguments have no extensions.
//! jaxlib leaves some of their fields uninitialized, so they are reached only through pointers.

use super::{Handle, Span, extensions};

#[repr(C)]
pub struct Extension {
    pub header: extensions::Extension,
    pub table: *const Table,
    pub context: i64,
}

#[repr(C)]
pub struct Table {
    pub struct_size: usize,
    pub private: Handle,
    /// The functions that destroy an error, and that give its message and its code.
    pub errors: [Handle; 3],
    pub create: unsafe extern "C" fn(*mut Create) -> Handle,
    pub destroy: unsafe extern "C" fn(*mut Session) -> Handle,
    pub start: unsafe extern "C" fn(*mut Session) -> Handle,
    pub stop: unsafe extern "C" fn(*mut Session) -> Handle,
    pub collect: unsafe extern "C" fn(*mut Collect) -> Handle,
}

#[repr(C)]
pub struct Create {
    pub struct_size: usize,
    pub options: Span<u8>,
    pub profiler: Handle,
}

#[repr(C)]
pub struct Session {
    pub struct_size: usize,
    pub profiler: Handle,
}

#[repr(C)]
pub struct Collect {
    pub struct_size: usize,
    pub profiler: Handle,
    pub buffer: *mut u8,
    pub size: usize,
}
