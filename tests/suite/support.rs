//! Runs the command and the outside tools.

use std::path::{Path, PathBuf};
use std::process::Command;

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
