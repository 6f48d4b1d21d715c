//! Object code kept on disk, in the folder that `TRACELO_CACHE` names.
//!
//! Each kernel has an entry of its own, so a program that changes compiles only what is new in it. An entry is named by a
//! hash of the version, the CPU and the kernel's source. It holds a checksum, then the objects in CBOR. It appears whole
//! or not at all, so processes can share the folder. The cache only saves time: an entry that cannot be read or written
//! is compiled as if there were none.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::common::*;
use crate::saving::{Access, create_folder};

pub(crate) type Objects = Vec<Vec<u8>>;

fn key(source: &str) -> [u8; 32] {
    Sha256::digest(format!("{}\n{source}", env!("CARGO_PKG_VERSION"))).into()
}

/// Returns an entry for a caller that stores it elsewhere, as a saved PJRT executable does.
pub(super) fn entry(source: &str, objects: &Objects) -> Vec<u8> {
    encode(&key(source), objects)
}

/// Returns the objects of an [`entry`], unless it is for another source.
pub(super) fn restored(source: &str, entry: &[u8]) -> Option<Objects> {
    decode(&key(source), entry)
}

/// Returns the cache's folder, if there is one.
pub(super) fn folder() -> Option<PathBuf> {
    crate::settings::folder_named_by("TRACELO_CACHE").map(PathBuf::from)
}

pub(super) fn get_or_compile(
    folder: &Path,
    source: &str,
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Objects> {
    let key = key(source);
    let path = folder.join(hexadecimal(&key) + ".kernels");
    if let Some(objects) = std::fs::read(&path).ok().and_then(|entry| decode(&key, &entry)) {
        return Ok(objects);
    }
    let objects = vec![compile()?];
    if create_folder(folder).is_ok() {
        _ = Access::OwnerOnly.replace_unsynced(&path, |file| file.write_all(&encode(&key, &objects)));
    }
    Ok(objects)
}

/// Returns a name for a function that does not depend on the program around it.
pub(super) fn name_of(source: &str) -> String {
    format!("kernel_{}", hexadecimal(&key(source)[..16]))
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The key is summed too, so that an entry under another's name counts as damaged.
fn checksum(key: &[u8], payload: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(payload).finalize().into()
}

fn encode(key: &[u8], objects: &Objects) -> Vec<u8> {
    struct Bytes<'a>(&'a [u8]);

    impl serde::Serialize for Bytes<'_> {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_bytes(self.0)
        }
    }
    let objects = objects.iter().map(|object| Bytes(object)).collect_vec();
    let payload = minicbor_serde::to_vec(objects).expect("bytes can be encoded");
    [&checksum(key, &payload), &payload[..]].concat()
}

fn decode(key: &[u8], entry: &[u8]) -> Option<Objects> {
    let (_, payload) = entry.split_first_chunk().filter(|(sum, payload)| **sum == checksum(key, payload))?;
    Some(minicbor_serde::from_slice::<Vec<&[u8]>>(payload).ok()?.into_iter().map_into().collect())
}
