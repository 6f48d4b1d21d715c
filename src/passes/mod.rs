//! Every rewrite from [`Program`] to [`Program`]. Each is a [`Pass`] with a name and a lit test, and [`pipeline`] says
//! which of them compiling runs. Derivatives and batching, which change what a function is, are in [`transform`].

mod assign_layouts;
mod bind_callbacks;
mod bind_handlers;
mod bind_weights;
mod block_rows;
mod call_lapack;
mod constant_derived;
mod divide_last;
pub(crate) mod dynamic_shapes;
mod expand_chlo;
mod expand_custom_calls;
mod expand_linalg;
mod expand_open_scatters;
mod expand_ops;
mod expand_quantized;
mod expand_recent_ops;
pub(crate) mod export;
mod factors;
mod fold_scales;
mod inverse;
mod keep_precision;
mod legalize_for_gpu;
mod legalize_for_iree;
mod lower_callbacks;
mod lower_linalg;
mod pack_weights;
mod physicalize;
mod pipeline;
mod precompute;
mod quantize_products;
mod refine_shapes;
mod sharding;
mod simplify;
mod skip_masked;
mod softmax;
mod stacked_weights;
mod strip_shardings;
mod symbol_dce;
mod term;
pub(crate) mod transform;
mod unwrap;
mod update_in_place;
mod upstream;
mod walk;
pub(crate) mod weight_uses;
mod widen_accumulators;
mod winograd;

pub(crate) use bind_callbacks::check_bound;
pub(crate) use expand_custom_calls::is_built_in;
pub(crate) use factors::Factors;
pub(crate) use physicalize::{
    DTypeRules, PackedOp, no_rule, packed_result_types, physicalized_around_fusibles,
};
pub use pipeline::Stage;
pub(crate) use pipeline::{
    Consumer, Pipeline, Rewritten, TO_COMPUTATIONS, specialized, to_stablehlo, with_dynamic_shapes,
    with_inputs, without_own_ops,
};
pub(crate) use quantize_products::{LEAST_GROUP, QuantizedDot, patches, rounded};
pub(crate) use refine_shapes::largest_extents;
pub(crate) use sharding::{
    AxisSet, ManualAxes, Partitioned, Variance, inspected_shardings, partitioned, unproven_replication,
};
pub use sharding::{ShardingNote, ShardingReport};
pub(crate) use upstream::run_mlir_pass;
pub(crate) use walk::replace_ops;
pub(crate) use winograd::WinogradComposite;

use self::Action::{Rewrite, Rules, Tuned, Upstream};
use self::simplify::Rule;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::lower::MlirPass;
use crate::machine::MachineModel;

#[derive(Clone, Copy)]
enum Action {
    Rewrite(fn(&Program) -> Result<Program>),
    /// A rewrite that asks the machine model whether it pays.
    Tuned(fn(&Program, &Context) -> Result<Program>),
    /// The one simplifier, with only these of its rules.
    Rules(&'static [Rule]),
    /// MLIR's pass of the same name.
    Upstream,
}

/// Declares [`Pass`] from a table of each pass's action and summary.
macro_rules! passes {
    ($($pass:ident => $action:expr, $summary:literal,)*) => {
        /// A pass, whose name for users is that of its variant in kebab case.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
        #[strum(serialize_all = "kebab-case")]
        pub(crate) enum Pass { $($pass,)* }

        impl Pass {
            pub const ALL: &[Self] = &[$(Self::$pass),*];

            pub fn summary(self) -> &'static str {
                match self { $(Self::$pass => $summary,)* }
            }

            fn action(self) -> Action {
                match self { $(Self::$pass => $action,)* }
            }
        }
    };
}

passes! {
    ExpandQuantized => Rewrite(expand_quantized::run), "Expresses quantized types with integers and floats",
    RefineShapes => Rewrite(refine_shapes::run), "Makes all shapes static, given static parameters",
    BoundExtents => Tuned(pipeline::bound_extents), "Makes all types static while extents vary, given their bounds",
    Physicalize => Rewrite(physicalize::run), "Replaces values of fusible dtypes by their parts",
    InlineFusibles => Rewrite(unwrap::fusibles), "Replaces fusibles by their bodies",
    StripDerivatives => Rewrite(unwrap::derivatives), "Removes the ops that steer differentiation",
    WidenAccumulators => Rewrite(widen_accumulators::run), "Makes narrow floats accumulate in f32",
    LowerLinalg => Rewrite(lower_linalg::run), "Makes factorizations composites of plain StableHLO",
    ExpandLinalg => Rewrite(expand_linalg::run), "Expands factorizations, cholesky and triangular_solve into loops",
    CallLapack => Rewrite(call_lapack::run), "Makes factorizations the calls of LAPACK that JAX runs on a CPU",
    LowerCallbacks => Rewrite(lower_callbacks::run), "Replaces callbacks by host sends and recvs",
    PropagateShardings => Rewrite(sharding::propagate), "Gives every value a sharding",
    InsertReshards => Rewrite(sharding::reshard), "Makes each op's shardings agree",
    Partition => Rewrite(sharding::partition), "Runs the two passes above, and writes each device's program",
    KeepTerms => Rewrite(sharding::keep_terms::run), "Lets each device take and give its term of a sum",
    StripShardings => Rewrite(strip_shardings::run), "Puts a function on a mesh onto one device",
    ExpandCustomCalls => Rewrite(expand_custom_calls::run), "Resolves annotations, factorizations and ApproxTopK",
    BindCallbacks => Rewrite(bind_callbacks::run), "Joins host transfers to their closures, and custom calls to foreign handlers",
    BindWeights => Tuned(bind_weights::run), "Makes constants of the captured arrays that are a product's weights",
    AssignLayouts => Tuned(assign_layouts::run), "Keeps features innermost in and between convolutions",
    Int8Activations => Tuned(quantize_products::round_activations), "Rounds what meets quantized weights to 8 bits",
    QuantizeProducts => Tuned(quantize_products::run), "Makes one quantized product of each product with narrow constant weights",
    PrecomputePanels => Tuned(precompute::panels), "Replaces the packing of narrow weights, and all before it, by constants",
    ExpandOps => Tuned(expand_ops::run), "Expands compound ops into those that the planner compiles",
    UpdateInPlace => Rewrite(update_in_place::run), "Updates the rows of a stack, such as a cache for each layer, where they lie",
    FoldScales => Rewrite(fold_scales::run), "Multiplies together the constant scales that follow a product",
    Winograd => Tuned(winograd::run), "Computes 3 x 3 convolutions with fewer multiplications",
    BlockRows => Tuned(block_rows::run), "Computes attention's scores and the like in blocks of rows",
    SkipMasked => Tuned(skip_masked::run), "Has attention compute only with the keys that its mask shows",
    DivideLast => Rewrite(divide_last::run), "Moves a softmax's division after the product that takes it",
    PackWeights => Tuned(pack_weights::run), "Lays out weights in the panels that the kernels read",
    Precompute => Tuned(precompute::run), "Replaces what follows from weights alone by constants",
    KeepPrecision => Rewrite(keep_precision::run), "Forbids an accelerator to round the operands of f32 products",
    ExpandOpenScatters => Rewrite(expand_open_scatters::run), "Makes loops of scatters that capture arrays",
    ExpandRecentOps => Rewrite(expand_recent_ops::run), "Expands fma, exp2 and log2 into older ops",
    ExpandChlo => Rewrite(expand_chlo::run), "Makes the ops of chlo composites of plain StableHLO",
    LegalizeForGpu => Rewrite(legalize_for_gpu::run), "Rewrites what XLA refuses on a GPU, or leaves to the order of its threads",
    LegalizeForIree => Rewrite(legalize_for_iree::run), "Rewrites what IREE refuses or miscomputes",
    SymbolDce => Rewrite(symbol_dce::run), "Removes the private functions that nothing refers to",
    Simplify => Rules(simplify::ALL_RULES), "Applies the ten rules below together",
    Inline => Rules(&[Rule::Inline]), "Replaces calls and composites by their bodies",
    Cse => Rules(&[Rule::Cse]), "Merges ops that compute the same value",
    Dce => Rules(&[Rule::Dce]), "Removes ops and private functions that nothing needs",
    Fold => Rules(&[Rule::Fold, Rule::Dce]), "Folds constants, identities, chains of layouts and known branches",
    ForwardTuples => Rules(&[Rule::ForwardTuples, Rule::Dce]), "Removes tuples that are only taken apart",
    SinkConstants => Rules(&[Rule::SinkConstants, Rule::Dce]), "Moves constants into the regions that use them",
    SparseSums => Rules(&[Rule::SparseSums, Rule::Dce]), "Turns adding an array of mostly zeros into updates",
    TrimLoops => Rules(&[Rule::TrimLoops, Rule::Dce]), "Removes the carries that are unchanged or unused",
    UnrollLoops => Rules(&[Rule::UnrollLoops, Rule::Dce]), "Unrolls short loops of elementwise ops",
    HoistInvariants => Rules(&[Rule::HoistInvariants, Rule::Dce]), "Moves costly invariant ops out of loops",
    Flatten => Rules(simplify::FLATTENING), "Applies the rules that differentiation and batching rely on",
    Canonicalize => Upstream, "MLIR's canonicalizer",
    Sccp => Upstream, "MLIR's sparse conditional constant propagation",
    StripDebuginfo => Upstream, "MLIR's removal of all locations",
    SymbolPrivatize => Upstream, "MLIR's marking of functions as private",
}

impl Pass {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|pass| pass.name() == name).ok_or_else(|| {
            let known = Self::ALL.iter().map(|pass| pass.name()).join(", ");
            invalid!("unknown pass {name:?}; the passes are {known}")
        })
    }

    /// Whether the pass can change more than a result's last bits, so that compiling runs it only if it is allowed by name.
    pub fn is_loose(self) -> bool {
        matches!(self, Self::Winograd | Self::DivideLast | Self::Int8Activations)
    }

    /// Whether the pass understands symbolic extents and quantized types.
    fn takes_open_types(self) -> bool {
        use Pass::*;
        matches!(self, ExpandQuantized | RefineShapes | BoundExtents | LowerLinalg | LowerCallbacks)
            || matches!(self, SymbolDce | ExpandChlo | ExpandRecentOps | CallLapack)
            || matches!(self.action(), Upstream)
            || TO_COMPUTATIONS.contains(&self)
    }
}

/// A body, ready to be applied to tensors.
pub(crate) type Evaluator = Box<dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Sync>;
pub(crate) type Compiler = Box<dyn Fn(&Arc<Body>) -> Result<Evaluator> + Sync>;

/// What passes know beyond the program.
#[derive(Default)]
pub(crate) struct Context {
    pub machine: MachineModel,
    /// The most that each symbolic extent may be.
    pub bounds: Vec<(String, usize)>,
    /// The arrays that every call of `@main` passes last, where they are in host memory.
    pub captures: Vec<Option<Literal>>,
    /// The loose passes that are allowed.
    pub loose: Vec<Pass>,
    /// Whether the planner may use the instruction for pairs of `bf16`.
    pub multiplies_bf16_pairs: bool,
    /// The compiler comes after the passes, so whoever has one lends it to `precompute`, which otherwise interprets.
    pub compiler: Option<Compiler>,
}

impl Context {
    /// Runs the passes in order.
    pub fn run(&self, passes: &[Pass], program: &Program) -> Result<Program> {
        let _floats = tracelo_runtime::system::StandardFloats::enter();
        program.check_nesting()?;
        passes.iter().try_fold(program.clone(), |program, &pass| {
            if !pass.takes_open_types() {
                program.functions.iter().try_for_each(require_static).map_err(|it| it.within(pass.name()))?;
            }
            run_as(pass, || match pass.action() {
                Rewrite(rewrite) => rewrite(&program),
                Tuned(rewrite) => rewrite(&program, self),
                Rules(rules) => simplify::run(&program, rules, &self.machine),
                Upstream => {
                    run_mlir_pass(&MlirPass::pipeline(format!("builtin.module({})", pass.name())), &program)
                }
            })
        })
    }
}

/// Runs passes that are the same for every machine.
pub(crate) fn run(passes: &[Pass], program: &Program) -> Result<Program> {
    Context::default().run(passes, program)
}

/// [`run`] for a function on its own.
pub(crate) fn run_on_body(passes: &[Pass], body: &Arc<Body>) -> Result<Arc<Body>> {
    Ok(run(passes, &Program::with_main(body.clone()))?.into_main())
}

/// Runs `rewrite` under the name of `pass`, and verifies what it returns.
fn run_as(pass: Pass, rewrite: impl FnOnce() -> Result<Program>) -> Result<Program> {
    verified(pass.name(), explain::phase(pass.name(), rewrite)?)
}

fn verified(rewrite: &str, program: Program) -> Result<Program> {
    if is_verifying() {
        let verdict = explain::phase("verify", || program.verify());
        verdict.map_err(|error| error.within(&format!("the IR is invalid after {rewrite}")))?;
    }
    Ok(program)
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
