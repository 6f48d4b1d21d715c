//! How values are split over a mesh of devices, in Shardy's terms.

use super::*;
use crate::tensor::IndexDomain;

/// Each device takes a thread, so their number is limited.
pub(crate) const MOST_DEVICES: usize = 1024;

/// An attribute of a parameter or result, for callers that hold shards: the numbers of the mesh axes along which those
/// are terms of a sum. The function itself takes and gives the sum.
pub(crate) const UNREDUCED: &str = "tracelo.unreduced";

/// An attribute of a value that the devices hold as terms of a sum. It lists their groups, as `"0 1, 2 3"`.
pub(crate) const TERMS: &str = "tracelo.terms";

/// An `sdy.mesh`. A device's position is its row-major place in the mesh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct LogicalMesh {
    pub axes: Vec<(Arc<str>, usize)>,
    /// The one position that a mesh without axes stands for.
    pub only: Option<usize>,
    /// The partition id at each position, unless that is the position itself.
    pub device_ids: Option<Arc<[usize]>>,
    /// The devices that the mesh is bound to, one for each position. Text does not record them.
    pub binding: Option<Handle>,
    /// The axes along which data moves only where the user says so. Text does not record them either.
    pub explicit: Dims,
}

/// An `#sdy.sharding`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorSharding {
    pub mesh: Arc<LogicalMesh>,
    pub dims: Vec<DimSharding>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DimSharding {
    /// Axes of the mesh, major first.
    pub axes: Dims,
    /// Whether propagation may add more.
    pub open: bool,
}

/// An `sdy.manual_computation`, whose closed region works on the shards along `axes`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Manual {
    pub mesh: Arc<LogicalMesh>,
    pub axes: Dims,
    pub inputs: Vec<TensorSharding>,
    pub outputs: Vec<TensorSharding>,
}

impl LogicalMesh {
    pub fn size(&self) -> usize {
        self.axes.iter().map(|axis| axis.1).product()
    }

    pub fn axis(&self, name: &str) -> Option<usize> {
        self.axes.iter().position(|axis| &*axis.0 == name)
    }

    /// Into how many parts `axes` split an extent.
    pub fn parts(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.axes[axis].1).product()
    }

    /// Which of the parts that `axes` make belongs to the device at `position`.
    pub fn part(&self, axes: &[usize], position: usize) -> usize {
        let size = |axis: usize| self.axes[axis].1;
        axes.iter().fold(0, |part, &axis| part * size(axis) + position / self.stride(axis) % size(axis))
    }

    /// How far apart the positions of neighbours along `axis` are.
    pub fn stride(&self, axis: usize) -> usize {
        self.axes[axis + 1..].iter().map(|axis| axis.1).product()
    }

    pub fn device_id(&self, position: usize) -> usize {
        self.device_ids.as_ref().map(|ids| ids[position]).or(self.only).unwrap_or(position)
    }

    /// The inverse of [`Self::device_id`].
    pub fn position(&self, id: usize) -> usize {
        self.device_ids.iter().find_map(|ids| ids.iter().position(|&other| other == id)).unwrap_or(id)
    }

    /// The attribute [`TERMS`] for a sum along `axes`.
    pub fn terms(&self, axes: &[usize]) -> (Arc<str>, Arc<str>) {
        let groups = self.groups(axes).iter().map(|group| group.iter().join(" ")).join(", ");
        (TERMS.into(), format!("{groups:?}").into())
    }

    /// The ids of the devices that differ only along `axes`, each group in the order of its parts.
    pub fn groups(&self, axes: &[usize]) -> Vec<Vec<i64>> {
        let others: Dims = (0..self.axes.len()).filter(|axis| !axes.contains(axis)).collect();
        let mut groups = vec![vec![0; self.parts(axes)]; self.parts(&others)];
        for position in 0..self.size() {
            groups[self.part(&others, position)][self.part(axes, position)] = self.device_id(position) as i64;
        }
        groups
    }
}

impl TensorSharding {
    pub fn closed(mesh: &Arc<LogicalMesh>, dims: impl IntoIterator<Item = Dims>) -> Self {
        let dims = dims.into_iter().map(|axes| DimSharding { axes, open: false }).collect();
        Self { mesh: mesh.clone(), dims }
    }

    pub fn replicated(mesh: &Arc<LogicalMesh>, rank: usize) -> Self {
        Self::closed(mesh, vec![Dims::new(); rank])
    }

    pub fn axes(&self) -> impl Iterator<Item = usize> + '_ {
        self.dims.iter().flat_map(|dim| dim.axes.iter().copied())
    }

    /// The closed sharding by only those of its axes that are among `kept`.
    pub fn along(&self, kept: &[usize]) -> Self {
        let keep = |dim: &DimSharding| dim.axes.iter().copied().filter(|axis| kept.contains(axis)).collect();
        Self::closed(&self.mesh, self.dims.iter().map(keep))
    }

    /// The sharding of a value that has gained a leading axis.
    pub fn with_leading(&self, dim: DimSharding) -> Self {
        Self { mesh: self.mesh.clone(), dims: [&[dim], &self.dims[..]].concat() }
    }

    /// Checks that the sharding can describe a value of this rank.
    pub fn check(&self, rank: usize) -> Result<(), String> {
        let count = self.dims.len();
        let fits = count == rank || self.mesh.only.is_some();
        require!(fits, "the sharding has {count} dimension(s), but the value has {rank}");
        let repeated = self.axes().duplicates().next().map(|axis| &self.mesh.axes[axis].0);
        repeated.map_or(Ok(()), |name| Err(format!("the mesh axis {name:?} is used twice")))
    }

    pub fn shard_shape(&self, shape: &[usize]) -> Result<Dims, String> {
        let divide = |(axis, (&extent, dim)): (usize, (&usize, &DimSharding))| {
            let parts = self.mesh.parts(&dim.axes);
            let uneven =
                || format!("axis {axis} of {shape:?} has the extent {extent}, which {parts} does not divide");
            extent.is_multiple_of(parts).then(|| extent / parts).ok_or_else(uneven)
        };
        shape.iter().zip(&self.dims).enumerate().map(divide).collect()
    }

    /// What the device at `position` holds, when each shard has the shape `shard`.
    pub fn block(&self, shard: &[usize], position: usize) -> IndexDomain {
        let range = |(&extent, dim): (&usize, &DimSharding)| {
            let start = extent * self.mesh.part(&dim.axes, position);
            start..start + extent
        };
        shard.iter().zip(&self.dims).map(range).collect()
    }
}

impl Manual {
    /// The op along the same axes, with other operands and results.
    pub fn between(&self, inputs: Vec<TensorSharding>, outputs: Vec<TensorSharding>) -> Op {
        Op::Manual(Self { mesh: self.mesh.clone(), axes: self.axes.clone(), inputs, outputs }.into())
    }
}

impl Inst {
    /// The shardings that the instruction mentions outside its regions.
    pub fn shardings(&self) -> impl Iterator<Item = &TensorSharding> {
        let own: [&[TensorSharding]; 2] = match &self.op {
            Op::ShardingConstraint(sharding) | Op::Reshard(sharding) => [std::slice::from_ref(sharding), &[]],
            Op::Manual(manual) => [&manual.inputs, &manual.outputs],
            _ => [&[], &[]],
        };
        own.into_iter().chain(self.shardings.as_deref()).flatten()
    }
}

impl Body {
    /// Adds the meshes that the body mentions, at any depth, to those `found`.
    pub fn find_meshes(&self, found: &mut Vec<Arc<LogicalMesh>>, seen: &mut BodyCache<()>) {
        self.find_map(seen, |inst| {
            let own = if let Op::Manual(manual) = inst.op.meaning() { Some(&manual.mesh) } else { None };
            inst.shardings().map(|sharding| &sharding.mesh).chain(own).for_each(|mesh| add_mesh(found, mesh));
            None::<()>
        });
    }
}

impl Function {
    pub fn find_meshes(&self, found: &mut Vec<Arc<LogicalMesh>>, seen: &mut BodyCache<()>) {
        let declared = self.param_shardings.iter().chain(&self.result_shardings).flatten();
        declared.for_each(|sharding| add_mesh(found, &sharding.mesh));
        self.body.find_meshes(found, seen);
    }

    /// The size of the largest mesh.
    pub fn device_count(&self) -> usize {
        self.meshes().iter().map(|mesh| mesh.size()).max().unwrap_or(1)
    }

    pub fn meshes(&self) -> Vec<Arc<LogicalMesh>> {
        let mut found = Vec::new();
        self.find_meshes(&mut found, &mut BodyCache::default());
        found
    }
}

fn add_mesh(found: &mut Vec<Arc<LogicalMesh>>, mesh: &Arc<LogicalMesh>) {
    if !found.contains(mesh) {
        found.push(mesh.clone());
    }
}

impl Collective {
    /// Whether, in a program of one replica, the collective's groups list partition ids.
    pub fn lists_partitions(&self) -> bool {
        self.channel.is_some_and(|channel| channel.handle > 0)
            && (self.use_global_device_ids || !self.kind.spans_partitions())
    }

    /// A collective whose groups list partition ids.
    pub fn between_partitions(kind: CollectiveKind, groups: Vec<Vec<i64>>) -> Self {
        let channel = Some(Channel { handle: 1, kind: 1 });
        Self { use_global_device_ids: kind.spans_partitions(), kind, groups, channel, dynamic_root: false }
    }
}

impl Builder {
    /// Emits a collective between the devices along `axes`, unless there is only one.
    pub fn collective(
        &mut self,
        kind: CollectiveKind,
        mesh: &LogicalMesh,
        axes: &[usize],
        x: Value,
    ) -> Value {
        if mesh.parts(axes) == 1 {
            return x;
        }
        self.emit(Op::Collective(Collective::between_partitions(kind, mesh.groups(axes)).into()), &[x])
    }

    pub fn all_reduce(&mut self, op: BinaryOp, mesh: &LogicalMesh, axes: &[usize], x: Value) -> Value {
        if mesh.parts(axes) == 1 { x } else { self.all_reduce_in(op, mesh.groups(axes), x) }
    }

    /// Combines `x` within each of these groups of partitions.
    pub fn all_reduce_in(&mut self, op: BinaryOp, groups: Vec<Vec<i64>>, x: Value) -> Value {
        let collective = Collective::between_partitions(CollectiveKind::AllReduce, groups);
        let combiner = self.combiner(op, self.tensor(x).dtype);
        self.emit_with(Op::Collective(collective.into()), &[x], vec![combiner])[0]
    }

    /// The running device's [part](LogicalMesh::part) times `scale`, as an `i64`.
    pub fn own_part(&mut self, mesh: &LogicalMesh, axes: &[usize], scale: usize) -> Value {
        if mesh.parts(axes) == 1 {
            return self.scalar(DType::I64, 0.0);
        }
        self.own_entry((0..mesh.size()).map(|id| mesh.part(axes, mesh.position(id)) * scale))
    }

    /// Selects `x` on the first of the devices along `axes`, and `other` on the rest.
    pub fn on_first(&mut self, mesh: &LogicalMesh, axes: &[usize], x: Value, other: Value) -> Value {
        let (part, zero) = (self.own_part(mesh, axes, 1), self.scalar(DType::I64, 0.0));
        let is_first = self.compare(Direction::Eq, part, zero);
        self.select(is_first, x, other)
    }

    /// The entry of `table` that the running device's partition id picks, as an `i64`.
    pub fn own_entry(&mut self, table: impl Iterator<Item = usize>) -> Value {
        let table: Vec<i64> = table.map(|entry| entry as i64).collect();
        let table = self.constant(Tensor::from_vec(TensorType::new(DType::I64, &[table.len()]), table));
        let position = self.emit(Op::PartitionId, &[]);
        let entry = self.emit(Op::DynamicSlice { sizes: [1][..].into() }, &[table, position]);
        self.reshape(entry, &[])
    }
}
