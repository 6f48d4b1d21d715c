//! The ops of `chlo` that are short for a few ops of StableHLO, and are read as those.

use crate::ir::{BinaryOp, Builder, DType, Dims, Kind, Literal, Op, Tensor, Value, Values};
use crate::lower::attribute::Attr;
use crate::lower::ops::{Declared, Fault, Fields, decode};

use super::{Parser, Source};

/// The op that `name` stands for, if it is one of these. Any ops before it are emitted here, and
/// `operands` become its own.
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
    if name == "chlo.mulhi" {
        let ty = types.operand(0)?;
        if operands.len() != 2 || ty != types.operand(1)? || !ty.dtype.is_integer() {
            return Err(Fault::Invalid("takes two integer tensors of one type".into()));
        }
        *operands = high_product_terms(builder, operands[0], operands[1])[..].into();
        return Ok(Some(Op::Binary(BinaryOp::Add)));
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

/// Two values whose sum is the upper half of the double-width product, by long multiplication of halves.
fn high_product_terms(b: &mut Builder, x: Value, y: Value) -> [Value; 2] {
    use BinaryOp::{Add, And, Mul, ShiftRightArithmetic, ShiftRightLogical};
    let dtype = b.tensor(x).dtype;
    let shift = if dtype.kind() == Kind::Signed { ShiftRightArithmetic } else { ShiftRightLogical };
    let half = dtype.bits() / 2;
    let (mask, half) = (b.full_like(x, ((1u64 << half) - 1) as f64), b.full_like(x, half as f64));
    let split = |b: &mut Builder, value| (b.binary(shift, value, half), b.binary(And, value, mask));
    let multiply_add = |b: &mut Builder, p, q, carry| {
        let product = b.binary(Mul, p, q);
        b.binary(Add, product, carry)
    };
    let ((x_high, x_low), (y_high, y_low)) = (split(b, x), split(b, y));
    let lowest = b.binary(Mul, x_low, y_low);
    let carry = b.binary(ShiftRightLogical, lowest, half);
    let middle = multiply_add(b, x_high, y_low, carry);
    let (middle_high, middle_low) = split(b, middle);
    let middle = multiply_add(b, x_low, y_high, middle_low);
    [multiply_add(b, x_high, y_high, middle_high), b.binary(shift, middle, half)]
}

fn broadcast(builder: &mut Builder, operand: Value, op: Op) -> Result<Value, String> {
    builder.try_emit(op, &[operand], Vec::new()).map(|results| results[0]).map_err(|error| error.message)
}

fn scalar(value: &Attr, dtype: DType) -> Option<Tensor> {
    let text = value.bare().to_string();
    let source = Source::new("", text.as_bytes()).ok()?;
    Some(Tensor::from_bits(dtype, Parser::new(&source, 0..text.len()).element(dtype).ok()?))
}
