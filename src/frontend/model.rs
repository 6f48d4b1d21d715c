//! A function from a file, called on trees.

use std::path::Path;

use tracelo_runtime::file::Trees;

use super::module::magic_word;
use super::trace::is_tracing;
use super::{Executable, Module, Nested};
use crate::CompileOptions;
use crate::frontend::common::*;
use crate::ir::{Aval, Interface, Type};

/// A function from any file, which takes and returns the trees with which it was exported. Clones share its weights and
/// its compiled code, and any number of threads may call it at once.
///
/// A function with symbolic shapes is compiled [as it meets them](Executable). Inside
/// [`jit`](crate::jit), [`grad`](crate::grad) or [`vmap`](crate::vmap), a call becomes part of the trace. A model from
/// a [compiled program](crate::AheadOfTime) has only machine code, so it takes only the shapes in the file, and cannot be traced.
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
#[display("{signature}")]
#[debug("Model({signature})")]
pub struct Model {
    module: Option<Module>,
    signature: Arc<Trees>,
    executable: Arc<Executable>,
}

impl Model {
    /// Opens a compiled program, or any file that [`Module::load`] reads. The contents tell which it is, whatever the
    /// file's name. A compiled program holds machine code, so give a file that you do not trust to `Module::load`.
    ///
    /// To set options, pass a module to [`Self::new`], or the result of [`Executable::load`] to `Model::try_from`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let options = CompileOptions::default();
        if magic_word(path.as_ref()).is_some_and(|word| tracelo_runtime::is_compiled(&word)) {
            return Executable::load(path, &options)?.try_into();
        }
        Self::new(Module::load(path)?, &options)
    }

    /// Compiles the module's `@main`.
    pub fn new(module: Module, options: &CompileOptions) -> Result<Self> {
        require!(options.entry == "main", invalid!("a model is a module's @main, not {:?}", options.entry));
        let signature = trees_of(&module)?.into();
        let executable = Executable::compile(&module, options)?.into();
        Ok(Self { module: Some(module), signature, executable })
    }

    /// Runs the function. A tuple is its positional arguments, and any other tree is its only one. A struct stands for
    /// a dictionary of its fields, whatever their order.
    ///
    /// If the function was exported with keyword arguments, they are one more argument, the last: a struct or a dictionary.
    #[track_caller]
    pub fn call(&self, arguments: &impl Tree) -> Result<Nested> {
        let (location, mut inputs) = (Location::caller(), Vec::new());
        let Trees { name, arguments: expected, results: result_tree, .. } = &*self.signature;
        let mut positional = as_arguments(arguments.to_nested());
        let mut keywords = Nested::Dict(Default::default());
        if let Nested::Tuple(parts) = &mut positional
            && expected[1] != keywords.skeleton()
        {
            keywords = parts.pop().unwrap_or(keywords);
        }
        let given = [("arguments", positional), ("keywords", keywords)];
        for ((what, given), expected) in given.into_iter().zip(expected) {
            let misfit = |(path, why)| type_error!("{name}: {what}{path} {why}").at(&location);
            given.flatten_as(expected, &mut inputs).map_err(misfit)?;
        }
        let results = if is_tracing() {
            self.module().map_err(|it| it.at(&location))?.call(&inputs)
        } else {
            self.executable.call(inputs).map_err(|it| it.at(&location))?
        };
        results.iter().try_for_each(|result| result.check().map(drop))?;
        let misfit =
            |count| malformed!("{name} gives {count} array(s), which is not what its signature says");
        require!(results.len() == result_tree.leaf_count(), misfit(results.len()));
        Ok(Nested::filled(result_tree, &mut results.into_iter()))
    }

    /// [`Self::call`] for use inside formulas: an error poisons every array of the result.
    #[track_caller]
    pub fn apply(&self, arguments: &impl Tree) -> Nested {
        self.call(arguments).unwrap_or_else(|error| {
            Nested::filled(&self.signature.results, &mut std::iter::repeat(poison(error)))
        })
    }

    /// The module. Its `@main` takes the leaves of the arguments, with each dictionary's in the order of its keys.
    /// This fails for a model from a compiled program, which holds no module.
    pub fn module(&self) -> Result<&Module> {
        self.module.as_ref().ok_or_else(|| {
            unsupported!(
                "{} is from a compiled program, which holds no ops to trace or transform; load the file that it was \
                 compiled from",
                self.signature.name
            )
        })
    }
}

/// Gives an entry point of a compiled program the trees with which it was exported.
impl TryFrom<Executable> for Model {
    type Error = Error;

    fn try_from(executable: Executable) -> Result<Self> {
        let record = executable.record().ok_or_else(|| {
            invalid!("the executable is not from a compiled program; give its module to `Model::new`")
        })?;
        let signature = record.trees()?;
        Ok(Self { module: None, signature: signature.into(), executable: executable.into() })
    }
}

/// Returns the trees that the module was exported with, or else flat tuples of the arrays that a caller sees.
fn trees_of(module: &Module) -> Result<Trees> {
    let main = &module.program.function("main")?.body;
    let avals = |values| -> Result<_> {
        main.types(values).iter().filter(|ty| !matches!(ty, Type::Token)).map(Aval::of).collect()
    };
    let interface = match &module.program.interface {
        Some(interface) => Interface::clone(interface),
        None => {
            let params = &main.params[..main.params.len() - module.captures.len()];
            Interface::flat("main", avals(params)?, avals(&main.results)?)
        }
    };
    let (text, Interface { name, arguments, results, .. }) = (interface.to_string(), interface);
    Ok(Trees { text, name: name.escape_debug().to_string(), arguments, results })
}

/// Returns the tree as a tuple of arguments. A tuple is several arguments, and any other tree is one.
pub(super) fn as_arguments(tree: Nested) -> Nested {
    if let Nested::Tuple(_) = tree { tree } else { Nested::Tuple(vec![tree]) }
}
