//! Constant arrays and ranges.

use std::ops::{Bound, RangeBounds};

use crate::frontend::common::*;
use crate::frontend::lax;

/// An array filled with `value`, which is broadcast.
#[track_caller]
pub fn full(shape: impl Shape, value: impl Operand, dtype: DType) -> Array {
    lift(|| broadcast(&cast(&value.into_array(), dtype)?, &shape.dims()?))
}

/// An array of zeros.
#[track_caller]
pub fn zeros(shape: impl Shape, dtype: DType) -> Array {
    full(shape, 0, dtype)
}

/// An array of ones.
#[track_caller]
pub fn ones(shape: impl Shape, dtype: DType) -> Array {
    full(shape, 1, dtype)
}

/// The integers of a range, as `i32`. It needs an end, which may be symbolic, as in `arange(..length)`.
#[track_caller]
pub fn arange<E: Into<Extent> + Copy>(range: impl RangeBounds<E>) -> Array {
    lift(|| {
        let start = match range.start_bound() {
            Bound::Included(&first) => first.into(),
            Bound::Excluded(&before) => before.into() + 1,
            Bound::Unbounded => 0.into(),
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.into() + 1,
            Bound::Excluded(&end) => end.into(),
            Bound::Unbounded => return Err(invalid!("arange: the range needs an end")),
        };
        let fits = (start.is_symbolic() || start.fits_i32()) && end.may_be_at_most(1i64 << 31);
        require!(fits, invalid!("arange: {start}..{end} does not fit i32"));
        let counts = lax::iota((end - start).max(0), 0, DType::I32);
        Ok(if start == 0 { counts } else { counts + start })
    })
}

/// `count` evenly spaced numbers from `start` to `end`, both included.
#[track_caller]
pub fn linspace(start: f64, end: f64, count: impl Into<Extent>, dtype: DType) -> Array {
    let count: Extent = count.into();
    lift(|| {
        let fraction = lax::iota(count, 0, DType::F64) / (count.max(2) - 1);
        Ok((start * (1.0 - &fraction) + end * fraction).astype(dtype))
    })
}

/// The identity matrix.
#[track_caller]
pub fn eye(size: impl Into<Extent>, dtype: DType) -> Array {
    let size = size.into();
    let iota = |axis: usize| lax::iota([size, size], axis, DType::I32);
    lift(|| Ok(iota(0).equal(iota(1)).astype(dtype)))
}

impl Array {
    /// An array of this one's shape and dtype, filled with `value`.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Array {
        lift(|| full(self.check()?.dims(), value, self.dtype()).varying_along(self.varying_axes()))
    }

    /// Zeros of this array's shape and dtype.
    #[track_caller]
    pub fn zeros_like(&self) -> Array {
        self.full_like(0)
    }

    /// Ones of this array's shape and dtype.
    #[track_caller]
    pub fn ones_like(&self) -> Array {
        self.full_like(1)
    }
}
