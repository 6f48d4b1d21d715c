//! Fused kernels against the built-in ops. Each case also prints the memory that its plan takes.

use criterion::{Criterion, criterion_group, criterion_main};
use tracelo::fuser::fuse;
use tracelo::kernels::{self, Int4Blocks, Int8Channels, Tiling};
use tracelo::prelude::*;

type Triple = (Array, Array, Array);

fn noise(seed: u64, shape: &[usize]) -> Array {
    random::normal(&random::key(seed), shape, DType::F32)
}

fn fusible(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fusible");
    group.sample_size(10);
    let mut case = |name: &str, f: &dyn Fn(&Triple) -> Array, argument: &Triple| {
        let compiled = jit(|argument: Triple| f(&argument)).compile(argument).unwrap();
        println!("{name}: peak {} bytes", compiled.executable().peak_bytes().unwrap());
        group.bench_function(name, |bencher| bencher.iter(|| compiled.call(argument.clone()).unwrap()));
    };
    let built_in = |(x, w, bias): &Triple| nn::gelu(&(x.matmul(w) + bias));
    let tiled = fuse(|(x, w, bias): &Triple| nn::gelu(&(kernels::matmul(x, w, Tiling::default()) + bias)));

    let row = (noise(0, &[1, 4096]), noise(1, &[4096, 4096]), noise(2, &[4096]));
    case("row/f32_built_in", &built_in, &row);
    case("row/f32", &tiled, &row);
    case("row/int8", &tiled, &(row.0.clone(), Int8Channels::quantize(&row.1, 0), row.2.clone()));
    case("row/int4", &tiled, &(row.0, Int4Blocks::quantize(&row.1, 32), row.2));

    let square = (noise(0, &[1024, 1024]), noise(1, &[1024, 1024]), noise(2, &[1024]));
    case("square/built_in", &built_in, &square);
    case("square/tiled", &tiled, &square);

    let heads = (noise(0, &[4096, 1, 64]), noise(1, &[4096, 1, 64]), noise(2, &[4096, 1, 64]));
    case("attention/unfused", &|(q, k, v)| nn::attention(q, k, v, None), &heads);
    case(
        "attention/fused",
        &fuse(|(q, k, v): &Triple| kernels::attention(q, k, v, false, Tiling::default())),
        &heads,
    );
    group.finish();
}

criterion_group!(benches, fusible);
criterion_main!(benches);
