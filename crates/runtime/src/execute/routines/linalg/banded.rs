//! Tridiagonal systems, by elimination with partial pivoting.

use super::scalar::{Real, Scalar, add_scaled, divide, largest, size};

/// `lower[0]` and the last of `upper` are not read. `x` has a row for each equation, and starts as the right-hand sides.
/// Fails with the position of the first pivot that is zero, counted from 1, unless such a pivot `is_perturbed`.
#[inline(always)]
pub(super) fn solve<T: Scalar>(
    [lower, diagonal, upper]: [&mut [T]; 3],
    x: &mut [T],
    is_perturbed: bool,
) -> Result<(), usize> {
    let (order, width) = (diagonal.len(), x.len() / diagonal.len());
    upper[order - 1] = T::ZERO;
    // Swapping rows fills a second diagonal above the first, which takes the place of the lower one.
    for (row, next) in (0..order).zip(1..order) {
        let (own, later) = x[row * width..][..2 * width].split_at_mut(width);
        let mut rows = [[diagonal[row], upper[row], T::ZERO], [lower[next], diagonal[next], upper[next]]];
        if rows[1][0].size() > rows[0][0].size() {
            rows.swap(0, 1);
            own.swap_with_slice(later);
        }
        let [pivot, other] = rows;
        let factor = if other[0] == T::ZERO { T::ZERO } else { pivot[0].divider()(other[0]) };
        [diagonal[row], upper[row], lower[row]] = pivot;
        (diagonal[next], upper[next]) = (other[1] - factor * pivot[1], other[2] - factor * pivot[2]);
        add_scaled(later, -factor, own);
    }
    let nudge = match diagonal.iter().position(|&pivot| pivot == T::ZERO) {
        _ if is_perturbed => [&lower[..order - 1], diagonal, upper]
            .map(|it| largest(it).into())
            .into_iter()
            .fold(0.0, f64::max),
        Some(row) => return Err(row + 1),
        None => 0.0,
    };
    for row in (0..order).rev() {
        let (own, later) = x[row * width..].split_at_mut(width);
        for (factor, solved) in [upper[row], lower[row]].into_iter().zip(later.chunks(width.max(1))) {
            add_scaled(own, -factor, solved);
        }
        let (mut pivot, least) = (diagonal[row], T::Real::LEAST_NORMAL);
        let mut step = (T::Real::EPSILON * nudge).max(least).copysign(pivot.wide().re);
        while is_perturbed && size(pivot) <= largest(own).into() * least && step.is_finite() {
            (pivot, step) = (pivot + T::of(step), 2.0 * step);
        }
        divide(own, pivot);
    }
    Ok(())
}
