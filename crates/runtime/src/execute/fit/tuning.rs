//! The part of the machine model by which work is cut up for the caches and the threads. Times are in cycles of one core,
//! and sizes in bytes.

use crate::execute::routines::TILE_ROWS;

/// The bytes of the three levels of cache that the thresholds were tuned on.
pub const TYPICAL_CACHES: [usize; 3] = [32 << 10, 512 << 10, 32 << 20];

/// Declares a struct from a table of its fields and their values. The values may depend on the sizes of the caches, and may
/// be `shrunk` by a divisor.
#[doc(hidden)]
#[macro_export]
macro_rules! thresholds {
    (
        $(#[$note:meta])* $visibility:vis struct $name:ident { $(#[$mark:meta] $part:ident: $ty:ty = $made:expr)? }
        |$caches:pat_param, $divisor:ident, $shrunk:ident|
        $($(#[$doc:meta])* $field:ident = $value:expr,)*
    ) => {
        $(#[$note])*
        $visibility struct $name { $(#[$mark] pub $part: $ty,)? $($(#[$doc])* pub $field: usize,)* }

        impl $name {
            $visibility fn new($caches: [usize; 3], $divisor: usize) -> Self {
                let $shrunk = |tuned: usize| tuned.div_ceil($divisor);
                Self { $($part: $made,)? $($field: $value,)* }
            }
        }
    };
}

thresholds! {
    #[derive(Clone, Debug)]
    pub struct Tuning {}
    |[l1, l2, l3], divisor, shrunk|

    /// Sharing a group between threads pays only if it has a cycle of work for this many bytes that then move between cores.
    moved_bytes_per_cycle = 2048 / shrunk(1024),
    /// Less work than this is done before another thread would have joined in.
    parallel_cycles = shrunk(16_000),
    /// A block of a kernel's rows takes at most this long, since a call can be stopped only between blocks.
    longest_block_cycles = 10_000_000,
    /// A dispatch should touch this much in one block: enough to pay for the call, and little enough for the L1 cache.
    l1_block_bytes = shrunk(l1 * 3 / 4),
    /// It may touch this much in one block, which the next dispatch of its group then finds in the L2 cache.
    l2_block_bytes = shrunk(l2 * 25 / 32),
    /// The routines of a group may have this much workspace together.
    workspace_bytes = shrunk(l2 * 5 / 4),
    /// A smaller array stays in cache without being cut into blocks.
    blocked_bytes = shrunk(l1 * 3 / 2),
    /// A packed block of a product's right operand has this size.
    packed_bytes = shrunk(l2 / 2),
    /// A right operand of this size comes from main memory.
    streamed_bytes = shrunk(l3 * 3 / 4),
    /// An array that is read again and again stays in cache if it has at most this size.
    most_reread_bytes = l2,
    /// Rows that lie a multiple of this apart compete for the same sets of the L1 cache.
    colliding_stride_bytes = 1024,
    /// A block takes this much of each row of a right operand that comes from main memory.
    streamed_row_bytes = 2048,
    /// A block of a product has at most this depth.
    block_depth = shrunk(1024),
    /// A streamed block has this depth. A power of two would make its panels compete for cache sets.
    streamed_depth = 56,
    /// A left operand that is read down its columns touches a cache line at every step, so its blocks have this depth.
    strided_depth = 256,
    /// A product's rows are copied if they come in runs of at most this size.
    scattered_run_bytes = 512,
    /// Each row must also meet this many columns.
    staged_columns = shrunk(128),
    /// Fewer rows are not worth sharing between threads, so the columns are shared.
    shared_rows = 8 * TILE_ROWS,
    /// Each thread may read all of a quantized product's weights for a few rows, if they have at most this size.
    shared_weight_bytes = shrunk(2 * l2),
    /// A thread's share of the columns has at least this many elements of the right operand.
    shared_elements = 8192,
    /// With no more rows than this, packing would cost more than it saves.
    unpacked_rows = 2 * TILE_ROWS,
    /// This many rows pay for packing a block again.
    repacked_rows = 256,
    /// Each block of columns reads the whole left operand again, so there are at most this many.
    column_blocks = 32,
    /// This many blocks keep the threads busy. Plans assume no fewer, so that they are much the same on any machine.
    parallel_blocks = 4,
}

impl Default for Tuning {
    fn default() -> Self {
        Self::new(TYPICAL_CACHES, 1)
    }
}
