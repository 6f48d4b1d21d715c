//! What moving a tile in either direction needs: its place along each axis, and the tiles traced so far.

use std::ops::Range;

use num_integer::gcd;

use super::Tile;
use super::graph::Graph;
use super::tile::{MOST_INDICES, clamped};
use crate::frontend::common::*;
use crate::ir::*;

/// Each shift in a chain of shifts doubles the tiles. A value that is needed at more places than this is computed
/// whole.
pub(super) const MOST_TILES_OF_A_VALUE: usize = 16;

/// A tile's range along one axis. Its start is a position in [`Tiler::starts`], so that equal tiles compare equal.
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
    /// The traced starts, as `i32` scalars, each with a number that it is known to be a multiple of. The first is zero.
    starts: Vec<(Array, usize)>,
    derived: FxHashMap<Derived, usize>,
    pub known: FxHashMap<Value, Vec<(Spans, Array)>>,
}

/// How a start follows from others.
#[derive(PartialEq, Eq, Hash)]
enum Derived {
    Shifted { start: usize, scale: i64, offset: i64 },
    Sum(usize, usize),
    Row { start: usize, length: usize, highest: usize },
}

/// Whether each element of the op's result depends only on scalars and on the operands' elements at its index.
pub(super) fn is_pointwise(body: &Body, inst: &Inst) -> bool {
    match &inst.op {
        Op::BitcastConvert(_) => body.shape(inst.operands[0]) == body.shape(inst.result()),
        Op::Derivative(Derivative::StopGradient | Derivative::NoVjp | Derivative::Saved) => true,
        op => op.is_elementwise(),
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
    build_one(inputs.iter().copied(), |b, inputs| {
        b.location = inst.location.clone();
        Ok(write(b, inputs))
    })
}

/// Traces the op of `inst`, which has no regions, on tiles of its operands.
pub(super) fn replay_on(inst: &Inst, tiles: &[Array]) -> Result<Array> {
    at(inst, &tiles.iter().collect_vec(), |b, x| b.emit(inst.op.clone(), x))
}

impl<'a> Tiler<'a> {
    /// Returns a tiler, and the spans of `tile`, which must lie within an array of `shape`.
    pub fn new(graph: &'a Graph, tile: &Tile, shape: &[usize]) -> (Self, Spans) {
        let given = tile.starts().iter().cloned().zip(tile.multiples.iter().copied());
        let starts = std::iter::once((0.into(), 0)).chain(given).collect();
        let start = |axis: usize, size| if size == shape[axis] { 0 } else { axis + 1 };
        let spans =
            tile.shape().iter().enumerate().map(|(axis, &size)| Span { start: start(axis, size), size });
        (Self { graph, starts, derived: FxHashMap::default(), known: FxHashMap::default() }, spans.collect())
    }

    pub fn start(&self, span: Span) -> &Array {
        &self.starts[span.start].0
    }

    fn multiple(&self, span: Span) -> usize {
        self.starts[span.start].1
    }

    fn derive(&mut self, how: Derived, multiple: usize, size: usize, trace: impl Fn(&Self) -> Array) -> Span {
        if !self.derived.contains_key(&how) {
            self.starts.push((trace(self), multiple));
        }
        Span { start: *self.derived.entry(how).or_insert(self.starts.len() - 1), size }
    }

    /// The span of `size` that starts at `scale * start + offset`.
    pub fn shift(&mut self, span: Span, scale: i64, offset: i64, size: usize) -> Span {
        match (span.start, scale, offset) {
            (0, _, 0) | (_, 0, 0) => Span::whole(size),
            (start, 1, 0) => Span { start, size },
            (start, ..) => {
                let multiple = gcd(self.multiple(span) as i64 * scale, offset) as usize;
                let trace = |it: &Self| it.start(span) * scale + offset;
                self.derive(Derived::Shifted { start, scale, offset }, multiple, size, trace)
            }
        }
    }

    /// Returns `span`, shifted by the start of `other`.
    pub fn sum(&mut self, span: Span, other: Span) -> Span {
        if span.start == 0 || other.start == 0 {
            return Span { start: span.start + other.start, ..span };
        }
        let multiple = gcd(self.multiple(span), self.multiple(other));
        let trace = |it: &Self| it.start(span) + it.start(other);
        self.derive(Derived::Sum(span.start, other.start), multiple, span.size, trace)
    }

    pub fn span_at(&mut self, start: Array, size: usize) -> Span {
        self.starts.push((start, 1));
        Span { start: self.starts.len() - 1, size }
    }

    /// Returns the span of the operand's `axis` that `map` reads for a span of the result.
    pub fn source(&mut self, inst: &Inst, map: &IndexMap, axis: usize, span: Span) -> Result<Span> {
        let along = map.axes[axis];
        let reach = along.scale * (span.size as i64 - 1);
        let span =
            self.shift(span, along.scale, along.offset + reach.min(0), reach.unsigned_abs() as usize + 1);
        let Some((start, highest)) = along.start else { return Ok(span) };
        let start = at(inst, &[self.graph.whole(start)], |b, x| clamped(b, x[0], highest))?;
        let start = self.span_at(start, 1);
        Ok(self.sum(span, start))
    }

    /// Returns a block of an array of `shape` as a span of the flattened array, if the block is contiguous.
    pub fn stretch(&mut self, spans: &[Span], shape: &[usize]) -> Option<Span> {
        let (total, len) = (shape.iter().product(), sizes(spans).iter().product());
        let Some(last_cut) = (0..shape.len()).rfind(|&axis| spans[axis].size < shape[axis]) else {
            return Some(Span::whole(total));
        };
        if total > MOST_INDICES || spans[..last_cut].iter().any(|span| span.size > 1) {
            return None;
        }
        let mut stretch = Span::whole(len);
        for (axis, &span) in spans[..=last_cut].iter().enumerate() {
            let term = self.shift(span, shape[axis + 1..].iter().product::<usize>() as i64, 0, len);
            stretch = self.sum(stretch, term);
        }
        Some(stretch)
    }

    /// Returns the rows of an array of `shape` that hold a span of the flattened array, and the span's place in those
    /// rows unless it fills them.
    pub fn covering_rows(&mut self, stretch: Span, shape: &[usize]) -> (Span, Option<Span>) {
        let length: usize = shape[1..].iter().product();
        let fills = stretch.size.is_multiple_of(length) && self.multiple(stretch).is_multiple_of(length);
        let most_straddled = || shape[0].min((stretch.size + length - 2) / length + 1);
        let count = if fills { stretch.size / length } else { most_straddled() };
        let highest = shape[0] - count;
        let rows = match (length, highest) {
            (1, _) => stretch,
            (_, 0) => Span::whole(count),
            _ => self.derive(Derived::Row { start: stretch.start, length, highest }, 1, count, |it| {
                crate::lax::div(it.start(stretch), length).minimum(highest)
            }),
        };
        let place = (!fills).then(|| {
            let back = self.shift(rows, -(length as i64), 0, 1);
            self.sum(stretch, back)
        });
        (rows, place)
    }
}

/// Pairs the shortest runs of axes of two shapes that hold the same elements. No run begins with an axis of 1. The
/// shapes must not be empty.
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
