//! Object code kept on disk, in the folder that `TRACELO_CACHE` names.
//!
//! An entry is named by a hash of the version, the CPU and the kernels' source. It holds a checksum, then
//! each object with its length. It appears whole or not at all, so processes can share the folder. The
//! cache only saves time: an entry that cannot be read or written is compiled as if there were none.

use std::io::Write;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::llvm::Target;
use crate::error::Result;

type Objects = Vec<Vec<u8>>;

pub(super) fn get_or_compile(
    source: impl FnOnce() -> String,
    compile: impl FnOnce() -> Result<Objects>,
) -> Result<Objects> {
    let Some(folder) = std::env::var_os("TRACELO_CACHE").filter(|value| !value.is_empty() && value != "off")
    else {
        return compile();
    };
    let key = Sha256::digest(format!("{}\n{:?}\n{}", env!("CARGO_PKG_VERSION"), Target::host(), source()));
    let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = PathBuf::from(&folder).join(name + ".kernels");
    if let Some(objects) = std::fs::read(&path).ok().and_then(|entry| decode(&key, &entry)) {
        return Ok(objects);
    }
    let objects = compile()?;
    let _ = write_atomically(folder.as_ref(), &path, &encode(&key, &objects));
    Ok(objects)
}

/// The key is summed too, so that an entry under another's name counts as damaged.
fn checksum(key: &[u8], payload: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(payload).finalize().into()
}

fn encode(key: &[u8], objects: &Objects) -> Vec<u8> {
    let payload: Vec<u8> = objects
        .iter()
        .flat_map(|object| [&(object.len() as u64).to_le_bytes(), &object[..]].concat())
        .collect();
    [&checksum(key, &payload), &payload[..]].concat()
}

fn decode(key: &[u8], entry: &[u8]) -> Option<Objects> {
    let (_, mut rest) = entry.split_first_chunk().filter(|(sum, payload)| **sum == checksum(key, payload))?;
    let mut objects = Vec::new();
    while let Some((length, tail)) = rest.split_first_chunk() {
        let (object, tail) = tail.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        objects.push(object.to_vec());
        rest = tail;
    }
    Some(objects)
}

fn write_atomically(folder: &Path, path: &Path, entry: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(entry)?;
    file.persist(path)?;
    Ok(())
}
