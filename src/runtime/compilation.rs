//! The one route from a traced program to running code. Each stage is made from the one before, and kept for dumping.

use super::dump::Folder;
use super::precompute::precomputed;
use super::{CompileOptions, CpuFunction};
use crate::channels::{Environment, HostFunction, LoadedCallback};
use crate::execute::Engine;
use crate::execute::devices::Topology;
use crate::execute::processes::Ticket;
use crate::ir::*;
use crate::passes::transform::NanOrigins;
use crate::passes::{ShardingReport, partitioned};
use crate::runtime::Stage;
use crate::runtime::compile::Target;
use crate::runtime::device::{Launch, Placement, PluginLaunch, Sharding, Storage};
use crate::{interpret, lower, passes};

pub(crate) struct Compilation {
    /// The stages that are programs, in order. One that was not needed is the same as `StableHlo`.
    programs: Vec<(Stage, Program)>,
    pub backend: Backend,
    /// The tensors among the parameters.
    pub input_types: Vec<TensorType>,
    output_types: Vec<TensorType>,
    /// For each of the inputs, whether it is donated.
    pub donated: Vec<bool>,
    pub has_effects: bool,
    pub report: ShardingReport,
    /// If there are any, the function has one more result, which is one of them.
    nan_origins: Option<NanOrigins>,
}

pub(crate) enum Backend {
    /// With a launch, the function is what each of its devices runs.
    Cpu(Arc<CpuFunction>, Option<Launch>),
    Plugin(PluginLaunch),
}

impl Compilation {
    pub fn new(traced: &Program, placement: &Placement, options: &CompileOptions) -> Result<Self> {
        // Nested regions make every phase recurse, and the caller's stack may be a small one.
        stacker::maybe_grow(6 << 20, 16 << 20, || Self::compile(traced, placement, options))
    }

    fn compile(traced: &Program, placement: &Placement, options: &CompileOptions) -> Result<Self> {
        let (folder, mut programs) = (Folder::from_environment(&options.entry), Vec::new());
        // A stage is written before the next is made, so that it is there if that fails.
        let mut keep = |stage: Stage, program: &Program| {
            programs.push((stage, program.clone()));
            folder.write(stage, || lower::print(program, true))
        };
        keep(Stage::Traced, traced)?;
        let mut lowered = passes::specialized(traced, &options.entry, None)?;
        let nan_origins =
            options.debug_nans.then(|| NanOrigins::track(&mut lowered, &options.entry)).transpose()?;
        lowered = passes::run(passes::TO_STABLEHLO, &lowered)?;
        keep(Stage::StableHlo, &lowered)?;
        let entry = lowered.function(&options.entry)?;
        let params = traced.function(&options.entry)?.body.params.len();
        if let Some(position) = options.donated.iter().find(|&&position| position >= params) {
            return Err(invalid!("cannot donate parameter {position} of a function that has {params}"));
        }
        // Lowering may have put a token first.
        let positions = options.donated.iter().map(|it| it + entry.body.params.len() - params).collect_vec();
        let tensors = |values: &[Value]| {
            values.iter().flat_map(|&it| entry.body.ty(it).tensors()).cloned().collect_vec()
        };
        let (input_types, mut output_types) = (tensors(&entry.body.params), tensors(&entry.body.results));
        output_types.pop_if(|_| nan_origins.is_some());
        let of_param = |(position, &param): (usize, &Value)| {
            vec![positions.contains(&position); tensors(&[param]).len()]
        };
        let (donated, has_effects) =
            (entry.body.params.iter().enumerate().flat_map(of_param).collect(), entry.body.has_effects());
        let finished = |programs, backend, report| Self {
            programs,
            backend,
            input_types,
            output_types,
            donated,
            has_effects,
            report,
            nan_origins,
        };
        if let Some(client) = &options.plugin {
            let mut bound = lowered.clone();
            bound.bindings.extend(options.callbacks.iter().map(LoadedCallback::handle));
            let backend = Backend::Plugin(PluginLaunch::new(client, &bound, entry, placement, &positions)?);
            return Ok(finished(programs, backend, ShardingReport::default()));
        }

        let (mut program, mut launch, mut report) = (lowered.only(entry), None, ShardingReport::default());
        program.bindings.extend(options.callbacks.iter().map(LoadedCallback::handle));
        let mut threads = options.threads.unwrap_or_else(rayon::current_num_threads);
        if !placement.is_default() || !entry.meshes().is_empty() {
            let partitioned = partitioned(&program, entry)?;
            let client =
                if options.across_processes { Topology::world } else { |count| Ok(Topology::cpu(count)) };
            threads /= launch.insert(Launch::new(&partitioned, placement, client)?).device_count.max(1);
            (program, report) = (partitioned.program, partitioned.report);
            keep(Stage::Partitioned, &program)?;
        }

        LoadedCallback::all(&program).iter().try_for_each(|it| it.0.function.prepare(options.engine))?;
        program = passes::run(passes::TO_BOUND, &program)?;
        interpret::check_supported(&program.functions[0].body)?;
        passes::check_bound(&program)?;
        if options.engine == Engine::Jit {
            program = passes::run(passes::TO_OPTIMIZED, &program)?;
        }
        keep(Stage::Optimized, &program)?;

        let target = |threads: usize| {
            let threads = threads.clamp(1, rayon::current_num_threads());
            let target = Target::new(options.isa, options.dot_products, threads, options.thresholds);
            Target { start: options.start.clone(), ..target }
        };
        let function = match options.engine {
            Engine::Jit => {
                let body = precomputed(&program.into_main(), &|| target(1))?;
                CpuFunction::new(body, &positions, Some(target(threads)))?
            }
            _ => CpuFunction::new(program.into_main(), &positions, None)?,
        };
        let compilation = finished(programs, Backend::Cpu(function.into(), launch), report);
        for stage in [Stage::Plan, Stage::Kernels, Stage::Llvm, Stage::Asm]
            .into_iter()
            .filter(|_| options.engine == Engine::Jit)
        {
            folder.write(stage, || compilation.dump(stage))?;
        }
        Ok(compilation)
    }

    /// The type of each result, and its sharding if it is committed.
    pub fn outputs(&self) -> Vec<(TensorType, Option<Sharding>)> {
        let placed = match &self.backend {
            Backend::Plugin(plugin) => &plugin.outputs[..],
            Backend::Cpu(_, launch) => launch.as_ref().map_or(&[][..], |launch| &launch.outputs),
        };
        self.output_types
            .iter()
            .enumerate()
            .map(|(at, ty)| (ty.clone(), placed.get(at).map(|it| it.1.clone())))
            .collect()
    }

    /// See [`Launch::ticket`].
    pub fn ticket(&self) -> Result<Option<Ticket>> {
        if let Backend::Cpu(_, Some(launch)) = &self.backend { launch.ticket() } else { Ok(None) }
    }

    /// `inputs` have the [input types](Self::input_types).
    pub fn run(
        &self,
        inputs: Vec<Storage>,
        closures: &[HostFunction],
        ticket: Option<Ticket>,
    ) -> Result<Vec<Storage>> {
        let mut results = self.launch(inputs, closures, ticket)?;
        if let Some(origins) = &self.nan_origins {
            origins.check(results.pop().expect("the origin is a result").into_host()?.bits_at(0) as usize)?;
        }
        Ok(results)
    }

    fn launch(
        &self,
        inputs: Vec<Storage>,
        closures: &[HostFunction],
        ticket: Option<Ticket>,
    ) -> Result<Vec<Storage>> {
        match &self.backend {
            Backend::Plugin(plugin) => plugin.run(inputs),
            Backend::Cpu(function, Some(launch)) => launch.run(function, inputs, closures, ticket),
            Backend::Cpu(function, None) => {
                let env = Environment { closures: closures.to_vec(), ..Environment::default() };
                let arguments = inputs.into_iter().map(Storage::into_host).collect::<Result<_>>()?;
                Ok(function.run(&env, arguments)?.into_iter().map(Storage::Host).collect())
            }
        }
    }

    pub fn cpu(&self) -> Result<&CpuFunction> {
        let Backend::Cpu(function, _) = &self.backend else {
            return Err(invalid!("a PJRT plugin does not show its plan or its kernels"));
        };
        Ok(function)
    }

    pub fn device_count(&self) -> usize {
        if let Backend::Cpu(_, Some(launch)) = &self.backend { launch.device_count } else { 1 }
    }

    /// One of the stages that are programs.
    pub fn program(&self, stage: Stage) -> &Program {
        &self.programs.iter().find(|kept| kept.0 == stage).unwrap_or(&self.programs[1]).1
    }

    pub fn dump(&self, stage: Stage) -> Result<String> {
        match stage {
            Stage::Traced | Stage::StableHlo | Stage::Partitioned | Stage::Optimized => {
                lower::print(self.program(stage), false)
            }
            Stage::Plan => Ok(self.cpu()?.native()?.describe()),
            Stage::Kernels => Ok(self.cpu()?.native()?.source().mlir()),
            Stage::Llvm => self.cpu()?.native()?.source().llvm_ir(),
            Stage::Asm => self.cpu()?.native()?.source().assembly(),
        }
    }
}
