//! The `tracelo` command.

mod arguments;
mod compile;
mod examples;
mod plugin;
mod print;
mod run;
mod test;

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracelo::{Array, Module};

use arguments::{Command, Shapes};

/// Whether a command has succeeded, or why it could not finish.
type Outcome<T = bool> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Dump(dump) => print::dump(&dump),
        Command::Opt(opt) => print::opt(&opt),
        Command::Grad { file, differentiate_ops, shapes, output } => {
            load(&file, &shapes, "main").and_then(|(it, _)| {
                print::module(&if differentiate_ops { it.differentiate_ops() } else { it }.grad()?, &output)
            })
        }
        Command::Vmap { file, size, shapes, output } => {
            load(&file, &shapes, "main").and_then(|(it, _)| print::module(&it.vmap(size)?, &output))
        }
        Command::Export(export) => print::export(&export),
        Command::Compile(arguments) => compile::compile(&arguments),
        Command::Run { call, output_dir } => run::run(&call, output_dir.as_deref()),
        Command::Devices(plugin) => plugin.list_devices(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "tracelo", &mut script);
            write_out(script).map(|()| true)
        }
        Command::Bench(bench) => run::bench(&bench),
        Command::Test { paths, runtime } => test::test(&paths, &runtime),
    };
    if outcome.inspect_err(report).unwrap_or(false) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn report(error: &impl std::fmt::Display) {
    // There is nowhere left to say that standard error is closed.
    let _ = writeln!(io::stderr(), "error: {error}");
}

/// Writes to standard output. A closed pipe is not an error, since its reader has all that it wanted.
fn write_out(bytes: impl AsRef<[u8]>) -> Outcome<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// The name and the contents of a file, or of standard input for `-`.
fn read(path: &Path) -> Outcome<(String, Vec<u8>)> {
    let (name, bytes) = if path == "-" {
        let mut bytes = Vec::new();
        ("<stdin>".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (path.display().to_string(), std::fs::read(path))
    };
    let bytes = bytes.map_err(|error| format!("cannot read {name}: {error}"))?;
    Ok((name, bytes))
}

/// Fails if the output is one of the inputs, under any name. `-` stands for the file, if any, that a shell has redirected.
fn check_is_no_input<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Outcome<()> {
    let identity = |path: &Path, standard: &str| {
        let found = std::fs::metadata(if path == "-" { Path::new(standard) } else { path }).ok()?;
        found.is_file().then(|| (found.dev(), found.ino()))
    };
    let Some(written) = identity(output, "/dev/stdout") else { return Ok(()) };
    match inputs.into_iter().find(|input| identity(input, "/dev/stdin") == Some(written)) {
        Some(input) => {
            Err(format!("the output {} would overwrite the input {}", output.display(), input.display())
                .into())
        }
        None => Ok(()),
    }
}

/// Whether the path is a regular file that holds a compiled program.
fn is_compiled(path: &Path) -> bool {
    let mut start = [0; 8];
    path != "-"
        && path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && tracelo_runtime::is_compiled(&start)
}

/// What a FILE argument stands for.
enum Source {
    Example(examples::Example),
    File(PathBuf),
    /// The name and the contents of standard input, or of another pipe.
    Piped(String, Vec<u8>),
}

impl Source {
    /// Opens a file or, if there is no such file, the example of that name.
    fn open(path: &Path) -> Outcome<Self> {
        if path.is_file() && path != "-" {
            return Ok(Self::File(path.into()));
        } else if let Some((_, _, build)) = examples::EXAMPLES.iter().find(|(name, ..)| path == *name) {
            return Ok(Self::Example(build()?));
        }
        let may_be_example = path.extension().is_none() && path.components().count() == 1;
        let advice = if may_be_example { "; `tracelo dump --list` shows the examples" } else { "" };
        let (name, bytes) = read(path).map_err(|error| format!("{error}{advice}"))?;
        Ok(Self::Piped(name, bytes))
    }

    /// Returns the module, and its inputs if it is an example.
    fn module(self, shapes: &Shapes, entry: &str) -> Outcome<(Module, Option<Vec<Array>>)> {
        let module = match self {
            Self::Example(example) => return Ok((example.module, Some(example.inputs))),
            Self::File(path) => Module::load(path)?,
            Self::Piped(name, bytes) => Module::parse(&name, bytes)?,
        };
        Ok((shapes.apply(module, entry)?, None))
    }
}

fn load(path: &Path, shapes: &Shapes, entry: &str) -> Outcome<(Module, Option<Vec<Array>>)> {
    Source::open(path)?.module(shapes, entry)
}
