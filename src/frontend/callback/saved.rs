//! Callbacks and whole programs as bytes that another process, or a later release, can load.
//!
//! Both are a magic word, a version, the length of a CBOR header, that header, raw data, and the SHA-256 of it all.

use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::channels::cbor::{decode, encode};
use crate::channels::{SavedCallback, SavedType};
use crate::common::*;
use crate::host::{HostFunction, HostType, LoadedCallback};
use crate::saving::write_atomically;
use crate::{Array, CompileOptions, Executable, Module, Staged, TextOptions};
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::{Buffer, Tensor};

const VERSION: u32 = 1;
const CALLBACK_MAGIC: &[u8; 8] = b"TRCLOCBK";
const PROGRAM_MAGIC: &[u8; 8] = b"TRCLOPRG";

#[derive(Serialize, Deserialize)]
pub(super) struct SavedModule {
    /// StableHLO in the generic form, with locations.
    module: String,
    callbacks: Vec<SavedCallback>,
}

impl SavedModule {
    /// With its own callbacks, and with `callbacks` besides.
    pub fn of(module: &Module, callbacks: &[LoadedCallback]) -> Result<Self> {
        let module = module.to_stablehlo()?;
        let devices =
            module.0.functions.iter().flat_map(|it| it.meshes()).find_map(|mesh| mesh.devices.clone());
        let save = |callback| SavedCallback::of(callback, devices.as_deref().unwrap_or_default());
        Ok(Self {
            module: module.to_text(TextOptions { generic: true, locations: true })?,
            callbacks: module.callbacks()?.iter().chain(callbacks).map(save).try_collect()?,
        })
    }

    pub fn restore(self, name: &str) -> Result<(Module, Vec<LoadedCallback>)> {
        let callbacks = self
            .callbacks
            .into_iter()
            .map(|callback| callback.restore(HostFunction::restore))
            .try_collect()?;
        Ok((Module::parse(name, self.module)?, callbacks))
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    module: String,
    callbacks: Vec<SavedCallback>,
    /// Their elements are the raw data.
    captures: Vec<SavedType>,
}

/// A program from a file, with its callbacks and the arrays that it captured, ready to run.
#[derive(Debug)]
pub struct SavedProgram {
    executable: Executable,
    captures: Vec<Array>,
}

impl SavedProgram {
    /// Writes a module as one file, atomically, with its own callbacks and with `callbacks` besides. `captures` are
    /// the last inputs of `@main`. [`Staged::save`] does this for a traced function.
    pub fn save(
        path: impl AsRef<Path>,
        module: &Module,
        callbacks: &[LoadedCallback],
        captures: &[Array],
    ) -> Result<()> {
        let SavedModule { module, callbacks } = SavedModule::of(module, callbacks)?;
        let captures: Vec<_> =
            captures.iter().map(|it| it.clone().into_argument()?.into_host()).try_collect()?;
        let header = encode(&Header {
            module,
            callbacks,
            captures: captures.iter().map(|it| SavedType::of(&HostType::of(it.ty().clone()))).collect(),
        })?;
        let data: Vec<&[u8]> = captures.iter().map(|tensor| tensor.bytes()).collect();
        write_atomically(path.as_ref(), |file| seal(file, PROGRAM_MAGIC, &header, &data))
    }

    /// Reads a file, restores its callbacks by their registered names, and compiles it.
    pub fn load(path: impl AsRef<Path>, options: &CompileOptions) -> Result<Self> {
        let (path, mut options) = (path.as_ref(), options.clone());
        let (name, bytes) = (path.display().to_string(), std::fs::read(path));
        let bytes = bytes.map_err(|error| io_error("read", path, error))?;
        let (header, mut data): (Header, _) =
            unseal(&format!("the saved program {name}"), PROGRAM_MAGIC, &bytes)?;
        let mut captures = Vec::new();
        for ty in header.captures {
            let ty = ty.restore()?;
            let found = ty.ty.as_tensor().zip(data.split_off(..ty.byte_size()));
            let (ty, bytes) = found.ok_or_else(|| malformed!("{name} lacks the data of a {ty}"))?;
            captures.push(Array::from_tensor(Tensor::from_raw(ty.clone(), Buffer::copy_of(bytes)?)));
        }
        let (module, callbacks) =
            SavedModule { module: header.module, callbacks: header.callbacks }.restore(&name)?;
        options.callbacks.extend(callbacks);
        Ok(Self { executable: Executable::compile(&module, &options)?, captures })
    }

    /// Runs the program on the leaves of its argument, and gives those of its result.
    pub fn call(&self, mut inputs: Vec<Array>) -> Result<Vec<Array>> {
        inputs.extend_from_slice(&self.captures);
        self.executable.call(inputs)
    }

    /// The compiled code, for its stages and its memory use.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }
}

impl Staged {
    /// Writes the module, its callbacks and its captures as one file, for [`SavedProgram::load`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        SavedProgram::save(path, self.module(), &[], self.captures())
    }
}

impl LoadedCallback {
    /// The channels, the types and what the function's serializer gives.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        seal(&mut bytes, CALLBACK_MAGIC, &encode(&SavedCallback::of(self, &[])?)?, &[])
            .expect("a vector takes any write");
        Ok(bytes)
    }

    /// The inverse of [`to_bytes`](Self::to_bytes), in a process that has registered the function's name.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unseal::<SavedCallback>("the saved callback", CALLBACK_MAGIC, bytes)?.0.restore(HostFunction::restore)
    }
}

fn seal(out: &mut dyn Write, magic: &[u8; 8], header: &[u8], data: &[&[u8]]) -> io::Result<()> {
    let (mut hasher, length) = (Sha256::new(), (header.len() as u64).to_le_bytes());
    for part in [magic, &VERSION.to_le_bytes()[..], &length, header].iter().chain(data) {
        hasher.update(part);
        out.write_all(part)?;
    }
    out.write_all(&hasher.finalize())
}

/// The header and the raw data.
fn unseal<'a, T: DeserializeOwned>(what: &str, magic: &[u8; 8], bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let damaged = || malformed!("{what} is cut short or corrupted");
    let rest = bytes.strip_prefix(magic).ok_or_else(|| malformed!("{what} does not begin as one does"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(unsupported!(
            "{what} has format version {version}, but this release reads version {VERSION}"
        ));
    }
    let (rest, digest) = rest.split_last_chunk::<32>().ok_or_else(damaged)?;
    require!(Sha256::digest(&bytes[..bytes.len() - digest.len()])[..] == digest[..], damaged());
    let (length, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
    Ok((decode(what, header)?, data))
}
