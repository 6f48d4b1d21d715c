//! What Tracelo shares with the process around it: each thread's floating-point mode and cancellation, the pool of
//! threads, and forks.

pub mod cancellation;
mod float_mode;
mod forks;
pub mod threads;

pub use float_mode::StandardFloats;
pub use forks::{PerProcess, forks};
