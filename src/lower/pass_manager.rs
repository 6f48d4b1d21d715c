//! Runs MLIR's own passes on a [`Program`].

use melior::pass::{self, PassManager, transform};

use super::UpstreamPass;
use crate::common::*;
use crate::ir::*;
use crate::lower::mlir::{mlir_failure, with_module};
use crate::lower::read::read_module;

impl UpstreamPass {
    /// Runs the pass on an MLIR module and reads that back. What MLIR cannot hold, such as a closure, is lost.
    pub fn run(self, program: &Program) -> Result<Program> {
        with_module(program, |context, module| {
            let manager = PassManager::new(context);
            // MLIR's verifier cannot follow a call out of an unregistered op's region; reading verifies instead.
            manager.enable_verifier(false);
            manager.add_pass(self.create());
            manager.run(module).map_err(mlir_failure)?;
            read_module(module)
        })
    }

    fn create(self) -> pass::Pass {
        match self {
            Self::Canonicalize => transform::create_canonicalizer(),
            Self::Sccp => transform::create_sccp(),
            Self::StripDebugInfo => transform::create_strip_debug_info(),
            Self::SymbolPrivatize => transform::create_symbol_privatize(),
        }
    }
}
