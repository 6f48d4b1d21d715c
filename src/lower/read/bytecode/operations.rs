//! Ops, regions and the numbering of values.

use super::Decoder;
use super::legalize::legalize;
use crate::common::*;
use crate::ir::*;
use crate::lower::input::Cursor;
use crate::lower::read::{Block, Name, Operation, Use};

/// The parts that an op may have, by their bits in its mask.
pub(in crate::lower) mod part {
    pub const ATTRIBUTES: u8 = 1;
    pub const RESULTS: u8 = 2;
    pub const OPERANDS: u8 = 4;
    pub const SUCCESSORS: u8 = 8;
    pub const REGIONS: u8 = 16;
    pub const USE_ORDERS: u8 = 32;
    pub const PROPERTIES: u8 = 64;
}

/// The values in scope, by number. A region reserves numbers for all its own values before any region inside it does.
#[derive(Default)]
pub(super) struct Scope<'a> {
    values: Vec<Option<(Use<'a>, Type)>>,
    next: usize,
}

impl<'a> Decoder<'a> {
    fn region(&mut self, bytes: &mut Cursor<'a>, scope: &mut Scope<'a>) -> Result<Block<'a>> {
        match bytes.number()? {
            0 => return Ok(Block::default()),
            1 => {}
            _ => return Err(unsupported!("{}: a region of StableHLO has only one block", self.name)),
        }
        let (count, first) = (bytes.count()?, scope.values.len());
        self.charge(count)?;
        scope.values.resize(first + count, None);
        let outer = std::mem::replace(&mut scope.next, first);
        let block = self.block(bytes, scope)?;
        scope.values.truncate(first);
        scope.next = outer;
        Ok(block)
    }

    pub(super) fn block(&mut self, bytes: &mut Cursor<'a>, scope: &mut Scope<'a>) -> Result<Block<'a>> {
        let (mut block, (count, has_arguments), version) =
            (Block::default(), bytes.flagged()?, self.container.version);
        for _ in 0..if has_arguments { bytes.count()? } else { 0 } {
            let (index, has_location) = if version >= 4 { bytes.flagged()? } else { (bytes.index()?, true) };
            let argument = (self.fresh_name(), self.value_type_at(bytes, index)?);
            define(scope, bytes, argument.clone())?;
            block.arguments.push(argument);
            if has_location {
                bytes.number()?;
            }
        }
        if has_arguments && version >= 3 && bytes.byte()? != 0 {
            skip_use_orders(bytes, block.arguments.len())?;
        }
        for _ in 0..count {
            block.operations.extend(self.nested(|decoder| decoder.operation(bytes, scope))?);
        }
        Ok(block)
    }

    /// Decodes one op. A cast between a VHLO type and its builtin counterpart yields `None`, since the IR has one type
    /// for both.
    fn operation(&mut self, bytes: &mut Cursor<'a>, scope: &mut Scope<'a>) -> Result<Option<Operation<'a>>> {
        let (index, mask) = (bytes.index()?, bytes.byte()?);
        let (name, was_known) = bytes.entry(&self.container.op_names, index, "op")?;
        let (location, has) = (self.location(bytes)?, |part: u8| mask & part != 0);
        let mut op = Operation { offset: self.locations.len(), name: name.into(), ..Operation::default() };
        self.locations.push(location);
        if has(part::ATTRIBUTES) {
            op.attributes = self.op_attributes(bytes)?;
        }
        if has(part::PROPERTIES) {
            let own = if *was_known { self.properties(name, bytes) } else { self.op_attributes(bytes) };
            op.attributes.extend(own?);
        }
        if has(part::RESULTS) {
            op.result_types = self.list(bytes, Self::value_type)?.into();
        }
        for _ in 0..if has(part::OPERANDS) { bytes.count()? } else { 0 } {
            let defined = scope.values.get(bytes.index()?).cloned().flatten();
            let (used, ty) = defined.ok_or_else(|| bytes.corrupt("an operand is not defined"))?;
            op.operands.push(Use { offset: op.offset, ..used });
            op.operand_types.push(ty);
        }
        require!(!has(part::SUCCESSORS), unsupported!("{}: an op of StableHLO never branches", self.name));
        if has(part::USE_ORDERS) {
            skip_use_orders(bytes, op.result_types.len())?;
        }
        let is_cast = name == "builtin.unrealized_conversion_cast" && !has(part::REGIONS);
        if is_cast && op.operand_types == op.result_types[..] {
            op.operands.into_iter().zip(op.operand_types).try_for_each(|it| define(scope, bytes, it))?;
            return Ok(None);
        }
        if !op.result_types.is_empty() {
            let all = self.fresh_name();
            op.results.push((all.name, op.result_types.len()));
            for (index, ty) in op.result_types.iter().enumerate() {
                define(scope, bytes, (Use { index, ..all }, ty.clone()))?;
            }
        }
        if has(part::REGIONS) {
            op.regions = self.regions(bytes, scope)?;
        }
        legalize(&mut op).map_err(|why| bytes.corrupt(format_args!("{} {why}", name.escape_debug())))?;
        Ok(Some(op))
    }

    /// Decodes an op's regions. Isolated ones see no outer value, so they number their values from zero, and have a
    /// section of their own.
    fn regions(&mut self, bytes: &mut Cursor<'a>, scope: &mut Scope<'a>) -> Result<Vec<Block<'a>>> {
        let ((count, is_isolated), mut fresh) = (bytes.flagged()?, Scope::default());
        let has_section = is_isolated && count > 0 && self.container.version >= 2;
        let mut section = if has_section { Some(self.container.section(bytes)?.1) } else { None };
        let (bytes, scope) =
            (section.as_mut().unwrap_or(bytes), if is_isolated { &mut fresh } else { scope });
        (0..count).map(|_| self.region(bytes, scope)).collect()
    }

    fn fresh_name(&mut self) -> Use<'a> {
        self.names += 1;
        Use { offset: self.locations.len().saturating_sub(1), name: Name::Numbered(self.names), index: 0 }
    }
}

fn define<'a>(scope: &mut Scope<'a>, place: &Cursor, value: (Use<'a>, Type)) -> Result<()> {
    let slot = scope.values.get_mut(scope.next);
    *slot.ok_or_else(|| place.corrupt("a region has more values than it says"))? = Some(value);
    scope.next += 1;
    Ok(())
}

/// Skips the order of each value's uses, which MLIR records but which does not affect the program.
fn skip_use_orders(bytes: &mut Cursor, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { bytes.count()? } else { 1 } {
        if values > 1 {
            bytes.number()?;
        }
        (0..bytes.flagged()?.0).try_for_each(|_| bytes.number().map(drop))?;
    }
    Ok(())
}
