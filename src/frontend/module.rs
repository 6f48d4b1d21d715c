//! The public handle to a program, wherever it came from.

use std::io::Read;
use std::path::Path;

use super::callback::{is_saved_program, restore_program};
use super::fuser::with_rules;
use super::trace::is_tracing;
use super::{custom_vjp, zeros};
use crate::channels::HostFunction;
use crate::channels::LoadedCallback;
use crate::frontend::common::*;
use crate::frontend::extend::lift_or;
use crate::ir::*;
use crate::machine::Caches;
use crate::passes::export::rearranged;
use crate::passes::transform::{self, require_tensors};
use crate::passes::{Partitioned, Pass, ShardingReport, partitioned, run_on_body};
use crate::{CompileOptions, MlirPass, lower, passes};
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::addressable;

/// A verified StableHLO module, [lowered](crate::Jit::lower) from Rust or read from a file. It holds ops and no machine
/// code; [`Executable::compile`](crate::Executable::compile) makes that. Clones share their contents.
///
/// A module from Rust also holds its callbacks' closures and its [captures](Self::captures), and supplies them itself.
///
/// `Display` prints the pretty form.
///
/// ```
/// let text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
///   %y = stablehlo.tanh %x : tensor<4xf32>
///   return %y : tensor<4xf32>
/// }";
/// let module = tracelo::Module::parse("tanh.mlir", text)?;
/// assert!(module.to_string().contains("%0 = stablehlo.tanh %arg0"));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("{self}")]
pub struct Module {
    pub(super) program: Arc<Program>,
    pub(super) captures: Vec<Array>,
}

/// How [`Module::to_text`] prints. The default is the pretty form without locations.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TextOptions {
    /// MLIR's generic form, which needs no knowledge of StableHLO to read.
    pub generic: bool,
    /// A `loc(...)` on every op.
    pub locations: bool,
}

impl Module {
    /// Reads and verifies MLIR text, MLIR bytecode, a StableHLO portable artifact, a serialized `jax.export.Exported` or
    /// a [saved program](Self::save). The contents tell which it is. Errors and locations use `name`.
    pub fn parse(name: &str, text: impl AsRef<[u8]>) -> Result<Self> {
        if is_saved_program(text.as_ref()) {
            return restore_program(name, text.as_ref());
        }
        Self::loaded(lower::read_bytes(name, text.as_ref())?)
    }

    /// Like [`Self::parse`], for text that holds several modules between `// -----` lines. Each comes with
    /// the line on which it starts.
    pub fn parse_split(name: &str, text: impl AsRef<[u8]>) -> Vec<(u32, Result<Self>)> {
        if is_saved_program(text.as_ref()) {
            return vec![(1, Self::parse(name, text))];
        }
        let parts = lower::read_parts(name, text.as_ref());
        parts.into_iter().map(|(line, part)| (line, part.and_then(Self::loaded))).collect()
    }

    /// Like [`Self::parse`], for a file. The weights in bytecode or an export are read without a second copy.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if magic_word(path).is_some_and(|word| !is_saved_program(&word)) {
            return Self::loaded(lower::read_file(path)?);
        }
        let bytes = std::fs::read(path).map_err(|error| io_error("read", path, error))?;
        Self::parse(&path.display().to_string(), bytes)
    }

    /// Finishes reading. An export for several platforms keeps only the branches for the CPU.
    fn loaded(program: Program) -> Result<Self> {
        let passes = if program.interface.is_some() { &[Pass::RefineShapes][..] } else { &[] };
        with_rules(&passes::run(passes, &program)?, &crate::shipped_dtypes()).map(Self::from_program)
    }

    /// The extents and the dtype of each array that the function `entry` takes. An extent that is symbolic is `None`,
    /// and a quantized array is given as the integers that store it.
    #[allow(clippy::type_complexity, reason = "a name would hide no more than it would add")]
    pub fn input_types(&self, entry: &str) -> Result<Vec<(Vec<Option<usize>>, DType)>> {
        let inputs = self.program.function(entry)?.inputs().into_iter();
        Ok(inputs.dropping_back(self.captures_of(entry).len()).map(|ty| (ty.shape, ty.dtype)).collect())
    }

    /// The arrays that the traced function captured, and that are too large to be constants. The text and the bytecode
    /// show them as the last parameters of `@main`, but a caller does not pass them.
    pub fn captures(&self) -> &[Array] {
        &self.captures
    }

    pub(super) fn captures_of(&self, entry: &str) -> &[Array] {
        if entry == "main" { &self.captures } else { &[] }
    }

    /// Returns the program with its captures as constants.
    pub(super) fn self_contained(&self) -> Result<Arc<Program>> {
        if self.captures.is_empty() {
            return Ok(self.program.clone());
        }
        let mut program = Program::clone(&self.program);
        for main in program.functions.iter_mut().filter(|function| &*function.name == "main") {
            let constant = |capture: &Array| capture.clone().into_tensor().map(Literal::from);
            let constants: Vec<_> = self.captures.iter().map(constant).try_collect()?;
            let count = main.body.params.len() - constants.len();
            let [inputs, outputs] = [count, main.body.results.len()].map(|it| (0..it).collect_vec());
            main.body = rearranged(&main.body, &inputs, constants, &outputs).into_main();
            main.param_attributes.truncate(count);
            main.param_shardings.truncate(count);
        }
        Ok(program.into())
    }

    /// Specializes the function `entry` to inputs of these shapes, and expands its quantized types. If the shapes break
    /// one of the module's constraints, this fails with the exporter's own message.
    pub fn with_shapes(&self, entry: &str, shapes: &[impl AsRef<[usize]>]) -> Result<Self> {
        let program = self.self_contained()?;
        let function = program.function(entry)?;
        let dtypes = function.inputs().into_iter().map(|ty| ty.dtype).chain(std::iter::repeat(DType::Bool));
        let ty = |(shape, dtype)| addressable(TensorType::new(dtype, shape));
        let types: Vec<_> = shapes.iter().map(AsRef::as_ref).zip(dtypes).map(ty).try_collect()?;
        function.param_types_for(&types)?;
        passes::with_inputs(&program, entry, &types).map(Self::from_program)
    }

    /// The module as MLIR text.
    pub fn to_text(&self, options: TextOptions) -> Result<String> {
        if options.generic {
            lower::generic_text(&self.program, options.locations)
        } else {
            lower::print(&self.program, options.locations)
        }
    }

    /// The module as MLIR bytecode, which jaxlib and XLA accept.
    pub fn to_bytecode(&self) -> Result<Vec<u8>> {
        lower::bytecode(&self.program)
    }

    /// The public functions, each with its name and its number of parameters, captures aside.
    pub fn entry_points(&self) -> Vec<(&str, usize)> {
        let public = self.program.functions.iter().filter(|function| function.public);
        public.map(|it| (&*it.name, it.body.params.len() - self.captures_of(&it.name).len())).collect()
    }

    /// How many devices its largest mesh has, or 1 if it has none.
    pub fn device_count(&self) -> usize {
        self.program.functions.iter().map(Function::device_count).max().unwrap_or(1)
    }

    /// The closures that serve the host channels of a lowered or a saved module. Its text does not hold them.
    pub fn callbacks(&self) -> Vec<LoadedCallback> {
        LoadedCallback::all(&self.program)
    }

    /// A callback for each host channel of a function that has none. Each fails if it is reached, so with them in
    /// [`CompileOptions::callbacks`], a module runs that calls the host only to report errors.
    pub fn failing_callbacks(&self, entry: &str) -> Result<Vec<LoadedCallback>> {
        let fail = |_, channel| {
            HostFunction::from_fn("unbound", move |_, _, _| {
                Err(invalid!("the program has reached channel {channel}, to which no callback is bound"))
            })
        };
        let channels = |it: &LoadedCallback| [&it.0.sends[..], &it.0.recvs].concat();
        let bound = self.callbacks().iter().flat_map(channels).collect_vec();
        let mut all = LoadedCallback::for_each_channel(&self.program, entry, fail)?;
        all.retain(|callback| !bound.contains(&channels(callback)[0]));
        Ok(all)
    }

    /// The name and a one-line summary of each pass that [`Self::run_passes`] knows.
    pub fn passes() -> Vec<(&'static str, &'static str)> {
        Pass::ALL.iter().map(|pass| (pass.name(), pass.summary())).collect()
    }

    /// The passes that compiling runs, in order. They take a module to [`Stage::Optimized`](crate::Stage::Optimized).
    pub fn pipeline() -> Vec<&'static str> {
        let passes = CompileOptions::default().pass_context(Caches::host()).pipeline();
        passes.into_iter().map(Pass::name).collect()
    }

    /// Runs the named passes in order, as compiling with `options` would, and verifies the outcome. Callbacks keep their
    /// closures.
    pub fn run_passes(&self, names: &[impl AsRef<str>], options: &CompileOptions) -> Result<Self> {
        require!(
            options.mlir_passes.is_empty(),
            invalid!("`run_passes` runs no MLIR pass; use `run_mlir_pass`")
        );
        let passes: Vec<_> = names.iter().map(|name| Pass::named(name.as_ref())).try_collect()?;
        let run = || options.knowing(&self.captures).pass_context(Caches::host()).run(&passes, &self.program);
        let program = options.explain().report("the module", run)?;
        program.verify().map(|()| self.rewritten(program))
    }

    /// Builds the module in MLIR, runs the pass on it, and reads back and verifies the outcome. Callbacks keep their
    /// closures. If the module has [captures](Self::captures), the pass must leave the type of `@main` alone.
    pub fn run_mlir_pass(&self, pass: &MlirPass) -> Result<Self> {
        let program = passes::run_mlir_pass(pass, &self.program)?;
        if !self.captures.is_empty() || self.program.interface.is_some() {
            self.program.check_same_signatures(&program)?;
        }
        with_rules(&program, &crate::shipped_dtypes()).map(|program| self.rewritten(program))
    }

    /// The module without `tracelo.*` ops: what any StableHLO consumer accepts.
    pub fn to_stablehlo(&self) -> Result<Self> {
        self.lowered(&[])
    }

    pub(super) fn lowered(&self, mlir_passes: &[MlirPass]) -> Result<Self> {
        passes::to_stablehlo(&self.program, mlir_passes).map(|program| self.rewritten(program))
    }

    /// The program that each device runs for the function `entry`, and what partitioning it has cost.
    pub fn partition(&self, entry: &str) -> Result<(Module, ShardingReport)> {
        let lowered = passes::to_stablehlo(&passes::specialized(&self.program, entry, None)?, &[])?;
        let Partitioned { program, report, .. } = partitioned(&lowered, lowered.function(entry)?)?;
        Ok((self.rewritten(program), report))
    }

    /// The vector-Jacobian product of `@main`. It takes the same inputs, then a cotangent for each float or complex
    /// result, and gives a cotangent for each float or complex input. For a `jax.export` file this is the VJP that the file
    /// holds. If the file has none, this fails, unless [`Self::differentiate_ops`] allows it.
    pub fn grad(&self) -> Result<Module> {
        let _floats = tracelo_runtime::system::StandardFloats::enter();
        Self::from_program(transform::grad(&*self.self_contained()?)?).to_stablehlo()
    }

    /// Lets a `jax.export` file be differentiated by its ops, wherever it has no VJP of the order that is needed. The ops have
    /// lost any `stop_gradient` and custom rule, so the derivatives can differ from those of the exported function.
    #[must_use]
    pub fn differentiate_ops(&self) -> Module {
        self.rewritten(self.program.differentiating_ops())
    }

    /// `@main` with a leading axis of `size` on every input and result.
    pub fn vmap(&self, size: usize) -> Result<Module> {
        let _floats = tracelo_runtime::system::StandardFloats::enter();
        Self::from_program(transform::vmap(&*self.self_contained()?, size)?).to_stablehlo()
    }

    /// Applies `@main` like any other op: at once, or as part of a trace, where it can be differentiated and mapped.
    /// Symbolic shapes follow from the inputs, and a `jax.export` file is differentiated as by [`Self::grad`].
    #[track_caller]
    pub fn call(&self, inputs: &[Array]) -> Vec<Array> {
        let order = std::iter::successors(self.program.vjp(), |vjp| vjp.vjp()).count();
        let inputs = [inputs, &self.captures].concat();
        self.call_with_vjps(&inputs, if is_tracing() { order } else { 0 })
    }

    /// Attaches the first `order` stored VJPs. A higher derivative also goes through the forward pass, so that pass gets
    /// the VJPs of the lower orders.
    #[track_caller]
    fn call_with_vjps(&self, inputs: &[Array], order: usize) -> Vec<Array> {
        let Some(vjp) = self.program.vjp().filter(|_| order > 0) else { return self.call_ops(inputs) };
        let varies = |array: &Array| array.ty().is_ok_and(|ty| ty.dtype.real().is_float());
        let forward = |x: &Vec<Array>| (self.call_with_vjps(x, order - 1), x.clone());
        let backward = |inputs: &Vec<Array>, cotangents: &Vec<Array>| {
            let given = |it: &Array| if varies(it) { it.clone() } else { zeros(it.dims(), DType::Bool) };
            let arguments = [inputs.clone(), cotangents.iter().map(given).collect()].concat();
            let found = Self::from_program(vjp.clone()).call(&arguments);
            let kept = |(it, found)| if varies(it) { found } else { zeros(it.dims(), it.dtype()) };
            inputs.iter().zip(found).map(kept).collect()
        };
        let count = self.program.interface.as_ref().map_or(1, |interface| interface.outputs.len());
        let call = || Ok(custom_vjp(forward, backward)(&inputs.to_vec()));
        lift_or(call, |poisoned| vec![poisoned.clone(); count])
    }

    #[track_caller]
    fn call_ops(&self, inputs: &[Array]) -> Vec<Array> {
        let count = self.program.function("main").map_or(1, |main| main.body.results.len());
        let refuses_derivatives = is_tracing() && self.program.needs_own_vjp();
        let guarded = |input: &Array| match input.ty()?.dtype.real().is_float() && refuses_derivatives {
            true => emit(Op::Derivative(Derivative::NoVjp), [input]),
            false => Ok(input.clone()),
        };
        let call = || {
            self.program.check_platform()?;
            let given: Vec<_> = inputs.iter().map(|input| input.ty().cloned()).try_collect()?;
            if given.iter().any(|ty| is_symbolic(&ty.shape)) {
                let call = passes::dynamic_shapes::module_call(&self.program, &given)?;
                return emit_with(call, &inputs.iter().map(guarded).collect::<Result<Vec<_>>>()?, &[]);
            }
            let program = passes::specialized(&self.program, "main", Some(&given))?;
            let body = run_on_body(&[Pass::Physicalize], &program.function("main")?.body)?;
            require_tensors(&body)?;
            let expected = body.params.iter().map(|&param| body.tensor(param));
            // The caller knows nothing of the captures, which end both lists.
            let own = |count: usize| count.saturating_sub(self.captures.len());
            let misfit = || {
                let expected = expected.clone().take(own(body.params.len())).format(", ");
                type_error!("@main takes ({expected}), not ({})", describe(&inputs[..own(inputs.len())]))
            };
            require!(expected.clone().eq(&given), misfit());
            let inputs: Vec<_> = inputs.iter().map(guarded).try_collect()?;
            emit_with(Op::Call { callee: "module".into() }, &inputs, &[Closure::closed(body)])
        };
        lift_or(call, |poisoned| vec![poisoned.clone(); count])
    }

    pub(super) fn from_program(program: Program) -> Self {
        Self { program: program.into(), captures: Vec::new() }
    }

    /// Returns the module for a rewrite of its program, which takes the same captures.
    pub(super) fn rewritten(&self, program: Program) -> Self {
        Self { program: program.into(), captures: self.captures.clone() }
    }
}

/// Returns the first bytes of a regular file, which tell its format. A pipe gives none, since it can be read only once.
pub(super) fn magic_word(path: &Path) -> Option<[u8; 8]> {
    let (mut file, mut word) = (path.is_file().then(|| std::fs::File::open(path))?.ok()?, [0; 8]);
    file.read_exact(&mut word).is_ok().then_some(word)
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_text(TextOptions::default()) {
            Ok(text) => f.write_str(&text),
            Err(error) => write!(f, "error: {error}"),
        }
    }
}
