//! A module's function, compiled, over arrays.

use std::borrow::Cow;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracelo_runtime::program::choose;

use super::callback::{Dispatched, forget_failure};
use super::queue;
use super::zeros;
use crate::Module;
use crate::engine::Engine;
use crate::frontend::common::*;
use crate::host::{HostFunction, LoadedCallback};
use crate::ir::*;
use crate::passes::Stage;
use crate::runtime::device::{Placed, Placement, Storage};
use crate::runtime::profile::Recording;
use crate::runtime::queue::{Lane, MOST_QUEUED, QUICK_CYCLES};
use crate::runtime::{Backend, Compilation, CompileOptions, ShapeCache, ahead};
use crate::saving::write_atomically;
use crate::sharding::ShardingReport;
use tracelo_runtime::file::{EntryRecord, File, Index};
use tracelo_runtime::tensor::{Formula, SymbolicType};

/// The machine code of one function, compiled from a [`Module`] or loaded from a compiled program. Any number of threads
/// may call it at once.
///
/// Its inputs and results are the arrays among the function's parameters and results: tuples are flattened, and
/// tokens are supplied and dropped. A function with shardings runs on as many CPU devices as its mesh has, and takes
/// and gives whole arrays.
///
/// With [bounds](CompileOptions::bounds), one plan serves all the shapes of a function with symbolic ones. Without them, it is
/// compiled when it is called: for each of its first four combinations of shapes, then once for any shape, and again for one
/// that takes a large share of the calls. The methods that describe its code describe that of the last call.
///
/// ```
/// use tracelo::{CompileOptions, Executable, Module};
/// # use tracelo::prelude::*;
/// let text = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
///     %y = stablehlo.negate %x : tensor<2xi32>
///     return %y : tensor<2xi32>
/// }";
/// let mut options = CompileOptions::default();
/// options.threads = Some(1);
/// let negate = Executable::compile(&Module::parse("negate.mlir", text)?, &options)?;
/// assert_eq!(negate.call(vec![Array::from([1, 2])])?[0].to_vec::<i32>()?, [-1, -2]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Executable {{ inputs: {}, .. }}", input_types.len())]
pub struct Executable {
    input_types: Vec<OpenType>,
    code: Code,
    /// The last inputs of the code, which the caller does not pass.
    captures: Vec<Array>,
    is_asynchronous: bool,
}

enum Code {
    Static(Arc<Compilation>),
    Symbolic(Box<ShapeCache>),
    /// The shapes that a file has, and the position of the one that was last called.
    Loaded(Vec<Arc<Compilation>>, AtomicUsize),
}

impl Executable {
    /// Compiles a function of the module. With `TRACELO_DUMP=DIR` set, it also writes every stage there.
    pub fn compile(module: &Module, options: &CompileOptions) -> Result<Self> {
        Self::with_captures(
            &module.program,
            &Placement::default(),
            options,
            module.captures_of(&options.entry),
        )
    }

    /// Takes the entry point `options.entry` from a file that [`AheadOfTime`](crate::AheadOfTime) or `tracelo compile` has
    /// written. If the file has it for several shapes, each call takes the one that fits. Saved callbacks are restored,
    /// unless the options have others for their channels.
    ///
    /// The file holds machine code, so it must be one that you would trust as a library. Once it is loaded, nothing
    /// that happens to the file affects the program, unless the options ask to [share its weights](CompileOptions::share_weights).
    pub fn load(path: impl AsRef<Path>, options: &CompileOptions) -> Result<Self> {
        Self::loaded(|threads| File::open(path.as_ref(), threads, options.share_weights), options)
    }

    /// [`Self::load`] for a file in memory, which is copied.
    pub fn from_bytes(bytes: &[u8], options: &CompileOptions) -> Result<Self> {
        Self::loaded(|threads| File::copy_of("the program", bytes, threads), options)
    }

    fn loaded(open: impl FnOnce(usize) -> Result<(File, Index)>, options: &CompileOptions) -> Result<Self> {
        let all = ahead::load(open, options, LoadedCallback::from_bytes)?;
        Ok(Self::new(inputs_of(&all[0]), Code::Loaded(all, 0.into()), options))
    }

    fn new(input_types: Vec<OpenType>, code: Code, options: &CompileOptions) -> Self {
        Self { input_types, code, captures: Vec::new(), is_asynchronous: options.asynchronous }
    }

    /// Makes every call pass `captures` as the function's last inputs. A plugin is sent them once.
    pub(super) fn with_captures(
        program: &Program,
        placement: &Placement,
        options: &CompileOptions,
        captures: &[Array],
    ) -> Result<Self> {
        let mut compiled = Self::placed(program, placement, &options.knowing(captures))?;
        let first = compiled.input_types.len() - captures.len();
        compiled.input_types.truncate(first);
        compiled.captures = match &compiled.code {
            Code::Static(code) => place_from(code, first, captures.to_vec())?,
            _ => captures.to_vec(),
        };
        Ok(compiled)
    }

    /// Returns the function's entry in the compiled program that it was loaded from, if it was.
    pub(super) fn record(&self) -> Option<&EntryRecord> {
        if let Code::Loaded(all, _) = &self.code { all[0].record() } else { None }
    }

    pub(super) fn placed(program: &Program, placement: &Placement, options: &CompileOptions) -> Result<Self> {
        if options.plugin.is_none() {
            program.check_platform()?;
        }
        let entry = program.function(&options.entry)?;
        let is_bounded =
            !options.bounds.is_empty() && options.engine == Engine::Jit && options.plugin.is_none();
        if entry.body.is_open() && entry.param_types().iter().any(Type::is_symbolic) && !is_bounded {
            let code = Code::Symbolic(ShapeCache::new(program, options).into());
            return Ok(Self::new(entry.inputs(), code, options));
        }
        let compilation = Compilation::new(program, placement, options)?;
        Ok(Self::new(inputs_of(&compilation), Code::Static(compilation.into()), options))
    }

    /// Returns the code for these inputs, and its arguments: the inputs and then the captures.
    fn prepare(&self, mut inputs: Vec<Array>) -> Result<(Cow<'_, Arc<Compilation>>, Vec<Storage>)> {
        let code = self.code_for(&inputs)?;
        inputs.extend_from_slice(&self.captures);
        arguments(&code, 0, inputs).map(|arguments| (code, arguments))
    }

    /// Returns the code for these inputs, or an error if they are too few or too many.
    fn code_for(&self, inputs: &[Array]) -> Result<Cow<'_, Arc<Compilation>>> {
        match &self.code {
            Code::Static(compilation) => {
                let (taken, given) = (self.input_types.len(), inputs.len());
                let misfit = || invalid!("the function takes {taken} input(s), but was given {given}");
                require!(taken == given, misfit());
                Ok(Cow::Borrowed(compilation))
            }
            Code::Symbolic(cache) => {
                let types = inputs.iter().chain(&self.captures).map(|it| it.ty().cloned());
                cache.get(&types.collect::<Result<Vec<_>>>()?).map(Cow::Owned)
            }
            Code::Loaded(all, latest) => {
                let types: Vec<_> = inputs.iter().map(Array::ty).try_collect()?;
                let position = choose(all.iter().filter_map(|it| it.record()), &types)?;
                latest.store(position, Relaxed);
                Ok(Cow::Borrowed(&all[position]))
            }
        }
    }

    fn latest(&self) -> Result<Arc<Compilation>> {
        match &self.code {
            Code::Static(compilation) => Ok(compilation.clone()),
            Code::Loaded(all, latest) => Ok(all[latest.load(Relaxed)].clone()),
            Code::Symbolic(cache) => cache.latest().ok_or_else(|| {
                invalid!("the function has symbolic shapes, so it has no code until it is called")
            }),
        }
    }

    /// The number of combinations of shapes for which it has code. A plan for any shape counts as one.
    pub fn compiled_shapes(&self) -> usize {
        match &self.code {
            Code::Static(_) => 1,
            Code::Symbolic(cache) => cache.len(),
            Code::Loaded(all, _) => all.len(),
        }
    }

    /// Runs the function.
    pub fn call(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        self.call_with(inputs, &[]).map_err(forget_failure)
    }

    /// [`Self::call`] for a function whose callbacks are [slots](crate::runtime::with_slots) for `closures`.
    pub(super) fn call_with(&self, inputs: Vec<Array>, closures: &[HostFunction]) -> Result<Vec<Array>> {
        let (code, inputs) = self.prepare(inputs)?;
        let ticket = code.ticket()?;
        let is_quick = || {
            (code.most_cycles() <= QUICK_CYCLES && !code.has_effects && ticket.is_none())
                && queue::is_idle(Lane::Compiled)
                && inputs.iter().flat_map(Storage::as_placed).all(Placed::is_ready)
        };
        // A wait for earlier calls may be cancelled. This call then starts and fails too, so that other processes hear of it.
        // The results of a queued call need their shapes at once.
        if !self.is_asynchronous || code.shapes.is_some() || is_quick() {
            let _effects = code.has_effects.then(Dispatched::in_order);
            return code.run(inputs, closures, ticket).map(arrays);
        }
        // Deleting an input must not take its data from a call that is still queued.
        let inputs = inputs.into_iter().map(Storage::snapshot).collect();
        let (own, closures) = (Arc::clone(&code), closures.to_vec());
        _ = queue::drain_to(Lane::Compiled, MOST_QUEUED);
        queue::later(Lane::Compiled, &code.outputs(), move || own.run(inputs, &closures, ticket))
    }

    /// Moves the inputs to a plugin's devices, so that calls on them move nothing.
    pub fn place(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        place_from(&*self.code_for(&inputs)?, 0, inputs)
    }

    /// Where a function on several devices communicates, and where it could not stay split.
    pub fn sharding_report(&self) -> ShardingReport {
        self.latest().map(|code| code.report.clone()).unwrap_or_default()
    }

    /// The extents and the dtype of each input, as [`Module::input_types`] gives them: a symbolic extent is `None`. If
    /// a compiled program has the function for several shapes, these are the first.
    pub fn input_types(&self) -> Vec<(Vec<Option<usize>>, DType)> {
        self.input_types.iter().map(|ty| (ty.shape.clone(), ty.dtype)).collect()
    }

    /// Zeros of the inputs' shapes and dtypes. One that has a symbolic extent is poisoned.
    pub fn zero_inputs(&self) -> Vec<Array> {
        let zero = |(position, ty): (usize, &OpenType)| match Option::<Dims>::from_iter(ty.shape.clone()) {
            Some(shape) => zeros(&shape[..], ty.dtype),
            None => poison(invalid!(
                "input {position} has a symbolic extent; `Module::with_shapes` gives it a size"
            )),
        };
        self.input_types.iter().enumerate().map(zero).collect()
    }

    /// The memory that a call allocates for its temporaries and results. It is `None` for the interpreter and plugins.
    pub fn peak_bytes(&self) -> Option<usize> {
        self.latest().and_then(|code| code.peak_bytes()).ok()
    }

    /// How many of the plan's steps fall back on the interpreter.
    pub fn interpreted_steps(&self) -> usize {
        self.latest().and_then(|code| code.interpreted_steps()).unwrap_or(0)
    }

    /// The program at a stage, as text.
    pub fn dump(&self, stage: Stage) -> Result<String> {
        self.latest()?.dump(stage)
    }

    /// Runs the function for about `duration`, and gives a table of where the time goes.
    pub fn profile(&self, inputs: Vec<Array>, duration: Duration) -> Result<String> {
        let (code, inputs) = self.prepare(inputs)?;
        require!(code.device_count() == 1, invalid!("only a function on one device can be profiled"));
        let arguments: Vec<_> = inputs.into_iter().map(Storage::into_host).try_collect()?;
        code.profile(&arguments, duration)
    }

    /// Calls the function once, and saves when each kernel ran, in Chrome's JSON format of trace events, which Perfetto
    /// opens. The trace also has any calls that other threads make meanwhile.
    pub fn save_trace(&self, inputs: Vec<Array>, path: impl AsRef<Path>) -> Result<()> {
        let (code, inputs) = self.prepare(inputs)?;
        code.peak_bytes().map_err(|_| invalid!("only the jit engine and compiled programs can be traced"))?;
        let recording = Recording::start();
        code.run(inputs, &[], code.ticket()?)?;
        let json = recording.finish().to_json();
        write_atomically(path.as_ref(), |file| file.write_all(json.as_bytes()))
    }
}

fn inputs_of(code: &Compilation) -> Vec<OpenType> {
    let open = |ty: &TensorType| OpenType::plain(ty.dtype, ty.shape.iter().copied().map(Some).collect());
    let symbolic = |ty: &SymbolicType| {
        let known =
            |extent: &Formula| if let Formula::Number(known) = extent { Some(*known as usize) } else { None };
        OpenType::plain(ty.dtype, ty.extents.iter().map(known).collect())
    };
    code.shapes.as_ref().map_or_else(
        || code.input_types.iter().map(open).collect(),
        |it| it.inputs.iter().map(symbolic).collect(),
    )
}

/// Returns the data of the inputs from position `first` on, if they have the right types.
fn arguments(code: &Compilation, first: usize, inputs: Vec<Array>) -> Result<Vec<Storage>> {
    let check = |((position, ty), input): ((usize, &TensorType), Array)| match input.into_argument()? {
        // Code whose extents vary checks its inputs as it finds its symbols.
        input if input.ty() == ty || code.shapes.is_some() => Ok(input),
        input => Err(invalid!("input {position} should be {ty}, but is {}", input.ty())),
    };
    code.input_types.iter().enumerate().skip(first).zip(inputs).map(check).collect()
}

/// Sends the inputs from position `first` on to the plugin that runs `code`, if one does.
fn place_from(code: &Compilation, first: usize, inputs: Vec<Array>) -> Result<Vec<Array>> {
    let Backend::Plugin(plugin) = &code.backend else { return Ok(inputs) };
    let inputs = (first..).zip(arguments(code, first, inputs)?);
    inputs.map(|(position, input)| plugin.place(position, &input)).collect::<Result<_>>().map(arrays)
}

fn arrays(results: Vec<Storage>) -> Vec<Array> {
    results.into_iter().map(|result| Repr::Concrete(result).into()).collect()
}
