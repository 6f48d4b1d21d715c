//! A module's `@main`, compiled for a grid of devices.

use super::ports::{for_xla, mark_terms};
use super::{Host, Port, handlers, transfers};
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::compile::Start;
use crate::devices::{self, Exchange};
use crate::ffi::Config;
use crate::interpret::custom_call::is_python_callback;
use crate::ir::*;
use crate::lower;
use crate::passes::{self, Pass, Stage};
use crate::runtime::device::Placement;
use crate::runtime::pjrt::abi::proto::{BuildOptions, OpSharding};
use crate::runtime::pjrt::largest_mesh;
use crate::runtime::{Backend, Compilation, CompileOptions, CpuFunction, Native};
use tracelo_runtime::execute::Allocation;

/// How many estimated cycles a function is emulated for before it is compiled. Emulating that many takes about as long
/// as LLVM does for a small function.
const EMULATED_CYCLES: usize = 100_000;

pub struct Function {
    source: Program,
    compilation: Compilation,
    bindings: Vec<LoadedCallback>,
    replicas: usize,
    partitions: usize,
    /// Whether every partition would compute the same, so that one can do it for all.
    is_shared: bool,
    pub params: Vec<Port>,
    pub results: Vec<Port>,
    /// Whether a call does more than compute its results. Any callback counts, since the caller serves those.
    pub has_effects: bool,
    /// An estimate of the most cycles that a call may take on all devices, or `usize::MAX` if there is none.
    pub most_cycles: usize,
    /// The memory that a call allocates on one device.
    pub peak_bytes: usize,
}

/// The cost of a call on one device. A loop's body counts once, as in XLA.
pub struct Cost {
    pub flops: usize,
    pub bytes_accessed: usize,
    pub code_bytes: usize,
    pub temporary_bytes: usize,
    /// The arguments' memory that results take over.
    pub reused_bytes: usize,
}

impl Function {
    /// Compiles `code`, which is in any form that [`Module::parse`](crate::Module::parse) reads. `kernels` is machine
    /// code from an earlier call of [`Self::kernels`].
    pub fn compile(code: &[u8], build: &BuildOptions, kernels: Option<&[u8]>) -> Result<Self> {
        let [replicas, partitions] = build.grid();
        let source = passes::specialized(&lower::read_bytes("<module>", code)?, "main", None)?;
        handlers::register_missing(&source)?;
        let mut main = source.function("main")?.clone();
        let mesh = largest_mesh(&main).filter(|mesh| mesh.size() > 1);
        if let Some(mesh) = &mesh {
            let size = mesh.size();
            require!(
                size == partitions,
                invalid!("the module's mesh has {size} devices, but it is compiled for {partitions}")
            );
            // A value without a sharding is replicated, unless its flag lets it have any. A single flag applies to all.
            let close = |values: &[Value], shardings: &mut [Option<TensorSharding>], flags: &[bool]| {
                for (position, (&value, sharding)) in values.iter().zip(shardings).enumerate() {
                    if flags.get(if flags.len() == 1 { 0 } else { position }) != Some(&true) {
                        sharding.get_or_insert(TensorSharding::replicated(mesh, main.body.ty(value).rank()));
                    }
                }
            };
            let Body { params, results, .. } = &*main.body;
            close(params, &mut main.param_shardings, &build.allow_spmd_sharding_propagation_to_parameters);
            close(results, &mut main.result_shardings, &build.allow_spmd_sharding_propagation_to_output);
        }
        mark_terms(&mut main)?;
        // With SPMD partitioning the module describes whole arrays, and not what each partition does.
        let is_shared = build.use_spmd_partitioning && mesh.is_none();
        let at_once = replicas * if is_shared || mesh.is_some() { 1 } else { partitions };
        let options = CompileOptions {
            donated: main.param_attributes.iter().positions(is_donor).collect(),
            callbacks: transfers::bindings(&source)?,
            threads: Some(rayon::current_num_threads() / at_once),
            start: Start { emulated_cycles: Some(EMULATED_CYCLES), saved: kernels.map(Arc::from) },
            // The search for NaNs would add a result that the caller does not expect.
            debug_nans: false,
            // The caller's MLIR has just verified the module, which is most often one eager op.
            builds_mlir: false,
            ..CompileOptions::default()
        };
        let program = Program { name: source.name.clone(), ..source.only(&main) };
        let compilation = Compilation::new(&program, &Placement::default(), &options)?;
        let chosen = match &compilation.backend {
            Backend::Cpu(_, Some(launch)) => &launch.chosen,
            _ => &Default::default(),
        };
        let ports =
            |values: &[Value], attributes: &[Attributes], shardings: [&[Option<TensorSharding>]; 2]| {
                let port = |(at, &value): (usize, &Value)| {
                    let shardings = shardings.map(|all| all.get(at)?.as_ref());
                    Port::new(main.body.ty(value), &attributes[at], shardings, partitions)
                };
                values.iter().enumerate().map(port).collect::<Result<_>>()
            };
        let params = ports(&main.body.params, &main.param_attributes, [&main.param_shardings, &chosen[0]])?;
        let results =
            ports(&main.body.results, &main.result_attributes, [&main.result_shardings, &chosen[1]])?;
        let bindings = options.callbacks;
        let calls_python = main
            .body
            .find_op(|op| matches!(op, Op::CustomCall(it) if is_python_callback(&it.target)))
            .is_some();
        Ok(Self {
            has_effects: compilation.has_effects || calls_python,
            most_cycles: compilation.most_cycles().saturating_mul(at_once),
            peak_bytes: compilation.cpu()?.native()?.plan.peak_bytes(),
            source,
            compilation,
            bindings,
            replicas,
            partitions,
            is_shared,
            params,
            results,
        })
    }

    pub fn name(&self) -> &str {
        self.source.name.as_deref().unwrap_or("main")
    }

    fn cpu(&self) -> &Arc<CpuFunction> {
        let Backend::Cpu(function, _) = &self.compilation.backend else {
            unreachable!("no plugin was named")
        };
        function
    }

    fn native(&self) -> &Native {
        self.cpu().native().expect("the engine is the default one")
    }

    /// Runs the function. Arguments and results are listed for each device, replica by replica. No result shares its
    /// memory.
    pub fn run(
        &self,
        mut arguments: Vec<Vec<Tensor>>,
        host: impl Host + 'static,
    ) -> Result<Vec<Vec<Tensor>>> {
        let arrays = |ports| <[Port]>::iter(ports).filter(|port| port.shard.is_some()).enumerate();
        assert_eq!(arguments.len(), self.replicas * self.partitions, "the caller has counted the devices");
        arrays(&self.params).try_for_each(|(position, port)| port.carry(&mut arguments, position, true))?;

        let (host, sharers): (Arc<dyn Host>, _) =
            (Arc::new(host), if self.is_shared { self.partitions } else { 1 });
        let environment = |device: usize| transfers::environment(&self.bindings, &host, device);
        let mut results = if arguments.len() == sharers {
            vec![self.cpu().run(&environment(0), arguments.swap_remove(0))?]
        } else {
            let job = |(device, arguments)| {
                let (function, env) = (self.cpu().clone(), environment(device));
                move |process| function.run(&env.moved_to(process), arguments)
            };
            let jobs = arguments.into_iter().enumerate().step_by(sharers).map(job).collect();
            devices::run(Exchange::new(self.replicas, self.partitions / sharers), jobs)?
        };
        if sharers > 1 {
            results = results.into_iter().flat_map(|own| std::iter::repeat_n(own, sharers)).collect();
        }
        arrays(&self.results).try_for_each(|(position, port)| port.carry(&mut results, position, false))?;
        results.into_iter().map(|own| own.into_iter().map(|it| Ok(it.unshared()?)).collect()).collect()
    }

    /// The module, in a form that [`Self::compile`] takes.
    pub fn module(&self) -> Result<Vec<u8>> {
        lower::bytecode(&self.source)
    }

    /// The machine code, if there is any yet.
    pub fn kernels(&self) -> Option<Vec<u8>> {
        self.native().saved()
    }

    /// Returns the program that each device runs, as MLIR bytecode of plain StableHLO.
    pub fn partitioned(&self) -> Result<Vec<u8>> {
        let to_plain = [Pass::Inline, Pass::Dce, Pass::CallLapack, Pass::ExpandChlo];
        let program = passes::run(&to_plain, self.compilation.program(Stage::Partitioned))?;
        lower::bytecode(&Program { name: self.source.name.clone(), ..program })
    }

    /// Lists the `backend_config` of each `InspectSharding` call, with the sharding that its operand has been given.
    pub fn inspected_shardings(&self) -> Result<Vec<(Vec<u8>, OpSharding)>> {
        let found = passes::inspected_shardings(self.compilation.program(Stage::StableHlo))?;
        let entry = |(attributes, sharding): (Attributes, Option<TensorSharding>)| {
            let Config::Opaque { bytes, .. } = lower::config_of(&attributes)? else {
                return Err(invalid!("the backend_config of InspectSharding must be a string"));
            };
            Ok((bytes, sharding.map(|sharding| for_xla(&sharding, &[])).unwrap_or_default()))
        };
        found.into_iter().map(entry).collect()
    }

    pub fn cost(&self) -> Cost {
        let native = self.native();
        let reused = native.plan.buffers.iter().filter(|it| matches!(it.allocation, Allocation::Donated(_)));
        Cost {
            flops: native.plan.dispatches().map(|dispatch| dispatch.origin.flops).sum(),
            bytes_accessed: native.plan.dispatches().map(|dispatch| dispatch.origin.bytes).sum(),
            code_bytes: native.code_bytes(),
            temporary_bytes: native.plan.arena_bytes,
            reused_bytes: reused.map(|slot| slot.bytes).sum(),
        }
    }
}
