//! First values for weights, with the names and the random streams of `jax.nn.initializers`.
//!
//! The last axis of a shape counts outputs, the one before it inputs, and any others are a kernel's window.

use crate::library::common::*;

/// Which number of connections divides the variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// The connections into each output.
    In,
    /// The connections out of each input.
    Out,
    /// The mean of the two.
    Average,
}

/// What [`variance_scaling`] draws from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Distribution {
    /// The normal distribution within two standard deviations.
    TruncatedNormal,
    /// The normal distribution.
    Normal,
    /// The uniform distribution.
    Uniform,
}

/// Weights with a mean of 0 and a variance of `scale / fan`.
#[track_caller]
pub fn variance_scaling(
    key: &Array,
    shape: impl Shape,
    dtype: DType,
    scale: f64,
    fan: Fan,
    distribution: Distribution,
) -> Array {
    /// The standard deviation of a standard normal distribution that is truncated at ±2.
    const TRUNCATED: f64 = 0.879_625_661_034_239_8;
    lift(|| {
        let shape = &extend::extents(&shape)?[..];
        let [window @ .., inputs, outputs] = shape else {
            return Err(invalid!("weights of the shape {shape:?} have no inputs and outputs"));
        };
        let count = match fan {
            Fan::In => *inputs as f64,
            Fan::Out => *outputs as f64,
            Fan::Average => (*inputs as f64 + *outputs as f64) / 2.0,
        };
        let variance =
            full((), scale / window.iter().fold(count, |count, &extent| count * extent as f64), dtype);
        Ok(match distribution {
            Distribution::TruncatedNormal => {
                random::truncated_normal(key, -2, 2, shape, dtype) * (variance.sqrt() / TRUNCATED)
            }
            Distribution::Normal => random::normal(key, shape, dtype) * variance.sqrt(),
            Distribution::Uniform => random::uniform(key, shape, -1.0..1.0, dtype) * (3 * variance).sqrt(),
        })
    })
}

macro_rules! presets {
    ($($name:ident $scale:literal $fan:ident $distribution:ident;)*) => {$(
        #[doc = concat!(
            "[`variance_scaling`] by ", $scale, ", [`Fan::", stringify!($fan), "`] and [`Distribution::", stringify!($distribution), "`]."
        )]
        #[track_caller]
        pub fn $name(key: &Array, shape: impl Shape, dtype: DType) -> Array {
            variance_scaling(key, shape, dtype, $scale, Fan::$fan, Distribution::$distribution)
        }
    )*};
}

presets! {
    lecun_normal 1.0 In TruncatedNormal;
    lecun_uniform 1.0 In Uniform;
    glorot_normal 1.0 Average TruncatedNormal;
    glorot_uniform 1.0 Average Uniform;
    he_normal 2.0 In TruncatedNormal;
    he_uniform 2.0 In Uniform;
}

/// Normal weights with this standard deviation.
#[track_caller]
pub fn normal(key: &Array, shape: impl Shape, dtype: DType, deviation: f64) -> Array {
    lift(|| Ok(random::normal(key, shape, dtype) * deviation))
}

/// [`normal`] weights that are within twice that deviation, which makes their own a little smaller.
#[track_caller]
pub fn truncated_normal(key: &Array, shape: impl Shape, dtype: DType, deviation: f64) -> Array {
    lift(|| Ok(random::truncated_normal(key, -2, 2, shape, dtype) * deviation))
}

/// Uniform weights from 0 to `scale`.
#[track_caller]
pub fn uniform(key: &Array, shape: impl Shape, dtype: DType, scale: f64) -> Array {
    lift(|| Ok(random::uniform(key, shape, 0.0..1.0, dtype) * scale))
}

/// Weights whose outputs are orthogonal and of length `scale`, or whose inputs are if those are fewer.
#[track_caller]
pub fn orthogonal(key: &Array, shape: impl Shape, dtype: DType, scale: f64) -> Array {
    lift(|| {
        let shape = &extend::extents(&shape)?[..];
        let [inputs @ .., _, outputs] = shape else {
            return Err(invalid!("weights of the shape {shape:?} have no inputs and outputs"));
        };
        let inputs =
            shape[..=inputs.len()].iter().fold(1usize, |count, &extent| count.saturating_mul(extent));
        Ok(random::orthogonal(key, [inputs, *outputs], dtype).reshape(shape) * scale)
    })
}
