//! Shardy's ops and attributes. The attributes stay text until the module's meshes are known.

use super::attributes::one_line;
use super::mesh_groups::MESH_GROUPS;
use super::shardings::{SubAxis, WrittenSharding, with_reduced_boundary};
use super::{Operation, Parser, Source};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;
use crate::lower::ops::{Fault, Fields, TypeList};
use crate::lower::shardy::{ONE, PER_VALUE, SHARDING};

/// Shardy's collectives, each with the attribute that lists its axes. None of them changes the global value, so each is
/// read as a reshard, and the partitioner derives the axes again.
const COLLECTIVES: [(&str, &str); 8] = [
    ("sdy.all_gather", "gathering_axes"),
    ("sdy.all_reduce", "reduction_axes"),
    ("sdy.all_slice", "slicing_axes"),
    ("sdy.all_to_all", "params"),
    ("sdy.collective_permute", ""),
    ("sdy.reduce_scatter", "reduce_scatter_axes"),
    ("sdy.replicated_to_unreduced", "axes"),
    ("sdy.sharded_to_unreduced", "axes"),
];

/// The module's meshes, by name.
pub(super) struct Meshes {
    declared: FxHashMap<Arc<str>, Arc<LogicalMesh>>,
    /// The meshes that the module was built from. They have devices and explicit axes, which MLIR does not record.
    originals: Vec<(String, Arc<LogicalMesh>)>,
}

impl<'a> Parser<'a> {
    /// Reads the rest of a Shardy op in the pretty form, after its name.
    pub fn shardy(&mut self, op: &mut Operation<'a>) -> Result<()> {
        match &*op.name {
            "sdy.mesh" => {
                op.set("sym_name", Attr::String(self.symbol()?));
                self.expect("=")?;
                op.set("mesh", self.bracketed("#sdy.mesh", "")?);
                self.optional_dictionary().map(drop)
            }
            "sdy.sharding_constraint" | "sdy.reshard" => {
                op.operands.push(self.value()?);
                op.set("sharding", self.bracketed(ONE, "")?);
                self.attributes_and_types(op, TypeList::Same)
            }
            "sdy.sharding_group" => self.hint(op, "group_id", TypeList::Operands),
            "sdy.propagation_barrier" => self.hint(op, "allowed_direction", TypeList::Same),
            "sdy.data_flow_edge" | "sdy.func_data_flow_edge" => self.hint(op, "sharding", TypeList::Same),
            "sdy.manual_computation" | "sdy.named_computation" => self.computation(op),
            name if COLLECTIVES.iter().any(|collective| collective.0 == name) => {
                self.is_sum()?;
                if matches!(self.peek(), b'[' | b'{') {
                    self.skip_brackets()?;
                }
                op.operands.push(self.value()?);
                self.label("out_sharding")?;
                op.set("out_sharding", self.bracketed(ONE, "")?);
                self.attributes_and_types(op, TypeList::Same)
            }
            name => Err(self.unknown_op(op.offset, name)),
        }
    }

    /// Reads `%x label=value : type` and discards the label's value, which is only a hint.
    fn hint(&mut self, op: &mut Operation<'a>, label: &str, types: TypeList) -> Result<()> {
        op.operands.push(self.value()?);
        if self.eat_word(label) {
            self.expect("=")?;
            match self.peek() {
                b'<' => self.skip_brackets()?,
                b'0'..=b'9' => self.number()?,
                _ => self.word("a value")?,
            };
        }
        self.attributes_and_types(op, types)
    }

    fn computation(&mut self, op: &mut Operation<'a>) -> Result<()> {
        let is_manual = op.name == "sdy.manual_computation";
        if !is_manual {
            self.skip_brackets()?;
        }
        op.operands = self.list("()", Self::value)?.into();
        for name in ["in_shardings", "out_shardings"] {
            if is_manual || self.peek_word() == name {
                self.label(name)?;
                op.set(name, self.bracketed(&format!("{PER_VALUE}<"), ">")?);
            }
        }
        if is_manual {
            self.label("manual_axes")?;
            op.set("manual_axes", self.bracketed("#sdy<manual_axes", ">")?);
        }
        let arguments = self.list("()", Self::argument)?;
        op.regions.push(self.region(arguments)?);
        self.attributes_and_types(op, TypeList::Functional)
    }

    fn bracketed(&mut self, before: &str, after: &str) -> Result<Attr<'a>> {
        Ok(Attr::Text(format!("{before}{}{after}", one_line(self.skip_brackets()?)).into()))
    }

    fn mesh(&mut self) -> Result<Arc<LogicalMesh>> {
        self.expect("<")?;
        let axes: Vec<(Arc<str>, usize)> = self.list("[]", |parser| {
            let name = parser.string()?.into();
            parser.expect("=")?;
            Ok((name, parser.integer()?))
        })?;
        let mut ids = Vec::<usize>::new();
        if self.eat(",") {
            self.label("device_ids")?;
            ids = self.list("[]", Self::integer)?;
        }
        self.expect(">")?;
        self.checked_grid(axes, ids)
    }

    pub fn checked_grid(&self, axes: Vec<(Arc<str>, usize)>, ids: Vec<usize>) -> Result<Arc<LogicalMesh>> {
        let size = axes.iter().fold(1usize, |size, axis| size.saturating_mul(axis.1));
        let only = ids.first().copied().filter(|_| axes.is_empty());
        let mesh = LogicalMesh { only, axes, ..LogicalMesh::default() };
        if !(1..=MOST_DEVICES).contains(&size) {
            Err(self.unsupported(0, &format!("a mesh has 1 to {MOST_DEVICES} devices, not {size}")))
        } else if mesh.axes.iter().enumerate().any(|(axis, (name, _))| mesh.axis(name) != Some(axis)) {
            Err(self.error(0, "the mesh repeats the name of an axis"))
        } else if only.is_some() || ids.is_empty() || ids.iter().copied().eq(0..size) {
            Ok(mesh.into())
        } else if ids.len() == size && (0..size).all(|id| ids.contains(&id)) {
            Ok(LogicalMesh { device_ids: Some(ids.into()), ..mesh }.into())
        } else {
            Err(self.error(0, &format!("the mesh's device_ids must list each id below {size} once")))
        }
    }

    /// `@mesh`.
    pub fn named_mesh(&mut self, meshes: &Meshes) -> Result<Arc<LogicalMesh>> {
        let (start, name) = (self.offset, self.symbol()?);
        meshes
            .declared
            .get(&*name)
            .cloned()
            .ok_or_else(|| self.error(start, &format!("there is no mesh {name:?}")))
    }

    /// `"x"`.
    pub fn grid_axis(&mut self, mesh: &LogicalMesh) -> Result<usize> {
        let (start, name) = (self.offset, self.string()?);
        mesh.axis(&name).ok_or_else(|| self.error(start, &format!("the mesh has no axis {name:?}")))
    }

    /// Returns all of `axis`, or if `is_part`, reads a sub-axis. `(2)4` has size 4, after more major parts of size 2.
    pub fn sub_axis(&mut self, mesh: &LogicalMesh, axis: usize, is_part: bool) -> Result<SubAxis> {
        let (whole, mut major) = (mesh.axes[axis].1, 1usize);
        let mut size = whole;
        if is_part {
            self.expect("(")?;
            major = self.integer()?;
            self.expect(")")?;
            size = self.integer()?;
        }
        match major.checked_mul(size).filter(|&parts| parts > 0 && whole.is_multiple_of(parts)) {
            Some(parts) => Ok(SubAxis { axis, size, stride: mesh.stride(axis) * (whole / parts) }),
            None => Err(self.error(0, &format!("an axis of {whole} devices has no part ({major}){size}"))),
        }
    }

    /// `{"x", "y":(1)2, ?}p1`, and whether it is open. Priorities only order propagation, and are dropped.
    fn grid_axes(&mut self, mesh: &LogicalMesh) -> Result<(Vec<SubAxis>, bool)> {
        let entries = self.list("{}", |parser| {
            if parser.eat("?") {
                return Ok(None);
            }
            let (axis, is_part) = (parser.grid_axis(mesh)?, parser.eat(":"));
            let part = parser.sub_axis(mesh, axis, is_part)?;
            require!(!is_part || part.size > 1, parser.error(0, "a part of an axis has at least 2 devices"));
            Ok(Some(part))
        })?;
        if self.peek() == b'p' {
            self.word("a priority")?;
        }
        Ok((entries.iter().flatten().copied().collect(), entries.iter().any(Option::is_none)))
    }

    /// Reads the name of a reduction, which may be left out for a sum, and returns whether it is a sum.
    fn is_sum(&mut self) -> Result<bool> {
        Ok(!self.peek().is_ascii_alphabetic() || self.word("a reduction")? == "sum")
    }

    fn split(&mut self, meshes: &Meshes) -> Result<WrittenSharding> {
        self.expect("<")?;
        let mesh = if self.eat_word("mesh") { self.mesh()? } else { self.named_mesh(meshes)? };
        self.expect(",")?;
        let dims = self.list("[]", |parser| parser.grid_axes(&mesh))?;
        let mut sharding = WrittenSharding { mesh, dims, unreduced: Vec::new(), is_sum: true };
        while self.eat(",") {
            if self.peek_word() == "unreduced" {
                self.label("unreduced")?;
                (sharding.is_sum, sharding.unreduced) = (self.is_sum()?, self.grid_axes(&sharding.mesh)?.0);
            } else {
                // Explicitly replicated axes only steer propagation, so they are dropped like priorities.
                self.label("replicated")?;
                self.grid_axes(&sharding.mesh)?;
            }
        }
        self.expect(">").map(|()| sharding)
    }
}

/// Reads the text of an attribute that starts with `prefix`.
fn parse<T>(attr: &Attr, prefix: &str, read: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T, String> {
    let text = attr.to_string();
    let source = Source::of(&text);
    let mut parser = source.parser();
    let parsed = parser.expect(prefix).and_then(|()| read(&mut parser));
    parsed.map_err(|error| error.message().lines().next().unwrap_or_default().into())
}

impl Meshes {
    pub fn restoring(originals: &[(String, Arc<LogicalMesh>)]) -> Self {
        Self { declared: FxHashMap::default(), originals: originals.into() }
    }

    pub fn declare(&mut self, mut fields: Fields) -> Result<(), String> {
        let name: Arc<str> = fields.required("sym_name")?;
        let mesh = parse(&fields.required("mesh")?, "#sdy.mesh", |parser| parser.mesh())?;
        let is_unchanged =
            |it: &LogicalMesh| LogicalMesh { binding: None, explicit: Dims::new(), ..it.clone() } == *mesh;
        let original = self.originals.iter().find(|it| *it.0 == *name && is_unchanged(&it.1));
        let mesh = original.map_or(mesh, |it| it.1.clone());
        require!(self.declared.insert(name.clone(), mesh).is_none(), "the mesh {name:?} is defined twice");
        Ok(())
    }

    fn one(&self, attr: &Attr) -> Result<TensorSharding, String> {
        parse(attr, ONE, |parser| parser.split(self))?.refined()
    }

    fn per_value(&self, attr: &Attr) -> Result<Vec<WrittenSharding>, String> {
        parse(attr, &format!("{PER_VALUE}<"), |parser| parser.list("[]", |parser| parser.split(self)))
    }

    /// Takes the sharding of a function's parameter or result, and leaves a note of its unreduced axes.
    pub fn of_value(&self, fields: &mut Fields, ty: &Type) -> Result<Option<TensorSharding>, String> {
        let Some(attr) = fields.optional(SHARDING)? else { return Ok(None) };
        let written = parse(&attr, ONE, |parser| parser.split(self))?;
        let sharding = written.refined()?;
        if !written.unreduced.is_empty() {
            let note =
                written.unreduced_axes(&sharding.mesh).map_or("other".into(), |axes| axes.iter().join(" "));
            fields.0.push((UNREDUCED.into(), Attr::String(note.into())));
        }
        sharding.check(ty.rank()).map(|()| Some(sharding))
    }

    /// Takes the shardings of an op's results.
    pub fn of_results(
        &self,
        fields: &mut Fields,
        types: &[Type],
    ) -> Result<Option<Arc<[TensorSharding]>>, String> {
        let Some(attr) = fields.optional(SHARDING)? else { return Ok(None) };
        let shardings: Vec<_> = self.per_value(&attr)?.iter().map(WrittenSharding::refined).try_collect()?;
        if shardings.len() != types.len() && !(types.is_empty() && shardings.len() == 1) {
            return Err(format!("has {} result(s), but {} sharding(s)", types.len(), shardings.len()));
        }
        shardings.iter().zip(types).try_for_each(|(sharding, ty)| sharding.check(ty.rank()))?;
        Ok(Some(shardings.into()))
    }

    /// Replaces replica groups that are given by a mesh's axes with the ids that they stand for.
    pub fn list_groups(&self, fields: &mut Fields) -> Result<(), String> {
        for (_, value) in fields.0.iter_mut().filter(|(name, _)| name == "replica_groups") {
            if matches!(value, Attr::Text(text) if text.starts_with(MESH_GROUPS)) {
                let groups = parse(value, MESH_GROUPS, |parser| parser.mesh_groups(self))?;
                *value = Attr::matrix(&groups, groups[0].len());
            }
        }
        Ok(())
    }

    /// Decodes the op if it is one of Shardy's.
    pub fn decode(
        &self,
        name: &str,
        fields: &mut Fields,
        regions: &mut [Region],
    ) -> Result<Option<Op>, Fault> {
        Ok(Some(match name {
            "sdy.sharding_constraint" => Op::ShardingConstraint(self.one(&fields.required("sharding")?)?),
            "sdy.reshard" => Op::Reshard(self.one(&fields.required("sharding")?)?),
            "sdy.manual_computation" => {
                let inputs = self.per_value(&fields.required("in_shardings")?)?;
                let outputs = self.per_value(&fields.required("out_shardings")?)?;
                let named = inputs.iter().chain(&outputs).map(|sharding| &sharding.mesh).next();
                let mesh = named
                    .or(self.declared.values().max_by_key(|mesh| &mesh.axes))
                    .cloned()
                    .unwrap_or_default();
                let written = fields.required("manual_axes")?;
                let axes: Dims =
                    parse(&written, "#sdy<manual_axes", |it| it.list("{}", |it| it.grid_axis(&mesh)))?.into();
                TensorSharding::closed(&mesh, [axes.clone()]).check(1)?;
                let whole =
                    |all: &[WrittenSharding]| all.iter().map(WrittenSharding::by_whole_axes).collect();
                let manual = Manual { mesh, axes, inputs: whole(&inputs), outputs: whole(&outputs) };
                for region in regions {
                    region.body = with_reduced_boundary(&region.body, &manual, [&inputs, &outputs])?;
                }
                Op::Manual(manual.into())
            }
            _ if let Some((_, axes)) = COLLECTIVES.iter().find(|collective| collective.0 == name) => {
                fields.0.retain(|(name, _)| name != axes && name != "reduction_op");
                Op::Reshard(self.one(&fields.required("out_sharding")?)?)
            }
            _ => return Ok(None),
        }))
    }
}
