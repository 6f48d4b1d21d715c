//! Layers that normalize the features, which are the last axis. Their defaults are Flax's.

use tracelo::tree::StaticFloat;

use super::layers::{matching, with_bias};
use super::{layer_norm, rms_norm, standardize};
use crate::library::common::*;

/// Normalizes, scales and shifts, and rounds once at the end.
fn affine(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    normalize: impl FnOnce(&Array) -> Result<Array>,
) -> Result<Array> {
    let fits = x.extents().last().is_some_and(|features| weight.extents() == [*features]);
    require!(fits, type_error!("the norm's weight {} does not fit {}", weight.type_name(), x.type_name()));
    in_wide_floats(x, |x| Ok(with_bias(normalize(x)? * matching(weight, x), bias)))
}

/// [`layer_norm`] with a scale and a shift for each feature.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scales.
    pub weight: Array,
    /// The shifts.
    pub bias: Option<Array>,
    /// What is added to the variance.
    #[tree(static)]
    pub epsilon: StaticFloat,
}

impl LayerNorm {
    /// Makes a layer with scales of 1, shifts of 0 and an epsilon of 10⁻⁶.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::from_weights(ones(features, DType::F32), zeros(features, DType::F32), 1e-6)
    }

    /// Makes a layer with these weights.
    pub fn from_weights(weight: Array, bias: impl Into<Option<Array>>, epsilon: f64) -> Self {
        Self { weight, bias: bias.into(), epsilon: epsilon.into() }
    }

    /// The layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        lift(|| affine(x, &self.weight, self.bias.as_ref(), |x| Ok(layer_norm(x, self.epsilon.0))))
    }
}

/// [`rms_norm`] with a scale for each feature.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct RmsNorm {
    /// The scales.
    pub weight: Array,
    /// What is added to the mean square.
    #[tree(static)]
    pub epsilon: StaticFloat,
}

impl RmsNorm {
    /// Makes a layer with scales of 1 and an epsilon of 10⁻⁶.
    #[track_caller]
    pub fn new(features: usize) -> Self {
        Self::from_weights(ones(features, DType::F32), 1e-6)
    }

    /// Makes a layer with these weights.
    pub fn from_weights(weight: Array, epsilon: f64) -> Self {
        Self { weight, epsilon: epsilon.into() }
    }

    /// The layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        lift(|| affine(x, &self.weight, None, |x| Ok(rms_norm(x, self.epsilon.0))))
    }
}

/// Normalizes each group of features of each example, over all its positions. The first axis is the batch.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct GroupNorm {
    /// The scales.
    pub weight: Array,
    /// The shifts.
    pub bias: Option<Array>,
    /// The number of groups.
    #[tree(static)]
    pub groups: usize,
    /// What is added to the variance.
    #[tree(static)]
    pub epsilon: StaticFloat,
}

impl GroupNorm {
    /// Makes a layer with scales of 1, shifts of 0 and an epsilon of 10⁻⁶.
    #[track_caller]
    pub fn new(features: usize, groups: usize) -> Self {
        let LayerNorm { weight, bias, epsilon } = LayerNorm::new(features);
        Self { weight, bias, groups, epsilon }
    }

    /// The layer's result.
    #[track_caller]
    pub fn apply(&self, x: &Array) -> Array {
        let normalize = |x: &Array| {
            let (mut rest, groups) = (x.extents(), self.groups);
            let features = rest.pop().expect("it has features");
            let fits = !rest.is_empty() && groups > 0 && features % groups == 0;
            let ty = x.type_name();
            require!(fits, type_error!("{ty} is not a batch with {groups} equal groups of features"));
            let grouped = x.reshape((
                rest[0],
                rest[1..].iter().copied().product::<Extent>(),
                groups,
                features / groups,
            ));
            Ok(standardize(&grouped, [1, 3], self.epsilon.0).reshape(x.extents()))
        };
        lift(|| affine(x, &self.weight, self.bias.as_ref(), normalize))
    }
}

/// Normalizes each feature over all the other axes. Its [`Statistics`] are a tree of their own, so that no optimizer sees them.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The scales.
    pub weight: Array,
    /// The shifts.
    pub bias: Option<Array>,
    /// The share of the old statistics that a step keeps. PyTorch's momentum is 1 minus this.
    #[tree(static)]
    pub momentum: StaticFloat,
    /// What is added to the variance.
    #[tree(static)]
    pub epsilon: StaticFloat,
}

/// The running mean and variance of each feature, for a [`BatchNorm`].
#[derive(Clone, Debug, Tree)]
pub struct Statistics {
    /// The means.
    pub mean: Array,
    /// The variances.
    pub variance: Array,
}

impl BatchNorm {
    /// Makes a layer with scales of 1, shifts of 0, a momentum of 0.99 and an epsilon of 10⁻⁵, and its first
    /// statistics.
    #[track_caller]
    pub fn new(features: usize) -> (Self, Statistics) {
        let LayerNorm { weight, bias, .. } = LayerNorm::new(features);
        let statistics =
            Statistics { mean: zeros(features, DType::F32), variance: ones(features, DType::F32) };
        (Self { weight, bias, momentum: 0.99.into(), epsilon: 1e-5.into() }, statistics)
    }

    /// The result by the running statistics, for inference.
    #[track_caller]
    pub fn apply(&self, x: &Array, statistics: &Statistics) -> Array {
        let normalize = |x: &Array| {
            Ok((x - matching(&statistics.mean, x))
                * (matching(&statistics.variance, x) + self.epsilon.0).rsqrt())
        };
        lift(|| affine(x, &self.weight, self.bias.as_ref(), normalize))
    }

    /// The result by the batch's own statistics, and the next running ones.
    #[track_caller]
    pub fn train(&self, x: &Array, running: &Statistics) -> (Array, Statistics) {
        lift(|| {
            let wide = x.astype(inexact(x.dtype()).widened());
            let axes = (0..x.ndim().saturating_sub(1)).collect_vec();
            let own = Statistics { mean: wide.mean(&axes), variance: wide.var(&axes) };
            let keep = self.momentum.0;
            let next = running.zip_map(&stop_gradient(&own), |old, new| {
                (keep * old + (1.0 - keep) * new).astype(old.dtype())
            });
            Ok((self.apply(x, &own), next))
        })
    }
}
