//! Tridiagonal systems, by elimination with partial pivoting. Each iteration touches only a few rows.

use crate::ir::Direction::{Gt, Le, Lt};
use crate::ir::*;
use crate::passes::term::{Term, repeated, repeated_while};

/// The three diagonals are columns. Returns what is left of them, the solution and `info`, or only the solution if
/// pivots near zero are `perturbed`.
pub(super) fn solve<'a>(band: [Term<'a>; 3], b: Term<'a>, perturbed: bool) -> Vec<Term<'a>> {
    let last = (b.extent(-2) - 1) as f64;
    let [far, diagonal, upper, b] = eliminate(band, b);
    let filled = far.only(far.rows().is(Lt, last));
    let largest = filled.size().with(BinaryOp::Max, diagonal.size()).with(BinaryOp::Max, upper.size());
    let nudge = (largest.max_along(-2) * b.epsilon()).with(BinaryOp::Max, b.least_normal());
    let beyond = b.filled(b.ty().dtype, [1, b.extent(-1)], 0.0);
    let [x, ..] = repeated(b.extent(-2), [b, beyond, beyond], |step, [x, next, after_next]| {
        let own = last - step;
        let rest = b.line(-2, own) - upper.line(-2, own) * next - filled.line(-2, own) * after_next;
        let pivot = diagonal.line(-2, own);
        let solved = rest / if perturbed { nudged(pivot, nudge, rest) } else { pivot };
        [x.with_lines(-2, own, solved), solved, next]
    });
    if perturbed {
        return vec![x];
    }
    let is_singular = diagonal.is_zero().max_along(-2);
    let info = diagonal.is_zero().first_along(-2).unless(!is_singular, -1.0) + 1.0;
    vec![far, diagonal, upper, x.unless(is_singular, b), info]
}

/// Makes the system upper triangular. Swapping rows fills a second diagonal above the first, which takes the place of
/// the lower one.
fn eliminate<'a>([lower, diagonal, upper]: [Term<'a>; 3], b: Term<'a>) -> [Term<'a>; 4] {
    let (last, zero) = (b.extent(-2) - 1, b.filled(b.ty().dtype, [1, 1], 0.0));
    let given = [lower, diagonal, upper.only(upper.rows().is(Lt, last as f64)), b];
    // The row that is still open is carried apart from the arrays, so that those are only written, and in place.
    let [first, second, right] = [given[1], given[2], b].map(|x| x.part(-2, 0..1));
    let start = [lower, diagonal, given[2], b, first, second, right];
    let [far, diagonal, upper, b, first, _, right] =
        repeated(last, start, |own, [far, diagonal, upper, b, first, second, right]| {
            let (open, next) = ([first, second, zero, right], given.map(|x| x.line(-2, own + 1.0)));
            let swaps = next[0].size().is(Gt, first.size());
            let [pivot, other] =
                [[open, next], [next, open]].map(|[x, y]| [0, 1, 2, 3].map(|at| x[at].unless(swaps, y[at])));
            let factor = (other[0] / pivot[0]).only(!other[0].is_zero());
            let [first, second, right] = [1, 2, 3].map(|at| other[at] - factor * pivot[at]);
            let [diagonal, upper, far, b] =
                [(diagonal, 0), (upper, 1), (far, 2), (b, 3)].map(|(x, at)| x.with_lines(-2, own, pivot[at]));
            [far, diagonal, upper, b, first, second, right]
        });
    let is_last = b.rows().equals(last as f64);
    [far, diagonal.unless(is_last, first), upper, b.unless(is_last, right)]
}

/// Moves the pivot away from zero, in steps that double from `nudge`, until dividing `row` by it cannot overflow.
fn nudged<'a>(pivot: Term<'a>, nudge: Term<'a>, row: Term<'a>) -> Term<'a> {
    let least = row.size().max_along(-1) * row.least_normal();
    let is_small =
        |[pivot, step]: [Term<'a>; 2]| pivot.modulus().is(Le, least) & step.size().is(Lt, f64::INFINITY);
    let start = [pivot, nudge.signed_like(pivot.real())];
    repeated_while(
        start,
        |_, carry| is_small(carry),
        |_, [pivot, step]| [pivot.unless(is_small([pivot, step]), pivot + step.promoted(pivot)), step * 2.0],
    )[0]
}
