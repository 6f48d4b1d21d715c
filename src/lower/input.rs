//! Binary input that is read on demand. A file is never in memory as a whole, so its weights are held only once.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::common::*;
use crate::ir::*;
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::Buffer;

const PAGE_BYTES: usize = 16 << 10;
/// The length of the prefix by which a large constant is looked up among those already read.
const PREFIX_BYTES: usize = 64;

pub(crate) struct Input<'a> {
    pub(super) name: &'a str,
    pub(super) length: usize,
    bytes: Bytes<'a>,
    /// How many more bytes may be copied out, so that a short file cannot stand for a huge one.
    budget: Cell<usize>,
    /// The large constants read so far, by type and prefix. A function and its VJP each list the same weights, and this
    /// lets them share one copy.
    large: RefCell<FxHashMap<(TensorType, Vec<u8>), Literal>>,
}

enum Bytes<'a> {
    Memory(&'a [u8]),
    File { file: File, pages: Vec<OnceCell<Vec<u8>>> },
}

impl<'a> Input<'a> {
    pub fn of_bytes(name: &'a str, bytes: &'a [u8]) -> Self {
        Self::new(name, bytes.len(), Bytes::Memory(bytes))
    }

    pub fn of_file(name: &'a str, file: File, length: usize) -> Self {
        let pages = vec![OnceCell::new(); length.div_ceil(PAGE_BYTES)];
        Self::new(name, length, Bytes::File { file, pages })
    }

    fn new(name: &'a str, length: usize, bytes: Bytes<'a>) -> Self {
        let budget = length.saturating_mul(16).saturating_add(4 << 20).into();
        Self { name, length, bytes, budget, large: RefCell::default() }
    }

    pub(super) fn cursor(&self, range: Range<usize>) -> Cursor<'_> {
        Cursor { input: self, at: range.start, end: range.end.min(self.length) }
    }

    pub(super) fn charge(&self, bytes: usize) -> Result<()> {
        let too_much = || unsupported!("{} expands to more than 16 times its size", self.name);
        self.budget.set(self.budget.get().checked_sub(bytes).ok_or_else(too_much)?);
        Ok(())
    }

    /// Fills `out` with the bytes from `at` on. The caller has checked that they lie within the input.
    fn read(&self, at: usize, out: &mut [u8]) -> Result<()> {
        match &self.bytes {
            Bytes::Memory(bytes) => out.copy_from_slice(&bytes[at..][..out.len()]),
            Bytes::File { file, pages } => {
                let failed = |error| io_error("read", self.name.as_ref(), error);
                let read = |at: usize, out: &mut [u8]| file.read_exact_at(out, at as u64).map_err(failed);
                let (start, within) = (at - at % PAGE_BYTES, at % PAGE_BYTES);
                if out.is_empty() || within + out.len() > PAGE_BYTES {
                    return read(at, out);
                }
                let page = &pages[at / PAGE_BYTES];
                if page.get().is_none() {
                    let mut bytes = vec![0; PAGE_BYTES.min(self.length - start)];
                    read(start, &mut bytes)?;
                    page.get_or_init(|| bytes);
                }
                out.copy_from_slice(&page.get().expect("it has been read")[within..][..out.len()]);
            }
        }
        Ok(())
    }
}

/// The part of the input that is still to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub input: &'a Input<'a>,
    pub at: usize,
    pub end: usize,
}

impl Cursor<'_> {
    pub fn left(&self) -> usize {
        self.end.saturating_sub(self.at)
    }

    pub fn corrupt(&self, why: impl fmt::Display) -> Error {
        malformed!("{} is truncated or corrupt: at byte {}, {why}", self.input.name, self.at)
    }

    /// Splits off the next `count` bytes.
    pub fn take(&mut self, count: usize) -> Result<Self> {
        let left = self.left();
        require!(
            count <= left,
            self.corrupt(format_args!("{count} more bytes are needed, but {left} are there"))
        );
        self.at += count;
        Ok(Self { at: self.at - count, end: self.at, ..*self })
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read(self.take(N)?.at, &mut bytes).map(|()| bytes)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    pub fn to_vec(self) -> Result<Vec<u8>> {
        self.input.charge(self.left())?;
        let mut bytes = vec![0; self.left()];
        self.input.read(self.at.min(self.end), &mut bytes).map(|()| bytes)
    }

    /// Reads all the remaining bytes as the elements of a constant, in MLIR's raw storage format.
    pub fn literal(self, ty: TensorType) -> Result<Literal> {
        let key = (self.left() > PAGE_BYTES)
            .then(|| Ok::<_, Error>((ty.clone(), { self }.take(PREFIX_BYTES)?.to_vec()?)))
            .transpose()?;
        let known = key.as_ref().and_then(|key| self.input.large.borrow().get(key).cloned());
        if let Some(known) = known
            && self.equals(known.stored()?.bytes())?
        {
            return Ok(known);
        }
        self.input.charge(self.left())?;
        let mut buffer = Buffer::zeroed(self.left())?;
        self.input.read(self.at.min(self.end), buffer.bytes_mut())?;
        let misfit = || self.corrupt(format_args!("a {ty} cannot have {} bytes", self.left()));
        let literal = Literal::from_raw(ty.clone(), buffer)?.ok_or_else(misfit)?;
        self.input.large.borrow_mut().extend(key.map(|key| (key, literal.clone())));
        Ok(literal)
    }

    fn equals(mut self, bytes: &[u8]) -> Result<bool> {
        if self.left() != bytes.len() {
            return Ok(false);
        }
        for chunk in bytes.chunks(64 * PAGE_BYTES) {
            if self.take(chunk.len())?.to_vec()? != chunk {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
