//! The functions added after version 0.81 of the API, and the extension tables that a plugin may list. Each table
//! numbers its own slots.

use std::ffi::c_int;

use super::{Deleter, Handle, NamedValue, Span};

pub const PROFILER: c_int = 1;
pub const LAYOUTS: c_int = 4;
pub const FFI: c_int = 5;
pub const SHARDINGS: c_int = 19;

/// The header of an extension's table, which its functions follow.
#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub r#type: c_int,
    pub next: Handle,
}

structs! {
    StartTracking = "PJRT_Device_CreateAsyncTrackingEvent" at 122 { device: Handle, description / description_size: Span<u8>, event: Handle }
    StopTracking = "PJRT_AsyncTrackingEvent_Destroy" at 123 { event: Handle }
    OwnAttributes = "PJRT_Device_GetAttributes" at 128 {
        device: Handle, attributes / num_attributes: Span<NamedValue>, device_attributes: Handle, attributes_deleter: Deleter
    }

    LayoutDestroy = "PJRT_Layouts_MemoryLayout_Destroy" at 0 { layout: Handle }
    LayoutSerialize = "PJRT_Layouts_MemoryLayout_Serialize" at 1 {
        layout: Handle, serialized_bytes / serialized_bytes_size: Span<u8>, serialized_layout: Handle,
        serialized_layout_deleter: Deleter
    }
    DefaultLayout = "PJRT_Layouts_PJRT_Client_GetDefaultLayout" at 2 {
        client: Handle, r#type: c_int, dims / num_dims: Span<i64>, layout: Handle
    }
    BufferLayout = "PJRT_Layouts_PJRT_Buffer_MemoryLayout" at 3 { buffer: Handle, layout: Handle }
    OutputLayouts = "PJRT_Layouts_PJRT_Executable_GetOutputLayouts" at 5 { executable: Handle, num_outputs: usize, layouts: *const Handle }
    ParameterLayouts = "PJRT_Layouts_PJRT_Executable_GetParameterLayouts" at 6 {
        executable: Handle, num_parameters: usize, layouts: *const Handle
    }

    AddUserData = "PJRT_FFI_UserData_Add" at 1 { context: Handle, type_id: i64, data: Handle }

    ParameterShardings = "PJRT_Shardings_PJRT_Executable_ParameterShardings" at 0 {
        executable: Handle, num_parameters: usize, shardings: *const *const u8, sharding_sizes: *const usize
    }
    OutputShardings = "PJRT_Shardings_PJRT_Executable_OutputShardings" at 1 {
        executable: Handle, num_outputs: usize, shardings: *const *const u8, sharding_sizes: *const usize
    }
}
