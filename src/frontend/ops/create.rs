//! Constant arrays and ranges.

use crate::frontend::common::*;
use crate::frontend::lax;

/// An array filled with `value`, which is broadcast.
#[track_caller]
pub fn full(shape: impl Shape, value: impl Operand, dtype: DType) -> Array {
    lift(|| broadcast(&cast(&value.into_array(), dtype)?, &shape.extents()?))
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

/// The integers of a range, as `i32`.
#[track_caller]
pub fn arange(range: std::ops::Range<impl Int>) -> Array {
    lift(|| {
        let (start, end) = (range.start.wide(), range.end.wide());
        let fits = i32::try_from(start).is_ok() && end <= 1 << 31;
        require!(fits, invalid!("arange: {start}..{end} does not fit i32"));
        let counts = lax::iota(end.max(start) - start, 0, DType::I32);
        Ok(if start == 0 { counts } else { counts + start })
    })
}

/// `count` evenly spaced numbers from `start` to `end`, both included.
#[track_caller]
pub fn linspace(start: f64, end: f64, count: usize, dtype: DType) -> Array {
    lift(|| {
        let fraction = lax::iota(count, 0, DType::F64) / (count.max(2) - 1);
        Ok((start * (1.0 - &fraction) + end * fraction).astype(dtype))
    })
}

/// The identity matrix.
#[track_caller]
pub fn eye(size: usize, dtype: DType) -> Array {
    let iota = |axis: usize| lax::iota([size, size], axis, DType::I32);
    lift(|| Ok(iota(0).equal(iota(1)).astype(dtype)))
}

impl Array {
    /// An array of this one's shape and dtype, filled with `value`.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Array {
        lift(|| full(self.check()?.shape(), value, self.dtype()).varying_along(self.varying_axes()))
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
