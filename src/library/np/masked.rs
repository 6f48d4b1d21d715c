//! Reductions that leave some elements out: NumPy's `where=` and `nan*`.

use crate::arguments::{Axes, KeepDims};
use crate::common::*;
use crate::extend::lift;
use crate::extend::neutral;
use crate::extend::{broadcast, cast, in_wide_floats};
use crate::ir::*;
use crate::{Array, Operand, where_};

/// An array of which reductions see only some elements: see [`masked`].
#[derive(Clone, Debug)]
pub struct Masked {
    values: Array,
    mask: Array,
}

/// NumPy's `where=`: `np::masked(&x, x.gt(0)).mean(-1)`. The mask is broadcast.
#[track_caller]
pub fn masked(x: &Array, mask: impl Operand) -> Masked {
    Masked { values: x.clone(), mask: lift(|| broadcast(&cast(&mask.into_array(), DType::Bool)?, x.shape())) }
}

impl Masked {
    fn filled(&self, op: BinaryOp) -> Result<Array> {
        Ok(where_(&self.mask, &self.values, neutral(op, self.values.dtype())?))
    }

    /// The sum.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(BinaryOp::Add)?.sum(axes)))
    }

    /// The product.
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(BinaryOp::Mul)?.prod(axes)))
    }

    /// The largest of the elements and `initial`.
    #[track_caller]
    pub fn max(&self, axes: impl Axes, initial: impl Operand) -> Array {
        lift(|| self.extreme(BinaryOp::Max, axes, initial.into_array()))
    }

    /// The smallest of the elements and `initial`.
    #[track_caller]
    pub fn min(&self, axes: impl Axes, initial: impl Operand) -> Array {
        lift(|| self.extreme(BinaryOp::Min, axes, initial.into_array()))
    }

    fn extreme(&self, op: BinaryOp, axes: impl Axes, initial: Array) -> Result<Array> {
        let (x, initial) = (self.filled(op)?, cast(&initial, self.values.dtype())?);
        Ok(match op {
            _ if x.size() == 0 => initial.broadcast_to(x.sum(axes).shape()),
            BinaryOp::Max => x.max(axes).maximum(initial),
            _ => x.min(axes).minimum(initial),
        })
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(BinaryOp::Mul)?.all(axes)))
    }

    /// Whether some element is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(BinaryOp::Add)?.any(axes)))
    }

    /// The mean, which is NaN if there is no element.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Array {
        lift(|| in_wide_floats(&self.values, |x| self.quotient(x, axes, 0)))
    }

    /// The sum of the squared deviations, divided by `ddof` less than their number.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, ddof: usize) -> Array {
        lift(|| {
            in_wide_floats(&self.values, |x| {
                let mean = self.quotient(x, KeepDims(&axes.select(x.ndim())?[..]), 0)?;
                let centred = where_(&self.mask, x - mean, 0);
                self.quotient(&(&centred * centred.conj()).real(), axes, ddof)
            })
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes, ddof: usize) -> Array {
        lift(|| in_wide_floats(&self.values, |x| Ok(masked(x, &self.mask).var(axes, ddof).sqrt())))
    }

    fn quotient(&self, x: &Array, axes: impl Axes, ddof: usize) -> Result<Array> {
        let count = self.mask.sum(&axes.select(x.ndim())?[..]) - ddof;
        let sum = where_(&self.mask, x, 0).sum(axes);
        let count = count.reshape(sum.shape());
        Ok(where_(count.gt(0), sum / count.maximum(1), f64::NAN))
    }
}

fn numbers(x: &Array) -> Masked {
    masked(x, !x.is_nan())
}

macro_rules! without_nans {
    ($($name:ident $method:ident($($ddof:ident)?) $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(x: &Array, axes: impl Axes $(, $ddof: usize)?) -> Array {
            lift(|| Ok(numbers(x).$method(axes $(, $ddof)?)))
        }
    )*};
}

without_nans! {
    nansum sum() "The sum of the elements that are not NaN.";
    nanprod prod() "The product of the elements that are not NaN.";
    nanmean mean() "The mean of the elements that are not NaN.";
    nanvar var(ddof) "The variance of the elements that are not NaN.";
    nanstd std(ddof) "The standard deviation of the elements that are not NaN.";
}

/// The largest element that is not NaN, or NaN if there is none.
#[track_caller]
pub fn nanmax(x: &Array, axes: impl Axes) -> Array {
    lift(|| nan_if_all_are(x, &axes.select(x.ndim())?, numbers(x).filled(BinaryOp::Max)?.max(axes)))
}

/// The smallest element that is not NaN, or NaN if there is none.
#[track_caller]
pub fn nanmin(x: &Array, axes: impl Axes) -> Array {
    lift(|| nan_if_all_are(x, &axes.select(x.ndim())?, numbers(x).filled(BinaryOp::Min)?.min(axes)))
}

fn nan_if_all_are(x: &Array, axes: &[usize], found: Array) -> Result<Array> {
    Ok(if x.dtype().is_float() {
        where_(x.is_nan().all(axes).reshape(found.shape()), f64::NAN, found)
    } else {
        found
    })
}
