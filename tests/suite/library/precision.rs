//! Values and derivatives that a plain formula would round, overflow or cancel away.

use tracelo::prelude::*;

fn floats(x: &Array) -> Vec<f64> {
    x.astype(DType::F64).to_vec().unwrap()
}

#[track_caller]
fn assert_close(actual: &Array, expected: &[f64], tolerance: f64) {
    let actual = floats(actual);
    let is_close = |(a, e): (&f64, &f64)| (a - e).abs() <= tolerance * e.abs();
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_close),
        "{actual:?}, not {expected:?}"
    );
}

/// The function's value outside `jit`, which must also be its value inside.
#[track_caller]
fn both_ways(function: impl Fn(&Array) -> Array, x: &Array) -> Array {
    let (eager, compiled) = (function(x), jit(|x: Array| function(&x)).call(x.clone()).unwrap());
    assert_eq!((floats(&eager), eager.dtype()), (floats(&compiled), compiled.dtype()));
    eager
}

#[test]
fn gradients_in_narrow_floats_do_not_stall() {
    const ROWS: usize = 4096;
    for dtype in [DType::BF16, DType::F16] {
        let (rows, first) = (ones([ROWS, 2], dtype), zeros(ROWS, DType::I32));
        let losses: [&dyn Fn(&Array) -> Array; 6] = [
            &|x| cond(x.sum(..).gt(0), || x * 2048 + x * 2048, || x.clone()),
            &|weight| (0..ROWS / 8).map(|_| weight.astype(DType::F32) * 8).reduce(|a, b| a + b).unwrap(),
            &|bias| &rows + bias,
            &|table| table.expand_dims(0).get(&first),
            &|weight| scan((), &rows, |(), row| ((), row * weight)).1,
            &|weight| scan((), &first, |(), i| ((), cond(i.equal(0), || weight.clone(), || -weight))).1,
        ];
        for loss in losses {
            let slope = both_ways(grad(|x: &Array| loss(x).astype(DType::F32).sum(..)), &ones(2, dtype));
            assert_eq!((floats(&slope), slope.dtype()), (vec![ROWS as f64; 2], dtype));
        }
    }
}

#[test]
fn statistics_of_narrow_floats_are_kept_in_f32() {
    let x = Array::from([300f32, -300.0, 300.0, -300.0]).astype(DType::F16);
    assert_close(&both_ways(|x| nn::rms_norm(x, 1e-5), &x), &[1.0, -1.0, 1.0, -1.0], 1e-3);
    assert_close(&both_ways(|x| nn::layer_norm(&(x + 100), 1e-5), &x), &[1.0, -1.0, 1.0, -1.0], 1e-3);
    assert_close(&both_ways(|x| stack([x.std(..), linalg::norm(x, ..)], 0), &x), &[300.0, 600.0], 1e-3);

    let many = zeros(70_000, DType::F16);
    assert_close(&both_ways(|x| nn::logsumexp(x, 0), &many), &[70_000f64.ln()], 1e-3);
    assert_close(&both_ways(|x| nn::softmax(x, 0).get(0), &many), &[1.0 / 70_000.0], 5e-3);
    assert_close(&both_ways(|x| nn::cross_entropy(x, &0.into()), &many), &[70_000f64.ln()], 1e-3);

    let image = full([1, 32, 32, 1], 100, DType::F16);
    assert_close(&both_ways(|x| x.avg_pool(&Pool::new([1, 32, 32, 1])), &image), &[100.0], 0.0);
    let heads = full([2, 1, 64], 40, DType::F16);
    assert_close(&both_ways(|x| nn::attention(x, x, x, None), &heads), &[40.0; 128], 0.0);
}

#[test]
fn logarithms_of_powers_are_whole() {
    for (dtype, twos, tens) in
        [(DType::F16, -24..16, 0..5), (DType::F32, -149..128, -30..39), (DType::F64, -1074..1024, 0..23)]
    {
        let powers = |base: &str, exponents: &std::ops::Range<i32>| {
            let power = |k| if base == "2" { f64::from(k).exp2() } else { format!("1e{k}").parse().unwrap() };
            Array::new(exponents.len(), exponents.clone().map(power).collect()).astype(dtype)
        };
        assert_eq!(
            floats(&both_ways(Array::log2, &powers("2", &twos))),
            twos.map(f64::from).collect::<Vec<_>>()
        );
        assert_eq!(
            floats(&both_ways(Array::log10, &powers("10", &tens))),
            tens.map(f64::from).collect::<Vec<_>>()
        );
    }
    assert_eq!(floats(&Array::from([0.0, f64::INFINITY]).log2()), [f64::NEG_INFINITY, f64::INFINITY]);
    assert_close(&grad(Array::log2)(&Array::from(8.0)), &[std::f64::consts::LOG2_E / 8.0], 1e-15);
}

#[test]
fn derivatives_that_are_representable_are_not_lost() {
    type Case = (fn(&Array) -> Array, f64, f64);
    let cases: [Case; 11] = [
        (Array::expm1, -45.0, (-45f64).exp()),
        (nn::elu, -45.0, (-45f64).exp()),
        (Array::tanh, 25.0, 25f64.cosh().powi(-2)),
        (Array::tanh, -25.0, 25f64.cosh().powi(-2)),
        (Array::sigmoid, 50.0, (-50f64).exp()),
        (nn::log_sigmoid, 50.0, (-50f64).exp()),
        (Array::asinh, -1e200, 1e-200),
        (Array::asin, 1.0 - 2f64.powi(-40), (2f64.powi(-39) - 2f64.powi(-80)).powf(-0.5)),
        (|y| y.atan2(4e200), 3e200, 4e-200 / 25.0),
        (|x| x.full_like(3e-200).atan2(x), 4e-200, -3e200 / 25.0),
        (|x| x.complex(4e200).abs(), 3e200, 0.6),
    ];
    for (function, x, slope) in cases {
        assert_close(&grad(function)(&x.into()), &[slope], 1e-14);
        assert_close(
            &jit(|x: Array| jvp(function, &x, &x.ones_like()).1).call(x.into()).unwrap(),
            &[slope],
            1e-14,
        );
    }
    assert_eq!(floats(&grad(grad(grad(Array::tanh)))(&0.0.into())), [-2.0]);
}

/// Computes a determinant by expansion along the first row.
fn determinant(rows: &[Vec<f64>]) -> f64 {
    rows.first().map_or(1.0, |first| (0..first.len()).map(|j| first[j] * cofactor(rows, 0, j)).sum())
}

fn cofactor(rows: &[Vec<f64>], i: usize, j: usize) -> f64 {
    let mut minor = rows.to_vec();
    minor.remove(i);
    minor.iter_mut().for_each(|row| _ = row.remove(j));
    determinant(&minor) * if (i + j).is_multiple_of(2) { 1.0 } else { -1.0 }
}

#[test]
fn the_gradient_of_a_determinant_is_the_cofactors_at_any_rank() {
    let mut seeded = crate::support::Seeded(0);
    for n in 1..=5 {
        // With this many zeros most matrices are singular, and some have several zero pivots.
        let matrix =
            |_| (0..n).map(|_| (0..n).map(|_| seeded.pick(&[0.0, 0.0, 0.0, 1.0, -2.0])).collect()).collect();
        let matrices: Vec<Vec<Vec<f64>>> = (0..60).map(matrix).collect();
        let batch = Array::new([60, n, n], matrices.concat().concat());
        let cofactors = matrices.iter().flat_map(|rows| (0..n * n).map(|at| cofactor(rows, at / n, at % n)));
        let expected = Array::new([60, n, n], cofactors.collect());
        for slopes in [grad(|x: &Array| linalg::det(x).sum(..))(&batch), vmap(jacfwd(linalg::det))(&batch)] {
            assert!((slopes - &expected).abs().lt(1e-12).all(..).item::<bool>().unwrap(), "order {n}");
        }
    }
    assert_eq!(floats(&hessian(linalg::det)(&zeros([2, 2], DType::F64)).get((0, 0))), [0.0, 0.0, 0.0, 1.0]);
    assert_close(&hessian(linalg::det)(&(eye(4, DType::F64) * 3)).get((0, 0, 1, 1)), &[9.0], 1e-14);
}
