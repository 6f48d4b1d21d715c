//! Hugging Face's safetensors format, in one file or in several with an index.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::opened::{Opened, other_format};
use crate::frontend::common::*;
use crate::saving::Access;
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::{Buffer, addressable};

const DTYPES: [(Dtype, DType); 22] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F4, DType::F4E2M1FN),
    (Dtype::F6_E2M3, DType::F6E2M3FN),
    (Dtype::F6_E3M2, DType::F6E3M2FN),
    (Dtype::F8_E4M3, DType::F8E4M3FN),
    (Dtype::F8_E4M3FNUZ, DType::F8E4M3FNUZ),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, DType::F8E5M2FNUZ),
    (Dtype::F8_E8M0, DType::F8E8M0FNU),
    (Dtype::BF16, DType::BF16),
    (Dtype::F16, DType::F16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::C64, DType::C64),
];

/// This prefix and an array's name make the metadata key that records a dtype which the format lacks.
const OWN_DTYPE: &str = "tracelo.dtype.";

/// The format's own limit on the length of a header.
const MOST_HEADER_BYTES: u64 = 100_000_000;

/// An open checkpoint. An array is read when it is asked for, straight into its own memory, so converting or placing the
/// weights one by one never holds them twice.
///
/// ```
/// # use tracelo::prelude::*;
/// use tracelo::Safetensors;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// Safetensors::save(&path, [("bias", &zeros(4, DType::BF16))], [("step", "100")])?;
/// let file = Safetensors::open(&path)?;
/// assert_eq!((file.get("bias")?.size(), &*file.metadata()["step"]), (4, "100"));
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Safetensors({path:?})")]
pub struct Safetensors {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
    metadata: BTreeMap<String, String>,
}

struct Entry {
    file: Arc<Opened>,
    start: u64,
    ty: TensorType,
    /// How many bits each element has in the file.
    bits: usize,
}

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

impl Safetensors {
    /// Opens a file, an index of shards whose name ends in `.safetensors.index.json`, or a folder with `model.safetensors` or
    /// its index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut path = path.as_ref().to_owned();
        if path.is_dir() {
            let index = path.join("model.safetensors.index.json");
            path.push("model.safetensors");
            if !path.exists() && index.exists() {
                path = index;
            }
        }
        let is_index = path.to_string_lossy().ends_with(".safetensors.index.json");
        if is_index { Self::open_index(path) } else { Self::open_file(path) }
    }

    fn open_index(path: PathBuf) -> Result<Self> {
        let malformed =
            |why: String| malformed!("cannot read {} as an index of safetensors: {why}", path.display());
        let bytes = std::fs::read(&path).map_err(|error| io_error("read", &path, error))?;
        let index: Index = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|it| malformed(it.to_string()))?;
        let (mut entries, mut metadata, mut shards) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for file in index.weight_map.values().unique() {
            let is_inside =
                file.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            require!(is_inside, malformed(format!("the shard {file:?} is outside its folder")));
            let shard = Self::open_file(path.with_file_name(file))?;
            metadata.extend(shard.metadata);
            shards.insert(file, shard.entries);
        }
        for (name, file) in &index.weight_map {
            let entry = shards.get_mut(file).and_then(|shard| shard.remove(name));
            let entry = entry.ok_or_else(|| malformed(format!("the shard {file:?} has no {name:?}")))?;
            entries.insert(name.clone(), entry);
        }
        Ok(Self { path, entries, metadata })
    }

    fn open_file(path: PathBuf) -> Result<Self> {
        let malformed = |why: String| malformed!("cannot read {} as safetensors: {why}", path.display());
        let unreadable = |error| io_error("read", &path, error);
        let opened = Opened::new(&path)?;
        let (mut file, len) = (opened.file.lock(), opened.len());
        require!(len >= 8, malformed("it is too short to have a header".into()));
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix).map_err(unreadable)?;
        let header_len = u64::from_le_bytes(prefix);
        require!(
            header_len <= MOST_HEADER_BYTES.min(len - 8),
            malformed(other_format(&prefix).unwrap_or("its header is cut off, or it has none").into())
        );
        let mut header = vec![0; header_len as usize];
        file.read_exact(&mut header).map_err(unreadable)?;
        let header: Metadata = serde_json::from_slice(&header)
            .map_err(|it| malformed(format!("{:.200}", it.to_string().escape_debug().to_string())))?;
        let (given, needed) = (len - 8 - header_len, header.data_len() as u64);
        let misfit = || malformed(format!("its header lists {needed} bytes of data, but {given} follow"));
        require!(given == needed, misfit());

        let mut metadata: BTreeMap<_, _> = header.metadata().clone().into_iter().flatten().collect();
        let mut entries = BTreeMap::new();
        for (name, info) in header.tensors() {
            let known = DTYPES.iter().find(|(theirs, _)| *theirs == info.dtype);
            let unknown = || unsupported!("{name:?} has the dtype {}, which Tracelo lacks", info.dtype);
            let (mut ty, mut bits) =
                (TensorType::new(known.ok_or_else(unknown)?.1, &info.shape), info.dtype.bitsize());
            if let Some(own) = metadata.remove(&format!("{OWN_DTYPE}{name}")) {
                let rank = |dtype: DType| info.shape.len().saturating_sub(dtype.is_complex().into());
                let meant =
                    DType::from_mlir_name(&own).map(|it| TensorType::new(it, &info.shape[..rank(it)]));
                let meant = meant.filter(|meant| stored_as(meant) == (info.dtype, info.shape.clone()));
                ty = meant
                    .ok_or_else(|| malformed(format!("the {ty} {name:?} cannot hold the dtype {own:?}")))?;
                bits = 8 * ty.dtype.size();
            }
            let start = 8 + header_len + info.data_offsets.0 as u64;
            entries.insert(name, Entry { file: opened.clone(), start, ty: addressable(ty)?, bits });
        }
        Ok(Self { path, entries, metadata })
    }

    /// The names of the arrays, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The text that was saved beside the arrays.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Reads one array. The file may have been replaced or removed since it was opened, but if it has been written to, this fails.
    pub fn get(&self, name: &str) -> Result<Array> {
        let missing = || invalid!("{} has no array named {name:?}", self.path.display());
        let Entry { file, start, ty, bits } = self.entries.get(name).ok_or_else(missing)?;
        let mut buffer = Buffer::snug(ty.bytes())?;
        let bytes = buffer.bytes_mut();
        let stored = if *bits < 8 { ty.len() * bits / 8 } else { bytes.len() };
        file.read_array(name, *start, &mut bytes[..stored])?;
        // Narrow elements are unpacked from the back, so that no element is overwritten before it is read.
        // The first element is in the lowest bits.
        for at in (0..if *bits < 8 { ty.len() } else { 0 }).rev() {
            let (first, last) = (at * bits / 8, (at * bits + bits - 1) / 8);
            bytes[at] = (u16::from_le_bytes([bytes[first], bytes[last]]) >> (at * bits % 8)) as u8
                & ((1 << bits) - 1);
        }
        Ok(Array::from_tensor(Tensor::from_raw(ty.clone(), buffer)))
    }

    /// Writes named arrays and text as one file. An existing file is replaced only if all goes well.
    ///
    /// The format lacks some dtypes. Those are written a byte to an element, or for `c128` as pairs of `f64`, with metadata
    /// from which they are restored.
    #[track_caller]
    pub fn save<'a>(
        path: impl AsRef<Path>,
        arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
        metadata: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        Self::save_with(&Access::Usual, path.as_ref(), arrays, metadata)
    }

    /// [`Self::save`] with the access that a new file gets.
    #[track_caller]
    pub(crate) fn save_with<'a>(
        access: &Access,
        path: &Path,
        arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
        metadata: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        let mut tensors =
            super::by_name(arrays, "safetensors", Some("__metadata__"))?.into_iter().collect_vec();
        // With the widest elements first, each array starts at a multiple of its element's size.
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
        let mut text: BTreeMap<String, String> =
            metadata.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        if let Some(key) = text.keys().find(|key| key.starts_with(OWN_DTYPE)) {
            return Err(invalid!("cannot write safetensors: the key {key:?} is taken"));
        }
        let (mut header, mut end) = (serde_json::Map::new(), 0);
        for (name, tensor) in &tensors {
            let (dtype, shape) = stored_as(tensor.ty());
            if !DTYPES.contains(&(dtype, tensor.dtype())) {
                text.insert(format!("{OWN_DTYPE}{name}"), tensor.dtype().mlir_name().into());
            }
            let start = end;
            end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
            let info = TensorInfo { dtype, shape, data_offsets: (start, end) };
            header.insert(name.clone(), serde_json::json!(info));
        }
        header.extend((!text.is_empty()).then(|| ("__metadata__".into(), serde_json::json!(text))));
        let mut header = serde_json::Value::from(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');
        let fits = header.len() as u64 <= MOST_HEADER_BYTES;
        require!(fits, invalid!("cannot write safetensors: the header is over 100 MB"));
        access.write_atomically(path, |file| {
            file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
            tensors.iter().try_for_each(|(_, tensor)| match stored_as(tensor.ty()).0.bitsize() {
                bits @ ..8 => tensor.bytes().chunks(4).try_for_each(|elements| {
                    let word = elements.iter().rfold(0, |word, &element| word << bits | u32::from(element));
                    file.write_all(&word.to_le_bytes()[..elements.len() * bits / 8])
                }),
                _ => file.write_all(tensor.bytes()),
            })
        })
    }
}

/// Returns the dtype and the shape in the file. Elements of less than a byte are packed only if they fill whole bytes.
fn stored_as(ty: &TensorType) -> (Dtype, Vec<usize>) {
    let fills_bytes = |dtype: Dtype| {
        (ty.shape.iter().fold(dtype.bitsize(), |bits, extent| bits * (extent % 8) % 8) % 8) == 0
    };
    match DTYPES.iter().find(|&&(theirs, ours)| ours == ty.dtype && fills_bytes(theirs)) {
        Some(&(dtype, _)) => (dtype, ty.shape.to_vec()),
        None if ty.dtype == DType::C128 => (Dtype::F64, [&ty.shape[..], &[2]].concat()),
        None => (Dtype::U8, ty.shape.to_vec()),
    }
}

/// Reads every array of what [`Safetensors::open`] opens, by name.
pub fn load_safetensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>> {
    let file = Safetensors::open(path)?;
    file.names().map(|name| Ok((name.to_owned(), file.get(name)?))).collect()
}

/// [`Safetensors::save`] with no metadata.
#[track_caller]
pub fn save_safetensors<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<()> {
    Safetensors::save(path, arrays, None::<(String, String)>)
}
