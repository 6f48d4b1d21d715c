//! What the author of a library on Tracelo needs, to write functions that behave as the built-in ones do.

pub(crate) use super::ops::{extreme, known, neutral, precedes};
pub(crate) use super::promote::*;
pub(crate) use super::trace::{abandon, build, emit, lift, lift_at, lift_like};

pub(crate) fn is_weak(x: &crate::Array) -> bool {
    x.weak
}

pub(crate) fn commitment(x: &crate::Array) -> Option<&crate::sharding::Sharding> {
    x.commitment()
}
