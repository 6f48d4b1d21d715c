//! Compiles a function for this process: it runs the pipeline, plans the result, and keeps each stage for dumping.

use std::cell::LazyCell;
use std::time::Duration;

use tracelo_runtime::file::EntryRecord;
use tracelo_runtime::program::Function as Loaded;
use tracelo_runtime::system::cancellation::{checkpoint, shielded};
use tracelo_runtime::tensor::Shapes;

use super::ahead::{interpreted_steps, is_interpreted, labels};
use super::dump::Folder;
use super::profile::{recorded, tabulate};
use super::signature::Signature;
use super::{CompileOptions, CpuFunction};
use crate::channels::{Environment, HostFunction, LoadedCallback};
use crate::common::*;
use crate::devices::Topology;
use crate::devices::processes::Ticket;
use crate::ir::*;
use crate::lower;
use crate::machine::Caches;
use crate::passes::transform::NanOrigins;
use crate::passes::{Consumer, Rewritten, ShardingReport, Stage};
use crate::runtime::device::{Launch, Placement, Sharding, Storage};
use crate::runtime::pjrt::PluginLaunch;

pub(crate) struct Compilation {
    /// The stages that are programs, in order. One that was not needed is the same as `StableHlo`.
    programs: Vec<(Stage, Program)>,
    pub backend: Backend,
    /// The tensors among the parameters.
    pub input_types: Vec<TensorType>,
    output_types: Vec<TensorType>,
    /// If extents vary, the shapes that the function takes. The types above are then those at the bounds.
    pub shapes: Option<Shapes>,
    pub has_effects: bool,
    pub report: ShardingReport,
    /// The places where a NaN may begin. If these are tracked, the function has one more result, which names one.
    nan_origins: Option<NanOrigins>,
}

pub(crate) enum Backend {
    /// With a launch, the function is what each of its devices runs.
    Cpu(Arc<CpuFunction>, Option<Launch>),
    Plugin(PluginLaunch),
    /// A function from a file that was compiled ahead of time.
    Loaded(Box<Loaded>),
}

/// Runs `compile` in the standard floating-point mode and on a large stack, since nested regions make every phase recurse.
/// It cannot be cancelled, since what it makes is kept for later calls.
pub(super) fn with_room<T>(compile: impl FnOnce() -> Result<T>) -> Result<T> {
    crate::settings::Settings::check()?;
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    stacker::maybe_grow(6 << 20, 16 << 20, || shielded(compile))
}

impl Compilation {
    pub fn new(traced: &Program, placement: &Placement, options: &CompileOptions) -> Result<Self> {
        let title = options.title(traced);
        with_room(|| options.explain().report(title, || Self::compile(traced, placement, options)))
    }

    /// Wraps a function from a file, which keeps no stage but the plan.
    pub fn loaded(function: Loaded) -> Self {
        Self {
            programs: Vec::new(),
            input_types: function.record.inputs.clone(),
            output_types: function.record.outputs.clone(),
            shapes: function.record.shapes.clone(),
            has_effects: function.callees.iter().any(|callee| !is_interpreted(&callee.action)),
            report: ShardingReport::default(),
            nan_origins: None,
            backend: Backend::Loaded(function.into()),
        }
    }

    fn compile(traced: &Program, placement: &Placement, options: &CompileOptions) -> Result<Self> {
        let consumer = options.consumer();
        let (folder, mut programs) = (Folder::from_environment(&options.entry), Vec::new());
        let keep = |stage: Stage, program: &Program| {
            programs.push((stage, program.clone()));
            folder.write(stage, || lower::print(&stage.completed(program)?, true))
        };
        let Rewritten { lowered, nan_origins, partitioned, body, sizes } =
            options.pipeline(consumer, !placement.is_default())?.run(traced, keep)?;
        let entry = lowered.function(&options.entry)?;
        let Signature { inputs: input_types, outputs: mut output_types, donated_params } =
            Signature::of(traced, entry, options)?;
        output_types.pop_if(|_| nan_origins.is_some());

        let backend = if let Some(client) = &options.plugin {
            Backend::Plugin(PluginLaunch::new(client, &lowered, entry, placement, &donated_params)?)
        } else {
            let client =
                if options.across_processes { Topology::world } else { |count| Ok(Topology::cpu(count)) };
            let launch = partitioned.as_ref().map(|it| Launch::new(it, placement, client)).transpose()?;
            LoadedCallback::all(&lowered).iter().try_for_each(|it| it.0.function.prepare(options.engine))?;
            let (cores, devices) =
                (rayon::current_num_threads(), launch.as_ref().map_or(1, |it| it.device_count));
            let threads = (options.threads.unwrap_or(cores) / devices.max(1)).clamp(1, cores);
            let target = (consumer == Consumer::Jit)
                .then(|| options.target(options.instructions, threads, Caches::host()));
            Backend::Cpu(
                CpuFunction::new(options.name(traced), body, &donated_params, sizes.as_ref(), target)?.into(),
                launch,
            )
        };
        let (has_effects, report) =
            (entry.body.has_effects(), partitioned.map(|it| it.report).unwrap_or_default());
        let shapes = sizes.map(|sizes| sizes.shapes);
        let compilation =
            Self { programs, backend, input_types, output_types, shapes, has_effects, report, nan_origins };
        if consumer == Consumer::Jit {
            for stage in [Stage::Plan, Stage::Kernels, Stage::Llvm, Stage::Asm] {
                folder.write(stage, || compilation.dump(stage))?;
            }
        }
        Ok(compilation)
    }

    /// The type of each result, and its sharding if it is committed.
    pub fn outputs(&self) -> Vec<(TensorType, Option<Sharding>)> {
        let placed = match &self.backend {
            Backend::Plugin(plugin) => &plugin.outputs[..],
            Backend::Cpu(_, launch) => launch.as_ref().map_or(&[][..], |launch| &launch.outputs),
            Backend::Loaded(_) => &[],
        };
        let sharding = |at: usize| placed.get(at).map(|it| it.1.clone());
        self.output_types.iter().enumerate().map(|(at, ty)| (ty.clone(), sharding(at))).collect()
    }

    /// The entry of the file that the function was loaded from, if it was.
    pub fn record(&self) -> Option<&EntryRecord> {
        if let Backend::Loaded(function) = &self.backend { Some(&function.record) } else { None }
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
        let on_host = |inputs: Vec<Storage>, run: &dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>>| {
            let arguments = inputs.into_iter().map(Storage::into_host).collect::<Result<_>>()?;
            Ok(run(arguments)?.into_iter().map(Storage::Host).collect())
        };
        let mut results = match &self.backend {
            Backend::Plugin(plugin) => checkpoint().and_then(|()| plugin.run(inputs)),
            Backend::Loaded(function) => on_host(inputs, &|arguments| {
                let (name, labels) = (&function.record.name, LazyCell::new(|| labels(function)));
                function.check(&arguments)?;
                function.with_executor(|executor| recorded(executor, name, || &labels, arguments))
            }),
            Backend::Cpu(function, Some(launch)) => launch.run(function, inputs, closures, ticket),
            Backend::Cpu(function, None) => {
                let env = Environment { closures: closures.to_vec(), ..Environment::default() };
                on_host(inputs, &|arguments| function.run(&env, arguments))
            }
        }?;
        if let Some(origins) = &self.nan_origins {
            origins.check(results.pop().expect("the origin is a result").into_host()?.bits_at(0) as usize)?;
        }
        Ok(results)
    }

    pub fn cpu(&self) -> Result<&CpuFunction> {
        match &self.backend {
            Backend::Cpu(function, _) => Ok(function),
            Backend::Plugin(_) => Err(invalid!("a PJRT plugin does not show its plan or its kernels")),
            Backend::Loaded(_) => Err(no_stages()),
        }
    }

    /// An estimate of the most cycles that a call may take, or `usize::MAX` if there is none.
    pub fn most_cycles(&self) -> usize {
        let Backend::Cpu(function, _) = &self.backend else { return usize::MAX };
        function.most_cycles.saturating_mul(self.device_count())
    }

    pub fn peak_bytes(&self) -> Result<usize> {
        let Backend::Loaded(function) = &self.backend else {
            return Ok(self.cpu()?.native()?.plan.peak_bytes() * self.device_count());
        };
        Ok(function.plan.peak_bytes())
    }

    pub fn interpreted_steps(&self) -> Result<usize> {
        let Backend::Loaded(function) = &self.backend else { return Ok(self.cpu()?.interpreted_steps()) };
        Ok(interpreted_steps(function))
    }

    pub fn profile(&self, arguments: &[Tensor], duration: Duration) -> Result<String> {
        let Backend::Loaded(function) = &self.backend else {
            return self.cpu()?.profile(arguments, duration);
        };
        function.check(arguments)?;
        let described = (&function.plan, &labels(function));
        function.with_executor(|executor| tabulate(executor, described, None, arguments, duration))
    }

    pub fn device_count(&self) -> usize {
        if let Backend::Cpu(_, Some(launch)) = &self.backend { launch.device_count } else { 1 }
    }

    /// Returns the program at one of the stages up to `Optimized`.
    pub fn program(&self, stage: Stage) -> &Program {
        &self.kept(stage).1
    }

    fn kept(&self, stage: Stage) -> &(Stage, Program) {
        self.programs.iter().find(|kept| kept.0 == stage).unwrap_or(&self.programs[1])
    }

    pub fn dump(&self, stage: Stage) -> Result<String> {
        match stage {
            _ if self.programs.is_empty() => Err(no_stages()),
            Stage::Traced | Stage::StableHlo | Stage::Partitioned | Stage::Optimized => {
                let (stage, program) = self.kept(stage);
                lower::print(&stage.completed(program)?, false)
            }
            Stage::Plan => Ok(self.cpu()?.native()?.describe()),
            Stage::Kernels => Ok(self.cpu()?.native()?.source().mlir()),
            Stage::Llvm => self.cpu()?.native().and_then(|it| it.source().llvm_ir(&it.machine())),
            Stage::Asm => self.cpu()?.native().and_then(|it| it.source().assembly(&it.machine())),
        }
    }
}

fn no_stages() -> Error {
    invalid!("a compiled program does not keep its stages")
}
