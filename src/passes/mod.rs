//! Transformations from program to program, and the pipeline that orders them.
