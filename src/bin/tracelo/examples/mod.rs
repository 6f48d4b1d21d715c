//! The programs that `tracelo dump` knows by name. They use only the public API.

mod transformer;

use tracelo::host::TOP_LEVEL_TOKEN;
use tracelo::kernels::{self, Int8Channels, Tiling};
use tracelo::prelude::*;
use tracelo::{Module, Result};

/// A traced program, with seeded inputs for its `@main`.
pub struct Example {
    /// The module at the `traced` stage.
    pub module: Module,
    pub inputs: Vec<Array>,
}

type Build = fn() -> Result<Example>;

/// Each example's name and summary, and the function that traces it.
pub const EXAMPLES: &[(&str, &str, Build)] = &[
    ("mlp", "A perceptron with two hidden layers, from images to class probabilities", mlp),
    ("mlp_grad", "The gradient of that perceptron's loss", mlp_grad),
    ("gpt2_block", "One transformer block of GPT-2, on 128 positions", gpt2_block),
    ("scan", "A recurrent network over 64 steps", recurrent),
    ("fusible_matmul", "A tiled product with int8 weights, a bias and GELU fused in", fusible_matmul),
    ("callback", "A loop that asks Rust for a value and prints, over host channels", callback),
    ("thread_map", "Four threads, each of which prints its own row's sum", threads),
    ("sharded_matmul", "A matrix product on 4 devices, split along the contracted axis", sharded_matmul),
    ("shard_map", "A layer and its collectives, written by hand for a 2 by 2 mesh", manual_layer),
];

fn example<In: Tree, Out: Tree>(argument: In, function: impl Fn(In) -> Out) -> Result<Example> {
    let traced = jit(function).trace(&argument)?;
    Ok(Example { module: traced.module().clone(), inputs: argument.leaves() })
}

#[derive(Tree)]
struct Layer {
    weights: Array,
    bias: Array,
}

fn perceptron() -> (Vec<Layer>, Array) {
    let layer = |(seed, [inputs, outputs]): (u64, [usize; 2])| Layer {
        weights: transformer::dense(seed, inputs, outputs),
        bias: 0.1 * transformer::noise(seed + 10, &[outputs]),
    };
    ((1..).zip([[784, 256], [256, 256], [256, 10]]).map(layer).collect(), transformer::noise(0, &[32, 784]))
}

fn logits(layers: &[Layer], images: &Array) -> Array {
    layers.iter().enumerate().fold(images.clone(), |x, (depth, layer)| {
        let x = if depth == 0 { x } else { x.tanh() };
        x.matmul(&layer.weights) + &layer.bias
    })
}

fn mlp() -> Result<Example> {
    example(perceptron(), |(layers, images)| nn::softmax(&logits(&layers, &images), -1))
}

fn mlp_grad() -> Result<Example> {
    example((perceptron(), arange(0..32) % 10), |((layers, images), labels)| {
        grad(|layers: &Vec<Layer>| nn::cross_entropy(&logits(layers, &images), &labels).mean(..))(&layers)
    })
}

fn gpt2_block() -> Result<Example> {
    example((transformer::noise(0, &[128, 768]), transformer::DecoderLayer::new(1, 768)), |(x, block)| {
        block.apply(&x, 12)
    })
}

fn recurrent() -> Result<Example> {
    example((transformer::noise(0, &[64, 8, 32]), transformer::dense(1, 32, 32)), |(inputs, weights)| {
        scan(zeros([8, 32], DType::F32), &inputs, |state, x| {
            let state = (state.matmul(&weights) + x).tanh();
            (state.clone(), state)
        })
    })
}

fn callback() -> Result<Example> {
    let median = |x: &Array| {
        let mut elements = x.to_vec::<f32>()?;
        elements.sort_by(f32::total_cmp);
        Ok(Array::from(elements[elements.len() / 2]))
    };
    example(transformer::noise(0, &[9]), |x| {
        fori_loop(0, 3, x, |step, x| {
            let middle = pure_callback(median, &zeros((), DType::F32), &x);
            debug_print("step {}: the median is {:.3}", &(step.clone(), middle.clone()));
            (x - middle).abs()
        })
    })
}

fn threads() -> Result<Example> {
    let report = |id: &Array, token: &Array, rows: &Array| {
        debug_print("thread {}: {:.3}", &(id.clone(), rows.get(id).sum(..)));
        token.clone()
    };
    example(transformer::noise(0, &[4, 16]), |rows| thread_map(report, 4, TOP_LEVEL_TOKEN, &rows))
}

fn sharded_matmul() -> Result<Example> {
    let mesh = Mesh::new(&Client::cpu(4).devices(), 4, &["x"])?;
    let left = device_put(&transformer::noise(0, &[64, 256]), &mesh.sharding(spec![None, "x"])?);
    let right = device_put(&transformer::dense(1, 256, 32), &mesh.sharding(spec!["x"])?);
    example((left, right), |(left, right)| left.matmul(&right))
}

fn manual_layer() -> Result<Example> {
    let mesh = Mesh::new(&Client::cpu(4).devices(), [2, 2], &["data", "model"])?;
    let layer = |(x, weights): &(Array, Array)| {
        let y = sharding::psum_scatter(&x.matmul(weights), "model", 1).tanh();
        let energy = sharding::pmean(&y.square().mean(..), ("data", "model"));
        (sharding::all_gather(&y, "model", 1), energy)
    };
    let layer = shard_map(layer, &mesh, [spec!["data", "model"], spec!["model"]], [spec!["data"], spec![]]);
    example((transformer::noise(0, &[16, 64]), transformer::dense(1, 64, 32)), |inputs| layer(&inputs))
}

fn fusible_matmul() -> Result<Example> {
    let weights = Int8Channels::quantize(&transformer::dense(1, 384, 200), 0);
    let tiling = Tiling::new(32, 64, 128);
    // The kernel and its packed weights stay in the trace, so that the dumps show what `physicalize` makes of them.
    let options = tracelo::fuser::FuseOptions::default().without_physicalizing();
    let layer = options.fuse(|(x, weights, bias): &(Array, Array, Array)| {
        nn::gelu(&(kernels::matmul(x, weights, tiling) + bias))
    });
    example((transformer::noise(0, &[100, 384]), weights, transformer::noise(2, &[200])), |it| layer(&it))
}
