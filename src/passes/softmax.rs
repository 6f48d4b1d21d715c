//! Recognizes a softmax along the last axis, as JAX, PyTorch and `nn` write it.

use crate::extent::Size;
use crate::ir::*;

pub(super) struct Softmax {
    pub scores: Value,
    pub exponentials: Value,
    /// The sum of each row, repeated along it.
    pub sums: Value,
    /// The axes before the last whose sizes vary, each with its size.
    pub varying: Vec<(usize, Size)>,
    /// The size of the last axis.
    pub length: Size,
}

impl Softmax {
    pub fn of(body: &Body, quotient: Value) -> Option<Self> {
        let &[exponentials, sums] = body.operands_of(quotient, Op::Binary(BinaryOp::Div))? else {
            return None;
        };
        let exponent = body.operands_of(exponentials, Op::Unary(UnaryOp::Exp))?[0];
        let &[scores, maxima] = body.operands_of(exponent, Op::Binary(BinaryOp::Sub))? else { return None };
        let (_, summed) = of_each_row(body, sums, BinaryOp::Add, exponentials)?;
        let (varying, length) = of_each_row(body, maxima, BinaryOp::Max, scores)?;
        (summed == length).then_some(Self { scores, exponentials, sums, varying, length })
    }
}

/// Returns the array that `value` is, before `neutral` took the place of its padding along an axis, and the size of that axis.
pub(super) fn without_fill(body: &Body, value: Value, axis: usize, neutral: f64) -> (Value, Size) {
    let filled = body.definition(value).and_then(|inst| {
        let (Op::Bounded(Bounded::Shift { axes, .. }), &[x, fill]) = (&inst.op, &inst.operands[..]) else {
            return None;
        };
        let only = axes[axis].as_ref().filter(|it| !it.moves() && axes.iter().flatten().count() == 1)?;
        (body.shape(x) == body.shape(value) && body.is_full_of(fill, neutral)).then(|| (x, only.size.clone()))
    });
    filled.unwrap_or_else(|| (value, body.shape(value)[axis].into()))
}

/// Checks that `value` repeats along each row the sum or the maximum of that row of `rows`. Returns the sizes that
/// `bound-extents` has noted on the reduction's result, and the length of a row.
fn of_each_row(body: &Body, value: Value, op: BinaryOp, rows: Value) -> Option<(Vec<(usize, Size)>, Size)> {
    let (&length, leading) = body.shape(rows).split_last()?;
    let Inst { op: Op::BroadcastInDim { dimensions, .. }, operands, .. } = body.definition(value)? else {
        return None;
    };
    let (mut value, count, mut varying) = (operands[0], leading.iter().product::<usize>(), Vec::new());
    let is_same_along_row =
        dimensions.iter().zip(body.shape(value)).all(|(&axis, &it)| axis < leading.len() || it == 1);
    let identity = if op == BinaryOp::Max { f64::NEG_INFINITY } else { 0.0 };
    let is_identity = |it: Value| body.is_full_of(it, identity);
    (is_same_along_row && dimensions.is_sorted() && length > 0).then_some(())?;
    loop {
        let inst = body.definition(value).filter(|_| body.tensor(value).len() == count)?;
        value = match (&inst.op, &inst.operands[..]) {
            (Op::Reduce { dimensions }, &[operand, init]) => {
                let (operand, length) = without_fill(body, operand, leading.len(), identity);
                let is_of_rows = (operand, &dimensions[..]) == (rows, &[leading.len()]);
                return (is_of_rows && is_identity(init) && inst.regions[0].as_combiner() == Some(op))
                    .then_some((varying, length));
            }
            (Op::Reshape { .. }, &[x]) => x,
            (Op::BroadcastInDim { dimensions, .. }, &[x]) if dimensions.is_sorted() => x,
            (&Op::Binary(own), &[x, y] | &[y, x]) if own == op && is_identity(y) => x,
            (Op::Bounded(Bounded::Shift { axes, .. }), &[x])
                if [body.shape(x), body.shape(value)] == [leading; 2]
                    && !axes.iter().flatten().any(Shift::moves) =>
            {
                varying.extend(
                    axes.iter().enumerate().filter_map(|(axis, it)| Some((axis, it.as_ref()?.size.clone()))),
                );
                x
            }
            _ => return None,
        };
    }
}
