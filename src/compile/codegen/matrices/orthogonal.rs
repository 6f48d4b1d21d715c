//! QR by Householder's reflectors, and eigenvalues and singular values by Jacobi's rotations. The matrices are real.

use std::ops::Range;

use super::lanes::Matrix;
use crate::compile::codegen::formula::Term;
use tracelo_runtime::reference::special::Arithmetic as _;

/// A limit on the sweeps of Jacobi's method, which converges quadratically and needs far fewer.
const MOST_SWEEPS: i64 = 40;

/// Returns the power of two at or below a nonnegative `x`, but no less than the smallest normal number.
fn unit(x: Term) -> Term {
    let exponent = x.constant(f64::INFINITY).bits();
    let power = (x.bits() & exponent).bitcast(x);
    power.at_least(if x.is_single() { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE })
}

fn largest<'a>(a: Matrix<'a>, rows: Range<Term<'a>>, column: Term<'a>, start: Term<'a>) -> Term<'a> {
    a.problems.fold(rows, &[start], |row, most| vec![a.real(row, column).abs().at_least(most[0])])[0]
}

/// Multiplies some columns of `c` by the reflector in a column of `v`.
fn reflect<'a>(v: Matrix<'a>, own: Term<'a>, tau: Term<'a>, c: Matrix<'a>, columns: Range<Term<'a>>) {
    let (problems, below) = (v.problems, own + 1..own.formula.int(v.rows));
    problems.each(columns, |column| {
        let sum = |row, sum: &[Term<'a>]| vec![sum[0].plus(v.real(row, own), c.real(row, column))];
        let weight = -tau * problems.fold(below.clone(), &[c.real(own, column)], sum)[0];
        c.set(own, column, c.real(own, column) + weight);
        problems.each(below.clone(), |row| {
            c.set(row, column, c.real(row, column).plus(weight, v.real(row, own)))
        });
    });
}

/// Factors `a` in place, and returns the taus.
pub(super) fn qr(a: Matrix) -> Matrix {
    let (problems, taus) = (a.problems, a.problems.result(1));
    problems.each(problems.up_to(taus.rows), |own| {
        let (below, first) = (own + 1..own.formula.int(a.rows), a.real(own, own));
        let tail = largest(a, below.clone(), own, a.zero());
        let (is_idle, unit) = (tail.equals(0.0), unit(tail.at_least(first.abs())));
        let (alpha, scaled) = (first / unit, |row| a.real(row, own) * (1.0 / unit));
        let squares = problems
            .fold(below.clone(), &[alpha * alpha], |row, sum| vec![sum[0].plus(scaled(row), scaled(row))]);
        let beta = -squares[0].sqrt().copysign(alpha);
        let (tau, factor) =
            (((beta - alpha) / beta).unless(is_idle, 0.0), (1.0 / (alpha - beta)).unless(is_idle, 0.0));
        problems.each(below, |row| a.set(row, own, scaled(row) * factor));
        a.set(own, own, (beta * unit).unless(is_idle, first));
        taus.put(own, tau);
        reflect(a, own, tau, a, own + 1..own.formula.int(a.columns));
    });
    taus
}

fn identity(q: Matrix) -> Matrix {
    let problems = q.problems;
    problems.each(problems.up_to(q.rows), |row| {
        problems.each(problems.up_to(q.columns), |at| q.set(row, at, q.zero()))
    });
    problems.each(problems.up_to(q.rows.min(q.columns)), |own| q.set(own, own, q.zero().constant(1.0)));
    q
}

pub(super) fn product<'a>(v: Matrix<'a>, taus: Matrix<'a>) -> Matrix<'a> {
    let (problems, q) = (v.problems, identity(v.problems.result(0)));
    problems.each(problems.up_to(taus.rows), |step| {
        let (own, Range { start, end }) = (step * -1 + (taus.rows as i64 - 1), problems.up_to(q.columns));
        reflect(v, own, taus.real(own, start), q, own..end);
    });
    q
}

/// Diagonalizes the symmetric matrix in `a`'s lower triangle. Returns the vectors, the values and `info`.
pub(super) fn eigh(a: Matrix) -> [Matrix; 3] {
    let (problems, [values, info]) = (a.problems, [1, 2].map(|output| a.problems.result(output)));
    let (vectors, first) = (identity(problems.result(0)), problems.formula.int(0));
    problems
        .each(problems.up_to(a.rows), |row| problems.each(first..row, |at| a.set(at, row, a.real(row, at))));
    let unit = diagonalize(a, None, vectors.transposed(), info);
    problems.each(problems.up_to(a.rows), |own| values.put(own, a.real(own, own) * unit));
    sort(values, false, &[vectors.transposed()]);
    [vectors, values, info]
}

/// Decomposes a square matrix. Returns the singular values, both sets of vectors, and `info`.
pub(super) fn svd(a: Matrix) -> [Matrix; 4] {
    let (problems, [values, u, vh, info]) =
        (a.problems, [1, 2, 3, 4].map(|output| a.problems.result(output)));
    let left = identity(u).transposed();
    let unit = diagonalize(a, Some(left), identity(vh), info);
    problems.each(problems.up_to(a.rows), |own| {
        let value = a.real(own, own);
        values.put(own, value.abs() * unit);
        problems.each(problems.up_to(vh.columns), |at| {
            vh.set(own, at, vh.real(own, at).unless(value.lt(0.0), -vh.real(own, at)))
        });
    });
    sort(values, true, &[left, vh]);
    [values, u, vh, info]
}

/// Sorts the values, and permutes the rows of each basis along with them.
fn sort<'a>(values: Matrix<'a>, is_descending: bool, bases: &[Matrix<'a>]) {
    let (problems, Range { start, end }) = (values.problems, values.problems.up_to(values.rows));
    problems.each(start..end, |own| {
        problems.each(own + 1..end, |other| {
            let [x, y] = [own, other].map(|row| values.real(row, start));
            let is_swapped = if is_descending { y.gt(x) } else { y.lt(x) };
            problems.if_any(is_swapped, || {
                bases.iter().chain([&values]).for_each(|it| it.swap_rows(is_swapped, [own, other]))
            });
        });
    });
}

fn rotate<'a>(a: Matrix<'a>, [p, q]: [Term<'a>; 2], [cos, sin]: [Term<'a>; 2]) {
    a.problems.each(a.problems.up_to(a.columns), |at| {
        let (x, y) = (a.real(p, at), a.real(q, at));
        a.set(p, at, (cos * x).plus(-sin, y));
        a.set(q, at, (cos * y).plus(sin, x));
    });
}

/// Rotates `a` and the rows of the bases until `a` is diagonal. If there is no `left` basis, `a` must be symmetric. A
/// lane that has converged is left exactly as it is, so its results do not depend on its neighbours. Returns the scale
/// by which `a` was divided.
fn diagonalize<'a>(a: Matrix<'a>, left: Option<Matrix<'a>>, right: Matrix<'a>, info: Matrix<'a>) -> Term<'a> {
    let (problems, zero, Range { start, end }) = (a.problems, a.zero(), a.problems.up_to(a.rows));
    let unit =
        unit(problems.fold(start..end, &[zero], |at, most| vec![largest(a, start..end, at, most[0])])[0]);
    let poison = problems.fold(start..end, &[zero], |row, poison| {
        problems.fold(start..end, poison, |at, poison| {
            a.set(row, at, a.real(row, at) * (1.0 / unit));
            vec![poison[0].plus(a.real(row, at), zero)]
        })
    });
    info.put(start, info.zero().unless(!poison[0].equals(0.0), 1));
    let precision = if zero.is_single() { f32::EPSILON.into() } else { f64::EPSILON };
    problems.formula.repeat(&[start], |sweeps| {
        let has_moved = problems.fold(start..end, &[zero.lt(0.0)], |p, has_moved| {
            problems.fold(p + 1..end, has_moved, |q, has_moved| {
                let [w, x, y, z] = [(p, p), (p, q), (q, p), (q, q)].map(|(row, at)| a.real(row, at));
                let negligible = w.abs().at_most(z.abs()).at_least(precision) * (precision / 2.0);
                let moves = x.abs().at_least(y.abs()).gt(negligible) & poison[0].equals(0.0);
                problems.if_any(moves, || {
                    let ([for_rows, for_columns], diagonal) = rotations([w, x, y, z], left.is_some());
                    let [for_rows, for_columns] = [for_rows, for_columns]
                        .map(|[cos, sin]| [cos.unless(!moves, 1.0), sin.unless(!moves, 0.0)]);
                    [a].into_iter().chain(left).for_each(|it| rotate(it, [p, q], for_rows));
                    [a.transposed(), right].into_iter().for_each(|it| rotate(it, [p, q], for_columns));
                    for (row, at, old, new) in
                        [(p, p, w, diagonal[0]), (p, q, x, zero), (q, p, y, zero), (q, q, z, diagonal[1])]
                    {
                        a.set(row, at, old.unless(moves, new));
                    }
                });
                vec![has_moved[0] | moves]
            })
        });
        (has_moved[0] & sweeps[0].lt(MOST_SWEEPS), vec![sweeps[0] + 1])
    });
    unit
}

/// Returns the rotations of the rows and of the columns that make a 2 by 2 block diagonal, and that diagonal.
fn rotations([mut w, mut x, y, mut z]: [Term; 4], is_general: bool) -> ([[Term; 2]; 2], [Term; 2]) {
    // A first rotation of the rows makes the block symmetric.
    let first = is_general.then(|| {
        let (trace, skew) = ((w + z).unless(x.equals(y), 1.0), x - y);
        let size = 1.0 / (trace.abs() + skew.abs());
        let (trace, skew) = (trace * size, skew * size);
        let length = (trace * trace).plus(skew, skew).sqrt();
        let (cos, sin) = (trace / length, skew / length);
        (w, x, z) = ((cos * w).plus(-sin, y), (cos * x).plus(-sin, z), (cos * z).plus(sin, x));
        [cos, sin]
    });
    let half = (z - w) * 0.5;
    let reach = half + (half * half).plus(x, x).sqrt().copysign(half);
    let tan = (x / reach).unless(reach.equals(0.0), 0.0);
    let cos = 1.0 / tan.constant(1.0).plus(tan, tan).sqrt();
    let sin = tan * cos;
    let both = first.map_or([cos, sin], |[c, s]| [(c * cos).plus(-s, sin), (s * cos).plus(c, sin)]);
    ([both, [cos, sin]], [w.plus(-tan, x), z.plus(tan, x)])
}
