//! What a program is compiled for. Nothing else in the compiler asks about the machine that it runs on.

use crate::execute::InstructionSet;
use crate::execute::routines::Isa;

pub(crate) struct Target {
    pub instructions: InstructionSet,
    pub isa: Isa,
    pub threads: usize,
    pub thresholds: Thresholds,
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

/// The sizes at which the planner changes its mind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// Work of fewer cycles is done before another thread would have joined in.
    pub parallel_cycles: usize,
    /// Shorter trips are faster as one native loop than side by side.
    pub trip_cycles: usize,
    /// What a stage should touch in one block: enough to pay for the call, and little enough for the L1 cache.
    pub l1_block_bytes: usize,
    /// What it may touch, and how much workspace a group may have, for both to stay in the L2 cache.
    pub l2_block_bytes: usize,
    pub workspace_bytes: usize,
    /// Smaller arrays stay in cache without being cut into blocks.
    pub blocked_bytes: usize,
    /// A packed block of a product's right operand.
    pub packed_bytes: usize,
    /// A right operand of this size comes from main memory.
    pub streamed_bytes: usize,
    /// From this size on, a carry trades places with its next value instead of being copied.
    pub swapped_bytes: usize,
    /// Smaller transpositions are generated code.
    pub transposed_elements: usize,
    /// The least work in each part of a reduction that is done in two passes.
    pub partial_points: usize,
}

impl Target {
    pub fn new(instructions: InstructionSet, threads: usize, thresholds: Thresholds) -> Self {
        Self { instructions, isa: instructions.isa(), threads, thresholds, start: Start::default() }
    }
}

impl Thresholds {
    pub fn divided_by(divisor: usize) -> Self {
        let of = |tuned: usize| tuned.div_ceil(divisor);
        Self {
            parallel_cycles: of(16_000),
            trip_cycles: of(400),
            l1_block_bytes: of(24 << 10),
            l2_block_bytes: of(400 << 10),
            workspace_bytes: of(640 << 10),
            blocked_bytes: of(48 << 10),
            packed_bytes: of(256 << 10),
            streamed_bytes: of(24 << 20),
            swapped_bytes: of(8 << 10),
            transposed_elements: of(1024),
            partial_points: of(16_384),
        }
    }
}
