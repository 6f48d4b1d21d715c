//! BFGS, with its whole matrix and with a limited memory.

use tracelo::tree::{dot, ravel};

use super::line_search::{Trial, search};
use super::{Leaves, Optimizer, chain, incremented, scale, scale_by_line_search, scaled, zero_moments};
use crate::library::common::*;
use crate::library::linalg::Iteration;

/// L-BFGS with a line search, which remembers `memory` steps; Optax's default is 10. Step it by [`Optimizer::descend`].
pub fn lbfgs(memory: usize) -> Optimizer {
    chain([scale_by_lbfgs(memory), scale(-1.0), scale_by_line_search()])
}

#[derive(Tree)]
struct History {
    count: Array,
    params: Leaves,
    gradients: Leaves,
    /// Ring buffers of the changes in the parameters, the changes in the gradients, and the reciprocals of their inner
    /// products.
    steps: Leaves,
    turns: Leaves,
    weights: Array,
}

/// Multiplies the gradients by an inverse Hessian, which it estimates from the last `memory` steps.
pub fn scale_by_lbfgs(memory: usize) -> Optimizer {
    let memory = memory.max(1);
    let init = move |params: &Leaves| {
        let zero = zero_moments(params);
        let ring = zero.map_leaves(|it| it.broadcast_to([&[memory], it.shape()].concat()));
        let weights = zeros(memory, dot(&zero, &zero).dtype());
        let (params, steps) = (zero.clone(), ring.clone());
        History { count: 0.into(), params, gradients: zero, steps, turns: ring, weights }
    };
    Optimizer::new(init, move |gradients, old, params| {
        let params = params.zip_map(&gradients, |param, gradient| param.astype(gradient.dtype()));
        let change = |new: &Leaves, last: &Leaves| {
            new.zip_map(last, |new, last| where_(old.count.gt(0), new - last, 0))
        };
        let (step, turn, newest) =
            (change(&params, &old.params), change(&gradients, &old.gradients), (&old.count - 1) % memory);
        let (product, square) = (dot(&turn, &step), dot(&turn, &turn));
        let stored = |ring: &Leaves, new| ring.zip_map(new, |ring, new| ring.at(&newest).set(new));
        let (steps, turns) = (stored(&old.steps, &step), stored(&old.turns, &turn));
        let weights = old.weights.at(&newest).set(where_(product.equal(0), 0, 1 / &product));
        let first_guess = dot(&gradients, &gradients).rsqrt().minimum(1);
        let guess = where_(old.count.gt(0), where_(square.gt(0), product / &square, 1), first_guess);

        let by_age = (arange(0..memory) + &old.count) % memory;
        let row = |ring: &Leaves, at: &Array| ring.map_leaves(|ring| ring.get(at));
        let (rest, shares) = Scan::new().reverse().run(gradients.clone(), &by_age, |rest, at| {
            let share = weights.get(&at) * dot(&row(&steps, &at), &rest);
            (moved(&rest, &-&share, &row(&turns, &at)), share)
        });
        let (updates, ()) =
            scan(rest.map_leaves(|it| scaled(it, &guess)), &(by_age, shares), |sum, (at, share)| {
                let excess = weights.get(&at) * dot(&row(&turns, &at), &sum);
                (moved(&sum, &(share - excess), &row(&steps, &at)), ())
            });
        (updates, History { count: incremented(&old.count), params, gradients, steps, turns, weights })
    })
}

/// What [`minimize`] finds.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Minimum<T> {
    /// The last point.
    pub x: T,
    /// The value there.
    pub value: Array,
    /// The gradient there.
    pub gradient: T,
    /// The number of steps.
    pub steps: Array,
    /// Whether the gradient is within the tolerance.
    pub success: Array,
}

/// A local minimum of `f`, by BFGS from `start`. It keeps a square matrix, so for many unknowns use [`lbfgs`].
///
/// It stops once no element of the gradient exceeds `atol`, or no step helps. The defaults are JAX's: 10⁻⁵, and 200 steps for
/// each unknown. To differentiate the minimum, give this to [`custom_root`](crate::lax::custom_root) as its solver.
///
/// ```
/// # use tracelo::prelude::*;
/// let found = optim::minimize(|x: &Array| (x - 2).cosh(), &Array::from(0.0), Default::default());
/// assert!(found.success.item::<bool>()? && (found.x.item::<f64>()? - 2.0).abs() < 1e-5);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn minimize<T: Tree>(f: impl Fn(&T) -> Array, start: &T, until: Iteration) -> Minimum<T> {
    let (x, gradient) = (copy(start), copy(start));
    let like = Minimum { x, value: 0.into(), gradient, steps: 0.into(), success: 0.into() };
    lift_like(&like, || {
        let (x, unravel) = ravel(&start.map_leaves(Array::to_inexact));
        require!(x.dtype().is_float(), type_error!("minimize takes real numbers, not {}", x.dtype()));
        let (evaluate, most) =
            (value_and_grad(|x: &Array| f(&unravel(x)).astype(x.dtype())), until.steps_or(200 * x.size()));
        let is_flat =
            |gradient: &Array| linalg::vector_norm(gradient, f64::INFINITY, 0).le(until.atol.unwrap_or(1e-5));
        let (value, gradient) = evaluate(&x);
        let first = (1 / linalg::norm(&gradient, 0)).minimum(1);
        let identity = eye(x.size(), x.dtype());
        let init = ([x.clone(), value, gradient, identity, first], Array::from(0), Array::from(true));
        let goes_on = |([_, _, gradient, ..], steps, has_moved): &([Array; 5], Array, Array)| {
            !is_flat(gradient) & steps.lt(most) & has_moved
        };
        let ([x, value, gradient, ..], steps, _) =
            while_loop(init, goes_on, |([x, value, gradient, inverse, first], steps, _)| {
                let direction = -inverse.matmul(&gradient);
                let trial = |length: &Array, (value, gradient): (Array, Array)| Trial {
                    length: length.clone(),
                    value,
                    slope: gradient.matmul(&direction),
                    extra: gradient,
                };
                let start = trial(&first.zeros_like(), (value, gradient.clone()));
                let found = search(start, first.clone(), |length| {
                    trial(length, evaluate(&(&x + length * &direction)))
                });
                let (step, turn) = (&found.length * &direction, &found.extra - gradient);
                let (product, image) = (turn.matmul(&step), inverse.matmul(&turn));
                let (weight, has_moved) = (where_(product.gt(0), 1 / &product, 0), found.length.gt(0));
                let change = (1 + &weight * turn.matmul(&image)) * step.outer(&step)
                    - image.outer(&step)
                    - step.outer(&image);
                let next = [x + step, found.value, found.extra, inverse + weight * change, first.ones_like()];
                (next, steps + 1, has_moved)
            });
        let success = is_flat(&stop_gradient(&gradient));
        Ok(Minimum { x: unravel(&x), value, gradient: unravel(&gradient), steps, success })
    })
}
