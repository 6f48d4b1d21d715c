//! VHLO, the versioned form of StableHLO in which portable artifacts are written: its ops, and how their attributes
//! differ from StableHLO's. An op of VHLO has every attribute, even at its default, and none that is a record.

use std::sync::LazyLock;

use super::attribute::{Attr, Named, take};
use super::ops::{ALGORITHM_FIELDS, DOT_LISTS, GATHER, SCATTER};
use crate::common::*;

/// A release of StableHLO.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{_0}.{_1}.{_2}")]
pub(crate) struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub const OLDEST: Self = Self(0, 9, 0);
    /// The release that jaxlib 0.10.2 targets by default.
    pub const DEFAULT: Self = Self(1, 15, 0);
    pub const NEWEST: Self = Self(1, 27, 0);

    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor, patch) = text.split('.').map(|number| number.parse().ok()).collect_tuple()?;
        Some(Self(major?, minor?, patch?))
    }

    /// Whether this release is supported. Its patch number is ignored, because a patch release changes no op.
    pub fn is_known(self) -> bool {
        (Self::OLDEST..=Self::NEWEST).contains(&Self(self.0, self.1, 0))
    }
}

/// Each row lists ops, and after a colon their versions, separated by bars. A version gives the release that introduced
/// it, unless that is the oldest, and the attributes that it added or, after a `-`, removed.
const OPS: &[&str] = &[
    "abs add after_all and atan2 bitcast_convert case ceil clamp complex convert count_leading_zeros create_token:",
    "divide dynamic_pad dynamic_reshape dynamic_update_slice floor if imag is_finite maximum minimum multiply negate:",
    "not optimization_barrier or partition_id popcnt power real real_dynamic_slice remainder replica_id reshape return:",
    "round_nearest_afz round_nearest_even select shift_left shift_right_arithmetic shift_right_logical sign subtract:",
    "tuple uniform_dequantize uniform_quantize while xor:",
    "cbrt cosine exponential_minus_one log log_plus_one logistic rsqrt sine sqrt tanh: | 1.10.0 result_accuracy",
    "exponential: | 1.9.0 result_accuracy",
    "tan: 1.4.0 | 1.10.0 result_accuracy",
    "exp2 log2: 1.23.0 result_accuracy",
    "fma: 1.24.0",
    "async_start async_done: 1.15.0",
    "all_gather: all_gather_dim replica_groups channel_id use_global_device_ids | 1.5.0",
    "all_reduce: replica_groups channel_id use_global_device_ids | 1.5.0",
    "all_to_all: split_dimension concat_dimension split_count replica_groups channel_id | 1.5.0",
    "collective_broadcast: 0.16.0 replica_groups channel_id | 1.20.0 has_dynamic_root",
    "collective_permute: source_target_pairs channel_id",
    "collective_reduce: 1.19.0 replica_groups channel_id use_global_device_ids has_dynamic_root",
    "reduce_scatter: scatter_dimension replica_groups channel_id use_global_device_ids",
    "cross-replica-sum: replica_groups",
    "send recv: channel_id channel_type is_host_transfer | 1.12.0 source_target_pairs",
    "infeed: infeed_config layout",
    "outfeed: outfeed_config",
    "batch_norm_grad batch_norm_inference batch_norm_training: epsilon feature_index",
    "broadcast: broadcast_sizes",
    "broadcast_in_dim: broadcast_dimensions",
    "dynamic_broadcast_in_dim: broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions",
    "call: callee",
    "func: sym_name function_type sym_visibility arg_attrs res_attrs",
    "composite: 0.19.0 name composite_attributes decomposition version | 1.14.0",
    "custom_call: call_target_name has_side_effect backend_config api_version called_computations operand_layouts \
     result_layouts output_operand_aliases | 1.18.0 result_tilings",
    "cholesky: lower",
    "triangular_solve: left_side lower unit_diagonal transpose_a",
    "compare: comparison_direction compare_type",
    "concatenate get_dimension_size set_dimension_size: dimension",
    "constant: value",
    "convolution: CONVOLUTION",
    "dynamic_conv: CONVOLUTION | 0.20.0 -padding",
    "dot: precision_config",
    "dot_general: DOT precision_config | 1.6.0 ALGORITHM | 1.26.0 block_scaling_config sparsity_config",
    "einsum unary_einsum: einsum_config",
    "gather: offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes indices_are_sorted \
     | 1.1.0 operand_batching_dims start_indices_batching_dims",
    "dynamic_gather: offset_dims collapsed_slice_dims start_index_map index_vector_dim indices_are_sorted \
     | 1.1.0 operand_batching_dims start_indices_batching_dims",
    "scatter: update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim \
     indices_are_sorted unique_indices | 1.1.0 input_batching_dims scatter_indices_batching_dims",
    "iota dynamic_iota: iota_dimension",
    "dynamic_slice: slice_sizes",
    "slice: start_indices limit_indices strides",
    "pad: edge_padding_low edge_padding_high interior_padding",
    "fft: fft_type fft_length",
    "get_tuple_element: index",
    "map reduce reverse: dimensions",
    "reduce_precision: exponent_bits mantissa_bits",
    "reduce_window: window_dimensions window_strides base_dilations window_dilations padding",
    "select_and_scatter: window_dimensions window_strides padding",
    "rng: rng_distribution",
    "rng_bit_generator: rng_algorithm",
    "sort: dimension is_stable",
    "torch_index_select: dim batch_dims",
    "transpose: permutation",
];

/// The names of the `batch`, `feature` and `spatial` axes of a convolution's input, kernel and output. A kernel's
/// `batch` is its axis of output features.
pub(super) const LAYOUT_FIELDS: [[&str; 3]; 3] = [
    ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    ["kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"],
    ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
];
const CONVOLUTION: &str = "window_strides padding lhs_dilation rhs_dilation window_reversal feature_group_count \
                           batch_group_count precision_config";

/// One version of an op.
#[derive(Clone)]
pub(super) struct OpVersion {
    pub since: Version,
    /// The names of its attributes, in alphabetical order, as bytecode stores them.
    pub attributes: Vec<&'static str>,
}

/// The versions of an op, from `_v1` on.
pub(super) fn versions(stem: &str) -> &'static [OpVersion] {
    static TABLE: LazyLock<FxHashMap<&str, Vec<OpVersion>>> = LazyLock::new(|| {
        let mut table = FxHashMap::default();
        for (stems, history) in OPS.iter().filter_map(|row| row.split_once(':')) {
            let mut current = OpVersion { since: Version::OLDEST, attributes: Vec::new() };
            let versions = history.split('|').map(|changes| current.changed(changes)).collect_vec();
            table.extend(stems.split(' ').map(|stem| (stem, versions.clone())));
        }
        table
    });
    TABLE.get(stem).map_or(&[], |versions| versions)
}

impl OpVersion {
    fn changed(&mut self, changes: &'static str) -> Self {
        for word in changes.split_whitespace() {
            match word {
                "CONVOLUTION" => self.attributes.extend(CONVOLUTION.split(' ').chain(LAYOUT_FIELDS.concat())),
                "DOT" => self.attributes.extend(DOT_LISTS),
                "ALGORITHM" => self.attributes.extend(ALGORITHM_FIELDS),
                _ if let Some(since) = Version::parse(word) => self.since = since,
                _ if let Some(removed) = word.strip_prefix('-') => {
                    self.attributes.retain(|&it| it != removed)
                }
                _ => self.attributes.push(word),
            }
        }
        self.attributes.sort_unstable();
        self.clone()
    }
}

/// Returns the default of the attribute `name`, which StableHLO leaves out and VHLO writes. `all` is the op's
/// attributes, from which some defaults take their length.
pub(super) fn default_value(stem: &str, name: &str, all: &Named) -> Option<Attr<'static>> {
    let axes = all.iter().find_map(|(name, value)| match (&**name, value) {
        ("window_dimensions" | "input_spatial_dimensions", Attr::Ints(axes)) => Some(axes.len()),
        _ => None,
    });
    let (axes, precision) = (axes.unwrap_or(0), Attr::Enum { family: "precision", case: "DEFAULT" });
    Some(match name {
        "window_strides" | "base_dilations" | "window_dilations" | "lhs_dilation" | "rhs_dilation" => {
            Attr::Ints(vec![1; axes])
        }
        "window_reversal" => Attr::Bools(vec![false; axes]),
        "padding" => Attr::matrix(&vec![[0, 0]; axes], 2),
        "precision_config" => Attr::List(vec![precision; 2]),
        "compare_type" => Attr::Enum { family: "comparison_type", case: "NOTYPE" },
        "result_accuracy" => accuracy([0.0; 2], 0, "DEFAULT"),
        "api_version" => Attr::number(1, "i32"),
        "version" => Attr::int(0),
        "channel_id" if !matches!(stem, "send" | "recv") => Attr::int(0),
        "source_target_pairs" if stem != "collective_permute" => Attr::Ints(Vec::new()),
        "known_expanding_dimensions" | "known_nonexpanding_dimensions" => Attr::Ints(Vec::new()),
        _ if [&DOT_LISTS[..], &GATHER.lists, &SCATTER.lists].concat().contains(&name) => {
            Attr::Ints(Vec::new())
        }
        "use_global_device_ids" | "has_dynamic_root" | "is_host_transfer" | "has_side_effect" => {
            Attr::Bool(false)
        }
        "is_stable" | "indices_are_sorted" | "unique_indices" => Attr::Bool(false),
        "lower" if stem == "cholesky" => Attr::Bool(false),
        "backend_config" | "infeed_config" | "outfeed_config" | "sym_visibility" => Attr::String("".into()),
        "called_computations" | "output_operand_aliases" | "layout" | "arg_attrs" | "res_attrs" => {
            Attr::List(Vec::new())
        }
        "operand_layouts" | "result_layouts" | "result_tilings" => Attr::List(Vec::new()),
        "composite_attributes" => Attr::Dictionary(Named::new()),
        "block_scaling_config" | "sparsity_config" => Attr::Text("none".into()),
        _ if ALGORITHM_FIELDS.contains(&name) => Attr::Text("none".into()),
        _ => return None,
    })
}

pub(super) const ACCURACY_MODES: [&str; 3] = ["DEFAULT", "HIGHEST", "TOLERANCE"];

/// `#stablehlo.result_accuracy`, from its absolute and relative tolerance.
pub(super) fn accuracy(tolerances: [f64; 2], ulps: i64, mode: &str) -> Attr<'static> {
    let given = ["atol", "rtol"].into_iter().zip(tolerances).filter(|it| it.1 != 0.0);
    let mut fields: Named =
        given.map(|(name, value)| (name.into(), Attr::float(value, DType::F64))).collect();
    fields.extend((ulps != 0).then(|| ("ulps".into(), Attr::int(ulps))));
    fields.push(("mode".into(), Attr::Text(format!("#stablehlo.result_accuracy_mode<{mode}>").into())));
    Attr::Record { name: "result_accuracy", fields }
}

/// Each enum with its code in VHLO and in StableHLO, and its cases by number.
pub(super) const ENUMS: &[(&str, [u64; 2], &[&str])] = &[
    ("comparison_direction", [3, 2], &["EQ", "NE", "GE", "GT", "LE", "LT"]),
    ("comparison_type", [4, 3], &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]),
    ("fft_type", [7, 6], &["FFT", "IFFT", "RFFT", "IRFFT"]),
    ("precision", [11, 8], &["DEFAULT", "HIGH", "HIGHEST"]),
    ("rng_algorithm", [12, 9], &["DEFAULT", "THREE_FRY", "PHILOX"]),
    ("rng_distribution", [13, 10], &["INVALID", "UNIFORM", "NORMAL"]),
    ("transpose", [16, 12], &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
];

/// The types that have no parameters, with their codes, grouped by the release that introduced them.
pub(super) const SCALAR_TYPES: &[(Version, &[(u64, &str)])] = &[
    (
        Version::OLDEST,
        &[(0, "i1"), (2, "bf16"), (3, "f16"), (4, "f32"), (5, "f64"), (6, "f8E4M3FN"), (7, "f8E5M2")],
    ),
    (Version::OLDEST, &[(9, "index"), (10, "i4"), (11, "i8"), (12, "i16"), (13, "i32"), (14, "i64")]),
    (Version::OLDEST, &[(15, "ui4"), (16, "ui8"), (17, "ui16"), (18, "ui32"), (19, "ui64")]),
    (Version(0, 10, 0), &[(27, "f8E4M3FNUZ"), (28, "f8E5M2FNUZ")]),
    (Version(0, 11, 0), &[(29, "f8E4M3B11FNUZ")]),
    (Version(1, 2, 0), &[(31, "i2"), (32, "ui2")]),
    (Version(1, 6, 0), &[(33, "none"), (34, "tf32")]),
    (Version(1, 7, 0), &[(35, "f8E4M3"), (36, "f8E3M4")]),
    (Version(1, 8, 0), &[(37, "f4E2M1FN"), (38, "f6E2M3FN"), (39, "f6E3M2FN"), (40, "f8E8M0FNU")]),
];

/// Converts StableHLO's attributes to VHLO's flat form, in which each record is replaced by its fields.
pub(super) fn flattened<'a>(stem: &str, mut attributes: Named<'a>) -> Named<'a> {
    for name in [
        "dimension_numbers",
        "scatter_dimension_numbers",
        "dot_dimension_numbers",
        "algorithm",
        "channel_handle",
    ] {
        match take(&mut attributes, name) {
            Some(Attr::Record { name: "channel_handle", fields }) => {
                let names =
                    &["channel_id", "channel_type"][..1 + usize::from(matches!(stem, "send" | "recv"))];
                attributes.extend(names.iter().zip(fields).map(|(&name, (_, value))| (name.into(), value)));
            }
            Some(Attr::Record { fields, .. }) => attributes.extend(fields),
            Some(Attr::Layouts(layouts)) => {
                for (names, layout) in LAYOUT_FIELDS.iter().zip(*layouts) {
                    let values =
                        [Attr::int(layout.batch), Attr::int(layout.feature), Attr::dims(layout.spatial)];
                    attributes.extend(names.iter().map(|&name| name.into()).zip(values));
                }
            }
            other => attributes.extend(other.map(|value| (name.into(), value))),
        }
    }
    attributes
}
