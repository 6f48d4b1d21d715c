//! From an optimized body to a plan and native code, for a [`Target`].

mod codegen;
mod nest;
pub(crate) mod plan;
mod routines;
mod scalar_function;
mod target;
pub(crate) mod verify;

pub(crate) use plan::{External, PlanBuilder};
use scalar_function::ScalarFunction;
pub(crate) use target::{Target, Thresholds};

use self::codegen::Source;
use crate::execute::{CallOut, Code, Executor};
use crate::ir::*;

pub(crate) struct Native {
    pub plan: PlanBuilder,
    code: Code,
    has_kept: std::sync::atomic::AtomicBool,
}

impl Native {
    pub fn compile(body: &Body, donated: &[usize], target: Target) -> Result<Self> {
        let plan = PlanBuilder::new(body, donated, target)?;
        if is_verifying() {
            verify::verify(&plan)?;
        }
        Ok(Self { code: Source::new(&plan).load()?, plan, has_kept: false.into() })
    }

    pub fn executor<'a>(&'a self, call_out: CallOut<'a>) -> Executor<'a> {
        // SAFETY: the code is the plan's, and the planner keeps to the rules that `verify` checks.
        unsafe { Executor::new(&self.plan, &self.code, call_out, &self.has_kept) }
    }

    pub fn source(&self) -> Source<'_> {
        Source::new(&self.plan)
    }

    pub fn describe(&self) -> String {
        plan::describe(&self.plan, &self.source().numbers)
    }
}
