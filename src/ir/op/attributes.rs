//! The structured attributes of ops, under the specification's names.

use crate::ir::*;

names!(RngDistribution { Uniform "UNIFORM", Normal "NORMAL", });
names!(RngAlgorithm { Default "DEFAULT", ThreeFry "THREE_FRY", Philox "PHILOX", });
named_enum!(Precision { Default "DEFAULT", High "HIGH", Highest "HIGHEST", });
named_enum!(FftKind { Fft "FFT", Ifft "IFFT", Rfft "RFFT", Irfft "IRFFT", });
named_enum!(Transposition { None "NO_TRANSPOSE", Transpose "TRANSPOSE", Adjoint "ADJOINT", });
named_enum!(BatchNormKind {
    Inference "stablehlo.batch_norm_inference",
    Training "stablehlo.batch_norm_training",
    Grad "stablehlo.batch_norm_grad",
});
named_enum!(Derivative {
    StopGradient "tracelo.stop_gradient",
    NoVjp "tracelo.no_vjp",
    Checkpoint "tracelo.checkpoint",
    Saved "tracelo.saved",
    CustomJvp "tracelo.custom_jvp",
    CustomVjp "tracelo.custom_vjp",
    LinearSolve "tracelo.linear_solve",
    Root "tracelo.root",
    Fused "tracelo.fused",
    Linear "tracelo.linear",
    Vary "tracelo.vary",
});

/// What `pad` does to one axis. Negative edges remove elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// How a window moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WindowAxis {
    /// The window's extent. In a convolution it repeats the kernel's.
    pub size: usize,
    pub stride: usize,
    pub low: i64,
    pub high: i64,
    pub base_dilation: usize,
    pub window_dilation: usize,
    /// Whether the window is flipped, which only a convolution's can be.
    pub reversed: bool,
}

impl WindowAxis {
    pub fn of_size(size: usize) -> Self {
        Self { size, stride: 1, low: 0, high: 0, base_dilation: 1, window_dilation: 1, reversed: false }
    }

    /// The window of a running total along an axis of `extent` elements.
    pub fn running(extent: usize) -> Self {
        let size = Extent::from(extent).max(1);
        Self { low: (size - 1).signed(), ..Self::of_size(size.stored()) }
    }

    /// The `pad` that gives the array over which the window slides.
    pub fn padding(&self) -> Padding {
        Padding { low: self.low, high: self.high, interior: self.base_dilation - 1 }
    }
}

/// The dimension numbers of `gather` and `scatter`, which differ only in what they call them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct IndexingDims {
    /// `offset_dims`, or `update_window_dims`.
    pub window_dims: Dims,
    /// `collapsed_slice_dims`, or `inserted_window_dims`.
    pub collapsed_dims: Dims,
    /// `operand_batching_dims`, or `input_batching_dims`.
    pub operand_batching_dims: Dims,
    /// `start_indices_batching_dims`, or `scatter_indices_batching_dims`.
    pub indices_batching_dims: Dims,
    /// `start_index_map`, or `scatter_dims_to_operand_dims`.
    pub index_map: Dims,
    pub index_vector_dim: usize,
}

impl IndexingDims {
    /// The numbers for whole rows of an operand of this rank, at a vector of indices along its first axis.
    pub fn rows(rank: usize) -> Self {
        Self {
            window_dims: (1..rank).collect(),
            collapsed_dims: [0][..].into(),
            index_map: [0][..].into(),
            index_vector_dim: 1,
            ..Self::default()
        }
    }

    /// The operand's axes that `window_dims` run along, in order.
    pub fn operand_window_dims(&self, operand_rank: usize) -> Dims {
        let dropped =
            |axis: &usize| self.collapsed_dims.contains(axis) || self.operand_batching_dims.contains(axis);
        (0..operand_rank).filter(|axis| !dropped(axis)).collect()
    }

    /// Pairs each axis of a gather's result or a scatter's updates that is not a window's with that of the indices.
    pub fn index_axes(&self, rank: usize) -> impl Iterator<Item = (usize, usize)> {
        let own = (0..rank).filter(|axis| !self.window_dims.contains(axis));
        own.zip((0..).filter(|&axis| axis != self.index_vector_dim))
    }

    /// The extents of one window along the operand's axes, for updates of this shape.
    pub fn window_sizes(&self, operand_rank: usize, updates: &[usize]) -> Dims {
        let mut sizes = Dims::from_elem(1, operand_rank);
        for (axis, &along) in self.operand_window_dims(operand_rank).into_iter().zip(&self.window_dims) {
            sizes[axis] = updates[along];
        }
        sizes
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Dot {
    pub lhs_batching: Dims,
    pub rhs_batching: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
    /// A precision for each operand, or none at all.
    pub precision: Vec<Precision>,
    pub algorithm: Option<DotAlgorithm>,
    pub dtype: DType,
}

/// The least precision that a `dot_general` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DotAlgorithm {
    /// The type that each operand may be rounded to, as MLIR names it. It may be `tf32`, which no array has.
    pub operands: [Arc<str>; 2],
    pub accumulation: DType,
    pub component_counts: [i64; 2],
    pub primitive_operations: i64,
    pub allows_imprecise_accumulation: bool,
}

impl Dot {
    /// Each list of axes is given for the left operand, then for the right one.
    pub fn new(contracting: [Dims; 2], batching: [Dims; 2], dtype: DType) -> Self {
        let ([lhs_contracting, rhs_contracting], [lhs_batching, rhs_batching]) = (contracting, batching);
        let (precision, algorithm) = (Vec::new(), None);
        Self { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting, precision, algorithm, dtype }
    }

    /// The left operand's axes that are neither batched nor contracted.
    pub fn lhs_free(&self, rank: usize) -> Dims {
        (0..rank)
            .filter(|axis| !self.lhs_batching.contains(axis) && !self.lhs_contracting.contains(axis))
            .collect()
    }

    pub fn rhs_free(&self, rank: usize) -> Dims {
        (0..rank)
            .filter(|axis| !self.rhs_batching.contains(axis) && !self.rhs_contracting.contains(axis))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    /// The window along each spatial axis.
    pub window: Vec<WindowAxis>,
    pub input: ConvLayout,
    pub kernel: ConvLayout,
    pub output: ConvLayout,
    pub feature_group_count: usize,
    pub batch_group_count: usize,
    pub precision: Vec<Precision>,
    pub dtype: DType,
}

impl Convolution {
    /// Whether each feature of the result comes from that one of the input alone, given the kernel's shape.
    pub fn is_depthwise(&self, kernel: &[usize]) -> bool {
        kernel[self.kernel.feature] == 1 && kernel[self.kernel.batch] == self.feature_group_count
    }
}

/// The roles of an array's axes in a convolution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvLayout {
    /// The batch axis. In the kernel, this is the axis of the output features.
    pub batch: usize,
    /// The feature axis. In the kernel, this is the axis of the input features.
    pub feature: usize,
    pub spatial: Dims,
}

impl ConvLayout {
    pub fn features_last(rank: usize) -> Self {
        Self { batch: 0, feature: rank - 1, spatial: (1..rank - 1).collect() }
    }

    /// Returns the same roles in an array that has been transposed by `permutation`.
    pub fn transposed(&self, permutation: &[usize]) -> Self {
        let place = |old: &usize| permutation.iter().position(|axis| axis == old).expect("a permutation");
        let spatial = self.spatial.iter().map(place).collect();
        Self { batch: place(&self.batch), feature: place(&self.feature), spatial }
    }
}

ops! {
    enum DynamicOp:

    BroadcastInDim { dimensions: Dims } => "stablehlo.dynamic_broadcast_in_dim",
    /// The window's padding is the third operand.
    Conv(conv: Convolution) => "stablehlo.dynamic_conv",
    Gather { dims: IndexingDims, indices_are_sorted: bool } => "stablehlo.dynamic_gather",
    Iota { dimension: usize } => "stablehlo.dynamic_iota",
    Pad => "stablehlo.dynamic_pad",
    Reshape => "stablehlo.dynamic_reshape",
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Composite {
    pub name: Arc<str>,
    pub decomposition: Arc<str>,
    pub attributes: Attributes,
    pub version: i32,
}

impl Composite {
    /// The op for a composite whose decomposition has the same name.
    pub fn named(name: &str, attributes: Attributes, version: i32) -> Op {
        Op::Composite(Self { name: name.into(), decomposition: name.into(), attributes, version }.into())
    }

    /// Returns the op that the composite stands for, if the IR has one.
    pub fn as_op(&self) -> Option<Op> {
        if let Some(routine) = Routine::of_composite(self) {
            return Some(Op::Linalg(routine));
        }
        let (name, mut attributes) =
            (Some(&*self.name).filter(|name| name.starts_with("chlo."))?, self.attributes.iter());
        if name != "chlo.top_k" {
            let op = UnaryOp::from_name(name).map(Op::Unary).or(BinaryOp::from_name(name).map(Op::Binary));
            return op.filter(|_| self.attributes.is_empty());
        }
        let is_known = self.attributes.iter().all(|(name, _)| matches!(&**name, "k" | "is_stable"));
        let k = attributes.find(|(name, _)| &**name == "k" && is_known)?.1.split(' ').next()?.parse().ok()?;
        Some(Op::TopK { k })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CustomCall {
    pub target: Arc<str>,
    pub has_side_effect: bool,
    /// The entries of `backend_config` or `mhlo.backend_config`, where that is a dictionary.
    pub config: Attributes,
    pub called_computations: Vec<Arc<str>>,
    pub results: Vec<Type>,
    /// The instance of a foreign handler that serves the call, once `bind-callbacks` has made one.
    pub site: Option<Handle>,
}

impl CustomCall {
    /// A call with no effects and no configuration.
    pub fn pure(target: &str, results: Vec<Type>) -> Self {
        let (config, called_computations) = (Vec::new(), Vec::new());
        Self {
            target: target.into(),
            has_side_effect: false,
            config,
            called_computations,
            results,
            site: None,
        }
    }

    /// Returns an entry of the call's configuration, as MLIR text.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.config.iter().find(|(key, _)| &**key == name).map(|(_, text)| &**text)
    }

    /// Parses an entry of the configuration, such as `76 : ui8`.
    pub fn integer<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.option(name)?.split(' ').next()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Channel {
    pub handle: i64,
    pub kind: i64,
}

/// Where a `send` or `recv` goes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transfer {
    pub channel: Channel,
    pub is_host_transfer: bool,
    pub source_target_pairs: Vec<Vec<i64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Collective {
    pub kind: CollectiveKind,
    /// `replica_groups`, or the `source_target_pairs` of a permute.
    pub groups: Vec<Vec<i64>>,
    pub channel: Option<Channel>,
    pub use_global_device_ids: bool,
    /// Whether a last operand gives the root of each of the others, which is otherwise the first of its group.
    pub dynamic_root: bool,
}

ops! {
    enum CollectiveKind:

    /// `count` is how many times larger the result is than the operand.
    AllGather { dimension: usize, count: usize } => "stablehlo.all_gather",
    AllReduce => "stablehlo.all_reduce",
    AllToAll { split_dimension: usize, concat_dimension: usize, split_count: usize }
        => "stablehlo.all_to_all",
    Broadcast => "stablehlo.collective_broadcast",
    Permute => "stablehlo.collective_permute",
    Reduce => "stablehlo.collective_reduce",
    /// `count` is how many times smaller the result is than the operand.
    ReduceScatter { dimension: usize, count: usize } => "stablehlo.reduce_scatter",
}

impl CollectiveKind {
    /// Whether, with a channel, the collective's groups list replicas and take in all their partitions.
    pub fn spans_partitions(&self) -> bool {
        !matches!(self, Self::AllToAll { .. } | Self::Broadcast | Self::Permute)
    }
}

/// Compares the first operand with `expected`, or else with the second operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Check {
    pub closeness: Closeness,
    pub expected: Option<Literal>,
}

impl Check {
    pub fn name(&self) -> &'static str {
        match (self.closeness, &self.expected) {
            (Closeness::Equal, None) => "check.expect_eq",
            (Closeness::Equal, Some(_)) => "check.expect_eq_const",
            (Closeness::Absolute(_), None) => "check.expect_almost_eq",
            (Closeness::Absolute(_), Some(_)) => "check.expect_almost_eq_const",
            (Closeness::Ulps { .. }, _) => "check.expect_close",
        }
    }
}
