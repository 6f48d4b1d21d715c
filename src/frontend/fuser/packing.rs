//! Takes packed arrays into a trace and out of it: an array is a tree of parts, and the IR has one value for it.

use super::dtype::Packed;
use super::rules::{dtype_of, rules_of};
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{no_rule, packed_result_types};

/// Traces an op that has a packed operand. No rule enters the trace, but an op that has none fails here, at its line.
pub(crate) fn emit_packed(op: Op, operands: Vec<Array>, closures: &[Closure]) -> Result<Vec<Array>> {
    let mut packed: Vec<&Packed> = operands.iter().filter_map(Array::packed).collect();
    packed.iter().try_for_each(|packed| packed.ty.clone().map(drop))?;
    // The IR knows a dtype only by its name, which two Rust types may share.
    packed.dedup_by_key(|packed| packed.identity());
    if let [first, second, ..] = packed[..] {
        return Err(no_rule(op.name(), &[&first.dtype.name(), &second.dtype.name()]));
    }
    let alone = |operands: Vec<Array>| {
        let operands = operands.iter().map(as_value).collect::<Result<Vec<_>>>();
        operands.and_then(|it| emit_with(op, &it, closures)).unwrap_or_else(|error| vec![poison(error)])
    };
    let closure = trace(&operands, alone).1?;
    let types = packed_result_types(&closure.body)?;
    let result = |(value, ty): (Array, Option<(Arc<_>, _)>)| {
        let Some((rules, parts)) = ty else { return Ok(value) };
        let dtype = dtype_of(&rules);
        unpacked(&value, &dtype.name(), parts).map(|parts| Packed::array(dtype, parts))
    };
    closure.inline(&closure.body, &operands.leaves())?.into_iter().zip(types).map(result).collect()
}

/// Returns an array as one value, which is a `tracelo.pack` of its parts if it is packed.
pub(super) fn as_value(array: &Array) -> Result<Array> {
    let (ty, Some(packed)) = (array.ty()?, array.packed()) else { return Ok(array.clone()) };
    let (dtype, rules) = (packed.dtype.name().into(), Some(rules_of(&packed.dtype)));
    let op = Op::Pack(Packing { dtype, results: vec![ty.clone()], rules }.into());
    Ok(emit_with(op, &packed.parts, &[])?.remove(0))
}

/// The inverse of [`as_value`]: returns the parts of a value that stands for an array like `like`.
pub(super) fn parts_of(value: &Array, like: &Array) -> Result<Vec<Array>> {
    let Some(packed) = like.packed() else { return Ok(vec![value.clone()]) };
    unpacked(value, &packed.dtype.name(), packed.parts.iter().map(|part| part.ty().cloned()).try_collect()?)
}

pub(super) fn unpacked(value: &Array, dtype: &str, results: Vec<TensorType>) -> Result<Vec<Array>> {
    emit_with(Op::Unpack(Packing { dtype: dtype.into(), results, rules: None }.into()), [value], &[])
}
