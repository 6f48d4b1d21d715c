//! Solvers whose derivatives come from the equation that they solve, not from their steps.

use crate::frontend::common::*;
use crate::frontend::sharding::varying::{OpenMap, varying_along, varying_axes};
use crate::frontend::{jvp, vjp};
use crate::ir::*;

/// Traces a function whose result has the types of `like`.
fn traced<In: Tree, T: Tree>(
    what: &str,
    like: &T,
    arguments: &In,
    function: impl FnOnce(&In) -> T,
) -> Result<Closure> {
    let (result, closure) = trace_call(arguments, |arguments| function(&arguments));
    let closure = closure?;
    same_types(&format!("{what} must give the types of the unknown"), like, &result)?;
    Ok(closure)
}

/// Returns `start`, made to vary along every mesh axis along which the solution of the `equation` does.
fn like_solution<T: Tree>(start: &T, equation: impl Fn(&T) -> T) -> Result<T> {
    let mut unknown = copy(start);
    while OpenMap::current().is_some() {
        let before = varying_axes(&unknown);
        let side = trace_call(&unknown, |it| equation(&it)).0;
        unknown = with_results(start, Ok(varying_along(unknown.leaves(), &varying_axes(&side))?));
        if varying_axes(&unknown) == before {
            break;
        }
    }
    Ok(unknown)
}

/// The `x` for which `matvec(x) = b`, found by `solve(matvec, b)`. `matvec` must be linear.
///
/// It can be differentiated to any order, in `b` and in what `matvec` captures, by solving again. Reverse mode calls
/// `transpose_solve` with the transpose of `matvec`. Neither solver is differentiated.
#[track_caller]
pub fn custom_linear_solve<T: Tree>(
    matvec: impl Fn(&T) -> T,
    b: &T,
    solve: impl FnOnce(&dyn Fn(&T) -> T, &T) -> T,
    transpose_solve: impl FnOnce(&dyn Fn(&T) -> T, &T) -> T,
) -> T {
    lift_like(b, || {
        let b = &like_solution(b, &matvec)?;
        let like_b = |x: T| with_leaves(&x, varying_along(x.leaves(), &varying_axes(b)));
        let vecmat = |y: &T| vjp(|x| like_b(matvec(x)), &b.map_leaves(crate::Array::zeros_like)).1(y);
        let product = traced("`matvec`", b, b, &matvec)?;
        let regions = [
            traced("`solve`", b, b, |b| solve(&matvec, b))?,
            product,
            traced("`transpose_solve`", b, b, |b| transpose_solve(&vecmat, b))?,
            traced("`matvec`", b, b, vecmat)?,
        ];
        emit_with(Op::Derivative(Derivative::LinearSolve), &b.leaves(), &regions)
    })
}

/// The `x` for which `f(x) = 0`, found by `solve(f, guess)`.
///
/// It can be differentiated to any order in what `f` captures. For that, `tangent_solve(g, y)` must give the `x` for
/// which `g(x) = y`, where `g` is the derivative of `f` at the root.
///
/// ```
/// # use tracelo::prelude::*;
/// let square_root = |a: &Array| {
///     let newton = |f: &dyn Fn(&Array) -> Array, guess: &Array| fori_loop(0, 20, guess.clone(), |_, x| &x - f(&x) / (2 * &x));
///     lax::custom_root(|x: &Array| x * x - a, &a.ones_like(), newton, |g, y| y / g(&y.ones_like()))
/// };
/// assert_eq!(grad(square_root)(&4f32.into()).item::<f32>()?, 0.25);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn custom_root<T: Tree>(
    f: impl Fn(&T) -> T,
    guess: &T,
    solve: impl FnOnce(&dyn Fn(&T) -> T, &T) -> T,
    tangent_solve: impl FnOnce(&dyn Fn(&T) -> T, &T) -> T,
) -> T {
    lift_like(guess, || {
        let guess = &like_solution(guess, &f)?;
        let residual = traced("`f`", guess, guess, &f)?;
        let regions = [
            traced("`solve`", guess, guess, |guess| solve(&f, guess))?,
            residual,
            traced("`tangent_solve`", guess, &(copy(guess), copy(guess)), |(root, y)| {
                tangent_solve(&|t| jvp(&f, root, t).1, y)
            })?,
        ];
        emit_with(Op::Derivative(Derivative::Root), &guess.leaves(), &regions)
    })
}
