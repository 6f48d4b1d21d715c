//! Every rewrite from [`Program`] to [`Program`]. A pass has a name in [`PASSES`] and a lit test, and the compiler runs
//! it by that name, as `tracelo opt` does. Derivatives and batching, which change what a function is, are in [`transform`].

mod assign_layouts;
mod bind_callbacks;
mod block_rows;
mod divide_last;
mod expand_chlo;
mod expand_custom_calls;
mod expand_ops;
mod expand_quantized;
mod expand_recent_ops;
pub(crate) mod export;
mod factors;
mod fold_scales;
mod generalize;
mod lower_callbacks;
mod lower_linalg;
mod pack_weights;
mod physicalize;
mod refine_shapes;
mod sharding;
mod simplify;
mod strip_shardings;
mod symbol_dce;
mod term;
pub(crate) mod transform;
mod unwrap;
mod upstream;
mod walk;
mod widen_accumulators;
mod winograd;

pub(crate) use bind_callbacks::check_bound;
pub(crate) use expand_recent_ops::VERSION_WITH_RECENT_OPS;
pub(crate) use physicalize::{DTypeRules, PackedOp, no_rule};

pub(crate) use sharding::{AxisSet, ManualAxes, Partitioned, Variance, partitioned, unproven_replication};
pub use sharding::{ShardingNote, ShardingReport};
pub(crate) use walk::replace_ops;

use self::Action::{Rewrite, Rules, Tuned, Upstream};
use self::simplify::Rule::{self, *};
use crate::common::*;
use crate::ir::*;
use crate::lower::UpstreamPass;
use crate::thresholds::Thresholds;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Rewrite(fn(&Program) -> Result<Program>),
    /// A rewrite that pays only from some size on.
    Tuned(fn(&Program, &Thresholds) -> Result<Program>),
    /// The one simplifier, with only these of its rules.
    Rules(&'static [Rule]),
    Upstream(UpstreamPass),
}

/// Each pass with its name and summary.
pub(crate) const PASSES: &[(&str, Action, &str)] = &[
    ("expand-quantized", Rewrite(expand_quantized::run), "Spells quantized types with integers and floats"),
    ("refine-shapes", Rewrite(refine_shapes::run), "Makes all shapes static, given static parameters"),
    ("physicalize", Rewrite(physicalize::run), "Replaces values of fusible dtypes by their parts"),
    ("inline-fusibles", Rewrite(unwrap::fusibles), "Replaces fusibles by their bodies"),
    ("strip-derivatives", Rewrite(unwrap::derivatives), "Removes the ops that steer differentiation"),
    ("widen-accumulators", Rewrite(widen_accumulators::run), "Makes narrow floats accumulate in f32"),
    ("lower-linalg", Rewrite(lower_linalg::run), "Spells factorizations as composites and calls of LAPACK"),
    ("lower-callbacks", Rewrite(lower_callbacks::run), "Replaces callbacks by host sends and recvs"),
    ("propagate-shardings", Rewrite(sharding::propagate), "Gives every value a sharding"),
    ("insert-reshards", Rewrite(sharding::reshard), "Makes each op's shardings agree"),
    ("partition", Rewrite(sharding::partition), "Runs the two above, and writes each device's program"),
    ("keep-terms", Rewrite(sharding::keep_terms::run), "Lets each device take and give its term of a sum"),
    ("strip-shardings", Rewrite(strip_shardings::run), "Puts a function on a mesh onto one device"),
    ("expand-custom-calls", Rewrite(expand_custom_calls::run), "Resolves annotations, LAPACK and ApproxTopK"),
    ("bind-callbacks", Rewrite(bind_callbacks::run), "Replaces host transfers by calls of their closures"),
    ("assign-layouts", Tuned(assign_layouts::run), "Keeps features innermost in and between convolutions"),
    ("expand-ops", Tuned(expand_ops::run), "Spells compound ops with those that the planner compiles"),
    ("fold-scales", Rewrite(fold_scales::run), "Makes one scale of the fixed ones that follow a product"),
    ("divide-last", Rewrite(divide_last::run), "Moves a softmax's division after the product that takes it"),
    ("winograd", Tuned(winograd::run), "Spells 3 x 3 convolutions with fewer multiplications"),
    ("block-rows", Tuned(block_rows::run), "Computes attention's scores and the like in blocks of rows"),
    ("pack-weights", Tuned(pack_weights::run), "Lays out weights in the panels that the kernels read"),
    ("expand-recent-ops", Rewrite(expand_recent_ops::run), "Spells fma, exp2 and log2 with older ops"),
    ("expand-chlo", Rewrite(expand_chlo::run), "Makes the ops of chlo composites of plain StableHLO"),
    ("symbol-dce", Rewrite(symbol_dce::run), "Removes the private functions that nothing refers to"),
    ("simplify", Rules(simplify::ALL_RULES), "Applies the ten rules below together"),
    ("inline", Rules(&[Inline]), "Replaces calls and composites by their bodies"),
    ("cse", Rules(&[Cse]), "Merges ops that compute the same value"),
    ("dce", Rules(&[Dce]), "Removes ops and private functions that nothing needs"),
    ("fold", Rules(&[Fold, Dce]), "Folds constants, identities, chains of layouts and known branches"),
    ("forward-tuples", Rules(&[ForwardTuples, Dce]), "Removes tuples that are only taken apart"),
    ("sink-constants", Rules(&[SinkConstants, Dce]), "Moves constants into the regions that use them"),
    ("sparse-sums", Rules(&[SparseSums, Dce]), "Turns adding an array of mostly zeros into updates"),
    ("trim-loops", Rules(&[TrimLoops, Dce]), "Removes the carries that are unchanged or unused"),
    ("unroll-loops", Rules(&[UnrollLoops, Dce]), "Unrolls short loops of elementwise ops"),
    ("hoist-invariants", Rules(&[HoistInvariants, Dce]), "Moves costly invariant ops out of loops"),
    ("flatten", Rules(simplify::FLATTENING), "Applies the rules that differentiation and batching rely on"),
    ("canonicalize", Upstream(UpstreamPass::Canonicalize), "MLIR's canonicalizer"),
    ("sccp", Upstream(UpstreamPass::Sccp), "MLIR's sparse conditional constant propagation"),
    ("strip-debuginfo", Upstream(UpstreamPass::StripDebugInfo), "MLIR's removal of all locations"),
    ("symbol-privatize", Upstream(UpstreamPass::SymbolPrivatize), "MLIR's marking of functions as private"),
];

/// Closes every open type.
const TO_STATIC: &[&str] = &["expand-quantized", "refine-shapes"];
/// Removes every `tracelo.*` op.
pub(crate) const TO_STABLEHLO: &[&str] = &[
    "physicalize",
    "inline-fusibles",
    "strip-derivatives",
    "widen-accumulators",
    "lower-linalg",
    "lower-callbacks",
];
/// The same but for the routines and the callbacks, which the interpreter and the partitioner take as they are.
pub(crate) const TO_COMPUTATIONS: &[&str] = TO_STABLEHLO.split_at(TO_STABLEHLO.len() - 2).0;
/// From StableHLO for one device to what the interpreter runs.
pub(crate) const TO_BOUND: &[&str] = &["expand-custom-calls", "bind-callbacks"];
/// The same for a file, which has one device, and whose channels are bound once it is loaded.
pub(crate) const TO_UNBOUND: &[&str] = &["strip-shardings", "expand-custom-calls"];
/// From there to what the planner takes.
pub(crate) const TO_OPTIMIZED: &[&str] = &[
    "simplify",
    "assign-layouts",
    "expand-ops",
    "fold-scales",
    "winograd",
    "block-rows",
    "divide-last",
    "pack-weights",
    "simplify",
];
/// These can change more than a result's last bits, so compiling runs them only when they are allowed by name.
pub(crate) const LOOSE: &[&str] = &["winograd", "divide-last"];
/// All that runs between tracing and planning.
pub(crate) const PIPELINE: &[&[&str]] = &[TO_STATIC, TO_STABLEHLO, &["partition"], TO_BOUND, TO_OPTIMIZED];

/// The passes, without the loose ones that `allow` does not name.
pub(crate) fn allowed(names: &[&'static str], allow: &[String]) -> Vec<&'static str> {
    names.iter().copied().filter(|name| !LOOSE.contains(name) || allow.iter().any(|it| it == name)).collect()
}

/// Runs the named passes in order.
pub(crate) fn run(names: &[impl AsRef<str>], program: &Program) -> Result<Program> {
    run_with(&Thresholds::default(), names, program)
}

pub(crate) fn run_with(
    thresholds: &Thresholds,
    names: &[impl AsRef<str>],
    program: &Program,
) -> Result<Program> {
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    program.check_nesting()?;
    names.iter().map(AsRef::as_ref).try_fold(program.clone(), |program, name| {
        let (_, action, _) = PASSES.iter().find(|pass| pass.0 == name).ok_or_else(|| {
            let known = PASSES.iter().map(|pass| pass.0).join(", ");
            invalid!("unknown pass {name:?}; the passes are {known}")
        })?;
        let is_general = [TO_STATIC, TO_STABLEHLO, &["symbol-dce", "expand-chlo", "expand-recent-ops"]]
            .iter()
            .any(|it| it.contains(&name));
        if !is_general && !matches!(action, Upstream(_)) {
            program
                .functions
                .iter()
                .try_for_each(|it| require_static(it).map_err(|error| error.within(name)))?;
        }
        let rewritten = match *action {
            Rewrite(rewrite) => rewrite(&program),
            Tuned(rewrite) => rewrite(&program, thresholds),
            Rules(rules) => simplify::run(&program, rules),
            Upstream(pass) => upstream::run(pass, &program),
        };
        verified(name, rewritten?)
    })
}

/// The program with `entry` static and plain. Unless its parameters are static already, `inputs` are the types of the
/// arrays among them.
pub(crate) fn specialized(program: &Program, entry: &str, inputs: Option<&[TensorType]>) -> Result<Program> {
    program.function(entry)?;
    if !program.functions.iter().any(|function| function.body.is_open()) {
        return Ok(program.clone());
    }
    let mut program = program.clone();
    program.functions.iter_mut().for_each(|function| function.public = &*function.name == entry);
    program = run(&["symbol-dce", "expand-quantized"], &program)?;
    for function in program.functions.iter_mut().filter(|function| function.public && function.body.is_open())
    {
        let params =
            inputs.map_or_else(|| Ok(function.param_types()), |inputs| function.param_types_for(inputs))?;
        if !params.iter().any(Type::is_open) {
            *function = stacker::maybe_grow(1 << 20, 8 << 20, || refine_shapes::refined(function, params))?;
        }
        require_static(function)?;
    }
    run(&["symbol-dce"], &program)
}

fn require_static(function: &Function) -> Result<()> {
    let (name, params) = (&function.name, function.param_types());
    let error = match params.iter().find(|ty| ty.is_open()) {
        _ if !function.body.is_open() => return Ok(()),
        Some(ty) if ty.is_symbolic() => {
            invalid!("{name:?} takes a {ty}, so the shapes of its inputs must be given first")
        }
        Some(ty) if !ty.is_quantized() => unsupported!("{name:?} takes a buffer, which is not supported"),
        _ => invalid!("{name:?} needs the passes expand-quantized and refine-shapes first"),
    };
    Err(error.at(&function.location))
}

/// [`run`] for a function on its own.
pub(crate) fn run_on_body(names: &[&str], body: &Arc<Body>) -> Result<Arc<Body>> {
    Ok(run(names, &Program::with_main(body.clone()))?.into_main())
}

fn verified(pass: &str, program: Program) -> Result<Program> {
    if is_verifying() {
        program.verify().map_err(|error| error.within(&format!("the IR is invalid after {pass}")))?;
    }
    Ok(program)
}
