//! How each op is differentiated, transposed and batched.
//!
//! Each of the three functions here has an arm for every op that it applies to. A rule that is longer than its arm is in
//! the module of the op's family, beside the op's other rules.

mod across;
mod banded;
mod callback;
mod control;
mod convolution;
mod custom;
mod divergence;
mod elementwise;
mod exponential;
mod factorizations;
mod fusible;
mod householder;
mod implicit;
mod indexing;
mod linalg;
mod reduction;
mod replay;
mod scatter;
mod shape;
mod sharding;
mod window;

pub(crate) use across::AcrossBatch;
pub(super) use custom::TRANSPOSED;
pub(crate) use elementwise::bessel_i0e;

use self::linalg::TriangularSolve;
use self::scatter::Scatter;
use super::backward::Backward;
use super::batch::{Batch, shifted, vectorized};
use super::forward::Forward;
use super::{Tangents, or_zeros, select, with_gaps};
use crate::common::*;
use crate::interpret::Counter;
use crate::ir::*;
use crate::passes::expand_ops::batch_norm;
use crate::passes::term::{Term, formula, formulas};

/// Emits the results' tangents. Only ops that have a [`transpose_rule`] may be applied to the inputs' tangents.
pub(super) fn jvp_rule(cx: &mut Forward) -> Result<Tangents> {
    use Derivative::*;
    match &cx.inst.op {
        Op::Unary(op) => elementwise::unary_jvp(cx, *op),
        Op::Binary(op) => elementwise::binary_jvp(cx, *op),
        Op::Select => cx.linear_in(1..3),
        Op::Clamp => elementwise::clamp_jvp(cx),
        Op::Fma => elementwise::fma_jvp(cx),
        Op::Convert(_) | Op::ReducePrecision { .. } => cx.linear_in(0..1),
        Op::Compare { .. } | Op::BitcastConvert(_) | Op::Derivative(StopGradient) => Ok(Tangents::new()),
        Op::Map { .. } => elementwise::map_jvp(cx),

        Op::BroadcastInDim { .. } | Op::Reshape { .. } | Op::Transpose { .. } => cx.linear_in(0..1),
        Op::Reverse { .. } | Op::Slice { .. } | Op::DynamicSlice { .. } => cx.linear_in(0..1),
        Op::Gather { .. } | Op::Fft { .. } | Op::ShardingConstraint(_) | Op::Reshard(_) => cx.linear_in(0..1),
        Op::Pad(_) | Op::DynamicUpdateSlice => cx.linear_in(0..2),
        Op::Concatenate { .. } => cx.linear_in(0..cx.x.len()),
        Op::Dynamic { op, ty } => shape::dynamic_jvp(cx, op, ty),
        Op::Scatter { dims, unique_indices, .. } => Scatter { dims, unique: *unique_indices }.jvp(cx),

        Op::Reduce { dimensions } => reduction::reduce_jvp(cx, dimensions),
        Op::Sort { dimension, .. } => reduction::sort_jvp(cx, *dimension),
        Op::TopK { .. } => reduction::top_k_jvp(cx),
        Op::BatchNorm { kind, epsilon, feature_index } => {
            cx.through(|b, x| Ok(batch_norm(b, *kind, epsilon.get(), *feature_index, x)))
        }
        Op::ReduceWindow(window) => window::reduce_jvp(cx, window),
        Op::SelectAndScatter(_) => window::select_and_scatter_jvp(cx),

        Op::DotGeneral(_) | Op::Convolution(_) => cx.bilinear(),
        Op::Cholesky { lower } => linalg::cholesky_jvp(cx, *lower),
        op @ Op::TriangularSolve { .. } => TriangularSolve::of(op).jvp(cx),
        Op::Linalg(routine) => factorizations::jvp(cx, *routine),

        Op::Manual(manual) => sharding::manual_jvp(cx, manual),
        Op::Collective(collective) => sharding::collective_jvp(cx, collective),
        Op::If | Op::Case | Op::Derivative(Checkpoint) => control::branches_jvp(cx),
        Op::While => control::while_jvp(cx),
        Op::OptimizationBarrier | Op::Derivative(Saved) => Ok(cx.dx.clone()),
        Op::Derivative(CustomJvp) => custom::by_jvp_rule(cx),
        Op::Derivative(CustomVjp) => custom::by_vjp_rule(cx),
        Op::Derivative(LinearSolve) => implicit::linear_solve_jvp(cx),
        Op::Derivative(Root) => implicit::root_jvp(cx),
        Op::Derivative(Linear | Vary) => cx.linear_in(0..1),
        Op::Derivative(NoVjp) => Err(missing_vjp()),
        Op::Fusible(_) => fusible::jvp_of_region(cx, 0, 0),
        // The second region is the function as it was before `fuse`.
        Op::Derivative(Fused) => fusible::jvp_of_region(cx, 1, cx.regions[0].captures.len()),

        Op::ModuleCall(_) => {
            Err(unsupported!("the ops of a module cannot be differentiated while its extents are symbolic"))
        }
        Op::Callback(callback) => callback::jvp(cx, callback),
        Op::CustomCall(call) if AcrossBatch::of(call).is_some() => cx.linear_in(0..1),
        Op::CustomCall(call) => Err(cx.no_rule(&format!(" {:?}", call.target))),
        Op::Rng { .. } | Op::RngBitGenerator { .. } | Op::GetDimensionSize { .. } => Err(cx.no_rule("")),
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } => Err(cx.no_rule("")),
        Op::Tuple | Op::GetTupleElement { .. } | Op::RunParallel(_) | Op::Check(_) => Err(cx.no_rule("")),

        Op::Call { .. }
        | Op::Composite(_)
        | Op::Pack(_)
        | Op::Unpack(_)
        | Op::Deferred(_)
        | Op::Bounded(_) => {
            unreachable!("the body is normalized")
        }
        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Extent(_)
        | Op::AfterAll
        | Op::ReplicaId
        | Op::PartitionId => {
            unreachable!("an op without an array among its inputs has no tangent")
        }
    }
}

/// Adds to the cotangents of the linear inputs. Only an op that can be linear has this rule.
pub(super) fn transpose_rule(cx: &mut Backward) -> Result<()> {
    use Derivative::*;
    let inst = cx.inst;
    match &inst.op {
        Op::Unary(op) => elementwise::unary_transpose(cx, *op),
        Op::Binary(op) => elementwise::binary_transpose(cx, *op),
        Op::Select => elementwise::select_transpose(cx),
        Op::Convert(_) => cx.pull_back(|_, t, _| t),
        op @ (Op::ReducePrecision { .. } | Op::Reverse { .. }) => {
            cx.pull_back(|b, t, _| b.emit(op.clone(), &[t]))
        }

        Op::BroadcastInDim { shape, dimensions } => shape::broadcast_transpose(cx, shape, dimensions),
        Op::Reshape { .. } => cx.pull_back(|b, t, x| b.reshape(t, &x.shape)),
        Op::Transpose { permutation } => cx.pull_back(|b, t, _| b.transpose(t, &argsort(permutation))),
        Op::Slice { starts, strides, .. } => shape::slice_transpose(cx, starts, strides),
        Op::Pad(padding) => shape::pad_transpose(cx, padding),
        Op::Concatenate { dimension } => shape::concatenate_transpose(cx, *dimension),
        Op::DynamicSlice { sizes } => indexing::slice_transpose(cx, sizes),
        Op::DynamicUpdateSlice => indexing::update_transpose(cx),
        Op::Gather { dims, slice_sizes, .. } => indexing::gather_transpose(cx, dims, slice_sizes),
        Op::Scatter { dims, unique_indices, .. } => Scatter { dims, unique: *unique_indices }.transpose(cx),

        Op::Reduce { dimensions } => reduction::reduce_transpose(cx, dimensions),
        Op::ReduceWindow(window) => window::reduce_transpose(cx, window),
        Op::SelectAndScatter(window) => window::select_and_scatter_transpose(cx, window),

        Op::DotGeneral(dot) => linalg::dot_transpose(cx, dot),
        Op::Convolution(conv) => convolution::transpose(cx, conv),
        Op::Fft { kind, lengths } => linalg::fft_transpose(cx, *kind, lengths),
        Op::TriangularSolve { .. } | Op::Linalg(Routine::TriangularSolve { .. }) => {
            TriangularSolve::of(&inst.op).transpose(cx)
        }
        Op::Linalg(Routine::TridiagonalSolve { perturbed }) => banded::tridiagonal_transpose(cx, *perturbed),
        Op::Linalg(Routine::SparseProduct) => banded::sparse_transpose(cx),

        Op::ShardingConstraint(to) | Op::Reshard(to) => {
            cx.pull_back(|b, t, _| b.emit(Op::ShardingConstraint(to.clone()), &[t]))
        }
        Op::Manual(manual) => sharding::manual_transpose(cx, manual),
        Op::Collective(collective) => sharding::collective_transpose(cx, collective),
        Op::If | Op::Case | Op::Derivative(Checkpoint) => control::branches_transpose(cx),
        Op::While => control::while_transpose(cx),
        Op::OptimizationBarrier | Op::Derivative(StopGradient | Saved) => cx.pull_back_each(|_, t| t),
        Op::Derivative(LinearSolve) => implicit::linear_solve_transpose(cx),
        Op::Derivative(Linear | Vary) => cx.pull_back(|b, t, _| b.inline(&inst.regions[1].body, &[t])[0]),
        Op::Derivative(NoVjp) => Err(missing_vjp()),
        Op::CustomCall(call) if &*call.target == TRANSPOSED => custom::transpose(cx),
        Op::CustomCall(call) if let Some(across) = AcrossBatch::of(call) => across::transpose(cx, across),
        _ => Err(cx.not_linear()),
    }
}

/// Emits the results, each with the leading axis unless it is the same for the whole batch.
pub(super) fn batch_rule(cx: &mut Batch) -> Result<Values> {
    use Derivative::*;
    let (op, size, results) = (&cx.inst.op, cx.size, cx.inst.results.len());
    match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp | Op::Fma => elementwise::batch(cx),
        Op::Convert(_) | Op::ReducePrecision { .. } => elementwise::batch(cx),
        Op::Compare { .. } | Op::BitcastConvert(_) | Op::Derivative(NoVjp | Saved) => cx.with_all(op.clone()),
        Op::Map { dimensions } => cx.with_all(Op::Map { dimensions: (0..=dimensions.len()).collect() }),

        Op::BroadcastInDim { shape, dimensions } => {
            let dimensions = prefixed(0, &shifted(dimensions));
            cx.with_all(Op::BroadcastInDim { shape: prefixed(size, shape), dimensions })
        }
        Op::Reshape { shape } => cx.with_all(Op::Reshape { shape: prefixed(size, shape) }),
        Op::Transpose { permutation } => {
            cx.with_all(Op::Transpose { permutation: prefixed(0, &shifted(permutation)) })
        }
        Op::Reverse { dimensions } => cx.with_all(Op::Reverse { dimensions: shifted(dimensions) }),
        Op::Slice { starts, limits, strides } => {
            let (starts, limits, strides) =
                (prefixed(0, starts), prefixed(size, limits), prefixed(1, strides));
            cx.with_all(Op::Slice { starts, limits, strides })
        }
        Op::Pad(padding) => shape::pad_batch(cx, padding),
        Op::Concatenate { dimension } => cx.with_all(Op::Concatenate { dimension: dimension + 1 }),
        Op::DynamicSlice { sizes } => indexing::slice_batch(cx, sizes),
        Op::DynamicUpdateSlice => indexing::update_batch(cx),
        Op::Gather { dims, slice_sizes, .. } => indexing::gather_batch(cx, dims, slice_sizes),
        Op::Scatter { dims, unique_indices, .. } => Scatter { dims, unique: *unique_indices }.batch(cx),

        Op::Reduce { dimensions } => cx.with_leading(Op::Reduce { dimensions: shifted(dimensions) }, results),
        &Op::Sort { dimension, is_stable } => cx.with_all(Op::Sort { dimension: dimension + 1, is_stable }),
        Op::ReduceWindow(axes) => cx.with_leading(Op::ReduceWindow(window::with_batch_axis(axes)), results),
        Op::SelectAndScatter(axes) => cx.with_leading(Op::SelectAndScatter(window::with_batch_axis(axes)), 2),

        Op::DotGeneral(dot) => linalg::dot_batch(cx, dot),
        Op::Convolution(conv) => convolution::batch(cx, conv),
        Op::TriangularSolve { .. } => TriangularSolve::of(op).batch(cx),
        Op::Linalg(Routine::SparseProduct) | Op::BatchNorm { .. } | Op::Dynamic { .. } => cx.one_by_one(),
        Op::Linalg(_) | Op::Cholesky { .. } | Op::Fft { .. } | Op::TopK { .. } => cx.with_all(op.clone()),

        Op::ShardingConstraint(to) | Op::Reshard(to) => {
            let open = DimSharding { axes: Dims::new(), open: true };
            cx.with_all(Op::ShardingConstraint(to.with_leading(open)))
        }
        Op::Manual(manual) => sharding::manual_batch(cx, manual),
        Op::Collective(collective) => sharding::collective_batch(cx, collective),
        Op::If | Op::Case | Op::Derivative(Checkpoint | Fused) => control::branches_batch(cx),
        Op::While => control::while_batch(cx),
        Op::OptimizationBarrier | Op::Derivative(StopGradient) => {
            Ok(cx.b.emit_with(op.clone(), &cx.x, Vec::new()))
        }
        Op::Derivative(CustomJvp | CustomVjp | LinearSolve | Root | Linear | Vary) => custom::batch_all(cx),
        Op::Fusible(fusible) => fusible::batch(cx, fusible),

        Op::Callback(callback) => callback::batch(cx, callback),
        Op::CustomCall(call) if let Some(across) = AcrossBatch::of(call) => across::batch(cx, across),
        Op::CustomCall(_) | Op::Rng { .. } | Op::RngBitGenerator { .. } | Op::Check(_) => cx.one_by_one(),
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } => cx.one_by_one(),
        Op::Tuple | Op::GetTupleElement { .. } | Op::GetDimensionSize { .. } => cx.one_by_one(),
        Op::RunParallel(_) | Op::ModuleCall(_) => cx.one_by_one(),

        Op::Call { .. }
        | Op::Composite(_)
        | Op::Pack(_)
        | Op::Unpack(_)
        | Op::Deferred(_)
        | Op::Bounded(_) => {
            unreachable!("the body is normalized")
        }
        Op::Constant(_)
        | Op::Iota { .. }
        | Op::Extent(_)
        | Op::AfterAll
        | Op::ReplicaId
        | Op::PartitionId => {
            unreachable!("an op without an array among its inputs is not mapped")
        }
    }
}

fn tangent(value: Value) -> Result<Tangents> {
    Ok([Some(value)][..].into())
}
