//! The start of a GGUF file: its metadata, and where each tensor lies.
//!
//! No count in the file is trusted. Memory is taken only for bytes that are there, and a header has at most 100 MB of them.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;

use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::{Buffer, addressable};

use super::GgufValue;
use super::types::{Storage, tensor_type};
use crate::frontend::common::*;
use crate::frontend::io::opened::{Opened, other_format};

const MOST_HEADER_BYTES: u64 = 100_000_000;
const MOST_AXES: u32 = 4;
/// The format's limit on the length of a key. It also serves for a tensor's name.
const MOST_NAME_BYTES: usize = 65_535;
const MOST_NESTING: usize = 8;
const DEFAULT_ALIGNMENT: u32 = 32;

/// The numbers of the types of metadata that are not in [`NUMBERS`].
const TEXT: u32 = 8;
const LIST: u32 = 9;
const NUMBERS: [(u32, DType); 11] = [
    (0, DType::U8),
    (1, DType::I8),
    (2, DType::U16),
    (3, DType::I16),
    (4, DType::U32),
    (5, DType::I32),
    (6, DType::F32),
    (7, DType::Bool),
    (10, DType::U64),
    (11, DType::I64),
    (12, DType::F64),
];

pub(super) struct Header {
    pub metadata: BTreeMap<String, GgufValue>,
    pub tensors: BTreeMap<String, Stored>,
}

pub(super) struct Stored {
    /// The place of its first byte in the file.
    pub start: u64,
    pub type_number: u32,
    /// Its elements, or the bytes of its blocks as `u8[..., blocks, bytes]`. A type that we do not know has no bytes here.
    pub ty: TensorType,
}

struct Reader<'a, R> {
    source: R,
    path: &'a Path,
    position: u64,
    file_len: u64,
    /// What is being read, for messages.
    place: String,
}

impl Header {
    pub fn read(file: &Opened, path: &Path) -> Result<Self> {
        let source = file.file.lock();
        let place = "its header".into();
        Reader { source: BufReader::new(&*source), path, position: 0, file_len: file.len(), place }.header()
    }
}

impl<R: Read> Reader<'_, R> {
    fn malformed(&self, why: impl fmt::Display) -> Error {
        malformed!("cannot read {} as GGUF: {why}", self.path.display())
    }

    fn misfit(&self, why: impl fmt::Display) -> Error {
        self.malformed(format_args!("{} {why}", self.place))
    }

    fn header(&mut self) -> Result<Header> {
        let magic = self.bytes::<4>()?;
        require!(
            &magic == b"GGUF",
            self.malformed(other_format(&magic).unwrap_or("it does not start with `GGUF`"))
        );
        let (version, path) = (self.u32()?, self.path.display());
        require!(
            !matches!(version.swap_bytes(), 2 | 3),
            unsupported!("{path} is a big-endian GGUF file; `gguf-convert-endian` converts it")
        );
        require!(
            matches!(version, 2 | 3),
            unsupported!("{path} has version {version} of GGUF, and Tracelo reads 2 and 3")
        );
        let (tensor_count, key_count) = (self.u64()?, self.u64()?);
        let metadata = self.named("key", key_count, |own| own.u32().and_then(|kind| own.value(kind)))?;
        let mut tensors = self.named("tensor", tensor_count, Self::tensor)?;
        let alignment = match metadata.get("general.alignment") {
            Some(value) => {
                value.as_numbers().and_then(|it| it.item::<u32>().ok()).filter(|it| it.is_power_of_two())
            }
            None => Some(DEFAULT_ALIGNMENT),
        };
        let alignment = alignment
            .ok_or_else(|| self.malformed("\"general.alignment\" is not a power of two of type u32"))?;
        self.locate(&mut tensors, alignment.into())?;
        Ok(Header { metadata, tensors })
    }

    fn named<T>(
        &mut self,
        what: &str,
        count: u64,
        read: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        let mut all = BTreeMap::new();
        for number in 1..=count {
            self.place = format!("the name of {what} {number} of {count}");
            let name = self.text()?;
            require!(name.len() <= MOST_NAME_BYTES, self.misfit(format_args!("has {} bytes", name.len())));
            self.place = format!("the {what} {:?}", format!("{name:.200}"));
            require!(all.insert(name, read(self)?).is_none(), self.misfit("is there twice"));
        }
        Ok(all)
    }

    fn value(&mut self, kind: u32) -> Result<GgufValue> {
        match kind {
            TEXT => self.text().map(GgufValue::Text),
            LIST => self.list(1),
            _ => self.numbers(kind, None),
        }
    }

    fn list(&mut self, depth: usize) -> Result<GgufValue> {
        require!(depth <= MOST_NESTING, self.misfit(format_args!("nests more than {MOST_NESTING} lists")));
        let (kind, count) = (self.u32()?, self.u64()?);
        match kind {
            TEXT => (0..count).map(|_| self.text()).try_collect().map(GgufValue::Texts),
            LIST => (0..count).map(|_| self.list(depth + 1)).try_collect().map(GgufValue::Lists),
            _ => self.numbers(kind, Some(count)),
        }
    }

    /// Reads a vector of `count` numbers, or else a scalar.
    fn numbers(&mut self, kind: u32, count: Option<u64>) -> Result<GgufValue> {
        let known = NUMBERS.iter().find(|it| it.0 == kind);
        let dtype = known.ok_or_else(|| self.misfit(format_args!("has the unknown type {kind}")))?.1;
        let mut buffer = Buffer::snug(self.present(count.unwrap_or(1).saturating_mul(dtype.size() as u64))?)?;
        self.fill(buffer.bytes_mut())?;
        let ty = TensorType::new(dtype, count.map(|it| it as usize).as_slice());
        Ok(GgufValue::Numbers(Array::from_tensor(Tensor::from_raw(ty, buffer))))
    }

    /// Reads a tensor's record, whose start counts from that of the data.
    fn tensor(&mut self) -> Result<Stored> {
        let rank = self.u32()?;
        require!(
            rank <= MOST_AXES,
            self.misfit(format_args!("has {rank} axes, and the most is {MOST_AXES}"))
        );
        let mut shape: Vec<usize> = (0..rank).map(|_| self.u64().map(|it| it as usize)).try_collect()?;
        // The file lists the innermost axis first.
        shape.reverse();
        let (type_number, start) = (self.u32()?, self.u64()?);
        let ty = match tensor_type(type_number) {
            Some((_, Storage::Plain(dtype))) => TensorType::new(dtype, &shape),
            Some((name, Storage::Blocks { values, bytes })) => {
                let row = shape.pop().unwrap_or(1);
                let ragged =
                    || self.misfit(format_args!("has rows of {row}, but a block of {name} has {values}"));
                require!(row.is_multiple_of(values), ragged());
                TensorType::new(DType::U8, &[&shape[..], &[row / values, bytes]].concat())
            }
            None => TensorType::new(DType::U8, &[0]),
        };
        let ty = addressable(ty).map_err(|_| self.misfit("is larger than any file"))?;
        Ok(Stored { start, type_number, ty })
    }

    /// Makes the starts count from that of the file. Each tensor must have bytes of its own, so that reading all of them
    /// takes no more memory than the file has bytes.
    fn locate(&self, tensors: &mut BTreeMap<String, Stored>, alignment: u64) -> Result<()> {
        let data = self.position.next_multiple_of(alignment);
        let mut end = data;
        for (name, tensor) in tensors.iter_mut().sorted_by_key(|it| (it.1.start, it.1.ty.bytes())) {
            let misfit =
                |why: &str| self.malformed(format_args!("the tensor {:?} {why}", format!("{name:.200}")));
            require!(
                tensor.start.is_multiple_of(alignment),
                misfit(&format!("is not aligned to {alignment} bytes"))
            );
            tensor.start = tensor.start.saturating_add(data);
            require!(tensor.start >= end, misfit("overlaps another"));
            end = tensor.start.saturating_add(tensor.ty.bytes() as u64);
            require!(
                end <= self.file_len,
                misfit(&format!(
                    "ends at byte {end}, but the file has {}; is its download whole?",
                    self.file_len
                ))
            );
        }
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let len = self.u64()?;
        let mut bytes = vec![0; self.present(len)?];
        self.fill(&mut bytes)?;
        String::from_utf8(bytes).map_err(|_| self.misfit("has text that is not UTF-8"))
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// Returns `len`, if the header can have that many more bytes.
    fn present(&self, len: u64) -> Result<usize> {
        let end = self.position.saturating_add(len);
        require!(end <= self.file_len, self.malformed(format_args!("the file ends within {}", self.place)));
        require!(end <= MOST_HEADER_BYTES, self.misfit("takes the header beyond 100 MB"));
        Ok(len as usize)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += self.present(bytes.len() as u64)? as u64;
        self.source.read_exact(bytes).map_err(|error| io_error("read", self.path, error))
    }
}
