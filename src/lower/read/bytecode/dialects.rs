//! The attributes that StableHLO, CHLO, VHLO and Shardy define.

use super::{Decoder, Ty};
use crate::common::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::input::Cursor;
use crate::lower::ops::{ALGORITHM_FIELDS, DOT_LISTS, Fields, GATHER, SCATTER};
use crate::lower::read::attributes::raw_layouts;
use crate::lower::read::mesh_groups::MESH_GROUPS;
use crate::lower::shardy::{ONE, PER_VALUE};
use crate::lower::spelling::Quoted;
use crate::lower::vhlo::{ACCURACY_MODES, ENUMS, LAYOUT_FIELDS, accuracy};

impl<'a> Decoder<'a> {
    pub(super) fn dialect_attribute(
        &mut self,
        dialect: &str,
        code: u64,
        bytes: &mut Cursor<'a>,
    ) -> Result<Attr<'a>> {
        let codes = |&&(_, [vhlo, stablehlo], _): &&(_, [u64; 2], _)| match dialect {
            "vhlo" => code == vhlo,
            "stablehlo" => code == stablehlo,
            _ => dialect == "chlo" && code < 2 && code + 2 == stablehlo,
        };
        if let Some(&(family, _, cases)) = ENUMS.iter().find(codes) {
            let index = bytes.index()?;
            return Ok(Attr::Enum { family, case: bytes.entry(cases, index, family)? });
        }
        let record = |name, fields| Attr::Record { name, fields };
        let text = match (dialect, code) {
            ("vhlo", 5) => return Ok(Attr::number(bytes.number()?, "i32")),
            ("stablehlo", 1) => return Ok(record("channel_handle", fields(bytes, &["handle", "type"])?)),
            ("stablehlo", 4) => {
                let [input, [outputs, inputs, spatial], output] = LAYOUT_FIELDS;
                let fields = fields(bytes, &[input, [inputs, outputs, spatial], output].concat())?;
                return raw_layouts(Fields(fields)).map_err(|why| bytes.corrupt(why));
            }
            ("stablehlo", 5) => return Ok(record("dot", fields(bytes, &DOT_LISTS)?)),
            ("stablehlo", 7) => return Ok(record(GATHER.record, fields(bytes, &GATHER.fields())?)),
            ("stablehlo", 11) => return Ok(record(SCATTER.record, fields(bytes, &SCATTER.fields())?)),
            ("stablehlo", 14) | ("vhlo", 10) => {
                let names = ["output_tuple_indices", "operand_index", "operand_tuple_indices"];
                return Ok(record("output_operand_alias", fields(bytes, &names)?));
            }
            ("stablehlo", 15) => {
                let (types, counts) = ALGORITHM_FIELDS[..6].split_at(3);
                let mut all = Named::new();
                for &field in types {
                    let Ty::Scalar(name) = self.ty(bytes)? else {
                        return Err(bytes.corrupt("a number's type should come"));
                    };
                    all.push((field.into(), Attr::Text(name.into())));
                }
                all.extend(fields(bytes, counts)?);
                all.push((ALGORITHM_FIELDS[6].into(), Attr::Bool(bytes.byte()? != 0)));
                return Ok(record("dot_algorithm", all));
            }
            ("stablehlo", 17) | ("vhlo", 20) => {
                let (tolerances, ulps) = ([bytes.double()?, bytes.double()?], bytes.signed()?);
                return Ok(accuracy(tolerances, ulps, &self.text(bytes)?));
            }
            ("stablehlo", 16) | ("vhlo", 19) => {
                let index = bytes.index()?;
                bytes.entry(&ACCURACY_MODES, index, "accuracy")?.to_string()
            }
            ("stablehlo", 13) | ("vhlo", 18) => {
                let bound = |bound: i64| if bound < 0 { "?".into() } else { bound.to_string() };
                format!("#stablehlo.bounds<{}>", bytes.integers()?.into_iter().map(bound).format(", "))
            }
            ("stablehlo", 18..=22) | ("vhlo", 21..=25) => self.mesh_groups(dialect == "vhlo", code, bytes)?,
            ("sdy", 0..=7 | 10..=12 | 14..=17) => self.shardy(code, bytes)?,
            _ => {
                let name = self.name;
                return Err(unsupported!(
                    "{name}: the attribute {code} of the dialect {dialect:?} is not supported"
                ));
            }
        };
        bytes.input.charge(text.len()).map(|()| Attr::Text(text.into()))
    }

    fn text(&mut self, bytes: &mut Cursor<'a>) -> Result<String> {
        Ok(self.attribute(bytes)?.to_string())
    }

    fn texts(&mut self, bytes: &mut Cursor<'a>) -> Result<String> {
        Ok(self.list(bytes, Self::text)?.join(", "))
    }

    fn optional_text(&mut self, bytes: &mut Cursor<'a>) -> Result<Option<String>> {
        let (index, is_there) = bytes.flagged()?;
        is_there.then(|| Ok(self.attribute_at(bytes, index, false)?.to_string())).transpose()
    }

    fn quoted(&mut self, bytes: &mut Cursor<'a>) -> Result<String> {
        Ok(Quoted(self.container.string(bytes)?).to_string())
    }

    /// Decodes `#stablehlo.replica_group_mesh_axes` or a part of it. Where StableHLO has a string or a list, VHLO has
    /// an attribute.
    fn mesh_groups(&mut self, is_vhlo: bool, code: u64, bytes: &mut Cursor<'a>) -> Result<String> {
        let name = if is_vhlo { Self::text } else { Self::quoted };
        let flagged_text = |decoder: &mut Self, bytes: &mut Cursor<'a>| {
            let is_there = if is_vhlo { bytes.number()? != 0 } else { bytes.byte()? != 0 };
            is_there.then(|| decoder.text(bytes)).transpose()
        };
        let field =
            |label, text: Option<String>| text.map_or_else(String::new, |it| format!(", {label} = {it}"));
        Ok(match (is_vhlo, code) {
            (true, 21) | (false, 19) => format!("({}){}", bytes.signed()?, bytes.signed()?),
            (true, 22) | (false, 20) => {
                let (name, part) = (name(self, bytes)?, flagged_text(self, bytes)?);
                format!("#stablehlo.axis_ref<name = {name}{}>", field("sub_axis_info", part))
            }
            (true, 24) | (false, 21) => {
                format!("#stablehlo.mesh_axis<name = {}, size = {}>", name(self, bytes)?, bytes.signed()?)
            }
            (true, 25) | (false, 22) => {
                let axes = self.text(bytes)?;
                let ids = if is_vhlo { self.optional_text(bytes)? } else { flagged_text(self, bytes)? };
                format!("#stablehlo.mesh<axes = {axes}{}>", field("device_ids", ids))
            }
            _ => {
                let mesh = match self.attribute(bytes)? {
                    Attr::String(name) => Attr::Symbol(name),
                    other => other,
                };
                let axes = if is_vhlo { self.text(bytes)? } else { format!("[{}]", self.texts(bytes)?) };
                format!("{MESH_GROUPS}<mesh = {mesh}, axes = {axes}>")
            }
        })
    }

    /// Decodes an attribute of Shardy as text. Like one that was read from text, it is parsed once the meshes are
    /// known.
    fn shardy(&mut self, code: u64, bytes: &mut Cursor<'a>) -> Result<String> {
        Ok(match code {
            0 => format!("#sdy<manual_axes{{{}}}>", self.texts(bytes)?),
            1 => format!("{}={}", self.quoted(bytes)?, bytes.signed()?),
            2 => match (self.texts(bytes)?, bytes.integers()?) {
                (axes, ids) if ids.is_empty() => format!("#sdy.mesh<[{axes}]>"),
                (axes, ids) => format!("#sdy.mesh<[{axes}], device_ids={ids:?}>"),
            },
            3 => format!(":({}){}", bytes.signed()?, bytes.signed()?),
            4 => self.quoted(bytes)? + &self.optional_text(bytes)?.unwrap_or_default(),
            5 => {
                let (axes, is_closed) = (self.list(bytes, Self::text)?, bytes.byte()? != 0);
                format!("{{{}}}", axes.into_iter().chain((!is_closed).then(|| "?".into())).format(", "))
            }
            6 | 15 | 17 => {
                let (mesh, dims, _replicated) = (self.text(bytes)?, self.texts(bytes)?, self.texts(bytes)?);
                let unreduced = match code {
                    6 => String::new(),
                    15 => format!(", unreduced={{{}}}", self.texts(bytes)?),
                    _ => format!(", unreduced=no_sum{{{}}}", self.texts(bytes)?),
                };
                format!("{ONE}<{}, [{dims}]{unreduced}>", mesh.trim_start_matches("#sdy."))
            }
            7 | 16 => {
                let shardings = self.list(bytes, Self::text)?;
                let shardings = shardings.iter().map(|it| it.trim_start_matches(ONE)).format(", ");
                format!("{PER_VALUE}<[{shardings}]>")
            }
            // The rest are not needed. Tracelo never splits a custom call, so it ignores sharding rules, and it derives
            // a collective's axes from the shardings.
            _ => "unit".into(),
        })
    }
}

/// Reads the named fields: a list of integers for a plural name, and one integer for any other.
fn fields<'a>(bytes: &mut Cursor, names: &[&'static str]) -> Result<Named<'a>> {
    let field = |&name: &&'static str| {
        let is_list = name.ends_with('s') && name != "num_primitive_operations" || name == "start_index_map";
        Ok((name.into(), if is_list { Attr::Ints(bytes.integers()?) } else { Attr::int(bytes.signed()?) }))
    };
    names.iter().map(field).collect()
}
