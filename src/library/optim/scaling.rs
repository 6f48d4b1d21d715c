//! Clipping, weight decay and learning rates.

use super::{Optimizer, Schedule, incremented, scaled};
use crate::library::common::*;

/// Multiplies by a constant.
pub fn scale(factor: f64) -> Optimizer {
    Optimizer::stateless(move |updates, _| updates.map_leaves(|update| update * factor))
}

/// Multiplies by minus the rate, which makes a step go downhill.
pub fn scale_by_learning_rate(rate: impl Into<Schedule>) -> Optimizer {
    let rate = rate.into();
    let init = |_: &_| Array::from(0);
    Optimizer::new(init, move |updates, count, _| {
        let factor = -rate.at(count);
        (updates.map_leaves(|update| scaled(update, &factor)), incremented(count))
    })
}

/// Gives zeros.
pub fn set_to_zero() -> Optimizer {
    Optimizer::stateless(|updates, _| updates.map_leaves(Array::zeros_like))
}

/// Limits each element's magnitude.
pub fn clip(limit: f64) -> Optimizer {
    Optimizer::stateless(move |updates, _| updates.map_leaves(|update| update.clip(-limit, limit)))
}

/// Shrinks all the leaves alike, so that their [norm](tree::norm) is at most `limit`.
pub fn clip_by_global_norm(limit: f64) -> Optimizer {
    Optimizer::stateless(move |updates, _| {
        let norm = tree::norm(&updates);
        let factor = where_(norm.le(limit), 1, limit / where_(norm.le(limit), 1, &norm));
        updates.map_leaves(|update| scaled(update, &factor))
    })
}

/// Adds `decay` times the parameters. To spare biases and norms, [mask](Optimizer::masked) it.
pub fn add_decayed_weights(decay: f64) -> Optimizer {
    Optimizer::stateless(move |updates, params| {
        updates.zip_map(params, |update, x| update + decay * x.astype(update.dtype()))
    })
}
