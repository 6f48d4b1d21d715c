//! The part of `linalg` that is made of the factorizations.

mod functions;
mod iterative;
mod norms;
mod square_root;

pub use functions::{block_diag, cond, expm, lstsq, matrix_power, matrix_rank, pinv};
pub use iterative::{Iteration, cg, gmres};
pub use norms::{MatrixNorm, matrix_norm, norm, vector_norm};
pub use square_root::sqrtm;

use crate::frontend::linalg::*;
