//! Attributes and locations.

use std::borrow::Cow;

use super::{Parser, Place, with_op_name};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, LAYOUT_LETTERS, Named};
use crate::lower::ops::{Fields, is_stray_field};
use crate::lower::spelling::Quoted;

/// A limit on the fields of a record, above what any record of StableHLO has.
const MOST_FIELDS: usize = 16;

impl<'a> Parser<'a> {
    /// `{name = value, flag}`, or nothing.
    pub fn optional_dictionary(&mut self) -> Result<Named<'a>> {
        if self.peek() != b'{' || self.rest().starts_with(b"{-#") {
            return Ok(Named::new());
        }
        let start = self.offset;
        let mut entries = self.list("{}", |parser| {
            let name = parser.word_or_string("an attribute's name")?;
            Ok((name, if parser.eat("=") { parser.attribute()? } else { Attr::Unit }))
        })?;
        self.sort_entries(start, &mut entries).map(|()| entries)
    }

    /// Puts entries in MLIR's order, and rejects a name that is empty or repeated.
    pub fn sort_entries(&self, start: usize, entries: &mut Named) -> Result<()> {
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        if entries.first().is_some_and(|(name, _)| name.is_empty()) {
            return Err(self.error(start, "an attribute's name is empty"));
        }
        match entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(self.error(start, &format!("the attribute {:?} is given twice", pair[0].0))),
            None => Ok(()),
        }
    }

    pub fn attribute(&mut self) -> Result<Attr<'a>> {
        let start = self.offset;
        Ok(match self.peek() {
            b'{' if self.rest().starts_with(b"{-#") => return Err(self.expected("an attribute")),
            b'{' => Attr::Dictionary(self.nested(Self::optional_dictionary)?),
            b'[' => Attr::List(self.nested(|parser| parser.list("[]", Self::attribute))?),
            b'(' => self.signature().map(|(params, results)| Attr::Signature(params, results))?,
            b'#' => self.dialect_attribute()?,
            b'!' => match self.prefixed_name(b'!', "a type")? {
                alias if self.aliases.contains_key(alias) => self.expand(start, alias, Self::attribute)?,
                _ => {
                    self.offset = start;
                    self.opaque_attribute()?
                }
            },
            b'"' => match String::from_utf8(self.string_bytes()?.into_owned()) {
                Ok(text) => Attr::String(text.into()),
                Err(binary) => Attr::Text(Quoted(binary.as_bytes()).to_string().into()),
            },
            b'@' => {
                let name = self.symbol()?;
                while self.eat("::") {
                    self.symbol()?;
                }
                if self.text[start..self.token_end].contains("::@") {
                    self.text_from(start)
                } else {
                    Attr::Symbol(name)
                }
            }
            b'-' | b'0'..=b'9' => {
                let digits = self.number()?.into();
                Attr::Number { digits, ty: if self.eat(":") { Some(self.word("a type")?) } else { None } }
            }
            _ => match self.peek_word() {
                "true" | "false" => Attr::Bool(self.word("a boolean")? == "true"),
                "unit" => self.word("`unit`").map(|_| Attr::Unit)?,
                "loc" => self.optional_location().map(|_| Attr::Text("loc(unknown)".into()))?,
                "dense" | "dense_resource" | "opaque" => self.dense_attribute()?,
                "array" if self.rest().starts_with(b"array<i64") => Attr::Ints(self.array(Self::integer)?),
                "array" if self.rest().starts_with(b"array<i1:") || self.rest().starts_with(b"array<i1>") => {
                    Attr::Bools(self.array(|parser| Ok(parser.element(DType::Bool)? != 0))?)
                }
                _ => self.opaque_attribute()?,
            },
        })
    }

    fn array<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("array<")?;
        self.word("a type")?;
        self.eat(":");
        self.until(">", item)
    }

    fn dense_attribute(&mut self) -> Result<Attr<'a>> {
        let (start, literal) = (self.offset, self.literal()?);
        // Layouts are tensors of `index`, which our types would turn into `i64`.
        let is_layout = self.text[..self.token_end].ends_with("index>");
        Ok(if is_layout { self.text_from(start) } else { Attr::Dense(literal) })
    }

    /// Skips an attribute of no known kind (a name, perhaps `<...>`, and perhaps a type), and keeps its text.
    fn opaque_attribute(&mut self) -> Result<Attr<'a>> {
        let start = self.offset;
        for _ in 0..2 {
            match self.peek() {
                sigil @ (b'#' | b'!') => self.prefixed_name(sigil, "an attribute")?,
                _ => self.word("an attribute")?,
            };
            while matches!(self.peek(), b'<' | b'[') {
                self.skip_brackets()?;
            }
            if !self.eat(":") {
                break;
            }
        }
        Ok(self.text_from(start))
    }

    fn text_from(&self, start: usize) -> Attr<'a> {
        one_line(&self.text[start..self.token_end])
    }

    fn dialect_attribute(&mut self) -> Result<Attr<'a>> {
        let (start, name) = (self.offset, self.prefixed_name(b'#', "an attribute")?);
        match name.split_once('.') {
            None if self.peek() != b'<' && self.places.contains_key(name) => {
                Ok(Attr::Text("loc(unknown)".into()))
            }
            None if self.peek() != b'<' => self.expand(start, name, Self::attribute),
            None if name == "#stablehlo" => {
                self.expect("<")?;
                let (family, case) = (self.word("the name of an enum")?, self.word("the case of an enum")?);
                self.expect(">").map(|()| Attr::Enum { family, case })
            }
            Some(("#stablehlo", name @ ("gather" | "scatter" | "dot" | "channel_handle")))
            | Some(("#stablehlo", name @ ("dot_algorithm" | "result_accuracy" | "output_operand_alias")))
            | Some(("#chlo", name @ "ragged_dot")) => {
                self.expect("<")?;
                let fields = self.record_fields()?;
                match fields.iter().find(|(field, _)| is_stray_field(name, field)) {
                    Some((field, _)) => Err(self.error(start, &format!("unknown field {field:?}"))),
                    None => Ok(Attr::Record { name, fields }),
                }
            }
            Some(("#stablehlo", "conv")) => {
                self.expect("<")?;
                if self.eat_word("raw") {
                    let fields = Fields(self.record_fields()?);
                    return raw_layouts(fields).map_err(|message| self.error(start, &message));
                }
                let layouts = self.layouts()?;
                self.expect(">").map(|()| layouts)
            }
            _ => {
                self.offset = start;
                self.opaque_attribute()
            }
        }
    }

    /// `name = value, ...>`; a comma may trail.
    pub fn record_fields(&mut self) -> Result<Named<'a>> {
        let mut fields = Named::new();
        while !self.eat(">") {
            let (start, name) = (self.offset, self.word("a field's name")?);
            if fields.len() == MOST_FIELDS || fields.iter().any(|(other, _)| other == name) {
                return Err(self.error(start, &format!("the field {name:.40} is repeated or one too many")));
            }
            self.expect("=")?;
            fields.push((name.into(), self.bare_attribute()?));
            if self.peek() != b'>' {
                self.expect(",")?;
            }
        }
        Ok(fields)
    }

    /// A number, a boolean, a list of them, a string or a name, without a type.
    pub fn bare_attribute(&mut self) -> Result<Attr<'a>> {
        let boolean = |parser: &mut Self| Ok(parser.element(DType::Bool)? != 0);
        match self.peek() {
            b'[' => Ok(Attr::Ints(self.list("[]", |parser| match parser.peek() {
                b't' | b'f' => boolean(parser).map(i64::from),
                _ => parser.integer(),
            })?)),
            b'<' => self.skip_brackets().map(one_line),
            b'"' | b'#' | b'a'..=b'z' => self.nested(Self::attribute),
            _ => Ok(Attr::Number { digits: self.number()?.into(), ty: None }),
        }
    }

    /// `[b, 0, f]x[0, i, o]->[b, 0, f]`.
    pub fn layouts(&mut self) -> Result<Attr<'a>> {
        let input = self.layout(LAYOUT_LETTERS[0])?;
        self.expect("x")?;
        let kernel = self.layout(LAYOUT_LETTERS[1])?;
        self.expect("->")?;
        Ok(Attr::Layouts(Box::new([input, kernel, self.layout(LAYOUT_LETTERS[2])?])))
    }

    fn layout(&mut self, letters: [&str; 2]) -> Result<ConvLayout> {
        let (start, [batch, feature]) = (self.offset, letters);
        // Each axis gets a number: 0 and 1 for the letters, then the spatial positions.
        let roles =
            self.list("[]", |parser| match letters.iter().position(|letter| parser.eat_word(letter)) {
                Some(role) => Ok(role),
                None if parser.peek().is_ascii_digit() => Ok(parser.integer::<u32>()? as usize + 2),
                None => {
                    Err(parser.expected(&format!("`{batch}`, `{feature}` or the number of a spatial axis")))
                }
            })?;
        let mut axes: Dims = (0..roles.len()).collect();
        axes.sort_by_key(|&axis| roles[axis]);
        if roles.len() < 2 || axes.iter().enumerate().any(|(role, &axis)| roles[axis] != role) {
            let message = format!(
                "the layout must name `{batch}`, `{feature}` and each spatial axis from 0 exactly once"
            );
            return Err(self.error(start, &message));
        }
        Ok(ConvLayout { batch: axes[0], feature: axes[1], spatial: axes[2..].into() })
    }

    pub fn optional_location(&mut self) -> Result<Option<Place<'a>>> {
        if !self.eat_word("loc") {
            return Ok(None);
        }
        self.expect("(")?;
        let place = self.location()?;
        self.expect(")").map(|()| Some(place))
    }

    /// Reads a location and keeps its first file position. Call stacks nest without bound, so this does not recurse.
    fn location(&mut self) -> Result<Place<'a>> {
        let (mut found, mut names, mut depth) = (None, Vec::new(), 0usize);
        loop {
            let place = match self.peek() {
                b'#' => {
                    let alias = self.prefixed_name(b'#', "a location")?;
                    Some(self.places.get(alias).cloned().unwrap_or(Place::Alias(alias)))
                }
                b'"' => {
                    let text = self.string()?;
                    if self.eat(":") {
                        Some(Place::Known(self.position(text)?))
                    } else {
                        names.extend(found.is_none().then_some(text));
                        None
                    }
                }
                b'<' => self.skip_brackets().map(|_| None)?,
                b')' if depth == 0 => {
                    return Ok(match found {
                        Some(Place::Known(place)) => {
                            Place::Known(names.iter().rfold(place, |place, name| with_op_name(place, name)))
                        }
                        found => found.unwrap_or(Place::Known(Location::Unknown)),
                    });
                }
                punctuation @ (b'(' | b')' | b'[' | b']' | b',') => {
                    depth = depth + usize::from(punctuation == b'(') - usize::from(punctuation == b')');
                    self.advance(1);
                    None
                }
                _ if matches!(self.peek_word(), "unknown" | "callsite" | "at" | "fused") => {
                    self.word("").map(|_| None)?
                }
                _ => return Err(self.expected("a location")),
            };
            found = found.or(place.filter(|place| !matches!(place, Place::Known(Location::Unknown))));
        }
    }

    /// Reads what follows a file's name: `line:column to line:column`.
    fn position(&mut self, file: Cow<'a, str>) -> Result<Location> {
        let (line, column) = (self.integer()?, if self.eat(":") { self.integer()? } else { 0 });
        if self.eat_word("to") {
            self.advance(self.span(0, |byte| byte.is_ascii_digit() || byte == b':'));
        }
        let name = self.file_names.entry(file).or_insert_with_key(|file| Arc::from(&**file)).clone();
        Ok(Location::File { name, line, column })
    }
}

/// Makes an attribute of text, without its line breaks. That is safe because a string literal never spans lines.
pub(super) fn one_line(text: &str) -> Attr<'_> {
    if !text.contains(['\n', '\r']) {
        return Attr::Text(text.into());
    }
    let code =
        |line| if str::contains(line, '"') { line } else { str::split(line, "//").next().unwrap_or(line) };
    let lines: Vec<_> =
        text.split(['\n', '\r']).map(|line| code(line).trim()).filter(|line| !line.is_empty()).collect();
    Attr::Text(lines.join(" ").into())
}

pub(super) fn raw_layouts(mut fields: Fields<'_>) -> Result<Attr<'static>, String> {
    let mut layout = |array: &str, batch: &str, feature: &str| {
        let layout = ConvLayout {
            batch: fields.or_default(&format!("{array}_{batch}_dimension"))?,
            feature: fields.or_default(&format!("{array}_{feature}_dimension"))?,
            spatial: fields.or_default(&format!("{array}_spatial_dimensions"))?,
        };
        let mut axes: Dims = layout.spatial.iter().copied().chain([layout.batch, layout.feature]).collect();
        axes.sort_unstable();
        if !axes.iter().copied().eq(0..axes.len()) {
            return Err(format!("the {array} dimension numbers must be distinct and below {}", axes.len()));
        }
        Ok(layout)
    };
    let input = layout("input", "batch", "feature")?;
    let kernel = layout("kernel", "output_feature", "input_feature")?;
    let layouts = [input, kernel, layout("output", "batch", "feature")?];
    fields.finish().map(|()| Attr::Layouts(Box::new(layouts)))
}
