//! The `tracelo` command.

mod arguments;
mod compile;
mod examples;
mod plugin;
mod print;
mod quantize;
mod run;
mod test;

use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracelo::Module;

use arguments::{Command, Shapes};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let has_succeeded = execute(Command::parse()).inspect_err(report).unwrap_or(false);
    if has_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns whether the command has succeeded. `opt` and `test` report a part that fails, and go on with the others.
fn execute(command: Command) -> Outcome<bool> {
    match command {
        Command::Opt(opt) => return print::opt(&opt),
        Command::Test { paths, runtime } => return test::test(&paths, &runtime),
        Command::Dump(dump) => print::dump(&dump)?,
        Command::Grad { file, differentiate_ops, shapes, output } => {
            let module = load(&file, &shapes, "main")?;
            let module = if differentiate_ops { module.differentiate_ops() } else { module };
            print::module(&module.grad()?, &output)?
        }
        Command::Vmap { file, size, shapes, output } => {
            print::module(&load(&file, &shapes, "main")?.vmap(size)?, &output)?
        }
        Command::Export(export) => print::export(&export)?,
        Command::Compile(arguments) => compile::compile(&arguments)?,
        Command::Quantize(arguments) => quantize::quantize(&arguments)?,
        Command::Run { call, output_dir } => run::run(&call, output_dir.as_deref())?,
        Command::Bench(bench) => run::bench(&bench)?,
        Command::Devices(plugin) => plugin.list_devices()?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "tracelo", &mut script);
            write_out(script)?
        }
    }
    Ok(true)
}

fn report(error: &impl std::fmt::Display) {
    // There is nowhere left to say that standard error is closed.
    let _ = writeln!(io::stderr(), "error: {error}");
}

/// Writes to standard output. A closed pipe is not an error, since its reader has all that it wanted.
fn write_out(bytes: impl AsRef<[u8]>) -> Outcome {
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
fn check_is_no_input(output: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome {
    let identity = |path: &Path, standard: &str| {
        let found = std::fs::metadata(if path == "-" { Path::new(standard) } else { path }).ok()?;
        found.is_file().then(|| (found.dev(), found.ino()))
    };
    let Some(written) = identity(output, "/dev/stdout") else { return Ok(()) };
    let is_output = |input: &Path| identity(input, "/dev/stdin") == Some(written);
    let Some(input) = inputs.into_iter().find(|it| is_output(it.as_ref())) else { return Ok(()) };
    Err(format!("the output {} would overwrite the input {}", output.display(), input.as_ref().display())
        .into())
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

    fn module(&self, shapes: &Shapes, entry: &str) -> Outcome<Module> {
        match self {
            Self::Example(example) => Ok(example.module.clone()),
            Self::File(path) => shapes.apply(Module::load(path)?, entry),
            Self::Piped(name, bytes) => shapes.apply(Module::parse(name, bytes)?, entry),
        }
    }
}

fn load(path: &Path, shapes: &Shapes, entry: &str) -> Outcome<Module> {
    Source::open(path)?.module(shapes, entry)
}
