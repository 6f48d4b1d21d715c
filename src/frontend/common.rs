//! The names that nearly every file of the frontend uses: arrays, trees, promotion and the tracer. It defines nothing.

pub(super) use super::Tree;
pub(super) use super::array::{Array, Repr};
pub(super) use super::assumptions::assume;
pub(super) use super::placeholder::without_data;
pub(super) use super::promote::{
    Operand, align, broadcast, cast, describe, in_wide_floats, inexact, promote,
};
pub(super) use super::trace::{
    Closure, build, build_one, emit, emit_with, lift, lift_at, lift_like, lifted, poison, trace, trace_at,
    trace_call, untraced, with_context, with_setting,
};
pub(super) use super::tree::{copy, filled, same_types, with_leaves, with_results};
pub(super) use crate::arguments::{self, Axes, Int, Shape};
pub(super) use crate::common::*;
