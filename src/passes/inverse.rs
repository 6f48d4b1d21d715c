//! Undoes a computation that only rearranges a weight, so that the original need not be kept beside its packed copy.

use super::quantize_products::unpacked_values;
use crate::common::*;
use crate::ir::*;

/// If `body` keeps all that one of its parameters holds, and only moves, pads and packs it, returns that parameter's position, and
/// the body that takes the result back to it.
pub(super) fn inverse(body: &Body) -> Option<(usize, Body)> {
    let (mut b, mut value) = (Builder::default(), body.results[0]);
    let mut restored = b.param(body.ty(value).clone());
    let appends = |axis: &Padding| axis.low == 0 && axis.high >= 0 && axis.interior == 0;
    while let Some(inst) = body.definition(value) {
        if let Some((bytes, axis)) = split_nibbles(body, inst) {
            let half = body.shape(bytes)[axis];
            let [low, high] = [0..half, half..2 * half].map(|it| b.slice_axis(restored, axis, it));
            let distance = b.full_like(high, 4.0);
            let high = b.binary(BinaryOp::ShiftLeft, high, distance);
            (restored, value) = (b.binary(BinaryOp::Or, low, high), bytes);
            continue;
        }
        value = *inst.operands.first()?;
        let (from, to) = (body.tensor(value), body.tensor(inst.result()).dtype);
        restored = match &inst.op {
            Op::Reshape { .. } => b.reshape(restored, &from.shape),
            Op::OptimizationBarrier if inst.operands.len() == 1 => restored,
            Op::Transpose { permutation } => b.transpose(restored, &argsort(permutation)),
            Op::Pad(axes) if axes.iter().all(appends) => b.slice(restored, &vec![0; axes.len()], &from.shape),
            Op::BitcastConvert(_) if from.dtype.is_integer() && to.is_integer() => {
                b.bitcast(restored, from.dtype)
            }
            // Integers wrap, so neither of these loses a bit.
            Op::Convert(_)
                if from.dtype.is_integer() && to.is_integer() && from.dtype.bits() <= to.bits() =>
            {
                b.convert(restored, from.dtype)
            }
            Op::Binary(BinaryOp::Add) if to.is_integer() && body.splat(inst.operands[1]).is_some() => {
                let addend = b.constant(body.literal(inst.operands[1])?.clone());
                b.binary(BinaryOp::Sub, restored, addend)
            }
            _ => unpacked_values(&mut b, inst, restored).filter(|&it| b.tensor(it) == from)?,
        };
    }
    Some((body.params.iter().position(|&param| param == value)?, b.finish(&[restored])))
}

/// If an op joins the low and the high halves of some bytes, returns those bytes and the axis.
fn split_nibbles(body: &Body, inst: &Inst) -> Option<(Value, usize)> {
    let (&Op::Concatenate { dimension }, &[low, high]) = (&inst.op, &inst.operands[..]) else { return None };
    let source = |half: Value, op: BinaryOp, number: f64| {
        body.operands_of(half, Op::Binary(op)).filter(|it| body.is_full_of(it[1], number)).map(|it| it[0])
    };
    let bytes = source(low, BinaryOp::And, 15.0).filter(|&it| body.tensor(it).dtype == DType::U8)?;
    (source(high, BinaryOp::ShiftRightLogical, 4.0)? == bytes).then_some((bytes, dimension))
}
