//! Reads arrays, maps and `null` itself, so that it sees every nested value, and has `minicbor_serde` read the rest.

use minicbor_serde::error::DecodeError;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};

use super::tags;

/// Deeper nesting is refused, so that a damaged file cannot overflow the stack.
const MOST_LEVELS: usize = 256;

// An item's first byte is one of these.
const ARRAY: std::ops::Range<u8> = 0x80..0xa0;
const MAP: std::ops::Range<u8> = 0xa0..0xc0;
const TAG: std::ops::Range<u8> = 0xc0..0xe0;
const BIG_INTEGER: std::ops::Range<u8> = 0xc2..0xc4;
const NULL: u8 = 0xf6;
const BREAK: u8 = 0xff;

type Result<T> = std::result::Result<T, DecodeError>;

pub(super) struct Reader<'de> {
    inner: minicbor_serde::Deserializer<'de>,
    levels: usize,
}

/// The items of an array or the entries of a map, and how many are left if that is known.
struct Items<'a, 'de>(&'a mut Reader<'de>, Option<u64>);

impl<'de> Reader<'de> {
    pub fn new(bytes: &'de [u8]) -> Self {
        Self { inner: minicbor_serde::Deserializer::new(bytes), levels: 0 }
    }

    pub fn rest(&self) -> &'de [u8] {
        &self.inner.decoder().input()[self.inner.decoder().position()..]
    }

    fn is_at(&self, firsts: std::ops::Range<u8>) -> bool {
        self.rest().first().is_some_and(|first| firsts.contains(first))
    }

    /// Steps over the next byte if it is this one.
    fn skips(&mut self, byte: u8) -> bool {
        let (is_next, decoder) = (self.rest().first() == Some(&byte), self.inner.decoder_mut());
        decoder.set_position(decoder.position() + usize::from(is_next));
        is_next
    }

    /// Enters the array or the map that comes next.
    fn nested<T>(&mut self, visit: impl FnOnce(Items<'_, 'de>) -> Result<T>) -> Result<T> {
        let (is_map, decoder) = (self.is_at(MAP), self.inner.decoder_mut());
        let count = if is_map { decoder.map()? } else { decoder.array()? };
        self.deeper(|reader| visit(Items(reader, count)))
    }

    fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        require!(self.levels < MOST_LEVELS, DecodeError::custom("it is nested too deeply"));
        self.levels += 1;
        let value = read(self);
        self.levels -= 1;
        value
    }

    /// Whether a variant of [`tags::ENUM`] comes next in the form of any other enum, which is how `encode` writes it.
    fn is_at_tag_variant(&self) -> bool {
        matches!(self.rest(), [0xa1, _, name @ ..] if tags::VARIANTS.iter().any(|it| name.starts_with(it.as_bytes())))
    }
}

/// Reads each of the types in a list as the one after the arrow, from which its visitor narrows it.
macro_rules! scalars {
    ($($($method:ident)* => $widest:ident,)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.inner.$widest(visitor)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_at_tag_variant() || (self.is_at(TAG) && !self.is_at(BIG_INTEGER)) {
            self.deserialize_enum(tags::ENUM, &tags::VARIANTS, visitor)
        } else if self.is_at(ARRAY) {
            self.nested(|items| visitor.visit_seq(items))
        } else if self.is_at(MAP) {
            self.nested(|entries| visitor.visit_map(entries))
        } else if self.skips(NULL) {
            visitor.visit_unit()
        } else {
            self.inner.deserialize_any(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.skips(NULL) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, name: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if name == tags::ENUM && !self.is_at_tag_variant() {
            let tag = self.is_at(TAG).then(|| self.inner.decoder_mut().tag()).transpose()?;
            return self.deeper(|reader| visitor.visit_enum(tags::Tagged(reader, tag.map(|it| it.as_u64()))));
        }
        if self.is_at(MAP) {
            return self.nested(|entry| visitor.visit_enum(MapAccessDeserializer::new(entry)));
        }
        visitor.visit_enum(BorrowedStrDeserializer::new(self.inner.decoder_mut().str()?))
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    scalars! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => deserialize_i64,
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => deserialize_u64,
        deserialize_i128 => deserialize_i128,
        deserialize_u128 => deserialize_u128,
        deserialize_f32 deserialize_f64 => deserialize_f64,
    }

    serde::forward_to_deserialize_any! {
        bool char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = DecodeError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        match &mut self.1 {
            Some(0) => return Ok(None),
            Some(left) => *left -= 1,
            None if self.0.skips(BREAK) => return Ok(None),
            None => {}
        }
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = DecodeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(&mut *self.0)
    }
}
