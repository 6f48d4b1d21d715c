//! Functions that each device applies to its own shards.

use super::varying::OpenMap;
use super::{Mesh, MeshAxes, PartitionSpec, device_put};
use crate::devices::Device;
use crate::frontend::common::*;
use crate::frontend::tree::{Choice, Choose, weak_like};
use crate::ir::*;
use crate::passes::{AxisSet, unproven_replication};
use crate::{spec, zeros};

pub(in crate::frontend) fn manual_mesh() -> Option<Mesh> {
    OpenMap::current().map(|map| map.mesh)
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
/// Each device sees all of what `f` captures. A result must provably be the same along any mesh axis that its spec leaves
/// out: whatever it takes from values that differ there must have passed through a [`psum`](super::psum), an
/// [`all_gather`](super::all_gather) or the like.
///
/// Along an axis, a value is either each device's own or shared by the devices. Captures, arguments that a spec does
/// not split, and the result of a `psum` are shared. A derivative inside `f` counts a shared value once: the gradient
/// in a shared argument is summed over the devices, unless [`pvary`](super::pvary) has given each its own copy.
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
    ShardMap::new(mesh, in_specs, out_specs).of(f)
}

/// [`shard_map`] with all of its settings. It may leave some axes of the mesh to the compiler or to a map inside it.
///
/// ```
/// # use tracelo::prelude::*;
/// use tracelo::sharding::{ShardMap, psum};
/// let mesh = Mesh::new(&Client::cpu(4).devices(), [2, 2], &["x", "y"])?;
/// let inner = ShardMap::new(&mesh, spec!["y"], spec![]).of(|x: &Array| psum(x, "y"));
/// let outer = ShardMap::new(&mesh, spec!["x"], spec!["x"]).manual_axes("x").of(inner);
/// assert_eq!(outer(&arange(0..4)).to_vec::<i32>()?, [1, 5]);
/// assert!(ShardMap::new(&mesh, spec!["x"], spec![]).of(Array::clone)(&arange(0..4)).check().is_err());
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ShardMap {
    mesh: Mesh,
    specs: [Choice<PartitionSpec>; 2],
    axes: Option<Vec<String>>,
    is_checked: bool,
    /// Whether every value inside is each device's own, as in a `pmap`.
    shares_nothing: bool,
}

impl ShardMap {
    /// Maps along all the axes of `mesh` that no enclosing map has made manual.
    pub fn new(mesh: &Mesh, in_specs: impl Specs, out_specs: impl Specs) -> Self {
        let specs = [in_specs.choice(), out_specs.choice()];
        Self { mesh: mesh.clone(), specs, axes: None, is_checked: true, shares_nothing: false }
    }

    /// Makes only these axes manual. Specs and collectives may name no others.
    pub fn manual_axes(self, axes: impl MeshAxes) -> Self {
        Self { axes: Some(axes.names().into_iter().map(String::from).collect()), ..self }
    }

    /// Trusts that results are the same along the axes that their specs leave out, where that cannot be proved. This
    /// changes no derivative.
    pub fn unchecked(self) -> Self {
        Self { is_checked: false, ..self }
    }

    /// The mapped function.
    #[track_caller]
    pub fn of<In: Tree, Out: Tree, F: Fn(&In) -> Out>(self, f: F) -> impl Fn(&In) -> Out + use<In, Out, F> {
        lifted(move |x: &In| self.apply(&f, x))
    }

    fn apply<In: Tree, Out: Tree>(&self, f: impl Fn(&In) -> Out, x: &In) -> Out {
        let (mesh, outer) = (&self.mesh, manual_mesh());
        let axes = self.own_axes(outer.as_ref());
        let inputs = axes.clone().and_then(|axes| self.shardings(x, 0, &axes));
        let mut remaining = inputs.iter().flatten().enumerate();
        let mut shard = |leaf: &Array| match (remaining.next(), &inputs) {
            (_, Err(error)) => Err(error.clone()),
            (Some((position, resolved)), _) => {
                let shape = resolved.shard_shape(leaf.shape());
                let shape = shape.map_err(|why| invalid!("argument {position} of `shard_map`: {why}"))?;
                let split = AxisSet::of(&mesh.logical, resolved.axes());
                zeros(&shape[..], leaf.dtype()).varying_along(leaf.varying_axes() | split)
            }
            (None, _) => Ok(leaf.clone()),
        };
        let manual: Dims =
            outer.iter().flat_map(Mesh::manual_axes).chain(axes.iter().flatten().copied()).collect();
        let never_shared = AxisSet::of(&mesh.logical, manual.iter().copied().filter(|_| self.shares_nothing));
        let inside = OpenMap { mesh: mesh.with_manual_axes(&manual), never_shared };
        let trace_shards = || {
            let shards = x.map_leaves(|leaf| shard(leaf).unwrap_or_else(poison));
            trace(&shards, |it| f(&weak_like(x, &it)))
        };
        let (result, closure) = with_setting(|context| &mut context.open_map, Some(inside), trace_shards);
        let results = closure.and_then(|Closure { body, captures }| {
            let (axes, mut inputs) = (axes?, inputs?);
            let outputs = self.shardings(&result, 1, &axes)?;
            inputs.extend(captures.iter().map(|it| TensorSharding::replicated(&mesh.logical, it.ndim())));
            let manual = Manual { mesh: mesh.logical.clone(), axes, inputs, outputs };
            let operands = [x.leaves(), captures].concat();
            let unproven = || {
                let around = OpenMap::current();
                let unshared = around.as_ref().map(|map| map.never_shared).unwrap_or_default();
                let varying = operands.iter().map(|it| it.varying_axes() | unshared).collect_vec();
                unproven_replication(&manual, &body, &around.map(|map| map.manual_axes()).unwrap_or_default(), &varying)
            };
            if let Some((position, axis)) = self.is_checked.then(unproven).flatten() {
                return Err(invalid!(
                    "result {position} of `shard_map` may differ along the mesh axis {:?}, which its spec leaves out; \
                     reduce or gather it, name the axis in the spec, or use `ShardMap::unchecked`",
                    mesh.axis_names()[axis]
                ));
            }
            emit_with(Op::Manual(manual.into()), &operands, &[Closure::closed(body)])
        });
        with_results(&result, results)
    }

    /// The axes that become manual, in the mesh's order.
    fn own_axes(&self, outer: Option<&Mesh>) -> Result<Dims> {
        let mesh = &self.mesh;
        if let Some(outer) = outer.filter(|outer| outer.logical != mesh.logical) {
            return Err(invalid!(
                "a nested `shard_map` needs the mesh of the outer one, {outer:?}, not {mesh:?}"
            ));
        }
        let taken = outer.map(Mesh::manual_axes).unwrap_or_default();
        let axes: Dims = match &self.axes {
            Some(names) => mesh.axes(names)?.into_iter().sorted().collect(),
            None => (0..mesh.logical.axes.len()).filter(|axis| !taken.contains(axis)).collect(),
        };
        require!(
            outer.is_none() || (!axes.is_empty() && axes.iter().all(|axis| !taken.contains(axis))),
            invalid!(
                "a nested `shard_map` needs axes of its own, and {:?} are manual already; see `ShardMap::manual_axes`",
                taken.iter().map(|&axis| mesh.axis_names()[axis]).collect_vec()
            )
        );
        Ok(axes)
    }

    /// Returns the shardings of the arguments if `side` is 0, and of the results if it is 1.
    fn shardings(&self, tree: &impl Tree, side: usize, manual: &[usize]) -> Result<Vec<TensorSharding>> {
        let misfit = |specs: &[_], count| {
            invalid!("`shard_map` has the specs {specs:?} for {count} value(s); give one for each")
        };
        let resolve = |(leaf, spec): (&Array, &PartitionSpec)| {
            let resolved = self.mesh.resolve(spec, leaf.ty()?.rank())?;
            if let Some(axis) = resolved.axes().find(|axis| !manual.contains(axis)) {
                let name = self.mesh.axis_names()[axis];
                return Err(invalid!(
                    "{spec:?} names the mesh axis {name:?}, which this `shard_map` does not make manual"
                ));
            }
            Ok(resolved)
        };
        tree.leaves().iter().zip(&self.specs[side].of_leaves(tree, misfit)?).map(resolve).collect()
    }
}

/// Applies `f` along the first axis of every leaf, row `i` on `devices[i]`, and stacks the results. Inside, the
/// collectives know the devices as `axis_name`.
///
/// As in JAX, and in a [`Vmap`](crate::Vmap) with a named axis, the rows share no value: a gradient inside `f` is that of the
/// sum of all the rows' results, in the row's own copy of the argument.
#[track_caller]
pub fn pmap<In: Tree, Out: Tree, F: Fn(&In) -> Out>(
    f: F,
    axis_name: &str,
    devices: &[Device],
) -> impl Fn(&In) -> Out + use<In, Out, F> {
    let (location, spec, count) = (Location::caller(), spec![axis_name], devices.len());
    let mesh = Mesh::new(devices, count, &[axis_name]);
    move |x| {
        let placed = mesh.clone().and_then(|mesh| {
            for ty in x.leaves().iter().flat_map(Array::ty) {
                let misfit =
                    || invalid!("`pmap` over {count} devices needs a first axis of {count}, not a {ty}");
                require!(ty.shape.first() == Some(&count), misfit());
            }
            Ok((device_put(x, &mesh.sharding(spec.clone())?), mesh))
        });
        let on_row = |x: &In| f(&x.map_leaves(|leaf| leaf.squeeze(0))).map_leaves(|leaf| leaf.expand_dims(0));
        let apply = || match placed {
            Ok((x, mesh)) => {
                let map = ShardMap::new(&mesh, spec.clone(), spec.clone());
                Ok(ShardMap { shares_nothing: true, ..map }.apply(on_row, &x))
            }
            Err(error) => Ok(with_leaves(&f(&with_leaves(x, Err(error.clone()))), Err(error))),
        };
        lift_at(location.clone(), apply, Out::filled_with)
    }
}
