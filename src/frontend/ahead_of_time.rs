//! Functions compiled into a file, to run where there is no compiler.

use std::path::Path;

use crate::common::*;
use crate::runtime::ahead::{self, Targets};
use crate::saving::write_atomically;
use crate::{CompileOptions, Module, Traced};
use tracelo_runtime::file::Writer;

/// Writes a *compiled program*: a `.tracelo` file of plans, machine code and packed weights. The crate `tracelo-runtime`,
/// [`Executable::load`](crate::Executable::load) and [`Model::load`](crate::Model::load) run it without compiling. Its
/// entry points share the weights that they have in common.
///
/// The default is for this CPU, and every lesser one of its architecture.
///
/// ```
/// # use tracelo::prelude::*;
/// use tracelo::{AheadOfTime, Executable};
///
/// let norms = jit(|x: Array| x.square().sum(1).sqrt());
/// let mut program = AheadOfTime::for_targets(&["x86-64", "aarch64"])?;
/// for batch in [1, 8] {
///     program.add_traced("main", &norms.trace(&placeholder([batch, 2], DType::F32))?)?;
/// }
///
/// let loaded = Executable::from_bytes(&program.to_bytes()?, &Default::default())?;
/// assert_eq!(loaded.call(vec![Array::from([[3f32, 4.0]])])?[0].to_vec::<f32>()?, [5.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Default, derive_more::Debug)]
#[debug("AheadOfTime({:?})", file.index.entries.iter().map(|entry| entry.signature()).collect_vec())]
pub struct AheadOfTime {
    targets: Targets,
    file: Writer,
}

impl AheadOfTime {
    /// A program with code for each of these: `x86-64` or `aarch64` for every CPU of that architecture, `native` for the
    /// best that this one has, or an instruction set: `sse2`, `avx2`, `avx-vnni`, `avx512`, `avx512-vnni`, `avx512-bf16`
    /// or `neon`. Naming none gives the default.
    pub fn for_targets(targets: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self { targets: Targets::named(targets)?, file: Writer::default() })
    }

    /// Plans what is added from now on for these counts of threads. By default they are this machine's, and each power
    /// of two up to 64. A machine takes the plan for the smallest count that covers its threads, or else the largest.
    #[must_use]
    pub fn with_threads(mut self, counts: &[usize]) -> Self {
        self.targets.threads = counts.into();
        self
    }

    /// Compiles the function `options.entry` as the entry point `name`. A name may be added once for each set of input
    /// types; [`Module::with_shapes`] gives a function with symbolic shapes static ones.
    ///
    /// The module's captures become weights. The file names the module's callbacks and those of the options, and holds
    /// the saved form of each that has one.
    pub fn add(&mut self, name: &str, module: &Module, options: &CompileOptions) -> Result<()> {
        let program = module.self_contained()?;
        ahead::add(&mut self.file, name, &program, options, &self.targets, |it| it.to_bytes().ok())
    }

    /// Compiles a traced function as the entry point `name`, with the donations and the allowed rewrites of its `jit`.
    pub fn add_traced(&mut self, name: &str, traced: &Traced) -> Result<()> {
        self.add(name, traced.module(), &traced.options)
    }

    /// Writes the file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let program = self.finished()?;
        write_atomically(path.as_ref(), |file| program.write(file))
    }

    /// The file's bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.finished()?
            .write(&mut bytes)
            .map_err(|error| internal!("cannot lay the program out: {error}"))?;
        Ok(bytes)
    }

    fn finished(&self) -> Result<&Writer> {
        require!(!self.file.index.entries.is_empty(), invalid!("the program has no entry point"));
        Ok(&self.file)
    }
}
