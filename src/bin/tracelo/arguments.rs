//! The command line. Scripts depend on these forms.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use tracelo::{CompileOptions, Module, Stage};

use crate::Outcome;
use crate::plugin::Plugin;

/// Reads, transforms, compiles and runs StableHLO.
#[derive(Parser)]
#[command(
    name = "tracelo",
    version,
    after_help = "FILE is MLIR text or bytecode, a StableHLO portable artifact, a serialized jax.export.Exported or a saved program.\n\
                  It may also be `-` for standard input, or an example's name.\n\
                  `run`, `bench` and `dump` also take a compiled program, whose machine code you must trust."
)]
pub enum Command {
    /// Print an example or a module at a stage of compilation
    Dump(Dump),
    /// Read and verify a module, run passes on it, and print it
    Opt(Opt),
    /// Run a function, and print or save its results
    Run {
        #[command(flatten)]
        call: Call,
        /// Write the results to DIR/0.npy, DIR/1.npy, ...
        #[arg(long, value_name = "DIR")]
        output_dir: Option<PathBuf>,
    },
    /// Time compiling and running a function
    Bench(Bench),
    /// Run modules that hold `check.*` ops
    Test {
        /// Files, and folders to search for `.mlir` files
        #[arg(required = true, value_name = "FILE|DIR")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        runtime: Runtime,
    },
    /// Write a StableHLO portable artifact, or a file for jax.export.deserialize
    Export(Export),
    /// Write a compiled program, which runs without the compiler
    #[command(after_help = "With --max for each symbolic extent, one plan serves every shape.\n\
                            To compile for several fixed sets of shapes, give --shape for one set after another.")]
    Compile(Compile),
    /// Round a module's weights to 8 or 4 bits, and report the error that each layer adds
    #[command(
        after_help = "OUT is a jax.export file if FILE is one, and otherwise a StableHLO portable artifact."
    )]
    Quantize(Quantize),
    /// List a PJRT plugin's devices
    #[command(mut_arg("plugin", |plugin| plugin.required(true)))]
    Devices(Plugin),
    /// Print a script that completes this command's arguments in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the vector-Jacobian product of @main
    Grad {
        file: PathBuf,
        /// Differentiate the ops of a jax.export file that has no VJP, though they have lost any stop_gradient
        #[arg(long)]
        differentiate_ops: bool,
        #[command(flatten)]
        shapes: Shapes,
        #[command(flatten)]
        output: Output,
    },
    /// Print @main with a leading axis on every input and result
    Vmap {
        file: PathBuf,
        /// The size of the new axis
        #[arg(long, value_name = "N")]
        size: usize,
        #[command(flatten)]
        shapes: Shapes,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(Args)]
pub struct Dump {
    #[arg(required_unless_present = "list", value_name = "NAME|FILE")]
    pub file: Option<PathBuf>,
    /// List the examples
    #[arg(long, exclusive = true)]
    pub list: bool,
    #[arg(long, default_value = "stablehlo")]
    pub stage: Stage,
    /// The function to compile, for the stages from `partitioned` on
    #[arg(long, value_name = "NAME", default_value = "main")]
    pub entry: String,
    /// Write factorizations as the calls of LAPACK that JAX runs on a CPU
    #[arg(long)]
    pub lapack: bool,
    #[command(flatten)]
    pub rewrites: Rewrites,
    #[command(flatten)]
    pub shapes: Shapes,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Opt {
    #[arg(required_unless_present = "list_passes")]
    pub file: Option<PathBuf>,
    /// The passes to run, in order
    #[arg(long = "pass", value_name = "A,B", value_delimiter = ',', value_parser = pass_names())]
    pub passes: Vec<String>,
    /// A pipeline of MLIR's passes to run after those, such as 'builtin.module(canonicalize,symbol-dce)'
    #[arg(long, value_name = "TEXT")]
    pub pass_pipeline: Option<String>,
    /// Run the passes that compiling runs, after any others
    #[arg(long)]
    pub pipeline: bool,
    /// The most that a symbolic extent may be, for the pass `bound-extents`
    #[arg(long = "max", value_name = "NAME=N", value_parser = bound)]
    pub bounds: Vec<(String, usize)>,
    /// List the passes
    #[arg(long, exclusive = true)]
    pub list_passes: bool,
    /// Treat each part between `// -----` lines as a module of its own
    #[arg(long, conflicts_with = "bytecode")]
    pub split_input_file: bool,
    #[command(flatten)]
    pub shapes: Shapes,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct Export {
    pub file: PathBuf,
    /// The file to write, or `-` for standard output
    #[arg(long, short, value_name = "OUT")]
    pub output: PathBuf,
    /// The oldest release of StableHLO that must read it [default: 1.15.0]
    #[arg(long, value_name = "VERSION")]
    pub target: Option<String>,
    /// Write a serialized jax.export.Exported
    #[arg(long)]
    pub jax: bool,
    /// How often JAX can differentiate it in reverse
    #[arg(long, value_name = "N", default_value = "1", requires = "jax", value_parser = clap::value_parser!(u8).range(..=8))]
    pub vjp_order: u8,
    /// Write factorizations as the calls of LAPACK that JAX runs on a CPU
    #[arg(long)]
    pub lapack: bool,
    #[command(flatten)]
    pub shapes: Shapes,
}

#[derive(Args)]
pub struct Quantize {
    pub file: PathBuf,
    /// The file to write, or `-` for standard output
    #[arg(long, short, value_name = "OUT")]
    pub output: PathBuf,
    /// The bits of a weight
    #[arg(long, default_value = "8", value_parser = PossibleValuesParser::new(["8", "4"]).try_map(|it| it.parse::<usize>()))]
    pub bits: usize,
    /// Round what meets the weights to 8 bits too, as each call runs
    #[arg(long)]
    pub activations: bool,
    /// The next input of a sample, one sample after another. 4-bit weights lose far less with samples
    #[arg(long = "input", value_name = "X.npy")]
    pub inputs: Vec<PathBuf>,
    #[command(flatten)]
    pub shapes: Shapes,
}

#[derive(Args)]
pub struct Compile {
    /// The module. With NAME=FILE, its @main becomes the entry point NAME, so that one program can hold several exports
    #[arg(required = true, value_name = "[NAME=]FILE")]
    pub files: Vec<PathBuf>,
    /// The file to write, or `-` for standard output
    #[arg(long, short, value_name = "OUT")]
    pub output: PathBuf,
    /// x86-64, aarch64, native, or an instruction set such as avx2 [default: this CPU and lesser ones]
    #[arg(long = "target", value_name = "T,U", value_delimiter = ',')]
    pub targets: Vec<String>,
    /// The functions to compile [default: main, or else all public ones]
    #[arg(long = "entry", value_name = "F,G", value_delimiter = ',')]
    pub entries: Vec<String>,
    /// The counts of threads to plan for [default: this machine's, and powers of two up to 64]
    #[arg(long, value_name = "N,M", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Vec<u16>,
    /// The parameters that a call may update in place, beside those that the module marks
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    pub donate: Vec<usize>,
    #[command(flatten)]
    pub rewrites: Rewrites,
    #[command(flatten)]
    pub shapes: Shapes,
}

/// Which loose rewrites compiling may make, and what it says about its work.
#[derive(Args)]
pub struct Rewrites {
    /// Make these rewrites, which can change more than a result's last bits: winograd, divide-last, int8-activations,
    /// bf16-pairs, narrow-products
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    allow: Vec<String>,
    /// The most that a symbolic extent may be. With a bound for each, one plan serves every shape
    #[arg(long = "max", value_name = "NAME=N", value_parser = bound)]
    pub bounds: Vec<(String, usize)>,
    /// Print to standard error which rewrites and fusions were made at which line, and why others were not
    #[arg(long)]
    remarks: bool,
    /// Print to standard error how long each pass and phase took
    #[arg(long)]
    time_passes: bool,
}

impl Rewrites {
    /// The default options, with what these arguments add.
    pub fn options(&self) -> CompileOptions {
        let mut options = CompileOptions::default();
        options.allow.extend_from_slice(&self.allow);
        options.bounds.clone_from(&self.bounds);
        options.remarks |= self.remarks;
        options.time_passes |= self.time_passes;
        options
    }
}

fn bound(text: &str) -> Result<(String, usize), &'static str> {
    let parts =
        text.split_once('=').and_then(|(name, most)| Some((name.trim().into(), most.trim().parse().ok()?)));
    parts.ok_or("expected a name and a number, such as batch=32")
}

/// Static shapes for a module that has symbolic ones.
#[derive(Args, Default)]
pub struct Shapes {
    /// The shape of the next input that has a symbolic extent, such as 8x128
    #[arg(long = "shape", value_name = "AxB", value_parser = shape)]
    shapes: Vec<Extents>,
}

/// A `Vec` here would make clap expect several values.
type Extents = Vec<usize>;

/// Returns how many of the function's inputs have a symbolic extent.
pub fn symbolic_inputs(module: &Module, entry: &str) -> Outcome<usize> {
    Ok(module.input_types(entry)?.iter().filter(|(shape, _)| shape.contains(&None)).count())
}

impl Shapes {
    pub fn is_empty(&self) -> bool {
        self.shapes.is_empty()
    }

    /// Whether the given shapes are a subsequence of `all`.
    pub fn are_among<'a>(&self, mut all: impl Iterator<Item = &'a [usize]>) -> bool {
        self.shapes.iter().all(|shape| all.any(|other| other == shape))
    }

    /// Splits the shapes into sets, each with one shape for each of `needed` inputs. If they do not divide evenly, they
    /// stay one set, which [`Self::apply`] refuses.
    pub fn sets(&self, needed: usize) -> impl Iterator<Item = Self> {
        let size = if self.shapes.len().is_multiple_of(needed) { needed } else { self.shapes.len() };
        self.shapes.chunks(size).map(|shapes| Self { shapes: shapes.into() })
    }

    /// The module for these shapes, if any are given.
    pub fn apply(&self, module: Module, entry: &str) -> Outcome<Module> {
        if self.shapes.is_empty() {
            return Ok(module);
        }
        let shapes = self.fill_in(module.input_types(entry)?.into_iter().map(|it| it.0).collect())?;
        Ok(module.with_shapes(entry, &shapes)?)
    }

    /// Returns the shapes of all the inputs, with the given ones in place of those that have a symbolic extent.
    pub fn fill_in(&self, inputs: Vec<Vec<Option<usize>>>) -> Outcome<Vec<Extents>> {
        let (needed, given) =
            (inputs.iter().filter(|shape| shape.contains(&None)).count(), self.shapes.len());
        if needed != given {
            let error =
                format!("{needed} input(s) have a symbolic extent, but --shape is given {given} time(s)");
            return Err(error.into());
        }
        let mut given = self.shapes.iter().cloned();
        Ok(inputs.into_iter().filter_map(|shape| Option::from_iter(shape).or_else(|| given.next())).collect())
    }
}

/// How a module is written.
#[derive(Args)]
pub struct Output {
    /// Print MLIR's generic form
    #[arg(long)]
    pub generic: bool,
    /// Print where each op came from
    #[arg(long)]
    pub locations: bool,
    /// Write MLIR bytecode instead of text
    #[arg(long, alias = "emit-bytecode", conflicts_with = "generic")]
    pub bytecode: bool,
}

/// A function and its inputs.
#[derive(Args)]
pub struct Call {
    pub file: PathBuf,
    /// The next input
    #[arg(long = "input", value_name = "X.npy")]
    pub inputs: Vec<PathBuf>,
    /// Use zeros for all inputs
    #[arg(long, conflicts_with = "inputs")]
    pub zeros: bool,
    #[command(flatten)]
    pub shapes: Shapes,
    #[command(flatten)]
    pub runtime: Runtime,
}

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub call: Call,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    pub seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Also show the time, arithmetic and memory traffic of each kernel
    #[arg(long, conflicts_with = "json")]
    pub profile: bool,
    /// Write the kernels of one call to a JSON trace, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

#[derive(Args)]
pub struct Runtime {
    #[arg(long, default_value = "jit", requires_if("pjrt", "plugin"))]
    engine: Engine,
    #[command(flatten)]
    plugin: Plugin,
    /// The function to run [default: main]
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// How many threads to compute on [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    rewrites: Rewrites,
}

#[derive(Clone, Copy, ValueEnum)]
enum Engine {
    /// Native code, generated for this CPU
    Jit,
    /// The reference interpreter
    Interpreter,
    /// The plugin that --plugin names
    Pjrt,
}

impl Runtime {
    pub fn options(&self, module: Option<&Module>) -> Outcome<CompileOptions> {
        let mut options = self.rewrites.options();
        options.entry = self.entry.clone().unwrap_or(options.entry);
        options.threads = self.threads.map(usize::from);
        match self.engine {
            Engine::Pjrt => options.plugin = Some(self.plugin.client(module)?),
            _ if self.plugin.plugin.is_some() => return Err("--plugin needs --engine pjrt".into()),
            Engine::Jit => options.engine = tracelo::Engine::Jit,
            Engine::Interpreter => options.engine = tracelo::Engine::Interpreter,
        }
        Ok(options)
    }
}

fn pass_names() -> PossibleValuesParser {
    PossibleValuesParser::new(Module::passes().into_iter().map(|(name, _)| name))
}

fn shape(text: &str) -> Result<Extents, &'static str> {
    let extents: Result<_, _> = text.split(['x', ',']).map(|extent| extent.trim().parse()).collect();
    extents.map_err(|_| "expected extents like 8x128")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds that is not negative")
}
