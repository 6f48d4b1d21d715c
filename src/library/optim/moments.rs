//! Optimizers that keep running means of the gradients.

use super::{
    Leaves, Optimizer, Schedule, add_decayed_weights, chain, incremented, scale_by_learning_rate, scaled,
    zero_moments,
};
use crate::library::common::*;

/// Gradient descent. A `momentum` of 0 keeps no state.
pub fn sgd(rate: impl Into<Schedule>, momentum: f64) -> Optimizer {
    chain((momentum != 0.0).then(|| trace(momentum, false)).into_iter().chain([scale_by_learning_rate(rate)]))
}

/// Momentum: the sum of the gradients so far, each decayed by its age. With `nesterov`, it looks one step ahead.
pub fn trace(decay: f64, nesterov: bool) -> Optimizer {
    Optimizer::new(zero_moments, move |gradients, sums, _| {
        let added = |sums: &Leaves| gradients.zip_map(sums, |gradient, sum| gradient + decay * sum);
        let sums = added(sums);
        (if nesterov { added(&sums) } else { sums.clone() }, sums)
    })
}

/// Adam with the usual decays, 0.9 and 0.999, and an epsilon of 10⁻⁸. For others, chain [`scale_by_adam`].
pub fn adam(rate: impl Into<Schedule>) -> Optimizer {
    chain([scale_by_adam(0.9, 0.999, 1e-8), scale_by_learning_rate(rate)])
}

/// [`adam`] with a weight decay that is apart from its moments. Optax's default is 10⁻⁴.
pub fn adamw(rate: impl Into<Schedule>, weight_decay: f64) -> Optimizer {
    chain([scale_by_adam(0.9, 0.999, 1e-8), add_decayed_weights(weight_decay), scale_by_learning_rate(rate)])
}

#[derive(Tree)]
struct Adam {
    count: Array,
    mu: Leaves,
    nu: Leaves,
}

/// Divides the gradients' running mean by their running root mean square.
pub fn scale_by_adam(b1: f64, b2: f64, epsilon: f64) -> Optimizer {
    adaptive(b1, b2, epsilon, false)
}

/// [`scale_by_adam`] with Nesterov's momentum.
pub fn scale_by_nadam(b1: f64, b2: f64, epsilon: f64) -> Optimizer {
    adaptive(b1, b2, epsilon, true)
}

fn adaptive(b1: f64, b2: f64, epsilon: f64, nesterov: bool) -> Optimizer {
    Optimizer::new(
        |params| Adam { count: 0.into(), mu: zero_moments(params), nu: zero_squares(params) },
        move |gradients, state, _| {
            let (count, mu) = (incremented(&state.count), averaged(&state.mu, &gradients, b1));
            let nu = averaged(&state.nu, &squares(&gradients), b2);
            let mean =
                if nesterov { looking_ahead(&mu, &gradients, b1, &count) } else { unbiased(&mu, b1, &count) };
            let updates =
                mean.zip_map(&unbiased(&nu, b2, &count), |mean, square| mean / (square.sqrt() + epsilon));
            (updates, Adam { count, mu, nu })
        },
    )
}

/// RMSProp with a decay of 0.9 and an epsilon of 10⁻⁸.
pub fn rmsprop(rate: impl Into<Schedule>) -> Optimizer {
    chain([scale_by_rms(0.9, 1e-8), scale_by_learning_rate(rate)])
}

/// Divides the gradients by their running root mean square. As in Optax, `epsilon` is under the root.
pub fn scale_by_rms(decay: f64, epsilon: f64) -> Optimizer {
    Optimizer::new(zero_squares, move |gradients, nu, _| {
        let nu = averaged(nu, &squares(&gradients), decay);
        (gradients.zip_map(&nu, |gradient, nu| gradient * (nu + epsilon).rsqrt()), nu)
    })
}

/// Lion, which steps by the sign of its momentum, with the decays 0.9 and 0.99. Optax's default weight decay is 10⁻³.
pub fn lion(rate: impl Into<Schedule>, weight_decay: f64) -> Optimizer {
    let signs = Optimizer::new(zero_moments, |gradients, mu, _| {
        (averaged(mu, &gradients, 0.9).map_leaves(Array::sign), averaged(mu, &gradients, 0.99))
    });
    chain([signs, add_decayed_weights(weight_decay), scale_by_learning_rate(rate)])
}

fn zero_squares(params: &Leaves) -> Leaves {
    zero_moments(params).map_leaves(Array::real)
}

fn squares(gradients: &Leaves) -> Leaves {
    gradients.map_leaves(|gradient| (gradient * gradient.conj()).real())
}

pub(super) fn averaged(means: &Leaves, new: &Leaves, decay: f64) -> Leaves {
    means.zip_map(new, |mean, new| (1.0 - decay) * new + decay * mean)
}

/// Makes up for the zeros with which a running mean began.
fn unbiased(means: &Leaves, decay: f64, count: &Array) -> Leaves {
    let factor = 1 / (1 - Array::from(decay).pow(count.astype(DType::F64)));
    means.map_leaves(|mean| scaled(mean, &factor))
}

pub(super) fn looking_ahead(means: &Leaves, gradients: &Leaves, decay: f64, count: &Array) -> Leaves {
    averaged(&unbiased(means, decay, &incremented(count)), &unbiased(gradients, decay, count), decay)
}
