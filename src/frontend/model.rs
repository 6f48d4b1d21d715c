//! A function from a file, called on trees.

use std::path::Path;

use super::trace::is_tracing;
use super::{Executable, Module, Nested, Tree};
use crate::CompileOptions;
use crate::common::*;
use crate::ir::*;

/// A loaded function that takes and returns the trees with which it was exported. Clones share its weights and its
/// compiled code, and any number of threads may call it at once.
///
/// A function with symbolic shapes is compiled once for each combination of shapes that it meets. Inside
/// [`jit`](crate::jit), [`grad`](crate::grad) or [`vmap`](crate::vmap), a call becomes part of the trace.
///
/// `Display` gives its signature. A module that did not come from `jax.export` takes and returns a flat tuple.
///
/// ```
/// # use tracelo::prelude::*;
/// use tracelo::{ExportOptions, Model, Module};
///
/// #[derive(Tree)]
/// struct Moments { mean: Array, peak: Array }
///
/// let moments = jit(|x: Array| Moments { mean: x.mean(0), peak: x.max(0) });
/// let file = moments.export(&ones([1, 2], DType::F32), &ExportOptions::default().batched(0))?;
///
/// let model = Model::new(Module::parse("moments", file)?, &Default::default())?;
/// assert_eq!(model.to_string(), r#"main(f32[b,2]) -> {"mean": f32[2], "peak": f32[2]}"#);
/// let result = model.call(&Array::from([[1f32, 6.0], [3.0, 2.0]]))?;
/// assert_eq!(result.leaf("mean").to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, derive_more::Debug, derive_more::Display)]
#[display("{interface}")]
#[debug("Model({interface})")]
pub struct Model {
    module: Module,
    interface: Arc<Interface>,
    executable: Arc<Executable>,
}

impl Model {
    /// Reads what [`Module::load`] reads.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(Module::load(path)?, &CompileOptions::default())
    }

    /// The module's `@main`.
    pub fn new(module: Module, options: &CompileOptions) -> Result<Self> {
        require!(options.entry == "main", invalid!("a model is a module's @main, not {:?}", options.entry));
        let (interface, executable) =
            (module.0.interface_or_flat()?, Executable::compile(&module, options)?.into());
        Ok(Self { module, interface, executable })
    }

    /// Runs the function. A tuple is its positional arguments, and any other tree is its only one. A struct stands for
    /// a dictionary of its fields, whatever their order.
    #[track_caller]
    pub fn call(&self, arguments: &impl Tree) -> Result<Nested> {
        self.call_with_keywords(arguments, &Nested::Dict(Default::default()))
    }

    /// [`Self::call`] for a function that was exported with keyword arguments, which a struct or a dictionary gives.
    #[track_caller]
    pub fn call_with_keywords(&self, arguments: &impl Tree, keywords: &impl Tree) -> Result<Nested> {
        let (location, mut inputs) = (Location::caller(), Vec::new());
        let given = [("arguments", as_arguments(arguments.to_nested())), ("keywords", keywords.to_nested())];
        for ((what, given), expected) in given.into_iter().zip(&self.interface.arguments) {
            let misfit = |(path, why)| {
                type_error!("{}: {what}{path} {why}", self.interface.name.escape_debug()).at(&location)
            };
            given.flatten_as(expected, &mut inputs).map_err(misfit)?;
        }
        let results = if is_tracing() {
            self.module.call(&inputs)
        } else {
            self.executable.call(inputs).map_err(|it| it.at(&location))?
        };
        results.iter().try_for_each(|result| result.check().map(drop))?;
        Ok(Nested::filled(&self.interface.results, &mut results.into_iter()))
    }

    /// [`Self::call`] for use inside formulas: an error poisons every array of the result.
    #[track_caller]
    pub fn apply(&self, arguments: &impl Tree) -> Nested {
        self.call(arguments).unwrap_or_else(|error| {
            Nested::filled(&self.interface.results, &mut std::iter::repeat(super::trace::poison(error)))
        })
    }

    /// The module. Its `@main` takes the leaves of the arguments, with each dictionary's in the order of its keys.
    pub fn module(&self) -> &Module {
        &self.module
    }
}

/// A tuple is several arguments, and any other tree is one.
pub(super) fn as_arguments(tree: Nested) -> Nested {
    if let Nested::Tuple(_) = tree { tree } else { Nested::Tuple(vec![tree]) }
}
