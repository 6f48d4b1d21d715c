//! Attributes as MLIR has them, before they become the typed fields of an op.

use std::borrow::Cow;
use std::fmt::Display;

use super::spelling::{Identifier, Mlir, Quoted, Signature, element, joined};
use crate::common::*;
use crate::ir::*;

/// The value of an attribute. `Display` gives its MLIR text.
#[derive(Clone, Debug)]
pub(super) enum Attr<'a> {
    Unit,
    Bool(bool),
    /// A number. Its digits are kept as written, so an attribute that is only carried loses no precision.
    Number {
        digits: Cow<'a, str>,
        ty: Option<&'a str>,
    },
    String(Cow<'a, str>),
    Symbol(Cow<'a, str>),
    Ints(Vec<i64>),
    Bools(Vec<bool>),
    Dense(Literal),
    List(Vec<Attr<'a>>),
    Dictionary(Named<'a>),
    Signature(Vec<Type>, Vec<Type>),
    /// `#stablehlo<family CASE>`.
    Enum {
        family: &'a str,
        case: &'a str,
    },
    /// `#stablehlo.name<field = 1, field = [2, 3]>`.
    Record {
        name: &'a str,
        fields: Named<'a>,
    },
    /// The layouts of a convolution's input, kernel and output.
    Layouts(Box<[ConvLayout; 3]>),
    /// Any other attribute, as uninterpreted text.
    Text(Cow<'a, str>),
}

pub(super) type Named<'a> = Vec<(Cow<'a, str>, Attr<'a>)>;

/// The letters for `batch` and `feature` in each of [`Attr::Layouts`].
pub(super) const LAYOUT_LETTERS: [[&str; 2]; 3] = [["b", "f"], ["o", "i"], ["b", "f"]];

impl<'a> Attr<'a> {
    pub fn number(value: impl Display, ty: &'a str) -> Self {
        Self::Number { digits: value.to_string().into(), ty: Some(ty) }
    }

    pub fn int(value: impl Display) -> Self {
        Self::number(value, "i64")
    }

    pub fn float(value: f64, dtype: DType) -> Self {
        Self::number(element(dtype, Tensor::scalar(dtype, value).bits_at(0)), dtype.mlir_name())
    }

    pub fn dims(dims: impl IntoIterator<Item = usize>) -> Self {
        Self::Ints(dims.into_iter().map(|dim| dim as i64).collect())
    }

    /// A dense matrix from rows of `width` elements.
    pub fn matrix<R: AsRef<[i64]>>(rows: &[R], width: usize) -> Self {
        let elements = rows.iter().flat_map(|row| row.as_ref().iter().copied()).collect();
        Self::Dense(Tensor::from_vec(TensorType::new(DType::I64, &[rows.len(), width]), elements).into())
    }

    /// Whether this is a string. One that is not valid UTF-8 is held as `Text`, with its quotes and escapes.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::String(_)) || matches!(self, Self::Text(text) if text.starts_with('"'))
    }

    /// Displays the short form that records and pretty ops use, which has no type and no dialect.
    pub fn bare(&self) -> impl Display {
        fmt::from_fn(move |f| match self {
            Self::Number { digits, .. } => f.write_str(digits),
            Self::Ints(items) => write!(f, "[{}]", joined(items)),
            Self::Bools(items) => write!(f, "[{}]", joined(items)),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(|item| item.bare().to_string()).join(", "))
            }
            Self::Enum { case, .. } => f.write_str(case),
            Self::Layouts(layouts) => {
                let [input, kernel, output] = [0, 1, 2].map(|i| layout_text(&layouts[i], LAYOUT_LETTERS[i]));
                write!(f, "[{input}]x[{kernel}]->[{output}]")
            }
            other => other.fmt(f),
        })
    }
}

fn layout_text(layout: &ConvLayout, [batch, feature]: [&str; 2]) -> String {
    let mut roles = vec![String::new(); layout.spatial.len() + 2];
    (roles[layout.batch], roles[layout.feature]) = (batch.into(), feature.into());
    for (position, &axis) in layout.spatial.iter().enumerate() {
        roles[axis] = position.to_string();
    }
    roles.join(", ")
}

impl Display for Attr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit => f.write_str("unit"),
            Self::Bool(value) => value.fmt(f),
            Self::Number { digits, ty: Some(ty) } => write!(f, "{digits} : {ty}"),
            Self::Number { digits: text, ty: None } | Self::Text(text) => f.write_str(text),
            Self::String(text) => Quoted(text.as_bytes()).fmt(f),
            Self::Symbol(name) => write!(f, "@{}", Identifier(name)),
            Self::Ints(items) if items.is_empty() => f.write_str("array<i64>"),
            Self::Ints(items) => write!(f, "array<i64: {}>", joined(items)),
            Self::Bools(items) if items.is_empty() => f.write_str("array<i1>"),
            Self::Bools(items) => write!(f, "array<i1: {}>", joined(items)),
            Self::Dense(literal) => Mlir(literal).fmt(f),
            Self::List(items) => write!(f, "[{}]", joined(items)),
            Self::Dictionary(entries) => dictionary(entries).fmt(f),
            Self::Signature(params, results) => Signature(params.iter(), results.iter()).fmt(f),
            Self::Enum { family, case } => write!(f, "#stablehlo<{family} {case}>"),
            Self::Record { name, fields } => {
                let fields = fields.iter().map(|(name, value)| format!("{name} = {}", value.bare()));
                write!(f, "#stablehlo.{name}<{}>", joined(fields))
            }
            Self::Layouts(_) => write!(f, "#stablehlo.conv<{}>", self.bare()),
        }
    }
}

/// `{name = value, flag}`.
pub(super) fn dictionary(entries: &Named) -> impl Display {
    let entries = entries.iter().map(|(name, value)| {
        fmt::from_fn(move |f| match value {
            Attr::Unit => Identifier(name).fmt(f),
            _ => write!(f, "{} = {value}", Identifier(name)),
        })
    });
    fmt::from_fn(move |f| write!(f, "{{{}}}", joined(entries.clone())))
}

pub(super) fn take<'a>(entries: &mut Named<'a>, name: &str) -> Option<Attr<'a>> {
    let position = entries.iter().position(|(key, _)| key == name)?;
    Some(entries.remove(position).1)
}

/// Converts attributes to text, which is how the IR carries those that it does not interpret.
pub(super) fn to_carried(entries: &Named) -> Attributes {
    let text = |value: &Attr| if let Attr::Unit = value { String::new() } else { value.to_string() };
    entries.iter().map(|(name, value)| (name.as_ref().into(), text(value).into())).collect()
}

pub(super) fn from_carried(attributes: &Attributes) -> Named<'_> {
    let value = |text| if str::is_empty(text) { Attr::Unit } else { Attr::Text(Cow::Borrowed(text)) };
    attributes.iter().map(|(name, text)| (Cow::Borrowed(&**name), value(&**text))).collect()
}
