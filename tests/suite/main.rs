//! The integration tests, in one binary.

mod callbacks;
mod compiled;
mod custom_calls;
mod extents;
mod ffi;
mod fusibles;
mod gguf;
mod jaxlib;
mod layers;
mod library;
mod mlir;
mod op_table;
mod ops;
mod pipeline;
mod pjrt;
mod process;
mod random_programs;
mod reader;
mod runtime;
mod runtime_surface;
mod saving;
mod sharding;
mod support;
mod varying;
