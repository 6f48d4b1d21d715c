//! Checks of the attributes that the IR only carries, so that a plugin gets none that StableHLO forbids.

use super::decode::Declared;
use super::fields::{Fields, FromAttr};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;

/// The `api_version` whose `backend_config` is a dictionary.
pub(in crate::lower) const TYPED_FFI: i64 = 4;

/// Checks `fields`, the attributes that decoding `op` has left over.
pub(in crate::lower) fn check_carried(op: &Op, fields: &Fields, types: &Declared) -> Result<(), String> {
    if fields.0.is_empty() {
        return Ok(());
    }
    let mut fields = Fields(fields.0.clone());
    match op {
        Op::Unary(_) => fields.optional("result_accuracy")?.map_or(Ok(()), result_accuracy),
        Op::CustomCall(_) => {
            backend_config(&mut fields)?;
            layouts(&mut fields, types)?;
            let aliases: Vec<Attr> = fields.or_default("output_operand_aliases")?;
            aliases.into_iter().try_for_each(|it| alias(it, types))
        }
        Op::Infeed { results, .. } => {
            let Some(layouts) = fields.optional::<Vec<Attr>>("layout")? else { return Ok(()) };
            let is_valid = layouts.len() + 1 == results.len()
                && layouts.into_iter().all(|it| Dims::from_attr(it).is_some());
            is_valid.then_some(()).ok_or("`layout` must have a list of axes for each array".into())
        }
        Op::Dynamic { op, .. } if matches!(**op, DynamicOp::BroadcastInDim { .. }) => {
            let mut hints: Dims = fields.or_default("known_expanding_dimensions")?;
            hints.extend(fields.or_default::<Dims>("known_nonexpanding_dimensions")?);
            hints.sort_unstable();
            let rank = types.operand(0)?.rank();
            let is_valid = hints.is_sorted_by(|a, b| a < b) && hints.iter().all(|&axis| axis < rank);
            require!(is_valid, "(C8 to C10) the known axes must be distinct axes of the operand");
            Ok(())
        }
        _ => Ok(()),
    }
}

fn result_accuracy(mut accuracy: Fields) -> Result<(), String> {
    let mut tolerance = |name| Ok::<_, String>(accuracy.optional(name)?.map_or(0.0, Float::get));
    let tolerances = [tolerance("atol")?, tolerance("rtol")?, tolerance("ulps")?];
    let mode = accuracy.required::<Attr>("mode")?.to_string();
    let mode = mode.trim_start_matches("#stablehlo.result_accuracy_mode").trim_matches(['<', '>']);
    match mode {
        _ if tolerances.iter().any(|&tolerance| tolerance < 0.0) => Err("a tolerance is negative".into()),
        "DEFAULT" | "HIGHEST" if tolerances != [0.0; 3] => {
            Err(format!("the accuracy {mode} takes no tolerance"))
        }
        "DEFAULT" | "HIGHEST" | "TOLERANCE" => accuracy.finish(),
        _ => Err(format!("the accuracy cannot be {mode:?}")),
    }
}

fn backend_config(fields: &mut Fields) -> Result<(), String> {
    let version = fields.optional::<i64>("api_version")?.unwrap_or(1);
    match fields.optional::<Attr>("backend_config")? {
        _ if !(0..=TYPED_FFI).contains(&version) => Err(format!("`api_version` cannot be {version}")),
        Some(Attr::Dictionary(_)) if version == TYPED_FFI => Ok(()),
        Some(_) if version == TYPED_FFI => {
            Err("with api_version 4, `backend_config` must be a dictionary".into())
        }
        Some(config) if !config.is_string() => {
            Err("before api_version 4, `backend_config` must be a string".into())
        }
        _ => Ok(()),
    }
}

/// The axes of one entry in `operand_layouts` or `result_layouts`.
pub(in crate::lower) fn layout(entry: Attr) -> Option<Dims> {
    Dims::from_attr(Attr::Dense(Literal::from_attr(entry)?))
}

fn layouts(fields: &mut Fields, types: &Declared) -> Result<(), String> {
    let results = if let [Type::Tuple(parts)] = types.results { &parts[..] } else { types.results };
    let orders_axes = |(given, ty): (Attr, &Type)| {
        let mut axes = layout(given);
        axes.iter_mut().for_each(|axes| axes.sort_unstable());
        !matches!(ty, Type::Tuple(_)) && axes.is_some_and(|axes| axes.into_iter().eq(0..ty.rank()))
    };
    let fit = |layouts: Vec<Attr>, types: &[Type]| {
        layouts.len() == types.len() && layouts.into_iter().zip(types).all(orders_axes)
    };
    let is_valid = match (fields.optional("operand_layouts")?, fields.optional("result_layouts")?) {
        (Some(operands), Some(written)) => fit(operands, types.operands) && fit(written, results),
        (operands, written) => operands.is_none() && written.is_none(),
    };
    require!(is_valid, "with layouts, every operand and result needs one that orders its axes");
    Ok(())
}

fn alias(alias: Attr, types: &Declared) -> Result<(), String> {
    let mut fields = Fields::from_attr(alias).ok_or("`output_operand_aliases` must list aliases")?;
    let part = |whole: Option<&Type>, path: Dims| {
        path.into_iter().fold(whole.cloned(), |ty, index| match ty? {
            Type::Tuple(parts) => parts.get(index).cloned(),
            _ => None,
        })
    };
    let output = if let [only] = types.results { only.clone() } else { Type::Tuple(types.results.into()) };
    let output = part(Some(&output), fields.or_default("output_tuple_indices")?);
    let operand = types.operands.get(fields.or_default::<usize>("operand_index")?);
    let is_valid = output.is_some() && output == part(operand, fields.or_default("operand_tuple_indices")?);
    is_valid.then_some(()).ok_or("an alias must join an output and an operand of one type".into())
}
