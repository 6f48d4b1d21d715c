//! Writes a program with an [`Interface`] as bytes that `jax.export.deserialize` reads.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::{elements, field};
use crate::common::*;
use crate::ir::*;
use crate::lower::artifact::portable_artifact;
use crate::lower::vhlo::Version;

/// This and the calling convention are the oldest versions that suffice, so that most releases of JAX read the file.
const FORMAT: u16 = 3;
const CALLING_CONVENTION: u16 = 9;
/// Offsets in a flatbuffer have 31 bits.
const MOST_BYTES: usize = (1 << 31) - (16 << 20);

type Offset = WIPOffset<UnionWIPOffset>;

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
            (field::MODULE, self.0.create_vector(&module).as_union_value()),
            (field::KEPT_ARGUMENTS, self.0.create_vector(&(0..kept).collect_vec()).as_union_value()),
            (field::NAME, self.string(&interface.name)),
            (field::PLATFORMS, self.list(&["cpu"], |writer, name| writer.string(name))),
            // The module runs anywhere, and a table of zeros turns off the check of the platform.
            (field::DISABLED_CHECKS, self.list(&[()], |writer, ()| writer.table(&[], &[]))),
            (field::TREES[0], self.tree(&Skeleton::Tuple(interface.arguments.to_vec()))),
            (field::TREES[1], self.tree(&interface.results)),
        ];
        fields.extend(vjp.map(|vjp| (field::VJP, vjp)));
        for (side, avals) in [&interface.inputs, &interface.outputs].into_iter().enumerate() {
            let code = |aval: &Aval| elements().iter().position(|&known| known == aval.element);
            let lacking = |aval: &Aval| unsupported!("JAX's format has no {:?}", aval.element);
            let coded = avals.iter().map(|it| Ok((it, code(it).ok_or_else(|| lacking(it))? as u8)));
            let coded: Vec<_> = coded.collect::<Result<_>>()?;
            fields.push((field::AVALS[side], self.list(&coded, |writer, &(it, code)| writer.aval(it, code))));
            fields.push((field::SHARDINGS[side], self.list(avals, |writer, _| writer.table(&[], &[]))));
        }
        let start = self.0.start_table();
        fields.into_iter().for_each(|(position, offset)| self.0.push_slot_always(slot(position), offset));
        self.0.push_slot_always(slot(field::VERSION), FORMAT);
        self.0.push_slot_always(slot(field::CALLING_CONVENTION), CALLING_CONVENTION);
        self.0.push_slot_always(slot(field::DEVICES_SHORT), main.device_count() as u16);
        self.0.push_slot_always(slot(field::DEVICES), main.device_count() as u32);
        self.0.push_slot_always(slot(field::USES_GLOBAL_CONSTANTS), main.body.is_open());
        Ok(self.0.end_table(start).as_union_value())
    }

    fn aval(&mut self, aval: &Aval, code: u8) -> Offset {
        let extents = self.list(&aval.extents, |writer, extent| writer.string(extent));
        self.table(&[(1, extents)], &[(2, code)])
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
        let keys = self.0.create_vector(serde_json::json!(names).to_string().as_bytes()).as_union_value();
        fields.extend([(3, self.string("collections.OrderedDict")), (4, keys)]);
        self.table(&fields, &[(0, 5)])
    }

    fn string(&mut self, text: &str) -> Offset {
        self.0.create_string(text).as_union_value()
    }

    fn list<T>(&mut self, items: &[T], item: impl Fn(&mut Self, &T) -> Offset) -> Offset {
        let offsets = items.iter().map(|it| item(self, it)).collect_vec();
        self.0.create_vector(&offsets).as_union_value()
    }

    fn table(&mut self, offsets: &[(u16, Offset)], bytes: &[(u16, u8)]) -> Offset {
        let start = self.0.start_table();
        offsets.iter().for_each(|&(position, offset)| self.0.push_slot_always(slot(position), offset));
        bytes.iter().for_each(|&(position, byte)| self.0.push_slot_always(slot(position), byte));
        self.0.end_table(start).as_union_value()
    }
}
