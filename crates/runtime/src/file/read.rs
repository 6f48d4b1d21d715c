//! Opens a file, and verifies its checksum before anything in it is trusted.

use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memmap2::Mmap;
use serde::de::DeserializeOwned;

use super::{Index, MAGIC, Span, VERSION};
use crate::common::*;
use crate::error::io_error;
use crate::execute::team;
use crate::tensor::{Buffer, DType, Lent, Tensor, TensorType};

/// A thread reads or checksums this many bytes at a time.
const CHUNK_BYTES: usize = 2 << 20;

/// A file whose checksum holds.
#[derive(Clone)]
pub struct File {
    /// The name by which messages call the file.
    pub name: Arc<str>,
    contents: Arc<Contents>,
}

enum Contents {
    Mapped(Mmap),
    Copied(Buffer),
}

/// A blob, which keeps the whole file in memory.
struct Part(Arc<Contents>, Range<usize>);

/// Whether a file that starts with these bytes is a compiled program. Eight are enough to tell.
pub fn is_compiled(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

impl File {
    /// `threads` is how many threads read the file and verify the checksum. Unless it `is_mapped`, the file is read
    /// into memory of our own, which nothing that later happens to it can change.
    pub fn open(path: &Path, threads: usize, is_mapped: bool) -> Result<(Self, Index)> {
        let (name, failed) = (path.display().to_string(), |error| io_error("read", path, error));
        let mut file = std::fs::File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let contents = if !metadata.is_file() {
            // A pipe has no length, and cannot be mapped.
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(failed)?;
            return Self::copy_of(&name, &bytes, threads);
        } else if is_mapped {
            // SAFETY: as with a shared library, whoever asks for a mapping promises not to write the file while it is loaded.
            let mapping = unsafe { Mmap::map(&file) }.map_err(failed)?;
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            Contents::Mapped(mapping)
        } else {
            let mut copy = Buffer::snug(metadata.len() as usize)?;
            read_all(&file, copy.bytes_mut(), threads).map_err(failed)?;
            Contents::Copied(copy)
        };
        Self { name: name.into(), contents: contents.into() }.checked(threads)
    }

    pub fn copy_of(name: &str, bytes: &[u8], threads: usize) -> Result<(Self, Index)> {
        let mut copy = Buffer::zeroed(bytes.len())?;
        copy.bytes_mut().copy_from_slice(bytes);
        Self { name: name.into(), contents: Contents::Copied(copy).into() }.checked(threads)
    }

    fn checked(self, threads: usize) -> Result<(Self, Index)> {
        let (name, all) = (&self.name, self.contents.bytes());
        let damaged = || malformed!("{name} is cut short or damaged");
        require!(
            is_compiled(all),
            malformed!("{name} is not a compiled program; `tracelo compile` writes one")
        );
        let version = self.version().ok_or_else(damaged)?;
        require!(
            (1..=VERSION).contains(&version),
            unsupported!(
                "{name} has format version {version}, but this release reads versions 1 to {VERSION}"
            )
        );
        let (summed, checksum) = all.split_last_chunk().ok_or_else(damaged)?;
        let (body, offset) = summed.split_last_chunk().ok_or_else(damaged)?;
        let index = body.get(u64::from_le_bytes(*offset) as usize..).ok_or_else(damaged)?;
        let holds = self.contents.checksum(summed.len(), threads) == u32::from_le_bytes(*checksum);
        require!(holds, malformed!("{name} is cut short or damaged: its checksum does not hold"));
        let index = self.decode(index)?;
        Ok((self, index))
    }

    pub(crate) fn version(&self) -> Option<u32> {
        Some(u32::from_le_bytes(*self.contents.bytes().strip_prefix(MAGIC)?.first_chunk()?))
    }

    pub(crate) fn size(&self) -> usize {
        self.contents.bytes().len()
    }

    pub(crate) fn bytes(&self, Span { offset, bytes }: Span) -> Result<&[u8]> {
        let found = self.contents.bytes().get(offset..).and_then(|rest| rest.get(..bytes));
        found.ok_or_else(|| malformed!("{} names bytes beyond its end", self.name))
    }

    /// Returns a blob's bytes without copying them.
    pub(crate) fn tensor(&self, span: Span) -> Result<Tensor> {
        let part = Part(self.contents.clone(), span.offset..span.offset + self.bytes(span)?.len());
        Ok(Tensor::new(TensorType::new(DType::U8, &[span.bytes]), Buffer::lent(part)))
    }

    pub(crate) fn decoded<T: DeserializeOwned>(&self, span: Span) -> Result<T> {
        self.decode(self.bytes(span)?)
    }

    fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        let failed = |reason: String| malformed!("cannot decode {}: {}", self.name, reason.escape_debug());
        minicbor_serde::from_slice(bytes).map_err(|error| failed(error.to_string()))
    }
}

fn read_all(file: &std::fs::File, bytes: &mut [u8], threads: usize) -> std::io::Result<()> {
    let (chunks, outcome) = (bytes.chunks_mut(CHUNK_BYTES).map(Mutex::new).collect_vec(), Mutex::new(Ok(())));
    team::run(threads.min(chunks.len()).max(1), chunks.len(), &|_, number| {
        if let Err(error) = file.read_exact_at(&mut chunks[number].lock(), (number * CHUNK_BYTES) as u64) {
            *outcome.lock() = Err(error);
        }
    });
    outcome.into_inner()
}

impl Contents {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping,
            Self::Copied(buffer) => buffer.bytes(),
        }
    }

    /// Returns the CRC-32 of the first `length` bytes. It also maps every page, so that the first call takes no faults.
    fn checksum(&self, length: usize, threads: usize) -> u32 {
        let chunks = self.bytes()[..length].chunks(CHUNK_BYTES);
        let sums = chunks.map(|chunk| (chunk, Mutex::new(crc32fast::Hasher::new()))).collect_vec();
        team::run(threads.min(sums.len()).max(1), sums.len(), &|_, number| {
            let (chunk, sum) = &sums[number];
            #[cfg(target_os = "linux")]
            if let Self::Mapped(mapping) = self {
                let _ =
                    mapping.advise_range(memmap2::Advice::PopulateRead, number * CHUNK_BYTES, chunk.len());
            }
            sum.lock().update(chunk);
        });
        let mut whole = crc32fast::Hasher::new();
        sums.iter().for_each(|(_, sum)| whole.combine(&sum.lock()));
        whole.finalize()
    }
}

impl Lent for Part {
    fn bytes(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }
}
