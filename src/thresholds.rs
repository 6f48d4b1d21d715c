//! The sizes at which the passes and the planner change their minds. Tests shrink them, so that small programs take the
//! paths of large ones.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// A sum adds at most this many terms in a row. Longer ones are taken in a tree, whose error grows with its depth.
    pub longest_chain: usize,
    /// A deeper matrix product is split in halves, since the kernels add up their blocks of it in a row.
    pub deepest_product: usize,

    /// A convolution with fewer features fills its vectors better along the pixels.
    pub innermost_features: usize,
    /// What Winograd's algorithm pays, in multiply-adds, to transform one feature of one point and take it through
    /// the cache.
    pub winograd_transform_cost: usize,
    /// What it pays to read a weight from memory. That is hidden behind as much arithmetic.
    pub winograd_fetch_cost: usize,
    /// What it pays to hold a weight at all, in caches and in memory.
    pub winograd_holding_cost: usize,
    /// A smaller product may as well be stored whole as computed in blocks of rows.
    pub square_bytes: usize,
    /// Both sides of a product that is computed so are at least this long.
    pub square_side: usize,
    /// A block has enough rows to pay for reading the other operand again, but down to a quarter as many if it would
    /// have more elements than `block_elements`.
    pub block_rows: usize,
    pub block_elements: usize,
    /// Smaller weights are packed in no time.
    pub panel_weight_bytes: usize,
    /// A single row gains little from panels. It takes weights of this size so all the same, to share them with many rows.
    pub single_row_weight_bytes: usize,

    /// Work of fewer cycles is done before another thread would have joined in.
    pub parallel_cycles: usize,
    /// Shorter iterations are faster as one native loop than side by side.
    pub iteration_cycles: usize,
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

impl Default for Thresholds {
    fn default() -> Self {
        Self::divided_by(1)
    }
}

impl Thresholds {
    pub fn divided_by(divisor: usize) -> Self {
        let of = |tuned: usize| tuned.div_ceil(divisor);
        Self {
            longest_chain: of(64).max(3),
            deepest_product: of(1 << 17).max(256),

            innermost_features: of(8).max(2),
            winograd_transform_cost: of(20),
            winograd_fetch_cost: of(24),
            winograd_holding_cost: of(8),
            square_bytes: of(4 << 20),
            square_side: of(384).max(8),
            block_rows: of(128).max(4),
            block_elements: of(2 << 20),
            panel_weight_bytes: of(2 << 10),
            single_row_weight_bytes: of(256 << 10),

            parallel_cycles: of(16_000),
            iteration_cycles: of(400),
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
