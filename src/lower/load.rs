//! Reads a file or bytes in any supported format, which it recognizes by the first bytes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::exported::{is_exported, read_exported};
use super::input::Input;
use super::read::{MAGIC, Source, read_bytecode};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::error::io_error;

/// Returns the reader of the binary format that `bytes` begin, or `None` for text.
fn binary_reader(bytes: &[u8]) -> Option<fn(&Input) -> Result<Program>> {
    if tracelo_runtime::file::is_compiled(bytes) {
        return Some(|input| {
            Err(invalid!("{} is a compiled program, which can be run but holds no module", input.name))
        });
    }
    match *bytes.first_chunk()? {
        MAGIC => Some(|input| read_bytecode(input.cursor(0..usize::MAX))),
        start => is_exported(start).then_some(read_exported),
    }
}

/// Runs a reader on a large enough stack and in the standard floating-point mode. Every reader recurses over regions,
/// and the caller's thread may have a small stack or another mode.
fn with_room<T>(read: impl FnOnce() -> T) -> T {
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    stacker::maybe_grow(4 << 20, 16 << 20, read)
}

pub(crate) fn read_bytes(name: &str, bytes: &[u8]) -> Result<Program> {
    with_room(|| {
        binary_reader(bytes)
            .map_or_else(|| Source::new(name, bytes).read(), |read| read(&Input::of_bytes(name, bytes)))
    })
}

/// Reads each program in the input, with the number of its first line. Only text can hold more than one.
pub(crate) fn read_parts(name: &str, bytes: &[u8]) -> Vec<(u32, Result<Program>)> {
    match binary_reader(bytes) {
        Some(_) => vec![(1, read_bytes(name, bytes))],
        None => with_room(|| Source::new(name, bytes).read_parts()),
    }
}

pub(crate) fn read_file(path: &Path) -> Result<Program> {
    let (name, failed, mut bytes) =
        (path.display().to_string(), |error| io_error("read", path, error), Vec::new());
    let mut file = File::open(path).map_err(failed)?;
    let metadata = (&file).take(8).read_to_end(&mut bytes).and_then(|_| file.metadata()).map_err(failed)?;
    // The binary readers seek, so anything but a regular file, such as a pipe, is read into memory first.
    if let Some(read) = binary_reader(&bytes).filter(|_| metadata.is_file()) {
        return with_room(|| read(&Input::of_file(&name, file, metadata.len() as usize)));
    }
    file.read_to_end(&mut bytes).map_err(failed)?;
    read_bytes(&name, &bytes)
}
