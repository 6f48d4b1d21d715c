//! Reads CBOR's tags. Serde has none, so ciborium's tagged types are an enum with these names, which version 1 stored as a tag.

use minicbor_serde::error::DecodeError;
use serde::de::value::{StrDeserializer, U64Deserializer};
use serde::de::{DeserializeSeed, EnumAccess, Error as _, SeqAccess, VariantAccess, Visitor};

use super::read::Reader;

pub(super) const ENUM: &str = "@@TAG@@";
/// The first variant holds an item, and the second a tag and an item.
pub(super) const VARIANTS: [&str; 2] = ["@@UNTAGGED@@", "@@TAGGED@@"];

type Result<T> = std::result::Result<T, DecodeError>;

/// The item that comes next, and the tag before it until that has been handed over.
pub(super) struct Tagged<'a, 'de>(pub &'a mut Reader<'de>, pub Option<u64>);

impl<'de> EnumAccess<'de> for Tagged<'_, 'de> {
    type Error = DecodeError;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self)> {
        let name = StrDeserializer::<DecodeError>::new(VARIANTS[usize::from(self.1.is_some())]);
        Ok((seed.deserialize(name)?, self))
    }
}

impl<'de> VariantAccess<'de> for Tagged<'_, 'de> {
    type Error = DecodeError;

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self)
    }

    fn unit_variant(self) -> Result<()> {
        Err(DecodeError::custom("it has an unexpected tag"))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], _: V) -> Result<V::Value> {
        Err(DecodeError::custom("it has an unexpected tag"))
    }
}

impl<'de> SeqAccess<'de> for Tagged<'_, 'de> {
    type Error = DecodeError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        match self.1.take() {
            Some(tag) => seed.deserialize(U64Deserializer::new(tag)).map(Some),
            None => seed.deserialize(&mut *self.0).map(Some),
        }
    }
}
