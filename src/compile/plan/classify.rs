//! How each op is run. This is the one place that says so.

use crate::common::*;
use crate::compile::nest::{reduced_shape, reduced_sizes, scanned_axis};
use crate::ir::*;
use crate::machine::*;
use crate::passes::{QuantizedDot, WinogradComposite as _};
use tracelo_runtime::execute::routines::{FEWEST_FEATURES, WinogradTransform};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// A constant in memory.
    Literal,
    /// An op that fuses for free, since it only changes the index.
    View,
    /// An op that fuses, and takes about this many cycles for each vector.
    Compute(usize),
    /// A nest of its own, into which the operands fuse.
    Reduction,
    /// A product too small or too thin for the matrix routine, which is planned like a reduction.
    SmallProduct,
    /// A product for the matrix routine, whose operands are strided views of memory.
    Product,
    /// An op that writes into a copy of its first operands. The plan then tries to do without the copy.
    Update,
    Rank,
    Winograd,
    QuantizedProduct,
    Fft,
    Linalg,
    Loop,
    /// A choice among regions. A call has only one to choose from.
    Branch,
    /// A region whose extents depend on data.
    Measure,
    /// An op that passes on its operands' buffers.
    Forward,
    /// An op that is left to the interpreter, a custom call or a callback.
    External,
}

impl Class {
    /// Whether the op reads and writes its buffers without a nest that could follow their layouts.
    pub fn needs_row_major(self, op: &Op) -> bool {
        match self {
            Self::Rank | Self::Winograd | Self::Fft | Self::Linalg | Self::Measure | Self::External => true,
            Self::QuantizedProduct => true,
            Self::Forward => *op != Op::OptimizationBarrier,
            _ => false,
        }
    }
}

pub(super) fn classify(body: &Body, inst: &Inst, machine: &MachineModel) -> Class {
    let dtype = |&value: &Value| body.ty(value).as_tensor().map(|ty| ty.dtype);
    let is_compilable = inst.operands.iter().chain(&inst.results).all(|value| dtype(value).is_some())
        && inst.regions.iter().all(|region| is_scalar_code(&region.body));
    let operand = inst.operands.first().and_then(dtype);
    let has_fixed_depth = || !reduced_sizes(body, inst).iter().any(Size::varies);
    match &inst.op {
        Op::While => Class::Loop,
        Op::Callback(_) => Class::External,
        Op::If | Op::Case | Op::Call { .. } => Class::Branch,
        Op::Tuple | Op::GetTupleElement { .. } | Op::OptimizationBarrier | Op::AfterAll => Class::Forward,
        Op::Bounded(Bounded::Measure { .. }) => Class::Measure,
        Op::Bounded(Bounded::Repack { .. }) => Class::Forward,
        Op::Bounded(Bounded::Update { .. }) => Class::Update,
        Op::Bounded(Bounded::Shift { .. }) if inst.operands.len() > 1 => Class::Compute(2),
        Op::Bounded(Bounded::Shift { .. } | Bounded::Size(_)) => Class::View,
        Op::Constant(literal) if literal.as_splat().is_some() => Class::View,
        Op::Constant(_) => Class::Literal,
        Op::Composite(_) if WinogradTransform::of(body, inst).is_some() => Class::Winograd,
        Op::Composite(_) if QuantizedDot::of(body, inst).is_some() => Class::QuantizedProduct,
        _ if !is_compilable => Class::External,

        Op::Iota { .. } | Op::BroadcastInDim { .. } | Op::Reshape { .. } | Op::Transpose { .. } => {
            Class::View
        }
        Op::Reverse { .. } | Op::Slice { .. } | Op::DynamicSlice { .. } => Class::View,
        Op::BitcastConvert(to) if !is_scalar_op(&inst.op, operand) => {
            let keeps_bytes = operand.is_some_and(|from| regroups_whole_bytes(from, *to));
            if keeps_bytes { Class::Forward } else { Class::External }
        }
        // Weights of 8-bit floats often arrive as bytes, which the matrix routine can then read where they are.
        Op::BitcastConvert(to)
            if to.is_float() && to.bits() == 8 && body.definition(inst.operands[0]).is_none() =>
        {
            Class::Forward
        }
        Op::Unary(op) => Class::Compute(unary_cycles(*op)),
        Op::Binary(op) => Class::Compute(binary_cycles(*op)),
        Op::Convert(to) if operand.into_iter().chain([*to]).any(|it| it.is_float() && it.bits() <= 8) => {
            Class::Compute(6)
        }
        Op::Compare { .. } | Op::Select | Op::Convert(_) | Op::BitcastConvert(_) => Class::Compute(1),
        Op::Fma => Class::Compute(1),
        Op::Clamp | Op::Pad(_) => Class::Compute(4),
        Op::ReducePrecision { .. } | Op::Gather { .. } => Class::Compute(12),
        Op::Concatenate { .. } => Class::Compute(2 * inst.operands.len()),

        Op::Reduce { .. } | Op::ReduceWindow(_) => {
            let elements = reduced_shape(body, inst).into_iter().fold(1, usize::saturating_mul);
            let is_short = elements <= machine.unrolled_elements
                && inst.results.len() == 1
                && scanned_axis(body, inst).is_none()
                && has_fixed_depth();
            if is_short { Class::Compute(8 + elements) } else { Class::Reduction }
        }
        Op::DotGeneral(dot) if inst.operands.iter().all(|value| dtype(value) == Some(dot.dtype)) => {
            let depth = body.product_depth(inst);
            if (1..=machine.unrolled_depth).contains(&depth) && has_fixed_depth() {
                return Class::Compute(2 * depth);
            }
            let (lhs, rhs) = (body.shape(inst.operands[0]), body.shape(inst.operands[1]));
            let extent = |shape: &[usize], axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
            let (m, n) = (extent(lhs, &dot.lhs_free(lhs.len())), extent(rhs, &dot.rhs_free(rhs.len())));
            product(body, inst, [m, n], machine)
        }
        Op::Convolution(conv) if inst.operands.iter().all(|value| dtype(value) == Some(conv.dtype)) => {
            let (kernel, result) = (body.tensor(inst.operands[1]), body.tensor(inst.result()));
            let features = kernel.shape[conv.kernel.batch].max(1);
            let is_depthwise = conv.is_depthwise(&kernel.shape)
                && [&conv.input, &conv.output].iter().all(|layout| layout.feature + 1 == result.rank())
                && conv.dtype == DType::F32
                && features >= FEWEST_FEATURES
                && kernel.len() / features <= MOST_TAPS;
            let groups = if is_depthwise { 1 } else { conv.feature_group_count * conv.batch_group_count };
            product(body, inst, [result.len() / features, features / groups], machine)
        }
        Op::DynamicUpdateSlice => Class::Update,
        Op::Scatter { .. } if inst.results.iter().zip(&inst.operands).all(|(a, b)| dtype(a) == dtype(b)) => {
            Class::Update
        }
        Op::TopK { .. } if matches!(operand, Some(DType::U32 | DType::U64)) => Class::Rank,

        Op::Fft { .. } if body.tensor(inst.operands[0]).len() > 0 => Class::Fft,

        Op::Linalg(_) => Class::Linalg,

        // `expand-ops` could not expand these into the ops above.
        Op::Map { .. } | Op::GetDimensionSize { .. } | Op::Dynamic { .. } | Op::SelectAndScatter(_) => {
            Class::External
        }
        Op::Sort { .. } | Op::TopK { .. } | Op::BatchNorm { .. } | Op::Scatter { .. } => Class::External,
        Op::DotGeneral(_) | Op::Convolution(_) | Op::Composite(_) | Op::Derivative(_) => Class::External,
        Op::Fusible(_)
        | Op::Pack(_)
        | Op::Unpack(_)
        | Op::Deferred(_)
        | Op::Extent(_)
        | Op::ModuleCall(_) => Class::External,
        // These are rare, or are library calls or effects.
        Op::Fft { .. } | Op::Cholesky { .. } | Op::TriangularSolve { .. } | Op::CustomCall(_) => {
            Class::External
        }
        Op::Rng { .. } | Op::RngBitGenerator { .. } | Op::Check(_) => Class::External,
        Op::Send(_) | Op::Recv { .. } | Op::Infeed { .. } | Op::Outfeed { .. } => Class::External,
        Op::ShardingConstraint(_) | Op::Reshard(_) | Op::Manual(_) | Op::RunParallel(_) => Class::External,
        Op::ReplicaId | Op::PartitionId | Op::Collective(_) => Class::External,
    }
}

fn product(body: &Body, inst: &Inst, [m, n]: [usize; 2], machine: &MachineModel) -> Class {
    let (k, dtype) = (body.product_depth(inst), body.tensor(inst.result()).dtype);
    let is_big = machine.is_for_matrix_routine([m, k, n], dtype);
    let is_widened = |&operand: &Value| body.definition(operand).is_some_and(|it| is_widening(body, it));
    let has_kernels = product_arithmetic(dtype, dtype).is_some() || inst.operands.iter().all(is_widened);
    if is_big && has_kernels && k <= DEEPEST_FOR_KERNELS { Class::Product } else { Class::SmallProduct }
}

/// Whether this is a conversion that the matrix routine does as it reads.
pub(super) fn is_widening(body: &Body, inst: &Inst) -> bool {
    matches!(inst.op, Op::Convert(to) if product_arithmetic(body.tensor(inst.operands[0]).dtype, to).is_some())
}
