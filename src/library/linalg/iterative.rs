//! Solvers that only apply the matrix.

use tracelo::lax::custom_linear_solve;
use tracelo::tree::{dot, ravel};

use super::{lstsq, norm};
use crate::library::common::*;

/// When an iterative method stops. What is not set has the method's own default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Iteration {
    pub(in crate::library) rtol: Option<f64>,
    pub(in crate::library) atol: Option<f64>,
    max_steps: Option<usize>,
}

impl Iteration {
    pub(in crate::library) fn steps_or(self, default: usize) -> i32 {
        i32::try_from(self.max_steps.unwrap_or(default)).unwrap_or(i32::MAX)
    }

    /// Returns whether a linear solver for `b` goes on, given its squared residual and the number of steps so far.
    fn goes_on(self, b: &impl Tree) -> impl Fn(&Array, &Array) -> Array {
        let [rtol, atol] = [self.rtol.unwrap_or(1e-5), self.atol.unwrap_or(0.0)];
        let enough = (dot(b, b) * rtol.powi(2)).maximum(atol.powi(2));
        let most = self.steps_or(10 * b.leaves().iter().map(|it| it.size()).sum::<usize>());
        // A residual that is NaN still takes one step, so that the NaN reaches the result.
        move |squares, steps| (squares.gt(&enough) | (!squares.is_finite() & steps.equal(0))) & steps.lt(most)
    }

    /// Sets the relative tolerance.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol: Some(rtol), ..self }
    }

    /// Sets the absolute tolerance.
    #[must_use]
    pub fn atol(self, atol: f64) -> Self {
        Self { atol: Some(atol), ..self }
    }

    /// Sets the limit on steps.
    #[must_use]
    pub fn max_steps(self, steps: usize) -> Self {
        Self { max_steps: Some(steps), ..self }
    }
}

/// Solves `matvec(x) = b` by conjugate gradients, for a Hermitian positive definite `matvec`. Its derivatives are further
/// solves, in `b` and in whatever `matvec` captures.
///
/// It stops once the residual is at most `max(rtol * |b|, atol)`. The defaults are JAX's: an `rtol` of 10⁻⁵, no `atol`, and
/// ten steps for each unknown. As in JAX, running out of steps is no error.
///
/// ```
/// # use tracelo::prelude::*;
/// let diagonal = Array::from([2.0f32, 4.0]);
/// let x = linalg::cg(|x: &Array| &diagonal * x, &Array::from([2.0f32, 2.0]), Default::default());
/// assert!((x - Array::from([1.0f32, 0.5])).abs().max(..).item::<f32>()? < 1e-5);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn cg<T: Tree>(matvec: impl Fn(&T) -> T, b: &T, until: Iteration) -> T {
    let solve = |matvec: &dyn Fn(&T) -> T, b: &T| {
        let goes_on = until.goes_on(b);
        let start = (b.map_leaves(Array::zeros_like), copy(b), copy(b), dot(b, b), Array::from(0));
        let goes_on = |(.., squares, steps): &(T, T, T, Array, Array)| goes_on(squares, steps);
        while_loop(start, goes_on, |(x, residual, direction, squares, steps)| {
            let image = matvec(&direction);
            let length = &squares / dot(&direction, &image);
            let residual = moved(&residual, &-&length, &image);
            let next = dot(&residual, &residual);
            let turned = moved(&residual, &(&next / squares), &direction);
            (moved(&x, &length, &direction), residual, turned, next, steps + 1)
        })
        .0
    };
    custom_linear_solve(matvec, b, solve, solve)
}

/// Solves `matvec(x) = b` for any linear `matvec`, by GMRES, which restarts after `restart` directions. JAX's
/// default is 20. It stops, and is differentiated, as [`cg`] is; a step is one restart.
#[track_caller]
pub fn gmres<T: Tree>(matvec: impl Fn(&T) -> T, b: &T, restart: usize, until: Iteration) -> T {
    let solve = |matvec: &dyn Fn(&T) -> T, b: &T| {
        let (goes_on, (b, unravel)) = (until.goes_on(b), ravel(b));
        if b.size() == 0 {
            return unravel(&b);
        }
        let matvec = |x: &Array| ravel(&matvec(&unravel(x))).0;
        let goes_on = |(_, residual, steps): &(Array, Array, Array)| goes_on(&dot(residual, residual), steps);
        let start = (b.zeros_like(), b.clone(), Array::from(0));
        let (x, ..) = while_loop(start, goes_on, |(x, residual, steps)| {
            let x = x + least_residual(&matvec, &residual, restart.clamp(1, b.size()));
            (x.clone(), &b - matvec(&x), steps + 1)
        });
        unravel(&x)
    };
    custom_linear_solve(matvec, b, solve, solve)
}

/// The best solution among `b` and its images under the first powers of `matvec`, whose basis Arnoldi's method makes.
fn least_residual(matvec: &dyn Fn(&Array) -> Array, b: &Array, count: usize) -> Array {
    let (length, roundoff) = (norm(b, 0), np::finfo(b.dtype()).map_or(0.0, |limits| limits.eps));
    let basis = zeros([count + 1, b.size()], b.dtype()).at(0).set(b / &length);
    let start = (basis, zeros([count, count + 1], b.dtype()));
    let (basis, images) = fori_loop(0, count, start, |k, (basis, images)| {
        let image = matvec(&basis.get(k));
        // The image is orthogonalized twice, since one pass leaves too much of the earlier directions in it.
        let (rest, parts) = (0..2).fold((image.clone(), images.get(k)), |(rest, parts), _| {
            let found = basis.conj().matmul(&rest);
            (rest - found.matmul(&basis), parts + found)
        });
        let (left, next) = (norm(&rest, 0), k + 1);
        let is_spent = left.le(roundoff * norm(&image, 0));
        let parts = parts.at(&next).set(where_(&is_spent, 0, &left));
        (basis.at(next).set(where_(is_spent, 0, rest / left)), images.at(k).set(parts))
    });
    lstsq(&images.t(), &zeros(count + 1, b.dtype()).at(0).set(length)).0.matmul(&basis.get(..count))
}
