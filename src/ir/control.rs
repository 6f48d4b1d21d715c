//! Writes regions, and loops whose trip count is an extent.

use super::*;

/// Writes a region for an op in `outer`. `write` gets its arguments, then the inner names of `captures`.
///
/// Constants are repeated inside, where loop bounds and zeros must be visible, and unused captures are dropped.
pub(crate) fn region(
    outer: &Builder,
    arguments: Vec<Type>,
    captures: &[Value],
    write: impl FnOnce(&mut Builder, &[Value], &[Value]) -> Result<Values>,
) -> Result<Region> {
    let mut b = Builder::at(outer.location.clone());
    let (arguments, mut passed) = (b.params(arguments), Vec::new());
    let mut import = |&capture: &Value| match outer.definition(capture).map(|inst| &inst.op) {
        Some(Op::Constant(literal)) if literal.as_splat().is_some() => b.constant(literal.clone()),
        _ => {
            passed.push(capture);
            b.param(outer.ty(capture).clone())
        }
    };
    let captured: Vec<Value> = captures.iter().map(&mut import).collect();
    let results = write(&mut b, &arguments, &captured)?;
    Ok(Region::live(b.finish(&results), passed))
}

/// Emits `for index in 0..count { carry = step(index, carry, captures) }`. The loop's first value is the index.
pub(crate) fn repeat(
    b: &mut Builder,
    count: usize,
    carry: &[Value],
    captures: &[Value],
    step: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Values>,
) -> Result<Values> {
    if count == 0 {
        return Ok(carry.into());
    }
    let dtype = if Extent::from(count).fits_i32() { DType::I32 } else { DType::I64 };
    let inits = [&[b.scalar(dtype, 0.0)], carry].concat();
    let condition = region(b, b.types(&inits), &[], |b, carry, _| {
        let count = b.full_of(&TensorType::scalar(dtype), count.into());
        Ok(b.compare(Direction::Lt, carry[0], count).into())
    })?;
    let body = region(b, b.types(&inits), captures, |b, carry, captured| {
        let mut results = step(b, carry[0], &carry[1..], captured)?;
        let one = b.scalar(dtype, 1.0);
        results.insert(0, b.binary(BinaryOp::Add, carry[0], one));
        Ok(results)
    })?;
    Ok(b.emit_with(Op::While, &inits, vec![condition, body])[1..].into())
}

pub(crate) fn prefixed(first: usize, rest: &[usize]) -> Dims {
    std::iter::once(first).chain(rest.iter().copied()).collect()
}

fn row_starts(b: &mut Builder, stack: Value, index: Value) -> Vec<Value> {
    let mut starts = vec![b.full_like(index, 0.0); b.shape(stack).len()];
    starts[0] = index;
    starts
}

pub(crate) fn read_row(b: &mut Builder, stack: Value, index: Value) -> Value {
    let (shape, starts) = (Dims::from(&b.shape(stack)[1..]), row_starts(b, stack, index));
    let row = b.emit(Op::DynamicSlice { sizes: prefixed(1, &shape) }, &[&[stack], &starts[..]].concat());
    b.reshape(row, &shape)
}

pub(crate) fn write_row(b: &mut Builder, stack: Value, index: Value, row: Value) -> Value {
    let (row, starts) = (b.reshape(row, &prefixed(1, b.shape(row))), row_starts(b, stack, index));
    b.emit(Op::DynamicUpdateSlice, &[&[stack, row], &starts[..]].concat())
}
