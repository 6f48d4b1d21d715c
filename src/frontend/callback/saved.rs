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
use crate::frontend::common::*;
use crate::host::{HostFunction, HostType, LoadedCallback};
use crate::ir::{Program, Type};
use crate::saving::write_atomically;
use crate::{CompileOptions, Executable, Module, TextOptions};
use tracelo_runtime::error::io_error;
use tracelo_runtime::tensor::Buffer;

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
    /// Saves the module with its own callbacks, and with `callbacks` besides.
    pub fn of(module: &Module, callbacks: &[LoadedCallback]) -> Result<Self> {
        let module = module.to_stablehlo()?;
        let devices =
            module.program.functions.iter().flat_map(|it| it.meshes()).find_map(|it| it.devices().cloned());
        let save = |callback| SavedCallback::of(callback, devices.as_deref().unwrap_or_default());
        Ok(Self {
            module: module.to_text(TextOptions { generic: true, locations: true })?,
            callbacks: module.callbacks().iter().chain(callbacks).map(save).try_collect()?,
        })
    }

    /// Returns the program, which holds its callbacks.
    pub fn restore(self, name: &str) -> Result<Program> {
        let callbacks = self.callbacks.into_iter().map(|it| it.restore(HostFunction::restore));
        let callbacks: Vec<_> = callbacks.try_collect()?;
        let mut program = Arc::unwrap_or_clone(Module::parse(name, self.module)?.program);
        program.bindings.extend(callbacks.iter().map(LoadedCallback::handle));
        Ok(program)
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    module: String,
    callbacks: Vec<SavedCallback>,
    /// The types of the captured arrays, whose elements are the file's raw data.
    captures: Vec<SavedType>,
}

/// The file that keeps a module together with its callbacks and its captures.
///
/// It holds no machine code, so it is compiled where it is loaded, and needs this crate there. Its extension is `.saved`
/// by convention; `.tracelo` is that of a [compiled program](crate::AheadOfTime).
#[derive(Debug)]
#[non_exhaustive]
pub struct SavedProgram;

impl SavedProgram {
    /// Writes a module as one file, atomically, with its own callbacks and with `callbacks` besides. `captures` are
    /// the last inputs of `@main`. A module from Rust knows both, and needs only [`Module::save`].
    pub fn save(
        path: impl AsRef<Path>,
        module: &Module,
        callbacks: &[LoadedCallback],
        captures: &[Array],
    ) -> Result<()> {
        let SavedModule { module, callbacks } = SavedModule::of(module, callbacks)?;
        let captures: Vec<_> = captures.iter().cloned().map(Array::into_tensor).try_collect()?;
        let types = captures.iter().map(|it| SavedType::of(&HostType::of(it.ty().clone()))).collect();
        let header = encode(&Header { module, callbacks, captures: types })?;
        let data: Vec<&[u8]> = captures.iter().map(|tensor| tensor.bytes()).collect();
        write_atomically(path.as_ref(), |file| seal(file, PROGRAM_MAGIC, &header, &data))
    }

    /// Reads a file, restores its callbacks by their registered names, and compiles it.
    pub fn load(path: impl AsRef<Path>, options: &CompileOptions) -> Result<Executable> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| io_error("read", path, error))?;
        Executable::compile(&restore_program(&path.display().to_string(), &bytes)?, options)
    }
}

pub(in crate::frontend) fn is_saved_program(start: &[u8]) -> bool {
    start.starts_with(PROGRAM_MAGIC)
}

pub(in crate::frontend) fn restore_program(name: &str, bytes: &[u8]) -> Result<Module> {
    let (header, mut data): (Header, _) = unseal(&format!("the saved program {name}"), PROGRAM_MAGIC, bytes)?;
    let mut captures = Vec::new();
    for ty in header.captures {
        let ty = ty.restore()?;
        let found = ty.ty.as_tensor().zip(data.split_off(..ty.byte_size()));
        let (ty, bytes) = found.ok_or_else(|| malformed!("{name} lacks the data of a {ty}"))?;
        captures.push(Array::from_tensor(Tensor::from_raw(ty.clone(), Buffer::copy_of(bytes)?)));
    }
    let program = SavedModule { module: header.module, callbacks: header.callbacks }.restore(name)?;
    if !captures.is_empty() {
        let params = program.function("main")?.param_types();
        let types: Vec<_> = captures.iter().map(|it| it.ty().map(Some)).try_collect()?;
        let fits = params.iter().map(Type::as_tensor).collect_vec().ends_with(&types);
        require!(fits, malformed!("the captures of {name} are not the last parameters of its @main"));
    }
    Ok(Module { program: program.into(), captures })
}

impl Module {
    /// Writes the module, its callbacks and its captures as one [saved program](SavedProgram), atomically.
    /// [`Module::load`] reads it back, in a process that has registered the callbacks' names.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        SavedProgram::save(path, self, &[], &self.captures)
    }
}

impl LoadedCallback {
    /// Saves the channels, the types and what the function's serializer gives.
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

/// Checks the frame, and returns the header and the raw data.
fn unseal<'a, T: DeserializeOwned>(what: &str, magic: &[u8; 8], bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let damaged = || malformed!("{what} is cut short or corrupted");
    let rest = bytes.strip_prefix(magic).ok_or_else(|| malformed!("{what} does not begin as one does"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    let other =
        || unsupported!("{what} has format version {version}, but this release reads version {VERSION}");
    require!(version == VERSION, other());
    let (rest, digest) = rest.split_last_chunk::<32>().ok_or_else(damaged)?;
    require!(Sha256::digest(&bytes[..bytes.len() - digest.len()])[..] == digest[..], damaged());
    let (length, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
    Ok((decode(what, header)?, data))
}
