//! The functions that are made only of other ops: NumPy's, neural networks, optimizers, statistics and the shipped fusibles.
//!
//! This folder uses only what another crate could, which `tests/outside_crate` has the compiler check. It differs from
//! such a crate in one way: the tracer knows its files, so it reports their ops at the user's line, and an export trusts
//! them to treat large sizes alike (see `passes/export.rs`).

#[macro_use]
mod common;

pub mod image;
#[path = "fusibles/mod.rs"]
pub mod kernels;
pub mod linalg;
pub mod nn;
pub mod np;
pub mod ode;
pub mod optim;
pub mod random;
pub mod segments;
pub mod special;
pub mod stats;
