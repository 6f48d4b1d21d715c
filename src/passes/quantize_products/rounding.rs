//! The pass `int8-activations`, which rounds what meets quantized weights to 8 bits, so that integers are multiplied.
//!
//! ```mlir
//!                                      %scales = (the largest magnitude in each group of %x) / 127
//! %0 = dot_general %x, %weights   =>   %bytes = convert (round (%x / %scales)) : i8
//!                                      %0 = dot_general (multiply (convert %bytes), %scales), %weights
//! ```
//!
//! This is a [loose](crate::passes::Pass::is_loose) pass. Each term is off by up to 1/254 of the largest in its group.

use crate::common::*;
use crate::ir::*;

/// Inputs are rounded in groups of at least this many, if the weights have groups.
pub(crate) const LEAST_GROUP: usize = 32;
/// A group's largest magnitude counts as at least this, so that its reciprocal is finite.
const LEAST_PEAK: f64 = 1e-30;

/// Returns `x`, whose extents may be unknown, rounded to 8 bits with a scale that the elements along some `axes` share. With a
/// `group` and one axis, each run of that many has a scale of its own.
pub(crate) fn rounded(b: &mut Builder, x: Value, axes: &[usize], group: Option<usize>) -> Result<Value> {
    let ty = b.array(x);
    if let (&[axis], Some(group)) = (axes, group)
        && let Some(depth) = ty.shape[axis].filter(|&depth| depth > group && depth.is_multiple_of(group))
    {
        let mut extents = (0..ty.shape.len()).map(|axis| (ty.shape[axis], b.extent(x, axis))).collect_vec();
        let whole = extents.clone();
        extents.splice(
            axis..=axis,
            [depth / group, group].map(|it| (Some(it), b.scalar(DType::I32, it as f64))),
        );
        let split = reshaped(b, x, extents);
        let split = rounded(b, split, &[axis + 1], None)?;
        return Ok(reshaped(b, split, whole));
    }
    let unary = |b: &mut Builder, op: UnaryOp, x: Value| b.open(Op::Unary(op), &[x], b.array(x));
    let binary =
        |b: &mut Builder, op: BinaryOp, x: Value, y: Value| b.open(Op::Binary(op), &[x, y], b.array(x));
    let kept = (0..ty.shape.len()).filter(|axis| !axes.contains(axis)).collect_vec();
    let floats = b.convert_open(x, DType::F32);
    let (magnitudes, least) = (unary(b, UnaryOp::Abs, floats), b.scalar(DType::F32, LEAST_PEAK));
    let (reduce, maximum) = (
        Op::Reduce { dimensions: axes.iter().copied().sorted().collect() },
        b.combiner(BinaryOp::Max, DType::F32),
    );
    let peaks = OpenType::plain(DType::F32, permuted(&ty.shape, &kept));
    let peaks = b.emit_open(Meaning::Op(reduce), &[magnitudes, least], vec![maximum], vec![peaks.into()])?[0];
    let [limit, step] = [127.0, 1.0 / 127.0].map(|number| {
        let scalar = b.scalar(DType::F32, number);
        b.broadcast_like(scalar, peaks, &[])
    });
    let [gains, scales] = [binary(b, BinaryOp::Div, limit, peaks), binary(b, BinaryOp::Mul, peaks, step)]
        .map(|it| b.broadcast_like(it, x, &kept));
    let stretched = binary(b, BinaryOp::Mul, floats, gains);
    let whole = unary(b, UnaryOp::RoundEven, stretched);
    let bytes = b.convert_open(whole, DType::I8);
    let widened = b.convert_open(bytes, DType::F32);
    let restored = binary(b, BinaryOp::Mul, widened, scales);
    Ok(b.convert_open(restored, ty.dtype))
}

/// Each extent is given as it is in a type, and as a scalar.
fn reshaped(b: &mut Builder, x: Value, extents: Vec<(Option<usize>, Value)>) -> Value {
    let (shape, scalars): (Vec<_>, Vec<_>) = extents.into_iter().unzip();
    if let Some(known) = shape.iter().copied().collect::<Option<Dims>>() {
        return b.reshape(x, &known);
    }
    let (ty, extents) = (OpenType::plain(b.array(x).dtype, shape), b.vector(&scalars));
    b.dynamic(DynamicOp::Reshape, &[x, extents], ty)
}
