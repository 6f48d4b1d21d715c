//! Users' own serde values as CBOR, for saved programs, callbacks and colocated state.
//!
//! Version 1 of those formats has a unit as `null` and a `char` as text, and a float in any width that holds it exactly.
//! `minicbor_serde` has an empty array and a number for the first two, and follows nesting to any depth. So `read` and
//! `write` wrap it, and leave it all that the two agree on.

mod read;
mod tags;
mod write;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::*;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut serializer = minicbor_serde::Serializer::new(Vec::new());
    match write::CharsAsText(value).serialize(serializer.serialize_unit_as_null(true)) {
        Ok(()) => Ok(serializer.into_encoder().into_writer()),
        Err(error) => Err(invalid!("cannot encode the state: {error}").caused_by(error)),
    }
}

/// Decodes exactly `bytes`, which messages call `what`.
pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    let mut reader = read::Reader::new(bytes);
    let reason = match T::deserialize(&mut reader) {
        Ok(value) if reader.rest().is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", reader.rest().len()),
        Err(error) if error.to_string().starts_with("end of input") => "it is cut short".into(),
        Err(error) => error.to_string().escape_debug().to_string(),
    };
    Err(malformed!("cannot decode {what}: {reason}"))
}

#[cfg(test)]
#[path = "../../../tests/unit/cbor.rs"]
mod tests;
