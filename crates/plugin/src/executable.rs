//! A compiled module, and what a caller may ask about it. A loaded executable is the same object.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use tracelo::Result;
use tracelo::pjrt::abi::proto::{BuildOptions, CompileOptions, DeviceAssignment, Message};
use tracelo::pjrt::abi::{self as api, Handle, NamedValue, Shared, Span, buffer_type, extensions};
use tracelo::pjrt::server::{Function, Port};
use tracelo_runtime::tensor::TensorType;

use crate::calls::Calls;
use crate::client::Client;
use crate::device::{Device, MEMORY_KINDS, memory_kind};
use crate::layout::Layout;
use crate::table::{Functions, borrowed, destroy, get, given, handles, owned};

pub struct Executable {
    pub function: Function,
    pub options: BuildOptions,
    /// The devices that it runs on: all the partitions of the first replica, then those of the next.
    pub devices: Vec<&'static Device>,
    pub params: Ports,
    pub results: Ports,
    pub fingerprint: String,
    pub is_deleted: AtomicBool,
    pub calls: Arc<Calls>,
    replicas: usize,
    costs: OnceLock<Shared<[NamedValue; 2]>>,
    partitioned: OnceLock<Result<Vec<u8>>>,
}

/// The parameters or the results, as the API lists them.
pub struct Ports {
    pub layouts: Vec<Layout>,
    layout_handles: Shared<Vec<Handle>>,
    pub memories: Vec<usize>,
    memory_kinds: Strings,
    shardings: Strings,
    types: Vec<c_int>,
    ranks: Vec<usize>,
    dims: Vec<i64>,
    bytes: usize,
}

struct Strings {
    starts: Shared<Vec<*const u8>>,
    sizes: Vec<usize>,
    _owner: Vec<Vec<u8>>,
}

impl FromIterator<Vec<u8>> for Strings {
    fn from_iter<I: IntoIterator<Item = Vec<u8>>>(strings: I) -> Self {
        let strings: Vec<_> = strings.into_iter().collect();
        let (starts, sizes) = strings.iter().map(|it| (it.as_ptr(), it.len())).unzip();
        Self { starts: Shared(starts), sizes, _owner: strings }
    }
}

impl Strings {
    fn parts(&self) -> (usize, *const *const u8, *const usize) {
        (self.sizes.len(), self.starts.0.as_ptr(), self.sizes.as_ptr())
    }
}

impl Ports {
    fn new(ports: &[Port]) -> Result<Self> {
        let shapes = || ports.iter().map(|port| port.shard.as_ref().map_or(&[][..], |ty| &ty.shape));
        let layout = |(port, shape): (&Port, &[usize])| Layout::new(shape.len(), port.layout.as_deref());
        let layouts: Vec<_> = ports.iter().zip(shapes()).map(layout).collect();
        let memories: Vec<_> =
            ports.iter().map(|port| memory_kind(port.memory_kind.as_deref())).collect::<Result<_>>()?;
        Ok(Self {
            layout_handles: Shared(layouts.iter().map(borrowed).collect()),
            layouts,
            memory_kinds: memories.iter().map(|&kind| MEMORY_KINDS[kind].into()).collect(),
            memories,
            shardings: ports.iter().map(|port| port.sharding.encode_to_vec()).collect(),
            types: ports.iter().map(|port| buffer_type(port.shard.as_ref().map(|ty| ty.dtype))).collect(),
            ranks: shapes().map(<[_]>::len).collect(),
            dims: shapes().flatten().map(|&extent| extent as i64).collect(),
            bytes: ports.iter().flat_map(|port| &port.shard).map(TensorType::bytes).sum(),
        })
    }

    pub fn layout_handles(&self) -> (usize, *const Handle) {
        (self.layouts.len(), self.layout_handles.0.as_ptr())
    }
}

pub fn build_options(serialized: &[u8]) -> Result<BuildOptions> {
    let options = CompileOptions::decode(serialized)
        .map_err(|why| invalid!("cannot read the compile options: {why}"))?;
    Ok(options.executable_build_options.unwrap_or_default())
}

impl Executable {
    /// Compiles a module. `kernels` is the machine code from a serialized executable, if the module came from one.
    pub fn compile(
        client: &Client,
        code: &[u8],
        options: BuildOptions,
        kernels: Option<&[u8]>,
    ) -> Result<Self> {
        let [replicas, partitions] = options.grid();
        let (first, count) =
            (options.device_ordinal.max(0), (replicas as i64).saturating_mul(partitions as i64));
        client.device(count - 1)?;
        let unassigned = || Some((first..first.saturating_add(count)).collect());
        let ids: Option<Vec<i64>> =
            options.device_assignment.as_ref().map_or_else(unassigned, |it| it.devices(replicas));
        let ids = ids.filter(|ids| ids.len() == replicas * partitions).ok_or_else(|| {
            invalid!("the device assignment is not for {replicas} replica(s) of {partitions} partition(s)")
        })?;
        if partitions > 1 && options.use_spmd_partitioning && !options.use_shardy_partitioner {
            return Err(unsupported!(
                "Tracelo reads Shardy's shardings, not GSPMD's; leave jax_use_shardy_partitioner on"
            ));
        }
        let function = Function::compile(code, &options, kernels)?;
        let digest = Sha256::new().chain_update(code).chain_update(options.encode_to_vec()).finalize();
        Ok(Self {
            devices: ids.into_iter().map(|id| client.device(id)).collect::<Result<_>>()?,
            params: Ports::new(&function.params)?,
            results: Ports::new(&function.results)?,
            fingerprint: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            is_deleted: false.into(),
            calls: client.calls.clone(),
            costs: OnceLock::new(),
            partitioned: OnceLock::new(),
            function,
            options,
            replicas,
        })
    }

    pub fn into_handle(self) -> Handle {
        owned(Arc::new(self))
    }

    fn costs(&self) -> &[NamedValue] {
        let number =
            |name, count: usize| NamedValue::new(name, api::FLOAT, (count as f32).to_bits().into(), 1);
        let both = || {
            let cost = self.function.cost();
            Shared([number("flops", cost.flops), number("bytes accessed", cost.bytes_accessed)])
        };
        &self.costs.get_or_init(both).0
    }
}

/// # Safety
/// The handle is a live executable's, loaded or not.
pub unsafe fn executable<'a>(handle: Handle) -> &'a Arc<Executable> {
    // SAFETY: passed on from the caller.
    unsafe { get(handle) }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: each function is given a live client or executable, and lists of the stated lengths.
    unsafe {
        table.try_set(|it: &mut api::Compile| {
            let (program, options) = (&*it.program, build_options(it.compile_options.get())?);
            let format = program.format.text();
            require!(format == "mlir", unsupported!("Tracelo compiles StableHLO, not the format {format:?}"));
            let client = get::<Client>(it.client);
            let compiled = Executable::compile(client, program.code.get(), options, None)?;
            // A module from anywhere but the JAX of this process must not get an address in it called.
            if client.calls.are_from_python() {
                crate::inspect::report_shardings(&compiled.function)?;
            }
            it.executable = compiled.into_handle();
            Ok(())
        });
        table.set(|it: &mut api::GetExecutable| {
            it.executable = owned(executable(it.loaded_executable).clone())
        });
        table.set(|it: &mut api::ExecutableDestroy| destroy::<Arc<Executable>>(it.executable));
        table.set(|it: &mut api::LoadedDestroy| destroy::<Arc<Executable>>(it.executable));
        table.set(|it: &mut api::LoadedDelete| executable(it.executable).is_deleted.store(true, Relaxed));
        table.set(|it: &mut api::LoadedIsDeleted| {
            it.is_deleted = executable(it.executable).is_deleted.load(Relaxed)
        });
        table.set(|it: &mut api::LoadedDevices| {
            it.addressable_devices = handles(&executable(it.executable).devices)
        });
        table.set(|it: &mut api::LoadedAssignment| {
            let Executable { devices, replicas, .. } = &**executable(it.executable);
            let ids: Vec<_> = devices.iter().map(|device| device.id).collect();
            (it.serialized_bytes, it.serialized_device_assignment, it.serialized_device_assignment_deleter) =
                given(DeviceAssignment::new(*replicas, &ids).encode_to_vec());
        });
        table.set(|it: &mut api::ExecutableName| {
            it.executable_name = Span::of(executable(it.executable).function.name())
        });
        table.set(|it: &mut api::Fingerprint| {
            it.executable_fingerprint = Span::of(&executable(it.executable).fingerprint)
        });
        table.set(|it: &mut api::Replicas| it.num_replicas = executable(it.executable).replicas);
        table.set(|it: &mut api::Partitions| {
            it.num_partitions = executable(it.executable).devices.len() / executable(it.executable).replicas
        });
        table.set(|it: &mut api::Outputs| it.num_outputs = executable(it.executable).results.types.len());
        table.set(|it: &mut api::OutputTypes| {
            it.output_types = Span::of(&executable(it.executable).results.types)
        });
        table.set(|it: &mut api::OutputDimensions| {
            let Ports { ranks, dims, .. } = &executable(it.executable).results;
            (it.num_outputs, it.dims, it.dim_sizes) = (ranks.len(), dims.as_ptr(), ranks.as_ptr());
        });
        table.set(|it: &mut api::OutputMemoryKinds| {
            (it.num_outputs, it.memory_kinds, it.memory_kind_sizes) =
                executable(it.executable).results.memory_kinds.parts()
        });
        table.set(|it: &mut api::CodeSize| {
            it.size_in_bytes = executable(it.executable).function.cost().code_bytes as i64
        });
        table.set(|it: &mut api::CostAnalysis| {
            let costs = executable(it.executable).costs();
            (it.num_properties, it.properties) = (costs.len(), costs.as_ptr());
        });
        table.set(|it: &mut api::CompiledMemory| {
            let Executable { function, params, results, .. } = &**executable(it.executable);
            let cost = function.cost();
            *it = api::arguments!(api::CompiledMemory {
                struct_size: it.struct_size,
                executable: it.executable,
                generated_code_size_in_bytes: cost.code_bytes as i64,
                argument_size_in_bytes: params.bytes as i64,
                output_size_in_bytes: results.bytes as i64,
                alias_size_in_bytes: cost.reused_bytes as i64,
                temp_size_in_bytes: cost.temporary_bytes as i64,
                peak_memory_in_bytes: (params.bytes + results.bytes + cost.temporary_bytes
                    - cost.reused_bytes) as i64
            });
        });
        // The caller asks for the size first, and then calls again with a buffer.
        table.try_set(|it: &mut api::OptimizedProgram| {
            let (executable, program) = (executable(it.executable), &mut *it.program);
            let code = executable.partitioned.get_or_init(|| executable.function.partitioned());
            let code = code.as_ref().map_err(Clone::clone)?;
            if !program.code.start.is_null() {
                let (size, room) = (code.len(), program.code.len);
                require!(
                    room >= size,
                    invalid!("the program has {size} bytes, but there is room for {room}")
                );
                program.code.start.cast_mut().copy_from_nonoverlapping(code.as_ptr(), size);
            }
            (program.format, program.code.len) = (Span::of("mlir"), code.len());
            Ok(())
        });
    }
}

impl Executable {
    /// Returns the serialized shardings, or null pointers if none were chosen. Callers do not expect an empty list.
    fn shardings(&self, ports: &Ports) -> (usize, *const *const u8, *const usize) {
        let has_any = self.devices.len() > self.replicas && !ports.types.is_empty();
        if has_any { ports.shardings.parts() } else { (0, std::ptr::null(), std::ptr::null()) }
    }
}

pub fn serve_shardings(table: &mut Functions<2>) {
    // SAFETY: each function is given a live executable.
    unsafe {
        table.set(|it: &mut extensions::ParameterShardings| {
            let own = executable(it.executable);
            (it.num_parameters, it.shardings, it.sharding_sizes) = own.shardings(&own.params);
        });
        table.set(|it: &mut extensions::OutputShardings| {
            let own = executable(it.executable);
            (it.num_outputs, it.shardings, it.sharding_sizes) = own.shardings(&own.results);
        });
    }
}
