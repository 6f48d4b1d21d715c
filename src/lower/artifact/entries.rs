//! Attributes and types in VHLO's encoding.

use super::container::{Bytes, Entry};
use super::{MIXED_DIALECTS, Writer};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;
use crate::lower::ops::Fields;
use crate::lower::read::{Source, element_of};
use crate::lower::vhlo::{ACCURACY_MODES, ENUMS, SCALAR_TYPES, Version};

impl Writer<'_> {
    /// Adds one attribute of an op to the table, and returns its index.
    pub(super) fn field(&mut self, name: &str, value: &Attr) -> Result<usize> {
        match value {
            Attr::Number { digits, .. } if name == "api_version" => {
                Ok(self.entry(Bytes::of(&[5, digits.parse().unwrap_or(1)])))
            }
            _ => self.attribute(value).map_err(|error| error.within(&format!("the attribute {name:?}"))),
        }
    }

    fn entry(&mut self, bytes: Bytes) -> usize {
        self.tables.attribute(Entry::vhlo(bytes, None))
    }

    fn attribute(&mut self, attr: &Attr) -> Result<usize> {
        let bytes = match attr {
            Attr::Unit => Bytes::of(&[2, 1]),
            Attr::Bool(value) => Bytes::of(&[2, (*value).into()]),
            Attr::Number { digits, ty } => {
                let name = ty.unwrap_or(if digits.contains('.') { "f64" } else { "i64" });
                let dtype =
                    DType::from_mlir_name(if name == "index" { "i64" } else { name.trim_start_matches('s') });
                let number = dtype.filter(|it| !it.is_complex()).and_then(|dtype| element_of(attr, dtype));
                let number = number.ok_or_else(|| unsupported!("VHLO has no number {attr}"))?;
                let (dtype, bits) = (number.dtype(), number.bits_at(0));
                let ty = self.scalar_type(name.trim_start_matches('s'))?;
                let header = Bytes::of(&[if dtype.is_float() { 8 } else { 9 }, ty]);
                if dtype.bits() <= 8 { header.then(&[bits as u8]) } else { header.signed(bits as i64) }
            }
            Attr::String(text) | Attr::Symbol(text) => Bytes::of(&[14, self.tables.string(text.as_bytes())]),
            Attr::Ints(items) => return self.dense(&list(DType::I64, items.clone()), "i64"),
            Attr::Bools(items) => {
                return self.dense(&list(DType::Bool, items.iter().map(|&it| u8::from(it)).collect()), "i1");
            }
            Attr::Dense(literal) => return self.dense(literal, literal.ty().dtype.mlir_name()),
            Attr::List(items) => Bytes::of(&[1])
                .indices(&items.iter().map(|item| self.attribute(item)).collect::<Result<Vec<_>>>()?),
            Attr::Dictionary(entries) => {
                let mut numbers = vec![6, entries.len()];
                for (name, value) in entries {
                    numbers.extend([self.attribute(&Attr::String(name.clone()))?, self.attribute(value)?]);
                }
                Bytes::of(&numbers)
            }
            Attr::Signature(params, results) => {
                let signature = Bytes::of(&[8]).indices(&self.types(params)?).indices(&self.types(results)?);
                Bytes::of(&[17, self.tables.ty(signature)])
            }
            Attr::Enum { family, case } => {
                let cases = ENUMS.iter().find(|it| it.0 == *family);
                let known = cases.and_then(|it| Some((it.1[0], it.2.iter().position(|it| it == case)?)));
                let (code, case) = known.ok_or_else(|| unsupported!("VHLO has no {attr}"))?;
                Bytes::of(&[code as usize, case])
            }
            Attr::Record { name, fields } => {
                self.record(name, Fields(fields.clone())).map_err(|why| unsupported!("{attr}: {why}"))?
            }
            Attr::Text(text) if text.starts_with("dense<") => {
                return self.dense(&Source::of(text).read_literal()?, "index");
            }
            Attr::Text(text) if attr.is_string() => {
                Bytes::of(&[14, self.tables.string(&Source::of(text).read_string()?)])
            }
            Attr::Text(name) if SCALAR_TYPES.iter().flat_map(|it| it.1).any(|it| it.1 == name) => {
                Bytes::of(&[17, self.scalar_type(name)?])
            }
            Attr::Text(_) | Attr::Layouts(_) => {
                self.needs(MIXED_DIALECTS, "an attribute that VHLO lacks")?;
                return Ok(self.tables.text_attribute(attr));
            }
        };
        Ok(self.entry(bytes))
    }

    fn record(&mut self, name: &str, mut fields: Fields) -> Result<Bytes, String> {
        match name {
            "output_operand_alias" => {
                let outputs: Vec<i64> = fields.or_default("output_tuple_indices")?;
                let bytes = Bytes::of(&[10])
                    .integers(outputs.into_iter())
                    .signed(fields.or_default("operand_index")?);
                Ok(bytes.integers(fields.or_default::<Vec<i64>>("operand_tuple_indices")?.into_iter()))
            }
            "result_accuracy" => {
                let mode = fields.required::<Attr>("mode")?.to_string();
                let mode = ACCURACY_MODES.iter().position(|known| mode.contains(known));
                let mode = mode.ok_or("its mode is unknown")?;
                let mut bytes = Bytes::of(&[20]);
                for name in ["atol", "rtol"] {
                    bytes = bytes.signed(fields.optional(name)?.map_or(0.0, Float::get).to_bits() as i64);
                }
                Ok(bytes.signed(fields.or_default("ulps")?).number(self.entry(Bytes::of(&[19, mode])) as u64))
            }
            _ => Err("VHLO has no such attribute here".into()),
        }
    }

    fn dense(&mut self, literal: &Literal, element: &str) -> Result<usize> {
        let (ty, mut elements) = (literal.ty(), literal.stored()?);
        let shape = Bytes::of(&[20]).integers(ty.shape.iter().map(|&extent| extent as i64));
        let ty_index =
            self.scalar_type(element).map(|element| self.tables.ty(shape.number(element as u64)))?;
        // Booleans are packed into bits, and the spare bits of other narrow elements are clear.
        let packed = |bits: &[u8]| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit);
        let narrow: Option<Vec<u8>> = match ty.dtype.bits() {
            _ if ty.len() == 0 => Some(Vec::new()),
            1 if literal.as_splat().is_some() => Some(vec![elements.bytes()[0].wrapping_neg()]),
            1 => Some(elements.bytes().chunks(8).map(packed).collect()),
            bits @ ..8 => Some(elements.bytes().iter().map(|byte| byte & ((1 << bits) - 1)).collect()),
            _ => None,
        };
        if let Some(bytes) = narrow {
            elements = Tensor::from_vec(TensorType::new(DType::U8, &[bytes.len()]), bytes);
        }
        let header = Bytes::of(&[15, ty_index, elements.bytes().len()]);
        Ok(self.tables.attribute(Entry::vhlo(header, Some(elements))))
    }

    fn scalar_type(&mut self, name: &str) -> Result<usize> {
        if let Some(part) = name.strip_prefix("complex<") {
            let part = self.scalar_type(part.trim_end_matches('>'))?;
            return Ok(self.tables.ty(Bytes::of(&[1, part])));
        }
        let known = SCALAR_TYPES
            .iter()
            .find_map(|(since, types)| Some((*since, types.iter().find(|it| it.1 == name)?.0)));
        let (since, code) = known.ok_or_else(|| unsupported!("VHLO has no type {name:?}"))?;
        self.needs(since, format_args!("the type {name}"))?;
        Ok(self.tables.ty(Bytes::default().number(code)))
    }

    fn types(&mut self, types: &[Type]) -> Result<Vec<usize>> {
        types.iter().map(|ty| self.ty(ty)).collect()
    }

    pub(super) fn ty(&mut self, ty: &Type) -> Result<usize> {
        let bytes = match (ty, ty.as_array()) {
            (Type::Tuple(parts), _) => Bytes::of(&[23]).indices(&self.types(parts)?),
            (_, None) => Bytes::of(&[22]),
            (_, Some(OpenType { shape, dtype, quantization, is_buffer })) => {
                self.needs(if is_buffer { Version(1, 13, 0) } else { Version::OLDEST }, "a buffer")?;
                let element = match quantization {
                    Some(quantization) => self.quantized(dtype, &quantization)?,
                    None => self.scalar_type(dtype.mlir_name())?,
                };
                let extents = shape.iter().map(|extent| extent.map_or(i64::MIN, |known| known as i64));
                Bytes::of(&[if is_buffer { 41 } else { 20 }]).integers(extents).number(element as u64)
            }
        };
        Ok(self.tables.ty(bytes))
    }

    fn quantized(&mut self, storage: DType, quantization: &Quantization) -> Result<usize> {
        let Quantization { expressed, range: [min, max], axis, scales, zero_points } = quantization;
        let signless = self.scalar_type(storage.mlir_name().trim_start_matches('u'))?;
        let (is_signed, expressed) =
            (storage.kind() == Kind::Signed, self.scalar_type(expressed.mlir_name())?);
        let header =
            Bytes::of(&[if axis.is_some() { 30 } else { 24 }, is_signed.into(), signless, expressed]);
        let mut scales = scales.iter().map(|scale| scale.get().to_bits() as i64);
        let bytes = match axis {
            Some(axis) => {
                self.needs(Version(0, 18, 0), "quantization along an axis")?;
                let header = header.number(*axis as u64).signed(*min).signed(*max);
                header.integers(scales).integers(zero_points.iter().copied())
            }
            None => scales.next().into_iter().chain([zero_points[0], *min, *max]).fold(header, Bytes::signed),
        };
        Ok(self.tables.ty(bytes))
    }
}

fn list<T: bytemuck::Pod + Send + Sync>(dtype: DType, items: Vec<T>) -> Literal {
    Tensor::from_vec(TensorType::new(dtype, &[items.len()]), items).into()
}
