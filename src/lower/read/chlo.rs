//! The ops of `chlo` that only add implicit broadcasting to an op of StableHLO.

use crate::ir::{BinaryOp, Builder, DType, Dims, Literal, Op, Tensor, Value, Values};
use crate::lower::attribute::Attr;
use crate::lower::ops::{Declared, Fault, Fields, decode};

use super::{Parser, Source};

/// The op that `name` stands for, if it is one of these. The operands are replaced by their broadcasts.
pub(super) fn expand(
    name: &str,
    fields: &mut Fields,
    types: &Declared,
    operands: &mut Values,
    builder: &mut Builder,
) -> Result<Option<Op>, Fault> {
    if name == "chlo.constant_like" {
        operands.clear();
        let like = types.operand(0)?;
        let value = scalar(&fields.required("value")?, like.dtype);
        let value = value.ok_or_else(|| format!("`value` must be a number of type {}", like.dtype))?;
        return Ok(Some(Op::Constant(Literal::splat(value, &like.shape))));
    }
    let Some(stem) = name.strip_prefix("chlo.broadcast_") else { return Ok(None) };
    let (shape, explicit) = (&types.result(0)?.shape, fields.optional::<Dims>("broadcast_dimensions")?);
    for (index, operand) in operands.iter_mut().enumerate() {
        let ty = types.operand(index)?;
        if ty.shape != *shape {
            let trailing = (shape.len().saturating_sub(ty.rank())..shape.len()).collect();
            let dimensions = explicit.clone().filter(|_| ty.rank() < shape.len()).unwrap_or(trailing);
            *operand = broadcast(builder, *operand, Op::BroadcastInDim { shape: shape.clone(), dimensions })?;
        }
    }
    match BinaryOp::from_name(&format!("chlo.{stem}")) {
        Some(op) => Ok(Some(Op::Binary(op))),
        None => decode(&format!("stablehlo.{stem}"), fields, types).map(Some),
    }
}

fn broadcast(builder: &mut Builder, operand: Value, op: Op) -> Result<Value, String> {
    builder.try_emit(op, &[operand], Vec::new()).map(|results| results[0]).map_err(|error| error.message)
}

fn scalar(value: &Attr, dtype: DType) -> Option<Tensor> {
    let text = value.bare().to_string();
    let source = Source::new("", text.as_bytes()).ok()?;
    Some(Tensor::from_bits(dtype, Parser::new(&source, 0..text.len()).element(dtype).ok()?))
}
