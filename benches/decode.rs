//! Measures how near decoding one token comes to the memory's bandwidth, for layers of the shape of Llama 3.2 1B.
//! Decoding steps alternate with plain reads of as many bytes, since the speeds of both drift.

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;
use tracelo::kernels::{Int4Blocks, Int8Channels};
use tracelo::prelude::*;

const LAYERS: usize = 8;
const WIDTH: usize = 2048;
const HIDDEN: usize = 8192;
const HEAD: usize = 64;
const KEY_HEADS: usize = 8;
const VOCABULARY: usize = 16384;
const POSITIONS: usize = 256;
const ROUNDS: usize = 11;
const TOKENS: i32 = 5;

#[derive(Clone, Tree)]
struct Layer {
    query: Array,
    key: Array,
    value: Array,
    mix: Array,
    gate: Array,
    up: Array,
    down: Array,
}

/// Keys and values: heads by positions by features.
type Cache = (Array, Array);

fn project(x: &Array, weights: &Array) -> Array {
    x.astype(weights.dtype()).matmul(weights).astype(DType::F32)
}

fn rotated(x: &Array, position: &Array) -> Array {
    let angles = (arange(0..HEAD / 2).astype(DType::F32) * -0.41).exp() * position.astype(DType::F32);
    let ([a, b], cos, sin) = (x.split(-1), angles.cos(), angles.sin());
    concatenate([&a * &cos - &b * &sin, a * sin + b * cos], -1)
}

impl Layer {
    fn apply(&self, x: Array, position: &Array, (keys, values): &mut Cache) -> Array {
        let normal = nn::rms_norm(&x, 1e-5);
        let [query, key, value] = [&self.query, &self.key, &self.value]
            .map(|it| project(&normal, it).reshape([KEY_HEADS as i64, -1, HEAD as i64]));
        let at = [Array::from(0), position.clone(), Array::from(0)];
        *keys = lax::dynamic_update_slice(keys, &rotated(&key, position), &at);
        *values = lax::dynamic_update_slice(values, &value, &at);
        let scores = einsum("hqd,hkd->hqk", [&rotated(&query, position), &*keys]) / (HEAD as f64).sqrt();
        let weights = nn::softmax(&where_(arange(0..POSITIONS).le(position), &scores, f64::NEG_INFINITY), -1);
        let x = x + project(&einsum("hqk,hkd->hqd", [&weights, &*values]).reshape([1, WIDTH]), &self.mix);
        let normal = nn::rms_norm(&x, 1e-5);
        &x + project(&(nn::silu(&project(&normal, &self.gate)) * project(&normal, &self.up)), &self.down)
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Touches each cache line. Each thread reads four streams at once, which is faster than one.
fn read(words: &[u32]) {
    words.par_chunks(words.len().div_ceil(rayon::current_num_threads())).for_each(|share| {
        let quarter = share.len() / 4;
        let line = |at: usize| (0..4).fold(0, |sum, stream| sum ^ share[stream * quarter + at]);
        black_box((0..quarter).step_by(16).fold(0, |sum, at| sum ^ line(at)));
    });
}

fn measure(name: &str, store: impl Fn(Array) -> Array) -> tracelo::Result<()> {
    let (mut seed, store) = (0, jit(store));
    let mut matrix = |rows: usize, columns: usize| {
        seed += 1;
        store.apply(random::normal(&random::key(seed), [rows, columns], DType::F32) / (rows as f64).sqrt())
    };
    let layer = |_| Layer {
        query: matrix(WIDTH, WIDTH),
        key: matrix(WIDTH, KEY_HEADS * HEAD),
        value: matrix(WIDTH, KEY_HEADS * HEAD),
        mix: matrix(WIDTH, WIDTH),
        gate: matrix(WIDTH, HIDDEN),
        up: matrix(WIDTH, HIDDEN),
        down: matrix(HIDDEN, WIDTH),
    };
    let model = tracelo::freeze(((0..LAYERS).map(layer).collect::<Vec<_>>(), matrix(WIDTH, VOCABULARY)));
    let empty = || zeros([KEY_HEADS, POSITIONS, HEAD], DType::F32);
    let mut caches: Vec<Cache> = (0..LAYERS).map(|_| (empty(), empty())).collect();
    let step = jit(|(mut caches, x, position): (Vec<Cache>, Array, Array)| {
        let x = model.0.iter().zip(&mut caches).fold(x, |x, (layer, cache)| layer.apply(x, &position, cache));
        (caches, project(&nn::rms_norm(&x, 1e-5), &model.1))
    })
    .donate(0);

    let bytes: usize =
        [model.leaves(), caches.leaves()].concat().iter().map(|it| it.size() * it.dtype().bits() / 8).sum();
    let (memory, x) =
        (arange(0..bytes / 4).astype(DType::U32), random::normal(&random::key(0), [1, WIDTH], DType::F32));
    let (words, mut samples) = (memory.as_slice::<u32>()?, Vec::new());
    for _ in 0..ROUNDS {
        let mut steps = Vec::new();
        for position in 0..TOKENS {
            let start = Instant::now();
            (caches, _) = step.call((caches, x.clone(), Array::from(position)))?;
            steps.push(start.elapsed().as_secs_f64());
        }
        samples.push([median(steps.into_iter()), median((0..TOKENS).map(|_| seconds(|| read(words))))]);
    }
    let [decoding, reading] = [0, 1].map(|which| median(samples.iter().map(|it| it[which])));
    println!(
        "{name}: {} MB in {:.2} ms, {:.1} GB/s of {:.1} GB/s, {:.0}%",
        bytes / 1_000_000,
        decoding * 1e3,
        bytes as f64 / decoding / 1e9,
        bytes as f64 / reading / 1e9,
        100.0 * median(samples.iter().map(|it| it[1] / it[0])),
    );
    Ok(())
}

fn main() -> tracelo::Result<()> {
    measure("bf16", |weights| weights.astype(DType::BF16))?;
    measure("int8", |weights| Int8Channels::quantize(&weights, 0))?;
    measure("int4", |weights| Int4Blocks::quantize(&weights, 32))
}
