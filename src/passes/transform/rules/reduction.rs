//! Rules for reductions and sorts.

use super::*;
use crate::interpret::check_scalar_body;

/// Splits a reduction's inputs into its arrays, its initial values and its captures. The first two are converted to
/// `dtypes`, those of the results.
pub(super) fn promoted<'a>(
    b: &mut Builder,
    inputs: &'a [Value],
    dtypes: &[DType],
) -> (Values, Values, &'a [Value]) {
    let (operands, captures) = inputs.split_at(2 * dtypes.len());
    let mut converted = |values: &[Value]| {
        values.iter().zip(dtypes).map(|(&value, &dtype)| b.convert(value, dtype)).collect()
    };
    (converted(&operands[..dtypes.len()]), converted(&operands[dtypes.len()..]), captures)
}

/// Returns the dtypes of a reduction's results, and its combiner if that is one binary op and the initial value has no
/// tangent.
pub(super) fn describe(cx: &Forward) -> Result<(Vec<DType>, Option<BinaryOp>)> {
    check_scalar_body(&cx.regions[0])?;
    let dtypes = cx.inst.results.iter().map(|&result| cx.source.tensor(result).dtype).collect();
    Ok((dtypes, cx.regions[0].as_combiner().filter(|_| cx.dx[1].is_none())))
}

/// Fails unless the op is a sum whose initial value is known. In a linear function that value is zero.
pub(super) fn require_sum(cx: &Backward) -> Result<()> {
    require!(cx.inst.regions[0].as_combiner() == Some(BinaryOp::Add), cx.not_linear());
    cx.constant(1).map(drop)
}

fn kept(axes: &[usize], rank: usize) -> Dims {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(super) fn reduce_jvp(cx: &mut Forward, axes: &[usize]) -> Result<Tangents> {
    let ((dtypes, op), shape) = (describe(cx)?, cx.source.shape(cx.inst.operands[0]));
    let (kept, inst) = (kept(axes, shape.len()), cx.inst);
    let count = Extent::count(&permuted::<_, Dims>(shape, axes));
    match op {
        Some(BinaryOp::Add) => cx.linear_in(0..2),
        Some(BinaryOp::Max | BinaryOp::Min) => {
            // The elements that tie for the extreme share it evenly.
            let (y, [x, t]) =
                (cx.result(), [cx.x[0], cx.tangent(0)].map(|value| cx.b.convert(value, dtypes[0])));
            let extreme = cx.b.broadcast(y, shape, &kept);
            let wins = formula(cx.b, [x, extreme], |[x, extreme]| x.equals(extreme).like(x));
            let totals = [cx.b.binary(BinaryOp::Mul, t, wins), wins].map(|terms| cx.b.sum(terms, axes));
            tangent(formula(cx.b, totals, |[sum, count]| sum / count.unless(count.equals(0.0), 1.0)))
        }
        Some(BinaryOp::Mul) if count.is_symbolic() => {
            // The partial derivative is the product of the factors before an element, times that of those after it.
            let flat = prefixed(count.stored(), &permuted::<_, Dims>(shape, &kept));
            let [x, t] = [cx.x[0], cx.tangent(0)].map(|value| {
                let wide = cx.b.convert(value, dtypes[0]);
                let moved = cx.b.transpose(wide, &[axes, &kept].concat());
                cx.b.reshape(moved, &flat)
            });
            let (b, init, backwards) = (&mut *cx.b, cx.x[1], Dims::from_elem(0, 1));
            let reversed = b.reverse(x, backwards.clone());
            let [before, after] = [x, reversed].map(|x| earlier_products(b, x));
            let values = [before, b.reverse(after, backwards), t, init];
            let terms = formula(b, values, |[before, after, t, init]| t * (before * after * init.like(t)));
            tangent(b.sum(terms, &[0]))
        }
        _ if count.is_symbolic() => Err(cx.no_rule(" of this kind along a symbolic extent")),
        // Any other reduction is differentiated as a balanced tree of applications of its body.
        _ => cx.through(|b, inputs| {
            let (mut rows, inits, captures) = promoted(b, inputs, &dtypes);
            let mut count = count.stored();
            let rest: Dims = kept.iter().map(|&axis| shape[axis]).collect();
            for (row, init) in rows.iter_mut().zip(inits) {
                let moved = b.transpose(*row, &[axes, &kept].concat());
                let first = b.broadcast(init, &prefixed(1, &rest), &[]);
                let others = b.reshape(moved, &prefixed(count, &rest));
                *row = b.concatenate(&[first, others], 0);
            }
            count += 1;
            while count > 1 {
                let pairs = count / 2;
                let side = |b: &mut Builder, row: Value, first: usize| {
                    let (starts, strides) =
                        (prefixed(first, &vec![0; rest.len()]), prefixed(2, &vec![1; rest.len()]));
                    b.emit(Op::Slice { starts, limits: prefixed(2 * pairs, &rest), strides }, &[row])
                };
                let sides: Values =
                    (0..2 * rows.len()).map(|i| side(b, rows[i % rows.len()], i / rows.len())).collect();
                let combined = vectorized(b, &inst.regions[0], &sides, captures)?;
                for (row, combined) in rows.iter_mut().zip(combined) {
                    let parts = [combined, b.slice_axis(*row, 0, 2 * pairs..count)];
                    *row = b.concatenate(&parts[..1 + count % 2], 0);
                }
                count -= pairs;
            }
            Ok(rows.into_iter().map(|row| b.reshape(row, &rest)).collect())
        }),
    }
}

/// Returns, for each row of `x`, the product of the rows before it.
fn earlier_products(b: &mut Builder, x: Value) -> Value {
    let TensorType { dtype, shape } = b.tensor(x).clone();
    let (mut window, mut shift) =
        (vec![WindowAxis::of_size(1); shape.len()], vec![Padding::default(); shape.len()]);
    (window[0], shift[0]) = (WindowAxis::running(shape[0]), Padding { low: 1, high: -1, interior: 0 });
    let (one, multiply) = (b.scalar(dtype, 1.0), b.combiner(BinaryOp::Mul, dtype));
    let shifted = b.pad(x, one, shift);
    let products = b.emit_with(Op::ReduceWindow(window), &[shifted, one], vec![multiply])[0];
    b.reshape(products, &shape)
}

pub(super) fn reduce_transpose(cx: &mut Backward, axes: &[usize]) -> Result<()> {
    require_sum(cx)?;
    cx.pull_back(|b, t, x| b.broadcast(t, &x.shape, &kept(axes, x.rank())))
}

/// Sorts an iota along with the operands, and permutes the tangents by it.
pub(super) fn sort_jvp(cx: &mut Forward, axis: usize) -> Result<Tangents> {
    let (count, comparator) = (cx.inst.operands.len(), &cx.regions[0]);
    let mut arguments = comparator.body.types(comparator.arguments());
    arguments.resize(2 * count + 2, TensorType::scalar(DType::I32).into());
    let comparator = region(cx.b, arguments, &comparator.captures, |b, pairs, captured| {
        Ok(b.inline(&comparator.body, &[&pairs[..2 * count], captured].concat()))
    })?;
    let indices = cx.b.iota(cx.b.tensor(cx.x[0]).with_dtype(DType::I32), axis);
    let sorted = cx.b.emit_with(cx.inst.op.clone(), &[&cx.x[..count], &[indices]].concat(), vec![comparator]);
    cx.y = Some(sorted[..count].into());
    Ok(cx.dx[..count].iter().map(|t| t.map(|t| cx.b.take_along_axis(t, sorted[count], axis))).collect())
}

pub(super) fn top_k_jvp(cx: &mut Forward) -> Result<Tangents> {
    let (t, indices) = (cx.tangent(0), cx.results()[1]);
    tangent(cx.b.take_along_axis(t, indices, cx.b.shape(t).len() - 1))
}
