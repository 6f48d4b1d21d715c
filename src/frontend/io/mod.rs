//! Arrays in files.

mod npy;
mod npz;
mod safetensors;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

pub use self::npz::{load_npz, save_npz};
pub use self::safetensors::{Safetensors, load_safetensors, save_safetensors};
use super::Array;
use crate::error::io_error;
use crate::ir::*;

/// The data of arrays whose names differ from one another, and from the one that the format has `reserved`.
#[track_caller]
fn by_name<'a>(
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
    format: &str,
    reserved: Option<&str>,
) -> Result<BTreeMap<String, &'a Tensor>> {
    let mut tensors = BTreeMap::new();
    for (name, array) in arrays {
        let name = name.as_ref();
        let is_free = Some(name) != reserved && tensors.insert(name.to_owned(), array.tensor()?).is_none();
        require!(is_free, invalid!("cannot write {format}: the name {name:?} is taken"));
    }
    Ok(tensors)
}

/// Replaces `path` only once all is written, so that a failure loses nothing.
pub(super) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let attempt = || {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return write(&mut File::create(path)?);
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Unlike the default, `create_new` gives the permissions that any new file has.
        let mut file =
            BufWriter::new(tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?);
        write(&mut file)?;
        file.into_inner()?.persist(path)?;
        Ok(())
    };
    attempt().map_err(|error| io_error("write", path, error))
}
