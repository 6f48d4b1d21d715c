//! Rules for ops that only move elements, and so are linear.

use super::super::batch::shifted;
use super::*;
use crate::interpret::constant_of;

pub(super) fn sum(b: &mut Builder, x: Value, axes: &[usize]) -> Value {
    if axes.is_empty() {
        return x;
    }
    let zero = b.scalar(b.tensor(x).dtype, 0.0);
    b.reduce(BinaryOp::Add, x, zero, axes)
}

pub(super) fn pad_with_zeros(b: &mut Builder, x: Value, padding: impl IntoIterator<Item = Padding>) -> Value {
    let zero = b.scalar(b.tensor(x).dtype, 0.0);
    b.pad(x, zero, padding.into_iter().collect())
}

pub(super) struct Broadcast<'a> {
    pub shape: &'a [usize],
    pub dimensions: &'a [usize],
}

impl Rules for Broadcast<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, shape) = (cx.cotangent(), &cx.ty(0).shape);
        let kept: Dims = self
            .dimensions
            .iter()
            .zip(shape)
            .filter(|(axis, size)| self.shape[**axis] == **size)
            .map(|(&axis, _)| axis)
            .collect();
        let summed: Dims = (0..self.shape.len()).filter(|axis| !kept.contains(axis)).collect();
        cx.add(0, |b| {
            let total = sum(b, t, &summed);
            let ordered = b.transpose(total, &argsort(&argsort(&kept)));
            b.reshape(ordered, shape)
        });
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::BroadcastInDim {
            shape: prefixed(cx.size, self.shape),
            dimensions: prefixed(0, &shifted(self.dimensions)),
        })
    }
}

pub(super) struct Reshape<'a>(pub &'a [usize]);

impl Rules for Reshape<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, shape) = (cx.cotangent(), &cx.ty(0).shape);
        cx.add(0, |b| b.reshape(t, shape));
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::Reshape { shape: prefixed(cx.size, self.0) })
    }
}

pub(super) struct Transpose<'a>(pub &'a [usize]);

impl Rules for Transpose<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let t = cx.cotangent();
        cx.add(0, |b| b.transpose(t, &argsort(self.0)));
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::Transpose { permutation: prefixed(0, &shifted(self.0)) })
    }
}

pub(super) struct Reverse<'a>(pub &'a [usize]);

impl Rules for Reverse<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let t = cx.cotangent();
        cx.add(0, |b| b.emit(Op::Reverse { dimensions: self.0.into() }, &[t]));
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::Reverse { dimensions: shifted(self.0) })
    }
}

pub(super) struct Slice<'a> {
    pub starts: &'a [usize],
    pub limits: &'a [usize],
    pub strides: &'a [usize],
}

impl Rules for Slice<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..1)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, shape, counts) = (cx.cotangent(), &cx.ty(0).shape, cx.source.shape(cx.inst.result()));
        let padding = |axis: usize| {
            let interior = self.strides[axis].min(shape[axis]).saturating_sub(1);
            let end = self.starts[axis] + counts[axis] + counts[axis].saturating_sub(1) * interior;
            Padding { low: self.starts[axis] as i64, high: (shape[axis] - end) as i64, interior }
        };
        cx.add(0, |b| pad_with_zeros(b, t, (0..shape.len()).map(padding)));
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        let (starts, limits, strides) =
            (prefixed(0, self.starts), prefixed(cx.size, self.limits), prefixed(1, self.strides));
        cx.with_all(Op::Slice { starts, limits, strides })
    }
}

pub(super) struct Pad<'a>(pub &'a [Padding]);

impl Pad<'_> {
    /// Returns a mask of where the result comes from an operand of `shape`, and not from the padding value.
    fn covered(&self, b: &mut Builder, shape: &[usize]) -> Value {
        let inside = b.full(&TensorType::new(DType::Bool, shape), 1.0);
        pad_with_zeros(b, inside, self.0.iter().copied())
    }
}

impl Rules for Pad<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..2)
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, shape) = (cx.cotangent(), &cx.ty(0).shape);
        cx.add(0, |b| {
            let cropped = pad_with_zeros(
                b,
                t,
                self.0.iter().map(|axis| Padding { low: -axis.low, high: -axis.high, interior: 0 }),
            );
            let (starts, strides) = self.0.iter().map(|axis| (0, axis.interior + 1)).unzip();
            b.emit(Op::Slice { starts, limits: b.shape(cropped).into(), strides }, &[cropped])
        });
        cx.add(1, |b| {
            let (covered, zeros) = (self.covered(b, shape), b.full_like(t, 0.0));
            let outside = b.select(covered, zeros, t);
            sum(b, outside, &(0..shape.len()).collect::<Dims>())
        });
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        let (x, padding) = (cx.input(0), [&[Padding::default()], self.0].concat());
        if !cx.mapped[1] {
            return result(cx.b.pad(x, cx.x[1], padding));
        }
        let (shape, padded) = (Dims::from(cx.b.shape(x)), pad_with_zeros(cx.b, x, padding.clone()));
        let (covered, padded_shape) = (Pad(&padding).covered(cx.b, &shape), Dims::from(cx.b.shape(padded)));
        let fill = cx.b.broadcast(cx.x[1], &padded_shape, &[0]);
        result(cx.b.select(covered, padded, fill))
    }
}

pub(super) struct Concatenate(pub usize);

impl Rules for Concatenate {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        cx.linear_in(0..cx.x.len())
    }

    fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (t, mut start) = (cx.cotangent(), 0);
        for part in 0..cx.known.len() {
            let end = start + cx.ty(part).shape[self.0];
            cx.add(part, |b| b.slice_axis(t, self.0, start..end));
            start = end;
        }
        Ok(())
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.with_all(Op::Concatenate { dimension: self.0 + 1 })
    }
}

pub(super) struct Dynamic<'a> {
    pub op: &'a DynamicOp,
    pub ty: &'a TensorType,
}

impl Rules for Dynamic<'_> {
    fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let count = self.op.data_operands();
        let shapes: Option<Vec<_>> =
            cx.inst.operands[count..].iter().map(|&it| constant_of(cx.source, it)).collect();
        let shapes = shapes.ok_or_else(|| cx.no_rule(" with a shape that is not constant"))?;
        let op = self.op.static_twin(&cx.b.types(&cx.x[..count]), &shapes, self.ty)?;
        cx.through(|b, inputs| Ok(b.try_emit(op, &inputs[..count], Vec::new())?))
    }

    fn batch(&self, cx: &mut Batch) -> Result<Values> {
        cx.one_by_one()
    }
}
