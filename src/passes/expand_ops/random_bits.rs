//! Random numbers as integer arithmetic on a counter. `rng_bit_generator` has the bits that the interpreter and XLA give.

use std::f64::consts::SQRT_2;

use super::bits::word_of;
use crate::common::*;
use crate::ir::*;
use crate::passes::term::{Beside, Term, formula, formulas};

const LOW_HALF: f64 = u32::MAX as f64;

/// Returns the next state and the output.
pub(super) fn generated(
    b: &mut Builder,
    algorithm: RngAlgorithm,
    state: Value,
    ty: &TensorType,
) -> Option<Values> {
    let word = word_of(ty.dtype)?;
    if ty.len() == 0 {
        return Some([state, b.full(ty, 0.0)].into_iter().collect());
    }
    let generator = if algorithm == RngAlgorithm::ThreeFry { by_threefry } else { by_philox };
    let [next, bits] = generator(b, state, ty);
    let bits = b.convert(bits, word);
    Some([next, b.bitcast(bits, ty.dtype)].into_iter().collect())
}

/// Expands an `rng` of an array into the `rng` of one key, which is all that the runtime has to supply.
pub(super) fn drawn(
    b: &mut Builder,
    distribution: RngDistribution,
    [low, high]: [Value; 2],
    ty: &TensorType,
) -> Option<Value> {
    if ty.len() <= 1 || !(ty.dtype.is_float() || ty.dtype.is_integer()) {
        return None;
    }
    let one_uniform = Op::Rng { distribution: RngDistribution::Uniform, shape: Dims::new() };
    let no_extents = b.full(&TensorType::new(DType::I64, &[0]), 0.0);
    if ty.dtype.is_integer() {
        // This one is there to fail if the interval is empty.
        b.emit(one_uniform.clone(), &[low, high, no_extents]);
    }
    let [least, greatest] =
        [0, u64::MAX].map(|bound| b.constant(Tensor::from_bits(DType::U64, bound.into())));
    let (key, numbers) = (
        b.emit(one_uniform, &[least, greatest, no_extents]),
        b.iota(TensorType::new(DType::U64, &[ty.len()]), 0),
    );
    Some(formula(b, [key, numbers, low, high], |[key, numbers, low, high]| {
        let bits = threefry(key, numbers).reshaped(&ty.shape);
        if ty.dtype.is_integer() {
            let [low, high] = [low, high].map(|bound| bound.like(bits));
            return (low + bits.with(BinaryOp::Rem, high - low)).converted(ty.dtype);
        }
        let unit = (bits.with(BinaryOp::ShiftRightLogical, 12.0).converted(DType::F64) + 0.5) * f64::EPSILON;
        let [first, second] = [low, high].map(|parameter| parameter.like(unit));
        if distribution == RngDistribution::Normal {
            return (first + second * ((unit * 2.0 - 1.0).apply(UnaryOp::ErfInv) * SQRT_2)).like(low);
        }
        // Rounding must not reach the upper bound.
        let uniform = (first + (second - first) * unit).like(low);
        low.unless(uniform.is(Direction::Lt, high), uniform)
    }))
}

/// Returns the words of the state as scalars. A state of two words uses its key as the third.
fn words(state: Term) -> [Term; 3] {
    [0, 1, 2 % state.extent(-1)].map(|at| state.part(-1, at..at + 1).reshaped(&[]))
}

/// Returns the state with these words after its key, as far as it has room for them.
fn with_counter<'a>(state: Term<'a>, counter: &[Term<'a>]) -> Term<'a> {
    let replace = |state: Term<'a>, (at, &word)| state.unless(state.position(-1).equals(f64::from(at)), word);
    (1..).zip(counter).fold(state, replace)
}

fn high_half(x: Term) -> Term {
    x.with(BinaryOp::ShiftRightLogical, 32.0)
}

fn low_half(x: Term) -> Term {
    x.with(BinaryOp::And, LOW_HALF)
}

fn joined<'a>(low: Term<'a>, high: Term<'a>) -> Term<'a> {
    low_half(low) | high.with(BinaryOp::ShiftLeft, 32.0)
}

/// Adds to a counter of 128 bits.
fn advanced<'a>([low, high]: [Term<'a>; 2], steps: impl Beside<'a>) -> [Term<'a>; 2] {
    let sum = low + steps;
    [sum, high + sum.is(Direction::Lt, low).like(high)]
}

fn by_philox(b: &mut Builder, state: Value, ty: &TensorType) -> [Value; 2] {
    let is_wide = ty.dtype.bits() == 64;
    let per_block = if is_wide { 2 } else { 4 };
    let blocks = ty.len().div_ceil(per_block);
    // Both halves of a block are written as the whole computation, so that they are one nest. That unrolls the short
    // axis, and then finds the work that they share.
    let numbers = b.iota(TensorType::new(DType::U64, &[blocks, 2]), 0);
    formulas(b, [state, numbers], |[state, numbers]| {
        let [key, low, high] = words(state);
        let [first, second] = philox(key, advanced([low, high], numbers));
        let halves = first.unless(numbers.position(-1).equals(1.0), second);
        let all = if is_wide { halves } else { halves.bitcast(DType::U32) };
        let bits = all.reshaped(&[blocks * per_block]).part(-1, 0..ty.len()).reshaped(&ty.shape);
        [with_counter(state, &advanced([low, high], blocks as f64)), bits]
    })
}

/// Philox-4x32 with 10 rounds. Each of its words is the low half of a `u64`, whose high half is ignored, so that no
/// product needs its lanes rearranged.
fn philox<'a>(key: Term<'a>, [low, high]: [Term<'a>; 2]) -> [Term<'a>; 2] {
    let mut x = [low, high_half(low), high, high_half(high)];
    for round in (0..10).map(f64::from) {
        let keys =
            [key + round * f64::from(0x9e37_79b9u32), high_half(key) + round * f64::from(0xbb67_ae85u32)];
        let (p, q) = (low_half(x[0]) * f64::from(0xd251_1f53u32), low_half(x[2]) * f64::from(0xcd9e_8d57u32));
        let mixed =
            |product, word, key| high_half(product).with(BinaryOp::Xor, word).with(BinaryOp::Xor, key);
        x = [mixed(q, x[1], keys[0]), q, mixed(p, x[3], keys[1]), p];
    }
    [joined(x[0], x[1]), joined(x[2], x[3])]
}

fn by_threefry(b: &mut Builder, state: Value, ty: &TensorType) -> [Value; 2] {
    let mut shape = if ty.rank() == 0 { Dims::from_elem(1, 1) } else { ty.shape.clone() };
    // Narrow elements share a block with their neighbour along the first even axis, or the longest.
    let longest = (0..shape.len()).rev().max_by_key(|&axis| shape[axis]);
    let paired = shape.iter().position(|size| size % 2 == 0).or(longest).filter(|_| ty.dtype.bits() < 64);
    let extent = paired.map(|axis| shape[axis]);
    paired.into_iter().for_each(|axis| shape[axis] = shape[axis].div_ceil(2));
    let blocks: usize = shape.iter().product();

    let next = formula(b, [state], |[state]| with_counter(state, &[words(state)[1] + blocks as f64]));
    let numbers = b.iota(TensorType::new(DType::U64, &[blocks]), 0);
    let mut bits = formula(b, [state, numbers], |[state, numbers]| {
        let [key, counter, _] = words(state);
        threefry(key, counter + numbers).reshaped(&shape)
    });
    if let Some((axis, extent)) = paired.zip(extent) {
        let halves = b.bitcast(bits, DType::U32);
        let order: Dims = (0..=axis).chain([shape.len()]).chain(axis + 1..shape.len()).collect();
        let neighbours = b.transpose(halves, &order);
        shape[axis] *= 2;
        let padded = b.reshape(neighbours, &shape);
        bits = b.slice_axis(padded, axis, 0..extent);
    }
    [next, b.reshape(bits, &ty.shape)]
}

/// Threefry-2x32 with 20 rounds.
fn threefry<'a>(key: Term<'a>, counter: Term<'a>) -> Term<'a> {
    use BinaryOp::{ShiftLeft, ShiftRightLogical, Xor};
    let halves = |x: Term<'a>| [x, high_half(x)].map(|half| half.converted(DType::U32));
    let ([low, high], [mut x, mut y]) = (halves(key), halves(counter));
    let keys = [low, high, low.with(Xor, high).with(Xor, f64::from(0x1bd1_1bda))];
    (x, y) = (x + low, y + high);
    for group in 1..=5 {
        for rotation in [[17.0, 29.0, 16.0, 24.0], [13.0, 15.0, 26.0, 6.0]][group % 2] {
            x = x + y;
            y = (y.with(ShiftLeft, rotation) | y.with(ShiftRightLogical, 32.0 - rotation)).with(Xor, x);
        }
        (x, y) = (x + keys[group % 3], y + (keys[(group + 1) % 3] + group as f64));
    }
    joined(x.converted(DType::U64), y.converted(DType::U64))
}
