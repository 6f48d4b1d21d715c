//! From an optimized body to a plan and native code, for a [`Target`].

mod codegen;
mod native;
mod nest;
pub(crate) mod plan;
mod routines;
mod target;
pub(crate) mod verify;

pub(crate) use codegen::{Machine, Source};
pub(crate) use native::Native;
pub(crate) use plan::{External, PlanBuilder};
pub(crate) use target::{Start, Target};
