//! What moving a tile in either direction needs: its place along each axis, and the tiles traced so far.

use std::ops::Range;

use super::Tile;
use super::graph::Graph;
use super::tile::{MOST_INDICES, clamped};
use crate::Array;
use crate::frontend::trace::build;
use crate::ir::*;

/// Each shift in a chain of them doubles the tiles. Beyond so many, a value is better computed whole.
pub(super) const MOST_TILES_OF_A_VALUE: usize = 16;

/// A tile's reach along one axis. Its start is a position in [`Tiler::starts`], so that equal tiles are seen to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Span {
    start: usize,
    pub size: usize,
}

pub(super) type Spans = SmallVec<[Span; 4]>;

impl Span {
    pub fn whole(size: usize) -> Self {
        Self { start: 0, size }
    }
}

pub(super) fn wholes(shape: &[usize]) -> Spans {
    shape.iter().copied().map(Span::whole).collect()
}

pub(super) fn sizes(spans: &[Span]) -> Dims {
    spans.iter().map(|span| span.size).collect()
}

/// Traces tiles of a graph's values, each once.
pub(super) struct Tiler<'a> {
    pub graph: &'a Graph,
    /// `i32` scalars, of which the first is zero.
    starts: Vec<Array>,
    shifted: FxHashMap<(usize, i64, i64), usize>,
    pub known: FxHashMap<Value, Vec<(Spans, Array)>>,
}

/// Whether each element of the op's result depends only on scalars and on the operands' elements at its index.
pub(super) fn is_pointwise(body: &Body, inst: &Inst) -> bool {
    match &inst.op {
        Op::BitcastConvert(_) => body.shape(inst.operands[0]) == body.shape(inst.result()),
        op => {
            op.is_elementwise() || matches!(op, Op::Derivative(Derivative::StopGradient | Derivative::Saved))
        }
    }
}

/// Whether the value is an array in which a tile's starts can reach every element.
pub(super) fn is_indexable(body: &Body, value: Value) -> bool {
    body.ty(value).as_tensor().is_some_and(|ty| ty.shape.iter().all(|&extent| extent <= MOST_INDICES))
}

/// Traces what `write` makes of `inputs`, at the place of `inst`.
pub(super) fn at(
    inst: &Inst,
    inputs: &[&Array],
    write: impl FnOnce(&mut Builder, &[Value]) -> Value,
) -> Result<Array> {
    let results = build(inputs.iter().copied(), |b, inputs| {
        b.location = inst.location.clone();
        Ok([write(b, inputs)][..].into())
    });
    Ok(results?.remove(0))
}

impl<'a> Tiler<'a> {
    /// Also gives the spans of a tile that lies within an array of `shape`.
    pub fn new(graph: &'a Graph, tile: &Tile, shape: &[usize]) -> (Self, Spans) {
        let starts = [&[0.into()], tile.starts()].concat();
        let span = |(axis, &size): (usize, &usize)| Span {
            start: if size == shape[axis] { 0 } else { axis + 1 },
            size,
        };
        let spans = tile.shape().iter().enumerate().map(span).collect();
        (Self { graph, starts, shifted: FxHashMap::default(), known: FxHashMap::default() }, spans)
    }

    pub fn start(&self, span: Span) -> &Array {
        &self.starts[span.start]
    }

    /// The span of `size` that starts at `scale * start + offset`.
    pub fn shift(&mut self, span: Span, scale: i64, offset: i64, size: usize) -> Span {
        if offset == 0 && (scale == 1 || span.start == 0) {
            return Span { size, ..span };
        }
        let start = *self.shifted.entry((span.start, scale, offset)).or_insert_with(|| {
            self.starts.push(&self.starts[span.start] * scale + offset);
            self.starts.len() - 1
        });
        Span { start, size }
    }

    pub fn span_at(&mut self, start: Array, size: usize) -> Span {
        self.starts.push(start);
        Span { start: self.starts.len() - 1, size }
    }

    /// Where a `dynamic_slice` starts along `axis`, once that is clamped.
    pub fn slice_start(&self, inst: &Inst, axis: usize) -> Result<Array> {
        let body = &self.graph.body;
        let room = body.shape(inst.operands[0])[axis] - body.shape(inst.result())[axis];
        at(inst, &[self.graph.whole(inst.operands[1 + axis])], |b, x| clamped(b, x[0], room))
    }

    /// The spans as seen from the other end of some axes.
    pub fn mirrored(&mut self, spans: &[Span], axes: &[usize], shape: &[usize]) -> Spans {
        let mut mirrored = Spans::from(spans);
        for &axis in axes {
            let span = spans[axis];
            mirrored[axis] = self.shift(span, -1, (shape[axis] - span.size) as i64, span.size);
        }
        mirrored
    }
}

/// The shortest runs of axes of two shapes that hold the same elements. None begins with an axis of 1, and the
/// shapes are not empty.
pub(super) fn reshaped_runs(from: &[usize], to: &[usize]) -> Vec<(Range<usize>, Range<usize>)> {
    let (mut runs, mut ends) = (Vec::new(), (0, 0));
    let next = |shape: &[usize], first: usize| (first..shape.len()).find(|&axis| shape[axis] != 1);
    while let Some((old, new)) = next(from, ends.0).zip(next(to, ends.1)) {
        ends = (old + 1, new + 1);
        loop {
            match from[old..ends.0].iter().product::<usize>().cmp(&to[new..ends.1].iter().product()) {
                std::cmp::Ordering::Less => ends.0 += 1,
                std::cmp::Ordering::Greater => ends.1 += 1,
                std::cmp::Ordering::Equal => break,
            }
        }
        runs.push((old..ends.0, new..ends.1));
    }
    runs
}
