//! Arrays large enough for row blocks, threads, packed products and two-pass reductions.

use tracelo::prelude::*;

use tracelo::{CompileOptions, Stage};

use super::{Choices, Seeded, agrees, agrees_under, for_all};

/// One step of a random program on matrices of one shape. `weights` is square, and `rows` indexes rows.
fn random_step(
    choices: &mut Choices,
    values: &[Array],
    weights: &Array,
    rows: &Array,
    depth: usize,
) -> Array {
    let (x, y) = (choices.pick(values), choices.pick(values));
    let (height, width, axis) = (x.shape()[0], x.shape()[1], choices.below(2));
    match choices.below(if depth < 2 { 21 } else { 18 }) {
        0 => (&x * &y).tanh(),
        1 => &x - 0.5 * &y,
        2 => nn::softmax(&x, axis) * 30.0,
        3 => nn::layer_norm(&(&x + &values[0]), 1e-2),
        4 => &x - y.mean(KeepDims(axis)),
        5 => x.maximum(y.max(KeepDims(axis)) - 1.0) - y.mean(..),
        6 => x.matmul(weights) * 0.1,
        7 => weights.matmul(&x.t()).t() * 0.1,
        8 => x.matmul(&y.t().matmul(&x)) * (0.1 / height as f64),
        9 => x.flip(axis).cumsum(axis) * 0.01,
        10 => x.roll(1 + choices.below(20), axis) + &y,
        11 => x.pad(&[(2, 0), (0, 3)], 0.25).get((..height, 3..)),
        12 => x.take(rows, 0),
        13 => x.at(rows).add(&y * 0.1),
        14 => x.at((3..height - 2, 1..)).set(x.get((..height - 5, ..width - 1)) * 0.5),
        15 => lax::dynamic_update_slice(&x, &y.get((..4, ..)), [rows.get(0), Array::from(0)]),
        16 => x.t().reshape([height, width]) + &y,
        17 => x.sort(axis),
        18 => {
            let iterations = choices.pick(&[0, 9, 10]);
            let step = |_: &Array, (a, b): (Array, Array)| {
                (b.clone(), random_step(choices, &[a, b], weights, rows, depth + 1).tanh() * 0.5)
            };
            let (a, b) = fori_loop(0, iterations, (x, y), step);
            a + b
        }
        19 => {
            let mut other = choices.clone();
            cond(
                rows.get(1).gt(height as i32 / 2),
                || random_step(&mut other, values, weights, rows, depth + 1),
                || y.clone(),
            )
        }
        _ => scan(x.get(0), &y, |carry, row| ((&carry * 0.5 + &row).sin(), carry - row)).1,
    }
}

/// Checks a random program on matrices of one of `shapes`, and gives its plan.
fn random_program(choices: &mut Choices, shapes: &[(usize, usize)], options: &CompileOptions) -> String {
    let ((height, width), data) = (choices.pick(shapes), &mut choices.data);
    let rows = Array::from((0..height).map(|_| data.below(height) as i32).collect::<Vec<_>>());
    let inputs =
        vec![data.array(&[height, width]), data.array(&[height, width]), data.array(&[width, width]), rows];
    let program = |inputs: Vec<Array>| {
        let (mut choices, mut values) = (choices.clone(), inputs[..2].to_vec());
        for _ in 0..7 {
            let recent = &values[values.len().saturating_sub(3)..];
            values.push(random_step(&mut choices, recent, &inputs[2], &inputs[3], 0));
        }
        vec![values[8].clone(), choices.pick(&values)]
    };
    let compiled = jit(program).with_options(options.clone()).compile(&inputs).unwrap();
    agrees_under(options, &compiled.executable().dump(Stage::Traced).unwrap(), inputs, program);
    compiled.executable().dump(Stage::Plan).unwrap()
}

#[test]
fn random_programs_agree_with_the_interpreter() {
    let shapes = [(256, 64), (301, 53), (192, 100), (1031, 17), (96, 144)];
    for_all(4, |choices| drop(random_program(choices, &shapes, &CompileOptions::default())));
}

#[test]
fn small_thresholds_take_small_programs_down_the_tuned_paths() {
    let plans = std::cell::RefCell::new(String::new());
    for_all(30, |choices| {
        let options = CompileOptions::for_tests(choices.pick(&["", "avx2"]), choices.pick(&[16, 64, 256]));
        *plans.borrow_mut() += &random_program(choices, &[(24, 16), (37, 19), (48, 33), (96, 10)], &options);
    });
    let threaded = ["on 2 of the threads"].into_iter().filter(|_| rayon::current_num_threads() > 1);
    for path in ["library gemm", "library transpose", "rows in blocks", "= generated", "swap "]
        .into_iter()
        .chain(threaded)
    {
        assert!(plans.borrow().contains(path), "no plan has {path:?}");
    }
}

#[test]
fn products_of_awkward_sizes_and_layouts() {
    let mut seeded = Seeded(0);
    let einsums: [(&str, &[usize], &[usize]); 8] = [
        ("mk,kn->mn", &[37, 45], &[45, 83]),
        ("mk,kn->mn", &[7, 1100], &[1100, 21]),
        ("km,nk->mn", &[301, 19], &[70, 301]),
        ("mk,kn->nm", &[50, 33], &[33, 9]),
        ("qhd,khd->hqk", &[25, 3, 16], &[35, 3, 16]),
        ("hqk,khd->qhd", &[3, 25, 35], &[35, 3, 11]),
        ("abk,bkn->an", &[13, 5, 9], &[5, 9, 130]),
        ("k,kn->n", &[700], &[700, 203]),
    ];
    for (formula, left, right) in einsums {
        for dtype in [DType::F32, DType::F64] {
            let inputs = vec![seeded.array(left), seeded.array(right)];
            let product = |x: Vec<Array>| vec![einsum(formula, [&x[0].astype(dtype), &x[1].astype(dtype)])];
            agrees(formula, inputs.clone(), product);
            agrees_under(&CompileOptions::for_tests("", 128), formula, inputs, product);
        }
    }
    let conv = Conv::new().strides(2).padding(Padding::Same);
    let inputs = vec![seeded.array(&[2, 6, 13, 11]), seeded.array(&[18, 3, 3, 3])];
    agrees("convolution", inputs, |x| {
        vec![x[0].conv(&x[1], &conv.clone().layout("NCHW", "OIHW", "NCHW").feature_groups(2))]
    });
}

#[test]
fn products_of_32_bit_integers_wrap() {
    let mut seeded = Seeded(0);
    for dtype in [DType::I32, DType::U32] {
        agrees("wrapping", vec![seeded.array(&[23, 70]), seeded.array(&[70, 37])], |x| {
            let [left, right] = [0, 1].map(|side| (x[side].abs() * 1e8).astype(dtype));
            vec![left.matmul(&right) % 1009]
        });
    }
}

#[test]
fn products_of_rows_that_lie_in_several_runs() {
    let mut seeded = Seeded(0);
    for rows in [7, 41] {
        agrees("heads", vec![seeded.array(&[3, rows, 16]), seeded.array(&[3, 16, 150])], |x| {
            vec![einsum("hqd,hdo->qo", [&x[0], &x[1]])]
        });
    }
}

#[test]
fn a_product_is_overwritten_only_by_its_last_reader() {
    let mut seeded = Seeded(0);
    for columns in [256, 301] {
        agrees("epilogues", vec![seeded.array(&[400, 24]), seeded.array(&[24, columns])], |x| {
            let (product, other) = (x[0].matmul(&x[1]), x[0].sin().matmul(&x[1]));
            vec![nn::softmax(&product, 1), product.tanh(), other.exp()]
        });
    }
}

#[test]
fn columns_of_booleans_and_transpositions_of_few_rows() {
    let mut seeded = Seeded(0);
    agrees("any and all", vec![seeded.array(&[40, 515])], |x| {
        vec![x[0].gt(0.95).any(0), x[0].gt(-0.95).all(0)]
    });
    agrees("few rows", vec![seeded.array(&[4800, 12])], |x| vec![x[0].sin().t()]);
}

#[test]
fn products_that_are_rewritten() {
    let mut seeded = Seeded(0);
    agrees("outer product", vec![seeded.array(&[7, 3, 1]), seeded.array(&[1, 5, 3])], |x| {
        vec![einsum("mbk,knb->bmn", [&x[0], &x[1]])]
    });
    for (spec, left, right) in
        [("bmk,bnk->bmn", [5, 16, 9], [5, 12, 9]), ("bmk,bkn->bmn", [1, 70, 40], [1, 40, 3])]
    {
        agrees(
            "a right operand that is stored first",
            vec![seeded.array(&left), seeded.array(&right)],
            |x| {
                let complex = einsum(spec, [&x[0].complex(x[0].sin()), &x[1].complex(x[1].cos())]);
                vec![einsum(spec, [&x[0], &x[1]]), complex.real(), complex.imag()]
            },
        );
    }
    for (dtype, scale) in [(DType::I8, 127), (DType::I16, 32_000)] {
        agrees("narrow integers", vec![seeded.array(&[9, 300]), seeded.array(&[300, 20])], |x| {
            vec![
                (&x[0] * scale).astype(dtype).matmul(&(&x[1] * scale).astype(dtype)).astype(DType::I32) % 101,
            ]
        });
    }
}

#[test]
fn ties_are_broken_by_later_keys() {
    let pairs: Vec<(i32, i32)> = (0..500).map(|at| (at * 7 % 13, at * 11 % 17)).collect();
    let sort = jit(|keys: (Array, Array)| {
        lax::sort(&keys, 0, |a, b| a.0.lt(&b.0) | (a.0.equal(&b.0) & a.1.gt(&b.1)))
    });
    let (firsts, seconds): (Vec<i32>, Vec<i32>) = pairs.iter().copied().unzip();
    let keys = (Array::from(firsts), Array::from(seconds));
    assert_eq!(sort.compile(&keys).unwrap().executable().interpreted_steps(), 0);
    let (sorted, mut expected) = (sort.call(keys).unwrap(), pairs);
    expected.sort_by_key(|pair| (pair.0, -pair.1));
    assert_eq!((sorted.0.to_vec().unwrap(), sorted.1.to_vec().unwrap()), expected.into_iter().unzip());
}

#[test]
fn stencils_read_past_no_edge() {
    for dtype in [DType::U8, DType::I16, DType::F32] {
        let cells = Array::new([41, 131], (0..41 * 131).map(|cell| cell * 7 % 23).collect::<Vec<i32>>());
        agrees("stencil", vec![cells], |x| {
            let padded = x[0].astype(dtype).pad(&[(1, 1), (1, 1)], 1);
            vec![padded.get((..41, 1..132)) + padded.get((2.., 2..)) + padded.get((1..42, ..131)).flip(1)]
        });
    }
}

#[test]
fn long_reductions_are_split_without_changing_their_results() {
    let mut seeded = Seeded(0);
    for shape in [[70_001, 1], [4099, 37], [640, 256], [3, 30_011]] {
        let counts = Array::new(shape, (0..shape[0] * shape[1]).map(|_| seeded.below(1000) as i32).collect());
        agrees(&format!("{shape:?}"), vec![counts], |x| {
            let (counts, floats) = (&x[0], x[0].astype(DType::F32));
            // Scaled down to a few values, so that any wrong index is beyond the tolerance.
            let indices = [floats.argmax(0), counts.argmin(1), floats.argmax(..)].map(|index| index % 101);
            [counts.sum(0) % 101, counts.sum(..) % 101, floats.max(0)].into_iter().chain(indices).collect()
        });
    }
}

#[test]
fn long_prefix_sums_run_along_either_axis() {
    let (height, width) = (203, 1031);
    let counts: Vec<i32> = (0..height * width).map(|cell| (cell * 31 % 17) as i32).collect();
    let (mut down, mut across) = (counts.clone(), counts.clone());
    (width..counts.len()).for_each(|cell| down[cell] += down[cell - width]);
    (0..counts.len()).filter(|cell| cell % width > 0).for_each(|cell| across[cell] += across[cell - 1]);
    let sums = jit(|x: Array| (x.cumsum(0), x.cumsum(1))).call(Array::new([height, width], counts)).unwrap();
    assert!(sums.0.to_vec::<i32>().unwrap() == down && sums.1.to_vec::<i32>().unwrap() == across);
}

#[test]
fn argmax_finds_the_first_nan() {
    let mut row = vec![1.0f32; 100];
    (row[3], row[37], row[66], row[82]) = (9.0, f32::NAN, f32::NAN, f32::NAN);
    assert_eq!(jit(|x: Array| x.argmax(0)).call(row.into()).unwrap().item::<i32>().unwrap(), 37);
}

#[test]
fn sorts_of_every_length_are_stable() {
    let mut seeded = Seeded(0);
    for length in [5, 17, 32, 50, 3000] {
        let keys: Vec<i64> =
            (0..length).map(|_| (seeded.below(40) as i64 - 20) << seeded.pick(&[0, 20, 40])).collect();
        let mut expected: Vec<i32> = (0..length).collect();
        expected.sort_by_key(|&at| keys[at as usize]);
        let mut largest: Vec<i32> = (0..length).collect();
        largest.sort_by_key(|&at| -keys[at as usize]);
        for dtype in [DType::I64, DType::F32] {
            let sort = jit(|x: Array| (x.astype(dtype).argsort(0), x.astype(dtype).top_k(5).1));
            let (order, top) = sort.call(keys.clone().into()).unwrap();
            assert_eq!(order.to_vec::<i32>().unwrap(), expected);
            assert_eq!(top.to_vec::<i32>().unwrap(), largest[..5]);
        }
    }
}

#[test]
fn a_few_rows_times_a_matrix_larger_than_the_cache() {
    // Element (k, n) is k % 7 + n % 5, so each sum has a closed form, and is exact.
    let (depth, columns) = (1500, 4203);
    let matrix =
        jit(|()| ((arange(0..depth) % 7).expand_dims(1) + arange(0..columns) % 5).astype(DType::F32));
    let rows = Array::new([3, depth], (0..3 * depth).map(|it| (it % 11) as f32).collect());
    let product = jit(|(x, w): (Array, Array)| x.matmul(&w)).call((rows, matrix.call(()).unwrap())).unwrap();
    let sum = |row: i32, n: i32| (0..depth).map(|k| (row * depth + k) % 11 * (k % 7 + n)).sum::<i32>() as f32;
    let sums = [0, 1, 2].map(|row| [0, 1, 2, 3, 4].map(|n| sum(row, n)));
    let expected: Vec<f32> =
        sums.iter().flat_map(|row| row.iter().copied().cycle().take(columns as usize)).collect();
    assert!(product.to_vec::<f32>().unwrap() == expected);
}

#[test]
fn a_gather_reads_nothing_for_the_lanes_past_the_end() {
    let table = Array::new([11], (100..111).collect::<Vec<i32>>());
    for count in (17..32).map(|count| count + 416) {
        let places: Vec<i32> = (0..count).map(|it| it * 7 - 900).collect();
        let gathered = jit(|(table, at): (Array, Array)| table.get(at % 11));
        let got = gathered.call((table.clone(), Array::new([count], places.clone()))).unwrap();
        assert!(got.to_vec::<i32>().unwrap().into_iter().eq(places.iter().map(|it| 100 + it.rem_euclid(11))));
    }
}
