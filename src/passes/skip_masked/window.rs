//! The run of keys that attention computes with, and how a call finds it.
//!
//! It is counted in blocks, so that it fills whole vectors, and so that successive steps of a decoder share a fitted plan.

use super::attention::{Attention, Hiding, Tracked};
use crate::common::*;
use crate::ir::*;

/// With more than this percentage of the keys, code for all of them is as fast.
const WIDEST_PERCENTAGE: usize = 85;

/// Successive positions along an axis, which has `whole` of them.
pub(super) struct Run {
    pub start: Size,
    pub size: Size,
    pub whole: Size,
}

impl Run {
    /// Moves the run to the start of an axis.
    pub fn shifted(&self, b: &mut Builder, x: Value, axis: usize) -> Value {
        let mut axes = vec![None; b.shape(x).len()];
        axes[axis] = Some(Shift {
            offset: self.start.clone(),
            step: 1,
            size: self.whole.clone(),
            extent: b.shape(x)[axis],
        });
        b.emit(Op::Bounded(Bounded::Shift { axes, is_neutral: false }), &[x])
    }

    /// Returns the sizes of some axes, with the run's for one of them.
    pub fn among(&self, sizes: &[(usize, Size)], own: usize) -> Vec<(usize, Size)> {
        sizes
            .iter()
            .map(|(axis, size)| (*axis, if *axis == own { &self.size } else { size }.clone()))
            .collect()
    }
}

pub(super) struct Window {
    /// The count of all keys, and the most that it can be.
    length: Size,
    keys: usize,
    block: usize,
    /// The symbols for its first block, and for its count of blocks.
    first: Size,
    count: Size,
}

/// Puts `neutral` beyond the sizes of some axes, for a reduction that it does not change.
pub(super) fn filled(b: &mut Builder, x: Value, sizes: &[(usize, Size)], neutral: f64) -> Value {
    if sizes.is_empty() {
        return x;
    }
    let mut axes = vec![None; b.shape(x).len()];
    for (axis, size) in sizes {
        axes[*axis] =
            Some(Shift { offset: Size::ZERO, step: 1, size: size.clone(), extent: b.shape(x)[*axis] });
    }
    let neutral = b.scalar(b.tensor(x).dtype, neutral);
    b.emit(Op::Bounded(Bounded::Shift { axes, is_neutral: true }), &[x, neutral])
}

impl Window {
    /// The window takes the number `symbol` and the next one. There must be more than one block.
    pub fn new(attention: &Attention, block: usize, symbol: usize) -> Self {
        let (length, keys) = (attention.softmax.length.clone(), attention.keys);
        let blocks = keys.div_ceil(block) as i64;
        let (first, count) =
            (Size::symbol(symbol, "first", (0, blocks - 1)), Size::symbol(symbol + 1, "blocks", (1, blocks)));
        Self { length, keys, block, first, count }
    }

    pub fn run(&self) -> Run {
        let start = &self.first * self.block;
        let size = match self.length.is_multiple_of(self.block) {
            true => self.count.at_most(self.length.div_floor(self.block as i64) - &self.first) * self.block,
            false => (&self.count * self.block).at_most(&self.length - &start),
        };
        Run { start, size: size.at_least(0), whole: self.length.clone() }
    }

    /// Returns the first block that a mask shows, and the count of them up to the last. A row that sees nothing weighs all keys.
    pub fn visible(
        &self,
        b: &mut Builder,
        Tracked { value: mask, keys: axis, varying }: Tracked,
        hiding: Hiding,
    ) -> [Value; 2] {
        let (keys, along_keys) =
            (self.keys as f64, self.length.varies().then(|| (axis, self.length.clone())));
        let is_hidden = match hiding {
            Hiding::Select { is_hidden: true, .. } => mask,
            Hiding::Select { .. } => b.unary(UnaryOp::Not, mask),
            Hiding::Bias(highest) => {
                let highest = b.full_like(mask, highest);
                b.compare(Direction::Le, mask, highest)
            }
        };
        let positions = b.iota(b.tensor(mask).with_dtype(DType::I32), axis);
        let bounds = [(BinaryOp::Min, keys, 0.0), (BinaryOp::Max, -1.0, keys - 1.0)];
        let [first, last] = bounds.map(|(op, none, outermost)| {
            let nowhere = b.full_like(positions, none);
            let shown = b.select(is_hidden, nowhere, positions);
            let shown = filled(b, shown, along_keys.as_slice(), none);
            let of_rows = b.reduce_from(op, shown, none, &[axis]);
            let [nowhere, outermost_key] = [none, outermost].map(|it| b.full_like(of_rows, it));
            let is_blind = b.compare(Direction::Eq, of_rows, nowhere);
            let of_rows = b.select(is_blind, outermost_key, of_rows);
            let without_keys = |(row, size): &(usize, Size)| (row - usize::from(*row > axis), size.clone());
            let neutral = keys - 1.0 - outermost;
            let of_rows = filled(b, of_rows, &varying.iter().map(without_keys).collect_vec(), neutral);
            let key = b.reduce_from(op, of_rows, neutral, &(0..b.shape(of_rows).len()).collect_vec());
            let block = b.scalar(DType::I32, self.block as f64);
            let block = b.binary(BinaryOp::Div, key, block);
            b.convert(block, DType::I64)
        });
        // Without any row, the first block comes after the last.
        let (first, one) = (b.binary(BinaryOp::Min, first, last), b.scalar(DType::I64, 1.0));
        let gap = b.binary(BinaryOp::Sub, last, first);
        [first, b.binary(BinaryOp::Add, gap, one)]
    }

    /// Runs the `narrow` body if the window is small enough to pay, and the `plain` one unless that has given an exact result.
    pub fn attend(
        &self,
        b: &mut Builder,
        [first, count]: [Value; 2],
        [narrow, plain]: [&Body; 2],
        leaves: &[Value],
    ) -> Result<Values> {
        let most = number(b, (self.length.div_ceil(self.block as i64) * WIDEST_PERCENTAGE).div_floor(100));
        let pays = b.compare(Direction::Le, count, most);
        let measured = region(b, Vec::new(), &[&[first, count], leaves].concat(), |b, _, all| {
            measure(b, &self.first, all[0], &all[1..], |b, rest| {
                measure(b, &self.count, rest[0], &rest[1..], |b, leaves| Ok(b.inline(narrow, leaves)))
            })
        })?;
        let skipped = region(b, Vec::new(), &[], |b, _, _| {
            Ok(narrow.results.iter().map(|&it| b.full(narrow.tensor(it), 0.0)).collect())
        })?;
        let attempt = b.emit_with(Op::If, &[pays], vec![measured, skipped]);

        let kept = region(b, Vec::new(), &attempt[..1], |_, _, result| Ok(result.into()))?;
        let whole = region(b, Vec::new(), leaves, |b, _, leaves| Ok(b.inline(plain, leaves)[0].into()))?;
        Ok(b.emit_with(Op::If, &attempt[1..], vec![kept, whole]))
    }
}

/// Emits a size as an `i64`.
pub(super) fn number(b: &mut Builder, size: Size) -> Value {
    match size.as_number() {
        Some(known) => b.scalar(DType::I64, known as f64),
        None => b.emit(Op::Bounded(Bounded::Size(size)), &[]),
    }
}

pub(super) fn measure(
    b: &mut Builder,
    symbol: &Size,
    value: Value,
    captures: &[Value],
    write: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Values> {
    let inside = region(b, Vec::new(), captures, |b, _, captured| write(b, captured))?;
    let op = Bounded::Measure { symbol: symbol.clone(), requirements: Vec::new() };
    Ok(b.emit_with(Op::Bounded(op), &[value], vec![inside]))
}
