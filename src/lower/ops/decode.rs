//! Decodes a name and its attributes into an op. Older forms of the ops are accepted too.

use super::fields::{Case, FromAttr, Symbol};
use super::{
    CONV_DILATIONS, DOT_LISTS, DilationNames, Fault, Fields, GATHER, IndexingNames, SCATTER,
    WINDOW_DILATIONS, check_targets,
};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, to_carried};

type Decoded<T> = Result<T, String>;

/// The types that the text gives an op. Some attributes follow from them.
pub(in crate::lower) struct Declared<'t> {
    pub operands: &'t [Type],
    pub results: &'t [Type],
}

impl Declared<'_> {
    pub fn operand(&self, index: usize) -> Decoded<&TensorType> {
        let tensor = self.operands.get(index).and_then(Type::as_tensor);
        tensor.ok_or_else(|| format!("needs a tensor as operand {index}"))
    }

    fn tensor_results(&self) -> Decoded<Vec<TensorType>> {
        (0..self.results.len()).map(|index| self.result(index).cloned()).collect()
    }

    pub fn result(&self, index: usize) -> Decoded<&TensorType> {
        let tensor = self.results.get(index).and_then(Type::as_tensor);
        tensor.ok_or_else(|| format!("needs a tensor as result {index}"))
    }
}

/// Decodes the op called `name`. The attributes that remain in `fields` are carried uninterpreted.
pub(in crate::lower) fn decode(name: &str, fields: &mut Fields, types: &Declared) -> Result<Op, Fault> {
    if let Some(op) = UnaryOp::from_name(name) {
        return Ok(Op::Unary(op));
    }
    if let Some(op) = BinaryOp::from_name(name) {
        return Ok(Op::Binary(op));
    }
    if let Some(kind) = BatchNormKind::from_name(name) {
        let (epsilon, feature_index) = (fields.required("epsilon")?, fields.required("feature_index")?);
        return Ok(Op::BatchNorm { kind, epsilon, feature_index });
    }
    let known = match name.split_once('.') {
        Some(("stablehlo", name)) => stablehlo(name, fields, types)?,
        Some(("check", name)) => check(name, fields)?.map(|check| Op::Check(Box::new(check))),
        Some(("func", "call")) => Some(Op::Call { callee: fields.required::<Symbol>("callee")?.0 }),
        Some(("arith" | "chlo" | "sdy", "constant")) => Some(Op::Constant(fields.required("value")?)),
        Some(("tracelo", "linalg")) => {
            let spelling: Arc<str> = fields.required("routine")?;
            let routine =
                Routine::from_spelling(&spelling).ok_or(format!("there is no routine {spelling:?}"))?;
            Some(Op::Linalg(routine))
        }
        Some(("tracelo", "callback")) => Some(callback(fields, types)?),
        Some(("tracelo", "fusible")) => {
            let (name, captured) = (fields.required("name")?, fields.or_default("captured")?);
            Some(Op::Fusible(Box::new(Fusible { name, captured, kernel: None, maps: Vec::new() })))
        }
        Some(("tracelo", name @ ("pack" | "unpack"))) => {
            let dtype = fields.required("dtype")?;
            let packing = Box::new(Packing { dtype, results: types.tensor_results()?, rules: None });
            Some(if name == "pack" { Op::Pack(packing) } else { Op::Unpack(packing) })
        }
        Some(("tracelo", _)) => Derivative::from_name(name).map(Op::Derivative),
        Some(("interpreter", "run_parallel")) => {
            Some(Op::RunParallel([fields.required("num_replicas")?, fields.required("num_partitions")?]))
        }
        Some(("chlo", "tan")) => Some(Op::Unary(UnaryOp::Tan)),
        Some(("chlo", "top_k")) => {
            // Tracelo's `top_k` is always stable, so the attribute is dropped: older consumers do not know it.
            fields.optional::<bool>("is_stable")?;
            Some(Op::TopK { k: fields.required("k")? })
        }
        _ => None,
    };
    known.ok_or(Fault::UnknownOp)
}

fn stablehlo(name: &str, fields: &mut Fields, types: &Declared) -> Decoded<Option<Op>> {
    let result = || types.result(0).cloned();
    let dynamic = |op| result().map(|ty| Op::Dynamic { op: Box::new(op), ty });
    Ok(Some(match name {
        "constant" => Op::Constant(fields.required("value")?),
        "iota" => Op::Iota { ty: result()?, dimension: fields.required("iota_dimension")? },
        "compare" => compare(fields, types)?,
        "select" => Op::Select,
        "clamp" => Op::Clamp,
        "fma" => Op::Fma,
        "convert" => Op::Convert(result()?.dtype),
        "bitcast_convert" => Op::BitcastConvert(result()?.dtype),
        "reduce_precision" => Op::ReducePrecision {
            exponent_bits: fields.required("exponent_bits")?,
            mantissa_bits: fields.required("mantissa_bits")?,
        },
        "map" => Op::Map { dimensions: fields.required("dimensions")? },
        "broadcast_in_dim" => Op::BroadcastInDim {
            shape: result()?.shape,
            dimensions: fields.required("broadcast_dimensions")?,
        },
        "broadcast" => {
            let (leading, operand) = (fields.required::<Dims>("broadcast_sizes")?, types.operand(0)?);
            let shape: Dims = leading.iter().chain(&operand.shape).copied().collect();
            Op::BroadcastInDim { dimensions: (leading.len()..shape.len()).collect(), shape }
        }
        "reshape" => Op::Reshape { shape: result()?.shape },
        "transpose" => Op::Transpose { permutation: fields.required("permutation")? },
        "reverse" => Op::Reverse { dimensions: fields.required("dimensions")? },
        "slice" => Op::Slice {
            starts: fields.required("start_indices")?,
            limits: fields.required("limit_indices")?,
            strides: fields.required("strides")?,
        },
        "pad" => Op::Pad(padding(fields)?),
        "concatenate" => Op::Concatenate { dimension: fields.required("dimension")? },
        "get_dimension_size" => Op::GetDimensionSize { dimension: fields.required("dimension")? },
        "dynamic_slice" => Op::DynamicSlice { sizes: fields.required("slice_sizes")? },
        "dynamic_update_slice" => Op::DynamicUpdateSlice,
        "gather" => Op::Gather {
            dims: Box::new(indexing(&GATHER, fields)?),
            slice_sizes: fields.required("slice_sizes")?,
            indices_are_sorted: fields.or_default("indices_are_sorted")?,
        },
        "scatter" => Op::Scatter {
            dims: Box::new(indexing(&SCATTER, fields)?),
            indices_are_sorted: fields.or_default("indices_are_sorted")?,
            unique_indices: fields.or_default("unique_indices")?,
        },
        "dynamic_broadcast_in_dim" => {
            dynamic(DynamicOp::BroadcastInDim { dimensions: fields.required("broadcast_dimensions")? })?
        }
        "dynamic_conv" => dynamic(DynamicOp::Conv(convolution(fields, types)?))?,
        "dynamic_gather" => dynamic(DynamicOp::Gather {
            dims: indexing(&GATHER, fields)?,
            indices_are_sorted: fields.or_default("indices_are_sorted")?,
        })?,
        "dynamic_iota" => dynamic(DynamicOp::Iota { dimension: fields.required("iota_dimension")? })?,
        "dynamic_pad" => dynamic(DynamicOp::Pad)?,
        "dynamic_reshape" => dynamic(DynamicOp::Reshape)?,
        "reduce" => Op::Reduce { dimensions: fields.required("dimensions")? },
        "reduce_window" | "select_and_scatter" => {
            let sizes: Dims = fields.or_default("window_dimensions")?;
            let window = window(&sizes, WINDOW_DILATIONS, fields)?;
            if name == "reduce_window" { Op::ReduceWindow(window) } else { Op::SelectAndScatter(window) }
        }
        "sort" => {
            let (written, rank) = (fields.optional("dimension")?.unwrap_or(-1i64), types.operand(0)?.rank());
            let dimension = usize::try_from(if written < 0 { written + rank as i64 } else { written })
                .map_err(|_| format!("(C4) axis {written} is out of range for rank {rank}"))?;
            Op::Sort { dimension, is_stable: fields.or_default("is_stable")? }
        }
        "dot_general" => {
            let mut numbers: Fields = fields.required("dot_dimension_numbers")?;
            let lists = lists(DOT_LISTS, &mut numbers)?;
            numbers.finish()?;
            dot(lists, fields, types)?
        }
        "dot" => {
            let last = types.operand(0)?.rank().saturating_sub(1);
            dot([Dims::new(), Dims::new(), Dims::from_elem(last, 1), Dims::from_elem(0, 1)], fields, types)?
        }
        "convolution" => Op::Convolution(Box::new(convolution(fields, types)?)),
        "fft" => Op::Fft {
            kind: fields.case("fft_type", FftKind::from_name)?,
            lengths: fields.required("fft_length")?,
        },
        "cholesky" => Op::Cholesky { lower: fields.or_default("lower")? },
        "triangular_solve" => Op::TriangularSolve {
            left_side: fields.required("left_side")?,
            lower: fields.required("lower")?,
            unit_diagonal: fields.required("unit_diagonal")?,
            transpose: fields.case("transpose_a", Transposition::from_name)?,
        },
        "rng" => Op::Rng {
            distribution: fields.case("rng_distribution", RngDistribution::from_name)?,
            shape: result()?.shape,
        },
        "rng_bit_generator" => Op::RngBitGenerator {
            algorithm: fields.case("rng_algorithm", RngAlgorithm::from_name)?,
            ty: types.result(1)?.clone(),
        },
        "if" => Op::If,
        "case" => Op::Case,
        "while" => Op::While,
        "composite" => Op::Composite(Box::new(Composite {
            name: fields.required("name")?,
            decomposition: fields.required::<Symbol>("decomposition")?.0,
            attributes: fields
                .optional("composite_attributes")?
                .map_or_else(Vec::new, |Fields(it)| to_carried(&it)),
            version: fields.or_default("version")?,
        })),
        "custom_call" => custom_call(fields, types)?,
        "optimization_barrier" => Op::OptimizationBarrier,
        "tuple" => Op::Tuple,
        "get_tuple_element" => Op::GetTupleElement { index: fields.required("index")? },
        "after_all" | "create_token" => Op::AfterAll,
        "send" => Op::Send(transfer(fields)?),
        "recv" => Op::Recv { transfer: transfer(fields)?, results: types.results.to_vec() },
        "infeed" => {
            Op::Infeed { config: fields.or_default("infeed_config")?, results: types.results.to_vec() }
        }
        "outfeed" => Op::Outfeed { config: fields.or_default("outfeed_config")? },
        "replica_id" => Op::ReplicaId,
        "partition_id" => Op::PartitionId,
        _ => return Ok(collective(name, fields, types)?.map(|op| Op::Collective(Box::new(op)))),
    }))
}

fn compare(fields: &mut Fields, types: &Declared) -> Decoded<Op> {
    let compare_type = match fields.optional("compare_type")? {
        Some(Case(case)) if case != "NOTYPE" => {
            CompareType::from_name(&case).ok_or_else(|| format!("`compare_type` cannot be {case:?}"))?
        }
        _ => CompareType::natural(types.operand(0)?.dtype),
    };
    Ok(Op::Compare { direction: fields.case("comparison_direction", Direction::from_name)?, compare_type })
}

fn padding(fields: &mut Fields) -> Decoded<Vec<Padding>> {
    let low: Vec<i64> = fields.required("edge_padding_low")?;
    let high: Vec<i64> = fields.required("edge_padding_high")?;
    let interior: Dims = fields.required("interior_padding")?;
    if low.len() != high.len() || low.len() != interior.len() {
        return Err("(C2) the low, high and interior paddings differ in length".into());
    }
    Ok((0..low.len()).map(|i| Padding { low: low[i], high: high[i], interior: interior[i] }).collect())
}

pub(in crate::lower) fn lists<const N: usize>(names: [&str; N], fields: &mut Fields) -> Decoded<[Dims; N]> {
    let mut lists = names.map(|_| Dims::new());
    for (list, name) in lists.iter_mut().zip(names) {
        *list = fields.or_default(name)?;
    }
    Ok(lists)
}

fn indexing(names: &IndexingNames, fields: &mut Fields) -> Decoded<IndexingDims> {
    let mut numbers: Fields = fields.required(names.attribute)?;
    let [window_dims, collapsed_dims, operand_batching_dims, indices_batching_dims, index_map] =
        lists(names.lists, &mut numbers)?;
    let index_vector_dim = numbers.or_default("index_vector_dim")?;
    numbers.finish()?;
    Ok(IndexingDims {
        window_dims,
        collapsed_dims,
        operand_batching_dims,
        indices_batching_dims,
        index_map,
        index_vector_dim,
    })
}

fn window(sizes: &[usize], [base, dilation]: DilationNames, fields: &mut Fields) -> Decoded<Vec<WindowAxis>> {
    let mut window: Vec<_> = sizes.iter().map(|&size| WindowAxis::of_size(size)).collect();
    // An empty list stands for the default.
    let one_per_axis = |name: &str, count: usize| match count {
        _ if count == 0 || count == sizes.len() => Ok(()),
        _ => Err(format!("`{name}` has {count} entries, but the window has {} axes", sizes.len())),
    };
    let mut each = |name: &str, set: fn(&mut WindowAxis, usize)| {
        let values: Dims = fields.or_default(name)?;
        window.iter_mut().zip(&values).for_each(|(axis, &value)| set(axis, value));
        one_per_axis(name, values.len())
    };
    each("window_strides", |axis, stride| axis.stride = stride)?;
    each(base, |axis, factor| axis.base_dilation = factor)?;
    each(dilation, |axis, factor| axis.window_dilation = factor)?;
    if [base, dilation] == CONV_DILATIONS {
        each("window_reversal", |axis, reversed| axis.reversed = reversed != 0)?;
    }
    let padding: Vec<Vec<i64>> = fields.or_default("padding")?;
    require!(!padding.iter().any(|edges| edges.len() != 2), "each row of `padding` must have 2 entries");
    window.iter_mut().zip(&padding).for_each(|(axis, edges)| (axis.low, axis.high) = (edges[0], edges[1]));
    one_per_axis("padding", padding.len())?;
    Ok(window)
}

pub(in crate::lower) fn precision(fields: &mut Fields) -> Decoded<Vec<Precision>> {
    let levels = fields.or_default::<Vec<Attr>>("precision_config")?.into_iter();
    let levels: Option<_> = levels.map(|level| Precision::from_name(&Case::from_attr(level)?.0)).collect();
    levels.ok_or_else(|| "`precision_config` must list DEFAULT, HIGH or HIGHEST".into())
}

fn dot(lists: [Dims; 4], fields: &mut Fields, types: &Declared) -> Decoded<Op> {
    let [lhs_batching, rhs_batching, lhs_contracting, rhs_contracting] = lists;
    let algorithm = fields.optional("algorithm")?.map(dot_algorithm).transpose()?;
    let (precision, dtype) = (precision(fields)?, types.result(0)?.dtype);
    let dot =
        Dot { lhs_batching, rhs_batching, lhs_contracting, rhs_contracting, precision, algorithm, dtype };
    Ok(Op::DotGeneral(Box::new(dot)))
}

fn dot_algorithm(mut fields: Fields) -> Decoded<DotAlgorithm> {
    let mut name = |field| fields.required::<Attr>(field).map(|ty| Arc::<str>::from(ty.to_string()));
    let (operands, sum) =
        ([name("lhs_precision_type")?, name("rhs_precision_type")?], name("accumulation_type")?);
    let algorithm = DotAlgorithm {
        operands,
        accumulation: DType::from_mlir_name(&sum).ok_or_else(|| format!("cannot accumulate in {sum:?}"))?,
        component_counts: [fields.required("lhs_component_count")?, fields.required("rhs_component_count")?],
        primitive_operations: fields.required("num_primitive_operations")?,
        allows_imprecise_accumulation: fields.required("allow_imprecise_accumulation")?,
    };
    fields.finish().map(|()| algorithm)
}

fn convolution(fields: &mut Fields, types: &Declared) -> Decoded<Convolution> {
    let Attr::Layouts(layouts) = fields.required("dimension_numbers")? else {
        return Err("`dimension_numbers` must be a #stablehlo.conv".into());
    };
    let [input, kernel, output] = *layouts;
    // An axis that the kernel lacks gets a placeholder here, and type inference reports it.
    let kernel_shape = &types.operand(1)?.shape;
    let sizes: Dims =
        kernel.spatial.iter().map(|&axis| kernel_shape.get(axis).copied().unwrap_or(1)).collect();
    Ok(Convolution {
        window: window(&sizes, CONV_DILATIONS, fields)?,
        input,
        kernel,
        output,
        feature_group_count: fields.required("feature_group_count")?,
        batch_group_count: fields.required("batch_group_count")?,
        precision: precision(fields)?,
        dtype: types.result(0)?.dtype,
    })
}

fn custom_call(fields: &mut Fields, types: &Declared) -> Decoded<Op> {
    let target: Arc<str> = fields.required("call_target_name")?;
    // An assertion must run even if its result is not used.
    let has_side_effect = fields.or_default("has_side_effect")? || &*target == "check.eq";
    if let Some((_, closeness)) = check_targets().into_iter().find(|(name, _)| **name == *target) {
        return Ok(Op::Check(Box::new(Check { closeness, expected: None })));
    }
    let config = fields.0.iter().find_map(|(name, value)| match (&**name, value) {
        ("backend_config" | "mhlo.backend_config", Attr::Dictionary(entries)) => Some(to_carried(entries)),
        _ => None,
    });
    let (config, results) = (config.unwrap_or_default(), types.results.to_vec());
    let called = fields.or_default::<Vec<Attr>>("called_computations")?.into_iter();
    let called_computations: Option<_> = called.map(|name| Some(Symbol::from_attr(name)?.0)).collect();
    let called_computations = called_computations.ok_or("`called_computations` must list functions")?;
    let call = CustomCall { target, has_side_effect, config, called_computations, results, site: None };
    Ok(Op::CustomCall(call.into()))
}

fn callback(fields: &mut Fields, types: &Declared) -> Decoded<Op> {
    let has_method = fields.0.iter().any(|(name, _)| name == "vmap_method");
    Ok(Op::Callback(Box::new(Callback {
        device: None,
        kind: fields.case("kind", CallbackKind::from_name)?,
        ordered: fields.or_default("ordered")?,
        batching: has_method.then(|| fields.case("vmap_method", Batching::from_name)).transpose()?,
        results: types.tensor_results()?,
        function: None,
    })))
}

fn channel(mut handle: Fields) -> Decoded<Channel> {
    let channel = Channel { handle: handle.required("handle")?, kind: handle.required("type")? };
    handle.finish().map(|()| channel)
}

fn transfer(fields: &mut Fields) -> Decoded<Transfer> {
    let source_target_pairs: Vec<Vec<i64>> = fields.or_default("source_target_pairs")?;
    if source_target_pairs.iter().any(|pair| pair.len() != 2) {
        return Err("`source_target_pairs` must hold pairs".into());
    }
    let channel = channel(fields.required("channel_handle")?)?;
    Ok(Transfer { channel, is_host_transfer: fields.or_default("is_host_transfer")?, source_target_pairs })
}

fn collective(name: &str, fields: &mut Fields, types: &Declared) -> Decoded<Option<Collective>> {
    let ratio = |whole: &TensorType, part: &TensorType, axis: usize| {
        let extents = whole.shape.get(axis).zip(part.shape.get(axis));
        extents.and_then(|(whole, part)| whole.checked_div(*part)).unwrap_or(1)
    };
    let kind = match name {
        "all_gather" => {
            let dimension = fields.required("all_gather_dim")?;
            let count = ratio(types.result(0)?, types.operand(0)?, dimension);
            CollectiveKind::AllGather { dimension, count }
        }
        "reduce_scatter" => {
            let dimension = fields.required("scatter_dimension")?;
            let count = ratio(types.operand(0)?, types.result(0)?, dimension);
            CollectiveKind::ReduceScatter { dimension, count }
        }
        "all_to_all" => CollectiveKind::AllToAll {
            split_dimension: fields.required("split_dimension")?,
            concat_dimension: fields.required("concat_dimension")?,
            split_count: fields.required("split_count")?,
        },
        "all_reduce" => CollectiveKind::AllReduce,
        "collective_broadcast" => CollectiveKind::Broadcast,
        "collective_reduce" => CollectiveKind::Reduce,
        "collective_permute" => CollectiveKind::Permute,
        _ => return Ok(None),
    };
    let groups = if kind == CollectiveKind::Permute { "source_target_pairs" } else { "replica_groups" };
    let has_root = matches!(kind, CollectiveKind::Broadcast | CollectiveKind::Reduce);
    Ok(Some(Collective {
        dynamic_root: has_root && fields.or_default("has_dynamic_root")?,
        kind,
        groups: fields.required(groups)?,
        channel: fields.optional("channel_handle")?.map(channel).transpose()?,
        use_global_device_ids: fields.or_default("use_global_device_ids")?,
    }))
}

fn check(name: &str, fields: &mut Fields) -> Decoded<Option<Check>> {
    let closeness = match name {
        "expect_eq" | "expect_eq_const" => Closeness::Equal,
        "expect_almost_eq" | "expect_almost_eq_const" => {
            Closeness::Absolute(fields.optional("tolerance")?.unwrap_or(Float::new(1e-4)))
        }
        "expect_close" => Closeness::Ulps {
            min: fields.or_default("min_ulp_difference")?,
            max: fields.optional("max_ulp_difference")?.unwrap_or(1),
        },
        _ => return Ok(None),
    };
    let expected = name.ends_with("_const").then(|| fields.required("value")).transpose()?;
    Ok(Some(Check { closeness, expected }))
}
