//! Chooses the format in which some recognized weights are packed, and emits their parts in it.

use num_integer::gcd;
use tracelo_runtime::execute::routines::{CHUNK, Factors, PANEL_COLUMNS, WeightFormat};

use super::dequantized::{Dequantized, Facts, Integers, Narrow};
use super::panels::pack;
use super::views::{Arrangement, Viewed};
use crate::common::*;
use crate::ir::*;
use crate::passes::stacked_weights::Layer;

/// A matrix that is to be packed. Products with equal ones share their panels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Weights {
    pub parts: Dequantized,
    pub arrangement: Arrangement,
    /// How many neighbours share a scale in the panels. It is the depth, or a multiple of a chunk that divides that.
    pub group: usize,
    pub layer: Option<Layer>,
}

/// A scale or an offset, taken apart as far as that saves memory.
struct Factor {
    floats: Viewed,
    bytes: Option<Integers>,
    kept: Factors,
}

impl Weights {
    /// Returns the counts of columns and of terms.
    pub fn extents(&self, body: &Body) -> [usize; 2] {
        let mut shape = self.arrangement.shape(self.parts.narrow.array().shape(body));
        let depth = shape.pop().expect("the depth is last");
        [shape.iter().product(), depth]
    }

    fn factor(&self, facts: &Facts, whole: &Viewed) -> Factor {
        let in_two = || {
            let (BinaryOp::Mul, [bytes, floats]) =
                facts.operands(whole).filter(|_| facts.dtype(whole) == DType::F32)?
            else {
                return None;
            };
            let bytes = facts
                .integers(&bytes)
                .filter(|it| it.shifted().iter().all(|&end| i8::try_from(end).is_ok()))?;
            let count = gcd(facts.run(&floats, &self.arrangement) / self.group, 1 << 16);
            (count > 1).then_some((floats, Some(bytes), Some(count)))
        };
        let (floats, bytes, shared_by) = in_two().unwrap_or_else(|| (whole.clone(), None, None));
        let is_half =
            facts.unconverted(&floats).iter().chain([&floats]).any(|it| facts.dtype(it) == DType::F16);
        Factor {
            floats,
            bytes,
            kept: Factors { dtype: if is_half { DType::F16 } else { DType::F32 }, shared_by },
        }
    }

    /// Returns the scale and the offset, each with whether it is negated.
    fn factors(&self, facts: &Facts) -> [Option<(Factor, bool)>; 2] {
        let Dequantized { scale, offset, .. } = &self.parts;
        [
            scale.as_ref().map(|it| (self.factor(facts, it), false)),
            offset.as_ref().map(|it| (self.factor(facts, &it.0), it.1)),
        ]
    }

    pub fn format(&self, facts: &Facts) -> WeightFormat {
        let [scales, offsets] = self.factors(facts).map(|factor| factor.map(|it| it.0.kept));
        // Values and zero points are stored as their distances from the least that they can be.
        let zero = match &self.parts.narrow {
            Narrow::Integers { values, zeros } => {
                zeros.as_ref().map_or(0, |it| it.shifted()[0]) - values.shifted()[0]
            }
            Narrow::Floats(_) => 0,
        };
        WeightFormat {
            values: self.parts.narrow.kind(facts.body),
            depth: self.extents(facts.body)[1].next_multiple_of(CHUNK),
            group: self.group.next_multiple_of(CHUNK),
            zero: zero as i32,
            has_zeros: self.parts.zeros().is_some(),
            scales,
            offsets,
        }
    }

    /// Emits the panels: of the whole stack, if the matrix is a layer of one.
    pub fn emit(&self, b: &mut Builder, rewriter: &Rewriter, facts: &Facts) -> Result<Value> {
        let (format, [columns, depth]) = (self.format(facts), self.extents(facts.body));
        let as_bytes = |b: &mut Builder, it: &Integers| it.emit(b, rewriter, it.shifted()[0], DType::U8);
        let values = match &self.parts.narrow {
            Narrow::Integers { values, .. } => as_bytes(b, values),
            Narrow::Floats(values) => values.emit(b, rewriter),
        };
        // Each part comes with how many neighbours share one of its elements.
        let mut parts = vec![(values, 1)];
        for (Factor { floats, bytes, kept }, is_negated) in self.factors(facts).into_iter().flatten() {
            let floats = floats.emit(b, rewriter);
            let floats = if is_negated { b.unary(UnaryOp::Neg, floats) } else { floats };
            parts.push((b.convert(floats, kept.dtype), self.group * kept.shared_by.unwrap_or(1)));
            parts.extend(bytes.map(|it| (it.emit(b, rewriter, 0, DType::I8), self.group)));
        }
        parts.extend(self.parts.zeros().map(|it| (as_bytes(b, it), self.group)));

        let laid_out = |(part, step): (Value, usize)| {
            let arranged = self.arrangement.emit(b, part);
            let matrix = b.reshape(arranged, &[columns, depth]);
            let own = every(b, matrix, step);
            let filled = [
                columns.next_multiple_of(PANEL_COLUMNS) - columns,
                if step == 1 { format.depth - depth } else { 0 },
            ];
            let padded = b.pad_with_zeros(
                own,
                filled.map(|it| Padding { high: it as i64, ..Padding::default() }).into(),
            );
            let Some(layer) = self.layer else { return Ok(padded) };
            let (shape, all) = (Dims::from(b.shape(padded)), layer.for_all(b, padded)?);
            Ok(b.reshape(all, &[layer.count * shape[0], shape[1]]))
        };
        let parts = parts.into_iter().map(laid_out).collect::<Result<Vec<_>>>()?;
        Ok(pack(b, &format, &parts))
    }
}

/// Takes the first of each run of `step` elements along the last axis.
pub(super) fn every(b: &mut Builder, x: Value, step: usize) -> Value {
    let (limits, rank) = (Dims::from(b.shape(x)), b.shape(x).len());
    let strides = (0..rank).map(|axis| if axis + 1 == rank { step } else { 1 }).collect();
    if step == 1 { x } else { b.emit(Op::Slice { starts: Dims::from_elem(0, rank), limits, strides }, &[x]) }
}
