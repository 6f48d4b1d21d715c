//! Solvers that only apply the matrix.

use crate::frontend::lax::custom_linear_solve;
use crate::frontend::{Array, Tree, while_loop};

/// When an iterative solver stops: once the residual is at most `max(rtol * |b|, atol)`, or after so many steps.
#[derive(Clone, Copy, Debug)]
pub struct Iteration {
    rtol: f64,
    atol: f64,
    max_steps: Option<usize>,
}

impl Default for Iteration {
    /// JAX's: an `rtol` of 10⁻⁵, no `atol`, and ten steps for each unknown.
    fn default() -> Self {
        Self { rtol: 1e-5, atol: 0.0, max_steps: None }
    }
}

impl Iteration {
    /// Sets the relative tolerance.
    #[must_use]
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// Sets the absolute tolerance.
    #[must_use]
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// Sets the limit on steps.
    #[must_use]
    pub fn max_steps(self, steps: usize) -> Self {
        Self { max_steps: Some(steps), ..self }
    }
}

/// The real part of `x^H y`.
fn inner<T: Tree>(x: &T, y: &T) -> Array {
    let products = x.leaves().into_iter().zip(y.leaves()).map(|(x, y)| (x.conj() * y).real().sum(..));
    products.reduce(|sum, product| sum + product).unwrap_or_else(|| Array::from(0f32))
}

/// Solves `matvec(x) = b` by conjugate gradients, for a Hermitian positive definite `matvec`. Its derivatives are further
/// solves, in `b` and in whatever `matvec` captures. As in JAX, running out of steps is no error.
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
        let moved =
            |x: &T, by: &Array, along: &T| x.zip_map(along, |x, along| x + by.astype(x.dtype()) * along);
        let unknowns: usize = b.leaves().iter().map(Array::size).sum();
        let most = i32::try_from(until.max_steps.unwrap_or(10 * unknowns)).unwrap_or(i32::MAX);
        let enough = (inner(b, b) * until.rtol.powi(2)).maximum(until.atol.powi(2));
        let copy = |x: &T| x.map_leaves(Array::clone);
        let start = (b.map_leaves(Array::zeros_like), copy(b), copy(b), inner(b, b), Array::from(0));
        // A residual that is NaN goes on for one step, and so reaches the result.
        let goes_on = |(.., squares, steps): &(T, T, T, Array, Array)| {
            (squares.gt(&enough) | (!squares.is_finite() & steps.equal(0))) & steps.lt(most)
        };
        while_loop(start, goes_on, |(x, residual, direction, squares, steps)| {
            let image = matvec(&direction);
            let length = &squares / inner(&direction, &image);
            let residual = moved(&residual, &-&length, &image);
            let next = inner(&residual, &residual);
            let turned = moved(&residual, &(&next / squares), &direction);
            (moved(&x, &length, &direction), residual, turned, next, steps + 1)
        })
        .0
    };
    custom_linear_solve(matvec, b, solve, solve)
}
