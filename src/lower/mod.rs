//! Programs to MLIR modules and back, and their text.
