//! Programs of real sizes on which a rewrite that broke the contract of `docs/numerics.md` would show.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Stage, freeze};

use super::{Seeded, agrees};
use crate::support::says;

fn largest(x: Array) -> f32 {
    x.abs().max(..).item().unwrap()
}

fn convolved(image: &Array, kernel: &Array) -> Array {
    let settings = Conv::new().layout("NHWC", "HWIO", "NHWC").padding(Padding::Same);
    jit(|(image, kernel): (Array, Array)| image.conv(&kernel, &settings))
        .apply((image.clone(), freeze(kernel.clone())))
}

#[test]
fn a_convolution_counts_exactly_and_reads_only_its_window() {
    let (image, kernel) =
        (ones([1, 24, 24, 32], DType::F32), ones([3, 3, 32, 32], DType::F32).at((0, 0, 0, ..)).set(0));
    for fill in [-1e9, f32::MIN, f32::NAN] {
        let counts = convolved(&image.at((.., .., 14..)).set(fill), &kernel);
        assert_eq!(largest(counts.get((0, 1..23, 1..13)) - (9 * 32 - 1)), 0.0, "beside {fill}");
    }
}

#[test]
fn a_softmax_averages_the_largest_values() {
    let attend = jit(|(scores, values): (Array, Array)| nn::softmax(&scores, -1).matmul(&values));
    let means = attend.apply((zeros([8, 1024], DType::F32), ones([1024, 8], DType::F32) * 1e36f32));
    assert!(largest(means / 1e36f32 - 1) < 1e-4);
}

#[test]
fn scales_after_a_product_leave_its_terms_to_cancel() {
    let weights = freeze(Array::from([[1e30f32, 2e30], [-1e30, -2e30]]));
    let layer = jit(|x: Array| x.matmul(&weights) * 1e5f32 * 1e4f32);
    assert_eq!(layer.apply(ones([3, 2], DType::F32)).to_vec::<f32>().unwrap(), [0.0; 6]);
}

#[test]
fn a_weight_is_not_copied_for_each_of_many_scales() {
    let (weights, gains) = (freeze(Seeded(1).array(&[64, 64])), freeze(Seeded(2).array(&[40, 64])));
    let after = |x: Array| (0..40).fold(x, |x, step| (x.matmul(&weights) * gains.get(step)).sin());
    let before = |x: Array| (0..40).fold(x, |x, step| x.matmul(&(&weights * gains.get(step))).sin());
    for (network, most) in [(&after as &dyn Fn(Array) -> Array, 1), (&before, 14)] {
        let compiled = jit(network).compile(&ones([8, 64], DType::F32)).unwrap();
        let plan = compiled.executable().dump(Stage::Plan).unwrap();
        let constants =
            plan.lines().filter(|line| line.contains("gemm")).filter_map(|line| line.split("const").nth(1));
        let copies: std::collections::BTreeSet<_> = constants.map(|rest| rest.split(')').next()).collect();
        assert!((1..=most).contains(&copies.len()), "{plan}");
    }
}

#[test]
fn large_products_beside_loops_and_checkpoints() {
    let inputs = || [1, 2, 3].map(|seed| Seeded(seed).array(&[1030, 2])).to_vec();
    let kernel = |x: &[Array]| x[0].matmul(&x[1].t());
    agrees("a loop that captures it", inputs(), |x| {
        let kernel = kernel(&x);
        vec![fori_loop(0, 2, x[2].clone(), |_, u| kernel.matmul(&u) / 30) + kernel.matmul(&x[2])]
    });
    agrees("a loop's results", inputs(), |x| {
        let (_, states) = scan(zeros(2, DType::F32), &x[0], |state, row| ((&state / 2 + row).tanh(), state));
        vec![states.matmul(&states.t()).matmul(&states)]
    });
    agrees("a checkpoint that takes it", inputs(), |x| {
        let head = checkpoint(|(v, kernel): &(Array, Array)| (kernel.matmul(v) / 30).sin().sum(..));
        vec![grad(|v: &Array| head(&(v.clone(), kernel(&x))))(&x[2])]
    });
}

#[test]
fn a_product_of_bf16_keeps_subnormal_elements() {
    let [tiny, huge] =
        [-130, 120].map(|power| (ones([20, 20], DType::F32) * 2f64.powi(power)).astype(DType::BF16));
    let product = jit(|(x, y): (Array, Array)| x.astype(DType::F32).matmul(&y.astype(DType::F32)));
    assert_eq!(product.apply((tiny, huge)).to_vec::<f32>().unwrap(), [20.0 / 1024.0; 400]);
}

#[test]
fn a_misspelled_rewrite_is_refused() {
    let mut options = CompileOptions::default();
    options.allow = vec!["vinograd".into()];
    says(
        jit(|x: Array| x + 1).with_options(options).call(1f32.into()),
        &["\"vinograd\"", "winograd, divide-last"],
    );
}
