//! Moving arrays between devices.

use super::{AxisType, Mesh, Sharding, manual_mesh};
use crate::devices::Device;
use crate::frontend::common::*;
use crate::frontend::trace::is_tracing;
use crate::ir::*;
use crate::runtime::device::Placed;
use tracelo_runtime::tensor::Buffer;

/// Where [`device_put`] puts arrays: a `&Device`, a `&Sharding`, or by default where they are.
#[derive(Clone, Debug, Default)]
pub struct Target {
    sharding: Option<Sharding>,
    copy: bool,
}

impl Target {
    /// Asks for new memory, even where the old would do.
    #[must_use]
    pub fn copied(self) -> Self {
        Self { copy: true, ..self }
    }
}

impl From<&Sharding> for Target {
    fn from(sharding: &Sharding) -> Self {
        Self { sharding: Some(sharding.clone()), copy: false }
    }
}

impl From<&Device> for Target {
    fn from(device: &Device) -> Self {
        (&Sharding::from(device)).into()
    }
}

/// The same values, committed to `target`. Only the ranges that a device lacks are copied, from shard to shard, and
/// nothing is compiled. Inside a trace it is [`with_sharding_constraint`]. An error poisons the array.
///
/// ```
/// # use tracelo::prelude::*;
/// let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"])?;
/// let x = device_put(&ones([4, 3], DType::F32), &mesh.sharding(spec!["rows"])?);
/// assert_eq!((x * 2).sharding()?.shard_shape(&[4, 3])?, [2, 3]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn device_put<T: Tree>(tree: &T, target: impl Into<Target>) -> T {
    let (target, location, mut position) = (target.into(), Location::caller(), 0..);
    match &target.sharding {
        Some(sharding) if is_tracing() && sharding.as_named().is_some() => {
            with_sharding_constraint(tree, sharding)
        }
        _ if is_tracing() => copy(tree),
        _ => tree.map_leaves(|leaf| {
            put(leaf, &target, position.next().unwrap_or_default())
                .unwrap_or_else(|error| poison(error.at(&location)))
        }),
    }
}

fn put(array: &Array, target: &Target, position: usize) -> Result<Array> {
    let placed = array.placed()?;
    let sharding = target.sharding.as_ref().unwrap_or(&placed.sharding);
    let committed = placed.committed || target.sharding.is_some();
    if *sharding == placed.sharding && committed == placed.committed && !target.copy && !placed.is_deleted() {
        return Ok(array.clone());
    }
    if let Some(Err(error)) = target.sharding.as_ref().map(|sharding| sharding.indices(&placed.ty.shape)) {
        return Err(invalid!("argument {position}: {}", error.message()));
    }
    let mut buffers = placed.buffers_for(sharding)?;
    for buffer in buffers.iter_mut().filter(|_| target.copy) {
        *buffer = Tensor::new(buffer.ty().clone(), Buffer::copy_of(buffer.bytes())?);
    }
    let moved = Placed::new(placed.ty.clone(), sharding.clone(), Ok(buffers)).committed_if(committed);
    Ok(Array::from(moved).weak_if(array.weak))
}

/// Asks the compiler to give these values a sharding, which must come from a [`Mesh`]. An extent that its axes do not
/// divide is split into fewer parts.
#[track_caller]
pub fn with_sharding_constraint<T: Tree>(tree: &T, sharding: &Sharding) -> T {
    lift_like(tree, || {
        let named = sharding.as_named();
        let (mesh, spec) =
            named.ok_or_else(|| invalid!("a constraint needs a mesh, and {sharding:?} has none"))?;
        let constrain = |leaf: &Array| {
            let resolved = mesh.resolve(spec, leaf.ty()?.rank())?;
            let map = manual_mesh();
            let is_manual = |&axis: &usize| {
                let is_mapped = |map: &Mesh| map.logical != mesh.logical || map.manual_axes().contains(&axis);
                mesh.axis_types()[axis] == AxisType::Manual || map.as_ref().is_some_and(is_mapped)
            };
            match resolved.axes().find(is_manual).map(|axis| mesh.axis_names()[axis]) {
                Some(name) => Err(invalid!("the axis {name:?} is manual here, so it cannot be constrained")),
                None if map.is_some() && resolved.axes().next().is_none() => Ok(leaf.clone()),
                None => emit(Op::ShardingConstraint(resolved.clone()), [leaf]),
            }
        };
        tree.leaves().iter().map(constrain).collect()
    })
}
