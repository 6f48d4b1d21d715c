//! Fused kernels against the built-in ops. Each group also prints the memory that each plan takes, and the speeds
//! relative to its first case, from calls made in turn so that the machine's noise falls on all alike.

use std::time::Instant;

use criterion::{Criterion, criterion_group, criterion_main};
use tracelo::Specialized;
use tracelo::fuser::fuse;
use tracelo::kernels::{self, Int4Blocks, Int8Channels, Tiling};
use tracelo::prelude::*;

type Triple = (Array, Array, Array);

const ROUNDS: usize = 25;
/// A round makes several calls, so that the later ones find the caches as warm as a loop of calls would.
const CALLS_IN_A_ROUND: usize = 4;

struct Case {
    name: &'static str,
    compiled: Specialized<Triple, Array>,
    argument: Triple,
}

impl Case {
    fn new(name: &'static str, f: impl Fn(&Triple) -> Array, argument: Triple) -> Self {
        Self { name, compiled: jit(|argument: Triple| f(&argument)).compile(&argument).unwrap(), argument }
    }

    fn milliseconds(&self) -> f64 {
        let start = Instant::now();
        self.compiled.call(self.argument.clone()).unwrap();
        start.elapsed().as_secs_f64() * 1e3
    }
}

fn compare(criterion: &mut Criterion, title: &str, cases: &[Case]) {
    let mut group = criterion.benchmark_group(format!("fusible/{title}"));
    group.sample_size(10);
    for case in cases {
        group.bench_function(case.name, |bencher| bencher.iter(|| case.milliseconds()));
    }
    group.finish();

    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for (case, times) in cases.iter().zip(&mut times) {
            times.extend((0..CALLS_IN_A_ROUND).map(|_| case.milliseconds()));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let median = |case: usize| times[case][times[case].len() / 2];
    for (number, case) in cases.iter().enumerate() {
        let (ms, peak) = (median(number), case.compiled.executable().peak_bytes().unwrap());
        println!(
            "in turn: {title}/{:<9} {ms:6.2} ms, speed {:.2}, peak {peak} bytes",
            case.name,
            median(0) / ms
        );
    }
}

fn noise(shapes: [&[usize]; 3]) -> Triple {
    [0, 1, 2].map(|seed| random::normal(&random::key(seed), shapes[seed as usize], DType::F32)).into()
}

fn fusible(criterion: &mut Criterion) {
    let built_in = |(x, w, bias): &Triple| nn::gelu(&(x.matmul(w) + bias));
    let tiled = fuse(|(x, w, bias): &Triple| nn::gelu(&(kernels::matmul(x, w, Tiling::default()) + bias)));

    let (x, w, bias) = noise([&[1, 4096], &[4096, 4096], &[4096]]);
    // Each case has weights of its own, so that no case warms the cache for another.
    let with = |weights: Array| (x.clone(), weights, bias.clone());
    let row = [
        Case::new("built_in", built_in, with(-&w)),
        Case::new("f32", &tiled, with(w.clone())),
        Case::new("int8", &tiled, with(Int8Channels::quantize(&w, 0))),
        Case::new("int4", &tiled, with(Int4Blocks::quantize(&w, 32))),
    ];
    compare(criterion, "row", &row);

    let square = noise([&[1024, 1024], &[1024, 1024], &[1024]]);
    let slope = |f: &dyn Fn(&Triple) -> Array, it: &Triple| grad(|it| f(it).square().sum(..))(it).1;
    let around = |(x, w, bias): &Triple| nn::gelu(&(kernels::matmul(&x.tanh(), w, Tiling::default()) + bias));
    let unfused = Case::new("unfused", |it| slope(&around, it), square.clone());
    compare(
        criterion,
        "gradient",
        &[unfused, Case::new("fused", |it| slope(&fuse(around), it), square.clone())],
    );
    compare(
        criterion,
        "square",
        &[Case::new("built_in", built_in, square.clone()), Case::new("tiled", &tiled, square)],
    );

    let heads = noise([&[4096, 1, 64]; 3]);
    let fused = fuse(|(q, k, v): &Triple| kernels::attention(q, k, v, false, Tiling::default()));
    let unfused = Case::new("unfused", |(q, k, v)| nn::attention(q, k, v, None), heads.clone());
    compare(criterion, "attention", &[unfused, Case::new("fused", fused, heads)]);
}

criterion_group!(benches, fusible);
criterion_main!(benches);
