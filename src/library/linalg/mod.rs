//! The part of `linalg` that is made of the factorizations.

mod functions;
mod iterative;
mod norms;
mod square_root;

pub use functions::{block_diag, cond, expm, lstsq, matrix_power, matrix_rank, pinv};
pub use iterative::{Iteration, cg, gmres};
pub use norms::{MatrixNorm, matrix_norm, norm, vector_norm};
pub use square_root::sqrtm;

use crate::library::common::*;

/// Returns the number of rows of a matrix that must be square.
fn order(a: &Array) -> Result<Extent> {
    let [rows, columns] = a.matrix_extents()?;
    require!(rows == columns, type_error!("the matrix {} is not square", a.type_name()));
    Ok(rows)
}

fn adjoint(a: &Array) -> Array {
    a.swapaxes(-1, -2).conj()
}
