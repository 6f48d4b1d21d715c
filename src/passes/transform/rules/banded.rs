//! Rules for the routines whose matrices are not dense: tridiagonal solves, and products with compressed sparse rows.

use super::indexing::{gather, scatter};
use super::*;

fn solution(perturbed: bool) -> usize {
    if perturbed { 0 } else { 3 }
}

/// `A dX = dB - dA X`.
pub(super) fn tridiagonal_jvp(cx: &mut Forward, perturbed: bool) -> Result<Tangents> {
    let x = cx.results()[solution(perturbed)];
    let right_side = cx.sum(|cx, input, t| {
        Ok(formula(cx.b, [x, t], |[x, t]| match input as i64 {
            3 => t,
            diagonal => -(t.repeated_along(-1, x) * x.padded(-2, 1 - diagonal, diagonal - 1)),
        }))
    })?;
    let operands = [cx.x[0], cx.x[1], cx.x[2], right_side[0].expect("an input has a tangent")];
    let dx = cx.b.linalg(Routine::TridiagonalSolve { perturbed }, &operands)[solution(perturbed)];
    Ok(std::iter::repeat_n(None, solution(perturbed)).chain([Some(dx)]).collect())
}

pub(super) fn tridiagonal_transpose(cx: &mut Backward, perturbed: bool) -> Result<()> {
    let (beside, diagonal) = ([cx.constant(0)?, cx.constant(2)?], cx.constant(1)?);
    let t = cx.cotangent_or_zeros(solution(perturbed));
    cx.add(3, |b| {
        let [lower, upper] =
            formulas(b, beside, |[lower, upper]| [upper.padded(-1, 1, -1), lower.padded(-1, -1, 1)]);
        b.linalg(Routine::TridiagonalSolve { perturbed }, &[lower, diagonal, upper, t])[solution(perturbed)]
    });
    Ok(())
}

pub(super) fn sparse_transpose(cx: &mut Backward) -> Result<()> {
    let (t, starts, columns, dense) = (cx.cotangent(), cx.constant(1)?, cx.constant(2)?, cx.ty(3));
    let (linear, other) = if cx.known[0].is_none() { (0, cx.constant(3)?) } else { (3, cx.constant(0)?) };
    if cx.ty(0).len().min(dense.len()).min(cx.b.tensor(t).len()) == 0 {
        return Ok(());
    }
    let add_at = |b: &mut Builder, ty: &TensorType, places: Value, updates: Value| {
        let (zeros, sum) = (b.full(ty, 0.0), b.combiner(BinaryOp::Add, ty.dtype));
        b.emit_with(scatter(IndexingDims::rows(ty.rank()), false), &[zeros, places, updates], vec![sum])[0]
    };
    cx.add(linear, |b| {
        // An entry's row is the number of rows that start at or before it, less one.
        let (entries, ones) = (b.tensor(columns).clone(), b.full_like(starts, 1.0));
        let operands = [add_at(b, &entries, starts, ones), b.scalar(entries.dtype, 0.0)];
        let (window, sum) =
            (vec![WindowAxis::running(entries.len())], b.combiner(BinaryOp::Add, entries.dtype));
        let (started, rows) =
            (b.emit_with(Op::ReduceWindow(window), &operands, vec![sum])[0], b.shape(t)[0] as f64);
        let [row, is_used] =
            formulas(b, [started], |[n]| [n - 1.0, n.is(Direction::Gt, 0.0) & n.is(Direction::Le, rows)]);
        let read = |b: &mut Builder, x: Value, places: Value| {
            b.emit(gather(IndexingDims::rows(dense.rank()), prefixed(1, &dense.shape[1..])), &[x, places])
        };
        let own = read(b, t, row);
        let shape = Dims::from(b.shape(own));
        let factors = if linear == 0 { read(b, other, columns) } else { b.broadcast(other, &shape, &[0]) };
        let is_used = b.broadcast(is_used, &shape, &[0]);
        let terms =
            formula(b, [own, factors, is_used], |[own, factors, is_used]| (own * factors).only(is_used));
        match linear {
            0 if dense.rank() == 1 => terms,
            0 => formula(b, [terms], |[terms]| terms.total(-1)),
            _ => add_at(b, dense, columns, terms),
        }
    });
    Ok(())
}
