//! The eigenvectors of a small tridiagonal matrix, by the QL algorithm with Wilkinson's shifts.

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, ViewMut};
use super::scalar::Real;

/// Above this order, halving the matrix is faster.
const LARGEST: usize = 24;
/// A matrix takes about two sweeps for each eigenvalue.
const MOST_SWEEPS: usize = 30 * LARGEST;

/// Replaces the diagonal by the eigenvalues, and `vectors` by the eigenvectors. Changes nothing and returns false if
/// the matrix is too large, or the iteration does not converge.
pub(super) fn diagonalize<R: Real>(
    cpu: Cpu,
    diagonal: &mut [f64],
    beside: &[f64],
    mut vectors: ViewMut<R>,
) -> bool {
    let (order, unit) =
        (diagonal.len(), diagonal.iter().chain(beside).fold(0.0, |unit: f64, x| unit.max(x.abs())));
    if order > LARGEST {
        return false;
    }
    let (unit, [mut d, mut e], mut z) =
        (unit.max(f64::MIN_POSITIVE).log2().floor().exp2(), [[0.0; LARGEST]; 2], [[0.0; LARGEST]; LARGEST]);
    d.iter_mut().zip(&*diagonal).chain(e.iter_mut().zip(beside)).for_each(|(to, from)| *to = from / unit);
    (0..order).for_each(|own| z[own][own] = 1.0);
    let (mut first, mut sweeps) = (0, 0);
    while first < order {
        let is_negligible = |&own: &usize| {
            e[own].abs() <= R::EPSILON / 4.0 * (d[own].abs() + d[own + 1].abs()).max(R::EPSILON)
        };
        let last = (first..order - 1).find(is_negligible).unwrap_or(order - 1);
        if last == first {
            first += 1;
        } else if sweeps < MOST_SWEEPS {
            in_vectors!(cpu, sweep(&mut d[first..=last], &mut e[first..=last], &mut z[first..=last]));
            sweeps += 1;
        } else {
            return false;
        }
    }
    diagonal.iter_mut().zip(d).for_each(|(to, value)| *to = value * unit);
    for (mut column, vector) in vectors.axis_iter_mut(COLUMNS).zip(&z) {
        column.iter_mut().zip(vector).for_each(|(to, &x)| *to = R::of(x));
    }
    true
}

/// Chases a bulge from the bottom of a block to its top.
#[inline(always)]
fn sweep(d: &mut [f64], e: &mut [f64], z: &mut [[f64; LARGEST]]) {
    let (last, half) = (d.len() - 1, (d[1] - d[0]) / 2.0);
    let shift = d[0] - e[0] * e[0] / (half + (half * half + e[0] * e[0]).sqrt().copysign(half));
    let (mut cos, mut sin, mut along, mut moved) = (1.0, 1.0, d[last] - shift, 0.0);
    for own in (0..last).rev() {
        let (bulge, kept) = (sin * e[own], cos * e[own]);
        let squares = bulge * bulge + along * along;
        let length = if squares > 1e-280 { squares.sqrt() } else { bulge.hypot(along) };
        (e[own + 1], cos, sin) =
            if length > 0.0 { (length, along / length, bulge / length) } else { (0.0, 1.0, 0.0) };
        let below = d[own + 1] - moved;
        let turned = (d[own] - below) * sin + 2.0 * cos * kept;
        (moved, along) = (sin * turned, cos * turned - kept);
        d[own + 1] = below + moved;
        let (x, y) = (z[own], z[own + 1]);
        for lane in 0..LARGEST {
            (z[own][lane], z[own + 1][lane]) = (cos * x[lane] - sin * y[lane], sin * x[lane] + cos * y[lane]);
        }
    }
    (d[0], e[0], e[last]) = (d[0] - moved, along, 0.0);
}
