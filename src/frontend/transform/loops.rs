//! Writes loops with a constant trip count.

use super::region;
use crate::error::Result;
use crate::frontend::elements::addressable;
use crate::ir::{BinaryOp, Builder, DType, Dims, Direction, Op, TensorType, Value, Values};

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
