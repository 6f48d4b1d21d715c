//! The declarations of `xla/ffi/api/c_api.h`. A test checks them against that header.

use std::ffi::{c_char, c_int, c_void};

use crate::common::*;

/// Declares structs by their names in the header. Those that are `sized` start with their size and with extensions.
macro_rules! structs {
    (
        sized { $($sized:ident = $sized_name:literal { $($field:ident: $ty:ty),* })* }
        plain { $($plain:ident = $plain_name:literal { $($plain_field:ident: $plain_ty:ty),* })* }
    ) => {
        structs! {
            $($sized = $sized_name { struct_size: usize, extension_start: Pointer $(, $field: $ty)* })*
            $($plain = $plain_name { $($plain_field: $plain_ty),* })*
        }
        $(impl Default for $sized {
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer, an optional function or a struct of those.
                Self { struct_size: size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
            }
        })*
    };
    ($($name:ident = $c_name:literal { $($field:ident: $ty:ty),* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $ty,)* })*

        /// Lists each struct's name in the header, with the name, offset and size of each field.
        #[cfg(test)]
        fn fields() -> Vec<(&'static str, &'static str, usize, usize)> {
            vec![$($(($c_name, stringify!($field), std::mem::offset_of!($name, $field), size_of::<$ty>()),)*)*]
        }
    };
}

#[cfg(test)]
#[path = "../../tests/unit/ffi_header.rs"]
mod tests;

pub type Pointer = *mut c_void;
pub type Deleter = Option<unsafe extern "C" fn(Pointer)>;

/// The newest version that is served. A handler for a newer minor version finds the functions that it needs missing.
pub const MAJOR_VERSION: c_int = 0;
pub const MINOR_VERSION: c_int = 6;

pub const METADATA_EXTENSION: c_int = 1;
/// The kind of every argument and result.
pub const BUFFER: c_int = 1;

// The kinds of attributes.
pub const ARRAY: c_int = 1;
pub const DICTIONARY: c_int = 2;
pub const SCALAR: c_int = 3;
pub const STRING: c_int = 4;

// The codes of an error.
#[cfg_attr(not(feature = "jit"), allow(dead_code, reason = "it is for exceptions, which only C++ can catch"))]
pub const UNKNOWN: c_int = 2;
pub const INVALID_ARGUMENT: c_int = 3;
pub const NOT_FOUND: c_int = 5;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const FAILED_PRECONDITION: c_int = 9;
pub const UNIMPLEMENTED: c_int = 12;
pub const INTERNAL: c_int = 13;

// The stages of a handler.
pub const INSTANTIATE: c_int = 0;
pub const PREPARE: c_int = 1;
pub const INITIALIZE: c_int = 2;
pub const EXECUTE: c_int = 3;

pub const TOKEN: c_int = 17;

/// Returns the `XLA_FFI_DataType` of a dtype.
pub fn data_type(dtype: DType) -> Result<c_int> {
    use DType::*;
    #[rustfmt::skip]
    const NUMBERS: [(DType, c_int); 28] = [
        (Bool, 1), (I8, 2), (I16, 3), (I32, 4), (I64, 5), (U8, 6), (U16, 7), (U32, 8), (U64, 9), (F16, 10), (F32, 11),
        (F64, 12), (C64, 15), (BF16, 16), (C128, 18), (F8E5M2, 19), (F8E4M3FN, 20), (I4, 21), (U4, 22),
        (F8E4M3B11FNUZ, 23), (F8E5M2FNUZ, 24), (F8E4M3FNUZ, 25), (I2, 26), (U2, 27), (F8E4M3, 28), (F8E3M4, 29),
        (F4E2M1FN, 32), (F8E8M0FNU, 33),
    ];
    let found = NUMBERS.iter().find(|entry| entry.0 == dtype);
    found.map(|entry| entry.1).ok_or_else(|| unsupported!("XLA's FFI has no elements of {dtype}"))
}

/// A function of the table, which returns an error or null.
pub type Service<Arguments> = Option<unsafe extern "C" fn(*mut Arguments) -> Pointer>;

structs! {
    sized {
        Version = "Api_Version" { major_version: c_int, minor_version: c_int }
        Buffer = "Buffer" { dtype: c_int, data: *mut u8, rank: i64, dims: *const i64 }
        Arguments = "Args" { size: i64, types: *const c_int, args: *const *const Buffer }
        Results = "Rets" { size: i64, types: *const c_int, rets: *const *const Buffer }
        Attributes = "Attrs" {
            size: i64, types: *const c_int, names: *const *const ByteSpan, attrs: *const *const c_void
        }
        CallFrame = "CallFrame" {
            api: *const Api, ctx: Pointer, stage: c_int, args: Arguments, rets: Results, attrs: Attributes, future: Pointer
        }
        TypeInfo = "TypeInfo" { deleter: Deleter }

        ErrorCreate = "Error_Create_Args" { message: *const c_char, errc: c_int }
        ErrorDetails = "Error_GetDetails_Args" { error: Pointer, message: *const c_char, errc: c_int }
        ErrorDestroy = "Error_Destroy_Args" { error: Pointer }
        HandlerRegister = "Handler_Register_Args" {}
        StreamGet = "Stream_Get_Args" {}
        TypeRegister = "Type_Register_Args" {}
        UserDataGet = "InvokeContext_Get_Args" { ctx: Pointer, type_id: *const i64, data: Pointer }
        StateSet = "State_Set_Args" { ctx: Pointer, stage: c_int, type_id: *const i64, state: Pointer }
        StateGet = "State_Get_Args" { ctx: Pointer, stage: c_int, type_id: *const i64, state: Pointer }
        Allocate = "DeviceMemory_Allocate_Args" { ctx: Pointer, size: usize, alignment: usize, data: *mut u8 }
        Free = "DeviceMemory_Free_Args" { ctx: Pointer, size: usize, data: *mut u8 }
        Schedule = "ThreadPool_Schedule_Args" { ctx: Pointer, task: Deleter, data: Pointer }
        ThreadCount = "ThreadPool_NumThreads_Args" { ctx: Pointer, num_threads: *mut i64 }
        FutureCreate = "Future_Create_Args" { future: Pointer }
        FutureSucceed = "Future_SetAvailable_Args" { future: Pointer }
        FutureFail = "Future_SetError_Args" { future: Pointer, error: Pointer }
        RunIdGet = "RunId_Get_Args" { ctx: Pointer, run_id: i64 }
        DeviceGet = "DeviceOrdinal_Get_Args" { ctx: Pointer, device_ordinal: i32 }
        FindExtension = "InvokeContext_FindExtension_Args" { ctx: Pointer, extension_type: i64, extension: Pointer }
        OptionsGet = "CustomOptions_Get_Args" { ctx: Pointer, attrs: *const Attributes }
        GridGet = "LogicalDeviceInfo_Get_Args" {
            ctx: Pointer, replica_id: i32, partition_id: i32, replica_count: i32, partition_count: i32
        }

        Api = "Api" {
            api_version: Version,
            internal_api: *const c_void,
            error_create: Service<ErrorCreate>,
            error_get_details: Service<ErrorDetails>,
            error_destroy: Service<ErrorDestroy>,
            handler_register: Service<HandlerRegister>,
            stream_get: Service<StreamGet>,
            type_register: Service<TypeRegister>,
            invoke_context_get: Service<UserDataGet>,
            state_set: Service<StateSet>,
            state_get: Service<StateGet>,
            device_memory_allocate: Service<Allocate>,
            device_memory_free: Service<Free>,
            thread_pool_schedule: Service<Schedule>,
            thread_pool_num_threads: Service<ThreadCount>,
            future_create: Service<FutureCreate>,
            future_set_available: Service<FutureSucceed>,
            future_set_error: Service<FutureFail>,
            run_id_get: Service<RunIdGet>,
            device_ordinal_get: Service<DeviceGet>,
            invoke_context_find_extension: Service<FindExtension>,
            custom_options_get: Service<OptionsGet>,
            logical_device_info_get: Service<GridGet>
        }
    }
    plain {
        ByteSpan = "ByteSpan" { ptr: *const u8, len: usize }
        Scalar = "Scalar" { dtype: c_int, value: *const u8 }
        Array = "Array" { dtype: c_int, size: usize, data: *const u8 }
        Extension = "InternalExtension" { struct_size: usize, r#type: c_int, next: Pointer }
        Metadata = "Metadata" { struct_size: usize, api_version: Version, traits: u32, state_type_id: i64 }
        MetadataExtension = "Metadata_Extension" { extension_base: Extension, metadata: *mut Metadata }
    }
}

/// The arguments of `State_Set` and `State_Get` before version 0.3, when only the first stage had a state.
#[repr(C)]
pub struct StagelessState {
    pub struct_size: usize,
    pub extension_start: Pointer,
    pub ctx: Pointer,
    pub type_id: *const i64,
    pub state: Pointer,
    /// Only `State_Set` of version 0.1 has this.
    pub deleter: Deleter,
}

// Handlers demand exactly these sizes, which end before the struct does.
pub const CALL_FRAME_SIZE: usize = std::mem::offset_of!(CallFrame, future);
pub const METADATA_SIZE: usize = std::mem::offset_of!(Metadata, traits) + size_of::<u32>();
