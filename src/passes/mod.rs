//! Transformations of a [`Program`](crate::ir::Program): one file, one name and one lit test each.

mod cse;
mod dce;
mod inline;
mod inline_fusibles;
mod lower_callbacks;
mod physicalize;
mod sharding;
mod strip_derivatives;
mod symbol_dce;
mod walk;

pub(crate) use physicalize::{no_rule, physical};
pub(crate) use sharding::{Partitioned, partitioned};
pub use sharding::{ShardingNote, ShardingReport};
pub(crate) use walk::rewrite_bodies;

use crate::ir::Program;
use crate::lower::{Module, Step, upstream_passes};
use crate::{Error, ErrorKind, Result};

/// Our passes, as `tracelo opt` knows them.
const PASSES: &[Step] = &[
    Step::new("inline", "Replaces calls and composites by their bodies", inline::run),
    Step::new("cse", "Merges ops that compute the same value", cse::run),
    Step::new("dce", "Removes ops and private functions that nothing needs", dce::run),
    Step::new("symbol-dce", "Removes the private functions that nothing refers to", symbol_dce::run),
    Step::new(
        "strip-derivatives",
        "Replaces the ops that steer differentiation by their functions",
        strip_derivatives::run,
    ),
    Step::new("physicalize", "Replaces values of fusible dtypes by their parts", physicalize::run),
    Step::new("inline-fusibles", "Replaces fusibles by their bodies", inline_fusibles::run),
    Step::new(
        "lower-callbacks",
        "Replaces callbacks by sends and recvs on host channels",
        lower_callbacks::run,
    ),
    Step::new("propagate-shardings", "Gives every value a sharding", sharding::run_propagation),
    Step::new("insert-reshards", "Makes each op's shardings agree", sharding::run_reshard_insertion),
    Step::new("partition", "Writes the program that each device runs", sharding::run_partition),
];

/// Removes every `tracelo.*` op but the callbacks, which the runtime can call as they are.
pub(crate) fn to_computations(program: &Program) -> Result<Program> {
    strip_derivatives::run(&inline_fusibles::run(&physicalize::run(program)?)?)
}

/// Removes every `tracelo.*` op.
pub(crate) fn to_stablehlo(program: &Program) -> Result<Program> {
    lower_callbacks::run(&to_computations(program)?)
}

fn all_passes() -> impl Iterator<Item = Step> {
    PASSES.iter().copied().chain(upstream_passes())
}

impl Module {
    /// The name and a one-line summary of each pass that [`Self::run_passes`] knows.
    pub fn passes() -> Vec<(&'static str, &'static str)> {
        all_passes().map(|pass| (pass.name, pass.summary)).collect()
    }

    /// The module without `tracelo.*` ops: what any StableHLO consumer accepts.
    pub fn to_stablehlo(&self) -> Result<Self> {
        to_stablehlo(self.program()?).map(Self::from_program)
    }

    /// Runs the named passes in order under MLIR's pass manager, and verifies the outcome.
    pub fn run_passes(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        let find = |name: &str| {
            all_passes().find(|pass| pass.name == name).ok_or_else(|| {
                let known = all_passes().map(|pass| pass.name).collect::<Vec<_>>().join(", ");
                Error::new(
                    ErrorKind::InvalidArgument,
                    format!("unknown pass {name:?}; the passes are {known}"),
                )
            })
        };
        let steps = names.iter().map(|name| find(name.as_ref())).collect::<Result<Vec<_>>>()?;
        if steps.is_empty() { Ok(self.clone()) } else { self.run_steps(&steps) }
    }
}
