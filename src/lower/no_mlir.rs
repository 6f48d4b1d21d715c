//! The entry points that need MLIR, for a build without the feature `jit`. Each returns an error.

use super::UpstreamPass;
use crate::common::*;
use crate::ir::*;

fn missing(what: &str) -> Error {
    unsupported!(
        "{what} needs MLIR, which comes with the feature `jit`; the pretty form and portable artifacts do not"
    )
}

pub(crate) fn bytecode(_: &Program) -> Result<Vec<u8>> {
    Err(missing("writing bytecode"))
}

pub(crate) fn generic_text(_: &Program, _locations: bool) -> Result<String> {
    Err(missing("writing the generic form"))
}

impl UpstreamPass {
    pub fn run(self, _: &Program) -> Result<Program> {
        Err(missing("this pass"))
    }
}
