//! The integration tests, in one binary.

mod library;
mod ops;
