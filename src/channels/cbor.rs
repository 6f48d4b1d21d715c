//! Values as CBOR.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::*;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match ciborium::into_writer(value, &mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) => Err(invalid!("cannot encode the state: {error}").caused_by(error)),
    }
}

/// Decodes exactly `bytes`, which messages call `what`.
pub(crate) fn decode<T: DeserializeOwned>(what: &str, mut bytes: &[u8]) -> Result<T> {
    let reason = match ciborium::from_reader(&mut bytes) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(ciborium::de::Error::Io(_)) => "it is cut short".into(),
        Err(ciborium::de::Error::Semantic(_, reason)) => reason.escape_debug().to_string(),
        Err(_) => "it is not well-formed".into(),
    };
    Err(malformed!("cannot decode {what}: {reason}"))
}
