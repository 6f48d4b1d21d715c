//! Encodes an instruction as its name and attributes.

use super::{
    CONV_DILATIONS, DOT_LISTS, DilationNames, GATHER, IndexingNames, SCATTER, WINDOW_DILATIONS, check_targets,
};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named, from_carried};
use crate::lower::shardy;
use crate::lower::symbols::Symbols;

/// The name of an instruction, and its attributes in MLIR's order. Attributes at their default are left out.
pub(in crate::lower) struct Generic<'a> {
    pub name: &'a str,
    pub inherent: Named<'a>,
    pub carried: Named<'a>,
}

impl<'a> Generic<'a> {
    pub fn of(inst: &'a Inst, symbols: &'a Symbols) -> Self {
        let carried = from_carried(&inst.attributes);
        let mut generic = Self { name: inst.op.written_name(), inherent: Named::new(), carried };
        generic.encode(&inst.op, &symbols.callees(inst), symbols);
        generic.carried.extend(
            inst.shardings.iter().map(|shardings| (shardy::SHARDING.into(), symbols.per_value(shardings))),
        );
        generic.carried.retain(|(name, _)| generic.inherent.iter().all(|(other, _)| name != other));
        generic.inherent.sort_by(|a, b| a.0.cmp(&b.0));
        generic
    }

    /// Returns the operands and regions that the op has in MLIR. There a callee is a symbol instead of a region, and
    /// the values that it captures are operands.
    pub fn structure(inst: &Inst) -> (Values, &[Region]) {
        match inst.op.meaning() {
            Op::Call { .. } | Op::Composite(_) => (inst.inputs().collect(), &[]),
            _ => (Values::from_slice(&inst.operands), &inst.regions[inst.op.callees().len()..]),
        }
    }

    /// These ops exist only between passes, so their sizes are written for people to read.
    fn bounded(&mut self, op: &Bounded) {
        let text = |text: String| Attr::String(text.into());
        let list = |sizes: &[Size]| Attr::List(sizes.iter().map(|size| text(size.to_string())).collect());
        match op {
            Bounded::Size(size) | Bounded::Measure { symbol: size, .. } => {
                self.set("size", text(size.to_string()))
            }
            Bounded::Shift { axes, .. } => {
                let along = |it: &Shift| match it.moves() {
                    true => format!("{} of {} in steps of {}", it.offset, it.size, it.step),
                    false => it.size.to_string(),
                };
                self.set(
                    "axes",
                    Attr::List(
                        axes.iter().map(|it| text(it.as_ref().map(along).unwrap_or_default())).collect(),
                    ),
                );
            }
            Bounded::Repack { from, to } => {
                [("from", from), ("to", to)].into_iter().for_each(|it| self.set(it.0, list(it.1)))
            }
            Bounded::Update { whole, part } => {
                [("whole", whole), ("part", part)].into_iter().for_each(|it| self.set(it.0, list(it.1)))
            }
        }
    }

    fn encode(&mut self, op: &'a Op, callees: &[&'a str], symbols: &Symbols) {
        match op {
            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp | Op::Fma | Op::Convert(_) => {}
            Op::BitcastConvert(_) | Op::Reshape { .. } | Op::DynamicUpdateSlice => {}
            Op::If | Op::Case | Op::While | Op::OptimizationBarrier | Op::Tuple => {}
            Op::Derivative(_) | Op::ModuleCall(_) => {}
            Op::Bounded(op) => self.bounded(op),
            Op::Extent(extent) => self.set("size", Attr::String(extent.to_string().into())),
            Op::Deferred(_) if op.foreign_name().is_some() => {}
            Op::Deferred(_) => self.encode(op.meaning(), callees, symbols),
            Op::AfterAll | Op::ReplicaId | Op::PartitionId => {}
            Op::Constant(literal) => self.set("value", Attr::Dense(literal.clone())),
            Op::Iota { dimension, .. } => self.set("iota_dimension", Attr::int(dimension)),
            Op::Compare { direction, compare_type } => {
                self.case("comparison_direction", "comparison_direction", direction.name());
                self.case("compare_type", "comparison_type", compare_type.name());
            }
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                self.set("exponent_bits", Attr::number(exponent_bits, "i32"));
                self.set("mantissa_bits", Attr::number(mantissa_bits, "i32"));
            }
            Op::Map { dimensions } | Op::Reverse { dimensions } | Op::Reduce { dimensions } => {
                self.dims("dimensions", dimensions);
            }
            Op::BroadcastInDim { dimensions, .. } => self.dims("broadcast_dimensions", dimensions),
            Op::Transpose { permutation } => self.dims("permutation", permutation),
            Op::Slice { starts, limits, strides } => {
                self.dims("start_indices", starts);
                self.dims("limit_indices", limits);
                self.dims("strides", strides);
            }
            Op::Pad(axes) => {
                self.set("edge_padding_low", Attr::Ints(axes.iter().map(|axis| axis.low).collect()));
                self.set("edge_padding_high", Attr::Ints(axes.iter().map(|axis| axis.high).collect()));
                self.set("interior_padding", Attr::dims(axes.iter().map(|axis| axis.interior)));
            }
            Op::Concatenate { dimension } | Op::GetDimensionSize { dimension } => {
                self.set("dimension", Attr::int(dimension));
            }
            Op::DynamicSlice { sizes } => self.dims("slice_sizes", sizes),
            Op::Gather { dims, slice_sizes, indices_are_sorted } => {
                self.indexing(&GATHER, dims, *indices_are_sorted);
                self.dims("slice_sizes", slice_sizes);
            }
            Op::Scatter { dims, indices_are_sorted, unique_indices } => {
                self.indexing(&SCATTER, dims, *indices_are_sorted);
                self.flag("unique_indices", *unique_indices);
            }
            Op::Dynamic { op, .. } => match &**op {
                DynamicOp::BroadcastInDim { dimensions } => self.dims("broadcast_dimensions", dimensions),
                DynamicOp::Conv(convolution) => self.convolution(convolution),
                DynamicOp::Gather { dims, indices_are_sorted } => {
                    self.indexing(&GATHER, dims, *indices_are_sorted);
                }
                DynamicOp::Iota { dimension } => self.set("iota_dimension", Attr::int(dimension)),
                DynamicOp::Pad | DynamicOp::Reshape => {}
            },
            Op::ReduceWindow(window) | Op::SelectAndScatter(window) => {
                self.set("window_dimensions", Attr::dims(window.iter().map(|axis| axis.size)));
                self.window(window, WINDOW_DILATIONS);
            }
            Op::Sort { dimension, is_stable } => {
                self.set("dimension", Attr::int(dimension));
                self.flag("is_stable", *is_stable);
            }
            Op::TopK { k } => self.set("k", Attr::int(k)),
            Op::DotGeneral(dot) => self.dot(dot),
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Fft { kind, lengths } => {
                self.case("fft_type", "fft_type", kind.name());
                self.dims("fft_length", lengths);
            }
            Op::Linalg(routine) => self.set("routine", Attr::String(routine.spelling().into())),
            Op::Cholesky { lower } => self.flag("lower", *lower),
            Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
                self.set("left_side", Attr::Bool(*left_side));
                self.set("lower", Attr::Bool(*lower));
                self.set("unit_diagonal", Attr::Bool(*unit_diagonal));
                self.case("transpose_a", "transpose", transpose.name());
            }
            Op::BatchNorm { epsilon, feature_index, .. } => {
                self.float("epsilon", *epsilon, DType::F32);
                self.set("feature_index", Attr::int(feature_index));
            }
            Op::Rng { distribution, .. } => {
                self.case("rng_distribution", "rng_distribution", distribution.name());
            }
            Op::RngBitGenerator { algorithm, .. } => {
                self.case("rng_algorithm", "rng_algorithm", algorithm.name());
            }
            Op::Call { .. } => self.set("callee", Attr::Symbol(callees[0].into())),
            Op::Composite(composite) => {
                self.string("name", &composite.name);
                self.set("decomposition", Attr::Symbol(callees[0].into()));
                if !composite.attributes.is_empty() {
                    self.set("composite_attributes", Attr::Dictionary(from_carried(&composite.attributes)));
                }
                if composite.version != 0 {
                    self.set("version", Attr::number(composite.version, "i32"));
                }
            }
            Op::CustomCall(call) => {
                self.string("call_target_name", &call.target);
                self.flag("has_side_effect", call.has_side_effect);
                if !callees.is_empty() {
                    let names = callees.iter().map(|&name| Attr::Symbol(name.into()));
                    self.set("called_computations", Attr::List(names.collect()));
                }
                // A call that was read still carries its configuration under the name that it had.
                let is_config = |name: &str, value: &Attr| {
                    name.ends_with("backend_config") && value.to_string().starts_with('{')
                };
                if !call.config.is_empty() && !self.carried.iter().any(|(name, value)| is_config(name, value))
                {
                    self.carried
                        .push(("mhlo.backend_config".into(), Attr::Dictionary(from_carried(&call.config))));
                }
            }
            Op::GetTupleElement { index } => self.set("index", Attr::number(index, "i32")),
            Op::Fusible(fusible) => {
                self.string("name", &fusible.name);
                self.set("captured", Attr::int(fusible.captured));
            }
            Op::Pack(packing) | Op::Unpack(packing) => self.string("dtype", &packing.dtype),
            Op::Callback(callback) => {
                self.string("kind", callback.kind.name());
                self.flag("ordered", callback.ordered);
                callback.batching.into_iter().for_each(|method| self.string("vmap_method", method.name()));
            }
            Op::Send(transfer) | Op::Recv { transfer, .. } => self.transfer(transfer),
            Op::Infeed { config, .. } => self.string("infeed_config", config),
            Op::Outfeed { config } => self.string("outfeed_config", config),
            Op::Collective(collective) => self.collective(collective),
            Op::ShardingConstraint(sharding) | Op::Reshard(sharding) => {
                self.set("sharding", symbols.one(sharding))
            }
            Op::Manual(manual) => {
                self.set("in_shardings", symbols.per_value(&manual.inputs));
                self.set("out_shardings", symbols.per_value(&manual.outputs));
                let axes = shardy::axes(&manual.mesh, &manual.axes, false);
                self.set("manual_axes", Attr::Text(format!("#sdy<manual_axes{axes}>").into()));
            }
            Op::RunParallel([replicas, partitions]) => {
                self.set("num_replicas", Attr::int(replicas));
                self.set("num_partitions", Attr::int(partitions));
            }
            Op::Check(check) => self.check(check),
        }
    }

    fn indexing(&mut self, names: &IndexingNames, dims: &IndexingDims, indices_are_sorted: bool) {
        let lists = [
            &dims.window_dims[..],
            &dims.collapsed_dims,
            &dims.operand_batching_dims,
            &dims.indices_batching_dims,
            &dims.index_map,
        ];
        let mut fields = nonempty_lists(names.lists, lists);
        fields.push(("index_vector_dim".into(), Attr::int(dims.index_vector_dim)));
        self.set(names.attribute, Attr::Record { name: names.record, fields });
        self.flag("indices_are_sorted", indices_are_sorted);
    }

    fn window(&mut self, window: &[WindowAxis], [base, dilation]: DilationNames) {
        let mut factors = |name, factor: fn(&WindowAxis) -> usize| {
            if window.iter().any(|axis| factor(axis) != 1) {
                self.set(name, Attr::dims(window.iter().map(factor)));
            }
        };
        factors("window_strides", |axis| axis.stride);
        factors(base, |axis| axis.base_dilation);
        factors(dilation, |axis| axis.window_dilation);
        let padding: Vec<_> = window.iter().map(|axis| [axis.low, axis.high]).collect();
        if padding.iter().any(|&edges| edges != [0, 0]) {
            self.set("padding", Attr::matrix(&padding, 2));
        }
        if window.iter().any(|axis| axis.reversed) {
            self.set("window_reversal", Attr::Bools(window.iter().map(|axis| axis.reversed).collect()));
        }
    }

    fn dot(&mut self, dot: &'a Dot) {
        let lists = [&dot.lhs_batching[..], &dot.rhs_batching, &dot.lhs_contracting, &dot.rhs_contracting];
        let fields = nonempty_lists(DOT_LISTS, lists);
        self.set("dot_dimension_numbers", Attr::Record { name: "dot", fields });
        self.precision(&dot.precision);
        if let Some(algorithm) = &dot.algorithm {
            let [left, right] = &algorithm.operands;
            let types = [&**left, right, algorithm.accumulation.mlir_name()].map(|ty| Attr::Text(ty.into()));
            let counts = algorithm.component_counts.into_iter().chain([algorithm.primitive_operations]);
            let is_imprecise = Attr::Bool(algorithm.allows_imprecise_accumulation);
            let values = types.into_iter().chain(counts.map(Attr::int)).chain([is_imprecise]);
            let fields = super::ALGORITHM_FIELDS.into_iter().map(Into::into).zip(values).collect();
            self.set("algorithm", Attr::Record { name: "dot_algorithm", fields });
        }
    }

    fn convolution(&mut self, convolution: &Convolution) {
        let layouts = [&convolution.input, &convolution.kernel, &convolution.output].map(Clone::clone);
        self.set("dimension_numbers", Attr::Layouts(Box::new(layouts)));
        self.set("feature_group_count", Attr::int(convolution.feature_group_count));
        self.set("batch_group_count", Attr::int(convolution.batch_group_count));
        self.window(&convolution.window, CONV_DILATIONS);
        self.precision(&convolution.precision);
    }

    fn precision(&mut self, precision: &[Precision]) {
        if !precision.is_empty() {
            let cases = precision.iter().map(|level| Attr::Enum { family: "precision", case: level.name() });
            self.set("precision_config", Attr::List(cases.collect()));
        }
    }

    fn transfer(&mut self, transfer: &Transfer) {
        self.channel(transfer.channel);
        self.flag("is_host_transfer", transfer.is_host_transfer);
        if !transfer.source_target_pairs.is_empty() {
            self.set("source_target_pairs", Attr::matrix(&transfer.source_target_pairs, 2));
        }
    }

    fn collective(&mut self, collective: &Collective) {
        let groups = &collective.groups;
        match collective.kind {
            CollectiveKind::Permute => self.set("source_target_pairs", Attr::matrix(groups, 2)),
            _ => self.set("replica_groups", Attr::matrix(groups, groups.first().map_or(0, Vec::len))),
        }
        match collective.kind {
            CollectiveKind::AllGather { dimension, .. } => self.set("all_gather_dim", Attr::int(dimension)),
            CollectiveKind::ReduceScatter { dimension, .. } => {
                self.set("scatter_dimension", Attr::int(dimension));
            }
            CollectiveKind::AllToAll { split_dimension, concat_dimension, split_count } => {
                self.set("split_dimension", Attr::int(split_dimension));
                self.set("concat_dimension", Attr::int(concat_dimension));
                self.set("split_count", Attr::int(split_count));
            }
            CollectiveKind::AllReduce | CollectiveKind::Broadcast | CollectiveKind::Permute => {}
            CollectiveKind::Reduce => {}
        }
        if collective.dynamic_root {
            self.set("has_dynamic_root", Attr::Unit);
        }
        if let Some(channel) = collective.channel {
            self.channel(channel);
        }
        if collective.use_global_device_ids {
            self.set("use_global_device_ids", Attr::Unit);
        }
    }

    fn channel(&mut self, channel: Channel) {
        let fields =
            vec![("handle".into(), Attr::int(channel.handle)), ("type".into(), Attr::int(channel.kind))];
        self.set("channel_handle", Attr::Record { name: "channel_handle", fields });
    }

    fn check(&mut self, check: &Check) {
        let target = check_targets().into_iter().find(|(_, closeness)| *closeness == check.closeness);
        if let Some(expected) = &check.expected {
            self.set("value", Attr::Dense(expected.clone()));
        } else if let Some((target, _)) = target {
            self.name = "stablehlo.custom_call";
            self.string("call_target_name", target);
            return self.flag("has_side_effect", true);
        }
        match check.closeness {
            Closeness::Equal => {}
            Closeness::Absolute(tolerance) => self.float("tolerance", tolerance, DType::F64),
            Closeness::Ulps { min, max } => {
                self.set("min_ulp_difference", Attr::number(min, "ui64"));
                self.set("max_ulp_difference", Attr::number(max, "ui64"));
            }
        }
    }

    fn set(&mut self, name: &'static str, value: Attr<'a>) {
        self.inherent.push((name.into(), value));
    }

    fn dims(&mut self, name: &'static str, dims: &[usize]) {
        self.set(name, Attr::dims(dims.iter().copied()));
    }

    fn string(&mut self, name: &'static str, text: &'a str) {
        self.set(name, Attr::String(text.into()));
    }

    fn float(&mut self, name: &'static str, value: Float, dtype: DType) {
        self.set(name, Attr::float(value.get(), dtype));
    }

    fn case(&mut self, name: &'static str, family: &'static str, case: &'static str) {
        self.set(name, Attr::Enum { family, case });
    }

    fn flag(&mut self, name: &'static str, value: bool) {
        if value {
            self.set(name, Attr::Bool(true));
        }
    }
}

fn nonempty_lists<const N: usize>(names: [&'static str; N], lists: [&[usize]; N]) -> Named<'static> {
    let nonempty = names.into_iter().zip(lists).filter(|(_, list)| !list.is_empty());
    nonempty.map(|(name, list)| (name.into(), Attr::dims(list.iter().copied()))).collect()
}
