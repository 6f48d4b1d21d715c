//! Seeded random programs: generated code against the interpreter, and print-then-read as the identity.

mod ops;
mod program;

use tracelo::{Array, CompileOptions, DType, Engine, Executable, Module, Result, TextOptions};

use crate::support::seeds;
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

#[test]
fn generated_code_agrees_with_the_interpreter() {
    let compare = |seed: u64| {
        let (inputs, text) = Program::random(seed);
        let inputs = run(&inputs, Engine::Interpreter, Vec::new()).unwrap();
        let expected = run(&text, Engine::Interpreter, inputs.clone()).unwrap();
        let fault = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            run(&text, Engine::Jit, inputs)
        })) {
            Ok(Ok(results)) => {
                results.iter().zip(&expected).enumerate().find_map(|(index, (got, want))| {
                    Some(format!("result {index}: {}", difference(got, want)?))
                })?
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "a panic".into(),
        };
        Some(format!("seed {seed}: {fault}\n{text}"))
    };
    let faults: Vec<_> = seeds(100).filter_map(compare).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn printing_then_reading_is_the_identity() {
    for text in seeds(100).flat_map(|seed| <[String; 2]>::from(Program::random(seed))) {
        let module = Module::parse("random", &text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        for generic in [false, true] {
            let mut options = TextOptions::default();
            (options.generic, options.locations) = (generic, true);
            let printed = module.to_text(options).unwrap();
            let read = Module::parse("printed", &printed).unwrap();
            assert_eq!(read.to_text(options).unwrap(), printed);
            assert_eq!(read.to_string(), module.to_string());
        }
    }
}
