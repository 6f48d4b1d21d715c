//! Reads what a `custom_call` tells a handler of XLA's FFI, from the attributes that the IR carries as text.

use super::{Source, with_parsed};
use crate::common::*;
use crate::ffi::{Attribute, Config, Dictionary};
use crate::ir::*;
use crate::lower::attribute::{Attr, Named};
use crate::lower::ops::{Fields, FromAttr, TYPED_FFI};
use tracelo_runtime::tensor::Buffer;

/// Returns the call's attributes, or its string if it is of the older convention. JAX marks a typed call not by its
/// `api_version`, but by a dictionary in `mhlo.backend_config`.
pub(crate) fn config_of(carried: &Attributes) -> Result<Config> {
    let names = ["api_version", "backend_config", "mhlo.backend_config"];
    with_fields(carried, &names, |mut fields| {
        let api_version = fields.optional("api_version")?.unwrap_or(1);
        let own = fields.optional::<Attr>("backend_config")?;
        Ok(match fields.optional("mhlo.backend_config")?.or(own) {
            Some(Attr::Dictionary(entries)) => Config::Attributes(dictionary(entries)?),
            _ if api_version == TYPED_FFI => Config::Attributes(Dictionary::new()),
            Some(other) => {
                let bytes = string(&other).ok_or("`backend_config` must be a dictionary or a string")?;
                Config::Opaque { bytes, api_version }
            }
            None => Config::Opaque { bytes: Vec::new(), api_version },
        })
    })
}

/// Lists the call's `output_operand_aliases`, as the path to a part of its results and that to a part of its operands.
/// The second starts with the operand's position.
pub(crate) fn aliases_of(carried: &Attributes) -> Result<Vec<[Dims; 2]>> {
    let alias = |alias: Attr| {
        let mut fields = Fields::from_attr(alias).ok_or("`output_operand_aliases` must list aliases")?;
        let mut operand: Dims = fields.or_default("operand_tuple_indices")?;
        operand.insert(0, fields.or_default("operand_index")?);
        Ok([fields.or_default("output_tuple_indices")?, operand])
    };
    let name = "output_operand_aliases";
    with_fields(carried, &[name], |mut fields| {
        fields.or_default::<Vec<Attr>>(name)?.into_iter().map(alias).collect()
    })
}

/// Returns an entry of an op's `mhlo.frontend_attributes`, all of which are strings.
pub(crate) fn frontend_attribute(carried: &Attributes, entry: &str) -> Option<String> {
    let name = "mhlo.frontend_attributes";
    let read = |mut fields: Fields| {
        Ok(fields.optional::<Fields>(name)?.and_then(|all| Some(all.text(entry)?.into())))
    };
    with_fields(carried, &[name], read).ok()?
}

fn with_fields<T>(
    carried: &Attributes,
    names: &[&str],
    read: impl FnOnce(Fields) -> Result<T, String>,
) -> Result<T> {
    let own: Attributes = carried.iter().filter(|(name, _)| names.contains(&&**name)).cloned().collect();
    with_parsed(&own, |named| read(Fields(named)).map_err(|why| invalid!("{why}")))
}

fn dictionary(entries: Named) -> Result<Dictionary, String> {
    let entry = |(name, value): (std::borrow::Cow<str>, Attr)| {
        let attribute = match value {
            Attr::Dictionary(entries) => Attribute::Dictionary(dictionary(entries)?),
            other => leaf(&other).ok_or_else(|| {
                let shown = other.to_string();
                format!("the attribute {name:?} must be a number, a string, an array or a dictionary, not {shown:.60}")
            })?,
        };
        Ok((name.into_owned(), attribute))
    };
    entries.into_iter().map(entry).collect()
}

fn leaf(value: &Attr) -> Option<Attribute> {
    let dtype_named = |name: &str| DType::ALL.iter().copied().find(|dtype| dtype.mlir_name() == name);
    Some(match value {
        Attr::Bool(value) => Attribute::Scalar(Tensor::from_bits(DType::Bool, (*value).into())),
        Attr::Number { digits, ty } => {
            let dtype = dtype_named(ty.unwrap_or(if digits.contains('.') { "f64" } else { "i64" }))?;
            Attribute::Scalar(Tensor::from_bits(dtype, Source::of(digits).parser().element(dtype).ok()?))
        }
        Attr::Dense(literal) => Attribute::Array(literal.to_tensor().ok()?),
        _ if value.is_string() => Attribute::String(string(value)?),
        // What is left to read is MLIR's `array<f32: 1.0, 2.0>`, of any element type.
        _ => {
            let text = value.to_string();
            let source = Source::of(text.strip_prefix("array<")?);
            let mut parser = source.parser();
            let dtype = dtype_named(parser.word("a type").ok()?)?;
            parser.eat(":");
            let elements = parser.until(">", |parser| parser.element(dtype)).ok()?;
            let bytes = elements.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.size()));
            let buffer = Buffer::copy_of(&bytes.collect_vec()).ok()?;
            Attribute::Array(Tensor::new(TensorType::new(dtype, &[elements.len()]), buffer))
        }
    })
}

fn string(value: &Attr) -> Option<Vec<u8>> {
    match value {
        Attr::String(text) => Some(text.as_bytes().into()),
        Attr::Text(text) => Some(Source::of(text).parser().string_bytes().ok()?.into()),
        _ => None,
    }
}
