//! Evenly spaced numbers, and grids of coordinates and of indices.

use crate::library::common::*;

/// The numbers from `start` up to, but without, `stop`, at distances of `step`.
#[track_caller]
pub fn arange(start: impl Into<f64>, stop: impl Into<f64>, step: impl Into<f64>, dtype: DType) -> Array {
    let (start, stop, step) = (start.into(), stop.into(), step.into());
    lift(|| {
        let count = ((stop - start) / step).ceil();
        require!(count.is_finite(), invalid!("arange cannot go from {start} to {stop} in steps of {step}"));
        Ok((start + step * lax::iota(count as usize, 0, DType::F64)).astype(dtype))
    })
}

/// `count` evenly spaced arrays from `start` to `stop`, along a new first axis. With `endpoint`, the last one is `stop`.
#[track_caller]
pub fn linspace(start: impl Operand, stop: impl Operand, count: usize, endpoint: bool) -> Array {
    lift(|| {
        let ends = [start.into_array(), stop.into_array()];
        let [start, stop] = align("linspace", ends, inexact).map(|end| end.astype(end.dtype()));
        let steps = count.saturating_sub(endpoint.into()).max(1);
        let share = along(&(lax::iota(count, 0, DType::F64) / steps), 0, start.ndim() + 1);
        Ok((&start * (1 - &share) + stop * share).astype(start.dtype()))
    })
}

/// The powers of `base` whose exponents [`linspace`] gives.
#[track_caller]
pub fn logspace(start: impl Operand, stop: impl Operand, count: usize, endpoint: bool, base: f64) -> Array {
    lift(|| Ok(base.into_array().pow(linspace(start, stop, count, endpoint))))
}

/// The order of the axes of a [`meshgrid`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Indexing {
    /// The first vector runs along axis 1 and the second along axis 0, as on a plot.
    #[default]
    Xy,
    /// Each vector runs along the axis of its own number.
    Ij,
}

/// Each coordinate at every point of the grid that some vectors span: `let [x, y] = np::meshgrid([&xs, &ys], Indexing::Xy);`.
#[track_caller]
pub fn meshgrid<const N: usize>(vectors: [&Array; N], indexing: Indexing) -> [Array; N] {
    lift(|| {
        let axis =
            |number: usize| if indexing == Indexing::Xy && N > 1 && number < 2 { 1 - number } else { number };
        let shape: Vec<usize> =
            (0..N).map(|it| length("each array of a grid", vectors[axis(it)])).try_collect()?;
        Ok(std::array::from_fn(|number| lax::broadcast_in_dim(vectors[number], &shape, axis(number))))
    })
}

/// The rows and the columns of the elements on and above a diagonal of a matrix; the main one is 0.
#[track_caller]
pub fn triu_indices(rows: usize, columns: usize, diagonal: i32) -> (Array, Array) {
    indices(rows, columns, |row| row + i64::from(diagonal)..columns as i64)
}

/// The rows and the columns of the elements on and below a diagonal of a matrix; the main one is 0.
#[track_caller]
pub fn tril_indices(rows: usize, columns: usize, diagonal: i32) -> (Array, Array) {
    indices(rows, columns, |row| 0..row + i64::from(diagonal) + 1)
}

#[track_caller]
fn indices(rows: usize, columns: usize, taken: impl Fn(i64) -> std::ops::Range<i64>) -> (Array, Array) {
    lift(|| {
        let fits = i32::try_from(rows.max(1).saturating_mul(columns.max(1))).is_ok();
        require!(fits, invalid!("a matrix of {rows} by {columns} has too many indices"));
        let of_row = |row| {
            (taken(row).start.max(0)..taken(row).end.min(columns as i64))
                .map(move |at| (row as i32, at as i32))
        };
        let (rows, columns): (Vec<i32>, Vec<i32>) = (0..rows as i64).flat_map(of_row).unzip();
        Ok((rows.into(), columns.into()))
    })
}
