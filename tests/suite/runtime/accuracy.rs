//! Holds each vector function to the error that `docs/numerics.md` states for it.

use tracelo::num_complex::Complex64;
use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine, Executable};

use crate::random_programs::{bits, run};

use super::Seeded;
use crate::support::{oracle_python, succeed};

type Reference = fn(f64, f64) -> f64;
type Function = (&'static str, fn(&Array, &Array) -> Array, Reference);

/// An op that only modules have.
fn op(name: &str, x: &Array) -> Array {
    let ty = format!("tensor<{}x{}>", x.size(), x.dtype());
    let text =
        format!("func.func @main(%x: {ty}) -> {ty} {{ %y = stablehlo.{name} %x : {ty} return %y : {ty} }}");
    tracelo::Module::parse(name, text).unwrap().call(std::slice::from_ref(x)).remove(0)
}

const FUNCTIONS: [Function; 28] = [
    ("tan", |x, _| x.tan(), |x, _| libm::tan(x)),
    ("asin", |x, _| x.asin(), |x, _| libm::asin(x)),
    ("acos", |x, _| x.acos(), |x, _| libm::acos(x)),
    ("atan", |x, _| x.atan(), |x, _| libm::atan(x)),
    ("atan2", |x, y| x.atan2(y), libm::atan2),
    ("sinh", |x, _| x.sinh(), |x, _| libm::sinh(x)),
    ("cosh", |x, _| x.cosh(), |x, _| libm::cosh(x)),
    ("asinh", |x, _| x.asinh(), |x, _| libm::asinh(x)),
    ("acosh", |x, _| x.acosh(), |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh", |x, _| x.atanh(), |x, _| libm::atanh(x)),
    ("cbrt", |x, _| x.cbrt(), |x, _| libm::cbrt(x)),
    ("lgamma", |x, _| x.abs().lgamma(), |x, _| libm::lgamma(x.abs())),
    ("exp2", |x, _| op("exp2", x), |x, _| x.exp2()),
    ("log2", |x, _| op("log2", x), |x, _| x.log2()),
    ("exponential", |x, _| x.exp(), |x, _| x.exp()),
    ("exponential_minus_one", |x, _| x.expm1(), |x, _| x.exp_m1()),
    ("log", |x, _| x.log(), |x, _| x.ln()),
    ("log_plus_one", |x, _| x.log1p(), |x, _| x.ln_1p()),
    (
        "logistic",
        |x, _| nn::sigmoid(x),
        |x, _| if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) },
    ),
    ("tanh", |x, _| x.tanh(), |x, _| x.tanh()),
    ("sine", |x, _| x.sin(), |x, _| libm::sin(x)),
    ("cosine", |x, _| x.cos(), |x, _| libm::cos(x)),
    ("rsqrt", |x, _| x.rsqrt(), |x, _| 1.0 / x.sqrt()),
    ("power", |x, y| x.pow(y), f64::powf),
    ("power of 2.5", |x, _| x.pow(2.5), |x, _| x.powf(2.5)),
    ("erf", |x, _| x.erf(), |x, _| libm::erf(x)),
    ("erfc", |x, _| x.erfc(), |x, _| libm::erfc(x)),
    ("erf_inv", |x, _| x.erf_inv(), |x, _| inverse_erf(x)),
];

fn inverse_erf(x: f64) -> f64 {
    if x == 0.0 || x.is_nan() || x.abs() >= 1.0 {
        return if x.abs() > 1.0 { f64::NAN } else { x / (1.0 - x.abs()) };
    }
    // Newton's method converges from below on a concave function. Near 1, only the complement has the bits.
    let shortfall =
        |y: f64| if x.abs() < 0.5 { x.abs() - libm::erf(y) } else { libm::erfc(y) - (1.0 - x.abs()) };
    let root =
        (0..60).fold(0.0, |y: f64, _| y + shortfall(y) * (y * y).exp() / std::f64::consts::FRAC_2_SQRT_PI);
    root.copysign(x)
}

/// Special values, the edges of each function's range, every magnitude, and plenty of ordinary numbers.
fn samples(seeded: &mut Seeded, is_single: bool) -> Vec<f64> {
    let edges = [
        0.0,
        1.0,
        2.0,
        0.5,
        3.0,
        f64::INFINITY,
        f64::NAN,
        88.72,
        88.73,
        103.9,
        709.78,
        709.79,
        745.1,
        1.0 - 6e-8,
    ];
    let mut samples: Vec<f64> = edges.iter().flat_map(|&edge| [edge, -edge]).collect();
    samples.extend((1..2000).map(|turns| f64::from(turns * turns % 63_000) * std::f64::consts::FRAC_PI_2));
    for scale in [1.0, 4.0, 12.0, 30.0, 110.0, 800.0, 1e5] {
        samples.extend((0..6000).map(|_| scale * seeded.unit()));
    }
    // These are the `f32` and the `f64` that are nearest to a multiple of π/2.
    samples.extend([16_367_173.0 * 2f64.powi(72), 6_381_956_970_095_103.0 * 2f64.powi(797)]);
    samples.extend((0..2000).map(|_| 10f64.powf(11.0 + 6.0 * seeded.unit())));
    let any = |bits: u64| if is_single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    samples.extend((0..12_000).map(|_| any(seeded.bits())));
    samples.into_iter().map(|x| if is_single { f64::from(x as f32) } else { x }).collect()
}

/// The error in units of the last place. Infinities, NaNs and the signs of zeros must be right.
fn error(actual: f64, exact: f64, is_single: bool) -> f64 {
    let (rounded, unit) = match exact.abs() {
        magnitude if is_single => {
            (f64::from(exact as f32), f64::from((magnitude as f32).next_up() - magnitude as f32))
        }
        magnitude => (exact, magnitude.next_up() - magnitude),
    };
    if !rounded.is_finite() || !actual.is_finite() || exact == 0.0 && actual == 0.0 {
        let is_same = actual.to_bits() == rounded.to_bits() || actual.is_nan() && rounded.is_nan();
        return if is_same { 0.0 } else { f64::INFINITY };
    }
    (actual - exact).abs() / unit
}

#[test]
fn vector_functions_are_as_accurate_as_documented() {
    let (table, mut report, mut all_hold) = (include_str!("../../../docs/numerics.md"), String::new(), true);
    for (column, dtype) in [(2, DType::F32), (3, DType::F64)] {
        let is_single = dtype == DType::F32;
        let x = samples(&mut Seeded(1), is_single);
        let y: Vec<f64> = (0..x.len())
            .map(|position| x[position * 7 % if position % 3 == 0 { 28 } else { 14_000 }])
            .collect();
        let all = jit(|(x, y): (Array, Array)| {
            FUNCTIONS.map(|(_, function, _)| function(&x.astype(dtype), &y.astype(dtype)).astype(DType::F64))
        });
        for ((name, _, reference), results) in
            FUNCTIONS.iter().zip(all.call((x.clone().into(), y.clone().into())).unwrap())
        {
            let row = table
                .lines()
                .find(|line| line.replace('`', "").starts_with(&format!("| {name} |")))
                .expect(name);
            let Ok(stated) = row.split('|').nth(column).unwrap().trim().parse::<f64>() else { continue };
            let results = results.to_vec::<f64>().unwrap();
            let errors = (0..x.len()).map(|at| (error(results[at], reference(x[at], y[at]), is_single), at));
            let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            report +=
                &format!("{name} {dtype}: {worst:.2} ULP at {:e}, {:e}; stated {stated}\n", x[at], y[at]);
            all_hold &= worst <= stated;
        }
    }
    println!("{report}");
    assert!(all_hold);
}

#[test]
fn emulated_functions_and_factorizations_give_the_bits_of_machine_code() {
    let function = |x: Array| {
        let (z, matrices) = (
            x.astype(DType::C128) * Complex64::new(0.6, 0.8),
            np::nan_to_num(&x.sin(), 0.5).reshape([-1, 4, 4]),
        );
        let real = [
            x.exp(),
            x.log1p(),
            x.tanh(),
            x.cos(),
            x.pow(x.flip(0)),
            lax::round(&x),
            special::erf(&x),
            special::gammaln(&x),
        ];
        let narrow = [DType::F16, DType::BF16, DType::I64, DType::U8].map(|dtype| x.astype(dtype));
        [&real[..], &narrow, &[z.sqrt(), z.exp(), linalg::inv(&matrices)]].concat()
    };
    for dtype in [DType::F32, DType::F64] {
        let all = samples(&mut Seeded(1), dtype == DType::F32);
        let x = Array::new(512, [&all[..256], &all[all.len() - 256..]].concat()).astype(dtype);
        let module = jit(function).lower(&x).unwrap();
        let [compiled, emulated] = [CompileOptions::default(), CompileOptions::default().emulated()]
            .map(|options| Executable::compile(&module, &options).unwrap().call(vec![x.clone()]).unwrap());
        for (position, (compiled, emulated)) in compiled.iter().zip(&emulated).enumerate() {
            assert_eq!(bits(emulated), bits(compiled), "result {position} in {dtype}");
        }
    }
}

#[test]
fn powers_of_whole_numbers_are_exact() {
    let fits = |&(base, exponent): &(i64, u32)| {
        base.checked_pow(exponent).is_some_and(|it| it.unsigned_abs() < 1 << 53)
    };
    let pairs = || (-60..=60).flat_map(|base| (0..53).map(move |exponent| (base, exponent))).filter(fits);
    let (x, y): (Vec<f64>, Vec<f64>) =
        pairs().map(|(base, exponent)| (base as f64, f64::from(exponent))).unzip();
    let powers = jit(|(x, y): (Array, Array)| x.pow(y)).call((x.into(), y.into())).unwrap();
    assert!(
        powers
            .to_vec::<f64>()
            .unwrap()
            .into_iter()
            .eq(pairs().map(|(base, exponent)| base.pow(exponent) as f64))
    );
}

/// The interpreter's formulas are written apart from those of generated code, and StableHLO's tests hold them to Annex G.
#[test]
fn complex_functions_have_the_interpreters_branch_cuts_and_zeros() {
    let sizes =
        [0.0, 1e-310, 1e-200, 1e-30, 1e-9, 0.6, 0.8, 1.0, 2.0, 40.0, 800.0, 1e30, f64::INFINITY, f64::NAN];
    let parts = || sizes.into_iter().flat_map(|size| [size, -size]);
    let grid: Vec<_> = parts().flat_map(|re| parts().map(move |im| Complex64::new(re, im))).collect();
    let ops = "sign sqrt rsqrt cbrt exponential exp2 exponential_minus_one log log2 log_plus_one logistic chlo.asin \
        chlo.acos chlo.atan chlo.asinh chlo.acosh chlo.atanh divide power atan2";
    for (dtype, part, tolerance) in [(DType::C64, "f32", 3e-7), (DType::C128, "f64", 2e-13)] {
        let ty = format!("tensor<{}xcomplex<{part}>>", grid.len());
        for op in ops.split_whitespace() {
            let name = if op.contains('.') { op.into() } else { format!("stablehlo.{op}") };
            let (operands, types) = match op {
                "power" | "atan2" => ("%z, %w", format!("{ty}, {ty}")),
                "divide" => ("%w, %z", format!("{ty}, {ty}")),
                _ => ("%z", ty.clone()),
            };
            let text = format!(
                "func.func @main(%z: {ty}) -> {ty} {{ %w = stablehlo.constant dense<(1.5, 0.25)> : {ty}
                   %y = \"{name}\"({operands}) : ({types}) -> {ty} return %y : {ty} }}"
            );
            let [got, want] = [Engine::Jit, Engine::Interpreter].map(|engine| {
                let results = run(&text, engine, vec![Array::from(grid.clone()).astype(dtype)]).unwrap();
                results[0].astype(DType::C128).to_vec::<Complex64>().unwrap()
            });
            for ((got, want), z) in got.into_iter().zip(want).zip(&grid) {
                // The standard says nothing of the zeros of these, which are accurate only relative to their modulus.
                let slack = match op {
                    "rsqrt" | "divide" | "power" | "atan2" => tolerance * want.norm(),
                    _ => 0.0,
                };
                let agree = |x: f64, y: f64| {
                    x.to_bits() == y.to_bits()
                        || (x.is_nan() && y.is_nan())
                        || (x - y).abs() < slack.max(tolerance * y.abs())
                };
                assert!(
                    agree(got.re, want.re) && agree(got.im, want.im),
                    "{op} of {z:?} in {dtype}: {got:?}, not {want:?}"
                );
            }
        }
    }
}

#[test]
fn the_sine_of_a_scalar_is_that_of_a_vector() {
    let angles = [0.0f32, -0.0, 0.3, -0.779, 0.79, 3.0, -40.0, 1e6, 3e38];
    let both = jit(|x: Array| (x.sin(), x.cos()));
    let (sines, cosines) = both.call(Array::from(angles)).unwrap();
    for (position, angle) in angles.into_iter().enumerate() {
        let (sine, cosine) = both.call(angle.into()).unwrap();
        assert_eq!(
            sine.item::<f32>().unwrap().to_bits(),
            sines.as_slice::<f32>().unwrap()[position].to_bits()
        );
        assert_eq!(cosine.item::<f32>().unwrap(), cosines.as_slice::<f32>().unwrap()[position]);
        assert!(
            error(sine.item::<f32>().unwrap().into(), f64::from(angle).sin(), true) <= 2.0,
            "sin {angle}"
        );
    }
}

#[test]
fn incomplete_functions_are_as_accurate_as_documented() {
    const SCIPY: &str = "import sys, numpy as np, scipy.special as sp
a, b, x, t = np.load(sys.argv[1])
np.save(sys.argv[1], [sp.gammainc(a, x), sp.gammaincc(a, x), sp.betainc(a, b, t)])";
    let mut seeded = Seeded(5);
    let [a, b, x, t] = [(); 4].map(|()| seeded.array(&[4000]).astype(DType::F64).abs());
    let [a, b, x] = [a, b, x].map(|unit| 1e-5 * (5e6f64.ln() * unit).exp());
    // Large parameters, with arguments within a few standard deviations of the mean.
    let [p, q, z] = [(); 3].map(|()| seeded.array(&[600]).astype(DType::F64));
    let [p, q] = [p, q].map(|unit| 0.3 * (1e10f64.ln() * unit.abs()).exp());
    let mean = &p / (&p + &q);
    let deviation = (&mean * (1 - &mean) / (&p + &q + 1)).sqrt();
    let near = [(&p + 4 * &z * p.sqrt()).abs(), (mean + 4 * z * deviation).abs().minimum(1)];
    let large = stack([&p, &q, &near[0], &near[1]], 0);
    let inf = f64::INFINITY;
    let edges = [
        [2.0, 1.0, 0.0, 0.0],
        [2.0, 3.0, inf, 1.0],
        [0.0, 1.0, 1.0, 0.5],
        [-1.0, 1.0, 1.0, 0.5],
        [1.0, 1.0, f64::NAN, 1.5],
    ];
    let edges = Array::new([edges.len(), 4], edges.concat()).t();
    let arguments =
        concatenate([stack([a, b, x, t], 0), large, edges], 1).astype(DType::F32).astype(DType::F64);
    let file = tempfile::Builder::new().suffix(".npy").tempfile().unwrap();
    arguments.save_npy(file.path()).unwrap();
    succeed(oracle_python().args(["-c", SCIPY]).arg(file.path()));
    let expected = Array::load_npy(file.path()).unwrap().to_vec::<f64>().unwrap();
    for (dtype, stated) in [(DType::F32, 1e-7), (DType::F64, 5e-12)] {
        let all = jit(|arguments: Array| {
            let [a, b, x, t] = arguments.astype(dtype).split(0);
            stack([special::gammainc(&a, &x), special::gammaincc(&a, &x), special::betainc(a, b, t)], 0)
                .astype(DType::F64)
        });
        let error = |(actual, &exact): (f64, &f64)| match (actual.is_nan(), exact.is_nan()) {
            (false, false) => (actual - exact).abs() / exact.max(1e-30),
            (ours, theirs) => f64::from(ours != theirs),
        };
        let found = all.call(arguments.clone()).unwrap().to_vec::<f64>().unwrap();
        let errors: Vec<f64> = found.into_iter().zip(&expected).map(error).collect();
        let [worst, worst_of_large] = [false, true].map(|is_large| {
            let own =
                errors.iter().enumerate().filter(|(at, _)| (4000..4600).contains(&(at % 4605)) == is_large);
            own.map(|it| *it.1).fold(0.0, f64::max)
        });
        println!("{dtype}: {worst:.1e} and {worst_of_large:.1e}; stated {stated:e}");
        assert!(worst <= stated && worst_of_large <= stated.max(2e-11));
    }
}
