//! The machine model: what work costs and how much data stays in cache, for every pass and for the planner.
//!
//! Times are in cycles of one core and sizes in bytes. The rest are plain counts, such as of rows. A bound on the compiler's
//! own time is no property of the machine, and stands beside the code that it bounds. The rows that a call needs, to fit a plan
//! to its extents, are in the runtime's [`Tuning`], which the model dereferences to.

mod caches;
mod operations;

pub(crate) use caches::Caches;
pub(crate) use operations::*;
use tracelo_runtime::execute::Tuning;
use tracelo_runtime::execute::routines::CACHE_LINE;
use tracelo_runtime::tensor::DType;

tracelo_runtime::thresholds! {
    #[derive(Clone, Debug, derive_more::Deref)]
    pub(crate) struct MachineModel { #[deref] tuning: Tuning = Tuning::new([l1, l2, l3], divisor) }
    |[l1, l2, l3], divisor, shrunk|
    // Rates.

    /// A core makes this many `f32` multiply-adds in a cycle in the matrix routines.
    multiply_adds_per_cycle = 16,
    /// It makes this many times as many of bytes.
    byte_product_gain = 3,
    /// It makes this many `f32` ones without vectors.
    scalar_multiply_adds_per_cycle = 2,
    /// The built-in routines, which prefetch, get this many bytes from memory in a cycle.
    routine_bytes_per_cycle = 32,
    /// Generated kernels get this many.
    kernel_bytes_per_cycle = 16,

    // Times.

    /// A loop of shorter iterations is faster as one native function than with its iterations side by side.
    parallel_iteration_cycles = shrunk(400),
    /// Calling a step that takes no longer than this is a large part of its time.
    joined_cycles = 200,
    /// A native loop runs about this long between two checks for cancellation.
    unchecked_cycles = shrunk(1_000_000),
    /// A call of the host or of the interpreter is taken to last this long, and this long for each byte that it moves.
    call_out_cycles = 5000,
    call_out_cycles_per_byte = 8,
    /// A call of the matrix product takes this long to start, so a smaller product becomes generated code.
    product_start_cycles = 256,
    /// A call of a factorization takes this long to start, so a smaller one becomes generated code.
    factorization_start_cycles = 2048,
    /// A vector that takes no longer than this to compute is computed again by each reader, rather than stored.
    recomputed_cycles = 6,
    /// Winograd's algorithm takes this long to transform a cache line of one point's features.
    winograd_transform_cycles = shrunk(20),
    /// It takes this long to read a cache line of weights, unless as much arithmetic hides that.
    winograd_fetch_cycles = shrunk(24),
    /// Holding a cache line of weights at all, in the caches and in memory, costs it this much.
    winograd_holding_cycles = shrunk(8),
    /// It takes this long to transform and pack a cache line of weights that are not constant.
    winograd_preparing_cycles = 64,

    // Shares of the caches. Larger caches than the typical ones do not make these grow.

    /// A tile of Fourier transforms, one in each lane, may have this size. It decides how results are rounded.
    fft_tile_bytes = 4 << 20,
    /// A cheap value that is read often is stored after all if it has at least this size, as attention's mask has, and stays in cache.
    least_reread_bytes = 16 << 10,

    /// A loop over grids of this size in all runs several of its steps on each strip of them.
    wavefront_bytes = shrunk(l2 * 4),
    /// Those steps may together touch this much.
    wavefront_l2_bytes = l2,
    /// If the rows are too large for that and the grids come from main memory, all threads together may touch this much.
    wavefront_l3_bytes = l3 / 2,

    // Other sizes.

    /// A step that is put off for that gets its own copy of an operand of up to this size, such as the loop's counter.
    copied_operand_bytes = shrunk(4096).max(8),
    /// From this size on, a loop's carry trades places with its next value instead of being copied.
    swapped_bytes = shrunk(8 << 10),
    /// An iteration that needs more memory has work enough for all threads, and may be in a loop just to save memory.
    parallel_iteration_bytes = 32 << 20,
    /// A smaller intermediate product may as well be stored whole as computed in blocks of rows.
    intermediate_bytes = shrunk(4 << 20),
    /// Smaller weights are packed in no time, so packing them ahead gains nothing.
    panel_weight_bytes = shrunk(2 << 10),
    /// A single row gains little from panels, but weights of this size get them so that larger batches can share them.
    single_row_weight_bytes = shrunk(256 << 10),
    /// Captured weights stay in memory beside their panels, so they are packed only up to this size in all.
    captured_weight_bytes = 512 << 20,
    /// Packing or computing an invariant before its loop takes memory, so a larger one stays in the loop.
    packed_invariant_bytes = 16 << 20,

    // Depths of sums. They decide how results are rounded, so none of them depends on the caches.

    /// A sum adds at most this many terms in a row. A longer one is taken as a tree, whose error grows with its depth.
    longest_chain = shrunk(64).max(3),
    /// A deeper matrix product is split in halves, since the routine adds up its blocks in a row.
    deepest_product = shrunk(1 << 17).max(256),
    /// Each part of a reduction that is done in two passes has at least this many points.
    partial_points = shrunk(4096),

    // Counts for products and convolutions.

    /// With fewer columns, most of each vector of the matrix routine would be empty.
    product_columns = 5,
    /// A product in generated code with this many multiplications computes several rows at once.
    jammed_points = shrunk(1024),
    /// A product whose rows vary also gets generated code for a single row, if that has at most this many multiplications.
    generated_row_points = 1 << 16,
    /// A product that is no deeper, and whose columns fit one cache line, takes less time than the routine needs to find its rows.
    shallow_depth = 12,
    /// Weights with fewer columns are not packed into panels.
    panel_columns = 8,
    /// A loop of fewer iterations does not pay for packing its invariants.
    packed_loop_iterations = 6,
    /// A contracted axis this long is worth the innermost loop.
    long_axis = 8,
    /// A convolution's tap of fewer features is not worth checking against the borders.
    bordered_features = shrunk(16).max(8),
    /// A convolution with fewer features fills its vectors better along the pixels.
    innermost_features = shrunk(8).max(2),
    /// The phases of a transposed convolution with fewer features are joined, to fill the tiles of the matrix routine.
    joined_features = 32,
    /// The products of a convolution's taps and pixels are stored if they are at most this many times as large as its input.
    tap_product_growth = 5,
    /// A convolution's input is stored with its padding if the routine would copy it this many times over at the borders.
    staged_copies = 3,
    /// Its windows must also be this deep, so that those copies would leave the L1 cache.
    padded_depth = 1024,
    /// Both sides of an intermediate product that is computed in blocks of rows are at least this long.
    intermediate_side = shrunk(384).max(8),
    /// The product is also at least this many times larger than its operands.
    intermediate_growth = 4,
    /// A block of it has this many rows, which pay for reading the other operand again.
    block_rows = shrunk(128).max(4),
    /// It has down to a quarter of those rows if it would otherwise have more elements than this.
    block_elements = shrunk(2 << 20),
    /// Attention over this many keys looks for those that its mask hides.
    masked_keys = shrunk(256).max(4),
    /// It must have this many scores in all, to pay for the search.
    masked_scores = shrunk(2048),
    /// It does not look if this many queries share under half as many rows of the mask.
    masked_queries = shrunk(64).max(2),
    /// It skips keys in blocks of this many.
    masked_block = shrunk(32).max(2),
    /// A product with this many multiplications stores a vector operand rather than compute it for every few columns.
    large_matrix_elements = 1 << 20,
    /// It does so only if each element of the vector meets a row of this length.
    long_row = 256,

    // Layouts.

    /// An axis of this extent is long enough to be moved innermost.
    vector_axis = shrunk(16).max(2),
    /// A longer last axis fills its vectors well enough.
    longest_moved_axis = 64,
    /// A long axis that goes innermost is cut into blocks of about this length.
    layout_block = shrunk(256).max(4),
    /// A change of layout must save this many cycles.
    layout_gain_cycles = shrunk(2000),
    /// It must also save the time of the ops that it concerns, divided by this.
    layout_gain_divisor = 6,

    // Counts for everything else.

    /// A row of this many vectors hides the masked store that its end needs if it is computed in place.
    masked_row_vectors = shrunk(32),
    /// A cheap value that is read this many times over is worth storing.
    rereads = 8,
    /// So is a column of this length, which is then read in vectors.
    reread_column = shrunk(32).max(2),
    /// So is a small value that is read in this many different orders.
    reread_orders = 6,
    /// Its readers must have this many points in all.
    reread_points = shrunk(1 << 16),
    /// A row of up to this many points takes little longer than finding its place does.
    short_row_points = 64,
    /// A nest with this many points gets a second copy of its code, for those that are away from every border.
    interior_points = shrunk(1024),
    /// A `pad` of this size that puts holes in its rows is stored.
    spread_elements = shrunk(256),
    /// A row of at most this many keys is sorted by comparing every pair of them, in generated code.
    counted_keys = shrunk(32),
    /// A smaller transposition is generated code, and not a call of the routine.
    transposed_elements = shrunk(1024),
    /// So is one of up to this size in a branch of a loop of tiny steps, which can then be one native function.
    branch_transposed_elements = 1 << 18,
    /// Both axes that it swaps are at least this long, or it is generated code too.
    transposed_side = 8,
    /// A call of that routine takes a multiple of this many rows, so that it uses whole cache lines of the source.
    transposed_rows = 16,
    /// A transposition with too few rows for that is cut into runs of about this many columns.
    transposed_columns = shrunk(256).max(8),
    /// Summing a scatter's updates apart goes over them five times, which pays if the array is this many times larger.
    sparsity = 8,
    /// A reduction of up to this many elements is written out as an expression.
    unrolled_elements = 9,
    /// So is a product that sums up to this many terms.
    unrolled_depth = 4,
    /// A loop of elementwise ops with up to this many iterations is unrolled.
    unrolled_iterations = 8,
    /// It pays to compile a run of this many small steps as one function.
    joined_steps = shrunk(4).max(2),
    /// It does so only in a loop of at least this many iterations.
    joined_iterations = shrunk(32),
    /// Blocking a loop's steps pays if this many fit the cache together.
    wavefront_iterations = shrunk(3),
    /// A scatter-add of this many elements is worth sharing between threads.
    shared_scatter_updates = shrunk(16_384),
    /// A triangular solve of up to this order becomes elementwise ops.
    substituted_order = 4,
    /// It does so only if each matrix has this many right-hand sides.
    substituted_vectors = shrunk(64).max(2),
    /// Fewer small matrices are factorized one at a time, and not one in each lane.
    matrices_in_lanes = 3,
    /// With this many small matrices, it pays to make them square for the SVD in lanes.
    matrices_made_square = 8,
    /// Up to this order, a factorization with one matrix in each lane beats the built-in routine.
    order_in_lanes = 32,
    /// A loop whose trip count is unknown is taken to have this one.
    guessed_trip_count = 8,
    /// A function of fewer ops than this has all its calls inlined, since it compiles quickly anyway.
    inlined_ops = shrunk(10_000),
    /// A larger one keeps the calls of a layer that has this many ops.
    layer_ops = shrunk(50),
    /// It must call that layer this many times.
    layer_calls = shrunk(4).max(2),
    /// Up to this many elements, interpreting an op takes less time than compiling it.
    interpreted_elements = 4096,
}

impl MachineModel {
    /// The model of a machine with these caches. Tests give a `divisor` above 1, which shrinks the thresholds so that small
    /// programs take the paths of large ones.
    pub fn of(caches: Caches, divisor: usize) -> Self {
        let Caches { l1, l2, l3 } = caches.at_most(Caches::TYPICAL);
        Self::new([l1, l2, l3], divisor)
    }

    /// Whether a product of an `[m, k]` matrix and a `[k, n]` one is large enough for the matrix routine.
    pub fn is_for_matrix_routine(&self, [m, k, n]: [usize; 3], dtype: DType) -> bool {
        let is_shallow = k <= self.shallow_depth && n.saturating_mul(dtype.size()) <= CACHE_LINE;
        m > 1
            && k > 1
            && n >= self.product_columns
            && !is_shallow
            && m.saturating_mul(n).saturating_mul(k)
                > self.product_start_cycles * self.multiply_adds_per_cycle
    }
}

/// The model of a typical machine.
impl Default for MachineModel {
    fn default() -> Self {
        Self::of(Caches::TYPICAL, 1)
    }
}
