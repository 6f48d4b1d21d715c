//! Compiles a Rust function by tracing it.

use std::sync::OnceLock;

use super::assumptions::{note_assumptions, noting_assumptions};
use super::callback::forget_failure;
use super::executable::Executable;
use super::freeze::{varying_leaves, with_varying_leaves};
use super::fuser::{note_call, noting_calls};
use super::sharding::varying::{note_derivative_across_devices, noting_derivatives};
use super::trace::is_tracing;
use super::trace_cache::TraceCache;
use super::tree::Signature;
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{dynamic_shapes, with_dynamic_shapes};
use crate::runtime::CompileOptions;
use crate::runtime::device::Placement;
use crate::{MlirPass, Module};

/// Wraps a function so that it runs as native code. It is traced and compiled once for each combination of its
/// argument's structure, shapes and dtypes, of which it keeps the [most recent](CompileOptions::cached_traces).
///
/// ```
/// use tracelo::prelude::*;
///
/// let norm = jit(|x: Array| x.square().sum(..).sqrt());
/// assert_eq!(norm.call(Array::from([3.0f32, 4.0]))?.item::<f32>()?, 5.0);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn jit<In: Tree, Out: Tree, F: Fn(In) -> Out>(function: F) -> Jit<F, In, Out> {
    let (location, options) = (Location::caller(), CompileOptions::default());
    Jit { function, location, options, traces: TraceCache::default() }
}

/// A function with its traces and their compiled code: see [`jit`]. Many threads may call it at once.
#[derive(derive_more::Debug)]
#[debug("Jit({location})")]
pub struct Jit<F, In, Out> {
    pub(super) function: F,
    pub(super) location: Location,
    /// The positions in `donated` count elements of the argument tuple here, and not leaves.
    pub(super) options: CompileOptions,
    traces: TraceCache<Code, Shell<In, Out>>,
}

struct Trace<In, Out> {
    code: Arc<Code>,
    shell: Arc<Shell<In, Out>>,
}

/// The trees of a trace, without their data.
struct Shell<In, Out> {
    argument: In,
    result: Out,
}

struct Code {
    closure: Closure,
    placement: Placement,
    assumptions: Vec<Assumption>,
    calls_fusible: bool,
    differentiates_across_devices: bool,
    executable: OnceLock<Executable>,
}

/// A function as [`Jit::trace`] has traced it, with the `tracelo.*` ops still in it. `Display` prints its module.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{module}")]
pub struct Traced {
    module: Module,
    /// The options of the `jit` that also apply to a compiled program.
    pub(super) options: CompileOptions,
}

/// A jitted function that [`Jit::compile`] has fixed to one type of argument. It never traces or compiles again.
#[derive(derive_more::Debug)]
#[debug("Specialized {{ .. }}")]
pub struct Specialized<In, Out> {
    trace: Trace<In, Out>,
    signature: Signature,
}

impl<In: Tree, Out: Tree, F: Fn(In) -> Out> Jit<F, In, Out> {
    /// Lets a call reuse the memory of these elements of the argument tuple, if it is handed the only reference to an
    /// array. An array that has a clone elsewhere is never changed, so move the argument in.
    #[must_use]
    pub fn donate(self, arguments: impl Shape) -> Self {
        let donated = arguments.list().into_iter().map(|position| position as usize).collect();
        let options = CompileOptions { donated, ..self.options.clone() };
        self.set_options(options)
    }

    /// Makes a call return at once, with results that [become ready](Array::is_ready) on another thread. A failure while running
    /// then comes out when a result is read or awaited, or from [`effects_barrier`](crate::host::effects_barrier).
    ///
    /// The calls of one thread run in order, and at most 32 are queued. A function whose last call took less time than
    /// handing it to another thread would take runs on the calling thread.
    #[must_use]
    pub fn asynchronous(self) -> Self {
        let options = CompileOptions { asynchronous: true, ..self.options.clone() };
        self.set_options(options)
    }

    /// Runs the function on a PJRT plugin's devices, where its results then stay.
    #[must_use]
    pub fn on(self, client: &crate::pjrt::Client) -> Self {
        let options = CompileOptions { plugin: Some(client.clone()), ..self.options.clone() };
        self.set_options(options)
    }

    /// Runs a pass on the function's MLIR module, after any that were added before, whenever the function is lowered,
    /// compiled or exported. Inside another trace the function has no module of its own, so only the outer passes run.
    #[must_use]
    pub fn with_mlir_pass(self, pass: MlirPass) -> Self {
        let mut options = self.options.clone();
        options.mlir_passes.push(pass);
        self.set_options(options)
    }

    /// Sets each of the options that is not at its default. The others stay as [`donate`](Self::donate), [`on`](Self::on) or
    /// an earlier call has set them, and MLIR passes are added to the earlier ones. `options.donated` counts elements of the
    /// argument tuple, as `donate` does.
    #[must_use]
    pub fn with_options(self, options: CompileOptions) -> Self {
        let options = options.over(self.options.clone());
        self.set_options(options)
    }

    fn set_options(self, options: CompileOptions) -> Self {
        Self { options, traces: TraceCache::default(), ..self }
    }

    /// Runs the function, or gives the first error in tracing, compiling or running it. Inside another trace, the call
    /// becomes part of that one.
    #[track_caller]
    pub fn call(&self, argument: In) -> Result<Out> {
        let trace = self.traced(&argument).map_err(forget_failure)?;
        if !is_tracing() {
            self.compile_once(&trace, &argument)?;
        }
        trace.call(Location::caller(), argument)
    }

    /// [`call`](Self::call) for use inside formulas: an error poisons the result. If the result's type has no fixed
    /// structure to poison, as a `Vec` has not, an error acts as it does in [`Array::shape`].
    #[track_caller]
    pub fn apply(&self, argument: In) -> Out {
        let location = Location::caller();
        self.call(argument).unwrap_or_else(|error| lift_at(location, || Err(error), Out::filled_with))
    }

    /// Traces the function for arguments of these types, which may be [placeholders](crate::placeholder).
    pub fn trace(&self, argument: &In) -> Result<Traced> {
        let trace = self.traced(argument)?;
        let (donated, allow) = (self.donated_leaves(argument)?, self.options.allow.clone());
        let CompileOptions { remarks, time_passes, .. } = self.options;
        let mlir_passes = self.options.mlir_passes.clone();
        let given = trace.bounds().into_iter().filter_map(|(name, most)| Some((name, most?)));
        let bounds = given.chain(self.options.bounds.clone()).collect();
        let options = CompileOptions {
            donated,
            allow,
            bounds,
            mlir_passes,
            remarks,
            time_passes,
            ..Default::default()
        };
        Ok(Traced { module: trace.module(&self.location)?, options })
    }

    /// Traces the function and lowers it, to the StableHLO module that [`call`](Self::call) compiles. Its `@main` takes
    /// the leaves of the argument that are not [frozen](crate::freeze).
    pub fn lower(&self, argument: &In) -> Result<Module> {
        self.traced(argument)?.module(&self.location)?.lowered(&self.options.mlir_passes)
    }

    /// Traces, lowers and compiles the function ahead of its first call. If the argument has symbolic [extents](Extent), the
    /// result takes every shape in their ranges. Each then needs an upper bound for there to be one plan; otherwise plans are
    /// made as for an [`Executable`] without bounds.
    pub fn compile(&self, argument: &In) -> Result<Specialized<In, Out>> {
        let trace = self.traced(argument)?;
        self.compile_once(&trace, argument)?;
        Ok(Specialized { signature: trace.signature(argument)?, trace })
    }

    fn traced(&self, argument: &In) -> Result<Trace<In, Out>> {
        let mut signature = Signature::for_tracing(argument)?;
        with_context(|context| context.hash_surroundings(&mut signature));
        while let Some((code, shell)) = self.traces.get(&signature) {
            if !shell.argument.settings_differ(argument) {
                return Ok(Trace { code, shell });
            }
            signature.advance();
        }
        // No lock is held while tracing, since the function may call itself on other types.
        let (leaves, function) =
            (varying_leaves(argument), |it| (self.function)(with_varying_leaves(argument, it)));
        let trace = || noting_assumptions(|| trace_at(&self.location, &leaves, function));
        let (((traced, assumptions), calls_fusible), differentiates_across_devices) =
            noting_derivatives(|| noting_calls(trace));
        let (result, closure) = traced?;
        let committed = leaves.iter().chain(&closure.captures).map(|it| it.commitment().cloned()).collect();
        let placement = Placement::of(&closure.body, committed).map_err(|error| error.at(&self.location))?;
        let executable = OnceLock::new();
        let code = Code {
            closure,
            placement,
            assumptions,
            calls_fusible,
            differentiates_across_devices,
            executable,
        };
        // A trace must not keep a frozen argument alive.
        let shell = Shell { argument: without_data(argument), result: without_data(&result) };
        let mut trace = (Arc::new(code), Arc::new(shell));
        if signature.is_key() {
            let capacity = self.options.cached_traces;
            let kept = self.traces.insert(signature, &argument.leaves(), trace.clone(), capacity);
            if !kept.1.argument.settings_differ(argument) {
                trace = kept;
            }
        }
        Ok(Trace { code: trace.0, shell: trace.1 })
    }

    fn compile_once(&self, trace: &Trace<In, Out>, argument: &In) -> Result<()> {
        if trace.code.executable.get().is_none() {
            let (donated, bounds) = (self.donated_leaves(argument)?, self.bounds(trace));
            let options = CompileOptions { donated, bounds, ..self.options.clone() };
            let Code { placement, closure, .. } = &*trace.code;
            let executable = Executable::with_captures(
                &trace.program(&self.location)?,
                placement,
                &options,
                &closure.captures,
            )?;
            trace.code.executable.get_or_init(|| executable);
        }
        Ok(())
    }

    /// Returns the bound of each of the trace's symbols, or none unless all have one. Those of the options come first.
    fn bounds(&self, trace: &Trace<In, Out>) -> Vec<(String, usize)> {
        let chosen = |(name, most): (String, Option<usize>)| {
            let given = self.options.bounds.iter().rfind(|bound| bound.0 == name).map(|bound| bound.1);
            Some((name, given.or(most)?))
        };
        trace.bounds().into_iter().map(chosen).collect::<Option<_>>().unwrap_or_default()
    }

    /// Returns the positions, among the compiled function's inputs, of the leaves of the donated arguments.
    fn donated_leaves(&self, argument: &In) -> Result<Vec<usize>> {
        let (mut leaves, mut donated) = (argument.leaves().into_iter(), Vec::new());
        let varying = |size| leaves.by_ref().take(size).filter(|leaf| leaf.frozen_number().is_none()).count();
        let sizes = argument.argument_sizes().into_iter().map(varying).collect_vec();
        for &position in &self.options.donated {
            let missing = || invalid!("cannot donate argument {} of {}", position as i64, sizes.len());
            require!(position < sizes.len(), missing().at(&self.location));
            let first: usize = sizes[..position].iter().sum();
            donated.extend(first..first + sizes[position]);
        }
        Ok(donated)
    }
}

impl<In, Out: Tree> Trace<In, Out> {
    fn program(&self, location: &Location) -> Result<Program> {
        let Code { closure, placement, assumptions, .. } = &*self.code;
        let program = placement.program(&closure.body);
        if !closure.body.is_symbolic() {
            return Ok(program);
        }
        let placed =
            || unsupported!("a function with symbolic extents runs only on the default device").at(location);
        require!(placement.is_default(), placed());
        with_dynamic_shapes(&program, closure.captures.len(), assumptions)
            .map_err(|error| error.reworded(spelled).at(location))
    }

    fn module(&self, location: &Location) -> Result<Module> {
        Ok(Module { program: self.program(location)?.into(), captures: self.code.closure.captures.clone() })
    }

    fn bounds(&self) -> Vec<(String, Option<usize>)> {
        dynamic_shapes::bounds(&self.code.closure.body)
    }

    /// Returns what an argument must have in common with the one that was traced. Code with symbols checks shapes itself.
    fn signature(&self, argument: &impl Tree) -> Result<Signature> {
        if self.code.closure.body.is_symbolic() {
            Signature::for_any_extents(argument)
        } else {
            Signature::for_calling(argument)
        }
    }

    fn executable(&self) -> &Executable {
        self.code.executable.get().expect("it is compiled before it runs")
    }

    fn run(&self, argument: impl Tree) -> Result<Out> {
        let inputs = varying_leaves(&argument);
        // A donated array must have no other holder.
        drop(argument);
        Ok(with_results(&self.shell.result, Ok(self.executable().call(inputs)?)))
    }

    /// Runs the compiled code or, inside a trace, emits a call of the function.
    fn call(&self, location: Location, argument: impl Tree) -> Result<Out> {
        if !is_tracing() {
            return self.run(argument).map_err(|error| error.at(&location));
        }
        note_assumptions(self.code.assumptions.iter().cloned());
        if self.code.calls_fusible {
            note_call();
        }
        if self.code.differentiates_across_devices {
            note_derivative_across_devices();
        }
        // A callee is closed, so its captures are passed to it.
        let operands = [varying_leaves(&argument), self.code.closure.captures.clone()].concat();
        let callee = Closure::closed(self.code.closure.body.clone());
        let call = || emit_with(Op::Call { callee: "jit".into() }, &operands, &[callee]);
        let results = lift_at(location, call, |poisoned| Some(vec![poisoned.clone()]));
        results.iter().try_for_each(|result| result.check().map(drop))?;
        Ok(with_results(&self.shell.result, Ok(results)))
    }
}

impl<In: Tree, Out: Tree> Specialized<In, Out> {
    /// Runs the function on an argument of the types that it was compiled for.
    #[track_caller]
    pub fn call(&self, argument: In) -> Result<Out> {
        let location = Location::caller();
        self.signature.check_comparable().map_err(|error| error.at(&location))?;
        let fits = self.trace.signature(&argument)?.fits(&self.signature)
            && !self.trace.shell.argument.settings_differ(&argument);
        let misfit = |given| type_error!("the function was compiled for another argument than ({given})");
        require!(fits, misfit(describe(&argument.leaves())).at(&location));
        self.trace.call(location, argument)
    }

    /// The compiled code, for its stages and its memory use.
    pub fn executable(&self) -> &Executable {
        self.trace.executable()
    }
}

impl Traced {
    /// The module, which [`Module::to_stablehlo`] lowers. It does not hold the `jit`'s MLIR passes; [`Jit::lower`] runs those.
    pub fn module(&self) -> &Module {
        &self.module
    }
}
