//! Loops with a constant trip count: writing them, and recognizing them.

use super::region;
use crate::error::Result;
use crate::frontend::host::addressable;
use crate::ir::{
    BinaryOp, Body, Builder, DType, Dims, Direction, Inst, Op, Tensor, TensorType, Value, Values,
};
use crate::runtime::interpreter::{Codec, Datum, Environment, evaluate};

/// Emits `for index in 0..count { carry = step(index, carry, captures) }`. The loop's first value is the index.
pub(in crate::frontend) fn repeat(
    b: &mut Builder,
    count: usize,
    carry: &[Value],
    captures: &[Value],
    step: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Values>,
) -> Result<Values> {
    if count == 0 {
        return Ok(carry.into());
    }
    let dtype = if i32::try_from(count).is_ok() { DType::I32 } else { DType::I64 };
    let inits = [&[b.scalar(dtype, 0.0)], carry].concat();
    let condition = region(b, b.types(&inits), &[], |b, carry, _| {
        let count = b.scalar(dtype, count as f64);
        Ok([b.compare(Direction::Lt, carry[0], count)][..].into())
    })?;
    let body = region(b, b.types(&inits), captures, |b, carry, captured| {
        let mut results = step(b, carry[0], &carry[1..], captured)?;
        let one = b.scalar(dtype, 1.0);
        results.insert(0, b.binary(BinaryOp::Add, carry[0], one));
        Ok(results)
    })?;
    Ok(b.emit_with(Op::While, &inits, vec![condition, body])[1..].into())
}

/// Room for `count` values of one type.
pub(in crate::frontend) fn stack_of(b: &mut Builder, count: usize, row: &TensorType) -> Result<Value> {
    Ok(b.full(&addressable(TensorType { dtype: row.dtype, shape: prefixed(count, &row.shape) })?, 0.0))
}

pub(super) fn prefixed(first: usize, rest: &[usize]) -> Dims {
    std::iter::once(first).chain(rest.iter().copied()).collect()
}

fn row_starts(b: &mut Builder, stack: Value, index: Value) -> Vec<Value> {
    let mut starts = vec![b.full_like(index, 0.0); b.shape(stack).len()];
    starts[0] = index;
    starts
}

pub(in crate::frontend) fn read_row(b: &mut Builder, stack: Value, index: Value) -> Value {
    let (shape, starts) = (Dims::from(&b.shape(stack)[1..]), row_starts(b, stack, index));
    let row = b.emit(Op::DynamicSlice { sizes: prefixed(1, &shape) }, &[&[stack], &starts[..]].concat());
    b.reshape(row, &shape)
}

pub(in crate::frontend) fn write_row(b: &mut Builder, stack: Value, index: Value, row: Value) -> Value {
    let (row, starts) = (b.reshape(row, &prefixed(1, b.shape(row))), row_starts(b, stack, index));
    b.emit(Op::DynamicUpdateSlice, &[&[stack, row], &starts[..]].concat())
}

/// The value, if a few ops compute it from small constants.
pub(super) fn constant_of(body: &Body, value: Value) -> Option<Tensor> {
    fn fold(body: &Body, value: Value, depth: usize) -> Option<Tensor> {
        body.ty(value).as_tensor().filter(|ty| ty.len() <= 64 && depth > 0)?;
        let inst = body
            .definition(value)
            .filter(|inst| inst.regions.is_empty() && !inst.has_effects() && !inst.op.depends_on_device())?;
        if let Op::Callback(_) = inst.op {
            return None;
        }
        let inputs: Option<Vec<Datum>> =
            inst.inputs().map(|input| Some(fold(body, input, depth - 1)?.into())).collect();
        let results = evaluate(inst, &inputs?, &Environment::default()).ok()?;
        Some(results[inst.results.iter().position(|&result| result == value)?].tensor().clone())
    }
    fold(body, value, 6)
}

fn integer_of(body: &Body, value: Value) -> Option<i128> {
    let tensor = constant_of(body, value).filter(|tensor| tensor.dtype().is_integer())?;
    Some(Codec::new(tensor.dtype()).integer(tensor.bits_at(0)))
}

/// How often a `while` in `body` runs, if it compares with a constant a counter that starts at a constant and
/// moves by one.
pub(super) fn trip_count(body: &Body, inst: &Inst) -> Option<usize> {
    let (condition, step) = (&inst.regions[0].body, &inst.regions[1].body);
    let test = condition.definition(condition.results[0]).filter(|_| !condition.has_effects())?;
    let Op::Compare { direction, .. } = test.op else { return None };
    let position =
        |side: usize| inst.regions[0].arguments().iter().position(|&param| param == test.operands[side]);
    let (side, counter) = (0..2).find_map(|side| Some((side, position(side)?)))?;
    let (start, bound) =
        (integer_of(body, inst.operands[counter])?, integer_of(condition, test.operands[1 - side])?);

    let advance = step.definition(step.results[counter])?;
    let stride = match (&advance.op, &advance.operands[..]) {
        (Op::Binary(BinaryOp::Add), &[x, y] | &[y, x]) if x == step.params[counter] => integer_of(step, y)?,
        (Op::Binary(BinaryOp::Sub), &[x, y]) if x == step.params[counter] => -integer_of(step, y)?,
        _ => return None,
    };
    // Seen from here, the counter must rise to the bound.
    let facing = match direction {
        Direction::Lt | Direction::Le => 1 - 2 * side as i128,
        Direction::Gt | Direction::Ge => 2 * side as i128 - 1,
        Direction::Ne if stride != 0 && (bound - start) % stride == 0 && (bound - start) / stride >= 0 => {
            stride.signum()
        }
        Direction::Ne | Direction::Eq => return None,
    };
    let distance = (bound - start) * facing + i128::from(matches!(direction, Direction::Le | Direction::Ge));
    let count = (distance.max(0) as u128)
        .div_ceil(u128::try_from(stride * facing).ok().filter(|&stride| stride > 0)?);
    let (codec, end) =
        (Codec::new(body.tensor(inst.operands[counter]).dtype), start + count as i128 * stride);
    (codec.integer(codec.encode_integer(end)) == end && count < 1 << 53).then_some(count as usize)
}
