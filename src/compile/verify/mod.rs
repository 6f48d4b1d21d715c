//! Checks a finished plan for what its `unsafe` execution relies on: [`accesses`] are in bounds and independent between
//! threads, and buffers that are live together share no [`memory`].
//!
//! Where extents vary, the accesses are proven for every value of the symbols. Groups and memory are then chosen in each call,
//! by the code that chooses them for a static plan, and are checked for a few values.

mod accesses;
mod footprints;
mod memory;

use super::PlanBuilder;
use crate::common::*;
use tracelo_runtime::execute::{Plan, Step};

const SAMPLES: usize = 4;

type Checked = Result<(), String>;

pub(crate) fn verify(plan: &PlanBuilder) -> Result<()> {
    let checked = accesses::check(plan, &plan.steps).and_then(|()| match &plan.open {
        None => check_fitted(plan, plan),
        Some(open) => (0..SAMPLES).try_for_each(|number| {
            let symbols = plan.known_symbols[..open.shapes.symbols.len()]
                .iter()
                .map(|it| sample(it, number))
                .collect_vec();
            let is_allowed = open.shapes.conditions.iter().all(|condition| condition.check(&symbols).is_ok());
            if is_allowed { check_fitted(plan, &open.fit(plan, &symbols)) } else { Ok(()) }
        }),
    });
    checked.map_err(|why| internal!("the plan is invalid: {why}"))
}

/// Returns one of the least values of a symbol, an odd one, or its bound.
fn sample(symbol: &Size, number: usize) -> i64 {
    let (least, most) = symbol.range();
    [least, least + 1, least.midpoint(most) | 1, most][number].min(most)
}

/// Checks the groups and the memory of a plan whose sizes are all known, and of its measures at some of their counts.
fn check_fitted(whole: &PlanBuilder, fitted: &Plan) -> Checked {
    fn walk(whole: &PlanBuilder, fitted: &Plan, steps: &[Step]) -> Checked {
        steps.iter().try_for_each(|step| match step {
            Step::Group(group) => {
                group.dispatches.iter().try_for_each(|it| accesses::check_sharing(group, it))
            }
            Step::Loop(it) => {
                [&it.condition, &it.body].into_iter().try_for_each(|steps| walk(whole, fitted, steps))
            }
            Step::Branch { branches, .. } => branches.iter().try_for_each(|steps| walk(whole, fitted, steps)),
            Step::Measure(measure) => (0..SAMPLES).try_for_each(|number| {
                let symbols = measure.symbols(fitted, sample(&whole.known_symbols[measure.symbol], number));
                let is_allowed = measure.conditions.iter().all(|condition| condition.check(&symbols).is_ok());
                if is_allowed { check_fitted(whole, &measure.fit(fitted, &symbols)) } else { Ok(()) }
            }),
            Step::Waves(all) => {
                [&all.alone].into_iter().chain(&all.shared).try_for_each(|it| walk(whole, fitted, &it.steps))
            }
            Step::Copy { .. } | Step::Call { .. } => Ok(()),
        })
    }
    memory::check(fitted).and_then(|()| walk(whole, fitted, &fitted.steps))
}
