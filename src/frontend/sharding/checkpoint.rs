//! Sharded trees in a folder.
//!
//! Each process writes `shards-N/PROCESS.safetensors`. Then the first replaces `checkpoint.json`, which names that folder and
//! says where each piece belongs. Until that one rename, the last checkpoint is untouched.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Sharding, make_array_from_callback, process_count, process_index};
use crate::devices::processes::{Ticket, World};
use crate::error::io_error;
use crate::frontend::io::write_atomically;
use crate::frontend::tree::{self, with_leaves};
use crate::ir::*;
use crate::runtime::device::{Placed, first_equals, tile};
use crate::tensor::{IndexDomain, assemble, overlap, whole};
use crate::{Array, Safetensors, Tree};

const VERSION: u32 = 1;
const MANIFEST: &str = "checkpoint.json";
const SHARDS: &str = "shards-";

/// These names are a file format: they never change.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    generation: u64,
    arrays: BTreeMap<String, Saved>,
}

#[derive(Hash, Serialize, Deserialize)]
struct Saved {
    dtype: String,
    shape: Vec<usize>,
    /// The process that wrote each, and its range on each axis. In that file it is `NAME/POSITION`.
    pieces: Vec<(usize, IndexDomain)>,
}

fn shard_file(folder: &Path, generation: u64, process: usize) -> PathBuf {
    folder.join(format!("{SHARDS}{generation}/{process}.safetensors"))
}

/// Runs `work` in all processes, and fails in all if it fails in one. It is given a way to share the first one's number.
fn together<T>(
    is_shared: bool,
    what: &str,
    fingerprint: u64,
    work: impl FnOnce(&Share) -> Result<T>,
) -> Result<T> {
    if !is_shared {
        return work(&|first| first());
    }
    Ticket::take(0..World::joined().count)?.run(what, fingerprint, |call| {
        work(&|first| {
            let bytes = call.share(0, || Ok(first()?.to_le_bytes().into()))?;
            Ok(u64::from_le_bytes(bytes.try_into().expect("the bytes of a number")))
        })
    })
}

type Share<'a> = dyn Fn(&dyn Fn() -> Result<u64>) -> Result<u64> + 'a;

fn is_shared(tree: &impl Tree) -> bool {
    tree.leaves().iter().any(|leaf| leaf.commitment().is_some_and(Sharding::is_in_world))
}

/// Writes a tree to a folder, replacing the checkpoint there only once the new one is whole. No array is gathered.
///
/// If the tree is on the devices of [`Client::world`](super::Client::world), every process must call this, with a folder that
/// all of them see. Each writes its own shards, and the first also the arrays that are on no such device.
///
/// ```
/// # use tracelo::prelude::*;
/// # let folder = tempfile::tempdir().unwrap();
/// let [halves, quarters] = [2, 4].map(|count| Mesh::new(&Client::cpu(count).devices(), count, &["x"])?.sharding(spec!["x"]));
/// sharding::save_checkpoint(&folder, &device_put(&arange(0..8), &halves?))?;
/// let restored = sharding::restore_checkpoint(&folder, &device_put(&zeros(8, DType::I32), &quarters?))?;
/// assert_eq!(restored.addressable_shards()?[3].data().unwrap().to_vec::<i32>()?, [6, 7]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn save_checkpoint(folder: impl AsRef<Path>, tree: &impl Tree) -> Result<()> {
    let (folder, is_shared, named) = (folder.as_ref(), is_shared(tree), tree::named(tree)?);
    let (own, count) = if is_shared { (process_index()?, process_count()?) } else { (0, 1) };
    together(is_shared, "the saving of a checkpoint", 0, |share| {
        let (mut arrays, mut pieces) = (BTreeMap::new(), BTreeMap::new());
        for (name, array) in &named {
            let (saved, local) = plan(&*array.placed()?, own)?;
            pieces.extend(
                local
                    .into_iter()
                    .map(|(position, piece)| (format!("{name}/{position}"), Array::from_tensor(piece))),
            );
            arrays.insert(name.clone(), saved);
        }
        let generation = share(&|| new_generation(folder))?;
        let fingerprint = rustc_hash::FxBuildHasher.hash_one(&arrays);
        together(is_shared, "the writing of a tree's shards", fingerprint, |_| {
            let file = shard_file(folder, generation, own);
            crate::save_safetensors(&file, &pieces)
                .map_err(|error| error.within("all processes must see the folder"))?;
            file.ancestors().take(2).try_for_each(make_durable)
        })?;
        if own == 0 {
            commit(folder, count, &Manifest { version: VERSION, generation, arrays })
        } else {
            Ok(())
        }
    })
}

/// An array's entry, and the pieces that this process writes, by their positions in it.
fn plan(array: &Placed, own: usize) -> Result<(Saved, Vec<(usize, Tensor)>)> {
    let (sharding, mut buffers) = (&array.sharding, array.buffers()?.into_iter());
    require!(
        sharding.is_in_world() || sharding.is_fully_addressable(),
        invalid!("no process has all of {sharding:?}")
    );
    let (blocks, mut pieces, mut local) = (sharding.indices(&array.ty.shape)?, Vec::new(), Vec::new());
    for (position, (first, device)) in first_equals(&blocks).into_iter().zip(sharding.devices()).enumerate() {
        let buffer = device.is_addressable().then(|| buffers.next()).flatten();
        if first == position {
            local.extend(
                buffer.filter(|_| device.process_index() == own).map(|buffer| (pieces.len(), buffer)),
            );
            pieces.push((device.process_index(), blocks[position].clone()));
        }
    }
    Ok((Saved { dtype: array.ty.dtype.mlir_name().into(), shape: array.ty.shape.to_vec(), pieces }, local))
}

fn generations(folder: &Path) -> Result<Vec<u64>> {
    let entries = fs::read_dir(folder).map_err(|error| io_error("read", folder, error))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix(SHARDS)?.parse().ok()).collect())
}

fn new_generation(folder: &Path) -> Result<u64> {
    fs::create_dir_all(folder).map_err(|error| io_error("create", folder, error))?;
    let generation = generations(folder)?.into_iter().max().map_or(0, |last| last.saturating_add(1));
    let shards = folder.join(format!("{SHARDS}{generation}"));
    fs::create_dir(&shards).map(|()| generation).map_err(|error| io_error("create", &shards, error))
}

fn make_durable(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|error| io_error("write", path, error))
}

fn commit(folder: &Path, processes: usize, manifest: &Manifest) -> Result<()> {
    if let Some(missing) = (0..processes).find(|&it| !shard_file(folder, manifest.generation, it).exists()) {
        return Err(error!(Io, "process {missing} does not share the folder {}", folder.display()));
    }
    // It is on the disk before it has its name.
    let (draft, path) =
        (folder.join(format!("{SHARDS}{}/{MANIFEST}", manifest.generation)), folder.join(MANIFEST));
    write_atomically(&draft, |file| Ok(serde_json::to_writer(file, manifest)?))?;
    make_durable(&draft)?;
    fs::rename(&draft, &path).map_err(|error| io_error("write", &path, error))?;
    make_durable(folder)?;
    for old in generations(folder)?.into_iter().filter(|&old| old != manifest.generation) {
        // The next save tries again.
        let _ = fs::remove_dir_all(folder.join(format!("{SHARDS}{old}")));
    }
    Ok(())
}

/// Reads what [`save_checkpoint`] wrote, into the shardings of `like`, which may be on another mesh or number of processes. Its
/// leaves must have the saved names, shapes and dtypes, and need no data. A process reads only the pieces that overlap its shards.
#[track_caller]
pub fn restore_checkpoint<T: Tree>(folder: impl AsRef<Path>, like: &T) -> Result<T> {
    let (folder, named) = (folder.as_ref(), tree::named(like)?);
    together(is_shared(like), "the restoring of a checkpoint", 0, |_| {
        let manifest = Manifest::read(&folder.join(MANIFEST))?;
        if let Some(stray) = manifest.arrays.keys().find(|name| !named.contains_key(*name)) {
            return Err(invalid!(
                "the tree has no leaf named {stray:?}, which the checkpoint in {} has",
                folder.display()
            ));
        }
        let mut reader = Reader { folder, manifest: &manifest, files: BTreeMap::new() };
        let leaves: Result<_> =
            like.leaf_names().iter().map(|name| reader.array(name, &named[name])).collect();
        Ok(with_leaves(like, Ok(leaves?)))
    })
}

impl Manifest {
    fn read(path: &Path) -> Result<Self> {
        let malformed = |error| malformed!("cannot read {} as a checkpoint: {error}", path.display());
        let bytes = fs::read(path).map_err(|error| io_error("read", path, error))?;
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(malformed)?;
        let version = &value["version"];
        let other = || {
            unsupported!(
                "{} has format version {version}, but this release reads version {VERSION}",
                path.display()
            )
        };
        require!(*version == VERSION, other());
        serde_json::from_value(value).map_err(malformed)
    }
}

struct Reader<'a> {
    folder: &'a Path,
    manifest: &'a Manifest,
    files: BTreeMap<usize, Safetensors>,
}

impl Reader<'_> {
    fn array(&mut self, name: &str, like: &Array) -> Result<Array> {
        let (ty, place) = (like.ty()?, self.folder.display());
        let saved = self
            .manifest
            .arrays
            .get(name)
            .ok_or_else(|| invalid!("the checkpoint in {place} has no {name:?}"))?;
        let fits = saved.dtype == ty.dtype.mlir_name() && saved.shape == ty.shape[..];
        require!(
            fits,
            type_error!("{name:?} should be {ty}, but {place} has {:?} of {:?}", saved.shape, saved.dtype)
        );
        let damaged = || malformed!("the pieces of {name:?} in {place} do not make a {ty}");
        require!(tile(&saved.pieces.iter().map(|it| it.1.clone()).collect_vec(), &ty.shape), damaged());
        let mut pieces: Vec<Option<Tensor>> = vec![None; saved.pieces.len()];
        let mut block = |target: &[std::ops::Range<usize>]| {
            let mut sources = Vec::new();
            for (position, (process, block)) in
                saved.pieces.iter().enumerate().filter(|it| overlap(&it.1.1, target).is_some())
            {
                let piece = pieces[position]
                    .clone()
                    .map_or_else(|| self.piece(*process, &format!("{name}/{position}")), Ok)?;
                require!(
                    piece.dtype() == ty.dtype
                        && block.iter().map(|it| it.len()).eq(piece.shape().iter().copied()),
                    damaged()
                );
                sources.push((block.clone(), pieces[position].insert(piece).clone()));
            }
            assemble(ty.dtype, target, &sources).map(Array::from_tensor)
        };
        match like.commitment() {
            Some(sharding) => make_array_from_callback(&ty.shape[..], Some(ty.dtype), sharding, block),
            None => block(&whole(&ty.shape)),
        }
    }

    fn piece(&mut self, process: usize, name: &str) -> Result<Tensor> {
        if !self.files.contains_key(&process) {
            self.files.insert(
                process,
                Safetensors::open(shard_file(self.folder, self.manifest.generation, process))?,
            );
        }
        self.files[&process].get(name)?.tensor().cloned()
    }
}
