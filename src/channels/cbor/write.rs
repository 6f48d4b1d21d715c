//! Writes a `char` as text at any depth. As a number, it could not be read back from an untagged enum.

use serde::ser::{self, Serialize, Serializer};

/// Wraps a value, a serializer, or the part of a serializer that writes a collection.
pub(super) struct CharsAsText<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for CharsAsText<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(CharsAsText(serializer))
    }
}

type Name = &'static str;

/// Forwards methods of a serializer. One with a `+` also takes a nested value, and one with a `->` starts a collection.
macro_rules! forward {
    ($($method:ident($($argument:ident: $ty:ty),*))*) => {$(
        fn $method(self, $($argument: $ty),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument),*)
        }
    )*};
    ($($method:ident($($argument:ident: $ty:ty),*) + value)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($argument: $ty,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($argument,)* &CharsAsText(value))
        }
    )*};
    ($($method:ident($($argument:ident: $ty:ty),*) -> $collection:ident)*) => {$(
        type $collection = CharsAsText<S::$collection>;

        fn $method(self, $($argument: $ty),*) -> Result<Self::$collection, S::Error> {
            self.0.$method($($argument),*).map(CharsAsText)
        }
    )*};
}

impl<S: Serializer> Serializer for CharsAsText<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_char(self, x: char) -> Result<S::Ok, S::Error> {
        self.0.serialize_str(x.encode_utf8(&mut [0; 4]))
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    forward! {
        serialize_i8(x: i8) serialize_i16(x: i16) serialize_i32(x: i32) serialize_i64(x: i64) serialize_i128(x: i128)
        serialize_u8(x: u8) serialize_u16(x: u16) serialize_u32(x: u32) serialize_u64(x: u64) serialize_u128(x: u128)
        serialize_bool(x: bool) serialize_f32(x: f32) serialize_f64(x: f64) serialize_str(x: &str) serialize_bytes(x: &[u8])
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }
    forward! {
        serialize_some() + value
        serialize_newtype_struct(name: Name) + value
        serialize_newtype_variant(name: Name, index: u32, variant: Name) + value
    }
    forward! {
        serialize_seq(len: Option<usize>) -> SerializeSeq
        serialize_tuple(len: usize) -> SerializeTuple
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeTupleVariant
        serialize_map(len: Option<usize>) -> SerializeMap
        serialize_struct(name: Name, len: usize) -> SerializeStruct
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeStructVariant
    }
}

macro_rules! collections {
    ($($collection:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<S: ser::$collection> ser::$collection for CharsAsText<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &CharsAsText(value))
            })*

            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

collections! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
