//! The ops, with their attributes as typed fields.
//!
//! An op holds whatever of its result type its operands do not determine, so types are always inferred.

/// An enum of ops. Each has its fields, then its name.
macro_rules! ops {
    ($(#[$doc:meta])* enum $family:ident: $(
        $(#[$note:meta])* $variant:ident $(($only:ident: $inner:ty))? $({ $($field:ident: $ty:ty),* })? => $name:expr,
    )*) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $family { $($(#[$note])* $variant $(($inner))? $({ $($field: $ty),* })?,)* }

        impl $family {
            /// The name in MLIR, with its dialect.
            #[allow(unused_variables, reason = "most names depend on no field")]
            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant $(($only))? $({ $($field),* })? => $name,)* }
            }
        }
    };
}

/// An enum whose variants have names in MLIR.
pub(crate) trait MlirName: Copy {
    fn name(self) -> &'static str;
    fn from_name(name: &str) -> Option<Self>;
}

/// Implements [`MlirName`] for an enum.
macro_rules! names {
    ($family:ident { $($variant:ident $name:literal,)* }) => {
        impl MlirName for $family {
            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

/// Defines an enum and its [`MlirName`].
macro_rules! named_enum {
    ($family:ident { $($variant:ident $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum $family { $($variant,)* }

        names!($family { $($variant $name,)* });
    };
}

mod attributes;
mod bounded;
mod elementwise;
mod fusible;
mod host;

use crate::common::*;
pub(crate) use tracelo_runtime::execute::routines::Routine;
use tracelo_runtime::reference::Elementwise;
pub(crate) use tracelo_runtime::reference::{
    BinaryOp, Closeness, CompareType, Direction, Float, RngAlgorithm, RngDistribution, UnaryOp,
};

pub(crate) use attributes::*;
pub(crate) use bounded::*;
pub(crate) use elementwise::{Commutative as _, ElementwiseOp as _, NaturalComparison as _};
pub(crate) use fusible::*;
pub(crate) use host::*;

use super::{DType, Deferred, Dims, Literal, Manual, ModuleCall, TensorSharding, TensorType, Type};

ops! {
    /// Operands and regions are in the order that the specification gives them.
    enum Op:

    Constant(value: Literal) => "stablehlo.constant",
    Iota { ty: TensorType, dimension: usize } => "stablehlo.iota",

    Unary(op: UnaryOp) => op.name(),
    Binary(op: BinaryOp) => op.name(),
    Compare { direction: Direction, compare_type: CompareType } => "stablehlo.compare",
    Select => "stablehlo.select",
    Clamp => "stablehlo.clamp",
    /// `a * b + c`, rounded once.
    Fma => "stablehlo.fma",
    Convert(to: DType) => "stablehlo.convert",
    BitcastConvert(to: DType) => "stablehlo.bitcast_convert",
    ReducePrecision { exponent_bits: u32, mantissa_bits: u32 } => "stablehlo.reduce_precision",
    Map { dimensions: Dims } => "stablehlo.map",

    BroadcastInDim { shape: Dims, dimensions: Dims } => "stablehlo.broadcast_in_dim",
    Reshape { shape: Dims } => "stablehlo.reshape",
    Transpose { permutation: Dims } => "stablehlo.transpose",
    Reverse { dimensions: Dims } => "stablehlo.reverse",
    Slice { starts: Dims, limits: Dims, strides: Dims } => "stablehlo.slice",
    Pad(axes: Vec<Padding>) => "stablehlo.pad",
    Concatenate { dimension: usize } => "stablehlo.concatenate",
    GetDimensionSize { dimension: usize } => "stablehlo.get_dimension_size",
    /// The value of a symbolic extent, as an `i64`. It exists only while a function is traced and transformed.
    Extent(extent: Extent) => "tracelo.extent",
    ModuleCall(call: Box<ModuleCall>) => "tracelo.module_call",

    DynamicSlice { sizes: Dims } => "stablehlo.dynamic_slice",
    DynamicUpdateSlice => "stablehlo.dynamic_update_slice",
    Gather { dims: Box<IndexingDims>, slice_sizes: Dims, indices_are_sorted: bool } => "stablehlo.gather",
    Scatter { dims: Box<IndexingDims>, indices_are_sorted: bool, unique_indices: bool }
        => "stablehlo.scatter",
    /// One of the `dynamic_*` ops that take their shape as an operand, with the static result type.
    Dynamic { op: Box<DynamicOp>, ty: TensorType } => op.name(),

    Reduce { dimensions: Dims } => "stablehlo.reduce",
    ReduceWindow(window: Vec<WindowAxis>) => "stablehlo.reduce_window",
    SelectAndScatter(window: Vec<WindowAxis>) => "stablehlo.select_and_scatter",
    Sort { dimension: usize, is_stable: bool } => "stablehlo.sort",
    TopK { k: usize } => "chlo.top_k",

    DotGeneral(dot: Box<Dot>) => "stablehlo.dot_general",
    Convolution(conv: Box<Convolution>) => "stablehlo.convolution",
    Fft { kind: FftKind, lengths: Dims } => "stablehlo.fft",
    Cholesky { lower: bool } => "stablehlo.cholesky",
    TriangularSolve { left_side: bool, lower: bool, unit_diagonal: bool, transpose: Transposition }
        => "stablehlo.triangular_solve",
    /// A factorization or a solve that StableHLO leaves to custom calls.
    Linalg(routine: Routine) => "tracelo.linalg",
    BatchNorm { kind: BatchNormKind, epsilon: Float, feature_index: usize } => kind.name(),

    Rng { distribution: RngDistribution, shape: Dims } => "stablehlo.rng",
    RngBitGenerator { algorithm: RngAlgorithm, ty: TensorType } => "stablehlo.rng_bit_generator",

    If => "stablehlo.if",
    Case => "stablehlo.case",
    While => "stablehlo.while",
    Call { callee: Arc<str> } => "func.call",
    Composite(composite: Box<Composite>) => "stablehlo.composite",
    CustomCall(call: Box<CustomCall>) => "stablehlo.custom_call",
    /// A function that differentiation treats specially. It is the first region; `stop_gradient` has none.
    Derivative(op: Derivative) => op.name(),
    Fusible(fusible: Box<Fusible>) => "tracelo.fusible",
    Pack(packing: Box<Packing>) => "tracelo.pack",
    Unpack(packing: Box<Packing>) => "tracelo.unpack",
    OptimizationBarrier => "stablehlo.optimization_barrier",
    Tuple => "stablehlo.tuple",
    GetTupleElement { index: usize } => "stablehlo.get_tuple_element",

    Callback(callback: Box<Callback>) => "tracelo.callback",
    AfterAll => "stablehlo.after_all",
    Send(transfer: Transfer) => "stablehlo.send",
    Recv { transfer: Transfer, results: Vec<Type> } => "stablehlo.recv",
    Infeed { config: Arc<str>, results: Vec<Type> } => "stablehlo.infeed",
    Outfeed { config: Arc<str> } => "stablehlo.outfeed",
    ReplicaId => "stablehlo.replica_id",
    PartitionId => "stablehlo.partition_id",
    Collective(collective: Box<Collective>) => collective.kind.name(),

    /// Asks for a sharding, from which propagation spreads.
    ShardingConstraint(to: TensorSharding) => "sdy.sharding_constraint",
    /// Moves a value to another sharding. Nothing propagates through it.
    Reshard(to: TensorSharding) => "sdy.reshard",
    Manual(manual: Box<Manual>) => "sdy.manual_computation",

    Bounded(op: Bounded) => op.name(),

    /// An op on [open types](super::OpenType).
    Deferred(deferred: Box<Deferred>) => "tracelo.deferred",

    /// Runs a function of a test module on a grid of replicas and partitions, whose counts are `grid`.
    RunParallel(grid: [usize; 2]) => "interpreter.run_parallel",
    /// An assertion in a test module.
    Check(check: Box<Check>) => check.name(),
}

/// The kind of thing that an op itself does. Its regions may do more.
#[derive(PartialEq, Eq)]
enum Conduct {
    Computes,
    Views,
    DependsOnDevice,
    HasEffects,
}

impl Op {
    /// Returns the names of the functions that the op calls, whose bodies are its regions.
    pub fn callees(&self) -> &[Arc<str>] {
        match self.meaning() {
            Op::Call { callee } => std::slice::from_ref(callee),
            Op::Composite(composite) => std::slice::from_ref(&composite.decomposition),
            Op::CustomCall(call) => &call.called_computations,
            _ => &[],
        }
    }

    /// Whether the op does more than compute its results, so that it may be neither dropped nor merged.
    pub fn has_effects(&self) -> bool {
        self.meaning().conduct() == Conduct::HasEffects
    }

    /// Whether the op's results depend on which device runs it, so that they cannot be known while compiling.
    pub fn depends_on_device(&self) -> bool {
        self.meaning().conduct() == Conduct::DependsOnDevice
    }

    /// Whether the result is the first operand at other strides.
    pub fn is_view(&self) -> bool {
        self.conduct() == Conduct::Views
    }

    /// Whether the op is a matrix product or a convolution.
    pub fn is_product(&self) -> bool {
        matches!(self, Op::DotGeneral(_) | Op::Convolution(_))
    }

    /// Whether the op is a constant that is not a splat, and so may be a weight.
    pub fn is_data(&self) -> bool {
        matches!(self, Op::Constant(literal) if literal.as_splat().is_none())
    }

    /// The match has no wildcard, so that a new op cannot pass for one that only computes.
    fn conduct(&self) -> Conduct {
        use Conduct::*;
        use Op::*;
        match self {
            CustomCall(call) if call.has_side_effect => HasEffects,
            Callback(callback) if callback.kind != CallbackKind::Pure => HasEffects,
            Send(_) | Recv { .. } | Infeed { .. } | Outfeed { .. } | Rng { .. } | Check(_) => HasEffects,

            ReplicaId | PartitionId | Collective(_) => DependsOnDevice,

            BroadcastInDim { .. } | Reshape { .. } | Transpose { .. } | Reverse { .. } => Views,
            Slice { .. } | DynamicSlice { .. } => Views,

            Constant(_) | Iota { .. } | Unary(_) | Binary(_) | Compare { .. } | Select | Clamp => Computes,
            Fma | Convert(_) | BitcastConvert(_) | ReducePrecision { .. } | Map { .. } => Computes,
            Pad(_) | Concatenate { .. } | GetDimensionSize { .. } | DynamicUpdateSlice => Computes,
            Gather { .. } | Scatter { .. } | Dynamic { .. } | Reduce { .. } | ReduceWindow(_) => Computes,
            SelectAndScatter(_) | Sort { .. } | TopK { .. } | DotGeneral(_) | Convolution(_) => Computes,
            Fft { .. } | Cholesky { .. } | TriangularSolve { .. } | Linalg(_) => Computes,
            BatchNorm { .. } | RngBitGenerator { .. } | If | Case | While | Call { .. } => Computes,
            Composite(_) | CustomCall(_) | Derivative(_) | Fusible(_) | Pack(_) | Unpack(_) => Computes,
            OptimizationBarrier | Tuple | GetTupleElement { .. } | Callback(_) | AfterAll => Computes,
            ShardingConstraint(_) | Reshard(_) | Manual(_) | Deferred(_) | RunParallel(_) => Computes,
            Bounded(_) | Extent(_) | ModuleCall(_) => Computes,
        }
    }

    /// Whether each element of the result depends only on the operands' elements at the same index.
    /// A scalar operand of `select` or `clamp` stands for every index.
    pub fn is_elementwise(&self) -> bool {
        self.as_elementwise().is_some()
    }

    pub fn as_elementwise(&self) -> Option<Elementwise> {
        Some(match *self {
            Op::Unary(op) => Elementwise::Unary(op),
            Op::Binary(op) => Elementwise::Binary(op),
            Op::Compare { direction, compare_type } => Elementwise::Compare { direction, compare_type },
            Op::Select => Elementwise::Select,
            Op::Clamp => Elementwise::Clamp,
            Op::Fma => Elementwise::Fma,
            Op::Convert(to) => Elementwise::Convert(to),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                Elementwise::ReducePrecision { exponent_bits, mantissa_bits }
            }
            _ => return None,
        })
    }
}
