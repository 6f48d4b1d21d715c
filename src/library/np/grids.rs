//! Evenly spaced numbers, and grids of coordinates and of indices.

use super::{along, length, lift_list};
use crate::arguments::Shape;
use crate::common::*;
use crate::extend::lift;
use crate::extend::{align, inexact};
use crate::{Array, Operand, lax, where_};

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
        let [start, stop] = align("linspace", ends, inexact)?.map(|end| end.astype(end.dtype()));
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

/// The indices along each axis of row-major positions in `shape`. A negative position counts from the end, and one that is
/// out of range is clamped.
#[track_caller]
pub fn unravel_index(positions: &Array, shape: impl Shape) -> Vec<Array> {
    lift_list(shape.list().len(), || {
        let (ty, shape) = (positions.ty()?, shape.extents()?);
        require!(ty.dtype.is_integer(), type_error!("positions must be integers, unlike {ty}"));
        let len = tracelo_runtime::tensor::addressable(TensorType::new(DType::U8, &shape))?.len();
        require!(len > 0 || ty.len() == 0, invalid!("the shape {shape:?} has no positions"));
        let wide = positions.astype(DType::I64);
        let (flat, mut stride) = (where_(wide.lt(0), &wide + len, &wide).clip(0, len.max(1) - 1), len.max(1));
        let index = |&extent: &usize| {
            stride /= extent.max(1);
            lax::rem(lax::div(&flat, stride), extent).astype(ty.dtype)
        };
        Ok(shape.iter().map(index).collect())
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
