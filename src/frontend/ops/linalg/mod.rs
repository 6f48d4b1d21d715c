//! The part of `linalg` that emits the factorizations and solves.

mod decompose;
mod determinant;
mod solve;

pub use decompose::{
    eig, eigh, eigvals, eigvalsh, hessenberg, qr, qr_complete, schur, svd, svd_thin, svdvals,
};
pub use determinant::{det, slogdet};
pub use solve::{
    cho_solve, cholesky, inv, lu, lu_factor, lu_solve, solve, solve_triangular, tridiagonal_solve,
};

use crate::frontend::common::*;
use crate::frontend::lax::TriangularSolve;
use crate::frontend::where_;
use crate::ir::*;

const fn triangle(lower: bool) -> TriangularSolve {
    if lower { TriangularSolve::lower() } else { TriangularSolve::upper() }
}

const UNIT_LOWER: TriangularSolve = TriangularSolve::lower().unit_diagonal();

fn order(a: &Array) -> Result<usize> {
    let [rows, columns] = a.matrix_shape()?;
    if rows == columns { Ok(rows) } else { Err(type_error!("the matrix {} is not square", a.ty()?)) }
}

fn adjoint(a: &Array) -> Array {
    a.swapaxes(-1, -2).conj()
}

fn routine<'a, const N: usize>(
    routine: Routine,
    operands: impl IntoIterator<Item = &'a Array>,
) -> Result<[Array; N]> {
    Ok(emit_with(Op::Linalg(routine), operands, &[])?.try_into().expect("the routine's results"))
}

/// Checks that `a` holds matrices, and computes in a dtype that the routines have.
fn in_routine_dtype<T: Tree>(a: &Array, compute: impl FnOnce(&Array) -> Result<T>) -> Result<T> {
    a.matrix_shape()?;
    in_wide_floats(a, compute)
}

/// Returns `x`, but NaN for each problem whose `info` is not zero.
fn unless_failed(info: &Array, x: &Array) -> Array {
    where_(info.reshape([info.dims(), &[1; 2][..x.ndim() - info.ndim()]].concat()).equal(0), x, f64::NAN)
}
