//! Attention with a running softmax.

use tracelo::fuser::{Fusion, OutputFusion, Tile, decode, fusible, tiles};

use super::{Tiling, finished, fold_blocks, promoted};
use crate::library::common::*;

/// `softmax(query @ key^T / sqrt(features)) @ value`, as a fusible that holds only one block of scores at a time:
/// the tiling's rows of queries by its depth of keys. With `causal`, query `i` sees the keys up to `i`.
///
/// The arrays are `[..., positions, heads, features]`, as for [`nn::attention`], to which shapes that need
/// broadcasting go.
#[track_caller]
pub fn attention(query: &Array, key: &Array, value: &Array, causal: bool, tiling: Tiling) -> Array {
    let body = move |(query, key, value): (Fusion, Fusion, Fusion), output: Option<OutputFusion>| {
        let dtype = promoted(promoted(query.dtype(), key.dtype()), value.dtype());
        let (batch, queries, keys, features, width) = match (query.shape(), key.shape(), value.shape()) {
            ([a @ .., queries, features], [b @ .., keys, f], [c @ .., k, width])
                if (a, b, features, keys) == (b, c, f, k) && *keys > 0 && dtype.is_float() =>
            {
                (a, *queries, *keys, *features, *width)
            }
            (queries, keys, _) => {
                let positions = |shape: &[usize]| arange(0..shape.iter().rev().nth(1).copied().unwrap_or(0));
                let mask = causal.then(|| positions(queries).expand_dims(1).ge(positions(keys)));
                let [query, key, value] =
                    [query.call(), key.call(), value.call()].map(|x| x.swapaxes(-3, -2));
                return nn::attention(&query, &key, &value, mask.as_ref()).swapaxes(-3, -2);
            }
        };
        let [tile_rows, _, tile_depth] = tiling.extents([queries, width, keys], [256, width, 512]);
        // A block may have no finite score, and -inf minus -inf is NaN.
        let lowest = if dtype == DType::F64 { f64::MIN } else { f32::MIN.into() };
        let ones = vec![1; batch.len()];
        let shape_of = |leading: &[usize], rows: usize, columns: usize| [leading, &[rows, columns]].concat();
        tiles(shape_of(batch, queries, width), shape_of(&ones, tile_rows, width.max(1)), |tile| {
            let (leading, first_query) = (&tile.starts()[..batch.len()], &tile.starts()[batch.len()]);
            let rows = tile.shape()[batch.len()];
            let leading_shape = &tile.shape()[..batch.len()];
            let read = |x: &Fusion, start: &Array, rows: usize, columns: usize| {
                let starts = [leading, &[start.clone(), 0.into()]].concat();
                let tile = Tile::new(starts, shape_of(leading_shape, rows, columns));
                decode(&x.tile(&tile)).astype(dtype.widened())
            };
            let query = read(&query, first_query, rows, features) / (features as f64).sqrt();
            // The state is the largest score so far, and the sums of the weights and of the weighted values relative to
            // it.
            let step = |start: &Array, size, state: Option<(Array, Array, Array)>| {
                let mut scores = query.matmul(&read(&key, start, size, features).swapaxes(-1, -2));
                if causal {
                    let is_seen = (arange(0..rows) + first_query).expand_dims(1).ge(arange(0..size) + start);
                    scores = where_(is_seen, scores, f64::NEG_INFINITY);
                }
                let own_peak = stop_gradient(&scores.max(KeepDims(-1)).maximum(lowest));
                let peak = state.as_ref().map_or(own_peak.clone(), |state| state.0.maximum(own_peak));
                let weights = (scores - &peak).exp();
                let total = weights.sum(KeepDims(-1));
                let sum = weights.matmul(&read(&value, start, size, width));
                let Some((old_peak, old_total, old_sum)) = state else { return (peak, total, sum) };
                let decay = (old_peak - &peak).exp();
                (peak, old_total * &decay + total, old_sum * &decay + sum)
            };
            let (_, total, sum) = fold_blocks(keys, tile_depth, step);
            finished((sum / total).astype(dtype), output.as_ref(), tile)
        })
    };
    // The kernel takes one head at a time, and tiles pass through these transpositions.
    let by_head = (query.swapaxes(-3, -2), key.swapaxes(-3, -2), value.swapaxes(-3, -2));
    fusible(body).named("attention").call(&by_head).swapaxes(-3, -2)
}
