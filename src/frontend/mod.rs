//! Arrays, tracing and the transformations that users apply to Rust functions.
