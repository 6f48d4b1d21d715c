//! Random bits. `rng_bit_generator` gives the bits that XLA gives on a CPU, where the default is Philox.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use super::{UnaryOp, special};
use crate::common::*;
use crate::tensor::{Bits, Codec, Tensor, TensorType, tabulate, unravel};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RngDistribution {
    Uniform,
    Normal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RngAlgorithm {
    Default,
    ThreeFry,
    Philox,
}

pub fn rng(distribution: RngDistribution, a: &Tensor, b: &Tensor, ty: TensorType) -> Result<Tensor> {
    let (codec, a, b, key) =
        (Codec::new(ty.dtype), a.bits_at(0), b.bits_at(0), RandomState::new().hash_one(()));
    let draw = |position: usize| threefry(key, position as u64);
    let unit = |position: usize| ((draw(position) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    if distribution == RngDistribution::Normal {
        let erf_inv = |x: f64| special::unary(UnaryOp::ErfInv, x).expect("a special function");
        let normal = |position| std::f64::consts::SQRT_2 * erf_inv(2.0 * unit(position) - 1.0);
        return tabulate(ty, |position| codec.encode_real(codec.real(a) + codec.real(b) * normal(position)));
    }
    if ty.dtype.is_float() {
        let (low, high) = (codec.real(a), codec.real(b));
        return tabulate(ty, |position| {
            let bits = codec.encode_real(low + (high - low) * unit(position));
            // Rounding must not reach the upper bound.
            if codec.real(bits) < high { bits } else { a }
        });
    }
    let (low, span) = (codec.integer(a), codec.integer(b) - codec.integer(a));
    require!(span > 0, invalid!("stablehlo.rng: the interval [a, b) is empty"));
    tabulate(ty, |position| codec.encode_integer(low + i128::from(draw(position)) % span))
}

pub fn rng_bit_generator(algorithm: RngAlgorithm, state: &Tensor, ty: &TensorType) -> Result<Vec<Tensor>> {
    let mut words = state.elements::<u64>().to_vec();
    let (key, codec, wide) = (words[0], Codec::new(ty.dtype), ty.dtype.bits() == 64);
    let output =
        |bits: &dyn Fn(usize) -> Bits| tabulate(ty.clone(), |i| codec.encode_integer(bits(i) as i128));
    let output = if algorithm == RngAlgorithm::ThreeFry {
        let counter = words[1];
        let block = |index: usize| Bits::from(threefry(key, counter.wrapping_add(index as u64)));
        let shape = if ty.rank() == 0 { &[1] } else { &ty.shape[..] };
        // Narrow elements share a block with their neighbour along the first even axis, or the longest.
        let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]);
        let paired = shape.iter().position(|size| size % 2 == 0).or(longest).filter(|_| !wide);
        let halved = |axis: usize| if Some(axis) == paired { 2 } else { 1 };
        let blocks: usize = (0..shape.len()).map(|axis| shape[axis].div_ceil(halved(axis))).product();
        words[1] = counter.wrapping_add(blocks as u64);
        output(&|position| {
            let index = unravel(position, shape);
            let step =
                |block, axis: usize| block * shape[axis].div_ceil(halved(axis)) + index[axis] / halved(axis);
            block((0..shape.len()).fold(0, step)) >> paired.map_or(0, |axis| index[axis] % 2 * 32)
        })?
    } else {
        // A state of two words uses its key as the counter's high half.
        let counter = u128::from(words[1]) | u128::from(words[2 % words.len()]) << 64;
        let per_block = if wide { 2 } else { 4 };
        let next = counter.wrapping_add(ty.len().div_ceil(per_block) as u128);
        words[1..].iter_mut().zip([next as u64, (next >> 64) as u64]).for_each(|(word, half)| *word = half);
        output(&|i| {
            philox(key, counter.wrapping_add((i / per_block) as u128)) >> (i % per_block * 128 / per_block)
        })?
    };
    Ok(vec![Tensor::from_vec(state.ty().clone(), words), output])
}

// Both generators are from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".

/// Threefry-2x32 with 20 rounds.
fn threefry(key: u64, counter: u64) -> u64 {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let (mut a, mut b) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    for group in 1..=5 {
        for rotation in [[17, 29, 16, 24], [13, 15, 26, 6]][group % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    u64::from(a) | u64::from(b) << 32
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> u128 {
    let (mut key, mut x): ([u32; 2], [u32; 4]) = (bytemuck::cast(key), bytemuck::cast(counter));
    for _ in 0..10 {
        let (p, q) = (u64::from(x[0]) * 0xd251_1f53, u64::from(x[2]) * 0xcd9e_8d57);
        x = [(q >> 32) as u32 ^ x[1] ^ key[0], q as u32, (p >> 32) as u32 ^ x[3] ^ key[1], p as u32];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    bytemuck::cast(x)
}
