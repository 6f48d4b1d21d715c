//! GGUF, the format of llama.cpp, in one file or in several.

mod header;
mod types;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tracelo_runtime::tensor::Buffer;

use self::header::{Header, Stored};
use self::types::{Storage, tensor_type};
use super::opened::Opened;
use crate::frontend::common::*;
use crate::frontend::fuser::Packed;
use crate::ir::Literal;
use crate::weights::Weights;

/// An open GGUF file. An array is read when it is asked for, and a quantized one stays as it is in the file, as
/// [`GgufBlocks`](crate::kernels::GgufBlocks).
///
/// ```no_run
/// # use tracelo::prelude::*;
/// let file = tracelo::Gguf::open("model-Q4_K_M.gguf")?;
/// assert_eq!(file.metadata()["general.architecture"].as_text(), Some("llama"));
/// let up = nn::Linear::from_transposed(file.get("blk.0.ffn_up.weight")?, None);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Gguf({path:?})")]
pub struct Gguf {
    path: PathBuf,
    tensors: BTreeMap<String, (Arc<Opened>, Stored)>,
    metadata: BTreeMap<String, GgufValue>,
}

/// A value of a GGUF file's metadata.
#[derive(Clone, Debug)]
pub enum GgufValue {
    /// A number or a bool as a scalar, or a list of them as a vector. The dtype is the file's.
    Numbers(Array),
    /// A string.
    Text(String),
    /// A list of strings, such as a vocabulary.
    Texts(Vec<String>),
    /// A list of lists.
    Lists(Vec<GgufValue>),
}

impl GgufValue {
    /// The array, if this is a number, a bool or a list of them.
    pub fn as_numbers(&self) -> Option<&Array> {
        if let Self::Numbers(numbers) = self { Some(numbers) } else { None }
    }

    /// The string, if this is one.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The strings, if this is a list of them.
    pub fn as_texts(&self) -> Option<&[String]> {
        if let Self::Texts(texts) = self { Some(texts) } else { None }
    }
}

impl Gguf {
    /// Opens a file, and checks that it is whole. If it is one of several, named like `model-00001-of-00003.gguf`, this opens
    /// them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut all = Self::open_file(path.as_ref())?;
        let (own, count) = (all.split("no"), all.split("count"));
        if count <= 1 {
            return Ok(all);
        }
        let (path, ending) =
            (all.path.clone(), |number: u16| format!("-{:05}-of-{count:05}.gguf", u32::from(number) + 1));
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(own)));
        let stem = stem.ok_or_else(|| {
            invalid!("{} is one of {count} files, so its name must end in {}", path.display(), ending(own))
        })?;
        for number in (0..count).filter(|&number| number != own) {
            let other = Self::open_file(&path.with_file_name(format!("{stem}{}", ending(number))))?;
            let belongs = (other.split("no"), other.split("count")) == (number, count)
                && other.names().all(|name| !all.tensors.contains_key(name));
            require!(belongs, malformed!("{} does not belong with {}", other.path.display(), path.display()));
            all.tensors.extend(other.tensors);
            // Only the first file has the model's metadata.
            if number == 0 {
                all.metadata = other.metadata;
            }
        }
        Ok(all)
    }

    fn open_file(path: &Path) -> Result<Self> {
        let file = Opened::new(path)?;
        let Header { metadata, tensors } = Header::read(&file, path)?;
        let tensors = tensors.into_iter().map(|(name, stored)| (name, (file.clone(), stored))).collect();
        Ok(Self { path: path.into(), tensors, metadata })
    }

    /// Returns the file's number or the count of files, either of which is 0 in a model that is not split.
    fn split(&self, key: &str) -> u16 {
        let value = self.metadata.get(&format!("split.{key}"));
        value.and_then(|it| it.as_numbers()?.astype(DType::U16).item().ok()).unwrap_or(0)
    }

    /// The names of the arrays, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The values that were saved beside the arrays, such as the model's sizes and its vocabulary.
    pub fn metadata(&self) -> &BTreeMap<String, GgufValue> {
        &self.metadata
    }

    /// Reads one array. Its axes are in NumPy's order, so a layer's matrix is outputs by inputs.
    ///
    /// A quantized array is [frozen](crate::freeze), and keeps the file open. Its blocks are read when they are first needed, and let go
    /// once `jit` has packed them, so that a model is in memory once. The file may be replaced or removed meanwhile, but once it has
    /// been written to, reading from it fails.
    pub fn get(&self, name: &str) -> Result<Array> {
        let path = self.path.display();
        let (file, Stored { start, type_number, ty }) =
            self.tensors.get(name).ok_or_else(|| invalid!("{path} has no array named {name:?}"))?;
        let lacking =
            |kind: &str| unsupported!("{name:?} in {path} has the type {kind}, which Tracelo lacks");
        let dtype =
            match tensor_type(*type_number).ok_or_else(|| lacking(&format!("numbered {type_number}")))? {
                (_, Storage::Plain(_)) => None,
                (kind, Storage::Blocks { .. }) => {
                    let wanted = format!("gguf_{}", kind.to_lowercase());
                    let dtype = crate::shipped_dtypes().into_iter().find(|dtype| dtype.name() == wanted);
                    Some(dtype.ok_or_else(|| lacking(kind))?)
                }
            };
        // Reading nothing still checks that the file is as it was.
        file.read_array(name, *start, &mut [])?;
        let (file, name, start, own) = (file.clone(), name.to_owned(), *start, ty.clone());
        let read = move || {
            let mut buffer = Buffer::snug(own.bytes())?;
            file.read_array(&name, start, buffer.bytes_mut())?;
            Ok(Tensor::from_raw(own.clone(), buffer))
        };
        let Some(dtype) = dtype else { return read().map(Array::from_tensor) };
        let blocks = Array::frozen(Literal::of_weights(
            ty.clone(),
            Weights::kept_elsewhere((&self.path, start), read).into(),
        ));
        let packed = Packed::array(dtype, vec![blocks]);
        packed.ty()?;
        Ok(packed)
    }
}
