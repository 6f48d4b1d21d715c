//! Runs the op table's dumped modules. Each case is a folder with a `module.mlir`, its `inputs.npz` and our `results.npz`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use rayon::prelude::*;
use tracelo::pjrt::Client;
use tracelo::prelude::*;
use tracelo::{CompileOptions, Executable, Module, load_npz};

use crate::Outcome;
use crate::compare::require_close;

const STARTED: &str = "started";
const PASSED: &str = "passed";
const FAILED: &str = "failed";

/// Runs the cases in child processes, since a plugin may crash on one. There is one child at a time, because a
/// process may take a whole accelerator for itself.
pub fn check(plugin: &Path, folder: &Path) -> Outcome {
    let entries = folder.read_dir().map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let entries: Vec<_> = entries.collect::<Result<_, _>>()?;
    let cases = entries.iter().filter(|entry| entry.path().is_dir());
    let names: Vec<String> = cases.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    if names.is_empty() {
        return Err(format!("{} holds no case", folder.display()).into());
    }
    let (total, mut batches, mut failures) = (names.len(), vec![names], BTreeMap::new());
    while let Some(batch) = batches.pop().map(BTreeSet::from_iter) {
        let mut child = Command::new(std::env::current_exe()?);
        let output = child.arg(plugin).arg("--cases").arg(folder).arg("--child").args(&batch).output()?;
        let (mut waiting, mut running) = (batch.clone(), BTreeSet::new());
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                [STARTED, name] => running.extend(waiting.take(name)),
                [PASSED, name] => drop(running.remove(name)),
                [FAILED, name, why] => failures.extend(running.take(name).map(|name| (name, why.to_owned()))),
                _ => {}
            }
        }
        if waiting.len() == batch.len() {
            return Err(format!("no case was run: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
        } else if batch.len() == 1 {
            failures.extend(
                running.pop_first().map(|name| (name, format!("the plugin crashed ({})", output.status))),
            );
        }
        // Whichever cases were running at a crash are tried alone.
        batches.extend(running.into_iter().map(|name| vec![name]));
        batches.extend((!waiting.is_empty()).then(|| waiting.into_iter().collect()));
    }
    let summary = format!("{} of {total} cases give our values", total - failures.len());
    let lines: String = failures.iter().map(|(name, why)| format!("\n  {name}: {why:.300}")).collect();
    if failures.is_empty() { Ok(summary) } else { Err((summary + &lines).into()) }
}

/// The child's side of [`check`]. It prints a line as each case starts, and another as it ends.
pub fn run_as_child(client: &Client, folder: &Path, names: &[String]) {
    names.par_iter().with_max_len(1).for_each(|name| {
        println!("{STARTED}\t{name}");
        match run(client, &folder.join(name)) {
            Ok(()) => println!("{PASSED}\t{name}"),
            Err(error) => println!("{FAILED}\t{name}\t{}", error.to_string().replace(char::is_control, " ")),
        }
    });
}

fn run(client: &Client, case: &Path) -> Outcome<()> {
    let arrays = |name: &str| load_npz(case.join(name)).map(|it| it.into_values().collect::<Vec<_>>());
    let mut options = CompileOptions::default();
    options.plugin = Some(client.clone());
    let executable = Executable::compile(&Module::load(case.join("module.mlir"))?, &options)?;
    // These are the tolerances to which the table holds our own two engines against each other.
    let tolerance = |dtype| if matches!(dtype, DType::F64 | DType::C128) { 1e-9 } else { 1e-5 };
    require_close(&executable.call(arrays("inputs.npz")?)?, &arrays("results.npz")?, tolerance)
}
