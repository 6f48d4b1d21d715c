//! Functions and modules as files that JAX, XLA and other consumers of StableHLO load.

use std::path::Path;

use super::array::{Repr, Tracer};
use super::model::as_arguments;
use super::trace::{trace_at, untraced};
use super::{Array, Jit, Module, Nested, Tree};
use crate::arguments::Shape;
use crate::ir::*;
use crate::lower::{Version, portable_artifact, write_exported};
use crate::passes::export::{self, TRACED_SIZES};
use crate::runtime::saving::write_atomically;

/// How a function is exported. The default has static shapes and one VJP, for StableHLO 1.15.0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The oldest release of StableHLO that must read it, from `0.9.0` on.
    pub target: Option<String>,
    /// How often JAX can differentiate it in reverse. A portable artifact has no VJP.
    pub vjp_order: usize,
    batched: Vec<usize>,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self { target: None, vjp_order: 1, batched: Vec::new() }
    }
}

impl ExportOptions {
    /// Gives every array in these elements of the argument tuple one symbolic leading extent, `b`.
    ///
    /// The function is traced for the sizes 13, 211 and 4099. It must take the same steps for each, and every size and
    /// count in it must be a multiple of `b` plus a constant, or exporting fails. Rust code that treats yet other sizes
    /// differently cannot be noticed.
    #[must_use]
    pub fn batched(self, arguments: impl Shape) -> Self {
        Self { batched: arguments.list().into_iter().map(|position| position as usize).collect(), ..self }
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
    /// The module as a StableHLO portable artifact.
    pub fn to_portable_artifact(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        let target = options.version()?;
        portable_artifact(&export::portable(&self.0, target)?, target)
    }

    /// `@main` as a serialized `jax.export.Exported`. One that was loaded from such a file keeps its trees and its VJP.
    pub fn to_exported(&self, options: &ExportOptions) -> Result<Vec<u8>> {
        require!(
            options.batched.is_empty(),
            invalid!("a module's shapes cannot be made symbolic; export its `jit`")
        );
        write_exported(
            &export::of_module(&self.0, options.vjp_order, options.version()?)?,
            options.version()?,
        )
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
        let (sizes, target) = (argument.argument_sizes(), options.version()?);
        if let Some(position) = options.batched.iter().find(|&&position| position >= sizes.len()) {
            return Err(
                invalid!("cannot batch argument {} of {}", *position as i64, sizes.len()).at(&self.location)
            );
        }
        let flags = sizes
            .iter()
            .enumerate()
            .flat_map(|(at, &size)| vec![options.batched.contains(&at); size])
            .collect_vec();
        let (arguments, inputs) = named(argument, as_arguments)?;
        let batched = inputs.iter().position(|&leaf| flags[leaf]);
        let (mut traces, mut results) = (Vec::new(), Skeleton::None);
        for &size in &TRACED_SIZES[..if batched.is_some() { TRACED_SIZES.len() } else { 1 }] {
            let mut flags = flags.iter();
            let sized = argument.map_leaves(|leaf| {
                if flags.next() == Some(&true) { with_leading(leaf, size) } else { leaf.clone() }
            });
            let (result, closure) = untraced(|| trace_at(&self.location, &sized, &self.function))?;
            let captures: Vec<_> =
                closure.captures.into_iter().map(|it| it.into_argument()?.into_host()).try_collect()?;
            let outputs;
            (results, outputs) = named(&result, |tree| tree)?;
            traces.push(export::rearranged(&closure.body, &inputs, captures, &outputs));
        }
        let interface = Interface {
            arguments: [arguments, Skeleton::Dict(Vec::new())],
            results,
            ..Interface::flat("main", Vec::new(), Vec::new())
        };
        let program = export::of_traces(traces, batched, interface, options.vjp_order, target);
        write_exported(&program.map_err(|error| error.at(&self.location))?, target)
    }
}

/// The tree as JAX will see it, and for each of its leaves there, which of ours it is.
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

/// An array that has only a type: that of `like` with another leading extent.
fn with_leading(like: &Array, size: usize) -> Array {
    let mut ty = like.ty().cloned();
    if let Ok(TensorType { shape, .. }) = &mut ty {
        match shape.first_mut() {
            Some(extent) => *extent = size,
            None => ty = Err(invalid!("a batched argument has a scalar, which has no leading axis")),
        }
    }
    let tracer = |ty| Tracer::placeholder(ty, Location::Unknown);
    Array::from(ty.map_or_else(Repr::Poisoned, |ty| Repr::Traced(tracer(ty)))).weak_if(like.weak)
}
