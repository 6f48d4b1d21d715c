//! Moves a tile forwards: from a kernel's result through the work on it. Side inputs are pulled to match.

use rustc_hash::FxHashMap;

use super::pointwise::pointwise_shape;
use super::pull::{Span, Spans, Tiler, at, reshaped_runs, sizes};
use crate::frontend::trace::build;
use crate::ir::{Inst, Op, Value};
use crate::{Array, Result};

/// The values that exist only as a tile, with its place.
pub(super) type Tiled = FxHashMap<Value, (Array, Spans)>;

impl Tiler<'_> {
    /// The tiles of an op's results, if they follow from those in `tiled` and from what is known before the kernel.
    pub fn push(&mut self, inst: &Inst, tiled: &Tiled) -> Result<Option<(Vec<Array>, Spans)>> {
        let body = &self.graph.body;
        let mut given = inst.inputs().filter_map(|input| Some((input, tiled.get(&input)?)));
        let (first, (tile, spans)) = given.next().expect("the op reads a tile");
        if given.any(|(other, (_, theirs))| theirs != spans || body.shape(other) != body.shape(first)) {
            return Ok(None);
        }
        let shape = body.shape(first);
        let is_whole = |axis: &usize| spans[*axis].size == shape[*axis];
        let wholes = |shape: &[usize]| shape.iter().copied().map(Span::whole).collect::<Spans>();
        let unary = |op: Op, spans: Spans| Ok(Some((vec![at(inst, &[tile], |b, x| b.emit(op, x))?], spans)));
        if pointwise_shape(body, inst) == Some(shape) {
            let results = self.pointwise(inst, spans, |input| Some(tiled.get(&input)?.0.clone()))?;
            return Ok(Some((results, spans.clone())));
        }
        match &inst.op {
            Op::Transpose { permutation } => {
                unary(inst.op.clone(), permutation.iter().map(|&axis| spans[axis]).collect())
            }
            Op::Reverse { dimensions } => unary(inst.op.clone(), self.mirrored(spans, dimensions, shape)),
            Op::BroadcastInDim { shape: to, dimensions } => {
                let mut placed = wholes(to);
                (0..shape.len())
                    .filter(|&axis| shape[axis] != 1)
                    .for_each(|axis| placed[dimensions[axis]] = spans[axis]);
                unary(Op::BroadcastInDim { shape: sizes(&placed), dimensions: dimensions.clone() }, placed)
            }
            Op::Reshape { shape: to } if !shape.contains(&0) => {
                let mut placed = wholes(to);
                for (old, new) in reshaped_runs(shape, to)
                    .into_iter()
                    .filter(|(old, _)| !old.clone().all(|it| is_whole(&it)))
                {
                    // Only a cut along the run's first axis can be followed, and only into whole rows.
                    let [row, new_row] = [&shape[old.start + 1..old.end], &to[new.start + 1..new.end]]
                        .map(|it| it.iter().product::<usize>());
                    if !old.clone().skip(1).all(|axis| is_whole(&axis))
                        || !row.is_multiple_of(new_row)
                        || to[new.start] > super::tile::MOST_INDICES
                    {
                        return Ok(None);
                    }
                    let (span, scale) = (spans[old.start], row / new_row);
                    placed[new.start] = self.shift(span, scale as i64, 0, span.size * scale);
                }
                unary(Op::Reshape { shape: sizes(&placed) }, placed)
            }
            Op::Reduce { dimensions }
                if dimensions.iter().all(is_whole)
                    && inst.regions[0].captures.is_empty()
                    && inst.operands[..inst.results.len()].contains(&first) =>
            {
                let operand = |operand: &Value| match tiled.get(operand) {
                    Some((tile, _)) => Ok(tile.clone()),
                    None => self.pull(*operand, &spans[..body.shape(*operand).len()]),
                };
                let operands = inst.operands.iter().map(operand).collect::<Result<Vec<_>>>()?;
                let results =
                    build(&operands, |b, x| Ok(b.emit_with(inst.op.clone(), x, inst.regions.clone())))?;
                let kept = (0..shape.len()).filter(|axis| !dimensions.contains(axis));
                Ok(Some((results, kept.map(|axis| spans[axis]).collect())))
            }
            Op::DotGeneral(dot) if !inst.operands.iter().all(|operand| tiled.contains_key(operand)) => {
                let side = usize::from(first != inst.operands[0]);
                let [batching, contracting] =
                    [[&dot.lhs_batching, &dot.rhs_batching], [&dot.lhs_contracting, &dot.rhs_contracting]];
                if !contracting[side].iter().all(is_whole) {
                    return Ok(None);
                }
                let mut other = wholes(body.shape(inst.operands[1 - side]));
                batching[side]
                    .iter()
                    .zip(batching[1 - side])
                    .for_each(|(&own, &theirs)| other[theirs] = spans[own]);
                let mut operands =
                    [(tile.clone(), spans.clone()), (self.pull(inst.operands[1 - side], &other)?, other)];
                operands.rotate_left(side);
                let [(x, lhs), (y, rhs)] = operands;
                let rows =
                    dot.lhs_batching.iter().copied().chain(dot.lhs_free(lhs.len())).map(|axis| lhs[axis]);
                let placed = rows.chain(dot.rhs_free(rhs.len()).into_iter().map(|axis| rhs[axis])).collect();
                Ok(Some((vec![at(inst, &[&x, &y], |b, x| b.emit(inst.op.clone(), x))?], placed)))
            }
            _ => Ok(None),
        }
    }
}
