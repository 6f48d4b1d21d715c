//! Rules for the routines of linear algebra. Each is made of products and solves, and so has derivatives of its own.

use super::*;
use crate::ir::Direction::{Eq, Ge, Gt, Le};

pub(super) fn jvp(cx: &mut Forward, routine: Routine) -> Result<Tangents> {
    let mut tangents = match routine {
        Routine::Cholesky { lower } => {
            let values = [linalg::cholesky_jvp(cx, lower)?[0].expect("it has a tangent"), cx.tangent(0)];
            tangent(formula(cx.b, values, |[own, kept]| {
                kept.unless(own.is_row(if lower { Ge } else { Le }), own)
            }))?
        }
        Routine::Lu => tangent(lu(cx)?)?,
        Routine::TriangularSolve { .. } => TriangularSolve::of(&cx.inst.op).jvp(cx)?,
        Routine::Qr | Routine::PivotedQr => householder::factorization(cx)?,
        Routine::HouseholderProduct => householder::product(cx)?,
        Routine::ApplyHouseholder { left_side, adjoint } => householder::application(cx, left_side, adjoint)?,
        Routine::Eigh { lower, vectors } => {
            let found = with_vectors(cx, Routine::Eigh { lower, vectors: true });
            let values = [found[0], found[1], cx.tangent(0)];
            let [dv, dw] = formulas(cx.b, values, |[v, w, t]| eigh(v, w, t.side(lower, 0.5)));
            [vectors.then_some(dv), Some(dw)][..].into()
        }
        Routine::Svd { full, vectors } => svd(cx, full, vectors),
        Routine::Eig { left, right } => eig(cx, left, right)?,
        Routine::TridiagonalSolve { perturbed } => banded::tridiagonal_jvp(cx, perturbed)?,
        Routine::SparseProduct => cx.bilinear()?,
        Routine::Schur { .. } | Routine::Hessenberg | Routine::Tridiagonal { .. } => {
            return Err(cx.no_rule(&format!(" {:?}", routine.spelling())));
        }
    };
    tangents.resize(cx.inst.results.len(), None);
    Ok(tangents)
}

/// Returns the results of `routine`, a form of the op that also computes vectors. If the op is that form, it is reused.
fn with_vectors(cx: &mut Forward, routine: Routine) -> Values {
    if cx.inst.op == Op::Linalg(routine) { cx.results() } else { cx.b.linalg(routine, &cx.x) }
}

/// Returns the tangent of the packed LU factors. With square factors, `L⁻¹ P dA U⁻¹` is `L⁻¹ dL` below the diagonal and
/// `dU U⁻¹` elsewhere.
fn lu(cx: &mut Forward) -> Result<Value> {
    let (results, t) = (cx.results(), cx.tangent(0));
    let rows = cx.b.pivoted_rows(results[1], cx.b.shape(t)[cx.b.shape(t).len() - 2])?;
    Ok(formula(cx.b, [results[0], rows, t], |[factors, rows, t]| unpivoted_lu(factors, t.taken(-2, rows))))
}

/// Returns the tangent of both factors, packed in one matrix, given the tangent `t` of their product.
pub(super) fn unpivoted_lu<'a>(factors: Term<'a>, t: Term<'a>) -> Term<'a> {
    let (m, n) = (t.extent(-2), t.extent(-1));
    let (k, corner) = (m.min(n), factors.resized(m.min(n), m.min(n)));
    // The last pivot of a square matrix may be zero, and nothing needs to be divided by it.
    let is_last = corner.is_row(Eq) & corner.position(-1).equals(Extent::from(m) - 1);
    let (lower, upper) = (corner.as_triangle(true, true), corner.unless(is_last, 1.0));
    let top = t.part(-2, 0..k).solved(true, lower);
    let below = top.resized(k, k).solved(false, upper.as_triangle(false, false)).triangle(Gt);
    let du = (top - below.matmul(factors.part(-2, 0..k).triangle(Le))).triangle(Le);
    let dl = factors.part(-1, 0..k).unit_lower();
    let square = dl.part(-2, 0..k).matmul(below).resized(k, n) + du;
    if m == k {
        return square;
    }
    let rest =
        (t.part(-2, k..m) - dl.part(-2, k..m).matmul(du)).solved(false, upper.as_triangle(false, false));
    square.resized(m, n) + rest.padded(-2, k as i64, 0)
}

/// `1 / (x[column] - x[row])` off the diagonal, and zeros on it.
fn inverse_gaps<'a>(x: Term<'a>, like: Term<'a>) -> Term<'a> {
    let (gaps, is_diagonal) = (x.repeated_along(-2, like) - x.repeated_along(-1, like), like.is_row(Eq));
    (1.0 / gaps.unless(is_diagonal, 1.0)).unless(is_diagonal, 0.0).like(like)
}

/// Returns the tangents of the eigenvectors and eigenvalues. The matrix's tangent is `half` plus its adjoint.
fn eigh<'a>(v: Term<'a>, w: Term<'a>, half: Term<'a>) -> [Term<'a>; 2] {
    let moved = (half + half.adjoint()).matmul(v);
    [v.matmul(inverse_gaps(w, v) * v.adjoint().matmul(moved)), (v.conj() * moved).total(-2).real()]
}

fn svd(cx: &mut Forward, full: bool, vectors: bool) -> Tangents {
    let found = with_vectors(cx, Routine::Svd { full: full && vectors, vectors: true });
    let values = [found[1], found[2], found[3], cx.tangent(0)];
    let [ds, du, dvh] = formulas(cx.b, values, |[s, all_u, all_vh, t]| {
        let (k, all_v) = (s.extent(-1), all_vh.adjoint());
        let (u, v) = (all_u.part(-1, 0..k), all_v.part(-1, 0..k));
        let (moved, moved_back) = (t.matmul(v), t.adjoint().matmul(u));
        let inner = u.adjoint().matmul(moved);
        let [by_row, by_column] = [-1, -2].map(|axis| s.like(t).repeated_along(axis, inner));
        let (sum, is_diagonal) = (by_row + by_column, inner.is_row(Eq));
        // The Hermitian part rotates both bases the same way, and the skew part rotates them in opposite ways.
        let together = (inner + inner.adjoint()) * inverse_gaps(s, inner) * 0.5;
        let apart = (inner - inner.adjoint()) / (sum * 2.0).unless(is_diagonal & sum.equals(0.0), 1.0);
        // As in JAX, any change of phase goes entirely to `u`.
        let turns = [together + apart + apart.triangle(Eq), (together - apart).unless(is_diagonal, 0.0)];
        let [du, dv] = [(all_u, moved, turns[0]), (all_v, moved_back, turns[1])].map(|(all, moved, turn)| {
            let (own, rows, columns) = (all.part(-1, 0..k), all.extent(-2), all.extent(-1));
            if rows == k {
                return own.matmul(turn);
            }
            let outward =
                (moved - own.matmul(own.adjoint().matmul(moved))) / s.like(t).repeated_along(-2, own);
            // The columns that complete the basis move only as far as is needed to stay orthogonal.
            let others = -own.matmul(outward.adjoint().matmul(all.part(-1, k..columns)));
            (own.matmul(turn) + outward).resized(rows, columns) + others.padded(-1, k as i64, 0)
        });
        [(u.conj() * moved).total(-2).real(), du, dv.adjoint()]
    });
    [cx.dx[0], Some(ds), vectors.then_some(du), vectors.then_some(dvh)][..].into()
}

fn eig(cx: &mut Forward, left: bool, right: bool) -> Result<Tangents> {
    let (found, t) = (with_vectors(cx, Routine::Eig { left, right: true }), cx.tangent(0));
    let (values, [vl, vr, _]) =
        found.split_last_chunk().map(|(values, rest)| (values, *rest)).expect("its results");
    let w = if let [re, im] = *values { cx.b.binary(BinaryOp::Complex, re, im) } else { values[0] };
    let t = cx.b.convert(t, cx.b.tensor(w).dtype);
    let [dw, dvr] = eigenvectors(cx.b, [w, vr, t])?;
    let adjoint = formulas(cx.b, [w, vl, t], |[w, vl, t]| [w.conj(), vl, t.adjoint()]);
    let dvl = left.then(|| eigenvectors(cx.b, adjoint)).transpose()?.map(|found| found[1]);
    let parts = match values {
        [_] => vec![dw],
        _ => vec![cx.b.unary(UnaryOp::Real, dw), cx.b.unary(UnaryOp::Imag, dw)],
    };
    Ok(parts.into_iter().map(Some).chain([dvl, right.then_some(dvr)]).collect())
}

/// Returns the tangents of the eigenvalues and eigenvectors. Each vector keeps its norm, and its largest element stays
/// real.
fn eigenvectors(b: &mut Builder, [w, v, t]: [Value; 3]) -> Result<[Value; 2]> {
    let factored = b.linalg(Routine::Lu, &[v]);
    let rows = b.pivoted_rows(factored[1], b.shape(w)[b.shape(w).len() - 1])?;
    Ok(formulas(b, [w, v, t, factored[0], rows], |[w, v, t, factors, rows]| {
        let moved = t.matmul(v).taken(-2, rows).solved(true, factors.as_triangle(true, true));
        let inner = moved.solved(true, factors.as_triangle(false, false));
        let (free, size) = (v.matmul(inverse_gaps(w, v) * inner), v.apply(UnaryOp::Abs));
        let is_largest = size.equals(size.greatest(-2).repeated_along(-2, v));
        let row = (-v.position(-2)).unless(!is_largest, f64::from(i32::MIN + 1));
        let is_chosen = row.equals(row.greatest(-2).repeated_along(-2, v));
        let phase = (free.only(is_chosen).total(-2) / v.only(is_chosen).total(-2)).apply(UnaryOp::Imag);
        let along = (v.conj() * free).total(-2).real().with(BinaryOp::Complex, phase);
        [inner.diagonal(), free - v * along.repeated_along(-2, v)]
    }))
}
