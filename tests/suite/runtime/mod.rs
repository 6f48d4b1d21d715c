//! The compiled engine: its accuracy, its plans, and its results on arrays large enough to be blocked and shared.

mod accuracy;
mod cache;
mod contract;
mod convolutions;
mod exact;
mod fourier;
mod large;
mod matrices;
mod networks;
mod plans;
mod quantized;
mod sums;
mod waves;

use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine};

use crate::support::{Choices, Seeded, for_all};

fn options(engine: Engine, threads: Option<usize>) -> CompileOptions {
    let mut options = CompileOptions::default();
    (options.engine, options.threads) = (engine, threads);
    options
}

/// Checks generated code against the interpreter, and that the number of threads changes no bit.
#[track_caller]
fn agrees(what: &str, inputs: Vec<Array>, function: impl Fn(Vec<Array>) -> Vec<Array>) {
    agrees_under(&CompileOptions::default(), what, inputs, function);
}

#[track_caller]
fn agrees_under(
    target: &CompileOptions,
    what: &str,
    inputs: Vec<Array>,
    function: impl Fn(Vec<Array>) -> Vec<Array>,
) {
    let run = |engine, threads| -> Vec<Vec<f64>> {
        let mut own = target.clone();
        (own.engine, own.threads) = (engine, threads);
        let results = jit(&function).with_options(own).call(inputs.clone()).unwrap();
        let widen = jit(|x: Array| x.astype(DType::F64)).with_options(options(Engine::Interpreter, None));
        results.into_iter().map(|result| widen.call(result).unwrap().to_vec().unwrap()).collect()
    };
    let (expected, actual) = (run(Engine::Interpreter, None), run(Engine::Jit, None));
    for (number, (expected, actual)) in expected.iter().zip(&actual).enumerate() {
        let tolerance = 2e-4 * expected.iter().fold(0.0, |most: f64, x| most.max(x.abs()));
        assert_eq!(expected.len(), actual.len(), "{what}: result {number}");
        for (position, (expected, actual)) in expected.iter().zip(actual).enumerate() {
            let place = format_args!("{what}: result {number} at {position}");
            assert!((expected - actual).abs() <= tolerance, "{place} is {actual}, not {expected}");
        }
    }
    assert!(run(Engine::Jit, Some(1)) == actual, "{what}: one thread gives other values");
}

/// `TRACELO_ISA` is read once in a process, so each of the narrower ones gets a process of its own.
#[test]
fn narrower_instruction_sets_give_the_same_results() {
    if cfg!(target_arch = "x86_64") {
        let compiled = jit(|x: Array| x.exp()).with_options(CompileOptions::for_tests("baseline", 1));
        let assembly =
            compiled.compile(&ones(64, DType::F32)).unwrap().executable().dump(tracelo::Stage::Asm).unwrap();
        assert!(assembly.contains("\tmulps") && !assembly.contains("\tv"), "AVX in {assembly}");
    }
    for isa in [if cfg!(target_arch = "x86_64") { "avx2" } else { "neon" }, "baseline"] {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        let output = tests
            .args([
                "runtime::large::products_of",
                "runtime::large::stencils",
                "runtime::fourier::every",
                "runtime::matrices::few_vectors",
            ])
            .env("TRACELO_ISA", isa)
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("6 passed"), "{isa}: {report}");
    }
}
