//! MLIR's builtin attributes and locations, and their counterparts in VHLO.

use std::borrow::Cow;

use super::Decoder;
use super::types::Ty;
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::input::Cursor;
use crate::lower::read::with_op_name;
use crate::lower::spelling::{Mlir, Quoted, element};

impl<'a> Decoder<'a> {
    pub(super) fn attribute(&mut self, bytes: &mut Cursor<'a>) -> Result<Attr<'a>> {
        let index = bytes.index()?;
        self.attribute_at(bytes, index, false)
    }

    /// Decodes the attribute at `index`. `are_shared` says that it is a constant's value, whose uses share one copy of
    /// the elements. Any other dense attribute may be copied as text, so each use is charged to the budget.
    pub(super) fn attribute_at(
        &mut self,
        place: &Cursor,
        index: usize,
        are_shared: bool,
    ) -> Result<Attr<'a>> {
        let mut entry = *place.entry(&self.container.attributes, index, "attribute")?;
        if let Some(literal) = self.literals.get(&index) {
            if !are_shared {
                place.input.charge(literal.stored()?.bytes().len().saturating_sub(256))?;
            }
            return Ok(Attr::Dense(literal.clone()));
        }
        let attr = self.nested(|decoder| match decoder.container.encoding(&entry) {
            Some(dialect) => decoder.encoded_attribute(dialect, &mut entry.bytes),
            None => decoder.parser(entry.bytes.text()?).attribute(),
        })?;
        if let Attr::Dense(literal) = &attr {
            self.literals.insert(index, literal.clone());
        }
        Ok(attr)
    }

    fn encoded_attribute(&mut self, dialect: &str, bytes: &mut Cursor<'a>) -> Result<Attr<'a>> {
        let code = bytes.number()?;
        Ok(match (dialect, code) {
            ("builtin", 0) | ("vhlo", 1) => Attr::List(self.list(bytes, Self::attribute)?),
            ("builtin", 1) | ("vhlo", 6) => Attr::Dictionary(self.entries(bytes, false)?),
            ("builtin", 2 | 3) | ("vhlo", 14) => {
                let string = self.container.string(bytes)?;
                let binary = |_| Attr::Text(Quoted(string).to_string().into());
                str::from_utf8(string).map_or_else(binary, |text| Attr::String(text.into()))
            }
            ("builtin", 4 | 5) => Attr::Symbol(self.name(bytes)?),
            ("builtin", 6) | ("vhlo", 17) => match self.ty(bytes)? {
                Ty::Function(params, results) => Attr::Signature(params, results),
                other => {
                    let text = other.text();
                    bytes.input.charge(text.len()).map(|()| Attr::Text(text.into()))?
                }
            },
            ("builtin", 7) => Attr::Unit,
            ("builtin", 8 | 9) | ("vhlo", 8 | 9) => self.number(bytes)?,
            ("builtin", 10..=15 | 22) => Attr::Text("loc(unknown)".into()),
            ("builtin", 16) => self.dense(bytes, |decoder, bytes| decoder.container.resource(bytes))?,
            ("builtin", 17) => self.dense_array(bytes)?,
            ("builtin", 18) | ("vhlo", 15) => self.dense(bytes, |_, bytes| bytes.blob())?,
            ("vhlo", 2) => Attr::Bool(bytes.number()? != 0),
            _ => self.dialect_attribute(dialect, code, bytes)?,
        })
    }

    pub(super) fn name(&mut self, bytes: &mut Cursor<'a>) -> Result<Cow<'a, str>> {
        match self.attribute(bytes)? {
            Attr::String(name) if !name.is_empty() => Ok(name),
            _ => Err(bytes.corrupt("a name should come")),
        }
    }

    /// The entries of a dictionary, in MLIR's order.
    pub(super) fn entries(&mut self, bytes: &mut Cursor<'a>, is_of_op: bool) -> Result<Named<'a>> {
        let mut entries = self.list(bytes, |decoder, bytes| {
            let (name, index) = (decoder.name(bytes)?, bytes.index()?);
            let value = decoder.attribute_at(bytes, index, name == "value" && is_of_op)?;
            Ok((name, value))
        })?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        require!(entries.is_sorted_by(|a, b| a.0 < b.0), bytes.corrupt("a dictionary repeats a name"));
        Ok(entries)
    }

    fn number(&mut self, bytes: &mut Cursor<'a>) -> Result<Attr<'a>> {
        let (dtype, name) = self.dtype(bytes)?;
        require!(!dtype.is_complex(), bytes.corrupt("a number is complex"));
        let bits = if dtype.bits() <= 8 { bytes.byte()?.into() } else { bytes.signed()? as u64 };
        let bits = u128::from(bits) & ((1 << dtype.bits()) - 1);
        Ok(if dtype == DType::Bool {
            Attr::Bool(bits != 0)
        } else {
            Attr::number(element(dtype, bits), name)
        })
    }

    fn dense(
        &mut self,
        bytes: &mut Cursor<'a>,
        data: fn(&Self, &mut Cursor<'a>) -> Result<Cursor<'a>>,
    ) -> Result<Attr<'a>> {
        Ok(match self.ty(bytes)? {
            Ty::Value(Type::Tensor(ty)) => Attr::Dense(data(self, bytes)?.literal(ty)?),
            Ty::Indices(Type::Tensor(ty)) => Attr::Text(
                Mlir(&data(self, bytes)?.literal(ty)?).to_string().replace("i64>", "index>").into(),
            ),
            _ => return Err(bytes.corrupt("dense elements need a static tensor's type")),
        })
    }

    fn dense_array(&mut self, bytes: &mut Cursor<'a>) -> Result<Attr<'a>> {
        let ((dtype, name), _count, data) = (self.dtype(bytes)?, bytes.number()?, bytes.blob()?.to_vec()?);
        let items = data
            .chunks_exact(dtype.size())
            .map(|item| item.iter().rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte)));
        Ok(match dtype {
            DType::I64 => Attr::Ints(items.map(|bits| bits as i64).collect()),
            DType::Bool => Attr::Bools(items.map(|bits| bits != 0).collect()),
            _ if data.is_empty() => Attr::Text(format!("array<{name}>").into()),
            _ => {
                let mask = u128::MAX >> (128 - dtype.bits());
                let items = items.map(|bits| element(dtype, bits & mask)).format(", ");
                Attr::Text(format!("array<{name}: {items}>").into())
            }
        })
    }

    /// The innermost file position of a location, with its outermost name.
    pub(super) fn location(&mut self, bytes: &mut Cursor<'a>) -> Result<Location> {
        let index = bytes.index()?;
        let entry = *bytes.entry(&self.container.attributes, index, "location")?;
        if let Some(known) = self.places.get(&index) {
            return Ok(known.clone());
        } else if self.container.encoding(&entry) != Some("builtin") || self.depth >= MAX_NESTING {
            // Call stacks nest without bound, so one that is too deep is unknown instead of an error.
            return Ok(Location::Unknown);
        }
        let location = self.nested(|decoder| decoder.encoded_location(&mut { entry.bytes }))?;
        self.places.insert(index, location.clone());
        Ok(location)
    }

    fn encoded_location(&mut self, bytes: &mut Cursor<'a>) -> Result<Location> {
        let parts = match bytes.number()? {
            10 => 2,
            12 | 13 => bytes.count()?,
            14 => {
                let (name, place) = (self.attribute(bytes)?, self.location(bytes)?);
                return Ok(if let Attr::String(name) = name { with_op_name(place, &name) } else { place });
            }
            code @ (11 | 22) => {
                let Attr::String(name) = self.attribute(bytes)? else { return Ok(Location::Unknown) };
                let count = if code == 11 { 2 } else { bytes.index()? };
                let mut next =
                    |position| if position < count { bytes.number().map(|it| it as u32) } else { Ok(0) };
                return Ok(Location::File { name: name.into(), line: next(0)?, column: next(1)? });
            }
            _ => 0,
        };
        let mut parts = (0..parts).map(|_| self.location(bytes));
        parts.find(|part| !matches!(part, Ok(Location::Unknown))).unwrap_or(Ok(Location::Unknown))
    }
}
