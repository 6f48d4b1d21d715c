//! Rules for ops that only move elements, and so are linear.

use super::*;
use crate::interpret::constant_of;

pub(super) fn broadcast_transpose(cx: &mut Backward, to: &[usize], dimensions: &[usize]) -> Result<()> {
    cx.pull_back(|b, t, x| {
        let same = dimensions.iter().zip(&x.shape).filter(|(axis, size)| to[**axis] == **size);
        let kept: Dims = same.map(|(&axis, _)| axis).collect();
        let total = b.sum(t, &(0..to.len()).filter(|axis| !kept.contains(axis)).collect_vec());
        let ordered = b.transpose(total, &argsort(&argsort(&kept)));
        b.reshape(ordered, &x.shape)
    })
}

pub(super) fn slice_transpose(cx: &mut Backward, starts: &[usize], strides: &[usize]) -> Result<()> {
    let (shape, counts) = (&cx.ty(0).shape, cx.source.shape(cx.inst.result()));
    let padding = |axis: usize| {
        let interior = strides[axis].min(shape[axis]).saturating_sub(1);
        let end = starts[axis] + Extent::from(counts[axis]).dilated(interior + 1);
        Padding { low: starts[axis] as i64, high: (shape[axis] - end).signed(), interior }
    };
    cx.pull_back(|b, t, _| b.pad_with_zeros(t, (0..shape.len()).map(padding).collect()))
}

/// Returns a mask of where a padded array comes from an operand of `shape`, and not from the padding value.
fn covered(b: &mut Builder, shape: &[usize], padding: &[Padding]) -> Value {
    let inside = b.full(&TensorType::new(DType::Bool, shape), 1.0);
    b.pad_with_zeros(inside, padding.into())
}

pub(super) fn pad_transpose(cx: &mut Backward, padding: &[Padding]) -> Result<()> {
    let (t, shape) = (cx.cotangent(), &cx.ty(0).shape);
    cx.add(0, |b| {
        let negated = |amount: i64| (-Extent::from(amount)).signed();
        let crop = |axis: &Padding| Padding { low: negated(axis.low), high: negated(axis.high), interior: 0 };
        let cropped = b.pad_with_zeros(t, padding.iter().map(crop).collect());
        let (starts, strides) = padding.iter().map(|axis| (0, axis.interior + 1)).unzip();
        b.emit(Op::Slice { starts, limits: b.shape(cropped).into(), strides }, &[cropped])
    });
    cx.add(1, |b| {
        let (covered, zeros) = (covered(b, shape, padding), b.full_like(t, 0.0));
        let outside = b.select(covered, zeros, t);
        b.sum(outside, &(0..shape.len()).collect::<Dims>())
    });
    Ok(())
}

pub(super) fn pad_batch(cx: &mut Batch, padding: &[Padding]) -> Result<Values> {
    let (x, padding) = (cx.input(0), [&[Padding::default()], padding].concat());
    if !cx.mapped[1] {
        return Ok(cx.b.pad(x, cx.x[1], padding).into());
    }
    let (shape, padded) = (Dims::from(cx.b.shape(x)), cx.b.pad_with_zeros(x, padding.clone()));
    let (covered, padded_shape) = (covered(cx.b, &shape, &padding), Dims::from(cx.b.shape(padded)));
    let fill = cx.b.broadcast(cx.x[1], &padded_shape, &[0]);
    Ok(cx.b.select(covered, padded, fill).into())
}

pub(super) fn concatenate_transpose(cx: &mut Backward, axis: usize) -> Result<()> {
    let (t, mut start) = (cx.cotangent(), 0);
    for part in 0..cx.known.len() {
        let end = (Extent::from(start) + cx.ty(part).shape[axis]).stored();
        cx.add(part, |b| b.slice_axis(t, axis, start..end));
        start = end;
    }
    Ok(())
}

pub(super) fn dynamic_jvp(cx: &mut Forward, op: &DynamicOp, ty: &TensorType) -> Result<Tangents> {
    let count = op.data_operands();
    let shapes: Option<Vec<_>> =
        cx.inst.operands[count..].iter().map(|&it| constant_of(cx.source, it)).collect();
    let shapes = shapes.ok_or_else(|| cx.no_rule(" with a shape that is not constant"))?;
    let op = op.static_twin(&cx.b.types(&cx.x[..count]), &shapes, ty)?;
    cx.through(|b, inputs| Ok(b.try_emit(op, &inputs[..count], Vec::new())?))
}
