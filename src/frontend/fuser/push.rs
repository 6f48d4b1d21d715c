//! Moves a tile forwards: from a kernel's result through the work on it. Side inputs are pulled to match.

use std::sync::atomic::Ordering;

use super::pull::window;
use super::tiler::*;
use crate::frontend::common::*;
use crate::ir::*;
use crate::{lax, ones};

/// The part of a value that one tile of the kernel computes.
#[derive(Clone)]
pub(super) struct Piece {
    pub tile: Array,
    pub spans: Spans,
    /// The elements that belong to the value. A slice can cut a tile anywhere, but the tile's shape is static.
    pub mask: Option<Mask>,
    /// Whether it is the same for every tile, as what a concatenation adds to the kernel's result is.
    pub is_invariant: bool,
}

#[derive(Clone)]
pub(super) struct Mask {
    pub array: Array,
    /// The value whose op made the mask. Masks with the same origin are equal.
    origin: Value,
}

/// The values that exist only in pieces. Over all tiles, their pieces cover them.
pub(super) type Tiled = FxHashMap<Value, Vec<Piece>>;

impl Piece {
    pub fn new(tile: Array, spans: Spans) -> Self {
        Self { tile, spans, mask: None, is_invariant: false }
    }

    fn lies_like(&self, other: &Self) -> bool {
        let place = |it: &Self| (it.spans.clone(), it.mask.as_ref().map(|mask| mask.origin), it.is_invariant);
        place(self) == place(other)
    }

    /// Returns the piece after `inst`, an op that only moves elements. `write` is applied to the tile and to its mask.
    fn moved(
        &self,
        inst: &Inst,
        spans: Spans,
        others: &[&Array],
        write: impl Fn(&mut Builder, &[Value]) -> Value,
    ) -> Result<Self> {
        let apply = |x: &Array| at(inst, &[&[x], others].concat(), &write);
        let mask = self.mask.as_ref().map(|mask| apply(&mask.array)).transpose()?;
        let mask = mask.map(|array| Mask { array, origin: inst.result() });
        Ok(Self { tile: apply(&self.tile)?, spans, mask, is_invariant: self.is_invariant })
    }
}

impl Tiler<'_> {
    /// Returns the pieces of each of an op's results, or `None` if no tile rule applies to it.
    pub fn push(&mut self, inst: &Inst, tiled: &Tiled) -> Result<Option<Vec<Vec<Piece>>>> {
        let body = &self.graph.body;
        let mut given = inst.inputs().filter_map(|input| Some((input, tiled.get(&input)?)));
        let (first, pieces) = given.next().expect("the op reads a tile");
        let is_alike = |(other, theirs): (Value, &Vec<Piece>)| {
            body.shape(other) == body.shape(first)
                && theirs.len() == pieces.len()
                && theirs.iter().zip(pieces).all(|(a, b)| a.lies_like(b))
        };
        if !inst.results.iter().all(|&result| is_indexable(body, result)) {
            return Ok(None);
        } else if let Op::Concatenate { dimension } = inst.op {
            let pieces = self.concatenated(inst, dimension, tiled)?;
            return Ok((1..=MOST_TILES_OF_A_VALUE).contains(&pieces.len()).then(|| vec![pieces]));
        } else if !given.all(is_alike) {
            return Ok(None);
        }
        let mut results = vec![Vec::new(); inst.results.len()];
        for (number, piece) in pieces.iter().enumerate() {
            let tile_of = |value: Value| Some(tiled.get(&value)?[number].tile.clone());
            let Some(own) = self.push_piece(inst, (first, piece), &tile_of)? else { return Ok(None) };
            results.iter_mut().zip(own).for_each(|(pieces, piece)| pieces.push(piece));
        }
        Ok(Some(results))
    }

    /// Moves one piece of the input `first` through the op. `tile_of` gives the tiles of other inputs, which have the
    /// same spans.
    fn push_piece(
        &mut self,
        inst: &Inst,
        (first, piece): (Value, &Piece),
        tile_of: &dyn Fn(Value) -> Option<Array>,
    ) -> Result<Option<Vec<Piece>>> {
        let (body, Piece { tile, spans, .. }) = (&self.graph.body, piece);
        let shape = body.shape(first);
        let is_whole = |axis: &usize| spans[*axis].size == shape[*axis];
        let placed_at = |tile: Array, spans: &Spans| Piece { tile, spans: spans.clone(), ..piece.clone() };
        if is_pointwise(body, inst) && body.shape(inst.result()) == shape {
            return Ok(Some(vec![placed_at(self.pointwise(inst, spans, tile_of)?, spans)]));
        }
        match &inst.op {
            Op::Slice { .. } | Op::DynamicSlice { .. }
                if body.tensor(inst.result()).len() == 0
                    || inst.operands[1..].iter().any(|&it| tile_of(it).is_some()) =>
            {
                Ok(None)
            }
            _ if let Some(map) = IndexMap::of(body, inst) => Ok(Some(vec![self.mapped(inst, piece, &map)?])),
            Op::Reshape { shape: to } if !shape.contains(&0) => {
                Ok(self.reshaped(inst, piece, to)?.map(|piece| vec![piece]))
            }
            Op::Reduce { dimensions }
                if piece.mask.is_none()
                    && dimensions.iter().all(is_whole)
                    && inst.regions[0].captures.is_empty()
                    && inst.operands[..inst.results.len()].contains(&first) =>
            {
                let operands = self.operand_tiles(inst, spans, tile_of)?;
                let results =
                    build(&operands, |b, x| Ok(b.emit_with(inst.op.clone(), x, inst.regions.clone())))?;
                let kept = (0..shape.len()).filter(|axis| !dimensions.contains(axis));
                let kept: Spans = kept.map(|axis| spans[axis]).collect();
                Ok(Some(results.into_iter().map(|tile| placed_at(tile, &kept)).collect()))
            }
            Op::DotGeneral(dot)
                if piece.mask.is_none() && inst.operands.iter().any(|&it| tile_of(it).is_none()) =>
            {
                let side = usize::from(first != inst.operands[0]);
                let [batching, contracting] =
                    [[&dot.lhs_batching, &dot.rhs_batching], [&dot.lhs_contracting, &dot.rhs_contracting]];
                if !contracting[side].iter().all(is_whole) {
                    return Ok(None);
                }
                let mut other = wholes(body.shape(inst.operands[1 - side]));
                for (&own, &theirs) in batching[side].iter().zip(batching[1 - side]) {
                    other[theirs] = spans[own];
                }
                let mut operands =
                    [(tile.clone(), spans.clone()), (self.pull(inst.operands[1 - side], &other)?, other)];
                operands.rotate_left(side);
                let [(x, lhs), (y, rhs)] = operands;
                let rows =
                    dot.lhs_batching.iter().copied().chain(dot.lhs_free(lhs.len())).map(|axis| lhs[axis]);
                let placed = rows.chain(dot.rhs_free(rhs.len()).into_iter().map(|axis| rhs[axis])).collect();
                Ok(Some(vec![placed_at(replay_on(inst, &[x, y])?, &placed)]))
            }
            _ => Ok(None),
        }
    }

    /// Gives the piece a mask, so that later steps can drop some of its elements.
    fn masked(&self, inst: &Inst, piece: Piece) -> Piece {
        self.graph.changes_derivative.store(true, Ordering::Relaxed);
        let all = || Mask { array: ones(piece.tile.shape(), DType::Bool), origin: inst.result() };
        Piece { mask: piece.mask.clone().or_else(|| Some(all())), ..piece }
    }

    /// Returns the piece after an op that has an index map.
    fn mapped(&mut self, inst: &Inst, piece: &Piece, map: &IndexMap) -> Result<Piece> {
        if matches!(inst.op, Op::Slice { .. } | Op::DynamicSlice { .. }) {
            return self.sliced(inst, piece, map);
        }
        let mut placed = wholes(self.graph.body.shape(inst.result()));
        // With slices aside, a map either keeps or mirrors each axis, and so is its own inverse.
        for (axis, along) in map.axes.iter().enumerate().filter(|(_, along)| along.scale != 0) {
            placed[along.from] = self.source(inst, map, axis, piece.spans[axis])?;
        }
        let sizes = sizes(&placed);
        piece.moved(inst, placed, &[], |b, x| map.on_block(b, x[0], &sizes))
    }

    /// Returns the piece after a reshape, placed in the rows of the result that cover it. In each run of axes that is
    /// reshaped together, the piece must be contiguous.
    fn reshaped(&mut self, inst: &Inst, piece: &Piece, to: &[usize]) -> Result<Option<Piece>> {
        let from = self.graph.body.shape(inst.operands[0]);
        let (mut placed, mut flat, mut widened, mut starts) =
            (wholes(to), Dims::new(), Vec::new(), Vec::new());
        for (run, (old, new)) in reshaped_runs(from, to).into_iter().enumerate() {
            let Some(stretch) = self.stretch(&piece.spans[old.clone()], &from[old]) else { return Ok(None) };
            let (rows, place) = self.covering_rows(stretch, &to[new.clone()]);
            placed[new.start] = rows;
            flat.push(stretch.size);
            if let Some(place) = place {
                widened.push((run, sizes(&placed[new]).iter().product()));
                starts.push(-self.start(place));
            }
        }
        let piece = if widened.is_empty() { piece.clone() } else { self.masked(inst, piece.clone()) };
        let sizes = sizes(&placed);
        let write = |b: &mut Builder, x: &[Value]| {
            let mut y = if widened.is_empty() { x[0] } else { b.reshape(x[0], &flat) };
            for (&(run, size), &start) in widened.iter().zip(&x[1..]) {
                y = window(b, y, run, start, size);
            }
            b.reshape(y, &sizes)
        };
        piece.moved(inst, placed, &starts.iter().collect_vec(), write).map(Some)
    }

    /// Returns the piece after a slice. Along each axis, it becomes the span of the result that holds all its surviving
    /// elements.
    fn sliced(&mut self, inst: &Inst, piece: &Piece, map: &IndexMap) -> Result<Piece> {
        let body = &self.graph.body;
        let (from, to, mut piece) = (body.shape(inst.operands[0]), body.shape(inst.result()), piece.clone());
        for axis in (0..from.len()).filter(|&axis| from[axis] != to[axis]) {
            let (span, stride, mut spans) =
                (piece.spans[axis], map.axes[axis].scale as usize, piece.spans.clone());
            let start = self.source(inst, map, axis, Span::whole(1))?;
            let size = to[axis].min(span.size.div_ceil(stride));
            let mut within = self.start(start) - self.start(span);
            if span.size == from[axis] {
                spans[axis] = Span::whole(size);
            } else {
                let first = lax::div(-&within + (stride - 1), stride).clip(0, to[axis] - size);
                within += &first * stride;
                spans[axis] = self.span_at(first, size);
                piece = self.masked(inst, piece);
            }
            piece = piece.moved(inst, spans, &[&within], |b, x| {
                let covering = window(b, x[0], axis, x[1], (size - 1) * stride + 1);
                let limits = Dims::from(b.shape(covering));
                let (starts, mut strides) =
                    (Dims::from_elem(0, limits.len()), Dims::from_elem(1, limits.len()));
                strides[axis] = stride;
                b.emit(Op::Slice { starts, limits, strides }, &[covering])
            })?;
        }
        Ok(piece)
    }

    /// Returns the pieces of a concatenation. If a tile spans every operand along the axis, they are joined into one
    /// piece, so that later ops can work along that axis. Otherwise each operand's pieces are shifted to their places,
    /// and an operand that is known before the kernel is a piece of its own.
    fn concatenated(&mut self, inst: &Inst, axis: usize, tiled: &Tiled) -> Result<Vec<Piece>> {
        let body = &self.graph.body;
        let spanning = |(operand, pieces): (Value, &Vec<Piece>)| match &pieces[..] {
            [piece] if piece.mask.is_none() && piece.spans[axis].size == body.shape(operand)[axis] => {
                let mut spans = piece.spans.clone();
                spans[axis] = Span::whole(body.shape(inst.result())[axis]);
                Some(spans)
            }
            _ => None,
        };
        let mut places = inst.operands.iter().filter_map(|&it| Some((it, tiled.get(&it)?))).map(spanning);
        let first = places.next().flatten();
        if let Some(spans) = first.filter(|first| places.all(|it| it.as_ref() == Some(first))) {
            let tile = self.joined(inst, axis, &spans, |it| Some(tiled.get(&it)?[0].tile.clone()))?;
            return Ok(vec![Piece::new(tile, spans)]);
        }
        let (mut offset, mut all) = (0, Vec::new());
        for &operand in inst.operands.iter().filter(|&&it| body.shape(it)[axis] > 0) {
            let invariant = || {
                let spans = wholes(body.shape(operand));
                vec![Piece { is_invariant: true, ..Piece::new(self.graph.whole(operand).clone(), spans) }]
            };
            for mut piece in tiled.get(&operand).cloned().unwrap_or_else(invariant) {
                piece.spans[axis] = self.shift(piece.spans[axis], 1, offset, piece.spans[axis].size);
                all.push(piece);
            }
            offset += body.shape(operand)[axis] as i64;
        }
        Ok(all)
    }
}
