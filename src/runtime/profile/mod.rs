//! Where a compiled function's time goes: summed up in a table, or call by call on a timeline.
#![allow(missing_docs, missing_debug_implementations, reason = "only the plugin uses it from outside")]

mod sampling;
mod table;
mod timeline;

pub(super) use sampling::Sampler;
pub(super) use table::tabulate;
pub(super) use timeline::recorded;
pub use timeline::{Recording, Span, Timeline};

use crate::common::*;
use crate::compile::plan::methods::DispatchMethods as _;
use crate::ir::OpNames as _;
use tracelo_runtime::error::printable;
use tracelo_runtime::execute::{Activity, Dispatch, Plan};

/// A kernel, a call out of a plan or a whole function, in the user's terms.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Label {
    /// The type of the result, and the ops that compute it.
    pub summary: String,
    pub location: Location,
    pub flops: usize,
    pub bytes: usize,
}

/// The label of all that one plan does.
pub(super) type Labels = FxHashMap<Activity, Arc<Label>>;

/// Labels a plan, given the name and the location of each of its callees.
pub(super) fn labels(plan: &Plan, callees: impl Iterator<Item = (String, Location)>) -> Labels {
    let call = |(callee, (summary, location))| {
        (Activity::Call(callee), Arc::new(Label { summary, location, ..Label::default() }))
    };
    let dispatches = plan.dispatches().map(|dispatch| (dispatch.activity(), Arc::new(Label::of(dispatch))));
    dispatches.chain(callees.enumerate().map(call)).collect()
}

impl Label {
    fn of(dispatch: &Dispatch) -> Self {
        let origin = &dispatch.origin;
        Self {
            summary: dispatch.summary(),
            location: origin.location.clone(),
            // The origin has the counts at the bounds.
            flops: if dispatch.open.is_some() { 0 } else { origin.flops },
            bytes: if dispatch.open.is_some() { 0 } else { origin.bytes },
        }
    }

    /// The name that JAX gave to the last of the ops, if it did.
    pub fn op_name(&self) -> Option<&str> {
        self.location.op_name()
    }

    /// That name, and the summary.
    pub fn title(&self) -> String {
        let named = |name: &str| format!("{}: {}", printable(name), self.summary);
        self.op_name().map_or_else(|| self.summary.clone(), named)
    }

    /// The file and the line.
    pub fn source(&self) -> Option<String> {
        self.location.position().map(|(file, line, _)| format!("{}:{line}", printable(file)))
    }
}
