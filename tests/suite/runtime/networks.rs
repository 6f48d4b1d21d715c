//! Convolutions, attention and narrow products, on every instruction set, with constant weights and with others.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine, Stage, freeze};

use super::{Choices, Seeded, agrees, agrees_under, for_all, options};

const INSTRUCTION_SETS: [&str; 5] = ["", "avx512", "avx-vnni", "avx2", "baseline"];

fn any_target(choices: &mut Choices) -> CompileOptions {
    CompileOptions::for_tests(choices.pick(&INSTRUCTION_SETS), choices.pick(&[1, 16, 128]))
}

fn plan(inputs: &[Array], function: impl Fn(Vec<Array>) -> Vec<Array>) -> (String, usize) {
    let compiled = jit(function).compile(&inputs.to_vec()).unwrap();
    (compiled.executable().dump(Stage::Plan).unwrap(), compiled.executable().peak_bytes().unwrap())
}

fn allowing(name: &str, mut options: CompileOptions) -> CompileOptions {
    options.allow = vec![name.into()];
    options
}

fn winograd_plan(inputs: &[Array], function: impl Fn(Vec<Array>) -> Vec<Array>) -> String {
    assert!(!plan(inputs, &function).0.contains("winograd"), "it is not a default");
    let function = jit(function).with_options(allowing("winograd", CompileOptions::default()));
    function.compile(&inputs.to_vec()).unwrap().executable().dump(Stage::Plan).unwrap()
}

fn same() -> Conv {
    Conv::new().layout("NCHW", "OIHW", "NCHW").padding(Padding::Same)
}

#[test]
fn random_convolutions_and_their_gradients() {
    for_all(40, |choices| {
        let (groups, inputs, outputs) = choices.pick(&[
            (1, 3, 16),
            (1, 9, 24),
            (1, 16, 33),
            (1, 20, 5),
            (17, 1, 1),
            (35, 1, 1),
            (2, 8, 16),
            (16, 1, 2),
        ]);
        let (taps, sides) =
            ([0; 2].map(|_| choices.pick(&[1, 2, 3, 3, 5])), [0; 2].map(|_| 9 + choices.below(4)));
        let edges = (0..2).map(|_| (choices.below(4) as i64 - 1, choices.below(3) as i64)).collect();
        let (layout, order) = choices.pick(&[("NCHW", [0, 1, 2, 3]), ("NHWC", [0, 2, 3, 1])]);
        let settings = Conv::new()
            .layout(layout, "OIHW", layout)
            .feature_groups(groups)
            .padding(Padding::Explicit(edges))
            .strides([0; 2].map(|_| choices.pick(&[1, 1, 2])))
            .dilation(choices.pick(&[1, 1, 1, 2]));
        let batch = choices.pick(&[1, 2]);
        let image = choices.data.array(&[batch, groups * inputs, sides[0], sides[1]]).transpose(order);
        let kernel = choices.data.array(&[groups * outputs, inputs, taps[0], taps[1]]);
        let kernel = if choices.below(2) == 0 { freeze(kernel) } else { kernel };
        let what = format!("{:?} by {:?}, {settings:?}", image.shape(), kernel.shape());
        agrees_under(&any_target(choices), &what, vec![image, kernel], |x| {
            let slopes = grad(|x: &Vec<Array>| x[0].conv(&x[1], &settings).square().sum(..))(&x);
            [vec![x[0].conv(&x[1], &settings).tanh()], slopes].concat()
        });
    });
}

#[test]
fn winograd_tiles_of_both_sizes_meet_ragged_borders() {
    let mut seeded = Seeded(1);
    let cases = [([1, 128, 9, 10], 81, "[16,"), ([1, 67, 21, 19], 64, "[36,")];
    for ((shape, features, points), isas) in cases.into_iter().zip([["", "baseline"], ["", "avx2"]]) {
        let inputs = vec![seeded.array(&shape), freeze(seeded.array(&[features, shape[1], 3, 3]))];
        let convolve = |x: Vec<Array>| vec![x[0].conv(&x[1], &same())];
        let plan = winograd_plan(&inputs, convolve);
        assert!(plan.lines().any(|line| line.contains("winograd") && line.contains(points)), "{plan}");
        for isa in isas {
            agrees_under(
                &allowing("winograd", CompileOptions::for_tests(isa, 1)),
                points,
                inputs.clone(),
                convolve,
            );
        }
    }
}

/// The figure that `docs/numerics.md` states.
#[test]
fn winograd_error_is_as_documented() {
    let mut seeded = Seeded(2);
    let inputs = vec![seeded.array(&[1, 128, 28, 28]).abs(), freeze(seeded.array(&[64, 128, 3, 3]))];
    let convolve = |x: Vec<Array>| vec![x[0].conv(&x[1], &same())];
    assert!(winograd_plan(&inputs, convolve).contains("[36,"));
    let exact = jit(convolve).call(inputs.map_leaves(|x| x.astype(DType::F64))).unwrap().remove(0);
    let loose = jit(convolve).with_options(allowing("winograd", CompileOptions::default()));
    let error = (&loose.call(inputs).unwrap()[0] - &exact).abs().max(..) / exact.abs().max(..);
    assert!(error.item::<f64>().unwrap() < 5e-6, "{error}");
}

#[test]
fn a_network_keeps_one_layout_and_folds_its_norms() {
    let mut seeded = Seeded(3);
    let shapes: [&[usize]; 6] =
        [&[24, 16, 3, 3], &[24, 1, 3, 3], &[16, 48, 1, 1], &[24, 1, 1], &[24, 1, 1], &[16, 40]];
    let inputs =
        [vec![seeded.array(&[2, 16, 12, 12])], freeze(shapes.map(|it| seeded.array(it))).into()].concat();
    let network = |x: Vec<Array>| {
        let norm = |y: Array| nn::relu(&((y - &x[4]) * (x[5].square() + 0.5).rsqrt() * &x[4] + &x[5]));
        let first = norm(x[0].conv(&x[1], &same()));
        let second = norm(first.conv(&x[2], &same().feature_groups(24)));
        let third = concatenate([&first, &second], 1).conv(&x[3], &same()) + &x[0];
        vec![third.max_pool(&Pool::new([1, 1, 2, 2])).mean([2, 3]).matmul(&x[6]), second]
    };
    let (plan, _) = plan(&inputs, network);
    assert!(plan.contains("depthwise") && !plan.contains("rsqrt") && !plan.contains(" pad"), "{plan}");
    assert!(!plan.contains("f32[2,16,12,12]"), "{plan}");
    agrees("a network", inputs, network);
}

#[test]
fn packed_weights_of_awkward_sizes() {
    for_all(30, |choices| {
        let (rows, depth) = (choices.pick(&[2, 7, 50, 101]), choices.pick(&[9, 64, 131]));
        let (columns, batch) = (choices.pick(&[8, 16, 45, 96, 130, 200]), choices.pick(&[1, 1, 5]));
        let dtype = choices.pick(&[DType::F32, DType::F32, DType::F64]);
        let (spec, shape) =
            choices.pick(&[("bmk,bkn->bmn", [depth, columns]), ("bmk,bnk->mbn", [columns, depth])]);
        let weights = freeze(choices.data.array(&[batch, shape[0], shape[1]]).astype(dtype));
        let inputs = vec![choices.data.array(&[batch, rows, depth]).astype(dtype), weights];
        let what = format!("{spec} of {dtype} {:?}", [batch, rows, depth, columns]);
        agrees_under(&any_target(choices), &what, inputs, |x| vec![einsum(spec, [&x[0], &x[1]]).sin()]);
    });
}

#[test]
fn narrow_products_sum_in_wide_types() {
    use DType::*;
    for_all(40, |choices| {
        let (rows, depth, columns) =
            (choices.pick(&[3, 20]), choices.pick(&[33, 64, 1101]), choices.pick(&[7, 45, 70]));
        let (stored, sum, scale) = choices.pick(&[
            (BF16, F32, 1),
            (F16, F32, 1),
            (F8E4M3FN, F32, 1),
            (F8E5M2, F32, 1),
            (I8, I32, 128),
            (U8, I32, 256),
            (I16, I32, 32768),
            (I4, I32, 8),
        ]);
        let (left, right) = (choices.below(2), choices.below(2));
        let mut operand = |shape: [usize; 2], contracted: usize| {
            let stored_as = if contracted == 0 { shape } else { [shape[1], shape[0]] };
            (choices.data.array(&stored_as) * scale).astype(stored)
        };
        let inputs = vec![operand([depth, rows], left), operand([depth, columns], right)];
        let spec = format!("{},{}->mn", ["km", "mk"][left], ["kn", "nk"][right]);
        let what = format!("{spec} of {stored} {:?}", [rows, depth, columns]);
        let target = any_target(choices);
        let target = if choices.below(2) == 0 { target } else { allowing("bf16-pairs", target) };
        agrees_under(&target, &what, inputs, |x| {
            let product = einsum(&spec, [&x[0].astype(sum), &x[1].astype(sum)]);
            // The low bits show that integers are exact.
            if sum == I32 { vec![&product & 15, product] } else { vec![product] }
        });
    });
}

#[test]
fn a_row_times_four_bit_weights_folds_two_axes_in_bands() {
    let mut seeded = Seeded(6);
    let inputs = [seeded.array(&[1, 1, 1056]), seeded.array(&[1056, 531])];
    let (row, weights) = (&inputs[0], tracelo::kernels::Int4Blocks::quantize(&inputs[1], 32));
    let exact = row.astype(DType::F64).matmul(&tracelo::fuser::decode(&weights).astype(DType::F64));
    let error =
        (jit(|(x, w): (Array, Array)| x.matmul(&w)).apply((row.clone(), weights)) - exact).abs().max(..);
    assert!(error.item::<f64>().unwrap() < 1e-4, "{error}");
}

/// Two heads of queries share one of keys and values.
fn causal_attention(x: &[Array]) -> Array {
    let shared = |it: &Array| it.broadcast_to(x[0].shape());
    nn::attention(&x[0], &shared(&x[1]), &shared(&x[2]), Some(&nn::causal_mask(x[0].shape()[0])))
}

#[test]
fn attention_and_its_gradient_take_memory_linear_in_the_length() {
    let inputs =
        |length: usize| [2, 1, 1].map(|heads| Seeded(heads as u64).array(&[length, heads, 4])).to_vec();
    let forward = |x: Vec<Array>| vec![causal_attention(&x)];
    let backward = |x: Vec<Array>| grad(|x: &Vec<Array>| causal_attention(x).sin().sum(..))(&x);
    for function in [&forward as &dyn Fn(Vec<Array>) -> Vec<Array>, &backward] {
        let peak = |length: usize| {
            let compiled = jit(function).with_options(options(Engine::Jit, Some(2))).compile(&inputs(length));
            compiled.unwrap().executable().peak_bytes().unwrap()
        };
        // Shorter rows fit the cache, and then not even a block of them is stored.
        let (short, long) = (peak(1 << 16), peak(1 << 17));
        assert!(2 * long < 5 * short && short < 8192 << 16, "{short} and {long}");

        // Blocks do not divide a prime length. The reference has one head at a time, which is too small for blocks.
        let x = inputs(727);
        let whole = jit(|x: Vec<Array>| {
            let attend = |x: &Vec<Array>| {
                let head = |head: usize| {
                    let scores = x[0].get((.., head)).matmul(&x[1].squeeze(1).t()) / 2;
                    let weights = nn::softmax(&where_(nn::causal_mask(727), &scores, f64::NEG_INFINITY), -1);
                    weights.matmul(&x[2].squeeze(1))
                };
                stack([head(0), head(1)], 1)
            };
            [vec![attend(&x)], grad(|x: &Vec<Array>| attend(x).sin().sum(..))(&x)].concat()
        });
        assert!(!whole.compile(&x).unwrap().executable().dump(Stage::Optimized).unwrap().contains("while"));
        assert!(
            jit(function).compile(&x).unwrap().executable().dump(Stage::Optimized).unwrap().contains("while")
        );
        let (actual, expected) = (jit(function).call(x.clone()).unwrap(), whole.call(x).unwrap());
        for (actual, expected) in actual.iter().zip(&expected[usize::from(actual.len() > 1)..]) {
            let error = (actual - expected).abs().max(..) / expected.abs().max(..);
            assert!(error.item::<f32>().unwrap() < 1e-5, "{error}");
        }
    }
}

#[test]
fn heads_that_share_keys_read_them_in_place() {
    let mut seeded = Seeded(7);
    let inputs = vec![seeded.array(&[6, 30, 16]), seeded.array(&[2, 40, 16])];
    for (axis, shape) in [(1, [2, 3, 40, 16]), (0, [3, 2, 40, 16])] {
        let scores = |x: Vec<Array>| {
            vec![einsum(
                "hqd,hkd->hqk",
                [&x[0], &x[1].expand_dims(axis).broadcast_to(shape).reshape([6, 40, 16])],
            )]
        };
        assert!(!plan(&inputs, scores).0.contains("generated"), "{}", plan(&inputs, scores).0);
        agrees("shared keys", inputs.clone(), scores);
    }
}

#[test]
fn a_softmax_divides_after_its_product_on_either_side() {
    let mut seeded = Seeded(4);
    let inputs = vec![seeded.array(&[3, 5, 40]) * 30, seeded.array(&[3, 40, 7])];
    let agrees = |what, function: fn(Vec<Array>) -> Vec<Array>| {
        agrees_under(&allowing("divide-last", CompileOptions::default()), what, inputs.clone(), function)
    };
    agrees("left", |x| vec![nn::softmax(&x[0], -1).matmul(&x[1])]);
    agrees("right", |x| vec![einsum("hkd,hqk->hdq", [&x[1], &nn::softmax(&x[0], -1)])]);
    agrees("another axis", |x| vec![nn::softmax(&x[0], 1).matmul(&x[1])]);
}

#[test]
fn frozen_arrays_are_still_arrays() {
    let mut seeded = Seeded(5);
    let (x, plain, other) = (seeded.array(&[9, 70]), seeded.array(&[125, 70]), seeded.array(&[125, 70]));
    let (values, frozen) = (|x: &Array| x.to_vec::<f32>().unwrap(), freeze(plain.clone()));
    let close = |a: Array, b: Array| assert!((a - b).abs().max(..).item::<f32>().unwrap() < 1e-4);
    let layer = jit(|(w, x): (Array, Array)| x.matmul(&w.t())).donate(1);
    let compiled = layer.compile(&(frozen.clone(), x.clone())).unwrap();
    assert_eq!(compiled.executable().input_types().len(), 1);
    assert!(compiled.executable().dump(Stage::Plan).unwrap().contains("gemm(arg0, const"));

    close(compiled.call((frozen.clone(), x.clone())).unwrap(), x.matmul(&plain.t()));
    // At this point only the packed copy is left.
    assert_eq!(values(&frozen), values(&plain));
    close(layer.call((freeze(other.clone()), x.clone())).unwrap(), x.matmul(&other.t()));
    crate::support::says(compiled.call((freeze(other), x.clone())), &["another argument"]);
    close(jit(|x: Array| layer.apply((frozen.clone(), x))).call(x.clone()).unwrap(), x.matmul(&plain.t()));
    let slope = jit(|w: Array| grad(|w: &Array| x.matmul(&w.t()).sin().sum(..))(&w));
    close(slope.call(frozen).unwrap(), slope.call(plain).unwrap());
}
