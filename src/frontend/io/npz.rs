//! NumPy's `.npz` format: a ZIP archive of `.npy` files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use crate::frontend::common::*;
use crate::saving::write_atomically;
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::Buffer;

/// Reads every array of a file that `numpy.savez` or `savez_compressed` wrote, by name.
pub fn load_npz(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    let path = path.as_ref();
    let malformed = |why: &dyn fmt::Display| malformed!("cannot read {} as .npz: {why}", path.display());
    let file = File::open(path).map_err(|error| io_error("read", path, error))?;
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(|error| malformed(&error))?;
    let mut arrays = BTreeMap::new();
    for number in 0..archive.len() {
        let mut member = archive.by_index(number).map_err(|error| malformed(&error))?;
        let name = member.name().map_err(|error| malformed(&error))?.into_owned();
        let mut bytes = Buffer::zeroed(usize::try_from(member.size()).unwrap_or(usize::MAX))?;
        // The checksum is compared at the end.
        let extra = member.read_exact(bytes.bytes_mut()).and_then(|()| member.read(&mut [0]));
        let extra = extra.map_err(|error| malformed(&format!("{name:?}: {error}")))?;
        require!(extra == 0, malformed(&format!("{name:?} is too long")));
        let array = npy::decode(bytes.bytes(), None, |why| malformed(&format!("{name:?}: {why}")))?;
        let key = name.strip_suffix(".npy").unwrap_or(&name);
        require!(arrays.insert(key.to_owned(), array).is_none(), malformed(&format!("it has {key:?} twice")));
    }
    Ok(arrays)
}

/// Writes named arrays as `numpy.savez` does. An existing file is replaced only if all goes well.
#[track_caller]
pub fn save_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<()> {
    let tensors = super::by_name(arrays, ".npz", None)?;
    for (name, tensor) in &tensors {
        let unnamed = |dtype| unsupported!(".npz cannot name the dtype {dtype} of {name:?}; use safetensors");
        require!(npy::is_named(tensor.dtype()), unnamed(tensor.dtype()));
    }
    write_atomically(path.as_ref(), |file| {
        let mut archive = ZipWriter::new_stream(file);
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for (name, tensor) in &tensors {
            archive.start_file(format!("{name}.npy"), options)?;
            npy::encode(tensor, &mut archive)?;
        }
        archive.finish().map(drop).map_err(io::Error::from)
    })
}
