//! The compiler proper: it turns an optimized body into a plan and machine code, for a [`Target`]. It runs nothing.

mod codegen;
mod nest;
pub(crate) mod plan;
mod routines;
mod target;
pub(crate) mod verify;

pub(crate) use codegen::{Objects, Source, TargetMachine};
pub(crate) use plan::{External, PlanBuilder, describe};
pub(crate) use target::{Start, Target};
