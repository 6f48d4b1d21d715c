//! Products with narrow constant weights. The interpreter, which decodes them op by op, says what they must give.

use tracelo::fuser::decode;
use tracelo::kernels::{Int4Blocks, Int8Channels};
use tracelo::{Stage, freeze};

use super::*;

const ROUTINE: &str = "library quantized gemm";

/// Returns whole numbers from `low` to `high`.
fn integers(seeded: &mut Seeded, shape: &[usize], [low, high]: [i32; 2], dtype: DType) -> Array {
    let count = shape.iter().product();
    let numbers: Vec<i32> =
        (0..count).map(|_| low + seeded.below((high - low + 1) as usize) as i32).collect();
    Array::from(numbers).reshape(shape).astype(dtype)
}

fn plan(
    options: &CompileOptions,
    inputs: &Vec<Array>,
    function: impl Fn(Vec<Array>) -> Vec<Array>,
) -> String {
    jit(function)
        .with_options(options.clone())
        .compile(inputs)
        .unwrap()
        .executable()
        .dump(Stage::Plan)
        .unwrap()
}

/// Checks a function's values, and that this many of its products are quantized ones.
#[track_caller]
fn is_quantized(
    options: &CompileOptions,
    what: &str,
    count: usize,
    inputs: Vec<Array>,
    function: impl Fn(Vec<Array>) -> Vec<Array>,
) {
    let plan = plan(options, &inputs, &function);
    assert_eq!(plan.matches(ROUTINE).count(), count, "{what}:\n{plan}");
    agrees_under(options, what, inputs, function);
}

type Decoding = fn(&[Array]) -> Array;

/// Each spelling has frozen parts, and decodes them to `[64, 40]`.
fn spellings(seeded: &mut Seeded) -> Vec<(&'static str, Vec<Array>, Decoding)> {
    use DType::*;
    fn float(x: &Array) -> Array {
        x.astype(F32)
    }
    let (floats, [columns, groups]) = (
        seeded.array(&[64, 40]).astype(F32),
        [&[40][..], &[2, 1, 40]].map(|it| seeded.array(it).astype(F32)),
    );
    let mut whole = |shape: &[usize], range, dtype| integers(seeded, shape, range, dtype);
    let all: Vec<(_, _, Decoding)> = vec![
        ("bf16", vec![floats.astype(BF16)], |it| float(&it[0])),
        ("f16, transposed", vec![floats.t().astype(F16)], |it| float(&it[0].t())),
        ("channels", vec![whole(&[64, 40], [-128, 127], I8), columns.clone()], |it| float(&it[0]) * &it[1]),
        ("one scale, first", vec![whole(&[64, 40], [0, 255], U8)], |it| 0.01 * (float(&it[0]) - 131)),
        ("zero points", vec![whole(&[64, 40], [0, 255], U8), whole(&[40], [0, 255], U8), columns], |it| {
            float(&(it[0].astype(I32) - it[1].astype(I32))) * &it[2]
        }),
        ("groups of i4", vec![whole(&[2, 32, 40], [-8, 7], I4), groups.astype(F16)], |it| {
            (float(&it[0]) * float(&it[1])).reshape([64, 40])
        }),
        (
            "repeated scales and zeros",
            vec![whole(&[64, 40], [0, 15], U4), whole(&[4, 40], [0, 15], U4), floats.get(..4)],
            |it| (float(&it[0]) - float(&it[1].repeat(16, 0))) * it[2].repeat(16, 0),
        ),
        (
            "six bits and minimums",
            vec![whole(&[2, 32, 40], [0, 255], U8), groups.clone(), -&groups * 20],
            |it| (float(&(&it[0] >> 2)) * &it[1] - &it[2]).reshape([64, 40]),
        ),
        (
            "wide zero points",
            vec![whole(&[64, 40], [-128, 127], I8), whole(&[40], [-9, 9], I32), whole(&[40], [-9, 9], F32)],
            |it| (float(&it[0]) - &it[2]) * float(&it[1]),
        ),
        ("an offset alone", vec![whole(&[64, 40], [0, 255], U8), floats.get(0)], |it| float(&it[0]) + &it[1]),
        ("Int4Blocks", vec![Int4Blocks::quantize(&floats, 32)], |it| decode(&it[0])),
    ];
    all.into_iter().map(|(name, parts, decoding)| (name, freeze(parts), decoding)).collect()
}

/// Spells integers with a scale for each `group` of a row.
fn activations(x: &[Array], group: usize) -> Array {
    let (rows, scales) = (x[0].shape()[0], x[1].get((.., ..64 / group, NewAxis)));
    (x[0].astype(DType::F32).reshape([rows, 64 / group, group]) * scales).reshape([rows, 64])
}

#[test]
fn every_spelling_becomes_the_one_product() {
    let mut seeded = Seeded(1);
    for (name, parts, decoding) in spellings(&mut seeded) {
        let (options, rows) =
            (CompileOptions::for_tests(seeded.pick(&["", "avx2", "baseline"]), 64), seeded.pick(&[1, 3, 29]));
        let inputs = vec![
            integers(&mut seeded, &[rows, 64], [-128, 127], DType::I8),
            seeded.array(&[rows, 4]).astype(DType::F32),
        ];
        is_quantized(&options, name, 5, inputs, |x| {
            let (weights, floats) = (decoding(&parts), activations(&x, 16).tanh());
            let unsigned =
                (lax::bitcast_convert(&x[0], DType::U8).astype(DType::F32) - 77) * x[1].get((.., ..1));
            let rows = [activations(&x, 64), activations(&x, 32), unsigned, floats.clone()];
            rows.iter().map(|it| it.matmul(&weights)).chain([weights.t().matmul(&(floats * 2).t())]).collect()
        });
    }
}

#[test]
fn frozen_weights_are_whole_after_they_have_been_packed() {
    let floats = Seeded(2).array(&[520, 130]).astype(DType::F32);
    let quantized = [
        Int8Channels::quantize(&floats, 0),
        Int4Blocks::quantize(&floats.get(..512), 32),
        floats.astype(DType::BF16),
    ];
    for weights in quantized {
        let values = |it: &Array| decode(it).astype(DType::F32).to_vec::<f32>().unwrap();
        let (expected, frozen) = (values(&weights), freeze(weights));
        let x = vec![ones([3, frozen.shape()[0]], DType::F32)];
        assert!(plan(&Default::default(), &x, |x| vec![x[0].matmul(&frozen)]).contains(ROUTINE));
        assert!(values(&frozen) == expected);
    }
}

#[test]
fn sums_of_integers_are_exact_at_any_depth() {
    let mut seeded = Seeded(3);
    for (isa, depth) in [("", 9), ("avx2", 1000), ("avx512", 77), ("baseline", 32)] {
        let weights = freeze(integers(&mut seeded, &[depth, 19], [-128, -126], DType::I8));
        let x = vec![
            integers(&mut seeded, &[7, depth], [253, 255], DType::U8),
            integers(&mut seeded, &[7, 1], [0, 255], DType::U8),
        ];
        let function = |x: Vec<Array>| {
            let [x, zeros, weights] = [&x[0], &x[1], &weights].map(|it| it.astype(DType::I32));
            vec![x.matmul(&weights), (x - zeros).matmul(&(weights + 3))]
        };
        let run = |options: CompileOptions| jit(function).with_options(options).call(x.clone()).unwrap();
        let compiled = CompileOptions::for_tests(isa, 64);
        assert_eq!(plan(&compiled, &x, function).matches(ROUTINE).count(), 2);
        for (found, expected) in run(compiled).iter().zip(run(options(Engine::Interpreter, None))) {
            assert_eq!(found.to_vec::<i32>().unwrap(), expected.to_vec::<i32>().unwrap());
        }
    }
}

#[test]
fn integers_with_a_zero_point_for_each_group_are_not_summed_as_floats() -> tracelo::Result<()> {
    let (values, zeros) = freeze((
        (255 - arange(0..8192) % 2).reshape([2, 512, 8]).astype(DType::U8),
        Array::from([0u8, 1]).reshape([2, 1, 1]),
    ));
    let product = jit(|x: Array| {
        x.astype(DType::I32)
            .matmul(&(values.astype(DType::I32) - zeros.astype(DType::I32)).reshape([1024, 8]))
    });
    let x = where_(arange(0..1024).equal(0), 126, 127).astype(DType::I8).broadcast_to([2, 1024]);
    assert_eq!(product.call(x)?.get((0, 0)).item::<i32>()?, 127 * 512 * (255 + 254) - 255);
    Ok(())
}

#[test]
fn a_weight_of_zero_hides_a_huge_input_and_an_infinite_input_stays_infinite() -> tracelo::Result<()> {
    let values = where_(arange(0..64).equal(0).expand_dims(1), 7, 9 + arange(0..16)).astype(DType::U8);
    let (values, mut x) = (freeze(values), vec![1f32; 128]);
    (x[0], x[65]) = (1e30, f32::INFINITY);
    let product = jit(|x: Array| x.matmul(&((values.astype(DType::F32) - 7) * 0.3)).get((.., 0)));
    let found = product.call(Array::from(x).reshape([2, 64]))?.to_vec::<f32>()?;
    assert!((found[0] - 63.0 * 0.6).abs() < 1e-3 && found[1] == f32::INFINITY, "{found:?}");
    Ok(())
}

#[test]
fn huge_scales_of_both_operands_do_not_meet() -> tracelo::Result<()> {
    let values = freeze(integers(&mut Seeded(8), &[2, 32, 16], [-128, 127], DType::I8));
    let scaled = |x: &Array, scales: Array| x.astype(DType::F32) * scales;
    for of_weights in [full((), 1e20, DType::F32), Array::from([1e20f32, 2e20]).reshape([2, 1, 1])] {
        let product = jit(|(x, scale): (Array, Array)| {
            scaled(&x, scale).matmul(&scaled(&values, of_weights.clone()).reshape([64, 16]))
        });
        assert_eq!(
            product.call((zeros([2, 64], DType::I8), Array::from(1e20f32)))?.to_vec::<f32>()?,
            [0.0; 32]
        );
    }
    Ok(())
}

#[test]
fn an_infinite_scale_of_the_input_gives_nan() -> tracelo::Result<()> {
    let mut seeded = Seeded(8);
    let values = freeze(integers(&mut seeded, &[2, 32, 16], [-128, 127], DType::I8));
    let x = integers(&mut seeded, &[2, 64], [-128, 127], DType::I8);
    let scaled = |x: &Array, scales: Array| x.astype(DType::F32) * scales;
    for of_weights in [full((), 2, DType::F32), Array::from([2f32, 3.0]).reshape([2, 1, 1])] {
        let product = jit(|(x, scale): (Array, Array)| {
            scaled(&x, scale).matmul(&scaled(&values, of_weights.clone()).reshape([64, 16]))
        });
        let results = product.call((x.clone(), Array::from(f32::INFINITY)))?.to_vec::<f32>()?;
        assert!(results.iter().all(|it| it.is_nan()), "{results:?}");
    }
    Ok(())
}

#[test]
fn a_convolution_in_the_layout_of_pytorch_multiplies_integers() {
    let mut seeded = Seeded(9);
    let parts = freeze((
        integers(&mut seeded, &[24, 16, 3, 3], [-128, 127], DType::I8),
        seeded.array(&[24, 1, 1, 1]).astype(DType::F32),
    ));
    let (x, settings) = (
        vec![integers(&mut seeded, &[2, 16, 5, 6], [-128, 127], DType::I8)],
        Conv::new().layout("NCHW", "OIHW", "NCHW"),
    );
    let function = |x: Vec<Array>| {
        vec![(x[0].astype(DType::F32) * 0.1).conv(&(parts.0.astype(DType::F32) * &parts.1), &settings)]
    };
    assert!(
        plan(&Default::default(), &x, function).lines().any(|it| it.contains(ROUTINE) && it.contains("i32["))
    );
    agrees("NCHW", x, function);
}

#[test]
fn convolutions_take_their_patches() {
    let mut seeded = Seeded(4);
    let settings = [
        Conv::new(),
        Conv::new().strides([2, 1]).padding(Padding::Same),
        Conv::new().dilation([1, 2]).padding(Padding::Same),
    ];
    for (settings, side) in settings.into_iter().zip([1, 3, 2]) {
        let parts = freeze((
            integers(&mut seeded, &[side, 3, 17, 24], [-128, 127], DType::I8),
            seeded.array(&[24]).astype(DType::F32),
        ));
        let inputs = vec![
            integers(&mut seeded, &[2, 7, 6, 17], [0, 255], DType::U8),
            seeded.array(&[2, 1, 1, 1]).astype(DType::F32),
        ];
        is_quantized(&Default::default(), "convolution", 2, inputs, |x| {
            let layer =
                nn::Convolution::from_weights(parts.0.astype(DType::F32) * &parts.1, None, settings.clone());
            let image = (x[0].astype(DType::F32) - 100) * &x[1];
            vec![layer.apply(&image), layer.apply(&image.sin())]
        });
    }
}

#[test]
fn the_layers_of_a_scan_are_packed_once_whether_frozen_or_captured() {
    let mut seeded = Seeded(5);
    let parts = (
        integers(&mut seeded, &[3, 72, 72], [-128, 127], DType::I8),
        seeded.array(&[3, 1, 72]).astype(DType::F32) / 500,
    );
    let (x, floats) =
        (vec![seeded.array(&[5, 72]).astype(DType::F32)], parts.0.astype(DType::F32) * &parts.1);
    for (parts, floats) in [(parts.clone(), floats.clone()), freeze((parts, floats))] {
        let decoded = |(values, scales): &(Array, Array)| values.astype(DType::F32) * scales;
        let layer = |x: Array, weights: Array| (x.matmul(&weights).tanh(), ());
        let inside = |x: Vec<Array>| vec![scan(x[0].clone(), &parts, |x, own| layer(x, decoded(&own))).0];
        is_quantized(&Default::default(), "decoded in the loop", 1, x.clone(), inside);
        is_quantized(&Default::default(), "decoded before", 1, x.clone(), |x| {
            vec![scan(x[0].clone(), &decoded(&parts), layer).0]
        });

        let plain = |x: Vec<Array>| vec![scan(x[0].clone(), &floats, layer).0];
        let optimized = jit(plain).compile(&x).unwrap().executable().dump(Stage::Optimized).unwrap();
        assert!(optimized.contains("x72x16xf32>"), "{optimized}");
        agrees("f32", x.clone(), plain);
    }
}

#[test]
fn a_tied_table_is_held_once() {
    let floats = Seeded(6).array(&[1030, 80]).astype(DType::F32);
    for table in [floats.astype(DType::BF16), Int8Channels::quantize(&floats, 1)] {
        let (embedding, ids) =
            (nn::Embedding::from_weights(freeze(table)), vec![Array::from([0, 1029, 517, -1, 1024])]);
        let function = |ids: Vec<Array>| {
            let rows = embedding.apply(&ids[0]).astype(DType::F32);
            vec![embedding.attend(&rows), rows]
        };
        let any = vec![placeholder(Extent::symbol("n", 1..=9).unwrap(), DType::I32)];
        let optimized = [&ids, &any]
            .map(|it| jit(function).compile(it).unwrap().executable().dump(Stage::Optimized).unwrap())
            .concat();
        let is_table = |line: &str| {
            ["bf16", "i8"].iter().any(|dtype| line.ends_with(&format!("tensor<1030x80x{dtype}>")))
        };
        assert!(!optimized.lines().any(|line| line.contains("constant") && is_table(line)));
        is_quantized(&Default::default(), "tied", 1, ids, function);
    }
}

#[test]
fn one_plan_takes_any_count_of_rows_and_rounds_them_only_if_allowed() -> tracelo::Result<()> {
    let mut seeded = Seeded(7);
    let weights = freeze(Int4Blocks::quantize(&seeded.array(&[96, 70]).astype(DType::F32), 32));
    let any =
        placeholder([Extent::symbol("b", 1..=3)?, Extent::symbol("n", 0..=150)?, 96.into()], DType::F32);
    for (allow, [least, most]) in [(vec![], [0.0, 1e-5]), (vec!["int8-activations".into()], [1e-4, 1e-2])] {
        let mut options = CompileOptions::default();
        options.allow = allow;
        let product = jit(|x: Array| x.matmul(&weights) + 1).with_options(options).compile(&any)?;
        assert!(product.executable().dump(Stage::Plan)?.contains(ROUTINE));
        assert_eq!(product.call(zeros([2, 0, 96], DType::F32))?.shape(), [2, 0, 70]);
        for shape in [[1, 1, 96], [2, 5, 96], [3, 150, 96]] {
            let x = seeded.array(&shape).astype(DType::F32);
            let expected = x.astype(DType::F64).matmul(&decode(&weights).astype(DType::F64)) + 1;
            let error =
                linalg::norm(&(product.call(x)? - &expected).ravel(), 0) / linalg::norm(&expected.ravel(), 0);
            assert!((least..most).contains(&error.item::<f64>()?), "{shape:?}: {error}");
        }
    }
    Ok(())
}
