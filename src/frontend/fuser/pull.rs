//! Moves a tile backwards: from a value to the tiles of its operands that it needs.
//!
//! It follows the same [`IndexMap`]s as the runtime, and leaves plain StableHLO.

use std::sync::atomic::Ordering;

use super::Tile;
use super::tile::clamped;
use super::tiler::*;
use crate::frontend::common::*;
use crate::ir::*;

impl Tiler<'_> {
    pub fn pull(&mut self, value: Value, spans: &[Span]) -> Result<Array> {
        let (graph, body, sizes) = (self.graph, &self.graph.body, sizes(spans));
        let plain =
            |(&span, &extent): (&Span, &usize)| if span.size == extent { Span::whole(extent) } else { span };
        let spans: &Spans = &spans.iter().zip(body.shape(value)).map(plain).collect();
        let known = self.known.get(&value).map_or(&[][..], Vec::as_slice);
        if *body.shape(value) == sizes[..] {
            return Ok(graph.whole(value).clone());
        } else if let Some((_, tile)) = known.iter().find(|known| known.0 == *spans) {
            return Ok(tile.clone());
        }
        let has_room = known.len() < MOST_TILES_OF_A_VALUE;
        let mut tile = None;
        let is_computed = |&position: &usize| !body.insts[position].has_effects() && !sizes.contains(&0);
        if let Some(position) = body.position(value).filter(is_computed) {
            let inst = &body.insts[position];
            // Constants and broadcasts cost nothing to repeat, so only their operands count against the limit on tiles.
            let is_free = matches!(inst.op, Op::Constant(_) | Op::Iota { .. } | Op::BroadcastInDim { .. });
            if inst.inputs().all(|input| is_indexable(body, input)) && (has_room || is_free) {
                tile = stacker::maybe_grow(128 << 10, 4 << 20, || self.rule(inst, value, spans))?;
            }
            if tile.is_none() && !matches!(inst.op, Op::Constant(_)) {
                graph.fall_back(position, "before")?;
            }
        }
        let tile = tile.unwrap_or_else(|| self.slice(graph.whole(value), spans));
        self.known.entry(value).or_default().push((spans.clone(), tile.clone()));
        Ok(tile)
    }

    fn slice(&self, x: &Array, spans: &[Span]) -> Array {
        Tile::new(spans.iter().map(|&span| self.start(span)), &sizes(spans)[..]).of(x)
    }

    /// Returns the tile at `spans` of each operand, and a scalar operand whole. `given` supplies those that are tiles
    /// already.
    pub fn operand_tiles(
        &mut self,
        inst: &Inst,
        spans: &[Span],
        given: impl Fn(Value) -> Option<Array>,
    ) -> Result<Vec<Array>> {
        let body = &self.graph.body;
        let tile = |&operand: &Value| {
            given(operand).map_or_else(|| self.pull(operand, &spans[..body.shape(operand).len()]), Ok)
        };
        inst.operands.iter().map(tile).collect()
    }

    /// Applies a pointwise op to a tile.
    pub fn pointwise(
        &mut self,
        inst: &Inst,
        spans: &[Span],
        given: impl Fn(Value) -> Option<Array>,
    ) -> Result<Array> {
        use {BinaryOp::*, UnaryOp::*};
        // These ops have an infinite slope at a finite value.
        if matches!(inst.op, Op::Unary(Sqrt | Cbrt | Acos | Acosh | Asin) | Op::Binary(Pow | Atan2)) {
            self.graph.changes_derivative.store(true, Ordering::Relaxed);
        }
        replay_on(inst, &self.operand_tiles(inst, spans, given)?)
    }

    fn rule(&mut self, inst: &Inst, value: Value, spans: &[Span]) -> Result<Option<Array>> {
        let (body, sizes) = (&self.graph.body, sizes(spans));
        if is_pointwise(body, inst) {
            return self.pointwise(inst, spans, |_| None).map(Some);
        }
        let shape = |operand: usize| body.shape(inst.operands[operand]);
        let axes = 0..spans.len();
        Ok(Some(match &inst.op {
            _ if let Some(map) = IndexMap::of(body, inst) => {
                let along = map.axes.iter().enumerate();
                let source: Spans = along
                    .map(|(axis, along)| self.source(inst, &map, axis, spans[along.from]))
                    .try_collect()?;
                at(inst, &[&self.pull(inst.operands[0], &source)?], |b, x| map.on_block(b, x[0], &sizes))?
            }
            Op::Constant(literal) if let Some(element) = literal.as_splat() => {
                at(inst, &[], |b, _| b.constant(Literal::splat(element.clone(), &sizes)))?
            }
            Op::Iota { ty, dimension } => at(inst, &[self.start(spans[*dimension])], |b, start| {
                let positions = positions(b, start[0], &sizes, *dimension);
                b.convert(positions, ty.dtype)
            })?,
            Op::Concatenate { dimension } if sizes[*dimension] == body.shape(value)[*dimension] => {
                self.joined(inst, *dimension, spans, |_| None)?
            }
            Op::Concatenate { dimension } => self.concatenation(inst, *dimension, spans)?,
            // A reshaped iota numbers the elements in row-major order, as the counters of random bits do.
            Op::Reshape { shape: to }
                if let Some(Inst { op: Op::Iota { ty, .. }, .. }) = body.definition(inst.operands[0])
                    && ty.rank() == 1 =>
            {
                let starts: Vec<&Array> = spans.iter().map(|&span| self.start(span)).collect();
                at(inst, &starts, |b, starts| {
                    let mut number = b.full(&TensorType::new(DType::I32, &sizes), 0.0);
                    for axis in axes {
                        let (extent, own) =
                            (b.full_like(number, to[axis] as f64), positions(b, starts[axis], &sizes, axis));
                        let before = b.binary(BinaryOp::Mul, number, extent);
                        number = b.binary(BinaryOp::Add, before, own);
                    }
                    b.convert(number, ty.dtype)
                })?
            }
            Op::Reshape { shape: to } => return self.reshape(inst, to, spans),
            Op::DotGeneral(dot) => {
                let mut sources = [0, 1].map(|side| wholes(shape(side)));
                let (batch, free) = spans.split_at(dot.lhs_batching.len());
                let (rows, columns) = free.split_at(dot.lhs_free(shape(0).len()).len());
                let kept = [
                    [&dot.lhs_batching[..], &dot.lhs_free(shape(0).len())].concat(),
                    [&dot.rhs_batching[..], &dot.rhs_free(shape(1).len())].concat(),
                ];
                for ((source, kept), own) in sources.iter_mut().zip(kept).zip([rows, columns]) {
                    for (axis, &span) in kept.into_iter().zip(batch.iter().chain(own)) {
                        source[axis] = span;
                    }
                }
                let x = self.pull(inst.operands[0], &sources[0])?;
                replay_on(inst, &[x, self.pull(inst.operands[1], &sources[1])?])?
            }
            Op::Reduce { dimensions } if inst.regions[0].captures.is_empty() => {
                let mut source = Spans::from(spans);
                let reduced = shape(0).iter().enumerate().filter(|(axis, _)| dimensions.contains(axis));
                reduced.for_each(|(axis, &extent)| source.insert(axis, Span::whole(extent)));
                let inputs = self.operand_tiles(inst, &source, |_| None)?;
                let position =
                    inst.results.iter().position(|&result| result == value).expect("it defines the value");
                at(inst, &inputs.iter().collect_vec(), |b, x| {
                    b.emit_with(inst.op.clone(), x, inst.regions.clone())[position]
                })?
            }
            _ => return Ok(None),
        }))
    }

    /// Returns a tile of a concatenation along an axis that the tile spans. `given` supplies the operands that are
    /// tiles already.
    pub fn joined(
        &mut self,
        inst: &Inst,
        axis: usize,
        spans: &[Span],
        given: impl Fn(Value) -> Option<Array>,
    ) -> Result<Array> {
        let (body, mut own) = (&self.graph.body, Spans::from(spans));
        let part = |&operand: &Value| {
            own[axis] = Span::whole(body.shape(operand)[axis]);
            given(operand).map_or_else(|| self.pull(operand, &own), Ok)
        };
        replay_on(inst, &inst.operands.iter().map(part).collect::<Result<Vec<_>>>()?)
    }

    /// Returns a tile that may straddle a concatenation's operands. It reads from each operand the part nearest to the
    /// tile, moves that into place, and keeps the elements that belong there.
    fn concatenation(&mut self, inst: &Inst, axis: usize, spans: &[Span]) -> Result<Array> {
        let (body, span, sizes) = (&self.graph.body, spans[axis], sizes(spans));
        let (mut offset, mut tile) = (0, None);
        for &piece in inst.operands.iter().filter(|&&piece| body.shape(piece)[axis] > 0) {
            let (extent, mut source) = (body.shape(piece)[axis], Spans::from(spans));
            let (size, wanted) = (extent.min(span.size), self.start(span) - offset);
            let nearest = at(inst, &[&wanted], |b, x| clamped(b, x[0], extent - size))?;
            let moved = wanted - &nearest;
            source[axis] = self.span_at(nearest, size);
            let part = self.pull(piece, &source)?;
            let inputs: Vec<&Array> = [&part, &moved, self.start(span)].into_iter().chain(&tile).collect();
            tile = Some(at(inst, &inputs, |b, x| {
                let placed = window(b, x[0], axis, x[1], span.size);
                let Some(&earlier) = x.get(3) else { return placed };
                let positions = positions(b, x[2], &sizes, axis);
                let first = b.full_like(positions, offset as f64);
                let is_here = b.compare(Direction::Ge, positions, first);
                b.select(is_here, placed, earlier)
            })?);
            offset += extent;
        }
        Ok(tile.expect("the tile is not empty"))
    }

    /// Returns a tile of a reshape, by reading the operand's rows that cover it and trimming them. In each run of axes
    /// that is reshaped together, the tile must be contiguous.
    fn reshape(&mut self, inst: &Inst, to: &[usize], spans: &[Span]) -> Result<Option<Array>> {
        let from = self.graph.body.shape(inst.operands[0]);
        let mut source = wholes(from);
        let (mut covered, mut trimmed) = (Dims::new(), Spans::new());
        for (old, new) in reshaped_runs(from, to) {
            let Some(stretch) = self.stretch(&spans[new.clone()], &to[new]) else { return Ok(None) };
            let (rows, place) = self.covering_rows(stretch, &from[old.clone()]);
            source[old.start] = rows;
            covered.push(sizes(&source[old]).iter().product());
            trimmed.push(place.unwrap_or(Span::whole(stretch.size)));
        }
        let mut tile = self.pull(inst.operands[0], &source)?;
        if covered != sizes(&trimmed) {
            tile = self.slice(&tile.reshape(&covered[..]), &trimmed);
        }
        at(inst, &[&tile], |b, x| b.reshape(x[0], &sizes(spans))).map(Some)
    }
}

/// Slices `size` elements along `axis` from `start`. Elements that lie outside `x` are zero.
pub(super) fn window(b: &mut Builder, x: Value, axis: usize, start: Value, size: usize) -> Value {
    let mut sizes = Dims::from(b.shape(x));
    let mut padding = vec![Padding::default(); sizes.len()];
    (sizes[axis], padding[axis]) = (size, Padding { low: size as i64, high: size as i64, interior: 0 });
    let (fill, margin) = (b.scalar(b.tensor(x).dtype, 0.0), b.full_like(start, size as f64));
    let mut operands = vec![b.scalar(DType::I32, 0.0); sizes.len() + 1];
    (operands[0], operands[1 + axis]) = (b.pad(x, fill, padding), b.binary(BinaryOp::Add, start, margin));
    b.emit(Op::DynamicSlice { sizes }, &operands)
}

/// For each element of a tile, its index along `axis` in the whole array.
fn positions(b: &mut Builder, start: Value, sizes: &[usize], axis: usize) -> Value {
    let (within, start) = (b.iota(TensorType::new(DType::I32, sizes), axis), b.broadcast(start, sizes, &[]));
    b.binary(BinaryOp::Add, within, start)
}
