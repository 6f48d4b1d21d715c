//! A file of weights that stays open, so that each array can be read when it is asked for.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tracelo_runtime::error::io_error;

use crate::common::*;

pub(super) struct Opened {
    path: PathBuf,
    pub file: Mutex<File>,
    /// The file's [`version`] when it was opened.
    version: (u64, Option<SystemTime>),
}

/// Returns the file's length and the time of its last write.
fn version(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl Opened {
    /// A pipe is copied to a temporary file first.
    pub fn new(path: &Path) -> Result<Arc<Self>> {
        let open = || {
            let mut file = File::open(path)?;
            if !file.metadata()?.is_file() {
                let mut pipe = std::mem::replace(&mut file, tempfile::tempfile()?);
                io::copy(&mut pipe, &mut file)?;
                file.rewind()?;
            }
            Ok(Arc::new(Self { path: path.into(), version: version(&file)?, file: file.into() }))
        };
        open().map_err(|error| io_error("read", path, error))
    }

    pub fn len(&self) -> u64 {
        self.version.0
    }

    /// Fills `bytes` from `start` on, unless the file has been written to since it was opened.
    pub fn read_array(&self, name: &str, start: u64, bytes: &mut [u8]) -> Result<()> {
        let (mut file, path) = (self.file.lock(), self.path.display());
        let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(bytes));
        require!(
            version(&file).is_ok_and(|now| now == self.version),
            error!(Io, "cannot read {name:?}: {path} has been written to since it was opened")
        );
        read.map_err(|error| io_error("read", &self.path, error))
    }
}

/// Says what a file that starts with these bytes is, for a reader that expected something else.
pub(super) fn other_format(prefix: &[u8]) -> Option<&'static str> {
    Some(match prefix {
        [b'v', b'e', b'r', b's', ..] => {
            "it is a pointer of Git LFS; fetch the file itself with `git lfs pull`"
        }
        [b'P', b'K', ..] => "it is a ZIP archive, as a PyTorch checkpoint or a .npz file is",
        [b'G', b'G', b'U', b'F', ..] => "it is a GGUF file, which `Gguf::open` reads",
        _ => return None,
    })
}
