//! Log densities, by the names and with the parameters of `scipy.stats`. Outside its support, each is minus infinity.
//!
//! ```
//! # use tracelo::prelude::*;
//! let score = grad(|x: &Array| stats::norm::logpdf(x, 1, 2));
//! assert_eq!(score(&3f32.into()).item::<f32>()?, -0.5);
//! # Ok::<(), tracelo::Error>(())
//! ```

use std::f64::consts::{PI, TAU};

use tracelo::special::{betaln, log_ndtr, ndtr, xlog1py, xlogy};

use crate::library::common::*;
use crate::library::special::of_reals;

macro_rules! distributions {
    ($($name:ident $doc:literal { $($function:ident($($x:ident),*) $what:literal => $value:expr;)* })*) => {$(
        #[doc = $doc]
        pub mod $name {
            use super::*;
            $(
                #[doc = $what]
                #[track_caller]
                pub fn $function($($x: impl Operand),*) -> Array {
                    lift(|| of_reals(stringify!($name), [$($x.into_array()),*], |[$($x),*]| Ok($value)))
                }
            )*
        }
    )*};
}

distributions! {
    norm "The normal distribution." {
        logpdf(x, loc, scale) "The log density." => scaled(x, loc, scale, standard_normal);
        cdf(x, loc, scale) "The distribution function." => ndtr((x - loc) / scale);
        logcdf(x, loc, scale) "The logarithm of [`cdf`]." => log_ndtr((x - loc) / scale);
    }
    truncnorm "The normal distribution between `a` and `b`, which count standard deviations." {
        logpdf(x, a, b, loc, scale) "The log density." => scaled(x, loc, scale, |z| {
            // An interval in the upper tail is mirrored, since `log_ndtr` is more accurate in the lower one.
            let (low, high) = (where_(a.gt(0), -&b, &a), where_(a.gt(0), -&a, &b));
            let mass = log_ndtr(&high) + (-(log_ndtr(low) - log_ndtr(&high)).expm1()).log();
            where_(a.lt(&b), unless(z.lt(&a) | z.gt(&b), standard_normal(z) - mass), f64::NAN)
        });
    }
    uniform "The uniform distribution from `loc` to `loc + scale`." {
        logpdf(x, loc, scale) "The log density." => unless(x.lt(&loc) | x.gt(loc + &scale), -scale.log());
    }
    expon "The exponential distribution." {
        logpdf(x, loc, scale) "The log density." => scaled(x, loc, scale, |z| unless(z.lt(0), -z));
    }
    laplace "Laplace's distribution." {
        logpdf(x, loc, scale) "The log density." => scaled(x, loc, scale, |z| -z.abs() - 2f64.ln());
    }
    gamma "The gamma distribution of shape `a`." {
        logpdf(x, a, loc, scale) "The log density." => scaled(x, loc, scale, |z| {
            unless(z.lt(0), xlogy(&a - 1, where_(z.lt(0), 1, z)) - z - a.lgamma())
        });
    }
    beta "The beta distribution." {
        logpdf(x, a, b, loc, scale) "The log density." => scaled(x, loc, scale, |z| {
            let is_outside = z.lt(0) | z.gt(1);
            let z = where_(&is_outside, 0.5, z);
            let inside = unless(is_outside, xlogy(&a - 1, &z) + xlog1py(&b - 1, -z) - betaln(&a, &b));
            where_(a.le(0) | b.le(0), f64::NAN, inside)
        });
    }
    t "Student's distribution with `df` degrees of freedom." {
        logpdf(x, df, loc, scale) "The log density." => scaled(x, loc, scale, |z| {
            -betaln(&df / 2, 0.5) - df.log() / 2 - (&df + 1) / 2 * (z.square() / &df).log1p()
        });
    }
    cauchy "Cauchy's distribution." {
        logpdf(x, loc, scale) "The log density." => scaled(x, loc, scale, |z| -z.square().log1p() - PI.ln());
    }
    bernoulli "One trial of probability `p`." {
        logpmf(k, p) "The log probability." => unless(k.lt(0) | k.gt(1), xlogy(&k, &p) + xlog1py(1 - k, -p));
    }
    poisson "Poisson's distribution of mean `mu`." {
        logpmf(k, mu) "The log probability." => unless(is_no_count(&k), xlogy(&k, &mu) - (&k + 1).lgamma() - mu);
    }
    binom "The successes in `n` trials of probability `p`." {
        logpmf(k, n, p) "The log probability." => {
            let ways = -n.log1p() - betaln(&n - &k + 1, &k + 1);
            unless(is_no_count(&k) | k.gt(&n), ways + xlogy(&k, &p) + xlog1py(n - k, -p))
        };
    }
}

fn scaled(x: Array, loc: Array, scale: Array, standard: impl FnOnce(&Array) -> Array) -> Array {
    standard(&((x - loc) / &scale)) - scale.log()
}

fn standard_normal(z: &Array) -> Array {
    -(z.square() + TAU.ln()) / 2
}

fn unless(is_outside: Array, inside: Array) -> Array {
    where_(is_outside, f64::NEG_INFINITY, inside)
}

fn is_no_count(k: &Array) -> Array {
    k.lt(0) | k.gt(k.floor())
}

/// Dirichlet's distribution.
pub mod dirichlet {
    use super::*;

    /// The log density of points whose coordinates are along the first axis of `x`, as in SciPy. The last may be left out.
    #[track_caller]
    pub fn logpdf(x: &Array, alpha: &Array) -> Array {
        lift(|| {
            let classes = length("the concentrations", alpha)?;
            let (points, wanted) = (x.type_name(), alpha.type_name());
            let x = match x.extents().first() {
                Some(&given) if given == classes => x.clone(),
                Some(&given) if given + 1 == classes => concatenate([x, &(1 - x.sum(KeepDims(0)))], 0),
                _ => return Err(type_error!("the points {points} do not fit the concentrations {wanted}")),
            };
            let powers = xlogy(along(&(alpha - 1), 0, x.ndim()), &x).sum(0);
            let is_outside = x.le(0).any(0) | (x.sum(0) - 1).abs().ge(1e-6);
            Ok(unless(is_outside, powers + alpha.sum(0).lgamma() - alpha.lgamma().sum(0)))
        })
    }
}

/// The normal distribution of vectors.
pub mod multivariate_normal {
    use super::*;

    /// The log density of the vectors along the last axis of `x`.
    #[track_caller]
    pub fn logpdf(x: &Array, mean: &Array, covariance: &Array) -> Array {
        lift(|| {
            let (offsets, lower) = (x - mean, linalg::cholesky(covariance));
            let order = lower.matrix_shape()?[0];
            let fits = offsets.extents().last() == Some(&order.into());
            require!(fits, type_error!("{} does not fit {}", offsets.type_name(), lower.type_name()));
            // One matrix serves all the vectors in one solve.
            let white = if lower.ndim() == 2 && order > 0 {
                let columns = offsets.reshape((-1, order)).t();
                linalg::solve_triangular(&lower, &columns, true).t().reshape(offsets.extents())
            } else {
                linalg::solve_triangular(&lower, &offsets.expand_dims(-1), true).squeeze(-1)
            };
            Ok(standard_normal(&white).sum(-1) - lower.diagonal().log().sum(-1))
        })
    }
}
