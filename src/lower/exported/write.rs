//! Writes a program with an [`Interface`] as bytes that `jax.export.deserialize` reads.

use std::hash::Hash;

use flatbuffers::{FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset};

use super::{CALLING_CONVENTION, FORMAT, elements, field};
use crate::common::*;
use crate::ir::*;
use crate::lower::artifact::portable_artifact;
use crate::lower::vhlo::Version;
use tracelo_runtime::file::Skeleton;

/// JAX's number for a mesh axis along which the compiler may move data as it likes.
const AUTO_AXIS: u8 = 1;
/// Offsets in a flatbuffer have 31 bits.
const MOST_BYTES: usize = (1 << 31) - (16 << 20);

type Offset = WIPOffset<UnionWIPOffset>;
/// A position in a table, and what is there.
type Field = (u16, Offset);

pub(crate) fn write_exported(program: &Program, target: Version) -> Result<Vec<u8>> {
    let mut writer = Writer(FlatBufferBuilder::new());
    let root = writer.exported(program, target)?;
    writer.0.finish_minimal(root);
    Ok(writer.0.finished_data().into())
}

struct Writer(FlatBufferBuilder<'static>);

/// Returns the offset, in a vtable, of the entry for the field at `position`.
fn slot(position: u16) -> u16 {
    4 + 2 * position
}

/// Returns the distinct items, and the index of each among those.
fn numbered<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> (Vec<T>, FxHashMap<T, u32>) {
    let unique = items.unique().collect_vec();
    let indices = unique.iter().copied().zip(0..).collect();
    (unique, indices)
}

/// A sharding as JAX names it. Its mesh has no devices.
#[derive(PartialEq, Eq, Hash)]
struct NamedSharding<'a> {
    mesh: &'a [(Arc<str>, usize)],
    dims: Vec<&'a Dims>,
    memory_kind: Option<&'a str>,
}

impl<'a> NamedSharding<'a> {
    /// A sharding that JAX cannot name, since it is open or chooses its devices, is left to the module, which states
    /// them all.
    fn of_params(main: &'a Function, avals: &[Aval]) -> Vec<Option<Self>> {
        let named = |(position, aval): (usize, &Aval)| {
            let TensorSharding { mesh, dims } = main.param_shardings[position].as_ref()?;
            let is_nameable =
                !mesh.axes.is_empty() && mesh.device_ids.is_none() && dims.iter().all(|dim| !dim.open);
            let kind = main.param_attributes[position].iter().find(|(name, _)| &**name == "mhlo.memory_kind");
            // To JAX, the words of a random key are no axis.
            let dims = dims.iter().take(aval.extents.len()).map(|dim| &dim.axes).collect();
            is_nameable.then(|| Self {
                mesh: &mesh.axes,
                dims,
                memory_kind: kind.map(|it| it.1.trim_matches('"')),
            })
        };
        avals.iter().enumerate().map(named).collect()
    }
}

impl Writer {
    fn exported(&mut self, program: &Program, target: Version) -> Result<Offset> {
        let interface =
            program.interface.as_ref().expect("a program is given its interface before it is exported");
        let vjp = interface.vjp.as_ref().map(|vjp| self.exported(vjp, target)).transpose()?;
        let (module, main) = (portable_artifact(program, target)?, program.function("main")?);
        require!(
            self.0.unfinished_data().len() + module.len() < MOST_BYTES,
            unsupported!("JAX's format holds at most 2 GiB")
        );
        let kept = u16::try_from(interface.inputs.len())
            .map_err(|_| unsupported!("JAX's format holds at most 65,535 arguments"))?;
        let mut fields = vec![
            (field::MODULE, self.vector(&module)),
            (field::KEPT_ARGUMENTS, self.vector(&(0..kept).collect_vec())),
            (field::NAME, self.string(&interface.name)),
            (field::PLATFORMS, self.list(&["cpu"], |writer, name| writer.string(name))),
            // The module runs anywhere, and a table of zeros turns off the check of the platform.
            (field::DISABLED_CHECKS, self.list(&[()], |writer, ()| writer.table(&[], &[]))),
            (field::TREES[0], self.tree(&Skeleton::Tuple(interface.arguments.to_vec()))),
            (field::TREES[1], self.tree(&interface.results)),
        ];
        fields.extend(vjp.map(|vjp| (field::VJP, vjp)));
        fields.extend(self.avals([&interface.inputs, &interface.outputs])?);
        fields.extend(self.shardings(main, interface));
        let start = self.0.start_table();
        fields.into_iter().for_each(|(position, offset)| self.0.push_slot_always(slot(position), offset));
        self.0.push_slot_always(slot(field::VERSION), FORMAT);
        self.0.push_slot_always(slot(field::CALLING_CONVENTION), CALLING_CONVENTION);
        self.0.push_slot_always(slot(field::DEVICES), main.device_count() as u32);
        self.0.push_slot_always(slot(field::USES_GLOBAL_CONSTANTS), main.body.is_open());
        Ok(self.0.end_table(start).as_union_value())
    }

    /// Writes each type once, and the fields that say which one each input and output has.
    fn avals(&mut self, sides: [&Vec<Aval>; 2]) -> Result<Vec<Field>> {
        let (unique, indices) = numbered(sides.into_iter().flatten());
        let tables: Vec<_> = unique.into_iter().map(|aval| self.aval(aval)).try_collect()?;
        let mut fields = vec![(field::UNIQUE_AVALS, self.vector(&tables))];
        for (side, avals) in sides.into_iter().enumerate() {
            let indices = avals.iter().map(|aval| indices[aval]).collect_vec();
            fields.push((field::AVAL_INDICES[side], self.vector(&indices)));
            // Releases of JAX from before the indices read this list, so JAX still writes it too.
            fields.push((field::AVALS[side], self.list(&indices, |_, &index| tables[index as usize])));
        }
        Ok(fields)
    }

    fn aval(&mut self, aval: &Aval) -> Result<Offset> {
        let code = elements().iter().position(|&known| known == aval.element);
        let code = code.ok_or_else(|| unsupported!("JAX's format has no {}", aval.element))?;
        let extents = self.list(&aval.extents, |writer, extent| writer.string(extent));
        Ok(self.table(&[(1, extents)], &[(2, code as u8), (3, aval.memory_space), (4, aval.is_weak.into())]))
    }

    /// Like [`Self::avals`], for the shardings and their meshes. Index 0 leaves a sharding unspecified.
    fn shardings(&mut self, main: &Function, interface: &Interface) -> Vec<Field> {
        // JAX would put a result's mesh into its type, and then refuse to mix it with the arrays of the caller's mesh.
        let results = interface.outputs.iter().map(|_| None).collect_vec();
        let sides = [NamedSharding::of_params(main, &interface.inputs), results];
        let (unique, indices) = numbered(sides.iter().flatten().flatten());
        let (meshes, mesh_indices) = numbered(unique.iter().map(|sharding| sharding.mesh));
        let meshes = meshes.into_iter().map(|mesh| self.mesh(mesh)).collect_vec();
        let table = |it: &&NamedSharding| self.named_sharding(it, &meshes, mesh_indices[it.mesh]);
        let tables = unique.iter().map(table).collect_vec();
        let mut fields = vec![
            (field::UNIQUE_MESHES, self.vector(&meshes)),
            (field::UNIQUE_SHARDINGS, self.vector(&tables)),
        ];
        for (side, shardings) in sides.iter().enumerate() {
            let indices =
                shardings.iter().map(|it| it.as_ref().map_or(0, |it| indices[it] + 1)).collect_vec();
            fields.push((field::SHARDING_INDICES[side], self.vector(&indices)));
            let wrapped = self.list(&indices, |writer, index| {
                writer.table(index.checked_sub(1).map(|index| (2, tables[index as usize])).as_slice(), &[])
            });
            fields.push((field::SHARDINGS[side], wrapped));
        }
        fields
    }

    fn mesh(&mut self, axes: &[(Arc<str>, usize)]) -> Offset {
        let sizes = self.vector(&axes.iter().map(|axis| axis.1 as u32).collect_vec());
        let names = self.list(axes, |writer, axis| writer.string(&axis.0));
        let kinds = self.vector(&vec![AUTO_AXIS; axes.len()]);
        self.table(&[(0, sizes), (1, names), (2, kinds)], &[])
    }

    fn named_sharding(&mut self, sharding: &NamedSharding, meshes: &[Offset], mesh: u32) -> Offset {
        let partitions = self.list(&sharding.dims, |writer, axes| {
            let names = writer.list(axes, |writer, &axis| writer.string(&sharding.mesh[axis].0));
            writer.table(&[(0, names)], &[])
        });
        let mut fields = vec![(0, meshes[mesh as usize]), (1, self.table(&[(0, partitions)], &[]))];
        fields.extend(sharding.memory_kind.map(|kind| (2, self.string(kind))));
        let start = self.0.start_table();
        fields.into_iter().for_each(|(position, offset)| self.0.push_slot_always(slot(position), offset));
        self.0.push_slot_always(slot(3), mesh);
        self.0.end_table(start).as_union_value()
    }

    fn tree(&mut self, tree: &Skeleton) -> Offset {
        let (kind, children, names) = match tree {
            Skeleton::Leaf => (0, Vec::new(), Vec::new()),
            Skeleton::None => (1, Vec::new(), Vec::new()),
            Skeleton::Tuple(parts) => (2, parts.iter().collect(), Vec::new()),
            Skeleton::List(parts) => (3, parts.iter().collect(), Vec::new()),
            Skeleton::Dict(entries) => {
                (4, entries.iter().map(|it| &it.1).collect(), entries.iter().map(|it| &it.0).collect())
            }
        };
        let mut fields = vec![(1, self.list(&children, |writer, child| writer.tree(child)))];
        // JAX takes a plain dictionary's leaves in the order of its keys.
        if names.is_sorted() {
            fields.push((2, self.list(&names, |writer, name| writer.string(name))));
            return self.table(&fields, &[(0, kind)]);
        }
        let keys = self.vector(serde_json::json!(names).to_string().as_bytes());
        fields.extend([(3, self.string("collections.OrderedDict")), (4, keys)]);
        self.table(&fields, &[(0, 5)])
    }

    fn string(&mut self, text: &str) -> Offset {
        self.0.create_string(text).as_union_value()
    }

    fn vector<T: Push<Output: 'static>>(&mut self, elements: &[T]) -> Offset {
        self.0.create_vector(elements).as_union_value()
    }

    fn list<T>(&mut self, items: &[T], item: impl Fn(&mut Self, &T) -> Offset) -> Offset {
        let offsets = items.iter().map(|it| item(self, it)).collect_vec();
        self.vector(&offsets)
    }

    fn table(&mut self, offsets: &[Field], bytes: &[(u16, u8)]) -> Offset {
        let start = self.0.start_table();
        offsets.iter().for_each(|&(position, offset)| self.0.push_slot_always(slot(position), offset));
        bytes.iter().for_each(|&(position, byte)| self.0.push_slot_always(slot(position), byte));
        self.0.end_table(start).as_union_value()
    }
}
