//! The one route from a traced program to what the planner takes, for `jit`, for modules and for compiled files.

use super::Pass::{self, *};
use super::transform::NanOrigins;
use super::{Context, Partitioned, check_bound, partitioned, refine_shapes, require_static, run};
use crate::channels::LoadedCallback;
use crate::common::*;
use crate::interpret;
use crate::ir::*;
use crate::lower::{MlirPass, through_mlir};

/// A form that a program takes on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "lower"))]
#[non_exhaustive]
pub enum Stage {
    /// MLIR as traced, with the `tracelo.*` ops still in it.
    Traced,
    /// What any StableHLO consumer accepts.
    StableHlo,
    /// The program that each device runs, with its collectives.
    Partitioned,
    /// What the planner takes: the partitioned program, after all the passes.
    Optimized,
    /// The runtime's steps and buffers.
    Plan,
    /// The generated code, as MLIR.
    Kernels,
    /// The generated code, as LLVM IR.
    Llvm,
    /// The generated code, as assembly.
    Asm,
}

/// These passes leave only static, plain types. [`specialized`] runs them for the inputs of one call.
const TO_STATIC: &[Pass] = &[ExpandQuantized, RefineShapes];
/// These remove the `tracelo.*` ops that only steer tracing and differentiation.
pub(crate) const TO_COMPUTATIONS: &[Pass] =
    &[Physicalize, InlineFusibles, StripDerivatives, WidenAccumulators];
/// These remove the rest of them, which our own passes understand but other consumers do not.
const TO_STABLEHLO: &[Pass] = &[LowerLinalg, LowerCallbacks];
/// Our own runtime gets these instead, since it would throw the decompositions of `lower-linalg` away unread.
const TO_OWN_STABLEHLO: &[Pass] = &[LowerCallbacks];
/// These take one device's StableHLO to what the interpreter runs.
const TO_BOUND: &[Pass] = &[ExpandCustomCalls, BindCallbacks];
/// A file has one device, and its channels are bound once it is loaded, so it gets these instead.
const TO_UNBOUND: &[Pass] = &[StripShardings, ExpandCustomCalls];
/// These take either to what the planner takes.
const TO_OPTIMIZED: &[Pass] = &[
    BindWeights,
    Simplify,
    AssignLayouts,
    Int8Activations,
    QuantizeProducts,
    PrecomputePanels,
    ExpandOps,
    UpdateInPlace,
    FoldScales,
    Winograd,
    BlockRows,
    SkipMasked,
    DivideLast,
    PackWeights,
    Simplify,
    Precompute,
];

impl Stage {
    /// The program that [`Pipeline::run`] has shown at this stage, with the decompositions that it may have left out.
    pub(crate) fn completed(self, program: &Program) -> Result<Program> {
        let has_routines =
            self == Self::StableHlo && program.find(|it| matches!(it.op, Op::Linalg(_))).is_some();
        if has_routines { run(&[LowerLinalg], program) } else { Ok(program.clone()) }
    }
}

/// What takes the program from the pipeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumer {
    /// A PJRT plugin, which partitions and optimizes StableHLO itself.
    Plugin {
        /// Whether it may round the operands of a product to a narrower type, as GPUs and TPUs do by default.
        may_narrow: bool,
    },
    Interpreter,
    /// The planner, for this process.
    Jit,
    /// The planner, for a compiled file.
    File,
}

/// How one function is to be rewritten.
pub(crate) struct Pipeline<'a> {
    pub context: Context,
    pub entry: &'a str,
    pub consumer: Consumer,
    /// Whether the inputs are on other devices than the default one.
    pub is_placed: bool,
    pub debug_nans: bool,
    /// The passes to run on the MLIR module. With `None` no module is built, which is the shortcut of eager ops.
    pub mlir_passes: Option<&'a [MlirPass]>,
    /// The closures for channels that the program does not bring its own for.
    pub callbacks: &'a [LoadedCallback],
}

pub(crate) struct Rewritten {
    /// The whole program as StableHLO, with all its callbacks bound.
    pub lowered: Program,
    pub nan_origins: Option<NanOrigins>,
    pub partitioned: Option<Partitioned>,
    /// What one device runs. For a plugin, this is the lowered function.
    pub body: Arc<Body>,
    /// The sizes of that body, if any of its extents vary.
    pub sizes: Option<Sizes>,
}

impl Pipeline<'_> {
    /// `show` sees each stage before the next is made, so that it has been dumped if that fails.
    pub fn run(
        &self,
        traced: &Program,
        mut show: impl FnMut(Stage, &Program) -> Result<()>,
    ) -> Result<Rewritten> {
        let Self { context, entry, consumer, .. } = self;
        show(Stage::Traced, traced)?;
        let is_planned = matches!(consumer, Consumer::Jit | Consumer::File);
        let (mut lowered, sizes) = match is_planned {
            true => bounded(traced, entry, &context.bounds)?,
            false => (specialized(traced, entry, None)?, None),
        };
        let has_passes = self.mlir_passes.is_some_and(|passes| !passes.is_empty());
        require!(
            sizes.is_none() || !(self.debug_nans || has_passes || self.is_placed),
            unsupported!("the search for NaNs, MLIR passes and other devices need extents that are static")
        );
        let nan_origins = self.debug_nans.then(|| NanOrigins::track(&mut lowered, entry)).transpose()?;
        lowered = match (consumer, self.mlir_passes) {
            (Consumer::Plugin { .. }, passes) | (_, passes @ Some([_, ..])) => {
                to_stablehlo(&lowered, passes.unwrap_or_default())?
            }
            (_, passes) => {
                let lowered = run(&[TO_COMPUTATIONS, TO_OWN_STABLEHLO].concat(), &lowered)?;
                // MLIR has no form for sizes.
                if passes.is_some() && sizes.is_none() { through_mlir(&lowered, &[])? } else { lowered }
            }
        };
        show(Stage::StableHlo, &lowered)?;
        lowered.bindings.extend(self.callbacks.iter().map(LoadedCallback::handle));
        if let Consumer::Plugin { may_narrow } = consumer {
            let lowered = if *may_narrow { lowered } else { run(&[KeepPrecision], &lowered)? };
            let body = lowered.function(entry)?.body.clone();
            return Ok(Rewritten { body, lowered, nan_origins, partitioned: None, sizes });
        }

        let function = lowered.function(entry)?;
        let mut program = lowered.only(function);
        let is_sharded = *consumer != Consumer::File && (self.is_placed || !function.meshes().is_empty());
        let is_as_before = |sizes: &Sizes| !is_sharded && sizes.params.len() == function.body.params.len();
        require!(
            sizes.as_ref().is_none_or(is_as_before),
            unsupported!("shardings and traced callbacks need extents that are static")
        );
        let partitioned = is_sharded.then(|| partitioned(&program, function)).transpose()?;
        if let Some(partitioned) = &partitioned {
            program = partitioned.program.clone();
            show(Stage::Partitioned, &program)?;
        }

        if *consumer == Consumer::File {
            program = context.run(TO_UNBOUND, &program)?;
        } else {
            program = context.run(TO_BOUND, &program)?;
            interpret::check_supported(&program.functions[0].body)?;
            check_bound(&program)?;
        }
        if *consumer != Consumer::Interpreter {
            // A device's parameters are shards, and not the captured arrays.
            let passes =
                context.allowed(TO_OPTIMIZED).into_iter().filter(|&pass| pass != BindWeights || !is_sharded);
            program = context.run(&passes.collect_vec(), &program)?;
        }
        show(Stage::Optimized, &program)?;
        Ok(Rewritten { lowered, nan_origins, partitioned, body: program.into_main(), sizes })
    }
}

impl Context {
    /// Every pass that [`Pipeline::run`] runs for [`Consumer::Jit`], in order.
    pub fn pipeline(&self) -> Vec<Pass> {
        self.allowed(
            &[TO_STATIC, TO_COMPUTATIONS, TO_OWN_STABLEHLO, &[Partition], TO_BOUND, TO_OPTIMIZED].concat(),
        )
    }

    fn allowed(&self, passes: &[Pass]) -> Vec<Pass> {
        passes.iter().copied().filter(|pass| !pass.is_loose() || self.loose.contains(pass)).collect()
    }
}

pub(crate) fn without_own_ops(program: &Program) -> Result<Program> {
    run(&[TO_COMPUTATIONS, TO_STABLEHLO].concat(), program)
}

/// Returns a function that was traced with symbolic extents as a module like those that JAX exports. Its last `captures`
/// parameters are no part of its interface.
pub(crate) fn with_dynamic_shapes(
    traced: &Program,
    captures: usize,
    assumptions: &[Assumption],
) -> Result<Program> {
    let Interface { inputs, outputs, .. } = &*traced.interface_or_flat()?;
    let interface = Interface::flat("main", inputs[..inputs.len() - captures].into(), outputs.clone());
    let lowered = super::dynamic_shapes::lowered(
        &run(&[TO_COMPUTATIONS, &[LowerLinalg]].concat(), traced)?,
        assumptions,
    )?;
    Ok(Program { interface: Some(interface.into()), ..lowered })
}

/// Lowers the program to an MLIR module without `tracelo.*` ops, which any StableHLO consumer accepts, and returns what
/// the passes leave of that module.
pub(crate) fn to_stablehlo(program: &Program, passes: &[MlirPass]) -> Result<Program> {
    let lowered = without_own_ops(program)?;
    let rewritten = through_mlir(&lowered, passes)?;
    if passes.is_empty() {
        return Ok(rewritten);
    }
    // The callers of the public functions have already been told their types.
    lowered.check_same_signatures(&rewritten)?;
    without_own_ops(&rewritten)
}

/// Returns the program with `entry` static and plain. Unless its parameters are static already, `inputs` are the types
/// of the arrays among them.
pub(crate) fn specialized(program: &Program, entry: &str, inputs: Option<&[TensorType]>) -> Result<Program> {
    with_entry(program, entry, |function| {
        let params =
            inputs.map_or_else(|| Ok(function.param_types()), |inputs| function.param_types_for(inputs))?;
        if !params.iter().any(Type::is_open) {
            *function =
                crate::explain::phase(RefineShapes.name(), || refine_shapes::refined(function, params))?;
        }
        require_static(function)
    })
}

/// Like [`specialized`], but if extents depend on data, only the parameters become static.
pub(crate) fn with_inputs(program: &Program, entry: &str, inputs: &[TensorType]) -> Result<Program> {
    specialized(program, entry, Some(inputs)).or_else(|error| {
        let open = with_entry(program, entry, |function| {
            let mut b = Builder::default();
            let params = b.params(function.param_types_for(inputs)?);
            let results = b.inline(&function.body, &params);
            function.body = b.finish(&results).into();
            Ok(())
        });
        open.and_then(|open| bounded(&open, entry, &[]).map(|_| open)).map_err(|_| error)
    })
}

/// Returns the program with `entry` plain and of static types, and the sizes of the extents that vary in it, if any do.
fn bounded(program: &Program, entry: &str, bounds: &[(String, usize)]) -> Result<(Program, Option<Sizes>)> {
    let (interface, mut sizes) = (program.interface_of(entry), None);
    let bounded = with_entry(program, entry, |function| {
        if function.inputs().iter().any(|ty| ty.is_buffer) {
            return require_static(function);
        }
        (*function, sizes) = crate::explain::phase(BoundExtents.name(), || {
            refine_shapes::bounded(function, interface, bounds)
        })?;
        require_static(function)
    })?;
    Ok((bounded, sizes))
}

pub(super) fn bound_extents(program: &Program, context: &Context) -> Result<Program> {
    bounded(program, "main", &context.bounds).map(|it| it.0)
}

/// Leaves only `entry` and what it calls, without quantized types, and has `close` rewrite it if it is still open.
fn with_entry(
    program: &Program,
    entry: &str,
    mut close: impl FnMut(&mut Function) -> Result<()>,
) -> Result<Program> {
    program.function(entry)?;
    if !program.functions.iter().any(|function| function.body.is_open()) {
        return Ok(program.clone());
    }
    let mut program = program.clone();
    program.functions.iter_mut().for_each(|function| function.public = &*function.name == entry);
    program = run(&[SymbolDce, ExpandQuantized], &program)?;
    for function in program.functions.iter_mut().filter(|function| function.public && function.body.is_open())
    {
        stacker::maybe_grow(1 << 20, 8 << 20, || close(function))?;
    }
    run(&[SymbolDce], &program)
}
