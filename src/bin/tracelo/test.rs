//! `tracelo test`: runs modules for the sake of their `check.*` ops.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use tracelo::{Executable, Module};

use crate::arguments::Runtime;
use crate::{Outcome, read, write_out};

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    fn record(&mut self, case: impl Display, outcome: Result<(), impl Display>) -> Outcome {
        let Err(error) = outcome else {
            self.passed += 1;
            return Ok(());
        };
        self.failed += 1;
        show_progress("");
        write_out(format!("FAILED {case}\n  {}\n", error.to_string().replace('\n', "\n  ")))
    }
}

/// Returns whether every case has passed.
pub fn test(paths: &[PathBuf], runtime: &Runtime) -> Outcome<bool> {
    let (mut files, mut tally) = (Vec::new(), Tally::default());
    paths.iter().try_for_each(|path| collect(path, &mut files))?;
    for (done, file) in files.iter().enumerate() {
        show_progress(&format!("{done}/{} files, {} failed", files.len(), tally.failed));
        match read(file).map(|(name, text)| Module::parse_split(&name, text)) {
            Err(error) => tally.record(file.display(), Err(error))?,
            Ok(parts) => {
                for (line, part) in parts {
                    test_part(&format!("{}:{line}", file.display()), part, runtime, &mut tally)?;
                }
            }
        }
    }
    show_progress("");
    write_out(format!("{} passed, {} failed\n", tally.passed, tally.failed))?;
    if tally.passed + tally.failed == 0 {
        return Err("found no case: no .mlir file has a public function without arguments".into());
    }
    Ok(tally.failed == 0)
}

fn test_part(place: &str, part: tracelo::Result<Module>, runtime: &Runtime, tally: &mut Tally) -> Outcome {
    let module = match part {
        Ok(module) => module,
        Err(error) => return tally.record(place, Err(error)),
    };
    // Beside a `@main`, other functions are its helpers.
    let public = module.entry_points();
    let cases = match &runtime.entry {
        Some(entry) => vec![&**entry],
        None if public.iter().any(|&(name, _)| name == "main") => vec!["main"],
        None => public.iter().filter(|(_, params)| *params == 0).map(|&(name, _)| name).collect(),
    };
    let mut options = runtime.options(Some(&module))?;
    for case in cases {
        options.entry = case.into();
        let outcome =
            Executable::compile(&module, &options).and_then(|executable| executable.call(Vec::new()));
        tally.record(format_args!("{place} @{}", case.escape_debug()), outcome.map(drop))?;
    }
    Ok(())
}

/// Collects a file, or the `.mlir` files under a folder, in order. Links to folders inside it are not followed.
fn collect(path: &Path, files: &mut Vec<PathBuf>) -> Outcome {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<_> = entries.map_err(|error| format!("cannot list {}: {error}", path.display()))?;
    entries.sort();
    entries.retain(|entry| match entry.is_dir() {
        true => !entry.is_symlink(),
        false => entry.extension().is_some_and(|extension| extension == "mlir"),
    });
    entries.iter().try_for_each(|entry| collect(entry, files))
}

/// Replaces the last line of a terminal.
fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{text}");
    }
}
