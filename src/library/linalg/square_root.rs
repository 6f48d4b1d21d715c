//! The square root of a matrix.

use tracelo::linalg::{schur, solve_triangular};

use super::{adjoint, order};
use crate::library::common::*;

/// The principal square root, by Björck and Hammarling's method on Schur's form. As in JAX, it is always complex.
#[track_caller]
pub fn sqrtm(a: &Array) -> Array {
    lift(|| {
        let order = order(a)?.known()?;
        in_wide_floats(a, |a| {
            let a = a.astype(if a.dtype().real() == DType::F64 { DType::C128 } else { DType::C64 });
            if a.is_empty() {
                return Ok(a);
            }
            let (triangle, basis) = schur(&stop_gradient(&a));
            let roots = triangle.diagonal().sqrt();
            let start = eye(order, a.dtype()) * roots.expand_dims(-2);
            let upper = fori_loop(1, order, start, |j, upper| {
                let above = where_(arange(0..order).lt(j), triangle.get((Ellipsis, j)), 0);
                let column = shifted_solve(&upper, j, &above) + upper.get((Ellipsis, j));
                upper.at((Ellipsis, j)).set(column)
            });
            let rotated = |x: &Array| basis.matmul(x).matmul(&adjoint(&basis));
            // The change of the root solves Sylvester's equation `x @ dx + dx @ x = da`.
            let sylvester = |upper: &Array, basis: &Array, c: &Array| {
                let c = adjoint(basis).matmul(c).matmul(basis);
                let y = fori_loop(0, order, c.zeros_like(), |j, y| {
                    let known = y.matmul(&upper.get((Ellipsis, j)).expand_dims(-1)).squeeze(-1);
                    y.at((Ellipsis, j)).set(shifted_solve(upper, j, &(c.get((Ellipsis, j)) - known)))
                });
                basis.matmul(&y).matmul(&adjoint(basis))
            };
            let solve = |c: &Array| sylvester(&upper, &basis, c);
            let transposed = |c: &Array| solve(&c.swapaxes(-1, -2)).swapaxes(-1, -2);
            let tangent_solve = |g: &dyn Fn(&Array) -> Array, c: &Array| {
                lax::custom_linear_solve(g, c, |_, c| solve(c), |_, c| transposed(c))
            };
            let residual = |x: &Array| x.matmul(x) - &a;
            Ok(lax::custom_root(residual, &rotated(&upper), |_, root| root.clone(), tangent_solve))
        })
    })
}

/// Solves `(upper + upper[j, j]) @ x = b`. A zero pivot gives NaN, unless what it would divide is zero too.
fn shifted_solve(upper: &Array, j: &Array, b: &Array) -> Array {
    let pivots = upper.diagonal() + upper.get((Ellipsis, j, j)).expand_dims(-1);
    let is_zero = pivots.equal(0);
    let matrix = where_(eye(b.extent(-1), DType::Bool), where_(&is_zero, 1, pivots).expand_dims(-1), upper);
    let x = solve_triangular(&matrix, &b.expand_dims(-1), false).squeeze(-1);
    where_(is_zero & x.not_equal(0), f64::NAN, x)
}
