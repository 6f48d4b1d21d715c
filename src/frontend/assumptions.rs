//! Collects the [assumptions](Assumption) of a trace with symbolic extents.

use indexmap::IndexMap;

use super::trace::site;
use crate::frontend::common::*;
use crate::ir::*;

/// The first assumption that was made of each margin.
pub(super) type Assumptions = IndexMap<Extent, Assumption>;

/// Runs a trace, and returns what it has assumed.
pub(super) fn noting_assumptions<T>(trace: impl FnOnce() -> T) -> (T, Vec<Assumption>) {
    with_setting(
        |context| &mut context.assumptions,
        Some(Assumptions::default()),
        || {
            (
                trace(),
                with_context(|context| context.assumptions.take())
                    .into_iter()
                    .flatten()
                    .map(|it| it.1)
                    .collect(),
            )
        },
    )
}

/// Fails with `failure` if `margin` is negative. If that depends on the symbols, each call will check it.
pub(super) fn assume(margin: Extent, failure: impl FnOnce() -> Error) -> Result<()> {
    if !margin.is_at_least(0) {
        require!((-margin).may_be_at_most(0), failure());
        note_assumptions([Assumption { margin, failure: spelled(&failure().to_string()), location: site() }]);
    }
    Ok(())
}

/// Adds to the assumptions of the trace under way, if that is to be compiled.
pub(super) fn note_assumptions(new: impl IntoIterator<Item = Assumption>) {
    with_context(|context| {
        if let Some(all) = &mut context.assumptions {
            for assumption in new {
                all.entry(assumption.margin).or_insert(assumption);
            }
        }
    });
}
