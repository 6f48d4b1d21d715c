//! Seeded random programs: generated code against the interpreter, and print-then-read as the identity.

mod ops;
mod program;
mod rewrites;
mod symbolic;

use tracelo::{Array, CompileOptions, DType, Engine, Executable, Module, Result, TextOptions};

use crate::support::for_all;
pub use program::Program;

pub fn run(text: &str, engine: Engine, inputs: Vec<Array>) -> Result<Vec<Array>> {
    let mut options = CompileOptions::default();
    options.engine = engine;
    Executable::compile(&Module::parse("random", text)?, &options)?.call(inputs)
}

/// Describes the first element that differs by more than a few roundings.
pub fn difference(got: &Array, want: &Array) -> Option<String> {
    let tolerance = match want.dtype() {
        DType::BF16 => 2e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-6,
        DType::F64 => 1e-14,
        _ => {
            let [got, want] = [got, want].map(|array| array.astype(DType::I64).to_vec::<i64>().unwrap());
            let at = got.iter().zip(&want).position(|(x, y)| x != y)?;
            return Some(format!("element {at} is {}, not {}", got[at], want[at]));
        }
    };
    let [got, want] = [got, want].map(|array| array.astype(DType::F64).to_vec::<f64>().unwrap());
    let agree = |x: f64, y: f64| {
        x == y
            || (x.is_nan() && y.is_nan())
            || (y.is_finite() && (x - y).abs() <= tolerance * y.abs().max(0.1))
    };
    let at = got.iter().zip(&want).position(|(&x, &y)| !agree(x, y))?;
    Some(format!("element {at} is {}, not {}", got[at], want[at]))
}

/// With small thresholds, these small arrays are packed, cut into blocks and shared between threads.
#[test]
fn generated_code_agrees_with_the_interpreter() {
    for_all(200, |choices| {
        let (isa, divisor) = (choices.pick(&["", "", "avx2", "baseline"]), choices.pick(&[1, 64, 512, 4096]));
        let (inputs, text) = Program::random(choices);
        let inputs = run(&inputs, Engine::Interpreter, Vec::new()).unwrap();
        let expected = run(&text, Engine::Interpreter, inputs.clone()).unwrap();
        let (module, case) =
            (Module::parse("random", &text).unwrap(), format!("{isa:?} / {divisor}\n{text}"));
        let mut options = CompileOptions::for_tests(isa, divisor);
        options.donated = (0..inputs.len()).filter(|_| choices.pick(&[false, true])).collect();
        let results = Executable::compile(&module, &options).and_then(|it| it.call(inputs));
        for (got, want) in results.unwrap_or_else(|error| panic!("{error}\n{case}")).iter().zip(&expected) {
            assert_eq!(difference(got, want), None, "{case}");
        }
    });
}

/// The elements' bits, with all NaNs the same.
pub fn bits(array: &Array) -> Vec<u64> {
    if array.dtype().is_complex() {
        return [bits(&array.real()), bits(&array.imag())].concat();
    } else if !array.dtype().is_float() {
        return array.astype(DType::U64).to_vec().unwrap();
    }
    let values = array.astype(DType::F64).to_vec::<f64>().unwrap();
    values.into_iter().map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect()
}

#[test]
fn emulated_kernels_give_the_bits_of_machine_code() {
    for_all(100, |choices| {
        let options =
            CompileOptions::for_tests(choices.pick(&["", "avx2", "baseline"]), choices.pick(&[1, 64, 4096]));
        let (inputs, text) = Program::random(choices);
        let (inputs, module) =
            (run(&inputs, Engine::Interpreter, Vec::new()).unwrap(), Module::parse("random", &text).unwrap());
        let [compiled, emulated] = [options.clone(), options.emulated()].map(|options| {
            let results = Executable::compile(&module, &options).unwrap().call(inputs.clone()).unwrap();
            results.iter().map(bits).collect::<Vec<_>>()
        });
        assert_eq!(emulated, compiled, "{text}");
    });
}

#[test]
fn printing_then_reading_is_the_identity() {
    for_all(100, |choices| {
        for text in <[String; 2]>::from(Program::random(choices)) {
            let module = Module::parse("random", &text).unwrap_or_else(|error| panic!("{error}\n{text}"));
            for generic in [false, true] {
                let mut options = TextOptions::default();
                (options.generic, options.locations) = (generic, true);
                let printed = module.to_text(options).unwrap();
                let read = Module::parse("printed", &printed).unwrap();
                assert_eq!(read.to_text(options).unwrap(), printed);
                assert_eq!(read.to_string(), module.to_string());
            }
            // This pass is MLIR's, so the ops go there and back.
            assert_eq!(
                module.run_passes(&["strip-debuginfo"], &Default::default()).unwrap().to_string(),
                module.to_string()
            );
        }
    });
}
