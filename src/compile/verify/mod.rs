//! Checks a finished plan for what its `unsafe` execution relies on: [`accesses`] are in bounds and independent between
//! threads, and buffers that are live together share no [`memory`].

mod accesses;
mod memory;

use super::PlanBuilder;
use crate::common::*;

type Checked = Result<(), String>;

pub(crate) fn verify(plan: &PlanBuilder) -> Result<()> {
    let checked = accesses::check(plan, &plan.steps).and_then(|()| memory::check(plan));
    checked.map_err(|why| internal!("the plan is invalid: {why}"))
}
