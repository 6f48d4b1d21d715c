//! Losses, by Optax's names. Each gives one for every element or example; take the mean yourself. The softmax cross-entropy
//! is [`nn::cross_entropy`](super::cross_entropy).

use tracelo::special::xlogy;

use super::{log_sigmoid, softplus};
use crate::library::common::*;
use crate::library::special::of_reals;

/// Applies `loss` in at least `f32`. The shapes must be equal, since broadcasting a column against a row is never meant.
fn paired(name: &str, x: &Array, y: &Array, loss: impl FnOnce(Array, Array) -> Array) -> Result<Array> {
    let misfit = || type_error!("{name}: {} and {} differ in shape", x.type_name(), y.type_name());
    require!(x.extents() == y.extents(), misfit());
    of_reals(name, [x.clone(), y.clone()], |[x, y]| Ok(loss(x, y)))
}

macro_rules! losses {
    ($($name:ident($x:ident, $y:ident $(, $setting:ident)?) $doc:literal => $loss:expr;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name($x: &Array, $y: &Array $(, $setting: f64)?) -> Array {
            lift(|| paired(stringify!($name), $x, $y, |$x, $y| $loss))
        }
    )*};
}

losses! {
    squared_error(predictions, targets) "The square of the error." => (predictions - targets).square();
    l2_loss(predictions, targets) "Half the square of the error." => (predictions - targets).square() / 2;
    huber_loss(predictions, targets, delta) "[`l2_loss`] up to an error of `delta`, and a line beyond it." => {
        let error = predictions - targets;
        where_(error.abs().le(delta), error.square() / 2, delta * (error.abs() - delta / 2.0))
    };
    log_cosh(predictions, targets) "The logarithm of the error's hyperbolic cosine." => {
        let error = predictions - targets;
        softplus(&(-2 * &error)) + error - 2f64.ln()
    };
    hinge_loss(scores, signs) "How far each score falls short of a margin of 1, for targets of -1 or 1." => {
        (1 - scores * signs).maximum(0)
    };
    sigmoid_binary_cross_entropy(logits, labels) "The cross-entropy of independent labels from 0 to 1." => {
        let term = |share: Array, logits: Array| -&share * where_(share.equal(0) & logits.is_infinite(), 0, log_sigmoid(&logits));
        term(labels.clone(), logits.clone()) + term(1 - labels, -logits)
    };
    kl_divergence(log_predictions, targets) "Kullback and Leibler's divergence over the last axis." => {
        let unseen = targets.equal(0) & log_predictions.is_infinite();
        (xlogy(&targets, &targets) - targets * where_(unseen, 0, log_predictions)).sum(-1)
    };
    cosine_similarity(predictions, targets) "The cosine of the angle between vectors along the last axis." => {
        (&predictions * &targets).sum(-1) / (predictions.square().sum(-1).sqrt() * targets.square().sum(-1).sqrt())
    };
}

/// Moves the share `alpha` of each distribution over the last axis to the uniform one.
#[track_caller]
pub fn smooth_labels(labels: &Array, alpha: f64) -> Array {
    lift(|| {
        let classes = labels.extents().pop().ok_or_else(|| type_error!("labels need an axis of classes"))?;
        Ok((1.0 - alpha) * labels + alpha / classes.known()? as f64)
    })
}
