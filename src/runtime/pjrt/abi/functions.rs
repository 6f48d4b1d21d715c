//! The arguments of the API's functions, and the structs in them.

use std::ffi::{c_char, c_int};

use super::{Callback, Chunk, Deleter, Handle, MakeError, RecvInfo, SendInfo, Span};

structs! {
    ErrorDestroy = "PJRT_Error_Destroy" at 0 { error: Handle }
    ErrorMessage = "PJRT_Error_Message" at 1 { error: Handle, message / message_size: Span<u8> }
    ErrorCode = "PJRT_Error_GetCode" at 2 { error: Handle, code: c_int }
    Initialize = "PJRT_Plugin_Initialize" at 3 {}
    Attributes = "PJRT_Plugin_Attributes" at 4 { attributes / num_attributes: Span<NamedValue> }

    EventDestroy = "PJRT_Event_Destroy" at 5 { event: Handle }
    EventIsReady = "PJRT_Event_IsReady" at 6 { event: Handle, is_ready: bool }
    EventError = "PJRT_Event_Error" at 7 { event: Handle }
    EventAwait = "PJRT_Event_Await" at 8 { event: Handle }
    EventOnReady = "PJRT_Event_OnReady" at 9 {
        event: Handle, callback: Option<unsafe extern "C" fn(error: Handle, Handle)>, user_arg: Handle
    }

    ClientCreate = "PJRT_Client_Create" at 10 {
        create_options / num_options: Span<NamedValue>,
        kv_get_callback: Callback<KeyValueGet>, kv_get_user_arg: Handle,
        kv_put_callback: Callback<KeyValuePut>, kv_put_user_arg: Handle,
        client: Handle,
        kv_try_get_callback: Callback<KeyValueTryGet>, kv_try_get_user_arg: Handle
    }
    ClientDestroy = "PJRT_Client_Destroy" at 11 { client: Handle }
    PlatformName = "PJRT_Client_PlatformName" at 12 { client: Handle, platform_name / platform_name_size: Span<u8> }
    ProcessIndex = "PJRT_Client_ProcessIndex" at 13 { client: Handle, process_index: c_int }
    PlatformVersion = "PJRT_Client_PlatformVersion" at 14 { client: Handle, platform_version / platform_version_size: Span<u8> }
    Devices = "PJRT_Client_Devices" at 15 { client: Handle, devices / num_devices: Span<Handle> }
    OwnDevices = "PJRT_Client_AddressableDevices" at 16 { client: Handle, addressable_devices / num_addressable_devices: Span<Handle> }
    LookUpDevice = "PJRT_Client_LookupDevice" at 17 { client: Handle, id: c_int, device: Handle }
    LookUpOwnDevice = "PJRT_Client_LookupAddressableDevice" at 18 { client: Handle, local_hardware_id: c_int, addressable_device: Handle }
    Memories = "PJRT_Client_AddressableMemories" at 19 { client: Handle, addressable_memories / num_addressable_memories: Span<Handle> }
    Compile = "PJRT_Client_Compile" at 20 {
        client: Handle, program: *const Program, compile_options / compile_options_size: Span<u8>, executable: Handle
    }
    DefaultAssignment = "PJRT_Client_DefaultDeviceAssignment" at 21 {
        client: Handle, num_replicas: c_int, num_partitions: c_int, default_assignment_size: usize, default_assignment: *mut c_int
    }
    FromHost = "PJRT_Client_BufferFromHostBuffer" at 22 {
        client: Handle, data: *const u8, r#type: c_int, dims / num_dims: Span<i64>,
        byte_strides / num_byte_strides: Span<i64>, host_buffer_semantics: c_int,
        device: Handle, memory: Handle, device_layout: *const Layout, done_with_host_buffer: Handle, buffer: Handle
    }
    CreateView = "PJRT_Client_CreateViewOfDeviceBuffer" at 93 {
        client: Handle, device_buffer_ptr: *mut u8, dims / num_dims: Span<i64>, element_type: c_int,
        layout: *const Layout, device: Handle, on_delete_callback: Option<unsafe extern "C" fn(*mut u8, Handle)>,
        on_delete_callback_arg: Handle, stream: isize, buffer: Handle, memory: Handle
    }
    CreateUninitialized = "PJRT_Client_CreateUninitializedBuffer" at 112 {
        client: Handle, shape_dims / shape_num_dims: Span<i64>, shape_element_type: c_int, shape_layout: *const Layout,
        device: Handle, memory: Handle, buffer: Handle
    }
    UpdateProcesses = "PJRT_Client_UpdateGlobalProcessInfo" at 113 { client: Handle, process_infos: Handle, num_process_infos: usize }

    DeviceId = "PJRT_DeviceDescription_Id" at 23 { device_description: Handle, id: c_int }
    DeviceProcess = "PJRT_DeviceDescription_ProcessIndex" at 24 { device_description: Handle, process_index: c_int }
    DeviceAttributes = "PJRT_DeviceDescription_Attributes" at 25 { device_description: Handle, num_attributes: usize, attributes: *const NamedValue }
    DeviceKind = "PJRT_DeviceDescription_Kind" at 26 { device_description: Handle, device_kind / device_kind_size: Span<u8> }
    DeviceDebug = "PJRT_DeviceDescription_DebugString" at 27 { device_description: Handle, debug_string / debug_string_size: Span<u8> }
    DeviceText = "PJRT_DeviceDescription_ToString" at 28 { device_description: Handle, to_string / to_string_size: Span<u8> }
    Describe = "PJRT_Device_GetDescription" at 29 { device: Handle, device_description: Handle }
    IsAddressable = "PJRT_Device_IsAddressable" at 30 { device: Handle, is_addressable: bool }
    HardwareId = "PJRT_Device_LocalHardwareId" at 31 { device: Handle, local_hardware_id: c_int }
    DeviceMemories = "PJRT_Device_AddressableMemories" at 32 { device: Handle, memories / num_memories: Span<Handle> }
    DefaultMemory = "PJRT_Device_DefaultMemory" at 33 { device: Handle, memory: Handle }
    MemoryStats = "PJRT_Device_MemoryStats" at 34 {
        device: Handle, bytes_in_use: i64, peak_bytes_in_use: i64, peak_bytes_in_use_is_set: bool,
        num_allocs: i64, num_allocs_is_set: bool, largest_alloc_size: i64, largest_alloc_size_is_set: bool,
        bytes_limit: i64, bytes_limit_is_set: bool, bytes_reserved: i64, bytes_reserved_is_set: bool,
        peak_bytes_reserved: i64, peak_bytes_reserved_is_set: bool, bytes_reservable_limit: i64, bytes_reservable_limit_is_set: bool,
        largest_free_block_bytes: i64, largest_free_block_bytes_is_set: bool, pool_bytes: i64, pool_bytes_is_set: bool,
        peak_pool_bytes: i64, peak_pool_bytes_is_set: bool
    }

    MemoryId = "PJRT_Memory_Id" at 35 { memory: Handle, id: c_int }
    MemoryKind = "PJRT_Memory_Kind" at 36 { memory: Handle, kind / kind_size: Span<u8> }
    MemoryDebug = "PJRT_Memory_DebugString" at 37 { memory: Handle, debug_string / debug_string_size: Span<u8> }
    MemoryText = "PJRT_Memory_ToString" at 38 { memory: Handle, to_string / to_string_size: Span<u8> }
    MemoryDevices = "PJRT_Memory_AddressableByDevices" at 39 { memory: Handle, devices / num_devices: Span<Handle> }
    MemoryKindId = "PJRT_Memory_Kind_Id" at 97 { memory: Handle, kind_id: c_int }

    ExecutableDestroy = "PJRT_Executable_Destroy" at 40 { executable: Handle }
    ExecutableName = "PJRT_Executable_Name" at 41 { executable: Handle, executable_name / executable_name_size: Span<u8> }
    Replicas = "PJRT_Executable_NumReplicas" at 42 { executable: Handle, num_replicas: usize }
    Partitions = "PJRT_Executable_NumPartitions" at 43 { executable: Handle, num_partitions: usize }
    Outputs = "PJRT_Executable_NumOutputs" at 44 { executable: Handle, num_outputs: usize }
    CodeSize = "PJRT_Executable_SizeOfGeneratedCodeInBytes" at 45 { executable: Handle, size_in_bytes: i64 }
    CostAnalysis = "PJRT_Executable_GetCostAnalysis" at 46 { executable: Handle, num_properties: usize, properties: *const NamedValue }
    OutputMemoryKinds = "PJRT_Executable_OutputMemoryKinds" at 47 {
        executable: Handle, num_outputs: usize, memory_kinds: *const *const u8, memory_kind_sizes: *const usize
    }
    OptimizedProgram = "PJRT_Executable_OptimizedProgram" at 48 { executable: Handle, program: *mut Program }
    Serialize = "PJRT_Executable_Serialize" at 49 {
        executable: Handle, serialized_bytes / serialized_bytes_size: Span<u8>, serialized_executable: Handle,
        serialized_executable_deleter: Deleter
    }
    Deserialize = "PJRT_Executable_DeserializeAndLoad" at 56 {
        client: Handle, serialized_executable / serialized_executable_size: Span<u8>, loaded_executable: Handle,
        overridden_serialized_compile_options / overridden_serialized_compile_options_size: Span<u8>
    }
    OutputTypes = "PJRT_Executable_OutputElementTypes" at 90 { executable: Handle, output_types / num_output_types: Span<c_int> }
    OutputDimensions = "PJRT_Executable_OutputDimensions" at 91 { executable: Handle, num_outputs: usize, dims: *const i64, dim_sizes: *const usize }
    Fingerprint = "PJRT_Executable_Fingerprint" at 94 { executable: Handle, executable_fingerprint / executable_fingerprint_size: Span<u8> }
    CompiledMemory = "PJRT_Executable_GetCompiledMemoryStats" at 96 {
        executable: Handle, generated_code_size_in_bytes: i64, argument_size_in_bytes: i64, output_size_in_bytes: i64,
        alias_size_in_bytes: i64, temp_size_in_bytes: i64, host_generated_code_size_in_bytes: i64, host_argument_size_in_bytes: i64,
        host_output_size_in_bytes: i64, host_alias_size_in_bytes: i64, host_temp_size_in_bytes: i64, peak_memory_in_bytes: i64
    }

    LoadedDestroy = "PJRT_LoadedExecutable_Destroy" at 50 { executable: Handle }
    GetExecutable = "PJRT_LoadedExecutable_GetExecutable" at 51 { loaded_executable: Handle, executable: Handle }
    LoadedDevices = "PJRT_LoadedExecutable_AddressableDevices" at 52 {
        executable: Handle, addressable_devices / num_addressable_devices: Span<Handle>
    }
    LoadedDelete = "PJRT_LoadedExecutable_Delete" at 53 { executable: Handle }
    LoadedIsDeleted = "PJRT_LoadedExecutable_IsDeleted" at 54 { executable: Handle, is_deleted: bool }
    Execute = "PJRT_LoadedExecutable_Execute" at 55 {
        executable: Handle, options: *mut ExecuteOptions, argument_lists: *const *const Handle,
        num_devices: usize, num_args: usize, output_lists: *const *mut Handle,
        device_complete_events: *mut Handle, execute_device: Handle
    }
    ContextCreate = "PJRT_ExecuteContext_Create" at 98 { context: Handle }
    ContextDestroy = "PJRT_ExecuteContext_Destroy" at 99 { context: Handle }
    LoadedAssignment = "PJRT_LoadedExecutable_GetDeviceAssignment" at 117 {
        executable: Handle, serialized_bytes / serialized_bytes_size: Span<u8>, serialized_device_assignment: Handle,
        serialized_device_assignment_deleter: Deleter
    }

    BufferDestroy = "PJRT_Buffer_Destroy" at 58 { buffer: Handle }
    BufferType = "PJRT_Buffer_ElementType" at 59 { buffer: Handle, r#type: c_int }
    Dimensions = "PJRT_Buffer_Dimensions" at 60 { buffer: Handle, dims / num_dims: Span<i64> }
    UnpaddedDimensions = "PJRT_Buffer_UnpaddedDimensions" at 61 { buffer: Handle, unpadded_dims / num_dims: Span<i64> }
    DynamicDimensions = "PJRT_Buffer_DynamicDimensionIndices" at 62 { buffer: Handle, dynamic_dim_indices / num_dynamic_dims: Span<usize> }
    BufferSize = "PJRT_Buffer_OnDeviceSizeInBytes" at 64 { buffer: Handle, on_device_size_in_bytes: usize }
    BufferDevice = "PJRT_Buffer_Device" at 65 { buffer: Handle, device: Handle }
    BufferMemory = "PJRT_Buffer_Memory" at 66 { buffer: Handle, memory: Handle }
    BufferDelete = "PJRT_Buffer_Delete" at 67 { buffer: Handle }
    BufferIsDeleted = "PJRT_Buffer_IsDeleted" at 68 { buffer: Handle, is_deleted: bool }
    CopyToDevice = "PJRT_Buffer_CopyToDevice" at 69 { buffer: Handle, dst_device: Handle, dst_buffer: Handle }
    ToHost = "PJRT_Buffer_ToHostBuffer" at 70 { src: Handle, host_layout: *const Layout, dst: *mut u8, dst_size: usize, event: Handle }
    IsOnCpu = "PJRT_Buffer_IsOnCpu" at 71 { buffer: Handle, is_on_cpu: bool }
    ReadyEvent = "PJRT_Buffer_ReadyEvent" at 72 { buffer: Handle, event: Handle }
    UnsafePointer = "PJRT_Buffer_UnsafePointer" at 73 { buffer: Handle, buffer_pointer: usize }
    AddReference = "PJRT_Buffer_IncreaseExternalReferenceCount" at 74 { buffer: Handle }
    DropReference = "PJRT_Buffer_DecreaseExternalReferenceCount" at 75 { buffer: Handle }
    DataPointer = "PJRT_Buffer_OpaqueDeviceMemoryDataPointer" at 76 { buffer: Handle, device_memory_ptr: *const u8 }
    CopyToMemory = "PJRT_Buffer_CopyToMemory" at 92 { buffer: Handle, dst_memory: Handle, dst_buffer: Handle }

    StreamDestroy = "PJRT_CopyToDeviceStream_Destroy" at 77 { stream: Handle }
    AddChunk = "PJRT_CopyToDeviceStream_AddChunk" at 78 { stream: Handle, chunk: *mut Chunk, transfer_complete: Handle }
    StreamSize = "PJRT_CopyToDeviceStream_TotalBytes" at 79 { stream: Handle, total_bytes: i64 }
    StreamGranule = "PJRT_CopyToDeviceStream_GranuleSize" at 80 { stream: Handle, granule_size_in_bytes: i64 }
    StreamProgress = "PJRT_CopyToDeviceStream_CurrentBytes" at 81 { stream: Handle, current_bytes: i64 }

    NamedValue = "PJRT_NamedValue" { name / name_size: Span<u8>, r#type: c_int, int64_value: u64, value_size: usize }
    Program = "PJRT_Program" { code / code_size: Span<u8>, format / format_size: Span<u8> }
    ExecuteOptions = "PJRT_ExecuteOptions" {
        send_callbacks: *const *const SendInfo, recv_callbacks: *const *const RecvInfo, num_send_ops: usize, num_recv_ops: usize,
        launch_id: c_int, non_donatable_input_indices / num_non_donatable_input_indices: Span<i64>, context: Handle,
        call_location: *const c_char, num_tasks: usize, task_ids: *mut c_int, incarnation_ids: *mut i64
    }
    Tiled = "PJRT_Buffer_MemoryLayout_Tiled" {
        minor_to_major / minor_to_major_size: Span<i64>, tile_dims: *const i64, tile_dim_sizes / num_tiles: Span<usize>
    }
    Layout = "PJRT_Buffer_MemoryLayout" { tiled: Tiled, r#type: c_int }
    KeyValueGet = "PJRT_KeyValueGetCallback_Args" {
        key / key_size: Span<u8>, timeout_in_ms: c_int, callback_error: *const MakeError, user_arg: Handle,
        value: *mut u8, value_size: usize, value_deleter_callback: Option<unsafe extern "C" fn(*mut u8)>
    }
    KeyValueTryGet = "PJRT_KeyValueTryGetCallback_Args" {
        key / key_size: Span<u8>, callback_error: *const MakeError, user_arg: Handle,
        value: *mut u8, value_size: usize, value_deleter_callback: Option<unsafe extern "C" fn(*mut u8)>
    }
    KeyValuePut = "PJRT_KeyValuePutCallback_Args" {
        key / key_size: Span<u8>, value / value_size: Span<u8>, callback_error: *const MakeError, user_arg: Handle
    }
}
