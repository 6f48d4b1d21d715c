//! Communication along named axes: those of the mesh inside `shard_map` and `pmap`, or that of a `vmap`.

use super::varying::{OpenMap, varying_along};
use super::{Mesh, MeshAxes, manual_mesh};
use crate::arguments::axis;
use crate::frontend::common::*;
use crate::frontend::vmap::MappedAxis;
use crate::ir::*;
use crate::passes::AxisSet;
use crate::passes::transform::AcrossBatch;
use crate::{lax, where_};

/// The axes that a collective names.
struct Along {
    members: Members,
    count: usize,
}

enum Members {
    /// Some axes of the enclosing map's mesh.
    Devices(Mesh, Dims),
    Examples(MappedAxis),
}

impl MappedAxis {
    fn across(&self, op: AcrossBatch, x: &Array) -> Result<Array> {
        build_one([x, &self.index], |b, x| Ok(op.emit(b, x[0], x[1], self.size)))
    }

    fn own_part(&self, x: &Array, dimension: usize) -> Result<Array> {
        let (ty, size) = (x.ty()?, Extent::from(self.size).known()?.max(1));
        let length = x.extent(dimension) / size;
        let misfit = || type_error!("axis {dimension} of {ty} cannot be cut into {size} parts");
        require!(length * size == ty.shape[dimension], misfit());
        Ok(lax::dynamic_slice_in_dim(x, &self.index * length, length, dimension))
    }
}

/// The rows of `stack`, concatenated along their axis `dimension`.
fn joined(stack: &Array, dimension: usize) -> Array {
    let mut shape = stack.extents().split_off(1);
    shape[dimension] = shape[dimension] * stack.extent(0);
    stack.moveaxis(0, dimension).reshape(shape)
}

fn between(mesh: &Mesh, axes: &[usize], kind: CollectiveKind) -> Op {
    Op::Collective(Collective::between_partitions(kind, mesh.logical.groups(axes)).into())
}

impl Along {
    fn new(axes: impl MeshAxes) -> Result<Self> {
        let names = axes.names();
        let is_named = |axis: &&MappedAxis| names.iter().any(|name| **name == *axis.name);
        if let Some(axis) = with_context(|context| context.mapped_axes.iter().rfind(is_named).cloned()) {
            let misused =
                || unsupported!("a collective takes the axis {:?} of a `vmap` on its own", axis.name);
            require!(names.len() == 1, misused());
            return Ok(Self { count: axis.size, members: Members::Examples(axis) });
        }
        let mesh = manual_mesh().ok_or_else(|| {
            invalid!(
                "the axes {names:?} exist only inside `shard_map` or `pmap`, or a `Vmap` that names them"
            )
        })?;
        let axes = mesh.axes(&names)?;
        if let Some(position) = axes.iter().position(|axis| !mesh.manual_axes().contains(axis)) {
            return Err(invalid!("the mesh axis {:?} is not manual in this `shard_map`", names[position]));
        }
        Ok(Self { count: mesh.logical.parts(&axes), members: Members::Devices(mesh, axes) })
    }

    /// The count as a weak float.
    fn divisor(&self) -> Array {
        cast(&Extent::from(self.count).into_array(), DType::F64).unwrap_or_else(poison).weak_if(true)
    }

    fn reduce(&self, op: BinaryOp, tree: &impl Tree) -> Result<Vec<Array>> {
        let counted = |leaf: &Array| match (op, leaf.dtype()) {
            (BinaryOp::Add, DType::Bool) => leaf.astype(DType::I32),
            _ => leaf.clone(),
        };
        let leaves = tree.map_leaves(counted).leaves();
        match &self.members {
            Members::Devices(mesh, axes) => {
                let reduced = build(&leaves, |b, x| {
                    Ok(x.iter().map(|&x| b.all_reduce(op, &mesh.logical, axes, x)).collect())
                })?;
                let never_shared = OpenMap::current().map(|map| map.never_shared).unwrap_or_default();
                varying_along(reduced, &vec![never_shared; leaves.len()])
            }
            Members::Examples(batch) => {
                let reduce = |x| match op {
                    BinaryOp::Max => Ok(batch.across(AcrossBatch::Stack, x)?.max(0)),
                    BinaryOp::Min => Ok(batch.across(AcrossBatch::Stack, x)?.min(0)),
                    _ => batch.across(AcrossBatch::Sum, x),
                };
                leaves.iter().map(reduce).collect()
            }
        }
    }
}

/// The sum over the devices along `axes`, on each of them.
#[track_caller]
pub fn psum<T: Tree>(tree: &T, axes: impl MeshAxes) -> T {
    lift_like(tree, || Along::new(axes)?.reduce(BinaryOp::Add, tree))
}

/// The maximum over the devices along `axes`, on each of them.
#[track_caller]
pub fn pmax<T: Tree>(tree: &T, axes: impl MeshAxes) -> T {
    lift_like(tree, || Along::new(axes)?.reduce(BinaryOp::Max, tree))
}

/// The minimum over the devices along `axes`, on each of them.
#[track_caller]
pub fn pmin<T: Tree>(tree: &T, axes: impl MeshAxes) -> T {
    lift_like(tree, || Along::new(axes)?.reduce(BinaryOp::Min, tree))
}

/// The mean over the devices along `axes`, on each of them.
#[track_caller]
pub fn pmean<T: Tree>(tree: &T, axes: impl MeshAxes) -> T {
    lift_like(tree, || {
        let along = Along::new(axes)?;
        Ok(along.reduce(BinaryOp::Add, tree)?.map_leaves(|total| total / along.divisor()))
    })
}

/// The arrays of the devices along `axes`, concatenated along `dimension`, on each of them.
#[track_caller]
pub fn all_gather(x: &Array, axes: impl MeshAxes, dimension: impl Int) -> Array {
    lift(|| {
        let (Along { members, count }, dimension) = (Along::new(axes)?, axis(dimension, x.ndim())?);
        match members {
            Members::Devices(mesh, axes) => {
                emit(between(&mesh, &axes, CollectiveKind::AllGather { dimension, count }), [x])
            }
            Members::Examples(batch) => Ok(joined(&batch.across(AcrossBatch::Stack, x)?, dimension)),
        }
    })
}

/// The sum over the devices along `axes`, of which each gets its own part along `dimension`.
#[track_caller]
pub fn psum_scatter(x: &Array, axes: impl MeshAxes, dimension: impl Int) -> Array {
    lift(|| {
        let (Along { members, count }, dimension) = (Along::new(axes)?, axis(dimension, x.ndim())?);
        match members {
            Members::Devices(mesh, axes) => {
                let op = between(&mesh, &axes, CollectiveKind::ReduceScatter { dimension, count });
                let dtype = x.dtype();
                build_one([x], |b, x| Ok(b.try_emit(op, x, vec![b.combiner(BinaryOp::Add, dtype)])?[0]))
            }
            Members::Examples(batch) => batch.own_part(&batch.across(AcrossBatch::Sum, x)?, dimension),
        }
    })
}

/// Cuts `x` along `split` into a part for each device along `axes`. Each concatenates what it gets along `concatenate`.
#[track_caller]
pub fn all_to_all(x: &Array, axes: impl MeshAxes, split: impl Int, concatenate: impl Int) -> Array {
    lift(|| {
        let (along, split_dimension, concat_dimension) =
            (Along::new(axes)?, axis(split, x.ndim())?, axis(concatenate, x.ndim())?);
        let kind = CollectiveKind::AllToAll { split_dimension, concat_dimension, split_count: along.count };
        match along.members {
            Members::Devices(mesh, axes) => emit(between(&mesh, &axes, kind), [x]),
            Members::Examples(batch) => {
                let parts = batch.own_part(&batch.across(AcrossBatch::Stack, x)?, split_dimension + 1)?;
                Ok(joined(&parts, concat_dimension))
            }
        }
    })
}

/// Sends `x` from the first to the second device of each pair, counted along `axes`. A device that is sent nothing gets
/// zeros.
#[track_caller]
pub fn ppermute(x: &Array, axes: impl MeshAxes, pairs: &[(usize, usize)]) -> Array {
    lift(|| {
        let Along { members, count } = Along::new(axes)?;
        if let Some(pair) = pairs.iter().find(|(from, to)| *from.max(to) >= count) {
            return Err(invalid!("the pair {pair:?} is out of range for {count} devices"));
        }
        let (mesh, axes) = match members {
            Members::Devices(mesh, axes) => (mesh, axes),
            Members::Examples(batch) => {
                let is_distinct =
                    pairs.iter().map(|it| it.0).all_unique() && pairs.iter().map(|it| it.1).all_unique();
                require!(is_distinct, invalid!("the pairs {pairs:?} repeat a source or a target"));
                let mut sources = vec![-1; Extent::from(count).known()?];
                pairs.iter().for_each(|&(from, to)| sources[to] = from as i64);
                let source = Array::from(sources).get(&batch.index);
                let (is_sent, all) = (source.ge(0), batch.across(AcrossBatch::Stack, x)?);
                return Ok(where_(is_sent, all.get(&source), x.zeros_like()));
            }
        };
        let within = |group: Vec<i64>| pairs.iter().map(move |&(from, to)| vec![group[from], group[to]]);
        let pairs = mesh.logical.groups(&axes).into_iter().flat_map(within).collect();
        let own = x.clone().varying_along(AxisSet::of(&mesh.logical, axes))?;
        emit(Op::Collective(Collective::between_partitions(CollectiveKind::Permute, pairs).into()), [&own])
    })
}

/// The same values, of which each device along `axes` has its own copy. A gradient in that copy is the device's own,
/// whereas a gradient in a value that the devices share is summed over them.
///
/// ```
/// # use tracelo::prelude::*;
/// let (mesh, w) = (Mesh::new(&Client::cpu(2).devices(), 2, &["x"])?, Array::from([1f32]));
/// let slopes = |x: &Array| {
///     let slope = grad(|w: &Array| (w * x).sum(..));
///     (slope(&w), slope(&sharding::pvary(&w, "x")))
/// };
/// let (summed, own) = shard_map(slopes, &mesh, spec!["x"], spec!["x"])(&Array::from([3f32, 4.0]));
/// assert_eq!((summed.to_vec::<f32>()?, own.to_vec::<f32>()?), (vec![7.0, 7.0], vec![3.0, 4.0]));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn pvary<T: Tree>(tree: &T, axes: impl MeshAxes) -> T {
    lift_like(tree, || {
        let axes = match Along::new(axes)?.members {
            Members::Devices(mesh, axes) => AxisSet::of(&mesh.logical, axes),
            Members::Examples(_) => AxisSet::default(),
        };
        tree.leaves().into_iter().map(|leaf| leaf.varying_along(axes)).collect()
    })
}

/// The running device's place along `axes`, as an `i32`.
#[track_caller]
pub fn axis_index(axes: impl MeshAxes) -> Array {
    lift(|| match Along::new(axes)?.members {
        Members::Devices(mesh, axes) => {
            Ok(build_one([], |b, _| Ok(b.own_part(&mesh.logical, &axes, 1)))?.astype(DType::I32))
        }
        Members::Examples(batch) => Ok(batch.index),
    })
}
