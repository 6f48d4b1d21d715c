//! The functions that are made only of other ops: NumPy's, neural networks, optimizers, statistics and the shipped fusibles.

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
