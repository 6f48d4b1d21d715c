//! Functions that each device applies to its own shards.

use super::{Mesh, PartitionSpec, device_put};
use crate::execute::devices::Device;
use crate::frontend::trace::{Closure, emit_with, lift_at, poison, trace, with_context, with_setting};
use crate::frontend::tree::{Choice, Choose, weak_like, with_leaves, with_results};
use crate::ir::*;
use crate::{Array, Tree, spec, zeros};

pub(in crate::frontend) fn manual_mesh() -> Option<Mesh> {
    with_context(|context| context.manual_mesh.clone())
}

/// One [`PartitionSpec`] for all the arrays of a tree; a tuple, array or vector with one for each element of a tuple; or
/// [`tree::by_name`](crate::tree::by_name).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a partition spec",
    note = "use `spec![...]`, a tuple, array or vector of those, or `tree::by_name`"
)]
pub trait Specs: Choose<PartitionSpec> {}

#[diagnostic::do_not_recommend]
impl<T: Choose<PartitionSpec>> Specs for T {}

impl Choose<PartitionSpec> for PartitionSpec {
    fn choice(self) -> Choice<PartitionSpec> {
        Choice::Listed(vec![self])
    }
}

/// Applies `f` on each device of `mesh`, to the shards that `in_specs` give it, and puts the results together as
/// `out_specs` say. Inside, [`psum`](super::psum) and the other collectives communicate along the mesh's axes.
///
/// Each device sees all of what `f` captures. A result must be the same along any mesh axis that its spec leaves out;
/// this is not checked.
///
/// ```
/// # use tracelo::prelude::*;
/// let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["x"])?;
/// let add_halves = shard_map(|half: &Array| sharding::psum(half, "x"), &mesh, spec!["x"], spec![]);
/// assert_eq!(add_halves(&arange(0..4)).to_vec::<i32>()?, [2, 4]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn shard_map<In: Tree, Out: Tree, F: Fn(&In) -> Out, I: Specs, O: Specs>(
    f: F,
    mesh: &Mesh,
    in_specs: I,
    out_specs: O,
) -> impl Fn(&In) -> Out + use<In, Out, F, I, O> {
    let (location, mesh, specs) = (Location::caller(), mesh.clone(), [in_specs.choice(), out_specs.choice()]);
    move |x| lift_at(location.clone(), || map(&f, &mesh, &specs, x), Out::filled_with)
}

fn map<In: Tree, Out: Tree>(
    f: impl Fn(&In) -> Out,
    mesh: &Mesh,
    specs: &[Choice<PartitionSpec>; 2],
    x: &In,
) -> Result<Out> {
    let inputs = shardings(x, &specs[0], mesh);
    let mut remaining = inputs.iter().flatten().enumerate();
    let shards = x.map_leaves(|leaf| match (remaining.next(), &inputs) {
        (_, Err(error)) => poison(error.clone()),
        (Some((position, resolved)), _) => match resolved.shard_shape(leaf.shape()) {
            Ok(shape) => zeros(&shape[..], leaf.dtype()),
            Err(why) => poison(invalid!("argument {position} of `shard_map`: {why}")),
        },
        (None, _) => leaf.clone(),
    });
    let run = || trace(&shards, |shards| f(&weak_like(x, &shards)));
    let (result, closure) = with_setting(|context| &mut context.manual_mesh, Some(mesh.clone()), run);
    let results = closure.and_then(|Closure { body, captures }| {
        if manual_mesh().is_some() {
            return Err(invalid!(
                "`shard_map` cannot be nested; give the outer one a mesh with all the axes"
            ));
        }
        let (mut inputs, outputs) = (inputs?, shardings(&result, &specs[1], mesh)?);
        inputs
            .extend(captures.iter().map(|capture| TensorSharding::replicated(&mesh.logical, capture.ndim())));
        let manual = Manual {
            mesh: mesh.logical.clone(),
            axes: (0..mesh.logical.axes.len()).collect(),
            inputs,
            outputs,
        };
        emit_with(
            Op::Manual(manual.into()),
            &[x.leaves(), captures].concat(),
            &[Closure { body, captures: Vec::new() }],
        )
    });
    Ok(with_results(&result, results))
}

fn shardings(tree: &impl Tree, specs: &Choice<PartitionSpec>, mesh: &Mesh) -> Result<Vec<TensorSharding>> {
    let misfit = |specs: &[_], count| {
        invalid!("`shard_map` has the specs {specs:?} for {count} value(s); give one for each")
    };
    tree.leaves()
        .iter()
        .zip(&specs.of_leaves(tree, misfit)?)
        .map(|(leaf, spec)| mesh.resolve(spec, leaf.ty()?.rank()))
        .collect()
}

/// Applies `f` along the first axis of every leaf, row `i` on `devices[i]`, and stacks the results. Inside, the
/// collectives know the devices as `axis_name`.
#[track_caller]
pub fn pmap<In: Tree, Out: Tree, F: Fn(&In) -> Out>(
    f: F,
    axis_name: &str,
    devices: &[Device],
) -> impl Fn(&In) -> Out + use<In, Out, F> {
    let (location, spec, count) = (Location::caller(), spec![axis_name], devices.len());
    let mesh = Mesh::new(devices, count, &[axis_name]);
    move |x| {
        let misfit = |ty: &TensorType| ty.shape.first() != Some(&count);
        let placed =
            mesh.clone().and_then(|mesh| match x.leaves().iter().flat_map(Array::ty).find(|ty| misfit(ty)) {
                Some(ty) => {
                    Err(invalid!("`pmap` over {count} devices needs a first axis of {count}, not a {ty}"))
                }
                None => Ok((device_put(x, &mesh.sharding(spec.clone())?), mesh)),
            });
        let on_row = |x: &In| f(&x.map_leaves(|leaf| leaf.squeeze(0))).map_leaves(|leaf| leaf.expand_dims(0));
        let apply = || match placed {
            Ok((x, mesh)) => map(on_row, &mesh, &[spec.clone().choice(), spec.clone().choice()], &x),
            Err(error) => {
                Ok(f(&with_leaves(x, Err(error.clone())))).map(|result| with_leaves(&result, Err(error)))
            }
        };
        lift_at(location.clone(), apply, Out::filled_with)
    }
}
