//! The entry points that need MLIR, for a build without the feature `jit`.

use super::MlirPass;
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

/// With no pass to run, the program is already what MLIR would give back.
pub(crate) fn through_mlir(program: &Program, passes: &[MlirPass]) -> Result<Program> {
    passes.first().map_or_else(|| Ok(program.clone()), |pass| Err(missing(&pass.to_string())))
}
