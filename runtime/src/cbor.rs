//! Values as CBOR, which is the structured part of every file that Tracelo writes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::*;

/// Enough for a plan whose loops and branches nest as deep as a module's may.
const DEEPEST: usize = 384;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match ciborium::into_writer(value, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) => Err(invalid!("cannot encode the state: {error}").caused_by(error)),
    }
}

/// Decodes exactly `bytes`, which messages call `what`.
pub fn decode<T: DeserializeOwned>(what: &str, mut bytes: &[u8]) -> Result<T> {
    let reason = match ciborium::de::from_reader_with_recursion_limit(&mut bytes, DEEPEST) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(ciborium::de::Error::Io(_)) => "it is cut short".into(),
        Err(ciborium::de::Error::Semantic(_, reason)) => reason.escape_debug().to_string(),
        Err(_) => "it is not well-formed".into(),
    };
    Err(malformed!("cannot decode {what}: {reason}"))
}
