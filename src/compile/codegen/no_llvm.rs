//! The code generator's back end for a build without the feature `jit`, which has no LLVM. Compiling returns an error.

use super::{Output, Printed};
use crate::common::*;
use tracelo_runtime::execute::routines::Isa;

#[derive(Clone, Debug)]
pub(crate) struct TargetMachine;

impl TargetMachine {
    pub fn host(_: Isa) -> Self {
        Self
    }

    pub fn portable(_: Isa) -> Self {
        Self
    }
}

pub(super) fn compile(_: &TargetMachine, _: &[&Printed], _: Output) -> Result<Vec<u8>> {
    Err(unsupported!("generating machine code needs LLVM, which comes with the feature `jit`"))
}
