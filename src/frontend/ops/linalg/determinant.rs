//! Determinants.

use super::solve::Lu;
use super::{UNIT_LOWER, order};
use crate::arguments::KeepDims;
use crate::frontend::common::*;
use crate::frontend::lax::{self, TriangularSolve};
use crate::frontend::{custom_jvp, eye, where_};

/// The determinant. Its derivative, the matrix of cofactors, is right for a singular matrix too.
#[track_caller]
pub fn det(a: &Array) -> Array {
    lift(|| {
        order(a)?;
        in_wide_floats(a, |a| {
            let determinant = custom_jvp(
                |(_, lu): &(Array, Lu)| lu.factors.diagonal().prod(-1) * lu.sign(),
                |(a, lu), _, (tangent, _)| det_tangent(a, lu, tangent),
            );
            Ok(determinant(&(a.clone(), Lu::of(a)?)))
        })
    })
}

fn det_tangent(a: &Array, lu: &Lu, tangent: &Array) -> Array {
    let factors = &lu.factors;
    let shifted = |down: i32, right: i32| a.roll(-down, -2).roll(-right, -1);
    // The cofactors of a small matrix are written out, so that they can be differentiated again where it is singular.
    let terms = match a.dims()[a.ndim() - 1] {
        0 | 1 => tangent.clone(),
        2 => where_(eye(2, DType::Bool), shifted(1, 1), -shifted(1, 1)) * tangent,
        3 => (shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)) * tangent,
        _ => {
            let adjugate = lax::triangular_solve(factors, &upper_adjugate(factors), UNIT_LOWER.right_side());
            adjugate.swapaxes(-1, -2) * lu.sign().expand_dims([-2, -1]) * lu.permuted(tangent)
        }
    };
    terms.sum([-2, -1])
}

/// The adjugate, `det(u) * inv(u)`, of the upper triangle `u`, without dividing by a zero of its diagonal.
///
/// Element `[i, j]` of the inverse is a sum over the rising paths from `i` to `j`, each divided by the pivots that it
/// visits. Multiplying by the determinant leaves those paths that visit every zero pivot.
fn upper_adjugate(u: &Array) -> Array {
    let is_zero = u.diagonal().equal(0);
    let (pivots, zeros_up_to) = (where_(&is_zero, 1, u.diagonal()), is_zero.cumsum(-1));
    let zeros_before = &zeros_up_to - is_zero.astype(DType::I32);
    let (by_row, by_column) = (|x: &Array| x.expand_dims(-1), |x: &Array| x.expand_dims(-2));

    let skips_no_zero = by_column(&zeros_before).equal(by_row(&zeros_up_to));
    let steps = where_(skips_no_zero, u / by_row(&pivots), 0);
    let is_diagonal = eye(u.extent(-1), DType::Bool);
    let other_pivots = where_(&is_diagonal, 1, by_column(&pivots)).prod(-1);
    let ends = where_(is_diagonal, by_column(&other_pivots), 0);
    let paths = lax::triangular_solve(&steps, &ends, TriangularSolve::upper().unit_diagonal());
    let spans_zeros =
        by_row(&zeros_before.equal(0)) & by_column(&zeros_up_to.equal(zeros_up_to.max(KeepDims(-1))));
    where_(spans_zeros, paths, 0)
}

/// The determinant's sign, or its phase, and the logarithm of its magnitude. A singular matrix gives 0 and -∞.
#[track_caller]
pub fn slogdet(a: &Array) -> (Array, Array) {
    lift(|| {
        order(a)?;
        super::in_routine_dtype(a, |a| {
            let lu = Lu::of(a)?;
            let (pivots, sizes) = (lu.factors.diagonal(), lu.factors.diagonal().abs());
            let is_complex = a.dtype().is_complex();
            let phases = if is_complex { &pivots / where_(sizes.equal(0), 1, &sizes) } else { pivots.sign() };
            Ok((phases.prod(-1) * lu.sign(), sizes.log().sum(-1)))
        })
    })
}
