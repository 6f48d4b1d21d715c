//! Runs a lowered module: plan, generate, execute. Knows nothing of tracing.

pub(crate) mod interpreter;
