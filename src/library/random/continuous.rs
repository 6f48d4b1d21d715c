//! Distributions of floats. Their parameters are broadcast to the shape, and samples have derivatives in them.

use std::f64::consts::SQRT_2;

use super::{above_minus_one, normal, parameter, split, split_n, uniform, uniform_between};
use crate::library::common::*;

/// The standard normal distribution, between `lower` and `upper`.
#[track_caller]
pub fn truncated_normal(
    key: &Array,
    lower: impl Operand,
    upper: impl Operand,
    shape: impl Shape,
    dtype: DType,
) -> Array {
    lift(|| {
        let [lower, upper] = [lower.into_array(), upper.into_array()].map(|bound| bound.astype(dtype));
        let drawn = SQRT_2
            * uniform_between(key, shape, (&lower / SQRT_2).erf(), (&upper / SQRT_2).erf(), dtype).erf_inv();
        let lowest = stop_gradient(&lower).next_after(f64::INFINITY);
        Ok(drawn.clip(lowest, stop_gradient(&upper).next_after(f64::NEG_INFINITY)))
    })
}

/// The exponential distribution with a rate of 1.
#[track_caller]
pub fn exponential(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| Ok(-(-uniform(key, shape, 0.0..1.0, dtype)).log1p()))
}

/// The standard Laplace distribution.
#[track_caller]
pub fn laplace(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let drawn = uniform(key, shape, above_minus_one(dtype)?..1.0, dtype);
        Ok(drawn.sign() * (-drawn.abs()).log1p())
    })
}

/// The gamma distribution of shape `a` and scale 1.
#[track_caller]
pub fn gamma(key: &Array, a: impl Operand, shape: impl Shape, dtype: DType) -> Array {
    lift(|| gammas(key, &parameter(a, &extend::symbolic_extents(&shape)?, dtype)?, false))
}

/// The logarithm of [`gamma`], which does not underflow for a small `a`.
#[track_caller]
pub fn loggamma(key: &Array, a: impl Operand, shape: impl Shape, dtype: DType) -> Array {
    lift(|| gammas(key, &parameter(a, &extend::symbolic_extents(&shape)?, dtype)?, true))
}

fn gammas(key: &Array, a: &Array, is_logarithm: bool) -> Result<Array> {
    let tiny = np::finfo(a.dtype().widened())?.tiny;
    let draw = |(key, a): &(Array, Array)| {
        let each = vmap(|(key, a): &(Array, Array)| one_gamma(key, a, is_logarithm));
        each(&(split_n(key, a.ravel().extent(0)), a.ravel())).reshape(a.extents())
    };
    // A sample keeps its quantile as `a` changes.
    let tangent = |(_, a): &(Array, Array), drawn: &Array, (_, da): &(Array, Array)| {
        let wide = drawn.astype(DType::F64);
        let (a, x) = (a.astype(DType::F64), if is_logarithm { wide.exp() } else { wide }.maximum(tiny));
        let change = jvp(|a| special::gammainc(a, &x), &a, &a.ones_like()).1;
        let of_logarithm = -change * (&x + a.lgamma() - a * x.log()).exp();
        da * if is_logarithm { of_logarithm } else { of_logarithm * x }.astype(da.dtype())
    };
    Ok(custom_jvp(draw, tangent)(&(key.clone(), a.clone())))
}

/// Draws one sample by Marsaglia and Tsang's method. A shape below 1 is raised by 1, and its sample scaled down.
fn one_gamma(key: &Array, a: &Array, is_logarithm: bool) -> Array {
    let (dtype, is_large, [key, last_key]) = (a.dtype(), a.ge(1), split(key));
    let d = where_(&is_large, a, a + 1) - 1.0 / 3.0;
    let c = (1.0 / 3.0) / d.sqrt();
    let is_rejected = |[_, square, cube, u]: &[Array; 4]| {
        u.ge(1 - 0.0331 * square.square()) & u.log().ge(square * 0.5 + &d * (1 - cube + cube.log()))
    };
    let [_, _, cube, _] =
        while_loop([key, a.full_like(0), a.full_like(1), a.full_like(2)], is_rejected, |[key, ..]| {
            let [key, normal_key, uniform_key] = split(&key);
            let start = [normal_key, a.full_like(0), a.full_like(-1)];
            let draw = |[key, ..]: [Array; 3]| {
                let [key, own] = split(&key);
                let x = normal(&own, (), dtype);
                [key, x.clone(), 1 + x * &c]
            };
            let [_, x, v] = while_loop(start, |[.., v]| v.le(0), draw);
            [key, x.square(), v.square() * v, uniform(&uniform_key, (), 0.0..1.0, dtype)]
        });
    let (u, a) = (uniform(&last_key, (), 0.0..1.0, dtype), where_(a.lt(0), f64::NAN, a));
    if is_logarithm {
        d.log() + cube.log() + where_(is_large | u.equal(0), 0, (-&u).log1p() * (1 / a))
    } else {
        d * cube * where_(is_large, 1, (1 - u).pow(1 / a))
    }
}

/// The beta distribution.
#[track_caller]
pub fn beta(key: &Array, a: impl Operand, b: impl Operand, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let ([first, second], shape) = (split(key), &extend::symbolic_extents(&shape)?[..]);
        Ok((loggamma(&first, a, shape, dtype) - loggamma(&second, b, shape, dtype)).sigmoid())
    })
}

/// Dirichlet's distribution over the last axis of `alpha`, which the result has after `shape`.
#[track_caller]
pub fn dirichlet(key: &Array, alpha: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let classes =
            alpha.shape().last().ok_or_else(|| type_error!("dirichlet needs an axis of concentrations"))?;
        let shape = [&extend::extents(&shape)?[..], &[*classes]].concat();
        Ok(nn::softmax(&loggamma(key, alpha, shape, dtype), -1))
    })
}

/// Student's distribution with `df` degrees of freedom.
#[track_caller]
pub fn t(key: &Array, df: impl Operand, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let ([first, second], shape) = (split(key), &extend::symbolic_extents(&shape)?[..]);
        let half = parameter(df, shape, dtype)? / 2;
        Ok(normal(&first, shape, dtype) * (&half / gamma(&second, &half, shape, dtype)).sqrt())
    })
}

/// Normal vectors with a mean and a positive definite covariance, along a last axis after `shape`.
#[track_caller]
pub fn multivariate_normal(key: &Array, mean: &Array, covariance: &Array, shape: impl Shape) -> Array {
    lift(|| {
        let [order, _] = covariance.matrix_shape()?;
        let fits = mean.shape().last() == Some(&order);
        require!(fits, type_error!("the mean {} does not fit {}", mean.type_name(), covariance.type_name()));
        let pair = promote("multivariate_normal", [mean.clone(), covariance.clone()], inexact);
        let drawn = normal(key, [&extend::extents(&shape)?[..], &[order]].concat(), pair[0].dtype());
        let found = &pair[0] + einsum("...ij,...j->...i", [&linalg::cholesky(&pair[1]), &drawn]);
        Ok(found.broadcast_to(drawn.shape()))
    })
}

/// Matrices with orthonormal rows or columns, uniform among those. The last two extents of `shape` are theirs.
#[track_caller]
pub fn orthogonal(key: &Array, shape: impl Shape, dtype: DType) -> Array {
    lift(|| {
        let mut shape = extend::extents(&shape)?;
        let matrix = shape.last_chunk_mut::<2>().ok_or_else(|| invalid!("a matrix needs 2 extents"))?;
        let is_wide = matrix[0] < matrix[1];
        matrix.sort_by(|a, b| b.cmp(a));
        in_wide_floats(&normal(key, &shape[..], dtype), |tall| {
            let (q, r) = linalg::qr(tall);
            let columns = q * r.diagonal().sign().expand_dims(-2);
            Ok(if is_wide { columns.swapaxes(-1, -2) } else { columns })
        })
    })
}
