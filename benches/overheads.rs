//! The cost of everything around the kernels. `jax_overheads.py` measures the same work in JAX.

#[allow(dead_code, reason = "the command's examples use the rest")]
#[path = "../src/bin/tracelo/examples/transformer.rs"]
mod transformer;

use std::time::Instant;

use criterion::{Criterion, criterion_group, criterion_main};
use tracelo::prelude::*;
use transformer::DecoderLayer;

const TRIPS: u32 = 500;

type Parameters = (Array, Vec<DecoderLayer>);

fn loss((embedding, blocks): &Parameters, tokens: &Array) -> Array {
    let x = blocks.iter().fold(embedding.get(tokens.get((.., ..-1))), |x, block| block.apply(&x, 4));
    nn::cross_entropy(&nn::layer_norm(&x, 1e-5).matmul(&embedding.t()), &tokens.get((.., 1..))).mean(..)
}

fn training_step((parameters, tokens): (Parameters, Array)) -> (Array, Parameters) {
    let (value, gradient) = value_and_grad(|parameters| loss(parameters, &tokens))(&parameters);
    (value, parameters.zip_map(&gradient, |parameter, slope| parameter - 0.1 * slope))
}

fn overheads(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("overheads");

    // Traces, differentiates and lowers a transformer's training step to MLIR. A new `jit` has nothing cached.
    let parameters =
        (transformer::noise(0, &[1000, 128]), (1..=4).map(|seed| DecoderLayer::new(seed, 128)).collect());
    let argument = (parameters, zeros([4, 129], DType::I32));
    group.bench_function("trace_and_lower", |bencher| {
        bencher.iter(|| jit(training_step).lower(&argument).unwrap())
    });

    // One call of a compiled `x + 1` on 8 floats, with its result ready.
    let (add, x) = (jit(|x: Array| x + 1), zeros(8, DType::F32));
    group.bench_function("dispatch", |bencher| bencher.iter(|| add.call(x.clone()).unwrap()));

    // One ordered host round trip of 8 floats, inside a compiled loop.
    let echo = Callback::new(|x: &Array| Ok(x.clone())).ordered();
    let trips = jit(|x: Array| fori_loop(0, TRIPS, x, |_, x| echo.io(&x, &x)));
    group.bench_function("callback", |bencher| {
        bencher.iter_custom(|calls| {
            let start = Instant::now();
            (0..calls).for_each(|_| drop(trips.call(x.clone()).unwrap()));
            start.elapsed() / TRIPS
        })
    });

    // One `thread_map` over 4 threads whose body makes one empty callback.
    let body = |thread: &Array, token: &Array, _: &()| {
        io_callback(|_| Ok(()), &(), thread);
        token.clone()
    };
    let threads = jit(|()| thread_map(body, 4, 0, &()));
    group.bench_function("threads", |bencher| bencher.iter(|| threads.call(()).unwrap()));

    // One call of a `psum` of 1024 floats a device over 4 devices.
    let mesh = Mesh::new(&Client::cpu(4).devices(), 4, &["x"]).unwrap();
    let [rows, columns] = [spec!["x"], spec![None, "x"]].map(|spec| mesh.sharding(spec).unwrap());
    let total = shard_map(|x: &Array| sharding::psum(x, "x"), &mesh, spec!["x"], spec![]);
    let (total, x) = (jit(|x: Array| total(&x)), device_put(&zeros(4096, DType::F32), &rows));
    group.bench_function("all_reduce", |bencher| bencher.iter(|| total.call(x.clone()).unwrap()));

    // From row shards to column shards of 2048 by 2048 floats, over 4 devices.
    let x = device_put(&zeros([2048, 2048], DType::F32), &rows);
    group.bench_function("reshard", |bencher| bencher.iter(|| device_put(&x, &columns).check().is_ok()));

    group.finish();
}

/// Times pairs of cases, whose times should be about equal or in proportion to their sizes.
fn scaling(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scaling");
    group.sample_size(10);
    let x = Array::from(1f32);
    for size in [10, 10_000_000] {
        let table = transformer::noise(0, &[size]);
        let lookup = |x: Array| table.get(x.astype(DType::I32)) * x;
        group.bench_function(format!("compile_capturing/{size}"), |bencher| {
            bencher.iter(|| jit(lookup).compile(&x).unwrap())
        });
        let steps = |x: Array| grad(|x: &Array| fori_loop(0, size, x.clone(), |_, x| x.sin()))(&x);
        group.bench_function(format!("compile_steps/{size}"), |bencher| {
            bencher.iter(|| jit(steps).compile(&x).unwrap())
        });
    }
    for ops in [10_000, 100_000] {
        let chain = |x: Array| grad(|x: &Array| (0..ops / 2).fold(x.clone(), |x, _| x.sin() * &x))(&x);
        group.bench_function(format!("differentiate_chain/{ops}"), |bencher| {
            bencher.iter(|| jit(chain).trace(&x).unwrap())
        });
    }
    group.finish();
}

criterion_group!(benches, overheads, scaling);
criterion_main!(benches);
