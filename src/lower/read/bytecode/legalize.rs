//! Converts an op of VHLO, of any version, to the op of StableHLO that it stands for.

use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named, take};
use crate::lower::ops::{ALGORITHM_FIELDS, DOT_LISTS, Fields, GATHER, SCATTER};
use crate::lower::read::Operation;
use crate::lower::read::attributes::raw_layouts;
use crate::lower::vhlo::{LAYOUT_FIELDS, OpVersion, default_value, versions};

/// Splits a name like `vhlo.add_v1` into its stem, `add`, and the description of that version.
pub(super) fn vhlo_op(name: &str) -> Option<(&str, &'static OpVersion)> {
    let (stem, number) = name.strip_prefix("vhlo.")?.rsplit_once("_v")?;
    Some((stem, versions(stem).get(number.parse::<usize>().ok()?.checked_sub(1)?)?))
}

pub(super) fn legalize(op: &mut Operation) -> Result<(), String> {
    if let Some((stem, version)) = vhlo_op(&op.name.clone()) {
        let dialect = if matches!(stem, "func" | "call") { "func" } else { "stablehlo" };
        op.name = format!("{dialect}.{stem}").into();
        let own = op.attributes.extract_if(.., |(name, _)| version.attributes.contains(&&**name));
        let own = own.map(|(name, value)| (name.clone(), plain(&name, value))).collect();
        op.attributes.extend(grouped(stem, without_defaults(stem, own))?);
    }
    op.attributes.sort_by(|a, b| a.0.cmp(&b.0));
    require!(op.attributes.is_sorted_by(|a, b| a.0 < b.0), "has an attribute twice");
    Ok(())
}

/// Gives an attribute its kind in StableHLO. VHLO stores lists of integers as tensors, symbols as strings, and unit
/// flags as booleans.
fn plain<'a>(name: &str, value: Attr<'a>) -> Attr<'a> {
    match (name, value) {
        ("callee" | "decomposition", Attr::String(name)) => Attr::Symbol(name),
        ("called_computations", Attr::List(names)) => {
            Attr::List(names.into_iter().map(|it| plain("callee", it)).collect())
        }
        ("use_global_device_ids" | "has_dynamic_root", Attr::Bool(true)) => Attr::Unit,
        ("backend_config", Attr::Dictionary(entries)) if entries.is_empty() => Attr::String("".into()),
        ("version", Attr::Number { digits, .. }) if digits == "0" => Attr::int(0),
        (_, Attr::Dense(literal))
            if name != "value" && literal.ty().rank() == 1 && literal.ty().len() <= 2 * MAX_NESTING =>
        {
            match literal.to_tensor().and_then(|tensor| Ok(tensor.to_indices()?)) {
                Ok(items) if literal.ty().dtype == DType::Bool => {
                    Attr::Bools(items.iter().map(|&it| it != 0).collect())
                }
                Ok(items) if literal.ty().dtype == DType::I64 => Attr::Ints(items),
                _ => Attr::Dense(literal),
            }
        }
        (_, value) => value,
    }
}

fn without_defaults<'a>(stem: &str, all: Named<'a>) -> Named<'a> {
    let is_default = |name: &str| {
        let both = all.iter().find(|entry| entry.0 == name).zip(default_value(stem, name, &all));
        both.is_some_and(|((_, value), default)| value.to_string() == default.to_string())
    };
    let has_layouts = !is_default("operand_layouts") || !is_default("result_layouts");
    let is_kept = |name: &str| !is_default(name) || (has_layouts && name.ends_with("_layouts"));
    all.iter().filter(|(name, _)| is_kept(name)).cloned().collect()
}

fn grouped<'a>(stem: &str, mut all: Named<'a>) -> Result<Named<'a>, String> {
    let mut group = |names: &[&'static str]| -> Named<'a> {
        names.iter().filter_map(|&name| Some((name.into(), take(&mut all, name)?))).collect()
    };
    let mut records = Named::new();
    let mut add = |attribute: &'static str, name, fields| {
        records.push((attribute.into(), Attr::Record { name, fields }))
    };
    match stem {
        "convolution" | "dynamic_conv" => {
            records.push(("dimension_numbers".into(), raw_layouts(Fields(group(&LAYOUT_FIELDS.concat())))?));
        }
        "dot_general" => {
            add("dot_dimension_numbers", "dot", group(&DOT_LISTS));
            let algorithm = group(&ALGORITHM_FIELDS);
            if !algorithm.is_empty() {
                add("algorithm", "dot_algorithm", algorithm);
            }
        }
        "gather" | "dynamic_gather" | "scatter" => {
            let names = if stem == "scatter" { SCATTER } else { GATHER };
            add(names.attribute, names.record, group(&names.fields()));
        }
        _ if let Some((_, handle)) = group(&["channel_id"]).pop() => {
            let kind = group(&["channel_type"]).pop().map_or(Attr::int(0), |(_, kind)| kind);
            add("channel_handle", "channel_handle", vec![("handle".into(), handle), ("type".into(), kind)]);
        }
        _ => {}
    }
    all.append(&mut records);
    Ok(all)
}
