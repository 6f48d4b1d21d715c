//! Checks a PJRT plugin against Tracelo's own values, and prints times. It links neither MLIR nor LLVM.

mod compare;
mod op_table;
mod programs;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use tracelo::pjrt::{self, Client};

/// What a check has to report, or why it failed.
type Outcome<T = String> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Checks the op table, callbacks, donation and a training step on a PJRT plugin
#[derive(Parser)]
struct Arguments {
    /// An installed plugin's platform (cuda, rocm, tpu, cpu), or a shared library
    plugin: PathBuf,
    /// The op table's cases [default: the folder `cases` beside this program]
    #[arg(long, value_name = "DIR")]
    cases: Option<PathBuf>,
    /// Runs only the checks whose names contain one of these
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "")]
    only: Vec<String>,
    /// Runs these cases of the op table, for the parent process
    #[arg(long, hide = true, num_args = 0..)]
    child: Option<Vec<String>>,
}

const OP_TABLE: &str = "op table";
type Program = fn(&Client) -> Outcome;
const PROGRAMS: [(&str, Program); 4] = [
    ("products", programs::products),
    ("donation", programs::donation),
    ("training", programs::training),
    ("callbacks", programs::callbacks),
];

/// Prints the outcome of a check with its time, and returns whether it passed.
fn report(name: &str, check: impl FnOnce() -> Outcome) -> bool {
    let start = Instant::now();
    let outcome = check().map_err(|error| format!("FAILED: {error}"));
    let (Ok(text) | Err(text)) = &outcome;
    println!("{name} ({:.1} s): {text}", start.elapsed().as_secs_f64());
    outcome.is_ok()
}

/// Returns whether every check passed.
fn run(Arguments { plugin, cases, only, child }: Arguments) -> Outcome<bool> {
    let is_path = plugin.is_file() || !plugin.to_string_lossy().chars().all(char::is_alphanumeric);
    let path = if is_path { plugin } else { pjrt::find_plugin(&plugin.to_string_lossy())? };
    let cases = cases.map_or_else(|| std::env::current_exe().map(|it| it.with_file_name("cases")), Ok)?;
    let connect = || Client::load(&path, pjrt::Options::default());
    if let Some(names) = child {
        op_table::run_as_child(&connect()?, &cases, &names);
        return Ok(true);
    }
    let is_chosen = |name: &str| only.iter().any(|part| name.contains(part));
    let programs: Vec<_> = PROGRAMS.iter().filter(|it| is_chosen(it.0)).collect();
    if programs.is_empty() && !is_chosen(OP_TABLE) {
        return Err(format!("the checks are {OP_TABLE}, {}", PROGRAMS.map(|it| it.0).join(", ")).into());
    }

    // The table goes first, while this process does not hold the devices.
    println!("plugin: {}", path.display());
    let mut all_passed = !is_chosen(OP_TABLE) || report(OP_TABLE, || op_table::check(&path, &cases));
    let client = connect()?;
    let (platform, devices) = (client.platform(), client.devices());
    let kind = devices.first().ok_or("the plugin has no device")?.kind();
    println!("devices: {} of {kind:?}, on the platform {platform:?}", devices.len());
    for (name, program) in programs {
        all_passed &= report(name, || program(&client));
    }
    Ok(all_passed)
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("error: {error}"));
    if outcome.unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
