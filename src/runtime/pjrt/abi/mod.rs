//! The part of PJRT's C API that Tracelo's client and plugin use. It follows Tracelo's needs, and has no stable interface.
//!
//! Each function takes one struct that starts with its own size, so either side may be the newer. A test checks every
//! size, offset and slot outside [`extensions`] against XLA's own header.
#![allow(missing_docs, missing_debug_implementations, reason = "PJRT's header documents these")]

/// Declares structs that start with a size and extensions. Those `at` a slot are the arguments of that function.
/// A [`Span`] has the names of both its fields in the header.
macro_rules! structs {
    ($($name:ident = $c_name:literal $(at $slot:literal)? { $($field:ident $(/ $length:ident)?: $ty:ty),* })*) => {
        $(
            #[repr(C)]
            pub struct $name {
                pub struct_size: usize,
                pub extension_start: Handle,
                $(pub $field: $ty,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is a number, a flag, a raw pointer or an optional function.
                    Self { struct_size: Self::SIZE, ..unsafe { std::mem::zeroed() } }
                }
            }

            impl $name {
                /// The size that the API declares, which ends with the last field and excludes any padding.
                const SIZE: usize = *[16, $(std::mem::offset_of!($name, $field) + size_of::<$ty>()),*].last().unwrap();
            }

            $(impl $crate::runtime::pjrt::abi::Function for $name {
                const SLOT: usize = $slot;
                const NAME: &str = $c_name;
                const SIZE: usize = Self::SIZE;
            })?
        )*

        /// Lists C expressions that are true if these declarations match the header.
        #[cfg(test)]
        #[allow(dead_code, reason = "the header at hand lacks the extensions")]
        pub(crate) fn claims() -> Vec<String> {
            let mut claims = Vec::new();
            $(
                let mut c_name = $c_name.to_owned();
                $(
                    claims.push(format!("offsetof(PJRT_Api, {c_name}) == {}", size_of::<$crate::runtime::pjrt::abi::Table>() + 8 * $slot));
                    c_name += "_Args";
                )?
                claims.push(format!("{c_name}_STRUCT_SIZE == {}", $name::SIZE));
                $(claims.push(format!("offsetof({c_name}, {}) == {}", stringify!($field).trim_start_matches("r#"), std::mem::offset_of!($name, $field)));)*
                $($(claims.push(format!("offsetof({c_name}, {}) == {}", stringify!($length), std::mem::offset_of!($name, $field.len)));)?)*
                c_name.clear();
            )*
            claims
        }
    };
}

/// Builds one of the API's structs, with zeros in the fields that are not given.
#[doc(hidden)]
#[macro_export]
macro_rules! pjrt_arguments {
    ($($path:ident)::+ { $($fields:tt)* }) => { $($path)::+ { $($fields)*, ..Default::default() } };
}

pub mod extensions;
mod functions;
#[cfg(test)]
#[path = "../../../../tests/unit/pjrt_header.rs"]
mod header;
pub mod profiler;
pub mod proto;

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use crate::common::*;
pub use functions::*;
pub use pjrt_arguments as arguments;

pub const MAJOR_VERSION: c_int = 0;
/// The first version in which JAX asks a plugin for all its shardings and layouts. `SLOTS` is its number of functions.
pub const MINOR_VERSION: c_int = 93;
pub const SLOTS: usize = 129;

/// An object that belongs to the plugin.
pub type Handle = *mut c_void;
pub type MakeError = unsafe extern "C" fn(code: c_int, message: *const c_char, length: usize) -> Handle;
pub type Callback<Args> = Option<unsafe extern "C" fn(*mut Args) -> Handle>;
pub type SendCallback =
    unsafe extern "C" fn(*mut Chunk, *const MakeError, total: usize, is_last: bool, Handle) -> Handle;
pub type RecvCallback = unsafe extern "C" fn(stream: Handle, Handle);
pub type Deleter = Option<unsafe extern "C" fn(Handle)>;

// The types of a `NamedValue`.
pub const STRING: c_int = 0;
pub const INT64: c_int = 1;
pub const INT64_LIST: c_int = 2;
pub const FLOAT: c_int = 3;
pub const BOOL: c_int = 4;

// The codes of an error.
pub const CANCELLED: c_int = 1;
pub const INVALID_ARGUMENT: c_int = 3;
pub const NOT_FOUND: c_int = 5;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const UNIMPLEMENTED: c_int = 12;
pub const INTERNAL: c_int = 13;

/// The semantics under which a buffer may share the host's memory for as long as it lives.
pub const IMMUTABLE_ZERO_COPY: c_int = 2;

/// `PJRT_Buffer_Type`, by Tracelo's names for dtypes.
#[rustfmt::skip]
pub const BUFFER_TYPES: &[&str] = &[
    "invalid", "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "bf16", "c64", "c128",
    "f8E5M2", "f8E4M3FN", "f8E4M3B11FNUZ", "f8E5M2FNUZ", "f8E4M3FNUZ", "i4", "u4", "token", "i2", "u2", "f8E4M3",
    "f8E3M4", "f8E8M0FNU", "f4E2M1FN", "i1", "u1", "f6E2M3FN", "f6E3M2FN",
];

/// The dtype of each `PJRT_Buffer_Type`.
pub static DTYPES: LazyLock<Vec<Option<DType>>> = LazyLock::new(|| {
    let named = |name: &&str| DType::ALL.iter().copied().find(|dtype| dtype.to_string() == *name);
    BUFFER_TYPES.iter().map(named).collect()
});

/// Returns the `PJRT_Buffer_Type` of a dtype, or for `None` that of a token.
pub fn buffer_type(dtype: Option<DType>) -> c_int {
    let token = || BUFFER_TYPES.iter().position(|&name| name == "token");
    let found = dtype.map_or_else(token, |_| DTYPES.iter().position(|&known| known == dtype));
    found.expect("PJRT has every dtype") as c_int
}

/// The arguments of the function at `SLOT` in a table.
pub trait Function {
    const SLOT: usize;
    const NAME: &str;
    const SIZE: usize;
}

/// The header of a plugin's table, which its functions follow.
#[repr(C)]
pub struct Table {
    pub struct_size: usize,
    pub extension_start: Handle,
    pub version_size: usize,
    pub version_extension: Handle,
    pub major_version: c_int,
    pub minor_version: c_int,
}

/// Bytes that pass between a program and its host. The receiver frees them.
#[repr(C)]
pub struct Chunk {
    pub data: *mut u8,
    pub size: usize,
    pub deleter: Option<unsafe extern "C" fn(data: *mut u8, argument: Handle)>,
    pub deleter_arg: Handle,
}

#[repr(C)]
pub struct SendInfo {
    pub channel_id: i64,
    pub user_arg: Handle,
    pub send_callback: SendCallback,
}

#[repr(C)]
pub struct RecvInfo {
    pub channel_id: i64,
    pub user_arg: Handle,
    pub recv_callback: RecvCallback,
}

impl Chunk {
    pub fn new(mut bytes: Vec<u8>) -> Self {
        unsafe extern "C" fn delete(_: *mut u8, owner: Handle) {
            // SAFETY: `owner` is the box made below, and the deleter is called once.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) })
        }
        Self {
            data: bytes.as_mut_ptr(),
            size: bytes.len(),
            deleter: Some(delete),
            deleter_arg: Box::into_raw(Box::new(bytes)).cast(),
        }
    }

    /// # Safety
    /// The chunk has been handed over.
    pub unsafe fn into_vec(self) -> Vec<u8> {
        // SAFETY: the chunk's bytes are valid until the deleter runs.
        unsafe {
            let bytes = Span { start: self.data, len: self.size }.get().to_vec();
            self.deleter.inspect(|delete| delete(self.data, self.deleter_arg));
            bytes
        }
    }
}

/// A list or a string, which the API passes as an address and then a length.
#[repr(C)]
pub struct Span<T> {
    pub start: *const T,
    pub len: usize,
}

impl<T> Span<T> {
    pub fn of(items: &(impl AsRef<[T]> + ?Sized)) -> Self {
        Self { start: items.as_ref().as_ptr(), len: items.as_ref().len() }
    }

    /// # Safety
    /// The values outlive the result, unless the address is null or there are none.
    pub unsafe fn get<'a>(&self) -> &'a [T] {
        let Self { start, len } = *self;
        // SAFETY: passed on from the caller.
        if start.is_null() || len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
    }
}

impl Span<u8> {
    /// # Safety
    /// As for [`Self::get`].
    pub unsafe fn text(&self) -> String {
        // SAFETY: passed on from the caller.
        String::from_utf8_lossy(unsafe { self.get() }).into_owned()
    }
}

impl NamedValue {
    /// `int64_value` is the value's bits, or the address of a list of `value_size` items.
    pub fn new(name: &str, r#type: c_int, int64_value: u64, value_size: usize) -> Self {
        arguments!(Self { name: Span::of(name), r#type, int64_value, value_size })
    }
}

/// Wraps pointers that any thread may use: PJRT's handles, and the addresses of data that never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shared<T = Handle>(pub T);

// SAFETY: `Shared` wraps only what any thread may use.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}
