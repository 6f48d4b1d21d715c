//! Fetches memory while the butterflies run. Moving a tile in and out would otherwise take as long as transforming it.

use crate::execute::routines::CACHE_LINE;
use crate::execute::routines::simd::prefetch;

/// What is fetched must stay in this much of the L2 cache.
const MOST_BYTES: usize = 256 << 10;

/// The next tile's input and this one's result, in pieces of two registers.
pub(super) struct Upcoming {
    next: [*const u8; 2],
    stride: usize,
    pieces: usize,
}

impl Upcoming {
    /// The pieces of both arrays are `stride` bytes apart.
    #[inline(always)]
    pub(super) fn new<V>(starts: [*const u8; 2], stride: usize, pieces: usize) -> Self {
        // Pieces that lie a power of two apart can use only some of the cache's sets.
        let taken = pieces.saturating_mul((2 * size_of::<V>()).max(1 << stride.trailing_zeros().min(16)));
        // A piece's first line is the last of its neighbour, unless both are aligned.
        let next = starts.map(|start| start.wrapping_add(CACHE_LINE - 1));
        Self { next, stride, pieces: if taken <= MOST_BYTES { pieces } else { 0 } }
    }

    #[inline(always)]
    pub(super) fn fetch<V>(&mut self, pieces: usize) {
        if self.pieces == 0 {
            return;
        }
        self.pieces = self.pieces.saturating_sub(pieces);
        for _ in 0..pieces {
            for next in &mut self.next {
                for line in 0..(2 * size_of::<V>()).div_ceil(CACHE_LINE) {
                    prefetch(next.wrapping_add(line * CACHE_LINE));
                }
                *next = next.wrapping_add(self.stride);
            }
        }
    }
}
