//! How a matrix product is cut up for the caches and the threads.

use super::Product;
use super::contraction::{Loop, axes, segments};
use crate::common::*;
use crate::compile::Target;
use crate::thresholds::Thresholds;
use tracelo_runtime::execute::routines::{
    Arithmetic, CACHE_LINE, FEW_ROWS, Gemm, MOST_STRIPS, Reading, Segment, TILE_ROWS, extent, panel_bytes,
};

/// How much of each row a block takes of a right operand that comes from main memory.
const STREAMED_ROW_BYTES: usize = 2048;
/// Such a block's depth. It is not a power of two, or the panels would share cache sets.
const STREAMED_DEPTH: usize = 56;
/// The depth for a left operand that is read down its columns, and so touches a cache line at every step.
const STRIDED_DEPTH: usize = 256;
/// Otherwise a block is as deep as leaves it this wide.
const NARROWEST_BLOCK_BYTES: usize = 256;
/// Rows that lie a multiple of this apart share cache sets.
const COLLIDING_STRIDE_BYTES: usize = 1024;
/// Fewer rows than this are not worth sharing between threads, so the columns are shared.
const SHARED_ROWS: usize = 8 * TILE_ROWS;
/// How many elements of the right operand such a share has, at least.
const SHARED_ELEMENTS: usize = 8192;
/// So many blocks keep the threads busy without being cut.
const MANY_BLOCKS: usize = 4;
/// The rows that pay for packing a block again.
const REPACKED_ROWS: usize = 256;
/// Each block of columns reads the whole left operand again.
const MOST_COLUMN_BLOCKS: usize = 32;

struct Blocks {
    reading: Reading,
    depth: usize,
    columns: usize,
    strips: usize,
}

impl Product {
    /// The routine, and what the rows in one call of it should be a multiple of.
    pub fn blocked(&self, target: &Target) -> (Gemm, usize) {
        let (stored, has) = (self.contraction.stored, target.instructions);
        let arithmetic = match self.contraction.arithmetic {
            Arithmetic::F32 if stored == [DType::BF16; 2] && target.multiplies_bf16_pairs => {
                Arithmetic::Bf16Pairs
            }
            Arithmetic::IntegerPairs { .. } => {
                Arithmetic::IntegerPairs { has_vnni: has.multiplies_integer_pairs() }
            }
            plain => plain,
        };
        let Blocks { reading, depth, columns, strips } = match self.panel_stride {
            Some(stride) => self.of_panels(target, stride),
            None => self.to_pack(target, arithmetic),
        };
        let gemm = Gemm {
            arithmetic,
            stored,
            isa: target.isa,
            origins: self.contraction.origins.clone(),
            batch: axes(&self.batch),
            m: axes(&self.m),
            n: self.n,
            k_strides: self.k[self.k.len() - 1].axis.strides,
            k_blocks: cut_into_blocks(&self.k, depth),
            block_columns: columns,
            strips,
            reading,
            borders: self.contraction.borders(&self.m),
        };
        let grain = self.grain(&gemm, &target.thresholds);
        (gemm, grain)
    }

    /// The rows, the depth, and the number of products.
    fn extents(&self) -> [usize; 3] {
        [&self.m, &self.k, &self.batch].map(|loops| extent(&axes(loops)))
    }

    /// Equal parts of the contracted axes, of at most `words` steps.
    fn depth(&self, words: usize, arithmetic: Arithmetic) -> usize {
        let (all, inner) = (self.extents()[1], self.k[self.k.len() - 1].axis);
        let is_strided = inner.strides[0].unsigned_abs() * self.contraction.stored[0].size() > CACHE_LINE;
        let deepest = if is_strided { words.min(STRIDED_DEPTH) } else { words } * arithmetic.depth();
        all.div_ceil(all.div_ceil(deepest)).next_multiple_of(arithmetic.depth())
    }

    /// Whether one product's panels stay in the cache, and so cost nothing to read again.
    fn has_cached_panels(&self, thresholds: &Thresholds) -> bool {
        let column_bytes = self.extents()[1] * self.contraction.arithmetic.word_bytes();
        self.n.extent.saturating_mul(column_bytes) <= 2 * thresholds.packed_bytes
    }

    /// Threads share rows where they can, since a group can then finish each block of them while it is in cache.
    /// Otherwise they share columns, so that each reads only its part of the weights.
    fn of_panels(&self, Target { thresholds, .. }: &Target, stride: isize) -> Blocks {
        let ([rows, _, batch], arithmetic) = (self.extents(), self.contraction.arithmetic);
        let fewest_rows = SHARED_ROWS * if self.has_cached_panels(thresholds) { 2 } else { 8 };
        let shares_rows = batch >= MANY_BLOCKS || rows >= fewest_rows;
        let line = CACHE_LINE / arithmetic.word_bytes();
        let (lines, deepest) =
            (self.n.extent / line, thresholds.packed_bytes.div_ceil(NARROWEST_BLOCK_BYTES));
        // An even number of equal blocks leaves neither of two threads waiting.
        let width = [4, 3].into_iter().find(|width| lines.is_multiple_of(2 * width)).unwrap_or(4);
        Blocks {
            reading: Reading::Panels { stride },
            depth: self.depth(deepest, arithmetic),
            columns: if shares_rows {
                self.n.extent
            } else {
                width * line * lines.div_ceil(width * MOST_COLUMN_BLOCKS)
            },
            strips: MOST_STRIPS,
        }
    }

    /// Blocks of the right operand that fit the cache, and whether they are worth packing.
    fn to_pack(&self, Target { thresholds, isa, .. }: &Target, arithmetic: Arithmetic) -> Blocks {
        let panel = panel_bytes(*isa).max(CACHE_LINE) / arithmetic.word_bytes();
        let columns = |count: usize| self.n.extent.div_ceil(count).next_multiple_of(panel);
        let ([rows, all, batch], n, inner) = (self.extents(), self.n, self.k[self.k.len() - 1].axis);
        let (size, block_bytes) = (self.contraction.stored[1].size(), thresholds.packed_bytes);
        let has_dense_rows = n.strides[1] == 1;
        let is_streamed = has_dense_rows
            && rows <= FEW_ROWS
            && n.extent * size >= 2 * STREAMED_ROW_BYTES
            && (n.extent * size).saturating_mul(all) >= thresholds.streamed_bytes;
        if is_streamed {
            let count = (n.extent * size).div_ceil(STREAMED_ROW_BYTES).next_multiple_of(MANY_BLOCKS);
            return Blocks {
                reading: Reading::Streamed,
                depth: self.depth(STREAMED_DEPTH, arithmetic),
                columns: columns(count),
                strips: 1,
            };
        }
        let depth = self.depth(block_bytes.div_ceil(NARROWEST_BLOCK_BYTES), arithmetic);
        // Rows that lie close together are as good as packed.
        let row_bytes = inner.strides[1].unsigned_abs() * size;
        let is_compact =
            row_bytes * inner.extent <= block_bytes && !row_bytes.is_multiple_of(COLLIDING_STRIDE_BYTES);
        let is_in_place = has_dense_rows
            && arithmetic.takes(self.contraction.stored[1])
            && self.k.len() == 1
            && rows <= if is_compact { 4 * FEW_ROWS } else { FEW_ROWS };
        let column_bytes = depth / arithmetic.depth() * arithmetic.word_bytes();
        let mut count = (n.extent.next_multiple_of(panel) * column_bytes).div_ceil(block_bytes);
        if rows * batch < SHARED_ROWS {
            count =
                count.max(n.extent * all / SHARED_ELEMENTS).next_power_of_two().min(n.extent.div_ceil(panel));
        }
        let reading = if is_in_place { Reading::InPlace } else { Reading::Packed };
        Blocks { reading, depth, columns: columns(count), strips: 1 }
    }

    fn grain(&self, gemm: &Gemm, thresholds: &Thresholds) -> usize {
        let [rows, depth, _] = self.extents();
        let is_one_of_many = gemm.rows() / rows >= MANY_BLOCKS;
        // Long rows go in blocks that a group can hold twice, with room to spare.
        let row_bytes = depth.max(self.n.extent) * gemm.arithmetic.word_bytes();
        let held = thresholds.l2_block_bytes * 2 / 5 / row_bytes;
        if let Reading::Panels { .. } = gemm.reading {
            let held = if self.has_cached_panels(thresholds) { held } else { rows };
            let shares = rows.div_ceil(held.clamp(3 * TILE_ROWS, SHARED_ROWS));
            return match gemm.block_columns < gemm.n.extent {
                true if is_one_of_many => rows,
                _ if is_one_of_many => rows.div_ceil(shares),
                _ => rows.div_ceil(shares.next_multiple_of(MANY_BLOCKS)),
            };
        }
        match gemm.k_blocks.len() {
            1 if rows <= SHARED_ROWS
                || (is_one_of_many
                    && rows <= REPACKED_ROWS / 2
                    && (rows <= held || self.batch.is_empty())) =>
            {
                rows
            }
            1 => SHARED_ROWS / 2,
            // Every call packs anew.
            _ if is_one_of_many && rows <= 2 * REPACKED_ROWS => rows,
            _ => rows.div_ceil(rows.div_ceil(REPACKED_ROWS).next_multiple_of(2)).next_multiple_of(TILE_ROWS),
        }
    }
}

fn cut_into_blocks(k: &[Loop], depth: usize) -> Vec<Vec<Segment>> {
    let (inner, outer) = k.split_last().expect("a contracted axis");
    let (mut blocks, mut room) = (Vec::<Vec<Segment>>::new(), 0);
    for whole in segments(outer, inner.axis.extent) {
        let mut done = 0;
        while done < whole.length {
            if room == 0 {
                blocks.push(Vec::new());
                room = depth;
            }
            let length = room.min(whole.length - done);
            let offsets = [0, 1].map(|i| whole.offsets[i] + done as isize * inner.axis.strides[i]);
            blocks.last_mut().expect("a block with room").push(Segment { offsets, length, ..whole });
            (done, room) = (done + length, room - length);
        }
    }
    blocks
}
