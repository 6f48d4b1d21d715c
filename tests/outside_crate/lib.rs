//! Builds `src/library` as a module of another crate, so that any use of a private item is a compile error.

#![allow(dead_code, unused_imports, reason = "nothing here calls the library")]

// This name would otherwise reach the runtime's crate, which is a dependency of the package.
extern crate core as tracelo_runtime;

#[path = "../../src/library/mod.rs"]
mod library;
