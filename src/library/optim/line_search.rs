//! The length of a step, by Wolfe's strong conditions.

use tracelo::tree::dot;

use super::{Leaves, Optimizer, scaled};
use crate::library::common::*;

/// A step must lower the value by at least this share of what the first slope predicts.
const DECREASE: f64 = 1e-4;
/// A step must flatten the slope to at most this share of the first slope.
const CURVATURE: f64 = 0.9;
const MOST_TRIALS: i32 = 30;

/// A point on the line.
#[derive(Clone, Tree)]
pub(super) struct Trial<E> {
    pub length: Array,
    pub value: Array,
    pub slope: Array,
    /// Whatever else was computed there.
    pub extra: E,
}

/// Searches from `start`, at length 0, for a step that lowers the value and flattens the slope enough. It doubles the length
/// until a minimum is bracketed, and then narrows the bracket. Failing that it gives the best step, which may be `start`.
pub(super) fn search<E: Tree + Clone>(
    start: Trial<E>,
    first: Array,
    evaluate: impl Fn(&Array) -> Trial<E>,
) -> Trial<E> {
    let roundoff = start.value.abs() * np::finfo(start.value.dtype()).map_or(0.0, |limits| 4.0 * limits.eps);
    // The minimum is between the best trial and the far end, whose length is infinite until it is known.
    let far = [first.full_like(f64::INFINITY), start.value.clone(), start.slope.clone()];
    let init = (start.clone(), far, first, Array::from(0), start.slope.lt(0));
    let goes_on = |(.., trials, is_open): &(Trial<E>, [Array; 3], Array, Array, Array)| {
        is_open & trials.lt(MOST_TRIALS)
    };
    let found = while_loop(init, goes_on, |(best, far, length, trials, _)| {
        let trial = evaluate(&length);
        let is_flat = trial.slope.abs().le(-CURVATURE * &start.slope);
        let is_lower =
            trial.value.le(&start.value + DECREASE * &length * &start.slope) & trial.value.lt(&best.value);
        // Near the minimum, rounding hides the change in the value, so a flat slope is accepted too.
        let is_better =
            (is_lower | (&is_flat & trial.value.le(&start.value + &roundoff))) & trial.slope.is_finite();
        let has_turned = (&trial.slope * (&far[0] - &best.length).sign()).ge(0);
        let ends = |it: &Trial<E>| [it.length.clone(), it.value.clone(), it.slope.clone()];
        let far = select(&is_better, &select(&has_turned, &ends(&best), &far), &ends(&trial));
        let best = select(&is_better, &trial, &best);
        let next = where_(far[0].is_finite(), between(&ends(&best), &far), 2 * length);
        (best, far, next, trials + 1, !(is_better & is_flat))
    });
    found.0
}

/// Returns `x` if the scalar `condition` holds, and otherwise `y`.
fn select<T: Tree>(condition: &Array, x: &T, y: &T) -> T {
    x.zip_map(y, |x, y| where_(condition, x, y))
}

/// The minimum of the cubic through two ends, kept away from both.
fn between([a, value_a, slope_a]: &[Array; 3], [b, value_b, slope_b]: &[Array; 3]) -> Array {
    let mixed = slope_a + slope_b - 3 * (value_a - value_b) / (a - b);
    let root = (b - a).sign() * (mixed.square() - slope_a * slope_b).sqrt();
    let share = 1 - (slope_b + &root - mixed) / (slope_b - slope_a + 2 * root);
    a + (b - a) * where_(share.is_nan(), 0.5, share.clip(0.1, 0.9))
}

/// Scales updates, which must go downhill, by a length that meets Wolfe's strong conditions; it tries 1 first. It evaluates the
/// loss, so its optimizer must step by [`Optimizer::descend`].
pub fn scale_by_line_search() -> Optimizer {
    Optimizer::at_point(
        |_| (),
        |direction, (), point| {
            let no_loss = || abandon(invalid!("a line search evaluates the loss, so step with `descend`"));
            let objective = point.objective.unwrap_or_else(no_loss);
            let trial = |length: &Array, value: Array, gradients: &Leaves| {
                let own: Leaves =
                    direction.keys().map(|name| (name.clone(), gradients[name].conj())).collect();
                let value = value.astype(value.dtype().widened());
                let [length, slope] = [length, &dot(&own, &direction)].map(|it| it.astype(value.dtype()));
                Trial { length, slope, value, extra: () }
            };
            let start = trial(&0.into(), objective.value.clone(), &objective.gradients);
            let first = start.length.ones_like();
            let found = search(start, first, |length| {
                let (value, gradients) =
                    value_and_grad(objective.function)(&moved(point.params, length, &direction));
                trial(length, value, &gradients)
            });
            (direction.map_leaves(|update| scaled(update, &found.length)), ())
        },
    )
}
