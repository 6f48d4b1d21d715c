//! Functions and modules as files that JAX, XLA and other consumers of StableHLO load.

use std::path::Path;

use super::array::Tracer;

use super::model::as_arguments;

use super::assumptions::noting_assumptions;
use super::{Jit, Module, Nested};
use crate::frontend::common::*;
use crate::ir::*;
use crate::lower::{Version, portable_artifact, write_exported};
use crate::passes::export::{self, Contents};
use crate::passes::{self, Pass};
use crate::saving::write_atomically;
use tracelo_runtime::file::Skeleton;

/// How a function is exported. The default has static shapes and one VJP, for StableHLO 1.15.0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The oldest release of StableHLO that must read it, from `0.9.0` on.
    pub target: Option<String>,
    /// How often JAX can differentiate it in reverse. A portable artifact has no VJP.
    pub vjp_order: usize,
    /// Whether factorizations are written as [calls of LAPACK](Module::with_lapack_calls).
    pub lapack: bool,
    batched: Vec<usize>,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self { target: None, vjp_order: 1, lapack: false, batched: Vec::new() }
    }
}

impl ExportOptions {
    /// Gives every array in these elements of the argument tuple the leading extent `Extent::symbol("b", 1..)`. For other axes,
    /// names and ranges, export for [placeholders](crate::placeholder) with such [extents](Extent).
    #[must_use]
    pub fn batched(self, arguments: impl Shape) -> Self {
        Self { batched: arguments.list().into_iter().map(|position| position as usize).collect(), ..self }
    }

    fn contents(&self) -> Result<Contents<'static>> {
        Ok(Contents {
            vjp_order: self.vjp_order,
            target: self.version()?,
            calls_lapack: self.lapack,
            mlir_passes: &[],
            assumptions: &[],
        })
    }

    fn version(&self) -> Result<Version> {
        let Some(target) = &self.target else { return Ok(Version::DEFAULT) };
        let (oldest, newest) = (Version::OLDEST, Version::NEWEST);
        let unknown =
            || invalid!("the target {target:?} is not a release of StableHLO from {oldest} to {newest}");
        Version::parse(target).filter(|version| version.is_known()).ok_or_else(unknown)
    }
}

impl Module {
    /// The module with its factorizations as the custom calls that JAX makes on a CPU. jaxlib runs those much faster than
    /// the loops that [`Self::to_stablehlo`] gives every consumer, but IREE and most PJRT plugins refuse them.
    pub fn with_lapack_calls(&self) -> Result<Self> {
        passes::run(&[Pass::CallLapack], &self.program).map(|program| self.rewritten(program))
    }

    /// The module as a StableHLO portable artifact.
    pub fn to_portable_artifact(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        let contents = options.contents()?;
        portable_artifact(&contents.portable(&*self.self_contained()?)?, contents.target)
    }

    /// `@main` as a serialized `jax.export.Exported`. A module that was loaded from such a file keeps its trees and its
    /// VJP, and gets no VJP if it had none.
    pub fn to_exported(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        let batched = || invalid!("a module's shapes cannot be made symbolic; export its `jit`");
        require!(options.batched.is_empty(), batched());
        let (program, contents) = (self.self_contained()?, options.contents()?);
        write_exported(&export::of_module(&program, contents)?, contents.target)
    }

    /// Writes [`Self::to_portable_artifact`] to a file, atomically.
    pub fn save_portable_artifact(&self, path: impl AsRef<Path>, options: &ExportOptions) -> Result<()> {
        let bytes = self.to_portable_artifact(options)?;
        write_atomically(path.as_ref(), |file| file.write_all(&bytes))
    }

    /// Writes [`Self::to_exported`] to a file, atomically.
    pub fn save_exported(&self, path: impl AsRef<Path>, options: &ExportOptions) -> Result<()> {
        let bytes = self.to_exported(options)?;
        write_atomically(path.as_ref(), |file| file.write_all(&bytes))
    }
}

impl<In: Tree, Out: Tree, F: Fn(In) -> Out> Jit<F, In, Out> {
    /// The function as a serialized `jax.export.Exported`, for arguments of these types. The elements of a tuple are
    /// its positional arguments, and a struct is a dictionary. Captured arrays become constants.
    pub fn export(&self, argument: &In, options: &ExportOptions) -> Result<Vec<u8>> {
        let sizes = argument.argument_sizes();
        let contents = Contents { mlir_passes: &self.options.mlir_passes, ..options.contents()? };
        if let Some(&position) = options.batched.iter().find(|&&position| position >= sizes.len()) {
            let error = invalid!("cannot batch argument {} of {}", position as i64, sizes.len());
            return Err(error.at(&self.location));
        }
        let of_argument = |(at, &size)| vec![options.batched.contains(&at); size];
        let flags = sizes.iter().enumerate().flat_map(of_argument).collect_vec();
        let (arguments, inputs) = named(argument, as_arguments)?;
        let mut flags = flags.into_iter();
        let batched = argument
            .map_leaves(|leaf| if flags.next() == Some(true) { with_batch(leaf) } else { leaf.clone() });
        let prepare = || {
            let (traced, assumptions) =
                untraced(|| noting_assumptions(|| trace_at(&self.location, &batched, &self.function)));
            let (result, closure) = traced?;
            let (results, outputs) = named(&result, |tree| tree)?;
            let constants =
                closure.captures.into_iter().map(|it| it.into_tensor().map(Literal::from)).try_collect()?;
            let arguments = [arguments, Skeleton::Dict(Vec::new())];
            let interface =
                Interface { arguments, results, ..Interface::flat("main", Vec::new(), Vec::new()) };
            export::of_trace(
                export::rearranged(&closure.body, &inputs, constants, &outputs),
                interface,
                Contents { assumptions: &assumptions, ..contents },
            )
        };
        write_exported(
            &prepare().map_err(|error| error.reworded(spelled).at(&self.location))?,
            contents.target,
        )
    }
}

/// Returns the tree's structure as JAX will see it, and for each leaf in JAX's order its position in ours.
fn named(tree: &impl Tree, wrap: fn(Nested) -> Nested) -> Result<(Skeleton, Vec<usize>)> {
    let mut positions = 0u32..;
    let nested =
        wrap(tree.map_leaves(|_| positions.next().map(Array::from).expect("an endless range")).to_nested());
    let order: Vec<_> =
        nested.leaves().iter().map(|leaf| leaf.item::<u32>().map(|it| it as usize)).try_collect()?;
    let is_whole = order.iter().map(|&it| it as u32).sorted().eq(0..positions.start)
        && order.len() == nested.skeleton().leaf_count();
    require!(is_whole, unsupported!("an exported function's trees must be of plain arrays"));
    Ok((nested.skeleton(), order))
}

/// Returns a placeholder of the type of `like`, with a symbolic leading extent.
fn with_batch(like: &Array) -> Array {
    let resized = like.ty().cloned().and_then(|mut ty| {
        let scalar = || invalid!("a batched argument has a scalar, which has no leading axis");
        *ty.shape.first_mut().ok_or_else(scalar)? = Extent::symbol("b", 1..)?.stored();
        Ok(Tracer::placeholder(ty, Location::Unknown))
    });
    Array::from(resized.map_or_else(Repr::Poisoned, Repr::Traced)).weak_if(like.weak)
}
