//! How each op is differentiated, transposed and batched.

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
mod opaque;
mod reduction;
mod replay;
mod scatter;
mod shape;
mod sharding;
mod window;

pub(crate) use across::AcrossBatch;
pub(super) use custom::TRANSPOSED;
pub(crate) use elementwise::bessel_i0e;

use super::Tangents;
use super::backward::Backward;
use super::batch::Batch;
use super::forward::Forward;
use crate::common::*;
use crate::ir::*;

pub(super) trait Rules {
    /// Emits the results' tangents, using only ops that have a [`transpose`](Self::transpose) on the inputs' tangents.
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents>;

    /// Adds to the cotangents of the linear inputs. Only an op that can be linear has this rule.
    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        Err(cx.not_linear())
    }

    /// Emits the results, each with the leading axis unless it is the same for the whole batch.
    fn batch(&self, cx: &mut Batch) -> Result<Values>;
}

pub(super) fn rules(op: &Op) -> Box<dyn Rules + '_> {
    match op {
        Op::Unary(op) => Box::new(*op),
        Op::Binary(op) => Box::new(*op),
        Op::Select => Box::new(elementwise::Select),
        Op::Clamp => Box::new(elementwise::Clamp),
        Op::Fma => Box::new(elementwise::Fma),
        Op::Convert(_) | Op::ReducePrecision { .. } => Box::new(elementwise::Rounding),
        Op::Compare { .. } | Op::BitcastConvert(_) => Box::new(elementwise::Discrete),
        Op::Map { .. } => Box::new(elementwise::Map),

        Op::BroadcastInDim { shape, dimensions } => Box::new(shape::Broadcast { shape, dimensions }),
        Op::Reshape { shape } => Box::new(shape::Reshape(shape)),
        Op::Transpose { permutation } => Box::new(shape::Transpose(permutation)),
        Op::Reverse { dimensions } => Box::new(shape::Reverse(dimensions)),
        Op::Slice { starts, limits, strides } => Box::new(shape::Slice { starts, limits, strides }),
        Op::Pad(padding) => Box::new(shape::Pad(padding)),
        Op::Concatenate { dimension } => Box::new(shape::Concatenate(*dimension)),
        Op::Dynamic { op, ty } => Box::new(shape::Dynamic { op, ty }),

        Op::DynamicSlice { sizes } => Box::new(indexing::DynamicSlice(sizes)),
        Op::DynamicUpdateSlice => Box::new(indexing::DynamicUpdateSlice),
        Op::Gather { dims, slice_sizes, .. } => Box::new(indexing::Gather { dims, sizes: slice_sizes }),
        Op::Scatter { dims, unique_indices, .. } => {
            Box::new(scatter::Scatter { dims, unique: *unique_indices })
        }

        Op::Reduce { dimensions } => Box::new(reduction::Reduce(dimensions)),
        Op::Sort { dimension, is_stable } => {
            Box::new(reduction::Sort { axis: *dimension, is_stable: *is_stable })
        }
        Op::TopK { .. } => Box::new(reduction::TopK),
        Op::BatchNorm { kind, epsilon, feature_index } => {
            Box::new(reduction::BatchNorm { kind: *kind, epsilon: epsilon.get(), axis: *feature_index })
        }
        Op::ReduceWindow(window) => Box::new(window::ReduceWindow(window)),
        Op::SelectAndScatter(window) => Box::new(window::SelectAndScatter(window)),

        Op::DotGeneral(dot) => Box::new(&**dot),
        Op::Convolution(convolution) => Box::new(&**convolution),
        Op::Fft { kind, lengths } => Box::new(linalg::Fft { kind: *kind, lengths }),
        Op::Cholesky { lower } => Box::new(linalg::Cholesky { lower: *lower }),
        &Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
            Box::new(linalg::TriangularSolve { left_side, lower, unit_diagonal, transpose })
        }

        Op::Linalg(routine) => Box::new(*routine),

        Op::ShardingConstraint(split) | Op::Reshard(split) => Box::new(split),
        Op::Manual(manual) => Box::new(&**manual),
        Op::Collective(collective) => Box::new(&**collective),

        Op::If | Op::Case | Op::Derivative(Derivative::Checkpoint) => Box::new(control::Branches),
        Op::While => Box::new(control::While),
        Op::OptimizationBarrier | Op::Derivative(Derivative::StopGradient) => Box::new(control::Identity),
        Op::Derivative(Derivative::CustomJvp) => Box::new(custom::CustomJvp),
        Op::Derivative(Derivative::CustomVjp) => Box::new(custom::CustomVjp),
        Op::Derivative(Derivative::LinearSolve) => Box::new(implicit::LinearSolve),
        Op::Derivative(Derivative::Root) => Box::new(implicit::Root),
        Op::Derivative(Derivative::Linear | Derivative::Vary) => Box::new(custom::Linear),
        Op::Derivative(Derivative::Fused) => Box::new(fusible::Fused),
        Op::CustomCall(call) if &*call.target == custom::TRANSPOSED => Box::new(custom::Transposed),

        Op::CustomCall(call) if let Some(across) = AcrossBatch::of(call) => Box::new(across),
        Op::Derivative(Derivative::NoVjp) => Box::new(custom::NoVjp),
        Op::Derivative(Derivative::Saved) => Box::new(custom::Saved),
        Op::Fusible(fusible) => Box::new(&**fusible),
        Op::Pack(_) | Op::Unpack(_) => unreachable!("normalization physicalizes"),
        Op::Callback(callback) => Box::new(&**callback),
        Op::CustomCall(_) | Op::Rng { .. } | Op::RngBitGenerator { .. } | Op::Check(_) => {
            Box::new(opaque::Opaque)
        }
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } => Box::new(opaque::Opaque),
        Op::Tuple | Op::GetTupleElement { .. } => Box::new(opaque::Opaque),
        Op::GetDimensionSize { .. } | Op::RunParallel(_) => Box::new(opaque::Opaque),

        Op::Deferred(_) => unreachable!("normalization needs static types"),
        Op::Call { .. } | Op::Composite(_) => unreachable!("normalization inlines calls"),
        Op::Constant(_) | Op::Iota { .. } | Op::AfterAll | Op::ReplicaId | Op::PartitionId => {
            unreachable!("{} has no input that could have a tangent or be mapped", op.name())
        }
    }
}

fn tangent(value: Value) -> Result<Tangents> {
    Ok([Some(value)][..].into())
}

fn result(value: Value) -> Result<Values> {
    Ok([value][..].into())
}
