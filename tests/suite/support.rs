//! What the tests share: the command, the outside tools, and seeds.

use std::path::{Path, PathBuf};
use std::process::Command;

use tracelo::{Array, Error};

pub const TRACELO: &str = env!("CARGO_BIN_EXE_tracelo");

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The Python that has jaxlib. Its environment is made on first use.
pub fn oracle_python() -> Command {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    let python = in_project(".venv/bin/python");
    INSTALL
        .call_once(|| succeed(Command::new("make").arg("--silent").arg("setup").current_dir(in_project(""))));
    Command::new(python)
}

pub fn succeed(command: &mut Command) {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run `make setup`"));
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?} failed\n{out}\n{err}");
}

/// The seeds of a property test. `TRACELO_SEEDS=N` tries the first N, and `TRACELO_SEEDS=A..B` a range.
pub fn seeds(usual_count: u64) -> std::ops::Range<u64> {
    let text = std::env::var("TRACELO_SEEDS").unwrap_or(usual_count.to_string());
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

/// A seeded source of numbers (SplitMix64).
#[derive(Default)]
pub struct Seeded(pub u64);

impl Seeded {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ z >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.bits() as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// From -1 to 1.
    pub fn unit(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    pub fn array(&mut self, shape: &[usize]) -> Array {
        Array::from_vec((0..shape.iter().product()).map(|_| self.unit() as f32).collect(), shape)
    }
}

#[track_caller]
pub fn says<T>(outcome: Result<T, Error>, words: &[&str]) -> Error {
    let error = outcome.err().expect("it should fail");
    words.iter().for_each(|word| assert!(error.to_string().contains(word), "{word:?} is not in: {error}"));
    error
}
