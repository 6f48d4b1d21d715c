//! Constant arrays and ranges.

use crate::arguments::{Int, Shape};
use crate::common::*;
use crate::frontend::promote::{broadcast, cast};
use crate::frontend::trace::lift;
use crate::frontend::{Array, Operand, lax};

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
        if i32::try_from(start).is_err() || end > 1 << 31 {
            return Err(invalid!("arange: {start}..{end} does not fit i32"));
        }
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
    lift(|| {
        Ok(lax::iota([size, size], 0, DType::I32).equal(lax::iota([size, size], 1, DType::I32)).astype(dtype))
    })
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
