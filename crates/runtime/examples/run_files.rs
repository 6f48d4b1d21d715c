//! Calls every entry point of some compiled programs: `run_files PROGRAM...`. It prints a line for each that fails.
//!
//! Input N is the raw bytes of the file `PROGRAM.inN`, and result N is written to `PROGRAM.outN`.

use std::error::Error;
use std::process::ExitCode;

use tracelo_runtime::{Array, Entry, Program};

fn call(path: &str, program: &Program, entry: &Entry) -> Result<(), Box<dyn Error>> {
    let mut inputs = Vec::new();
    for (position, (shape, dtype)) in entry.input_types().into_iter().enumerate() {
        inputs.push(Array::from_bytes(shape, dtype, &std::fs::read(format!("{path}.in{position}"))?)?);
    }
    for (position, result) in program.call(entry.name(), inputs)?.iter().enumerate() {
        std::fs::write(format!("{path}.out{position}"), result.bytes())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let (mut passed, mut failed) = (0, 0);
    for path in std::env::args().skip(1) {
        let outcomes = match Program::load(&path) {
            Ok(program) => program.entries().iter().map(|entry| call(&path, &program, entry)).collect(),
            Err(error) => vec![Err(error.into())],
        };
        for outcome in outcomes {
            *if outcome.is_ok() { &mut passed } else { &mut failed } += 1;
            outcome.unwrap_or_else(|error| println!("FAILED {path}: {error}"));
        }
    }
    println!("{passed} passed, {failed} failed");
    if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
