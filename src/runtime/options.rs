//! What a caller says about compiling.

use super::pjrt;
use crate::channels::LoadedCallback;
use crate::compile::Start;
use crate::engine::Engine;
use crate::ir::Literal;
use crate::lower::MlirPass;
use crate::settings::Settings;
use tracelo_runtime::execute::InstructionSet;

/// How [`Executable::compile`](crate::Executable::compile) compiles. The default is `@main`, as native code, on all cores.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The name of the function.
    pub entry: String,
    /// The engine that runs the function.
    pub engine: Engine,
    /// The most threads that a call may use.
    pub threads: Option<usize>,
    /// The positions of the parameters whose memory a call may reuse, if nothing else holds their arrays. Those that the
    /// module marks, as JAX's `donate_argnums` does, are donated too.
    pub donated: Vec<usize>,
    /// The closures for the host channels, infeeds and outfeeds of a module that was read. A traced module has its own.
    pub callbacks: Vec<LoadedCallback>,
    /// A PJRT plugin to run on, in place of the engine.
    pub plugin: Option<pjrt::Client>,
    /// The most that each symbolic extent may be, by its name. With these, one plan serves every shape up to them, and a
    /// larger one is an error. An extent that its file does not name is called like `arg0_dim1`.
    pub bounds: Vec<(String, usize)>,
    /// The most combinations of shapes for which a function with symbolic shapes keeps code. The default is 32.
    pub cached_shapes: usize,
    /// How many traces a [jitted](crate::jit) function keeps, with their code. It forgets the one that was used longest ago.
    /// The default is 256.
    pub cached_traces: usize,
    /// Makes a call whose results hold a NaN fail with the line where it first appeared. Calls are slower.
    /// `TRACELO_DEBUG_NANS=1` makes it the default, also for ops outside `jit`.
    pub debug_nans: bool,
    /// Makes a call return before it has run: see [`Jit::asynchronous`](crate::Jit::asynchronous).
    pub asynchronous: bool,
    /// Runs a module whose mesh names no devices on those of [`Client::world`](crate::sharding::Client::world).
    pub across_processes: bool,
    /// Makes [`Executable::load`](crate::Executable::load) map its file: see [`tracelo_runtime::LoadOptions::share_weights`].
    pub share_weights: bool,
    /// The loose rewrites to make, by name: `winograd`, `divide-last`, `int8-activations`, `bf16-pairs` or
    /// `narrow-products`. Each is faster,
    /// but can change more than a result's last bits, as `docs/numerics.md` says. The default is those in
    /// `TRACELO_ALLOW`, or none.
    pub allow: Vec<String>,
    /// The passes to run on the function's MLIR module, in order, before any of Tracelo's optimizations.
    pub mlir_passes: Vec<MlirPass>,
    /// Prints to standard error which rewrites and fusions were made at which source line, and why others were not.
    /// `TRACELO_REMARKS=1` makes it the default.
    pub remarks: bool,
    /// Prints to standard error how long each pass and phase took. `TRACELO_TIME_PASSES=1` makes it the default.
    pub time_passes: bool,
    pub(crate) instructions: InstructionSet,
    /// Tests shrink the machine model's thresholds by this factor.
    pub(crate) size_divisor: usize,
    pub(crate) start: Start,
    /// See [`Context::captures`](crate::passes::Context::captures).
    pub(crate) captures: Vec<Option<Literal>>,
    pub(crate) builds_mlir: bool,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            entry: "main".into(),
            engine: Engine::default(),
            threads: None,
            donated: Vec::new(),
            callbacks: Vec::new(),
            plugin: None,
            bounds: Vec::new(),
            cached_shapes: 32,
            cached_traces: 256,
            asynchronous: false,
            across_processes: false,
            share_weights: false,
            debug_nans: Settings::get().debug_nans,
            allow: Settings::get().allow.clone(),
            remarks: Settings::get().remarks,
            time_passes: Settings::get().time_passes,
            instructions: InstructionSet::host(),
            size_divisor: 1,
            start: Start::default(),
            captures: Vec::new(),
            mlir_passes: Vec::new(),
            builds_mlir: true,
        }
    }
}

impl CompileOptions {
    /// Adds to the [bounds](Self::bounds).
    #[must_use]
    pub fn with_bound(mut self, extent: &str, most: usize) -> Self {
        self.bounds.push((extent.into(), most));
        self
    }

    /// Returns these options, with the `earlier` value of each one that is at its default.
    pub(crate) fn over(self, earlier: Self) -> Self {
        fn latest<T: PartialEq>(new: T, default: T, old: T) -> T {
            if new == default { old } else { new }
        }
        let default = Self::default();
        Self {
            entry: latest(self.entry, default.entry, earlier.entry),
            engine: latest(self.engine, default.engine, earlier.engine),
            threads: self.threads.or(earlier.threads),
            donated: latest(self.donated, default.donated, earlier.donated),
            callbacks: if self.callbacks.is_empty() { earlier.callbacks } else { self.callbacks },
            plugin: self.plugin.or(earlier.plugin),
            bounds: [earlier.bounds, self.bounds].concat(),
            cached_shapes: latest(self.cached_shapes, default.cached_shapes, earlier.cached_shapes),
            cached_traces: latest(self.cached_traces, default.cached_traces, earlier.cached_traces),
            debug_nans: latest(self.debug_nans, default.debug_nans, earlier.debug_nans),
            asynchronous: self.asynchronous || earlier.asynchronous,
            across_processes: self.across_processes || earlier.across_processes,
            share_weights: self.share_weights || earlier.share_weights,
            allow: latest(self.allow, default.allow, earlier.allow),
            mlir_passes: [earlier.mlir_passes, self.mlir_passes].concat(),
            remarks: latest(self.remarks, default.remarks, earlier.remarks),
            time_passes: latest(self.time_passes, default.time_passes, earlier.time_passes),
            // Only tests set the rest.
            instructions: self.instructions,
            size_divisor: self.size_divisor,
            start: self.start,
            captures: Vec::new(),
            builds_mlir: self.builds_mlir,
        }
    }

    /// Compiles for the instruction set that `TRACELO_ISA=isa` would, with caches and thresholds `divisor` times
    /// smaller. Small programs then take the paths of large ones.
    #[doc(hidden)]
    pub fn for_tests(isa: &str, divisor: usize) -> Self {
        Self {
            instructions: InstructionSet::best_up_to(InstructionSet::limit_named(isa)),
            size_divisor: divisor.max(1),
            ..Self::default()
        }
    }

    /// Takes the shortcut of eager ops and of a build without MLIR, which builds no MLIR module.
    #[doc(hidden)]
    pub fn without_mlir(self) -> Self {
        Self { builds_mlir: false, ..self }
    }

    /// Emulates the kernels, at least for the first call.
    #[doc(hidden)]
    pub fn emulated(self) -> Self {
        Self { start: Start { emulated_cycles: Some(usize::MAX), saved: None }, ..self }
    }
}
