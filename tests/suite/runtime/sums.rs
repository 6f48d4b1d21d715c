//! Long sums of equal terms, whose rounding errors all point one way, against the product that they amount to.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine, Executable, Module};

use super::options;

const TERM: f32 = 0.1;

/// Checks that each element of the result is the sum of as many terms as `counts` says.
#[track_caller]
fn adds_up(options: CompileOptions, shape: &[usize], sum: fn(&Array) -> Array, counts: Array, bound: f64) {
    let terms = Array::new(shape, vec![TERM; shape.iter().product()]);
    let sums = jit(|x: Array| sum(&x)).with_options(options).call(terms).unwrap();
    let ratios = sums.astype(DType::F64) / counts.astype(DType::F64) / f64::from(TERM);
    let error = (ratios - 1).abs().max(..).item::<f64>().unwrap();
    assert!(error < bound, "{shape:?}: the relative error is {error:e}");
}

#[test]
fn reductions_along_any_axes() {
    for isa in ["", "baseline"] {
        let check = |shape: &[usize], sum, count: i32| {
            adds_up(CompileOptions::for_tests(isa, 1), shape, sum, count.into(), 3e-6)
        };
        check(&[4_000_003], |x| x.sum(0), 4_000_003);
        check(&[9, 400_001], |x| x.sum(1), 400_001);
        check(&[1_000_001, 3], |x| x.sum(0), 1_000_001);
        check(&[50_021, 100], |x| x.sum(0), 50_021);
        check(&[8, 9001, 70], |x| x.sum(1), 9001);
        check(&[301, 20, 1001], |x| x.sum([0, 2]), 301 * 1001);
        check(&[20_000], |x| x.avg_pool(&Pool::new([19_000]).strides([7])) * 19_000, 19_000);
        check(&[9, 400_001], |x| x.astype(DType::C64).sum(1).real(), 400_001);
    }
}

#[test]
fn running_sums_along_any_axis() {
    let counts = |length: i64| arange(1..length + 1);
    let check = |shape: &[usize], sum, counts| adds_up(CompileOptions::default(), shape, sum, counts, 3e-6);
    check(&[3_000_001], |x| x.cumsum(0), counts(3_000_001));
    check(&[3, 300_001], |x| x.flip(1).cumsum(1), counts(300_001));
    check(&[300_001, 3], |x| x.cumsum(0), counts(300_001).expand_dims(1));
    check(&[20_001, 100], |x| x.cumsum(0), counts(20_001).expand_dims(1));
    check(&[500, 300], |x| x.cumsum(0), counts(500).expand_dims(1));
}

#[test]
fn products_of_any_shape() {
    let check = |shape: &[usize], product, bound| {
        adds_up(CompileOptions::default(), shape, product, (shape[0] as i32).into(), bound)
    };
    check(&[3_000_001], |x| x.matmul(&x.sign()), 3e-6);
    check(&[100_003, 48], |x| x.get((.., 0)).sign().matmul(x), 3e-5);
    check(&[2_000_003, 5], |x| x.get((.., ..2)).sign().t().matmul(x), 3e-5);
}

/// The first row of R has each column's product with the first one, over that one's length.
#[test]
fn the_sums_inside_a_factorization() {
    for (rows, columns) in [(1_000_000, 2), (40_000, 17)] {
        let terms = Array::new([rows, columns], vec![TERM; rows * columns]);
        let first_row = jit(|a: Array| linalg::qr(&a).1.get(0).abs()).call(terms).unwrap();
        let ratios = first_row.astype(DType::F64) / (f64::from(TERM) * (rows as f64).sqrt());
        let error = (ratios - 1).abs().max(..).item::<f64>().unwrap();
        assert!(error < 1e-5, "{rows} by {columns}: {error:e}");
    }
}

#[test]
fn a_sum_beside_another_result() {
    for (engine, length) in [(Engine::Jit, 3_000_000), (Engine::Interpreter, 30_000)] {
        let text = format!(
            "func.func @main(%x: tensor<{length}xf32>) -> (tensor<f32>, tensor<f32>) {{
               %zero = stablehlo.constant dense<0.0> : tensor<f32>
               %0:2 = \"stablehlo.reduce\"(%x, %x, %zero, %zero) <{{dimensions = array<i64: 0>}}> ({{
               ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
                 %1 = stablehlo.maximum %a, %c : tensor<f32>
                 %2 = stablehlo.add %d, %b : tensor<f32>
                 stablehlo.return %1, %2 : tensor<f32>, tensor<f32>
               }}) : (tensor<{length}xf32>, tensor<{length}xf32>, tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
               return %0#0, %0#1 : tensor<f32>, tensor<f32>
             }}"
        );
        let executable =
            Executable::compile(&Module::parse("both", text).unwrap(), &options(engine, None)).unwrap();
        let results = executable.call(vec![Array::new([length], vec![TERM; length])]).unwrap();
        let [largest, sum] = [0, 1].map(|it| results[it].item::<f32>().unwrap());
        assert!(largest == TERM && (sum / length as f32 / TERM - 1.0).abs() < 3e-6, "{largest} and {sum}");
    }
}

/// The interpreter matters here because it runs the small ops outside `jit`.
#[test]
fn the_interpreter_adds_in_a_tree_too() {
    let check =
        |shape: &[usize], sum| adds_up(options(Engine::Interpreter, None), shape, sum, 19_001.into(), 3e-6);
    check(&[19_001], |x| x.sum(0));
    check(&[19_001], |x| x.matmul(&x.sign()));
    check(&[1, 19_001, 1], |x| x.conv(&x.sign(), &Conv::new().layout("NCW", "OIW", "NCW")));
}

#[test]
fn a_running_log_of_summed_exponentials_keeps_growing() {
    const LENGTH: i64 = 3_000_000;
    let text = format!(
        "func.func @main(%x: tensor<{LENGTH}xf32>) -> tensor<{LENGTH}xf32> {{
           %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
           %0 = \"stablehlo.reduce_window\"(%x, %least) <{{window_dimensions = array<i64: {LENGTH}>,
                                                        padding = dense<[[0, {}]]> : tensor<1x2xi64>}}> ({{
           ^bb0(%a: tensor<f32>, %b: tensor<f32>):
             %1 = stablehlo.maximum %a, %b : tensor<f32>
             %2 = stablehlo.subtract %a, %b : tensor<f32>
             %3 = stablehlo.compare NE, %2, %2, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
             %4 = stablehlo.add %a, %b : tensor<f32>
             %5 = stablehlo.abs %2 : tensor<f32>
             %6 = stablehlo.negate %5 : tensor<f32>
             %7 = stablehlo.exponential %6 : tensor<f32>
             %8 = stablehlo.log_plus_one %7 : tensor<f32>
             %9 = stablehlo.add %1, %8 : tensor<f32>
             %10 = stablehlo.select %3, %4, %9 : tensor<i1>, tensor<f32>
             stablehlo.return %10 : tensor<f32>
           }}) : (tensor<{LENGTH}xf32>, tensor<f32>) -> tensor<{LENGTH}xf32>
           return %0 : tensor<{LENGTH}xf32>
         }}",
        LENGTH - 1
    );
    let executable =
        Executable::compile(&Module::parse("totals", text).unwrap(), &Default::default()).unwrap();
    let totals = executable.call(vec![zeros(LENGTH as usize, DType::F32)]).unwrap().remove(0);
    let exact = arange(1..LENGTH + 1).flip(0).astype(DType::F64).log();
    let error = (totals.astype(DType::F64) - exact).abs().max(..).item::<f64>().unwrap();
    assert!(error < 3e-5, "{error}");
}
