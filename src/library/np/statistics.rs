//! Moments and quantiles.

use super::masked;
use crate::library::common::*;

/// The sum of the squared deviations, divided by `ddof` less than their number.
#[track_caller]
pub fn var(x: &Array, axes: impl Axes, ddof: usize) -> Array {
    lift(|| Ok(masked(x, true).var(axes, ddof)))
}

/// The square root of [`var`].
#[track_caller]
pub fn std(x: &Array, axes: impl Axes, ddof: usize) -> Array {
    lift(|| Ok(masked(x, true).std(axes, ddof)))
}

/// The weighted mean. The weights have the shape of `x`, or the extents of the axes.
#[track_caller]
pub fn average(x: &Array, axes: impl Axes, weights: &Array) -> Array {
    lift(|| {
        let selected = extend::axes(&axes, x.ndim())?;
        let mut pair = promote("average", [x.clone(), weights.clone()], inexact);
        if weights.extents() != x.extents() {
            let fits = selected.iter().map(|&axis| x.extent(axis)).eq(weights.extents());
            let (given, ty) = (weights.type_name(), x.type_name());
            require!(fits, type_error!("the weights {given} do not fit the axes {selected:?} of {ty}"));
            pair[1] = lax::broadcast_in_dim(&pair[1], x.extents(), &selected[..]);
        }
        in_wide_floats(&pair[0], |x| {
            let sum = (x * &pair[1]).sum(axes);
            Ok(&sum / pair[1].astype(x.dtype()).sum(&selected[..]).reshape(sum.extents()))
        })
    })
}

/// The covariances of the rows of `x`, whose columns are observations. NumPy's default `ddof` is 1. One row gives a scalar.
#[track_caller]
pub fn cov(x: &Array, ddof: usize) -> Array {
    lift(|| {
        require!(x.ndim() <= 2, type_error!("cov takes a vector or a matrix, not {}", x.type_name()));
        in_wide_floats(x, |x| {
            let rows = if x.ndim() == 2 { x.clone() } else { x.ravel().expand_dims(0) };
            let centred = &rows - rows.mean(KeepDims(1));
            let products = centred.matmul(&centred.t().conj()) / (rows.extent(1) - ddof).max(0);
            Ok(if products.size() == 1 { products.reshape(()) } else { products })
        })
    })
}

/// Pearson's correlations of the rows of `x`.
#[track_caller]
pub fn corrcoef(x: &Array) -> Array {
    lift_wide(x, |x| {
        let covariances = cov(x, 1);
        if covariances.ndim() == 0 {
            return Ok(&covariances / covariances.real());
        }
        let deviations = covariances.diagonal().real().sqrt();
        let found = covariances / deviations.expand_dims(1) / deviations;
        // Rounding may take a correlation past ±1, but the derivative there is still that of the quotient.
        let limited = |x: Array| where_(x.abs().gt(1), &x + stop_gradient(&(x.sign() - &x)), &x);
        let is_complex = x.dtype().is_complex();
        Ok(if is_complex { limited(found.real()).complex(limited(found.imag())) } else { limited(found) })
    })
}

/// What a quantile is when it falls between two elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Between {
    /// The point on the line that joins the two.
    #[default]
    Linear,
    /// The lower.
    Lower,
    /// The higher.
    Higher,
    /// The nearer, or the lower if they are equally near.
    Nearest,
    /// The mean of the two.
    Midpoint,
}

/// The quantiles `q`, from 0 to 1. The axes of `q` come first in the result. A line with a NaN, or with nothing, gives NaN.
#[track_caller]
pub fn quantile(x: &Array, q: impl Operand, axes: impl Axes) -> Array {
    quantile_by(x, q, axes, Between::Linear)
}

/// [`quantile`] with NumPy's `method`.
#[track_caller]
pub fn quantile_by(x: &Array, q: impl Operand, axes: impl Axes, method: Between) -> Array {
    lift(|| quantiles(x, &q.into_array(), axes, method, false))
}

/// [`quantile`] for `q` from 0 to 100.
#[track_caller]
pub fn percentile(x: &Array, q: impl Operand, axes: impl Axes) -> Array {
    lift(|| Ok(quantile(x, q.into_array().astype(DType::F64) / 100, axes)))
}

/// The middle element, or the mean of the two.
#[track_caller]
pub fn median(x: &Array, axes: impl Axes) -> Array {
    quantile_by(x, 0.5, axes, Between::Midpoint)
}

/// [`quantile`] of the elements that are not NaN.
#[track_caller]
pub fn nanquantile(x: &Array, q: impl Operand, axes: impl Axes) -> Array {
    lift(|| quantiles(x, &q.into_array(), axes, Between::Linear, true))
}

/// [`median`] of the elements that are not NaN.
#[track_caller]
pub fn nanmedian(x: &Array, axes: impl Axes) -> Array {
    lift(|| quantiles(x, &0.5.into(), axes, Between::Midpoint, true))
}

fn quantiles(x: &Array, q: &Array, axes: impl Axes, method: Between, skips_nans: bool) -> Result<Array> {
    let selected = extend::axes(&axes, x.ndim())?;
    require!(!x.dtype().is_complex(), type_error!("complex numbers have no quantiles"));
    let reduced = x.any(axes);
    let (shape, lines) = ([q.extents(), reduced.extents()].concat(), reduced.ravel().extent(0));
    if x.is_empty() {
        return Ok(full(shape, f64::NAN, inexact(x.dtype())));
    }
    let order =
        (0..x.ndim()).filter(|axis| !selected.contains(axis)).chain(selected.iter().copied()).collect_vec();
    in_wide_floats(x, |x| {
        let sorted = x
            .transpose(order)
            .reshape([lines, selected.iter().map(|&axis| x.extent(axis)).product()])
            .sort(1);
        let last = (!sorted.is_nan()).sum(KeepDims(1)).astype(DType::F64) - 1;
        let place = (q.astype(DType::F64).ravel() * &last).clip(0, last.maximum(0));
        let [low, high] =
            [place.floor(), place.ceil()].map(|at| sorted.take_along_axis(&at.astype(DType::I32), 1));
        let share = (&place - place.floor()).astype(x.dtype());
        let found = match method {
            // An infinite neighbour whose weight is zero must not turn the result into NaN.
            Between::Linear => where_(share.equal(0), &low, &low * (1 - &share) + high * &share),
            Between::Lower => low,
            Between::Higher => high,
            Between::Nearest => where_(share.le(0.5), low, high),
            Between::Midpoint => low / 2 + high / 2,
        };
        let is_unknown = place.is_nan() | (sorted.get((.., -1..)).is_nan() & !skips_nans);
        Ok(where_(is_unknown, f64::NAN, found).t().reshape(shape))
    })
}
