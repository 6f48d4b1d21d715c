//! The building blocks of neural networks: the functions of `jax.nn`, and layers as plain trees.
//!
//! A layer computes in the dtype of its input, so `f32` weights on `bf16` inputs train in mixed precision. On narrow floats,
//! sums and statistics are kept in `f32`. New weights are `f32`; [`tree::cast`](crate::tree::cast) converts them.

mod activations;
mod attention;
pub mod init;
mod layers;
pub mod loss;
mod norms;
mod self_attention;

pub use activations::*;
pub use attention::{Attention, attention, causal_mask};
pub use layers::{Convolution, Embedding, Linear, Lora};
pub use norms::{BatchNorm, GroupNorm, LayerNorm, RmsNorm, Statistics};
pub use self_attention::{GroupedQueryAttention, KeyValueCache, Rotary};

use crate::library::common::*;

/// Runs `function` on `x` minus its maximum over the axes, which keeps exponentials from overflowing.
#[track_caller]
fn on_shifted(
    x: &Array,
    axes: impl Axes,
    function: impl FnOnce(Array, KeepDims<&[usize]>) -> Array,
) -> Array {
    lift_wide(x, |x| {
        let axes = KeepDims(&extend::axes(&axes, x.ndim())?[..]);
        Ok(if x.is_empty() { x.clone() } else { function(x - stop_gradient(&x.max(axes)), axes) })
    })
}

/// Exponentials that sum to 1 over the axes.
#[track_caller]
pub fn softmax(x: &Array, axes: impl Axes) -> Array {
    on_shifted(x, axes, |shifted, axes| {
        let weights = shifted.exp();
        &weights / weights.sum(axes)
    })
}

/// The logarithm of [`softmax`].
#[track_caller]
pub fn log_softmax(x: &Array, axes: impl Axes) -> Array {
    on_shifted(x, axes, |shifted, axes| &shifted - shifted.exp().sum(axes).log())
}

/// [`softmax`] over the elements where `mask` is true. The others are 0.
#[track_caller]
pub fn softmax_where(x: &Array, mask: &Array, axes: impl Axes) -> Array {
    lift(|| Ok(where_(mask, softmax(&hidden(x, mask, &axes)?, axes), 0)))
}

/// [`log_softmax`] over the elements where `mask` is true. The others are minus infinity.
#[track_caller]
pub fn log_softmax_where(x: &Array, mask: &Array, axes: impl Axes) -> Array {
    lift(|| Ok(where_(mask, log_softmax(&hidden(x, mask, &axes)?, axes), f64::NEG_INFINITY)))
}

/// Puts minus infinity outside the mask. A line that has nothing inside gets zeros, which keep its derivative from
/// being NaN.
fn hidden(x: &Array, mask: &Array, axes: &impl Axes) -> Result<Array> {
    let has_any = mask.broadcast_to(x.extents()).any(KeepDims(&extend::axes(axes, x.ndim())?[..]));
    Ok(where_(mask, x, where_(has_any, f64::NEG_INFINITY, 0.0)))
}

/// `log(sum(exp(x)))`, without overflow.
#[track_caller]
pub fn logsumexp(x: &Array, axes: impl Axes) -> Array {
    lift_wide(x, |x| {
        if x.is_empty() {
            return Ok(x.sum(axes).log());
        }
        let peak = stop_gradient(&x.max(KeepDims(&extend::axes(&axes, x.ndim())?[..])));
        let peak = where_(peak.is_finite(), &peak, 0);
        let logarithm = (x - &peak).exp().sum(axes).log();
        Ok(peak.reshape(logarithm.check()?.extents()) + logarithm)
    })
}

/// Gives the last axis a mean of 0 and a variance of 1. Scale and shift the result as the model needs.
#[track_caller]
pub fn layer_norm(x: &Array, epsilon: f64) -> Array {
    standardize(x, -1, epsilon)
}

/// Gives the axes a mean of 0 and a variance of 1. JAX's default `epsilon` is 10⁻⁵.
#[track_caller]
pub fn standardize(x: &Array, axes: impl Axes, epsilon: f64) -> Array {
    lift_wide(x, |x| {
        let axes = KeepDims(&extend::axes(&axes, x.ndim())?[..]);
        let centred = x - x.mean(axes);
        Ok(&centred * (centred.square().mean(axes) + epsilon).rsqrt())
    })
}

/// Gives the last axis a mean square of 1.
#[track_caller]
pub fn rms_norm(x: &Array, epsilon: f64) -> Array {
    lift_wide(x, |x| Ok(x * (x.square().mean(KeepDims(-1)) + epsilon).rsqrt()))
}

/// Adds a last axis of `classes`, which is 1 at each label and 0 elsewhere.
#[track_caller]
pub fn one_hot(labels: &Array, classes: impl Into<Extent>, dtype: DType) -> Array {
    lift(|| Ok(labels.expand_dims(-1).equal(arange(..classes.into())).astype(dtype)))
}

/// The cross-entropy of each example, from logits over the last axis. `labels` are integer classes, or
/// probabilities of the logits' shape. A class out of range gives NaN.
#[track_caller]
pub fn cross_entropy(logits: &Array, labels: &Array) -> Array {
    lift(|| {
        let mut dtype = inexact(logits.dtype());
        let log_probabilities = log_softmax(&logits.astype(dtype.widened()), -1);
        let losses = match logits.extents().split_last() {
            Some((&classes, examples)) if labels.dtype().is_integer() && labels.extents() == examples => {
                let picked = log_probabilities.take_along_axis(&labels.expand_dims(-1), -1).squeeze(-1);
                where_(labels.ge(0) & labels.astype(DType::I64).lt(classes), -picked, f64::NAN)
            }
            Some(_) if labels.dtype().is_float() && labels.extents() == logits.extents() => {
                let pair = promote("cross_entropy", [logits.astype(dtype), labels.clone()], inexact);
                dtype = pair[0].dtype();
                let labels = pair[1].astype(dtype.widened());
                -(&labels * where_(labels.equal(0) & log_probabilities.is_infinite(), 0, &log_probabilities))
                    .sum(-1)
            }
            _ => {
                let (labels, logits) = (labels.type_name(), logits.type_name());
                return Err(type_error!("cross_entropy: the labels {labels} do not fit the logits {logits}"));
            }
        };
        Ok(losses.astype(dtype))
    })
}
