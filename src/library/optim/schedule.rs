//! Learning rates that change with the number of steps so far, by Optax's names.

use std::f64::consts::PI;
use std::sync::Arc;

use crate::library::common::*;

/// A rate for each step. A number, or a scalar array, is a constant one.
#[derive(Clone, derive_more::Debug)]
#[debug("Schedule")]
#[must_use]
pub struct Schedule(Arc<dyn Fn(&Array) -> Array + Send + Sync>);

impl Schedule {
    /// The schedule that `rate` computes from the number of steps so far, which it gets as an `f64`.
    pub fn new(rate: impl Fn(&Array) -> Array + Send + Sync + 'static) -> Self {
        Self(Arc::new(rate))
    }

    /// The rate after `steps` steps, as an `f64`.
    #[track_caller]
    pub fn at(&self, steps: impl Operand) -> Array {
        lift(|| Ok(self.0(&steps.into_array().astype(DType::F64)).astype(DType::F64)))
    }

    /// This schedule until `boundary`, and then `next` from its own beginning: Optax's `join_schedules`.
    pub fn then(self, boundary: usize, next: impl Into<Schedule>) -> Self {
        let next = next.into();
        Self::new(move |steps| where_(steps.lt(boundary), self.at(steps), next.at(steps - boundary)))
    }
}

impl From<f64> for Schedule {
    fn from(rate: f64) -> Self {
        Array::from(rate).into()
    }
}

impl From<Array> for Schedule {
    fn from(rate: Array) -> Self {
        Self::new(move |steps| rate.broadcast_to(steps.extents()))
    }
}

/// Rises from 0 to 1 over `steps` steps.
fn progress(done: &Array, steps: usize) -> Array {
    done.clip(0, steps) / steps.max(1)
}

/// From `start` to `end` in a straight line.
pub fn linear(start: f64, end: f64, steps: usize) -> Schedule {
    polynomial(start, end, 1.0, steps)
}

/// From `start` to `end` as a power of the steps that are left.
pub fn polynomial(start: f64, end: f64, power: f64, steps: usize) -> Schedule {
    Schedule::new(move |done| (start - end) * (1 - progress(done, steps)).pow(power) + end)
}

/// From `start` to `alpha * start` along half a cosine.
pub fn cosine_decay(start: f64, steps: usize, alpha: f64) -> Schedule {
    cosine(start, alpha * start, steps)
}

fn cosine(start: f64, end: f64, steps: usize) -> Schedule {
    Schedule::new(move |done| (start - end) * (1 + (PI * progress(done, steps)).cos()) / 2 + end)
}

/// From `start` to `peak` in a line, and then to `end` along half a cosine. `steps` includes the `warmup`.
pub fn warmup_cosine_decay(start: f64, peak: f64, warmup: usize, steps: usize, end: f64) -> Schedule {
    linear(start, peak, warmup).then(warmup, cosine(peak, end, steps.saturating_sub(warmup)))
}

/// Shrinks by `decay` in every `steps` steps: smoothly, or with `staircase` all at once.
pub fn exponential_decay(start: f64, steps: usize, decay: f64, staircase: bool) -> Schedule {
    Schedule::new(move |done| {
        let periods = if steps == 0 { done.zeros_like() } else { done / steps };
        start * Array::from(decay).pow(if staircase { periods.floor() } else { periods })
    })
}

/// Multiplies by each factor once its number of steps has been made.
pub fn piecewise_constant(start: f64, factors: impl IntoIterator<Item = (usize, f64)>) -> Schedule {
    let factors = factors.into_iter().collect_vec();
    Schedule::new(move |done| {
        factors.iter().fold(done.full_like(start), |rate, &(steps, factor)| {
            where_(done.ge(steps), &rate * factor, &rate)
        })
    })
}
