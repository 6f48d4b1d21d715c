//! The types of the `builtin`, `quant`, `stablehlo` and `vhlo` dialects.

use super::Decoder;
use crate::common::*;
use crate::ir::*;
use crate::lower::input::Cursor;
use crate::lower::spelling::Mlir;
use crate::lower::vhlo::SCALAR_TYPES;

/// MLIR's number for an unknown extent.
const UNKNOWN_EXTENT: i64 = i64::MIN;

/// The floats that MLIR 23 gave codes of their own, in the order of those codes. Earlier versions write them as text.
const NARROW_FLOATS: [&str; 12] = [
    "tf32",
    "f8E5M2",
    "f8E4M3",
    "f8E4M3FN",
    "f8E5M2FNUZ",
    "f8E4M3FNUZ",
    "f8E4M3B11FNUZ",
    "f8E3M4",
    "f4E2M1FN",
    "f6E2M3FN",
    "f6E3M2FN",
    "f8E8M0FNU",
];

#[derive(Clone)]
pub(super) enum Ty {
    /// A scalar type, by its name. It may be one that arrays cannot have, such as `tf32`.
    Scalar(&'static str),
    Quantized(DType, Arc<Quantization>),
    Value(Type),
    /// A tensor of `index`. A value of this type becomes a tensor of `i64`, but an attribute must keep the type.
    Indices(Type),
    Function(Vec<Type>, Vec<Type>),
}

impl Ty {
    pub fn text(&self) -> String {
        match self {
            Ty::Scalar(name) => (*name).into(),
            Ty::Quantized(dtype, quantization) => Mlir(&(*dtype, &**quantization)).to_string(),
            Ty::Value(ty) | Ty::Indices(ty) => Mlir(ty).to_string(),
            Ty::Function(..) => unreachable!("a function's type is an attribute of its own"),
        }
    }
}

fn scalar(name: &str) -> Option<Ty> {
    let known = SCALAR_TYPES.iter().flat_map(|types| types.1).find(|known| known.1 == name);
    Some(Ty::Scalar(known.map(|known| known.1).or(DType::from_mlir_name(name).map(DType::mlir_name))?))
}

impl<'a> Decoder<'a> {
    pub(super) fn ty(&mut self, bytes: &mut Cursor<'a>) -> Result<Ty> {
        let index = bytes.index()?;
        self.type_at(bytes, index)
    }

    fn type_at(&mut self, place: &Cursor, index: usize) -> Result<Ty> {
        if let Some((ty, size)) = place.entry(&self.types, index, "type")?.clone() {
            return self.charge(size).map(|()| ty);
        }
        let (mut entry, budget) = (self.container.types[index], self.budget);
        let ty = match self.container.encoding(&entry) {
            Some(dialect) => self.nested(|decoder| decoder.encoded_type(dialect, &mut entry.bytes))?,
            None => self.written_type(entry.bytes)?,
        };
        self.types[index] = Some((ty.clone(), budget - self.budget));
        Ok(ty)
    }

    pub(super) fn value_type(&mut self, bytes: &mut Cursor<'a>) -> Result<Type> {
        let index = bytes.index()?;
        self.value_type_at(bytes, index)
    }

    pub(super) fn value_type_at(&mut self, place: &Cursor, index: usize) -> Result<Type> {
        let (Ty::Value(ty) | Ty::Indices(ty)) = self.type_at(place, index)? else {
            return Err(unsupported!("{}: a value is not a tensor, a tuple or a token", self.name));
        };
        Ok(ty)
    }

    /// The dtype of a number's type, with its name.
    pub(super) fn dtype(&mut self, bytes: &mut Cursor<'a>) -> Result<(DType, &'static str)> {
        let name = if let Ty::Scalar(name) = self.ty(bytes)? { name } else { "" };
        let dtype = DType::from_mlir_name(if name == "index" { "i64" } else { name });
        Ok((dtype.ok_or_else(|| unsupported!("{}: unknown element type `{name}`", self.name))?, name))
    }

    fn written_type(&mut self, bytes: Cursor) -> Result<Ty> {
        let text = bytes.text()?;
        if let Some(scalar) = scalar(&text) {
            return Ok(scalar);
        } else if !text.starts_with("!quant.") {
            return self.parser(text).ty().map(Ty::Value);
        }
        let (dtype, quantization) = self.parser(text).element_type()?;
        Ok(quantization.map_or(Ty::Scalar(dtype.mlir_name()), |it| Ty::Quantized(dtype, it)))
    }

    fn encoded_type(&mut self, dialect: &str, bytes: &mut Cursor<'a>) -> Result<Ty> {
        let (code, name) = (bytes.number()?, self.name);
        let unknown = |what: &dyn fmt::Display| unsupported!("{name}: the type {what} is not supported");
        Ok(match (dialect, code) {
            ("builtin", 0) => {
                let (width, signedness) = bytes.number().map(|both| (both >> 2, both & 3))?;
                let name = format!("{}{width}", if signedness == 2 { "ui" } else { "i" });
                scalar(&name).ok_or_else(|| unknown(&name))?
            }
            ("builtin", 1) => Ty::Scalar("index"),
            ("builtin", 3..=6) => Ty::Scalar(["bf16", "f16", "f32", "f64"][code as usize - 3]),
            ("builtin", 12) => Ty::Scalar("none"),
            ("builtin", 21..=32) => Ty::Scalar(NARROW_FLOATS[code as usize - 21]),
            ("builtin", 2) | ("vhlo", 8) => {
                Ty::Function(self.list(bytes, Self::value_type)?, self.list(bytes, Self::value_type)?)
            }
            ("builtin", 9) | ("vhlo", 1) => {
                let name = format!("complex<{}>", self.dtype(bytes)?.1);
                scalar(&name).ok_or_else(|| unknown(&name))?
            }
            ("builtin", 13) | ("vhlo", 20) => self.array(bytes, false)?,
            ("builtin", 10) | ("vhlo", 41) => self.array(bytes, true)?,
            ("builtin", 14) | ("vhlo", 21) => {
                let encoding = self.attribute(bytes)?.to_string();
                require!(encoding.starts_with("#stablehlo.bounds"), unknown(&"of a tensor with an encoding"));
                self.array(bytes, false)?
            }
            ("builtin", 15) | ("vhlo", 23 | 42) | ("stablehlo", 1) => {
                Ty::Value(Type::Tuple(self.list(bytes, Self::value_type)?.into()))
            }
            ("builtin", 18) | ("vhlo", 25) => return Err(unknown(&"of a tensor of unknown rank")),
            ("vhlo", 22) | ("stablehlo", 0) => Ty::Value(Type::Token),
            ("vhlo", 24) | ("quant", 4) => self.quantized(bytes, false)?,
            ("vhlo", 30) | ("quant", 5) => self.quantized(bytes, true)?,
            ("vhlo", _)
                if let Some(known) = SCALAR_TYPES.iter().flat_map(|it| it.1).find(|it| it.0 == code) =>
            {
                Ty::Scalar(known.1)
            }
            _ => return Err(unknown(&format_args!("{code} of the dialect {dialect:?}"))),
        })
    }

    fn array(&mut self, bytes: &mut Cursor<'a>, is_buffer: bool) -> Result<Ty> {
        let extents = bytes.integers()?;
        let is_extent = |&extent: &i64| extent >= 0 || extent == UNKNOWN_EXTENT;
        require!(extents.iter().all(is_extent), bytes.corrupt("an extent is negative"));
        let (shape, mut again) = (extents.into_iter().map(|extent| extent.try_into().ok()).collect(), *bytes);
        let ((dtype, name), quantization) = match self.ty(bytes)? {
            Ty::Quantized(dtype, quantization) => ((dtype, ""), Some(quantization)),
            _ => (self.dtype(&mut again)?, None),
        };
        let ty = OpenType { shape, dtype, quantization, is_buffer }
            .checked()
            .map_err(|it| it.within(self.name))?;
        Ok(if name == "index" { Ty::Indices(ty) } else { Ty::Value(ty) })
    }

    fn quantized(&mut self, bytes: &mut Cursor<'a>, has_axis: bool) -> Result<Ty> {
        let kind = if bytes.number()? & 1 == 1 { Kind::Signed } else { Kind::Unsigned };
        let (storage, expressed) = (self.dtype(bytes)?.0, self.dtype(bytes)?.0);
        let quantization = if has_axis {
            let (axis, range) = (Some(bytes.index()?), [bytes.signed()?, bytes.signed()?]);
            let scales =
                bytes.integers()?.into_iter().map(|bits| Float::new(f64::from_bits(bits as u64))).collect();
            Quantization { expressed, range, axis, scales, zero_points: bytes.integers()? }
        } else {
            let (scales, zero_points) = (vec![Float::new(bytes.double()?)], vec![bytes.signed()?]);
            let range = [bytes.signed()?, bytes.signed()?];
            Quantization { expressed, range, axis: None, scales, zero_points }
        };
        let storage = DType::of(kind, storage.bits()).filter(|_| storage.is_integer()).unwrap_or(storage);
        Ok(Ty::Quantized(storage, quantization.into()))
    }
}
