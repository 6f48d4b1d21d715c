//! Takes typed values out of named attributes.

use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::{Attr, Named, take};
use crate::lower::read::{Source, parse_integer};
use tracelo_runtime::tensor::FloatFormat;

/// The most integers that a dense attribute other than a constant's value may stand for.
const MAX_LIST_LENGTH: usize = 1 << 22;

/// What is wrong with an op; the reader adds which op, and where.
#[derive(derive_more::From)]
pub(in crate::lower) enum Fault {
    UnknownOp,
    #[from(String, &str)]
    Invalid(String),
}

/// The attributes that have not been taken yet.
pub(in crate::lower) struct Fields<'a>(pub Named<'a>);

impl<'a> Fields<'a> {
    pub fn optional<T: FromAttr<'a>>(&mut self, name: &str) -> Result<Option<T>, String> {
        let Some(attr) = take(&mut self.0, name) else { return Ok(None) };
        T::from_attr(attr).map(Some).ok_or_else(|| format!("`{name}` must be {}", T::EXPECTED))
    }

    /// Returns a string attribute without taking it out.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|(key, value)| match value {
            Attr::String(text) if key == name => Some(&**text),
            _ => None,
        })
    }

    pub fn required<T: FromAttr<'a>>(&mut self, name: &str) -> Result<T, String> {
        self.optional(name)?.ok_or_else(|| format!("the attribute `{name}` is missing"))
    }

    pub fn or_default<T: FromAttr<'a> + Default>(&mut self, name: &str) -> Result<T, String> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    pub fn case<T>(&mut self, name: &str, from_name: fn(&str) -> Option<T>) -> Result<T, String> {
        let Case(case) = self.required(name)?;
        from_name(&case).ok_or_else(|| format!("`{name}` cannot be {case:?}"))
    }

    /// Fails if any attribute has not been taken.
    pub fn finish(self) -> Result<(), String> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(format!("unknown field {name:?}")))
    }
}

pub(in crate::lower) trait FromAttr<'a>: Sized {
    const EXPECTED: &'static str;

    fn from_attr(attr: Attr<'a>) -> Option<Self>;
}

/// A case of some enum.
pub(in crate::lower) struct Case(pub String);

pub(in crate::lower) struct Symbol(pub Arc<str>);

macro_rules! from_attr {
    ($($ty:ty, $expected:literal, |$attr:ident| $body:expr;)*) => {$(
        impl<'a> FromAttr<'a> for $ty {
            const EXPECTED: &'static str = $expected;

            fn from_attr($attr: Attr<'a>) -> Option<Self> {
                $body
            }
        }
    )*};
}

from_attr! {
    Attr<'a>, "an attribute", |attr| Some(attr);
    i64, "an integer", |attr| integer(&attr);
    i32, "a 32-bit integer", |attr| integer(&attr);
    u64, "an integer that is not negative", |attr| integer(&attr);
    u32, "a 32-bit integer that is not negative", |attr| integer::<i32>(&attr)?.try_into().ok();
    usize, "an integer that is not negative", |attr| integer::<i64>(&attr)?.try_into().ok();
    Dims, "a list of integers that are not negative", |attr| {
        Vec::<i64>::from_attr(attr)?.into_iter().map(|item| item.try_into().ok()).collect()
    };
    Vec<i64>, "a list of integers", |attr| match attr {
        Attr::Ints(items) => Some(items),
        Attr::Bools(items) => Some(items.into_iter().map(i64::from).collect()),
        Attr::List(items) => items.iter().map(integer).collect(),
        Attr::Dense(literal) if literal.ty().rank() <= 1 => dense_integers(&literal),
        _ => None,
    };
    Vec<Vec<i64>>, "a matrix of integers", |attr| {
        let literal = Literal::from_attr(attr)?;
        let [rows @ 0..=MAX_LIST_LENGTH, width] = literal.ty().shape[..] else { return None };
        let elements = dense_integers(&literal)?;
        Some((0..rows).map(|row| elements[row * width..][..width].to_vec()).collect())
    };
    bool, "true or false", |attr| match attr {
        Attr::Bool(value) => Some(value),
        Attr::Unit => Some(true),
        Attr::Number { ty: Some("i1"), .. } => Some(integer::<i64>(&attr)? != 0),
        _ => None,
    };
    Float, "a float", |attr| {
        let Attr::Number { digits, ty } = attr else { return None };
        let format = FloatFormat::of(if ty == Some("f32") { DType::F32 } else { DType::F64 })?;
        let bits = match digits.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok()?,
            None => format.encode(digits.parse().ok()?),
        };
        Some(Float::new(format.decode(bits)))
    };
    Arc<str>, "a string", |attr| if let Attr::String(text) = attr { Some(text.into()) } else { None };
    Symbol, "a symbol", |attr| if let Attr::Symbol(name) = attr { Some(Symbol(name.into())) } else { None };
    Literal, "dense elements", |attr| match attr {
        Attr::Dense(literal) => Some(literal),
        // Elements of `index` are kept as text.
        Attr::Text(text) => Source::of(&text).read_literal().ok(),
        _ => None,
    };
    Vec<Attr<'a>>, "a list", |attr| if let Attr::List(items) = attr { Some(items) } else { None };
    (Vec<Type>, Vec<Type>), "a function type", |attr| {
        if let Attr::Signature(params, results) = attr { Some((params, results)) } else { None }
    };
    Case, "the case of an enum", |attr| match attr {
        Attr::Enum { case, .. } => Some(Case(case.into())),
        Attr::String(case) => Some(Case(case.into())),
        Attr::Text(text) => Some(Case(text.strip_prefix("#chlo<")?.strip_suffix('>')?.split_once(' ')?.1.into())),
        _ => None,
    };
    Fields<'a>, "a dictionary or dimension numbers", |attr| match attr {
        Attr::Record { fields, .. } | Attr::Dictionary(fields) => Some(Fields(fields)),
        _ => None,
    };
}

fn integer<T: TryFrom<i128>>(attr: &Attr) -> Option<T> {
    match attr {
        Attr::Number { digits, .. } => parse_integer(digits)?.try_into().ok(),
        Attr::Bool(value) => i128::from(*value).try_into().ok(),
        _ => None,
    }
}

fn dense_integers(literal: &Literal) -> Option<Vec<i64>> {
    let tensor = (literal.ty().len() <= MAX_LIST_LENGTH).then(|| literal.to_tensor())?.ok()?;
    match tensor.dtype() {
        DType::I64 => Some(tensor.elements().to_vec()),
        DType::I32 => Some(tensor.elements::<i32>().iter().map(|&item| item.into()).collect()),
        DType::Bool => Some(tensor.bytes().iter().map(|&item| item.into()).collect()),
        _ => None,
    }
}
