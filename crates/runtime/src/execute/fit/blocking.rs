//! How a matrix product is cut up for the caches and the threads.

use super::Tuning;
use super::product::{Loop, Product, axes, segments};
use crate::execute::routines::{
    Activations, CACHE_LINE, Gemm, MOST_STRIPS, QuantizedProduct, Reading, Segment, TILE_ROWS, extent,
    panel_bytes,
};

struct Blocks {
    reading: Reading,
    depth: usize,
    columns: usize,
    strips: usize,
}

impl Product {
    /// Returns the call of the routine, and what the rows in one call of it should be a multiple of.
    pub(super) fn blocked(&self, tuning: &Tuning) -> (Gemm, usize) {
        let Blocks { reading, depth, columns, strips } = match self.panel_stride {
            Some(stride) => self.of_panels(tuning, stride),
            None => self.to_pack(tuning),
        };
        let gemm = Gemm {
            arithmetic: self.arithmetic,
            stored: self.stored,
            isa: self.isa,
            origins: self.origins.clone(),
            batch: axes(&self.batch),
            m: axes(&self.m),
            n: self.n,
            k_strides: self.k[self.k.len() - 1].axis.strides,
            k_blocks: cut_into_blocks(&self.k, depth),
            block_columns: columns,
            strips,
            reading,
            stages_rows: self.has_scattered_rows(columns, tuning),
            borders: self.borders.clone(),
        };
        let grain = self.grain(&gemm, tuning);
        (gemm, grain)
    }

    /// Returns the rows, the depth, and the number of products.
    fn extents(&self) -> [usize; 3] {
        [&self.m, &self.k, &self.batch].map(|loops| extent(&axes(loops)))
    }

    /// Returns the depth that cuts the contracted axes into equal parts of at most `words` steps.
    fn depth(&self, words: usize, tuning: &Tuning) -> usize {
        let arithmetic = self.arithmetic;
        let (all, inner) = (self.extents()[1], self.k[self.k.len() - 1].axis);
        let is_strided = inner.strides[0].unsigned_abs() * self.stored[0].size() > CACHE_LINE;
        let deepest = if is_strided { words.min(tuning.strided_depth) } else { words } * arithmetic.depth();
        all.div_ceil(all.div_ceil(deepest)).next_multiple_of(arithmetic.depth())
    }

    /// Whether each row of the left operand is in short runs that lie far apart, as attention's heads do, and meets enough
    /// `columns` to pay for a dense copy.
    fn has_scattered_rows(&self, columns: usize, tuning: &Tuning) -> bool {
        let (inner, outer) = self.k.split_last().expect("a contracted axis");
        let row = self.m[self.m.len() - 1].axis;
        let is_apart = |it: &Loop| it.axis.strides[0].abs() >= row.strides[0].abs() * row.extent as isize;
        columns >= tuning.staged_columns
            && inner.axis.strides[0] == 1
            && (CACHE_LINE..=tuning.scattered_run_bytes)
                .contains(&(inner.axis.extent * self.stored[0].size()))
            && !outer.is_empty()
            && outer.iter().all(is_apart)
    }

    /// Whether one product's panels stay in the cache, and so cost nothing to read again.
    fn has_cached_panels(&self, tuning: &Tuning) -> bool {
        let column_bytes = self.extents()[1] * self.arithmetic.word_bytes();
        self.n.extent.saturating_mul(column_bytes) <= 2 * tuning.packed_bytes
    }

    /// Threads share rows where they can, since a group can then finish each block of them while it is in cache.
    /// Otherwise they share columns, so that each reads only its part of the weights.
    fn of_panels(&self, tuning: &Tuning, stride: isize) -> Blocks {
        let ([rows, _, batch], arithmetic) = (self.extents(), self.arithmetic);
        let fewest_rows = tuning.shared_rows * if self.has_cached_panels(tuning) { 2 } else { 8 };
        let shares_rows = batch >= tuning.parallel_blocks || rows >= fewest_rows;
        let line = CACHE_LINE / arithmetic.word_bytes();
        let lines = self.n.extent / line;
        // An even number of equal blocks leaves neither of two threads waiting.
        let width = [4, 3].into_iter().find(|width| lines.is_multiple_of(2 * width)).unwrap_or(4);
        let shared_columns = width * line * lines.div_ceil(width * tuning.column_blocks);
        let columns = if shares_rows { self.n.extent } else { shared_columns };
        let depth = self.depth(tuning.block_depth, tuning);
        Blocks { reading: Reading::Panels { stride }, depth, columns, strips: MOST_STRIPS }
    }

    /// Chooses blocks of the right operand that fit the cache, and whether they are worth packing.
    fn to_pack(&self, tuning: &Tuning) -> Blocks {
        let arithmetic = self.arithmetic;
        let panel = panel_bytes(self.isa).max(CACHE_LINE) / arithmetic.word_bytes();
        let columns = |count: usize| self.n.extent.div_ceil(count).next_multiple_of(panel);
        let ([rows, all, batch], n, inner) = (self.extents(), self.n, self.k[self.k.len() - 1].axis);
        let (size, block_bytes) = (self.stored[1].size(), tuning.packed_bytes);
        let has_dense_rows = n.strides[1] == 1;
        let is_streamed = has_dense_rows
            && rows <= tuning.unpacked_rows
            && n.extent * size >= 2 * tuning.streamed_row_bytes
            && (n.extent * size).saturating_mul(all) >= tuning.streamed_bytes;
        if is_streamed {
            let count = (n.extent * size)
                .div_ceil(tuning.streamed_row_bytes)
                .next_multiple_of(tuning.parallel_blocks);
            let depth = self.depth(tuning.streamed_depth, tuning);
            return Blocks { reading: Reading::Streamed, depth, columns: columns(count), strips: 1 };
        }
        let depth = self.depth(tuning.block_depth, tuning);
        // Rows that lie close together are as good as packed.
        let row_bytes = inner.strides[1].unsigned_abs() * size;
        let is_compact = row_bytes * inner.extent <= block_bytes
            && !row_bytes.is_multiple_of(tuning.colliding_stride_bytes);
        let is_in_place = has_dense_rows
            && arithmetic.takes(self.stored[1])
            && self.k.len() == 1
            && rows <= if is_compact { 4 * tuning.unpacked_rows } else { tuning.unpacked_rows };
        let column_bytes = depth / arithmetic.depth() * arithmetic.word_bytes();
        let mut count = (n.extent.next_multiple_of(panel) * column_bytes).div_ceil(block_bytes);
        if rows * batch < tuning.shared_rows {
            let wanted = count.max(n.extent * all / tuning.shared_elements).next_power_of_two();
            count = wanted.min(n.extent.div_ceil(panel));
        }
        let reading = if is_in_place { Reading::InPlace } else { Reading::Packed };
        Blocks { reading, depth, columns: columns(count), strips: 1 }
    }

    fn grain(&self, gemm: &Gemm, tuning: &Tuning) -> usize {
        let [rows, depth, _] = self.extents();
        let is_one_of_many = gemm.rows() / rows >= tuning.parallel_blocks;
        // Long rows go in blocks that a group can hold twice, with room to spare.
        let row_bytes = depth.max(self.n.extent) * gemm.arithmetic.word_bytes();
        let held = tuning.l2_block_bytes * 2 / 5 / row_bytes;
        if let Reading::Panels { .. } = gemm.reading {
            let held = if self.has_cached_panels(tuning) { held } else { rows };
            let shares = rows.div_ceil(held.clamp(3 * TILE_ROWS, tuning.shared_rows));
            return match gemm.block_columns < gemm.n.extent {
                true if is_one_of_many => rows,
                _ if is_one_of_many => rows.div_ceil(shares),
                _ => rows.div_ceil(shares.next_multiple_of(tuning.parallel_blocks)),
            };
        }
        let is_short = rows <= tuning.repacked_rows / 2 && (rows <= held || self.batch.is_empty());
        match gemm.k_blocks.len() {
            1 if rows <= tuning.shared_rows || (is_one_of_many && is_short) => rows,
            1 => tuning.shared_rows / 2,
            // Every call packs anew.
            _ if is_one_of_many && rows <= 2 * tuning.repacked_rows => rows,
            _ => rows
                .div_ceil(rows.div_ceil(tuning.repacked_rows).next_multiple_of(2))
                .next_multiple_of(TILE_ROWS),
        }
    }
}

impl QuantizedProduct {
    /// Returns the product with its blocks, and what the rows in one call of it should be a multiple of. As with panels of
    /// floats, threads share the rows if there are enough to pay for each thread reading all the weights.
    pub(super) fn blocked(self, tuning: &Tuning) -> (Self, usize) {
        let is_cached = self.matrix_bytes() <= tuning.shared_weight_bytes;
        let shares_columns = self.rows < tuning.shared_rows * if is_cached { 2 } else { 8 };
        let (fewest, most) = match self.activations {
            // Each block of rows decodes the weights again.
            Activations::Floats => (2 * tuning.shared_rows, tuning.repacked_rows),
            _ if is_cached => (tuning.shared_rows / 4, tuning.packed_bytes / self.format.depth),
            _ => (tuning.shared_rows, tuning.packed_bytes / self.format.depth),
        };
        let evenly = |most: usize, multiple: usize| {
            self.rows
                .div_ceil(self.rows.div_ceil(most).next_multiple_of(multiple))
                .next_multiple_of(2 * TILE_ROWS)
        };
        let (block_rows, grain) = match shares_columns {
            true => (evenly(most.max(fewest), 1).min(self.rows), 1),
            false => (evenly(most.clamp(fewest, 2 * tuning.shared_rows), 1), evenly(fewest, 2)),
        };
        (Self { block_rows: block_rows.max(grain).next_multiple_of(2), shares_columns, ..self }, grain)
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
