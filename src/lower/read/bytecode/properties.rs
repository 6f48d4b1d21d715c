//! From version 5 on, bytecode lists the values of an op's own attributes without their names, in alphabetical order.

use std::sync::LazyLock;

use super::Decoder;
use super::legalize::vhlo_op;
use crate::common::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::input::Cursor;
use crate::lower::vhlo::{default_value, versions};

/// Each row lists ops, and after a colon the attributes that they have, with a `?` after the optional ones. Attributes
/// that a later release added follow a bar. An op without a dialect is StableHLO's.
///
/// Any other op of StableHLO has the attributes of a version of it in VHLO, and those with a default are optional.
const OPS: &[&str] = &[
    "builtin.module: sym_name? sym_visibility?",
    "func.func: arg_attrs? function_type res_attrs? sym_name sym_visibility? | no_inline?",
    "func.call: callee | arg_attrs? res_attrs? | no_inline?",
    "arith.constant chlo.constant chlo.constant_like sdy.constant: value",
    "all_gather: all_gather_dim channel_handle? replica_groups use_global_device_ids?",
    "all_reduce: channel_handle? replica_groups use_global_device_ids?",
    "all_to_all: channel_handle? concat_dimension replica_groups split_count split_dimension",
    "collective_broadcast: channel_handle? replica_groups | has_dynamic_root?",
    "collective_permute: channel_handle? source_target_pairs",
    "collective_reduce: channel_handle? has_dynamic_root? replica_groups use_global_device_ids?",
    "reduce_scatter: channel_handle? replica_groups scatter_dimension use_global_device_ids?",
    "send recv: channel_handle is_host_transfer? | source_target_pairs?",
    "convolution dynamic_conv: batch_group_count dimension_numbers feature_group_count lhs_dilation? \
     precision_config? rhs_dilation? window_reversal? window_strides? | padding?",
    "dot_general: dot_dimension_numbers precision_config? | algorithm? | block_scaling_config? sparsity_config?",
    "gather dynamic_gather: dimension_numbers indices_are_sorted? | slice_sizes",
    "scatter: indices_are_sorted? scatter_dimension_numbers unique_indices?",
    "select_and_scatter: padding? window_dimensions? window_strides?",
    "sort: dimension? is_stable?",
    "chlo.broadcast_: broadcast_dimensions? | compare_type? comparison_direction",
    "chlo.ragged_dot: precision_config? ragged_dot_dimension_numbers",
    "chlo.scan: dimension is_associative? is_reverse? scan_dim_size?",
    "chlo.top_k: k | is_stable?",
    "sdy.mesh: mesh sym_name",
    "sdy.sharding_constraint sdy.reshard: sharding",
    "sdy.manual_computation: in_shardings manual_axes out_shardings",
    "sdy.named_computation: in_shardings? name out_shardings?",
    "sdy.sharding_group: group_id",
    "sdy.propagation_barrier: allowed_direction",
    "sdy.data_flow_edge: sharding?",
    "sdy.all_gather: gathering_axes out_sharding",
    "sdy.all_reduce: out_sharding reduction_axes | reduction_op?",
    "sdy.all_slice: out_sharding slicing_axes",
    "sdy.all_to_all: out_sharding params",
    "sdy.collective_permute: out_sharding",
    "sdy.reduce_scatter: out_sharding reduce_scatter_axes | reduction_op?",
    "sdy.replicated_to_unreduced sdy.sharded_to_unreduced: axes out_sharding",
];

/// The names of an op's `count` properties, each with whether it is optional.
fn names(op: &str, count: usize) -> Option<Vec<(&'static str, bool)>> {
    static TABLE: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
        let rows = OPS.iter().filter_map(|row| row.split_once(':'));
        rows.flat_map(|(ops, names)| ops.split(' ').map(move |op| (op, names))).collect()
    });
    if let Some((_, version)) = vhlo_op(op) {
        let names = version.attributes.iter().map(|&name| (name, false));
        return (names.len() == count).then(|| names.collect());
    }
    let stem = op.trim_start_matches("stablehlo.");
    let Some(row) = TABLE.get(if op.starts_with("chlo.broadcast_") { "chlo.broadcast_" } else { stem })
    else {
        let version = versions(stem).iter().find(|version| version.attributes.len() == count)?;
        let is_optional = |name| default_value(stem, name, &Named::new()).is_some();
        return Some(version.attributes.iter().map(|&name| (name, is_optional(name))).collect());
    };
    let mut names = Vec::new();
    for added in row.split('|') {
        names.extend(added.split_whitespace().map(|name| (name.trim_end_matches('?'), name.ends_with('?'))));
        if names.len() == count {
            return Some(names.into_iter().sorted().collect());
        }
    }
    None
}

impl<'a> Decoder<'a> {
    /// Decodes the dictionary of an op's attributes.
    pub(super) fn op_attributes(&mut self, bytes: &mut Cursor<'a>) -> Result<Named<'a>> {
        let index = bytes.index()?;
        let mut entry = *bytes.entry(&self.container.attributes, index, "attribute")?;
        if self.container.encoding(&entry) == Some("builtin") && entry.bytes.number()? == 1 {
            return self.entries(&mut entry.bytes, true);
        }
        let Attr::Dictionary(entries) = self.attribute_at(bytes, index, false)? else {
            return Err(bytes.corrupt("an op's attributes are no dictionary"));
        };
        Ok(entries)
    }

    pub(super) fn properties(&mut self, op: &str, place: &mut Cursor<'a>) -> Result<Named<'a>> {
        let (index, mut numbers, mut named) = (place.index()?, Vec::new(), Named::new());
        let mut bytes = *place.entry(&self.container.properties, index, "list of properties")?;
        self.charge(bytes.left() / 4)?;
        while bytes.left() > 0 {
            numbers.push(bytes.index()?);
        }
        if op == "chlo.scan" && numbers.len() > 4 {
            named.push(("operandSegmentSizes".into(), segment_sizes(&numbers.split_off(4))));
        }
        // MLIR 24 appends a data layout, which says nothing about tensors.
        if matches!((op, numbers.len()), ("builtin.module", 3) | ("func.func", 7)) {
            numbers.pop();
        }
        let unknown = || unsupported!("{}: unknown op, or form of the op, {op:?}", self.name);
        let names = names(op, numbers.len()).ok_or_else(unknown)?;
        for ((name, is_optional), number) in names.into_iter().zip(numbers) {
            // The lowest bit of an optional attribute's number says whether it is there.
            if !is_optional || number & 1 == 1 {
                let index = number >> u32::from(is_optional);
                named.push((name.into(), self.attribute_at(&bytes, index, name == "value")?));
            }
        }
        Ok(named)
    }
}

/// Decodes `operandSegmentSizes`: two counts, stored either as a list or as pairs of an index and a count.
fn segment_sizes(numbers: &[usize]) -> Attr<'static> {
    let mut sizes = [0; 2];
    match *numbers {
        [header, index_bits, ref pairs @ ..] if header & 1 == 1 && index_bits <= 8 => {
            pairs.iter().for_each(|pair| sizes[(pair & ((1 << index_bits) - 1)).min(1)] = pair >> index_bits);
        }
        _ => sizes.iter_mut().zip(&numbers[1..]).for_each(|(size, &number)| *size = number),
    }
    Attr::Text(format!("array<i32: {}, {}>", sizes[0], sizes[1]).into())
}
