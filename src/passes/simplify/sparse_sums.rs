//! Adding an array that is zero but for a few windows becomes an update of those windows.
//!
//! Reverse mode writes such a sum for each `x[i]` that a loop reads, which would cost a whole array a step.

use super::Simplifier;
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

const MOST_WINDOWS: usize = 32;
/// This many windows of a scatter may be added straight to the total. More of them could each be lost in its rounding.
const MOST_ADDED_IN_TURN: usize = 4;

/// An op that adds `update` to a part of its first operand.
struct Addition {
    inst: Inst,
    update: Value,
}

impl Simplifier<'_> {
    /// As in XLA, a -0 outside the windows stays as it is, where adding 0 would have made it positive.
    pub(super) fn sparse_sum(&mut self, op: &Op, operands: &[Value]) -> Option<Value> {
        let (Op::Binary(BinaryOp::Add), &[x, y]) = (op, operands) else { return None };
        let (total, additions) =
            [(x, y), (y, x)].into_iter().find_map(|(a, b)| Some((a, self.additions(b)?)))?;
        Some(additions.into_iter().rev().fold(total, |total, addition| self.add_to(total, addition)))
    }

    /// Returns the additions that make `value` from zeros, last first.
    fn additions(&self, mut value: Value) -> Option<Vec<Addition>> {
        let mut additions = Vec::new();
        while !self.is_zeros(value) {
            let inst = self.out.definition(value).filter(|_| additions.len() < MOST_WINDOWS)?;
            let update = match (&inst.op, &inst.operands[..]) {
                (Op::DynamicUpdateSlice, &[base, update, ..]) if self.is_zeros(base) => update,
                (Op::DynamicUpdateSlice, &[base, update, ref starts @ ..]) => {
                    let sum = self.out.operands_of(update, Op::Binary(BinaryOp::Add))?;
                    let before = self.out.definition(sum[0])?;
                    let is_same_window = matches!(before.op, Op::DynamicSlice { .. })
                        && before.operands.split_first() == Some((&base, starts));
                    is_same_window.then_some(sum[1])?
                }
                (Op::Scatter { .. }, &[base, _, update]) => {
                    let adds = inst.regions[0].as_combiner() == Some(BinaryOp::Add);
                    let is_sparse = self.out.tensor(update).len()
                        <= self.out.tensor(base).len() / self.context.machine.sparsity;
                    let pays = is_sparse || !self.needs_own_sums(inst);
                    (adds && pays && self.out.ty(base) == self.out.ty(value)).then_some(update)?
                }
                (Op::Pad(padding), &[part, fill]) if self.is_zeros(fill) => {
                    self.padded_window(value, padding)?;
                    additions.push(Addition { inst: inst.clone(), update: part });
                    break;
                }
                _ => return None,
            };
            value = inst.operands[0];
            additions.push(Addition { inst: inst.clone(), update });
        }
        Some(additions).filter(|additions| !additions.is_empty())
    }

    /// Returns the extents between the outer padding of a `pad`, if those leave only a small part of its result.
    fn padded_window(&self, padded: Value, padding: &[Padding]) -> Option<Dims> {
        let (ty, machine) = (self.out.tensor(padded), self.context.machine);
        let between = |(&extent, it): (&usize, &Padding)| {
            extent.checked_sub(usize::try_from(it.low).ok()?.checked_add(it.high.try_into().ok()?)?)
        };
        let sizes: Dims = ty.shape.iter().zip(padding).map(between).collect::<Option<_>>()?;
        let is_sparse = (1..=ty.len() / machine.sparsity).contains(&sizes.iter().product());
        // A part of short rows costs as much to update as to select everywhere.
        let has_whole_rows = sizes
            .last()
            .zip(ty.shape.last())
            .is_some_and(|(&own, &all)| own > 1 || all > machine.longest_moved_axis);
        (is_sparse && has_whole_rows && ty.bytes() >= machine.swapped_bytes).then_some(sizes)
    }

    fn is_zeros(&self, value: Value) -> bool {
        self.out.splat(value).is_some_and(|it| Codec::new(it.dtype()).complex(it.bits_at(0)) == 0.0.into())
    }

    /// Whether this is a scatter of floats in which many windows might meet.
    fn needs_own_sums(&self, inst: &Inst) -> bool {
        let Op::Scatter { dims, unique_indices: false, .. } = &inst.op else { return false };
        let updates = self.out.tensor(inst.operands[2]);
        let across = updates.shape.iter().enumerate().filter(|(axis, _)| !dims.window_dims.contains(axis));
        let windows: usize = across.map(|(_, extent)| extent).product();
        updates.dtype.real().is_float() && updates.len() > 0 && windows > MOST_ADDED_IN_TURN
    }

    /// Sets aside the elements of `total` that a scatter adds to, sums the updates in their place, and adds the two.
    fn add_own_sums(&mut self, total: Value, inst: &Inst) -> Value {
        let (Op::Scatter { dims, .. }, &[_, indices, updates]) = (&inst.op, &inst.operands[..]) else {
            unreachable!("not a scatter of one array")
        };
        let (rank, b) = (self.out.shape(total).len(), &mut self.out);
        let slice_sizes = dims.window_sizes(rank, b.shape(updates));
        let gather = Op::Gather { dims: dims.clone(), slice_sizes, indices_are_sorted: false };
        let replace = b.replacer(b.tensor(total).dtype);
        let scatter = |b: &mut Builder, array, updates, region: &Region| {
            b.emit_with(inst.op.clone(), &[array, indices, updates], vec![region.clone()])[0]
        };

        let (before, zeros) = (b.emit(gather.clone(), &[total, indices]), b.full_like(updates, 0.0));
        let cleared = scatter(b, total, zeros, &replace);
        let summed = scatter(b, cleared, updates, &inst.regions[0]);
        let sums = b.emit(gather, &[summed, indices]);
        let after = b.binary(BinaryOp::Add, before, sums);
        scatter(b, summed, after, &replace)
    }

    fn add_to(&mut self, total: Value, Addition { inst, update }: Addition) -> Value {
        if self.needs_own_sums(&inst) {
            return self.add_own_sums(total, &inst);
        }
        if let Op::Pad(padding) = &inst.op {
            let holes = padding.iter().map(|axis| Padding { low: 0, high: 0, ..*axis }).collect();
            let update = self.emit(Op::Pad(holes), &inst.operands);
            let start = |axis: &Padding| self.out.constant(Tensor::from_bits(DType::I64, axis.low as u128));
            let operands = [total, update].into_iter().chain(padding.iter().map(start)).collect();
            return self.add_to(
                total,
                Addition { inst: Inst { op: Op::DynamicUpdateSlice, operands, ..inst }, update },
            );
        }
        let mut operands = inst.operands;
        operands[0] = total;
        if inst.op == Op::DynamicUpdateSlice {
            let read = Op::DynamicSlice { sizes: self.out.shape(update).into() };
            let before = self.emit(read, &[&[total], &operands[2..]].concat());
            operands[1] = self.out.binary(BinaryOp::Add, before, update);
        }
        self.out.emit_with(inst.op, &operands, inst.regions)[0]
    }
}
