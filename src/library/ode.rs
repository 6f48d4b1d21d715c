//! Ordinary differential equations.

use tracelo::tree::ravel;

use crate::library::common::*;
use crate::library::linalg::Iteration;

/// Dormand and Prince's stages. The last row gives the result, whose slope is the next step's first.
const STAGES: [&[f64]; 6] = [
    &[1.0 / 5.0],
    &[3.0 / 40.0, 9.0 / 40.0],
    &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0],
    &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0],
    &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0],
    &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0],
];

/// The weights that give the result of order 5 minus that of order 4.
const ERROR: [f64; 7] =
    [71.0 / 57600.0, 0.0, -71.0 / 16695.0, 71.0 / 1920.0, -17253.0 / 339200.0, 22.0 / 525.0, -1.0 / 40.0];

#[derive(Clone, Tree)]
struct Progress {
    time: Array,
    y: Array,
    slope: Array,
    /// The length of the next step to try.
    length: Array,
}

/// The solution of `dy/dt = f(y, t)` at each of `times`, from `y0` at the first. Each leaf gains a first axis.
///
/// It takes adaptive steps of Dormand and Prince's method, which end on each of the times. The defaults are JAX's
/// tolerances of 1.4·10⁻⁸, and 100,000 steps between two times; where those do not suffice, the result is NaN. It has both
/// modes of derivative, in `y0`, in `times` and in whatever `f` captures.
///
/// ```
/// # use tracelo::prelude::*;
/// let decay = ode::odeint(|y: &Array, _t| -y, &Array::from(1.0), &Array::from([0.0, 1.0]), Default::default());
/// assert!((decay.get(1).item::<f64>()? - (-1f64).exp()).abs() < 1e-7);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn odeint<T: Tree>(f: impl Fn(&T, &Array) -> T, y0: &T, times: &Array, until: Iteration) -> T {
    lift_like(y0, || {
        require!(length("the times", times)? > 0, invalid!("odeint needs the time at which it starts"));
        let y0 = y0.map_leaves(Array::to_inexact);
        let (times, (y, unravel)) = (times.to_inexact(), ravel(&y0));
        let slope = f(&y0, &times.get(0));
        extend::same_types("the slope must have the types of the state", &y0, &slope)?;
        let (rtol, atol, most) =
            (until.rtol.unwrap_or(1.4e-8), until.atol.unwrap_or(1.4e-8), until.steps_or(100_000));
        let size = |change: &Array, y: &Array| {
            let mean = (change.abs() / (atol + rtol * y.abs())).square().sum(..) / y.ravel().extent(0).max(1);
            stop_gradient(&mean).sqrt().astype(times.dtype())
        };
        let attempt = |now: Progress, end: &Array| {
            let left = end - &now.time;
            let arrives = left.abs().le(&now.length);
            let step = where_(&arrives, &left, left.sign() * &now.length);
            let change = |weights: &[f64], slopes: &[Array]| {
                let terms = weights.iter().zip(slopes).map(|(&weight, slope)| weight * slope);
                terms.reduce(|sum, term| sum + term).expect("a stage has weights")
                    * step.astype(y.dtype().real())
            };
            let (mut slopes, mut next) = (vec![now.slope.clone()], now.y.clone());
            for weights in STAGES {
                next = &now.y + change(weights, &slopes);
                slopes.push(ravel(&f(&unravel(&next), &(&now.time + &step * weights.iter().sum::<f64>()))).0);
            }
            let error = size(&change(&ERROR, &slopes), &now.y.abs().maximum(next.abs()));
            let (is_good, factor) =
                (error.le(1), where_(error.is_nan(), 0.2, (0.9 * error.pow(-0.2)).clip(0.2, 10)));
            let length = stop_gradient(&step).abs() * factor;
            Progress {
                time: where_(&is_good, where_(&arrives, end, &now.time + &step), &now.time),
                y: where_(&is_good, next, now.y),
                slope: where_(&is_good, &slopes[6], now.slope),
                // A step that was cut short says little about the next.
                length: where_(is_good & arrives, length.maximum(&now.length), length),
            }
        };
        let advance = |now: Progress, end: Array| {
            let goes_on = |(tries, now): &(Array, Progress)| {
                let can_move =
                    (&now.time + &now.length).not_equal(&now.time) & now.y.abs().is_finite().all(..);
                tries.lt(most) & now.time.not_equal(&end) & end.is_finite() & can_move
            };
            let (_, now) =
                while_loop((Array::from(0), now), goes_on, |(tries, now)| (tries + 1, attempt(now, &end)));
            // The last term is zero, and gives the derivative in a time that equals the one before it.
            let y = &now.y + &now.slope * (&end - &now.time).astype(y.dtype().real());
            let y = where_(now.time.equal(&end), y, f64::NAN);
            (Progress { y: y.clone(), time: end, ..now }, y)
        };
        let slope = ravel(&slope).0;
        let length = np::nan_to_num(&(0.01 * size(&y, &y) / size(&slope, &y)), 0.0);
        let shortest = 1e-6 * stop_gradient(&times).abs().max(..);
        let length = length.clip(shortest, stop_gradient(&(times.max(..) - times.min(..))));
        let later =
            scan(Progress { time: times.get(0), y: y.clone(), slope, length }, &times.get(1..), advance).1;
        Ok(vmap(&unravel)(&concatenate([y.expand_dims(0), later], 0)))
    })
}
