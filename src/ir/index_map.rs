//! The ops that only move elements, axis by axis. The planner follows these maps from element to element, and `fuse`
//! from tile to tile.

use super::*;

/// For each axis of an op's first operand, the index that is read for an index of its result.
pub(crate) struct IndexMap {
    pub axes: Vec<AxisMap>,
}

/// `scale * index + offset + start`, of the index along the result's axis `from`.
#[derive(Clone, Copy)]
pub(crate) struct AxisMap {
    pub from: usize,
    /// The scale is zero where one element is repeated.
    pub scale: i64,
    pub offset: i64,
    /// A scalar, and the highest value to which it is clamped.
    pub start: Option<(Value, usize)>,
}

impl IndexMap {
    pub fn of(body: &Body, inst: &Inst) -> Option<Self> {
        let map = |along: &dyn Fn(AxisMap, usize) -> AxisMap| {
            let same = |from| AxisMap { from, scale: 1, offset: 0, start: None };
            let extents = body.shape(inst.operands[0]).iter().enumerate();
            Some(Self { axes: extents.map(|(axis, &extent)| along(same(axis), extent)).collect() })
        };
        match &inst.op {
            Op::BroadcastInDim { dimensions, .. } => map(&|same, extent| AxisMap {
                from: dimensions[same.from],
                scale: i64::from(extent != 1),
                ..same
            }),
            Op::Transpose { permutation } => {
                let inverse = argsort(permutation);
                map(&|same, _| AxisMap { from: inverse[same.from], ..same })
            }
            Op::Reverse { dimensions } => map(&|same, extent| match dimensions.contains(&same.from) {
                true => AxisMap { scale: -1, offset: extent as i64 - 1, ..same },
                false => same,
            }),
            // A stride may be anything where only one element is taken.
            Op::Slice { starts, strides, .. } => map(&|same, extent| AxisMap {
                scale: strides[same.from].min(extent.max(1)) as i64,
                offset: starts[same.from] as i64,
                ..same
            }),
            Op::DynamicSlice { sizes } => map(&|same, extent| AxisMap {
                start: Some((inst.operands[1 + same.from], extent - sizes[same.from])),
                ..same
            }),
            _ => None,
        }
    }

    /// Computes a block of `sizes` of the result from the smallest block `x` of the operand that holds its elements.
    pub fn on_block(&self, b: &mut Builder, mut x: Value, sizes: &[usize]) -> Value {
        x = b.reverse(x, self.axes.iter().positions(|axis| axis.scale < 0).collect());
        let strides: Dims = self.axes.iter().map(|axis| axis.scale.unsigned_abs().max(1) as usize).collect();
        if strides.iter().any(|&stride| stride > 1) {
            let (starts, limits) = (Dims::from_elem(0, strides.len()), b.shape(x).into());
            x = b.emit(Op::Slice { starts, limits, strides }, &[x]);
        }
        let dimensions: Dims = self.axes.iter().map(|axis| axis.from).collect();
        if dimensions.len() < sizes.len() || self.axes.iter().any(|axis| axis.scale == 0) {
            b.emit(Op::BroadcastInDim { shape: sizes.into(), dimensions }, &[x])
        } else {
            b.transpose(x, &argsort(&dimensions))
        }
    }
}
