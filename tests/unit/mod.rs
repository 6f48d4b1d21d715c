//! Tests of what the public API cannot reach. They are part of the library's own test binary, in which the
//! synchronization between devices is `loom`'s.

mod caches;
mod synchronization;
mod verifiers;
