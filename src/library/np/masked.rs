//! Reductions that leave some elements out: NumPy's `where=` and `nan*`.

use crate::library::common::*;

/// An array of which reductions see only some elements: see [`masked`].
#[derive(Clone, Debug)]
pub struct Masked {
    values: Array,
    mask: Array,
}

/// NumPy's `where=`: `np::masked(&x, x.gt(0)).mean(-1)`. The mask is broadcast.
#[track_caller]
pub fn masked(x: &Array, mask: impl Operand) -> Masked {
    let mask = lift(|| Ok(mask.into_array().astype(DType::Bool).broadcast_to(x.extents())));
    Masked { values: x.clone(), mask }
}

impl Masked {
    /// Returns the values, with `neutral` in place of those that are left out.
    fn filled(&self, neutral: impl Operand) -> Array {
        where_(&self.mask, &self.values, neutral.into_array().astype(self.values.dtype()))
    }

    /// Returns the values, with the lowest or the highest of their dtype in place of those that are left out.
    fn filled_for(&self, is_max: bool) -> Array {
        self.filled(&extend::bounds(self.values.dtype())[usize::from(!is_max)])
    }

    /// The sum.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(0.0).sum(axes)))
    }

    /// The product.
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(1.0).prod(axes)))
    }

    /// The largest of the elements and `initial`.
    #[track_caller]
    pub fn max(&self, axes: impl Axes, initial: impl Operand) -> Array {
        lift(|| Ok(self.extreme(true, axes, initial.into_array())))
    }

    /// The smallest of the elements and `initial`.
    #[track_caller]
    pub fn min(&self, axes: impl Axes, initial: impl Operand) -> Array {
        lift(|| Ok(self.extreme(false, axes, initial.into_array())))
    }

    fn extreme(&self, is_max: bool, axes: impl Axes, initial: Array) -> Array {
        let (x, initial) = (self.filled_for(is_max), initial.astype(self.values.dtype()));
        match is_max {
            _ if x.is_empty() => initial.broadcast_to(x.sum(axes).extents()),
            true => x.max(axes).maximum(initial),
            false => x.min(axes).minimum(initial),
        }
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(1.0).all(axes)))
    }

    /// Whether some element is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Array {
        lift(|| Ok(self.filled(0.0).any(axes)))
    }

    /// The mean, which is NaN if there is no element.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Array {
        lift_wide(&self.values, |x| self.quotient(x, axes, 0))
    }

    /// The sum of the squared deviations, divided by `ddof` less than their number.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, ddof: usize) -> Array {
        lift_wide(&self.values, |x| {
            let mean = self.quotient(x, KeepDims(&extend::axes(&axes, x.ndim())?[..]), 0)?;
            let centred = where_(&self.mask, x - mean, 0);
            self.quotient(&(&centred * centred.conj()).real(), axes, ddof)
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes, ddof: usize) -> Array {
        lift_wide(&self.values, |x| Ok(masked(x, &self.mask).var(axes, ddof).sqrt()))
    }

    fn quotient(&self, x: &Array, axes: impl Axes, ddof: usize) -> Result<Array> {
        let count = self.mask.sum(&extend::axes(&axes, x.ndim())?[..]) - ddof;
        let sum = where_(&self.mask, x, 0).sum(axes);
        let count = count.reshape(sum.extents());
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
    lift(|| nan_if_all_are(x, &extend::axes(&axes, x.ndim())?, numbers(x).filled_for(true).max(axes)))
}

/// The smallest element that is not NaN, or NaN if there is none.
#[track_caller]
pub fn nanmin(x: &Array, axes: impl Axes) -> Array {
    lift(|| nan_if_all_are(x, &extend::axes(&axes, x.ndim())?, numbers(x).filled_for(false).min(axes)))
}

fn nan_if_all_are(x: &Array, axes: &[usize], found: Array) -> Result<Array> {
    let is_all_nan = || x.is_nan().all(axes).reshape(found.extents());
    Ok(if x.dtype().is_float() { where_(is_all_nan(), f64::NAN, &found) } else { found })
}
