//! Sampled functions and polynomials.

use super::{Side, searchsorted};
use crate::library::common::*;

/// What [`interp_with`] gives outside its samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Outside {
    /// The first and the last value.
    #[default]
    Nearest,
    /// These values, on the left and on the right.
    Values(f64, f64),
    /// The first and the last line, continued.
    Extrapolate,
    /// The function repeats with this period, and its samples may be in any order.
    Periodic(f64),
}

/// At `x`, the lines that join the points `(xp, fp)`, where `xp` increases.
#[track_caller]
pub fn interp(x: impl Operand, xp: &Array, fp: &Array) -> Array {
    interp_with(x, xp, fp, Outside::Nearest)
}

/// [`interp`] with NumPy's `left`, `right` or `period`.
#[track_caller]
pub fn interp_with(x: impl Operand, xp: &Array, fp: &Array, outside: Outside) -> Array {
    lift(|| {
        let count = length("`xp`", xp)?;
        let fits = count > 0 && count == length("`fp`", fp)?;
        let (values, points) = (fp.type_name(), xp.type_name());
        let misfit = || {
            type_error!("interp needs as many values as points, and at least one, not {values} and {points}")
        };
        require!(fits, misfit());
        let places = promote("interp", [x.into_array(), xp.clone()], inexact);
        let ([mut x, mut xp], mut fp) = (places, fp.to_inexact());
        if let Outside::Periodic(period) = outside {
            require!(period != 0.0, invalid!("the period must not be zero"));
            let (period, order) = (period.abs(), (&xp % period.abs()).argsort(0));
            (x, xp, fp) = (x % period, xp.get(&order) % period, fp.get(&order));
            xp = concatenate([xp.get(-1..) - period, xp.clone(), xp.get(..1) + period], 0);
            fp = concatenate([fp.get(-1..), fp.clone(), fp.get(..1)], 0);
        }
        let after = searchsorted(&xp, &x, Side::Right).clip(1, xp.size() - 1);
        let (start, value) = (xp.get(&after - 1), fp.get(&after - 1));
        let width = xp.get(&after) - &start;
        let share = where_(width.equal(0), 0, &x - start) / where_(width.equal(0), 1, &width);
        let line = &value + share * (fp.get(&after) - &value);
        let (left, right) = match outside {
            Outside::Nearest => (fp.get(0), fp.get(-1)),
            Outside::Values(left, right) => (left.into_array(), right.into_array()),
            Outside::Extrapolate | Outside::Periodic(_) => return Ok(line),
        };
        Ok(where_(x.lt(xp.get(0)), left, where_(x.gt(xp.get(-1)), right, line)))
    })
}

/// Returns the elements along an axis without the last, and without the first.
fn neighbours(x: &Array, axis: usize) -> [Array; 2] {
    [x.between(0, -1, axis), x.between(1, x.extent(axis), axis)]
}

/// The differences of neighbours along an axis, `order` times over. Those of bools say whether they differ.
#[track_caller]
pub fn diff(x: &Array, order: usize, axis: impl Int) -> Array {
    lift(|| {
        let axis = x.axis(axis)?;
        Ok((0..order.min(x.extent(axis).known().unwrap_or(order))).fold(x.clone(), |x, _| {
            let [before, after] = neighbours(&x, axis);
            if x.dtype() == DType::Bool { after.not_equal(before) } else { after - before }
        }))
    })
}

/// Returns the samples as floats, and the distances between them. `spacing` is one distance, or the samples'
/// coordinates.
fn spaced(y: &Array, spacing: Array, axis: usize) -> Result<[Array; 2]> {
    let pair = promote("the spacing", [y.clone(), spacing], inexact);
    let ([y, x], len) = (pair, y.extent(axis));
    let steps = match &x.extents()[..] {
        [] => along(&x.broadcast_to((len - 1).max(0)), axis, y.ndim()),
        shape if shape == [len] => along(&diff(&x, 1, 0), axis, y.ndim()),
        shape if shape == y.extents() => diff(&x, 1, axis),
        _ => {
            let (places, values) = (x.type_name(), y.type_name());
            return Err(type_error!("the coordinates {places} do not fit axis {axis} of {values}"));
        }
    };
    Ok([y, steps])
}

/// The slopes along an axis, by central differences inside and one-sided ones at the ends. `spacing` is the distance
/// between the samples, or their coordinates.
#[track_caller]
pub fn gradient(y: &Array, spacing: impl Operand, axis: impl Int) -> Array {
    lift(|| {
        let axis = y.axis(axis)?;
        let (len, ty) = (y.extent(axis), y.type_name());
        require!(
            len.is_at_least(2),
            invalid!("a gradient needs at least 2 samples along axis {axis} of {ty}")
        );
        let [y, steps] = spaced(y, spacing.into_array(), axis)?;
        let slopes = diff(&y, 1, axis) / &steps;
        let ([left, right], [before, after]) = (neighbours(&slopes, axis), neighbours(&steps, axis));
        let inside = (left * &after + right * &before) / (before + after);
        let [first, last] = [0.into(), len - 2].map(|at| slopes.between(at, at + 1, axis));
        Ok(concatenate([first, inside, last], axis))
    })
}

/// The integral along an axis by the trapezoidal rule. `spacing` is the distance between the samples, or their coordinates.
#[track_caller]
pub fn trapezoid(y: &Array, spacing: impl Operand, axis: impl Int) -> Array {
    lift(|| {
        let axis = y.axis(axis)?;
        let [y, steps] = spaced(y, spacing.into_array(), axis)?;
        let [before, after] = neighbours(&y, axis);
        Ok(((before + after) * steps).sum(axis) / 2)
    })
}

/// Which shifts of two vectors [`convolve`] and [`correlate`] take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// Every shift at which the vectors overlap: the default of NumPy's `convolve`.
    Full,
    /// The middle shifts, as many as the longer vector has elements.
    Same,
    /// The shifts at which one vector lies within the other: the default of NumPy's `correlate`.
    Valid,
}

/// Whether the first of two vectors is the shorter.
fn is_shorter(what: &str, x: &Array, y: &Array) -> Result<bool> {
    is_less(symbolic_length(what, x)?, symbolic_length(what, y)?)
}

/// The convolution of two vectors.
#[track_caller]
pub fn convolve(x: &Array, y: &Array, overlap: Overlap) -> Array {
    lift(|| {
        let (long, short) = if is_shorter("a convolved array", x, y)? { (y, x) } else { (x, y) };
        let last = short.size() as i64 - 1;
        require!(last >= 0, invalid!("an empty array cannot be convolved"));
        let edges = match overlap {
            Overlap::Full => (last, last),
            Overlap::Same => (last - last / 2, last / 2),
            Overlap::Valid => (0, 0),
        };
        let pair =
            promote("convolve", [long.reshape([1, -1, 1]), short.flip(0).reshape([-1, 1, 1])], inexact);
        Ok(pair[0].conv(&pair[1], &Conv::new().padding(Padding::Explicit(vec![edges]))).ravel())
    })
}

/// The sums of `x[n + k] * conj(y[n])`, for each shift `k`.
#[track_caller]
pub fn correlate(x: &Array, y: &Array, overlap: Overlap) -> Array {
    lift(|| {
        // Which middle `Same` takes depends on which vector is the longer.
        let is_swapped = is_shorter("a correlated array", x, y)?;
        Ok(if is_swapped {
            convolve(&y.conj(), &x.flip(0), overlap).flip(0)
        } else {
            convolve(x, &y.conj().flip(0), overlap)
        })
    })
}

/// The polynomial whose coefficients are the rows of `p`, highest power first, at `x`.
#[track_caller]
pub fn polyval(p: &Array, x: impl Operand) -> Array {
    lift(|| {
        let pair = promote("polyval", [p.clone(), x.into_array()], inexact);
        let [p, x] = &pair;
        let zero = zeros((p.sum(0) + x).extents(), p.dtype());
        Ok(Scan::new().unroll(16).run(zero, p, |sum, coefficient| (sum * x + coefficient, ())).0)
    })
}

/// The coefficients, highest power first, that fit `y` or each of its columns at `x` by least squares. The weights multiply
/// the residuals before they are squared.
#[track_caller]
pub fn polyfit(x: &Array, y: &Array, degree: usize, weights: Option<&Array>) -> Array {
    lift(|| {
        let fits = length("`x`", x)? > 0 && matches!(y.ndim(), 1 | 2) && y.shape()[0] == x.size();
        require!(fits, type_error!("polyfit cannot fit {} at {}", y.type_name(), x.type_name()));
        let (x, weights) = (x.to_inexact(), weights.cloned().unwrap_or_else(|| x.ones_like()));
        let powers = stack((0..=degree).rev().map(|power| x.powi(power as i32) * &weights), 1);
        let scales = linalg::norm(&powers, 0);
        let found = linalg::lstsq(&(powers / &scales), &(y * along(&weights, 0, y.ndim()))).0;
        Ok(found / along(&scales, 0, y.ndim()))
    })
}
