//! The elements of constants: nested lists, hexadecimal strings and resources.

use std::borrow::Cow;

use super::{Parser, parse_integer};
use crate::common::*;
use crate::ir::*;
use crate::lower::spelling::Mlir;
use tracelo_runtime::tensor::{Buffer, FloatFormat};

/// Where the string of each blob in the `{-# ... #-}` section starts.
pub(super) type Resources<'a> = FxHashMap<Cow<'a, str>, usize>;

const ELIDED: &str = "the constant's elements were elided when the module was printed; print it again \
                      without a limit on large elements";

pub(super) fn hex_byte([high, low]: [u8; 2]) -> Option<u8> {
    const fn digit(byte: u8) -> u16 {
        match byte {
            b'0'..=b'9' => byte as u16 - b'0' as u16,
            b'A'..=b'F' | b'a'..=b'f' => (byte & 7) as u16 + 9,
            _ => 256,
        }
    }
    u8::try_from(digit(high) << 4 | digit(low)).ok()
}

impl<'a> Parser<'a> {
    /// `dense<...> : type` or `dense_resource<name> : type`.
    pub fn literal(&mut self) -> Result<Literal> {
        let start = self.offset;
        if self.eat_word("dense_resource") {
            self.expect("<")?;
            let name = self.word_or_string("a resource's name")?;
            self.expect(">")?;
            let ty = self.literal_type()?;
            let blob = self.resource(start, &name)?;
            let (bytes, length) = self.elsewhere(blob, Self::hex_string)?;
            self.charge_expansion(start, length)?;
            // A blob starts with its alignment.
            return self.literal_from_bytes(start, bytes.get(4..).unwrap_or_default(), ty);
        }
        require!(!self.eat_word("opaque"), self.unsupported(start, ELIDED));
        require!(self.eat_word("dense"), self.expected("`dense<...>`"));
        // The type comes last but is needed to read the elements, so they are skipped at first.
        self.expect("<")?;
        let elements = self.offset;
        while !self.eat(">") {
            match self.span(0, |byte| !matches!(byte, b'>' | b'"' | b'/' | b':')) {
                0 if self.peek() == b'"' => drop(self.raw_string()?),
                0 => return Err(self.expected("`>`")),
                length => drop(self.advance(length)),
            }
        }
        let ty = self.literal_type()?;
        let parse = |parser: &mut Self| {
            let literal = parser.elements(ty)?;
            parser.expect(">").map(|()| literal)
        };
        Ok(self.elsewhere(elements, parse)?.0)
    }

    fn literal_type(&mut self) -> Result<TensorType> {
        self.expect(":")?;
        match (self.offset, self.ty()?) {
            (_, Type::Tensor(ty)) => Ok(ty),
            (start, _) => Err(self.error(start, "dense elements must have a static, plain tensor's type")),
        }
    }

    fn elements(&mut self, ty: TensorType) -> Result<Literal> {
        let (start, mut bytes) = (self.offset, Vec::new());
        match self.peek() {
            b'"' => bytes = self.hex_string()?,
            b'[' if ty.rank() > 0 => self.rows(&ty, 0, &mut bytes)?,
            b'>' if ty.len() == 0 => {}
            b'.' => return Err(self.unsupported(start, ELIDED)),
            _ => {
                let scalar = Tensor::from_bits(ty.dtype, self.element(ty.dtype)?);
                return Ok(Literal::splat(scalar, &ty.shape));
            }
        }
        self.literal_from_bytes(start, &bytes, ty)
    }

    fn rows(&mut self, ty: &TensorType, axis: usize, bytes: &mut Vec<u8>) -> Result<()> {
        if axis == ty.rank() {
            bytes.extend_from_slice(&self.element(ty.dtype)?.to_le_bytes()[..ty.dtype.size()]);
            return Ok(());
        }
        let (start, count) = (self.offset, self.list("[]", |parser| parser.rows(ty, axis + 1, bytes))?.len());
        let extent = ty.shape[axis];
        if count != extent {
            let message =
                format!("the list has {count} entries, but axis {axis} of {} has {extent}", Mlir(ty));
            return Err(self.error(start, &message));
        }
        Ok(())
    }

    /// Reads one element, and returns its bits.
    pub fn element(&mut self, dtype: DType) -> Result<u128> {
        if dtype.is_complex() {
            self.expect("(")?;
            let real = self.element(dtype.real())?;
            self.expect(",")?;
            let imaginary = self.element(dtype.real())?;
            return self.expect(")").map(|()| real | imaginary << dtype.real().bits());
        }
        if dtype == DType::Bool && matches!(self.peek(), b't' | b'f') {
            let value = self.eat_word("true");
            require!(value || self.eat_word("false"), self.expected("true or false"));
            return Ok(value.into());
        }
        let (start, text) = (self.offset, self.number()?);
        let count = 1i128 << dtype.bits();
        let bits = match FloatFormat::of(dtype) {
            Some(_) if dtype == DType::F32 && !text.contains('x') => {
                text.parse().ok().map(|value: f64| (value as f32).to_bits().into())
            }
            Some(format) if !text.contains('x') => text.parse().ok().map(|value| format.encode(value).into()),
            // MLIR's signless integers may be written as signed or as unsigned, and floats as their bits.
            _ => {
                let lowest = if dtype.kind() == Kind::Signed { -count / 2 } else { 0 };
                let value = parse_integer(text).filter(|value| (lowest..count).contains(value));
                value
                    .map(|value| if lowest < 0 && value >= count / 2 { value - count } else { value } as u128)
            }
        };
        bits.ok_or_else(|| self.error(start, &format!("{text:.40} is not a value of {}", dtype.mlir_name())))
    }

    fn hex_string(&mut self) -> Result<Vec<u8>> {
        let (start, text) = (self.offset, self.raw_string()?);
        let invalid = || self.error(start, "expected `0x` and an even number of hexadecimal digits");
        let Some((pairs, [])) = text.strip_prefix("0x").map(|digits| digits.as_bytes().as_chunks()) else {
            return Err(invalid());
        };
        let mut bytes = Vec::with_capacity(pairs.len());
        for &pair in pairs {
            bytes.push(hex_byte(pair).ok_or_else(invalid)?);
        }
        Ok(bytes)
    }

    fn literal_from_bytes(&self, start: usize, bytes: &[u8], ty: TensorType) -> Result<Literal> {
        let literal = Buffer::copy_of(bytes).and_then(|buffer| Literal::from_raw(ty.clone(), buffer));
        let misfit =
            || format!("the constant has {} bytes, but a {} has {}", bytes.len(), Mlir(&ty), ty.bytes());
        literal
            .map_err(|it| Error::from(it).at(&self.source.location(start)))?
            .ok_or_else(|| self.error(start, &misfit()))
    }

    /// Returns the offset of the blob called `name`.
    fn resource(&mut self, start: usize, name: &str) -> Result<usize> {
        if self.resources.is_none() {
            self.resources = Some(match self.text[start..].rfind("{-#") {
                Some(section) => self.elsewhere(start + section, Self::resource_section)?.0,
                None => Resources::default(),
            });
        }
        require!(name != "__elided__", self.unsupported(start, ELIDED));
        let missing = || format!("the file has no resource {name:?}: it is truncated, or {ELIDED}");
        let found = self.resources.as_ref().and_then(|blobs| blobs.get(name).copied());
        found.ok_or_else(|| self.unsupported(start, &missing()))
    }

    /// `{-# dialect_resources: { builtin: { name: "0x..." } } #-}`.
    pub fn resource_section(&mut self) -> Result<Resources<'a>> {
        let mut blobs = Resources::default();
        self.expect("{-#")?;
        self.until("#-}", |parser| parser.resource_entry(&mut blobs))?;
        Ok(blobs)
    }

    fn resource_entry(&mut self, blobs: &mut Resources<'a>) -> Result<()> {
        let name = self.word_or_string("a resource's name")?;
        self.expect(":")?;
        if self.peek() == b'{' {
            return self.nested(|parser| parser.list("{}", |parser| parser.resource_entry(blobs))).map(drop);
        }
        blobs.insert(name, self.offset);
        if self.peek() == b'"' { self.raw_string() } else { self.word("a resource") }.map(drop)
    }
}
