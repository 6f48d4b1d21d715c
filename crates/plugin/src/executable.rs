//! A compiled module, and what a caller may ask about it. A loaded executable is the same object.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use sha2::{Digest, Sha256};
use tracelo::Result;
use tracelo::pjrt::abi::proto::{BuildOptions, CompileOptions, DeviceAssignment, Message, OpSharding};
use tracelo::pjrt::abi::{self as api, Handle, NamedValue, extensions};
use tracelo::pjrt::server::{Function, Port, Request, Shard, Tiling};

use crate::buffer::buffer_type;
use crate::client::Client;
use crate::device::{Device, MEMORY_KINDS, memory_kind};
use crate::layout::Layout;
use crate::table::{Functions, Shared, borrowed, destroy, get, given, handles, named, owned, parts};

pub struct Executable {
    pub function: Function,
    pub options: BuildOptions,
    /// The devices that it runs on: all the partitions of the first replica, then those of the next.
    pub devices: Vec<&'static Device>,
    pub params: Ports,
    pub results: Ports,
    pub fingerprint: String,
    pub is_deleted: AtomicBool,
    replicas: usize,
    costs: OnceLock<Shared<[NamedValue; 2]>>,
    partitioned: OnceLock<Result<Vec<u8>>>,
}

/// The parameters or the results, as the API lists them.
pub struct Ports {
    pub layouts: Vec<Layout>,
    pub layout_handles: Shared<Vec<Handle>>,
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
        let (starts, sizes) = strings.iter().map(parts).unzip();
        Self { starts: Shared(starts), sizes, _owner: strings }
    }
}

impl Strings {
    fn parts(&self) -> (usize, *const *const u8, *const usize) {
        (self.sizes.len(), self.starts.0.as_ptr(), self.sizes.as_ptr())
    }
}

fn sharding(Tiling { parts, copies, terms, partitions }: &Tiling) -> OpSharding {
    if partitions.len() <= *copies {
        return OpSharding { r#type: OpSharding::REPLICATED, ..OpSharding::default() };
    } else if partitions.len() == *terms {
        return OpSharding { r#type: OpSharding::UNREDUCED, ..OpSharding::default() };
    }
    let groups = [(copies, OpSharding::REPLICATED), (terms, OpSharding::UNREDUCED)]
        .into_iter()
        .filter(|group| *group.0 > 1);
    OpSharding {
        r#type: OpSharding::TILED,
        tile_assignment_dimensions: parts
            .iter()
            .chain(groups.clone().map(|group| group.0))
            .map(|&it| it as i64)
            .collect(),
        tile_assignment_devices: partitions.iter().map(|&it| it as i64).collect(),
        replicate_on_last_tile_dim: *copies > 1 && *terms == 1,
        last_tile_dims: groups.filter(|_| *terms > 1).map(|group| group.1).collect(),
    }
}

impl Ports {
    fn new(ports: &[Port]) -> Result<Self> {
        let shapes = || ports.iter().map(|port| port.shard.as_ref().map_or(&[][..], |shard| &shard.1));
        let layouts: Vec<_> = ports
            .iter()
            .zip(shapes())
            .map(|(port, shape)| Layout::new(shape.len(), port.layout.as_deref()))
            .collect();
        let memories: Vec<_> =
            ports.iter().map(|port| memory_kind(port.memory_kind.as_deref())).collect::<Result<_>>()?;
        Ok(Self {
            layout_handles: Shared(layouts.iter().map(borrowed).collect()),
            layouts,
            memory_kinds: memories.iter().map(|&kind| MEMORY_KINDS[kind].into()).collect(),
            memories,
            shardings: ports.iter().map(|port| sharding(&port.tiling).encode_to_vec()).collect(),
            types: ports.iter().map(|port| buffer_type(port.shard.as_ref().map(|shard| shard.0))).collect(),
            ranks: shapes().map(<[_]>::len).collect(),
            dims: shapes().flatten().map(|&extent| extent as i64).collect(),
            bytes: ports
                .iter()
                .flat_map(|port| &port.shard)
                .map(|(dtype, shape)| Shard::size(*dtype, shape))
                .sum::<Result<_>>()?,
        })
    }
}

pub fn build_options(serialized: &[u8]) -> Result<BuildOptions> {
    let options = CompileOptions::decode(serialized)
        .map_err(|why| error!(InvalidArgument, "cannot read the compile options: {why}"))?;
    Ok(options.executable_build_options.unwrap_or_default())
}

impl Executable {
    /// Compiles a module. `kernels` is the machine code from a serialized executable, if the module came from one.
    pub fn compile(
        client: &Client,
        code: &[u8],
        options: BuildOptions,
        kernels: Option<Vec<u8>>,
    ) -> Result<Self> {
        let [replicas, partitions] = [options.num_replicas, options.num_partitions].map(|count| count.max(1));
        client.device(replicas.saturating_mul(partitions) - 1)?;
        let first = options.device_ordinal.max(0);
        let unassigned = || Some((first..first.saturating_add(replicas * partitions)).collect());
        let [replicas, partitions] = [replicas, partitions].map(|count| count as usize);
        let ids: Option<Vec<i64>> =
            options.device_assignment.as_ref().map_or_else(unassigned, |it| it.devices(replicas));
        let ids = ids.filter(|ids| ids.len() == replicas * partitions).ok_or_else(|| {
            error!(
                InvalidArgument,
                "the device assignment is not for {replicas} replica(s) of {partitions} partition(s)"
            )
        })?;
        if partitions > 1 && options.use_spmd_partitioning && !options.use_shardy_partitioner {
            return Err(error!(
                Unsupported,
                "Tracelo reads Shardy's shardings, not GSPMD's; leave jax_use_shardy_partitioner on"
            ));
        }
        let request = Request {
            replicas,
            partitions,
            is_whole: options.use_spmd_partitioning,
            may_propagate: [
                options.allow_spmd_sharding_propagation_to_parameters.clone(),
                options.allow_spmd_sharding_propagation_to_output.clone(),
            ],
            kernels,
        };
        let function = Function::compile(code, &request)?;
        let digest = Sha256::new().chain_update(code).chain_update(options.encode_to_vec()).finalize();
        Ok(Self {
            devices: ids.into_iter().map(|id| client.device(id)).collect::<Result<_>>()?,
            params: Ports::new(&function.params)?,
            results: Ports::new(&function.results)?,
            fingerprint: digest.iter().map(|byte| format!("{byte:02x}")).collect(),
            is_deleted: false.into(),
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
        let number = |name, count: usize| named(name, api::FLOAT, (count as f32).to_bits().into(), 1);
        let both = || {
            Shared([
                number("flops", self.function.cost().flops),
                number("bytes accessed", self.function.cost().bytes_accessed),
            ])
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
            let (program, options) =
                (&*it.program, build_options(api::slice(it.compile_options, it.compile_options_size))?);
            let format = api::text(program.format, program.format_size);
            if format != "mlir" {
                return Err(error!(Unsupported, "Tracelo compiles StableHLO, not the format {format:?}"));
            }
            let compiled = Executable::compile(
                get(it.client),
                api::slice(program.code, program.code_size),
                options,
                None,
            );
            compiled.map(|compiled| it.executable = compiled.into_handle())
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
            (it.addressable_devices, it.num_addressable_devices) = handles(&executable(it.executable).devices)
        });
        table.set(|it: &mut api::LoadedAssignment| {
            let Executable { devices, replicas, .. } = &**executable(it.executable);
            let assignment =
                DeviceAssignment::new(*replicas, &devices.iter().map(|device| device.id).collect::<Vec<_>>());
            (
                it.serialized_bytes,
                it.serialized_bytes_size,
                it.serialized_device_assignment,
                it.serialized_device_assignment_deleter,
            ) = given(assignment.encode_to_vec());
        });
        table.set(|it: &mut api::ExecutableName| {
            (it.executable_name, it.executable_name_size) = parts(executable(it.executable).function.name())
        });
        table.set(|it: &mut api::Fingerprint| {
            (it.executable_fingerprint, it.executable_fingerprint_size) =
                parts(&executable(it.executable).fingerprint)
        });
        table.set(|it: &mut api::Replicas| it.num_replicas = executable(it.executable).replicas);
        table.set(|it: &mut api::Partitions| {
            it.num_partitions = executable(it.executable).devices.len() / executable(it.executable).replicas
        });
        table.set(|it: &mut api::Outputs| it.num_outputs = executable(it.executable).results.types.len());
        table.set(|it: &mut api::OutputTypes| {
            (it.output_types, it.num_output_types) = parts(&executable(it.executable).results.types)
        });
        table.set(|it: &mut api::OutputDimensions| {
            let Ports { ranks, dims, .. } = &executable(it.executable).results;
            ((it.dim_sizes, it.num_outputs), it.dims) = (parts(ranks), dims.as_ptr());
        });
        table.set(|it: &mut api::OutputMemoryKinds| {
            (it.num_outputs, it.memory_kinds, it.memory_kind_sizes) =
                executable(it.executable).results.memory_kinds.parts()
        });
        table.set(|it: &mut api::CodeSize| {
            it.size_in_bytes = executable(it.executable).function.cost().code_bytes as i64
        });
        table.set(|it: &mut api::CostAnalysis| {
            (it.properties, it.num_properties) = parts(executable(it.executable).costs())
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
            let code = executable
                .partitioned
                .get_or_init(|| executable.function.partitioned())
                .as_ref()
                .map_err(Clone::clone)?;
            if !program.code.is_null() {
                if program.code_size < code.len() {
                    return Err(error!(
                        InvalidArgument,
                        "the program has {} bytes, but there is room for {}",
                        code.len(),
                        program.code_size
                    ));
                }
                program.code.cast_mut().copy_from_nonoverlapping(code.as_ptr(), code.len());
            }
            ((program.format, program.format_size), program.code_size) = (parts("mlir"), code.len());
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
