//! Ops that are read before their types are static, and expanded once they are.

use super::Source;
use super::expand::Shorthand;
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::ops::{Declared, Fault, Fields, decode, layout};

/// Whether only `refine-shapes` or `expand-quantized` can say what the op does, whatever its types.
pub(super) fn is_always_deferred(name: &str, fields: &Fields) -> bool {
    let target = fields.text("call_target_name").unwrap_or_default();
    operand_count(name).is_some()
        || target == "shape_assertion"
        || target.starts_with("stablehlo.dynamic_")
        || (!target.is_empty() && fields.0.iter().any(|(name, _)| name == "indices_of_shape_operands"))
}

/// Returns the number of operands of an op that only those two passes know, or `None` for any other op.
pub(super) fn operand_count(name: &str) -> Option<usize> {
    match name.strip_prefix("stablehlo.")? {
        "uniform_quantize" | "uniform_dequantize" => Some(1),
        "set_dimension_size" => Some(2),
        "real_dynamic_slice" => Some(4),
        _ => None,
    }
}

/// Parses carried attributes back from their text, and calls `lend` with them.
pub(in crate::lower) fn with_parsed<T>(
    carried: &Attributes,
    lend: impl FnOnce(Named) -> Result<T>,
) -> Result<T> {
    let sources = carried.iter().map(|(_, text)| Source::of(text)).collect_vec();
    let mut named = Named::new();
    for ((name, text), source) in carried.iter().zip(&sources) {
        let value = if text.is_empty() { Attr::Unit } else { source.parser().attribute()? };
        named.push(((&**name).into(), value));
    }
    lend(named)
}

/// Returns the layouts in a custom call's attribute `name`, if it has one. Each lists the innermost axis first.
pub(crate) fn layouts_of(carried: &Attributes, name: &str) -> Result<Vec<Dims>> {
    let own: Attributes = carried.iter().filter(|(key, _)| **key == *name).cloned().collect();
    with_parsed(&own, |named| {
        let layouts = Fields(named).or_default::<Vec<Attr>>(name).ok();
        let layouts = layouts.and_then(|it| it.into_iter().map(layout).collect());
        layouts.ok_or_else(|| type_error!("`{name}` must list layouts"))
    })
}

/// The contents of a carried attribute that is a string.
pub(crate) fn string_of(text: &str) -> Option<String> {
    Some(Source::of(text).parser().string().ok()?.into())
}

/// Appends the ops that the deferred op `name` stands for, once its types are static.
pub(crate) fn expand_shorthand(
    b: &mut Builder,
    name: &str,
    carried: &Attributes,
    operands: &[Value],
    regions: &[Region],
    results: &[Type],
) -> Result<Values> {
    let types = &Declared { operands: &b.types(operands), results };
    with_parsed(carried, |named| {
        let fields = &mut Fields(named);
        let expanded = Shorthand { b, fields, types, operands, regions }.expand(name).unwrap_or_else(|| {
            let op = decode(name, fields, types)?;
            let callees = op.callees();
            require!(callees.is_empty(), "names a function that is not defined, among {callees:?}");
            b.try_emit(op, operands, regions.to_vec()).map_err(|error| error.message.into())
        });
        expanded.map_err(|fault| match fault {
            Fault::UnknownOp => unsupported!("{name} is not supported on these types"),
            Fault::Invalid(why) => type_error!("{name}: {why}"),
        })
    })
}
