//! Named meshes of devices, and how an array's axes are assigned to theirs.

use serde::{Deserialize, Serialize};

use super::Sharding;
use crate::arguments::Shape;
use crate::common::*;
use crate::devices::Device;
use crate::ir::*;

/// A row-major grid of devices with a name for each axis. Clones share their contents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Mesh {
    pub(crate) logical: Arc<LogicalMesh>,
    types: Arc<[AxisType]>,
}

/// Who splits arrays along an axis of a [`Mesh`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AxisType {
    /// The compiler.
    Auto,
    /// The user, with [`shard_map`](crate::sharding::shard_map). A sharding constraint may not name it.
    Manual,
    /// The user, with [`device_put`](crate::sharding::device_put) and sharding constraints. Results follow from operands
    /// alone, and an op that would have to gather or move an operand along it is an error.
    Explicit,
}

/// For each axis of an array, the mesh axes that split it, major first. Made by [`spec!`](crate::spec).
///
/// Axes without an entry are not split.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionSpec(Vec<Vec<String>>);

/// A [`PartitionSpec`]: `spec!["x", None, ("y", "z")]` splits the first axis over `x`, and the third over `y` and `z`.
#[macro_export]
macro_rules! spec {
    ($($entry:expr),* $(,)?) => {
        $crate::sharding::PartitionSpec::default()$(.then($entry))*
    };
}

/// Some axes of a mesh: a name, `None`, or a tuple or slice of names.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of mesh axes",
    note = "use a `&str`, `None`, or a tuple or slice of names"
)]
pub trait MeshAxes: sealed::Names {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Names> MeshAxes for T {}

mod sealed {
    pub trait Names {
        /// Returns the names, with the major axis first.
        fn names(&self) -> Vec<&str>;
    }
}

macro_rules! mesh_axes {
    ($($ty:ty, $this:ident => $names:expr;)*) => {$(
        impl sealed::Names for $ty {
            fn names(&self) -> Vec<&str> {
                let $this = self;
                $names
            }
        }
    )*};
}

mesh_axes! {
    &str, name => vec![name];
    Option<&str>, name => name.iter().copied().collect();
    (&str, &str), names => vec![names.0, names.1];
    (&str, &str, &str), names => vec![names.0, names.1, names.2];
    &[&str], names => names.to_vec();
}

impl Mesh {
    /// Arranges `devices` in a grid of `shape`: `Mesh::new(&devices, [4, 2], &["data", "model"])`.
    pub fn new(devices: &[Device], shape: impl Shape, names: &[&str]) -> Result<Self> {
        let shape = shape.extents()?;
        let size = shape.iter().fold(1usize, |size, &extent| size.saturating_mul(extent));
        if size != devices.len() || shape.len() != names.len() || !(1..=MOST_DEVICES).contains(&size) {
            return Err(invalid!(
                "a mesh of shape {shape:?} needs {size} devices (1 to {MOST_DEVICES}) and {} names, not {} and {names:?}",
                shape.len(),
                devices.len()
            ));
        } else if let Some(name) = first_repeat(names) {
            return Err(invalid!("the mesh axis {name:?} is repeated in {names:?}"));
        } else if let Some(device) = first_repeat(devices) {
            return Err(invalid!("the device {device} is repeated in {devices:?}"));
        }
        let axes = names.iter().map(|&name| name.into()).zip(shape).collect();
        Ok(Self::of(LogicalMesh { axes, ..LogicalMesh::default() }.bound_to(devices.into())))
    }

    pub(crate) fn of(logical: LogicalMesh) -> Self {
        let ty = |axis| if logical.explicit.contains(&axis) { AxisType::Explicit } else { AxisType::Auto };
        Self { types: (0..logical.axes.len()).map(ty).collect(), logical: logical.into() }
    }

    /// The mesh as it is inside a `shard_map`, where only `axes` are manual.
    pub(crate) fn with_manual_axes(&self, axes: &[usize]) -> Self {
        let ty = |axis| if axes.contains(&axis) { AxisType::Manual } else { AxisType::Auto };
        Self { logical: self.logical.clone(), types: (0..self.types.len()).map(ty).collect() }
    }

    pub(crate) fn manual_axes(&self) -> Dims {
        self.types.iter().positions(|&ty| ty == AxisType::Manual).collect()
    }

    /// The mesh with these types of axes. In a new mesh they are all [`AxisType::Auto`].
    pub fn with_axis_types(&self, types: &[AxisType]) -> Result<Self> {
        require!(
            types.len() == self.types.len(),
            invalid!("{self:?} has {} axes, but there are {} types", self.types.len(), types.len())
        );
        let explicit = types.iter().positions(|&ty| ty == AxisType::Explicit).collect();
        Ok(Self {
            logical: LogicalMesh { explicit, ..LogicalMesh::clone(&self.logical) }.into(),
            types: types.into(),
        })
    }

    /// The devices, in row-major order.
    pub fn devices(&self) -> &[Device] {
        self.device_list()
    }

    pub(crate) fn device_list(&self) -> &Arc<[Device]> {
        self.logical.devices().expect("a mesh has devices")
    }

    /// The name of each axis.
    pub fn axis_names(&self) -> Vec<&str> {
        self.logical.axes.iter().map(|axis| &*axis.0).collect()
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.logical.axes.iter().map(|axis| axis.1).collect()
    }

    /// The type of each axis.
    pub fn axis_types(&self) -> &[AxisType] {
        &self.types
    }

    /// The sharding that splits arrays over this mesh as `spec` says.
    pub fn sharding(&self, spec: PartitionSpec) -> Result<Sharding> {
        self.resolve(&spec, spec.0.len())?;
        Ok(Sharding::named(self.clone(), spec))
    }

    pub(crate) fn axes(&self, names: &[impl AsRef<str>]) -> Result<Dims> {
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        if let Some(name) = first_repeat(&names) {
            return Err(invalid!("the mesh axis {name:?} is used twice"));
        }
        let find = |name| self.logical.axis(name).ok_or_else(|| invalid!("{self:?} has no axis {name:?}"));
        names.into_iter().map(find).collect()
    }

    pub(crate) fn resolve(&self, spec: &PartitionSpec, rank: usize) -> Result<TensorSharding> {
        if spec.0.len() > rank {
            return Err(invalid!("{spec:?} has {} entries, but the array has {rank} axes", spec.0.len()));
        }
        let mut dims = spec.0.iter().map(|names| self.axes(names)).collect::<Result<Vec<_>>>()?;
        dims.resize(rank, Dims::new());
        let resolved = TensorSharding::closed(&self.logical, dims);
        resolved.check(rank).map_err(|why| invalid!("{why} in {spec:?}"))?;
        Ok(resolved)
    }
}

pub(crate) fn first_repeat<T: PartialEq>(items: &[T]) -> Option<&T> {
    items.iter().enumerate().find(|&(seen, item)| items[..seen].contains(item)).map(|(_, item)| item)
}

impl PartitionSpec {
    /// Adds the entry for the next axis.
    #[must_use]
    pub fn then(mut self, axes: impl MeshAxes) -> Self {
        self.0.push(axes.names().into_iter().map(String::from).collect());
        self
    }

    /// The mesh axes of each array axis that has an entry.
    pub fn entries(&self) -> &[Vec<String>] {
        &self.0
    }

    /// The shortest spec that says the same as `resolved`.
    pub(crate) fn of(resolved: &TensorSharding) -> Self {
        let names = |axes: &Dims| axes.iter().map(|&axis| resolved.mesh.axes[axis].0.to_string()).collect();
        let mut entries: Vec<Vec<String>> = resolved.dims.iter().map(|dim| names(&dim.axes)).collect();
        while entries.pop_if(|last| last.is_empty()).is_some() {}
        Self(entries)
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes: Vec<String> =
            self.logical.axes.iter().map(|(name, size)| format!("{name:?}={size}")).collect();
        write!(f, "Mesh({} on {:?})", axes.join(", "), self.devices())
    }
}

impl fmt::Debug for PartitionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |names: &Vec<String>| match &names[..] {
            [] => "None".into(),
            [name] => format!("{name:?}"),
            _ => format!("({})", names.iter().map(|name| format!("{name:?}")).join(", ")),
        };
        write!(f, "spec![{}]", self.0.iter().map(entry).join(", "))
    }
}
