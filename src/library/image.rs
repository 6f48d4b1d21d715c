//! Resampling arrays: `jax.image.resize` and `jax.scipy.ndimage.map_coordinates`.

use crate::library::common::*;
use crate::library::np::Border;

/// How samples are blended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// The nearest sample is taken, with no blending.
    Nearest,
    /// By straight lines.
    Linear,
    /// By Keys's cubic.
    Cubic,
    /// By Lanczos's window of radius 3.
    Lanczos3,
    /// By Lanczos's window of radius 5.
    Lanczos5,
}

impl Method {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest | Self::Linear => 1.0,
            Self::Cubic => 2.0,
            Self::Lanczos3 => 3.0,
            Self::Lanczos5 => 5.0,
        }
    }

    fn weight(self, distance: &Array) -> Array {
        let x = distance;
        let inside = match self {
            Self::Nearest | Self::Linear => 1 - x,
            Self::Cubic => where_(x.lt(1), (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2),
            Self::Lanczos3 | Self::Lanczos5 => np::sinc(x) * np::sinc(&(x / self.radius())),
        };
        where_(x.lt(self.radius()), inside, 0)
    }
}

/// Resamples to a shape of the same rank. With `antialias`, which is JAX's default, an axis that shrinks is blurred first.
/// All methods but `Nearest` give floats.
#[track_caller]
pub fn resize(x: &Array, shape: impl Shape, method: Method, antialias: bool) -> Array {
    lift(|| {
        let (old, shape) = (x.extents(), extend::symbolic_extents(&shape)?);
        let fits = shape.len() == x.ndim() && (!x.is_empty() || shape.contains(&0.into()));
        require!(fits, invalid!("cannot resize {} to {shape:?}", x.type_name()));
        let changed = (0..shape.len()).filter(|&axis| shape[axis] != old[axis]);
        let centres = |axis: usize| (lax::iota(shape[axis], 0, DType::F64) + 0.5) * old[axis] / shape[axis];
        if method == Method::Nearest {
            // A centre may lie just between two samples, where a consumer that divides by a reciprocal would round down.
            let nearest = |axis: usize| {
                lax::div((2 * lax::iota(shape[axis], 0, DType::I64) + 1) * old[axis], 2 * shape[axis])
            };
            return Ok(changed.fold(x.clone(), |x, axis| x.take(&nearest(axis).astype(DType::I32), axis)));
        }
        let resample = |x: Array, axis: usize| {
            let (len, count) = (old[axis].known()?, shape[axis].known()?);
            let centres = centres(axis).expand_dims(1) - 0.5;
            let stretch = if antialias { (len as f64 / count.max(1) as f64).max(1.0) } else { 1.0 };
            // Only the samples within the radius are read, so the work does not grow with the square of an extent.
            let (reach, taps) =
                (method.radius() * stretch, ((2.0 * method.radius() * stretch).ceil() as usize).min(len));
            let sources =
                ((&centres - reach).floor() + 1).clip(0, len - taps) + lax::iota(taps, 0, DType::F64);
            let weights = method.weight(&((&sources - centres).abs() / stretch));
            let weights = (&weights / weights.sum(KeepDims(1))).astype(x.dtype());
            let near = x.take(&sources.astype(DType::I32), axis);
            Ok((lax::broadcast_in_dim(&weights, near.extents(), [axis, axis + 1]) * near).sum(axis + 1))
        };
        in_wide_floats(x, |x| { changed }.try_fold(x.clone(), resample))
    })
}

/// What [`map_coordinates`] reads outside its array.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::From)]
#[non_exhaustive]
pub enum Outside {
    /// A constant.
    Constant(f64),
    /// The array's own elements.
    Border(Border),
}

/// The values of `x` between its elements, at one array of coordinates for each axis. The method is `Nearest` or `Linear`,
/// and `outside` is a number or a [`Border`]. Integers are rounded back to their dtype.
#[track_caller]
pub fn map_coordinates<'a>(
    x: &Array,
    coordinates: impl IntoIterator<Item = &'a Array>,
    method: Method,
    outside: impl Into<Outside>,
) -> Array {
    let (coordinates, outside) = (coordinates.into_iter().collect_vec(), outside.into());
    lift(|| {
        let (ty, count) = (x.type_name(), coordinates.len());
        require!(count == x.ndim(), type_error!("{count} coordinates do not fit {ty}"));
        require!(x.size() > 0, invalid!("the empty {ty} has no values"));
        let neighbours = |at: &&Array| {
            let at = at.to_inexact();
            let (below, share) = (at.floor().astype(DType::I32), &at - at.floor());
            match method {
                Method::Nearest => Ok(vec![(lax::round(&at).astype(DType::I32), None)]),
                Method::Linear => Ok(vec![(below.clone(), Some(1 - &share)), (below + 1, Some(share))]),
                _ => Err(unsupported!("map_coordinates has the methods Nearest and Linear, not {method:?}")),
            }
        };
        let term = |corner: Vec<(Array, Option<Array>)>| {
            let positions = corner.iter().zip(x.shape()).map(|((at, _), &len)| match outside {
                Outside::Constant(_) => IndexPart::from(where_(at.lt(0), len, at)),
                Outside::Border(border) => border.source(at, len).into(),
            });
            let value = match outside {
                Outside::Constant(fill) => x.at(positions.collect_vec()).get_or(fill),
                Outside::Border(_) => x.get(positions.collect_vec()),
            };
            corner.iter().flat_map(|it| &it.1).fold(value, |term, weight| term * weight)
        };
        let neighbours: Vec<_> = coordinates.iter().map(neighbours).try_collect()?;
        let terms = neighbours.into_iter().multi_cartesian_product().map(term);
        let sum = terms.reduce(|sum, term| sum + term).unwrap_or_else(|| x.clone());
        let needs_rounding = x.dtype().is_integer() && sum.dtype().is_float();
        Ok(if needs_rounding { lax::round(&sum) } else { sum }.astype(x.dtype()))
    })
}
