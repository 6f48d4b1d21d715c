//! Values at the edges, as the specification and XLA have them, under both engines.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine};

#[track_caller]
fn check<In: Tree + Clone>(input: In, function: impl Fn(In) -> Array, expected: impl Into<Array>) {
    let expected = expected.into().to_string();
    for engine in [Engine::Interpreter, Engine::Jit] {
        let mut options = CompileOptions::default();
        options.engine = engine;
        let actual = jit(&function).with_options(options).call(input.clone()).unwrap();
        assert_eq!(actual.to_string(), expected, "{engine:?}");
    }
}

#[test]
fn integer_division_never_traps() {
    let operands = (Array::from([7, i32::MIN, -7]), Array::from([0, -1, 2]));
    check(operands.clone(), |(x, y)| lax::div(x, y), [-1, i32::MIN, -3]);
    check(operands, |(x, y)| lax::rem(x, y), [7, 0, -1]);
    check((Array::from([7u8]), Array::from([0u8])), |(x, y)| lax::div(x, y), [255u8]);
}

#[test]
fn oversized_shifts_move_every_bit_out() {
    let operands = (Array::from([-8i8, -8, 8]), Array::from([8i8, -1, 100]));
    check(operands.clone(), |(x, n)| x << n, [0i8; 3]);
    check(operands.clone(), |(x, n)| x >> n, [-1i8, -1, 0]);
    check(operands, |(x, n)| lax::shift_right_logical(x, n), [0i8; 3]);
}

#[test]
fn conversions_saturate_and_round_once() {
    let floats = Array::from([f32::NAN, f32::INFINITY, -1e30, -1.9]);
    check(floats.clone(), |x| x.astype(DType::I32), [0, i32::MAX, i32::MIN, -1]);
    check(floats.clone(), |x| x.astype(DType::U8), [0u8, 255, 0, 0]);
    check(floats, |x| x.astype(DType::I4).astype(DType::I8), [0i8, 7, -8, -1]);
    let just_above_a_tie = (1i64 << 60) + (1 << 36) + 1;
    check(Array::from([just_above_a_tie]), |x| x.astype(DType::F32), [just_above_a_tie as f32]);
    check(
        Array::from([17f32, 19.0, 500.0]),
        |x| x.astype(DType::F8E4M3FN).astype(DType::F32),
        [16.0, 20.0, f32::NAN],
    );
}

#[test]
fn extremes_keep_nan_and_order_the_zeros() {
    let operands = (Array::from([f32::NAN, 1.0, -0.0]), Array::from([1.0, f32::NAN, 0.0]));
    check(operands.clone(), |(x, y)| x.maximum(y), [f32::NAN, f32::NAN, 0.0]);
    check(operands, |(x, y)| y.minimum(x), [f32::NAN, f32::NAN, -0.0]);
}

#[test]
fn narrow_products_accumulate_in_f32() {
    check(ones(1000, DType::BF16), |x| x.matmul(&x).astype(DType::F32), 1000f32);
}

#[test]
fn extreme_indices_are_clamped_or_dropped() {
    let input = (Array::from([1f32, 2.0, 3.0]), Array::from([i64::MIN, i64::MAX, -1]));
    check(input.clone(), |(x, i)| x.get(i), [1f32, 3.0, 3.0]);
    check(input.clone(), |(x, i)| x.at(i).add(10), [1f32, 2.0, 13.0]);
    check(input.clone(), |(x, i)| grad(|x: &Array| x.get(&i).sum(..))(&x), [1f32, 0.0, 2.0]);
    check(input, |(x, i)| grad(|u: &Array| x.at(&i).add(u).sum(..))(&x), [0f32, 0.0, 1.0]);
}

#[test]
fn derivatives_at_kinks_are_jaxs() {
    let x = Array::from([0f32, 0.0, 2.0]);
    let slope = |f: fn(&Array) -> Array| move |x: Array| grad(|x: &Array| f(x).sum(..))(&x);
    check(x.clone(), slope(nn::relu), [0f32, 0.0, 1.0]);
    check(x.get(0), slope(nn::softplus), 0.5f32);
    check(x.clone(), slope(|x| x.min(..)), [0.5f32, 0.5, 0.0]);
    check(x.clone(), slope(|x| x.pow(0.0)), [0f32; 3]);
    check(x, slope(|x| x.get(1..).prod(..)), [0f32, 2.0, 0.0]);
}
