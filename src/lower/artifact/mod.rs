//! Writes a program as a StableHLO portable artifact: ops of VHLO, in MLIR bytecode.
//!
//! Every release reads bytecode of version 0, so that is what all targets get. This file picks each op's version,
//! [`entries`] encodes attributes and types, and [`container`] lays out the file.

mod container;
mod entries;

use self::container::{Block, Node, Tables};
use super::attribute::{Attr, Named, take, to_carried};
use super::ops::Generic;
use super::read::with_parsed;
use super::symbols::{Symbols, module_attributes};
use super::vhlo::{Version, default_value, flattened, versions};
use crate::common::*;
use crate::ir::*;

const COMPOSITES: Version = Version(0, 19, 0);
/// The first release that allows ops and attributes of other dialects among VHLO's.
const MIXED_DIALECTS: Version = Version(1, 11, 0);

pub(crate) fn portable_artifact(program: &Program, target: Version) -> Result<Vec<u8>> {
    let symbols = Symbols::of(program)?;
    let mut writer = Writer { symbols: &symbols, target, tables: Tables::default(), values: 0 };
    let mut nodes = Vec::new();
    for attributes in symbols.mesh_attributes() {
        writer.needs(MIXED_DIALECTS, "a sharding")?;
        nodes.push(writer.foreign_node("sdy.mesh", attributes, &Location::Unknown));
    }
    for function in &symbols.functions {
        nodes.push(writer.function(function).map_err(|error| error.at(&function.location))?);
    }
    let mut module = writer.foreign_node("builtin.module", module_attributes(program), &Location::Unknown);
    module.regions.push(Block { arguments: Vec::new(), nodes });
    Ok(writer.tables.finish(&format!("StableHLO_v{target}"), &module, writer.values))
}

struct Writer<'a> {
    symbols: &'a Symbols,
    target: Version,
    tables: Tables,
    /// The number of values defined so far, which is also the id of the next one.
    values: usize,
}

impl Writer<'_> {
    fn needs(&self, version: Version, what: impl fmt::Display) -> Result<()> {
        require!(
            self.target >= version,
            unsupported!("{what} needs StableHLO {version}, but the target is {}", self.target)
        );
        Ok(())
    }

    fn function(&mut self, function: &Function) -> Result<Node> {
        let (body, mut attributes) = (&*function.body, self.symbols.function_attributes(function));
        let signature = Attr::Signature(body.types(&body.params), body.types(&body.results));
        attributes.push(("function_type".into(), signature));
        let mut node = self.vhlo_node("func", Named::new(), attributes, &function.location)?;
        node.regions.push(self.block(body, &[], false, &function.location)?);
        Ok(node)
    }

    /// Writes `body`, whose last parameters stand for `captures`. A foreign block belongs to an op of Shardy, so its
    /// arguments and results have MLIR's builtin types instead of VHLO's.
    fn block(
        &mut self,
        body: &Body,
        captures: &[usize],
        is_foreign: bool,
        location: &Location,
    ) -> Result<Block> {
        let arguments = &body.params[..body.params.len() - captures.len()];
        let mut block =
            Block { arguments: self.define(&body.types(arguments), is_foreign)?, nodes: Vec::new() };
        let mut own = block.arguments.iter().map(|it| it.0).collect_vec();
        if is_foreign {
            own = self.cast(&mut block, own, &body.types(arguments), false)?;
        }
        let mut ids = vec![0; body.value_count()];
        body.params.iter().zip(own.iter().chain(captures)).for_each(|(param, &id)| ids[param.index()] = id);
        for inst in &body.insts {
            let results =
                self.instruction(&mut block, body, inst, &ids).map_err(|error| error.at(&inst.location))?;
            inst.results.iter().zip(results).for_each(|(result, id)| ids[result.index()] = id);
        }
        let results = body.results.iter().map(|result| ids[result.index()]).collect();
        let end = if is_foreign {
            let operands = self.cast(&mut block, results, &body.types(&body.results), true)?;
            Node { operands, ..self.foreign_node("sdy.return", Named::new(), location) }
        } else {
            Node { operands: results, ..self.vhlo_node("return", Named::new(), Named::new(), location)? }
        };
        block.nodes.push(end);
        Ok(block)
    }

    fn instruction(
        &mut self,
        block: &mut Block,
        body: &Body,
        inst: &Inst,
        ids: &[usize],
    ) -> Result<Vec<usize>> {
        let (Generic { name, mut inherent, carried }, (operands, regions)) =
            (Generic::of(inst, self.symbols), Generic::structure(inst));
        let look_up = |values: &[Value]| values.iter().map(|value| ids[value.index()]).collect_vec();
        let (is_foreign, results) = (name.starts_with("sdy."), body.types(&inst.results));
        self.check_form(body, inst)?;
        let mut node = match name.split_once('.') {
            Some(("stablehlo", "composite")) if self.target < COMPOSITES => {
                let callee = take(&mut inherent, "decomposition").map(|symbol| ("callee".into(), symbol));
                self.vhlo_node("call", callee.into_iter().collect(), Named::new(), &inst.location)?
            }
            Some(("stablehlo" | "func", stem)) => self.vhlo_node(stem, inherent, carried, &inst.location)?,
            _ if is_foreign => self.foreign_node(name, [inherent, carried].concat(), &inst.location),
            _ => return Err(unsupported!("a portable artifact cannot hold {name} on these types")),
        };
        node.operands = look_up(&operands);
        if is_foreign {
            node.operands = self.cast(block, node.operands, &body.types(&operands), true)?;
        }
        node.results = self.define(&results, is_foreign)?;
        for region in regions {
            let captures = look_up(&region.captures);
            node.regions.push(self.block(&region.body, &captures, is_foreign, &inst.location)?);
        }
        let defined = node.results.iter().map(|result| result.0).collect();
        block.nodes.push(node);
        if is_foreign { self.cast(block, defined, &results, false) } else { Ok(defined) }
    }

    /// Fails if `inst` has a form that StableHLO allowed only after the target release, with no new version of the op.
    fn check_form(&self, body: &Body, inst: &Inst) -> Result<()> {
        let dtype = |value: Option<&Value>| body.ty(*value?).as_array().map(|ty| ty.dtype);
        let op = inst.op.meaning();
        if let Op::Collective(collective) = op
            && inst.results.len() > 1
        {
            self.needs(Version(1, 5, 0), format_args!("{} of several arrays", collective.kind.name()))?;
        }
        let is_windowed = matches!(op, Op::ReduceWindow(_) | Op::SelectAndScatter(_));
        let reduces = is_windowed || matches!(op, Op::Reduce { .. } | Op::Scatter { .. } | Op::Collective(_));
        let combines = reduces && !inst.regions.is_empty();
        if combines && dtype(inst.operands.first()) != dtype(inst.results.first()) {
            self.needs(Version(0, 17, 0), format_args!("{} into a wider type", op.name()))?;
        }
        Ok(())
    }

    fn vhlo_node(
        &mut self,
        stem: &str,
        inherent: Named,
        carried: Named,
        location: &Location,
    ) -> Result<Node> {
        let all = versions(stem);
        let first = all.first().ok_or_else(|| unsupported!("VHLO has no op {stem:?}"))?;
        self.needs(first.since, format_args!("stablehlo.{stem}"))?;
        let number = all.iter().filter(|version| version.since <= self.target).count();
        let attributes = with_parsed(&to_carried(&carried), |carried| {
            let (mut attributes, own) =
                (flattened(stem, [inherent, carried].concat()), &all[number - 1].attributes);
            for &name in all.iter().flat_map(|version| &version.attributes).unique() {
                let given = attributes.iter().any(|entry| entry.0 == name);
                let newer = all[number..].iter().find(|version| version.attributes.contains(&name));
                match (given, own.contains(&name), newer) {
                    (false, true, _) => {
                        attributes.extend(default_value(stem, name, &attributes).map(|it| (name.into(), it)))
                    }
                    (true, false, Some(newer)) => {
                        self.needs(newer.since, format_args!("the `{name}` of stablehlo.{stem}"))?
                    }
                    _ => {}
                }
            }
            if attributes.iter().any(|(name, value)| name == "backend_config" && !value.is_string()) {
                self.needs(Version(1, 3, 0), "a `backend_config` that is a dictionary")?;
            }
            // Sharding rules mean nothing without a mesh, and would only make the reader need Shardy's dialect.
            attributes.retain(|(name, _)| name != "sdy.sharding_rule" || !self.symbols.meshes.is_empty());
            let entries = attributes.iter().map(|(name, value)| Ok((&**name, self.field(name, value)?)));
            let entries = entries.collect::<Result<_>>()?;
            Ok(self.tables.dictionary(entries))
        })?;
        Ok(self.tables.node(&format!("vhlo.{stem}_v{number}"), attributes, location))
    }

    /// Makes an op of another dialect, whose attributes are written as text.
    fn foreign_node(&mut self, name: &str, attributes: Named, location: &Location) -> Node {
        let entries =
            attributes.iter().map(|(name, value)| (&**name, self.tables.text_attribute(value))).collect();
        let attributes = self.tables.dictionary(entries);
        self.tables.node(name, attributes, location)
    }

    /// Defines a value of each type, and returns each id with the index of its type.
    fn define(&mut self, types: &[Type], is_foreign: bool) -> Result<Vec<(usize, usize)>> {
        let ids = self.values..;
        self.values += types.len();
        ids.zip(types)
            .map(|(id, ty)| Ok((id, if is_foreign { self.tables.text_type(ty) } else { self.ty(ty)? })))
            .collect()
    }

    /// Casts the values to MLIR's builtin types if `to_foreign` is set, and to VHLO's otherwise.
    fn cast(
        &mut self,
        block: &mut Block,
        values: Vec<usize>,
        types: &[Type],
        to_foreign: bool,
    ) -> Result<Vec<usize>> {
        let results = self.define(types, to_foreign)?;
        for (value, &result) in values.into_iter().zip(&results) {
            let cast =
                self.foreign_node("builtin.unrealized_conversion_cast", Named::new(), &Location::Unknown);
            block.nodes.push(Node { operands: vec![value], results: vec![result], ..cast });
        }
        Ok(results.into_iter().map(|result| result.0).collect())
    }
}
