//! A block of GPT-2, without its biases, and seeded weights for it.

use tracelo::prelude::*;

/// Values with a mean of 0 and a variance of 1. They are made on the host, so that tracing an example compiles nothing.
pub fn noise(seed: u64, shape: &[usize]) -> Array {
    scaled_noise(seed, shape, 1.0)
}

/// A weight matrix that keeps the variance of what it multiplies.
pub fn dense(seed: u64, inputs: usize, outputs: usize) -> Array {
    scaled_noise(seed, &[inputs, outputs], (inputs as f32).sqrt().recip())
}

fn scaled_noise(seed: u64, shape: &[usize], scale: f32) -> Array {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((state >> 40) as f32 / (1 << 23) as f32 - 1.0) * 3f32.sqrt() * scale
    };
    Array::new(shape, (0..shape.iter().product::<usize>()).map(next).collect())
}

#[derive(Tree)]
pub struct DecoderLayer {
    qkv: Array,
    out: Array,
    up: Array,
    down: Array,
}

impl DecoderLayer {
    pub fn new(seed: u64, width: usize) -> Self {
        Self {
            qkv: dense(4 * seed, width, 3 * width),
            out: dense(4 * seed + 1, width, width),
            up: dense(4 * seed + 2, width, 4 * width),
            down: dense(4 * seed + 3, 4 * width, width),
        }
    }

    /// `x` is `[..., positions, width]`.
    pub fn apply(&self, x: &Array, heads: usize) -> Array {
        let (leading, width) = (&x.shape()[..x.ndim() - 1], x.shape()[x.ndim() - 1]);
        let parts = nn::layer_norm(x, 1e-5).matmul(&self.qkv).split(-1);
        let [q, k, v] = parts.map(|part| part.reshape([leading, &[heads, width / heads]].concat()));
        let mask = nn::causal_mask(leading[leading.len() - 1]);
        let x = x + nn::attention(&q, &k, &v, Some(&mask)).reshape(x.shape()).matmul(&self.out);
        &x + nn::gelu(&nn::layer_norm(&x, 1e-5).matmul(&self.up)).matmul(&self.down)
    }
}
