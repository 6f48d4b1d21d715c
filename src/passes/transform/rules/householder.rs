//! Rules for QR in LAPACK's form: one routine makes R and the reflectors, and another multiplies those out.

use super::factorizations::unpivoted_lu;
use super::*;
use crate::ir::Direction::{Eq, Gt, Le};

/// The tangents of Q and R, given that of their product. Q has as many columns as R has rows.
fn thin<'a>(q: Term<'a>, r: Term<'a>, t: Term<'a>) -> [Term<'a>; 2] {
    let k = q.extent(-1);
    // The last element of a square R may be zero, and nothing needs to be divided by it.
    let corner = r.resized(k, k);
    let is_spare =
        corner.is_row(Eq) & corner.position(-1).equals(Extent::from(q.extent(-2)) - 1) & corner.equals(0.0);
    let moved = t.part(-1, 0..k).solved(false, corner.unless(is_spare, 1.0).as_triangle(false, false));
    let inner = q.adjoint().matmul(moved);
    // `q' dq` is skew-Hermitian, and the rest of `inner` is `dr r⁻¹`, which is triangular with a real diagonal.
    let half = inner.side(true, 0.5);
    let turn = half - half.adjoint();
    let dq = if q.extent(-2) == k { q.matmul(turn) } else { moved + q.matmul(turn - inner) };
    [dq, (q.adjoint().matmul(t) - turn.matmul(r.part(-2, 0..k).triangle(Le))).triangle(Le)]
}

/// Returns the matrix's tangent `t` with its columns in the order in which a pivoted QR factored them.
fn ordered(b: &mut Builder, results: &[Value], t: Value) -> Value {
    if let [_, order, _] = *results {
        formula(b, [t, order], |[t, order]| t.taken(-1, order - 1.0))
    } else {
        t
    }
}

/// Differentiates QR. The reflectors are the lower LU factor of `I - Q` without pivoting, and the taus are the pivots.
pub(super) fn factorization(cx: &mut Forward) -> Result<Tangents> {
    let (results, t) = (cx.results(), cx.tangent(0));
    let (t, taus) = (ordered(cx.b, &results, t), results[results.len() - 1]);
    let reflectors = formula(cx.b, [results[0], taus], |[packed, taus]| packed.part(-1, 0..taus.extent(-1)));
    let q = cx.b.linalg(Routine::HouseholderProduct, &[reflectors, taus])[0];
    let [packed, taus] = formulas(cx.b, [results[0], reflectors, taus, q, t], |[packed, v, taus, q, t]| {
        let (k, [dq, dr]) = (taus.extent(-1), thin(q, packed, t));
        let rest =
            (q.is_row(Eq).like(q) - q).resized(k, k).solved(true, v.resized(k, k).as_triangle(true, true));
        // A column that needed no reflector has no well-defined tangent for one, so it gets zeros.
        let is_idle = taus.equals(0.0).repeated_along(-2, v);
        let upper = rest.resized(v.extent(-2), k).unless(is_idle & v.is_row(Eq), 1.0);
        let both = unpivoted_lu(v.unless(v.is_row(Le), upper), -dq).unless(is_idle, 0.0);
        let (rows, columns) = (packed.extent(-2), packed.extent(-1));
        [both.triangle(Gt).resized(rows, columns) + dr.resized(rows, columns), both.resized(k, k).diagonal()]
    });
    let order = (results.len() == 3).then_some(None);
    Ok([Some(packed)].into_iter().chain(order).chain([Some(taus)]).collect())
}

/// Applies the reflectors to `c`. With the taus in `d`, their product is `I - v (I + d triu(v' v, 1))⁻¹ d v'`.
fn reflected<'a>(packed: Term<'a>, taus: Term<'a>, is_adjoint: bool, c: Term<'a>) -> Term<'a> {
    let (v, taus) =
        (packed.part(-1, 0..taus.extent(-1)).unit_lower(), if is_adjoint { taus.conj() } else { taus });
    let [overlaps, weights] = [v, c].map(|x| v.adjoint().matmul(x)).map(|x| x * taus.repeated_along(-1, x));
    c - v.matmul(weights.solved(true, overlaps.as_triangle(is_adjoint, true)))
}

pub(super) fn application(cx: &mut Forward, left_side: bool, adjoint: bool) -> Result<Tangents> {
    cx.through(|b, x| {
        Ok(formula(b, [x[0], x[1], x[2]], |[packed, taus, c]| match left_side {
            true => reflected(packed, taus, adjoint, c),
            false => reflected(packed, taus, !adjoint, c.adjoint()).adjoint(),
        })
        .into())
    })
}

/// Differentiates the product of the reflectors, Q. Where a column is triangular already, the reflectors are
/// discontinuous but Q is not. So Q's tangent comes from the factored matrix, if the same body factors it.
pub(super) fn product(cx: &mut Forward) -> Result<Tangents> {
    let Some((results, t)) = factored(cx) else {
        return cx.through(|b, x| {
            Ok(formula(b, [x[0], x[1]], |[v, taus]| reflected(v, taus, false, v.is_row(Eq).like(v))).into())
        });
    };
    let values = [cx.result(), results[0], ordered(cx.b, &results, t), cx.x[0], cx.x[1]];
    let [dq, packed] = formulas(cx.b, values, |[q, r, t, packed, taus]| {
        [thin(q.part(-1, 0..taus.extent(-1)), r, t)[0].resized(q.extent(-2), q.extent(-1)), packed]
    });
    let (columns, count) = (cx.b.shape(packed).last().copied(), cx.b.shape(cx.x[1]).last().copied());
    if columns == count {
        return tangent(dq);
    }
    // The columns that complete the basis depend on the reflectors, and not on the factored matrix alone.
    let others = cx.through(|b, x| {
        Ok(formula(b, [x[0], x[1]], |[v, taus]| {
            let (count, identity) = (taus.extent(-1), v.is_row(Eq).like(v));
            reflected(v, taus, false, identity.part(-1, count..v.extent(-1))).padded(-1, count as i64, 0)
        })
        .into())
    })?;
    tangent(others[0].map_or(dq, |others| cx.b.binary(BinaryOp::Add, dq, others)))
}

/// If the operands are the reflectors and taus of a QR, returns its results and the tangent of the factored matrix.
fn factored(cx: &Forward) -> Option<(Values, Value)> {
    let (source, [reflectors, taus]) = (cx.source, [0, 1].map(|it| cx.inst.operands[it]));
    let qr =
        source.definition(taus).filter(|it| matches!(it.op, Op::Linalg(Routine::Qr | Routine::PivotedQr)))?;
    let keeps_reflectors = |inst: &Inst| match &inst.op {
        Op::Slice { starts, strides, .. } => {
            starts.iter().all(|&it| it == 0) && strides.iter().all(|&it| it == 1)
        }
        Op::Pad(axes) => axes.iter().all(|axis| axis.low == 0 && axis.interior == 0),
        _ => false,
    };
    let whole = source
        .definition(reflectors)
        .filter(|it| keeps_reflectors(it))
        .map_or(reflectors, |it| it.operands[0]);
    let rows = |value: Value| source.shape(value).split_last().map(|it| it.1);
    let results = qr.results.iter().map(|&result| cx.primal(result)).collect();
    (whole == qr.results[0] && rows(whole) == rows(reflectors))
        .then_some((results, cx.earlier(qr.operands[0])?[1]))
}
