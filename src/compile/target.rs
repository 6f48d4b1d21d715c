//! What a program is compiled for. Nothing else in the compiler asks about the machine that it runs on.

use crate::machine::MachineModel;
use tracelo_runtime::execute::InstructionSet;
use tracelo_runtime::execute::routines::Isa;

#[derive(Clone)]
pub(crate) struct Target {
    pub instructions: InstructionSet,
    pub isa: Isa,
    pub threads: usize,
    pub machine: MachineModel,
    /// Whether products may use the instruction for pairs of `bf16`, which takes subnormal numbers for zero.
    pub multiplies_bf16_pairs: bool,
    pub start: Start,
}

/// The two ways for a function to start without waiting for LLVM. Neither changes its results.
#[derive(Clone, Debug, Default)]
pub(crate) struct Start {
    /// The kernels are emulated until the calls have done as much work as machine code does in this many cycles.
    pub emulated_cycles: Option<usize>,
    /// Object code from an earlier compilation, which is used if that had the same kernels and CPU.
    pub saved: Option<std::sync::Arc<[u8]>>,
}

impl Target {
    pub fn new(instructions: InstructionSet, threads: usize, machine: MachineModel) -> Self {
        let (isa, start) = (instructions.isa(), Start::default());
        Self { instructions, isa, threads, machine, multiplies_bf16_pairs: false, start }
    }
}
