//! Bit casts that split or join elements narrower than a byte. Each of those has a byte of its own in memory, so the
//! cast cannot just pass on its buffer.

use crate::common::*;
use crate::ir::*;
use crate::machine::regroups_whole_bytes;

/// Returns the unsigned integer type of the same width, which only the floats of 6 bits lack.
pub(super) fn word_of(dtype: DType) -> Option<DType> {
    if dtype == DType::Bool { Some(dtype) } else { DType::of(Kind::Unsigned, dtype.bits()) }
}

/// The parts of a wide element start from its low bits.
pub(super) fn regrouped(b: &mut Builder, x: Value, ty: &TensorType) -> Option<Value> {
    let source = b.tensor(x).clone();
    if source.dtype.bits() == ty.dtype.bits() || regroups_whole_bytes(source.dtype, ty.dtype) {
        return None;
    }
    let (from, to) = (word_of(source.dtype)?, word_of(ty.dtype)?);
    // Between a wider type and its bytes the cast is free, and the few parts of a byte are unrolled in a nest.
    if from.bits() > 8 {
        let bytes = b.bitcast(x, DType::U8);
        let shape = [b.shape(bytes), &[8 / to.bits()]].concat();
        let parts = regrouped(b, bytes, &TensorType::new(ty.dtype, &shape))?;
        return Some(b.reshape(parts, &ty.shape));
    } else if to.bits() > 8 {
        let shape = [&ty.shape[..], &[to.size()]].concat();
        let parts = b.reshape(x, &[&shape[..], &[8 / from.bits()]].concat());
        let bytes = regrouped(b, parts, &TensorType::new(DType::U8, &shape))?;
        return Some(b.bitcast(bytes, ty.dtype));
    }
    let x = b.bitcast(x, from);
    let mut distances = |parts: &TensorType, wide: DType| {
        let places = b.iota(parts.with_dtype(wide), parts.rank() - 1);
        let width = b.full_like(places, parts.dtype.bits() as f64);
        b.binary(BinaryOp::Mul, places, width)
    };
    let word = if to.bits() < from.bits() {
        let distances = distances(ty, from);
        let repeated = b.broadcast(x, &ty.shape, &(0..source.rank()).collect::<Dims>());
        let lowered = b.binary(BinaryOp::ShiftRightLogical, repeated, distances);
        let mask = b.full_like(lowered, f64::from((1 << to.bits()) - 1));
        let part = b.binary(BinaryOp::And, lowered, mask);
        b.convert(part, to)
    } else {
        let (distances, parts) = (distances(&source, to), b.convert(x, to));
        let raised = b.binary(BinaryOp::ShiftLeft, parts, distances);
        b.reduce_from(BinaryOp::Or, raised, 0.0, &[ty.rank()])
    };
    Some(b.bitcast(word, ty.dtype))
}
