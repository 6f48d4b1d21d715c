//! What a program is compiled for. Nothing else in the compiler asks about the machine that it runs on.

use crate::thresholds::Thresholds;
use tracelo_runtime::execute::InstructionSet;
use tracelo_runtime::execute::routines::Isa;

pub(crate) struct Target {
    pub instructions: InstructionSet,
    pub isa: Isa,
    pub threads: usize,
    pub thresholds: Thresholds,
    /// Whether products may use the instruction for pairs of `bf16`, which takes subnormal numbers for zero.
    pub multiplies_bf16_pairs: bool,
    pub start: Start,
}

/// Ways for a function to start without waiting for LLVM. Neither changes its results.
#[derive(Clone, Debug, Default)]
pub(crate) struct Start {
    /// Its kernels are emulated until its calls have done the work of so many cycles of machine code.
    pub emulated_cycles: Option<usize>,
    /// Object code from an earlier compilation, which is used if that had the same kernels and CPU.
    pub saved: Option<std::sync::Arc<[u8]>>,
}

impl Target {
    pub fn new(instructions: InstructionSet, threads: usize, thresholds: Thresholds) -> Self {
        let (isa, start) = (instructions.isa(), Start::default());
        Self { instructions, isa, threads, thresholds, multiplies_bf16_pairs: false, start }
    }
}
