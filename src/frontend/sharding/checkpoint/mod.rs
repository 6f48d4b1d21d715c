//! Sharded trees in a folder.
//!
//! Each process writes `shards-N/PROCESS.safetensors`. Then the first replaces `checkpoint.json`, which names that folder and
//! says where each piece belongs. Until that one rename, the last checkpoint is untouched.

mod generation;

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::generation::{Generation, Save, is_at};
use super::{Sharding, make_array_from_callback, process_count, process_index};
use crate::Safetensors;
use crate::devices::processes::{Ticket, World};
use crate::frontend::common::*;
use crate::frontend::tree::{self};
use crate::runtime::device::{Placed, first_equals, tile};
use crate::tensor::{IndexDomain, assemble, overlap, whole};
use tracelo_runtime::error::io_error;

const VERSION: u32 = 1;
const MANIFEST: &str = "checkpoint.json";
/// A restore starts again if a save has ended meanwhile. It stops retrying after this many rounds, which chance cannot
/// explain.
const MOST_ROUNDS: usize = 100;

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
    /// For each piece, the process that wrote it and its range on each axis. In that process's file it is named
    /// `NAME/POSITION`.
    pieces: Vec<(usize, IndexDomain)>,
}

/// Runs `work` in all processes, and fails in all if it fails in one. It is given a way to share a number from one of them.
fn together<T>(
    is_shared: bool,
    what: &str,
    fingerprint: u64,
    work: impl FnOnce(&Share) -> Result<T>,
) -> Result<T> {
    if !is_shared {
        return work(&|_, number| Ok(number));
    }
    Ticket::take(0..World::joined().count)?.run(what, fingerprint, |call| {
        work(&|from, number| {
            let bytes = call.share(from, || Ok(number.to_le_bytes().into()))?;
            Ok(u64::from_le_bytes(bytes.try_into().expect("the bytes of a number")))
        })
    })
}

/// A broadcast: it takes a process and this process's number, and returns the number that the named process gave.
type Share<'a> = dyn Fn(usize, u64) -> Result<u64> + 'a;

fn is_shared(tree: &impl Tree) -> bool {
    tree.leaves().iter().any(|leaf| leaf.commitment().is_some_and(Sharding::is_in_world))
}

/// Writes a tree to a folder, replacing the checkpoint there only once the new one is whole. No array is gathered.
///
/// Saves may overlap, and the last to finish wins. A save removes only what earlier saves have written, and the new files
/// have the permissions of the old ones.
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
            pieces.extend(local.into_iter().map(|(position, piece)| (format!("{name}/{position}"), piece)));
            arrays.insert(name.clone(), saved);
        }
        let save = (own == 0).then(|| Save::begin(folder, count)).transpose()?;
        let number = share(0, save.as_ref().map_or(0, |save| save.generation.number))?;
        let generation = Generation { checkpoint: folder, number };
        let fingerprint = rustc_hash::FxBuildHasher.hash_one(&arrays);
        together(is_shared, "the writing of a tree's shards", fingerprint, |_| {
            let access =
                generation.access().map_err(|error| error.within("all processes must see the folder"))?;
            Safetensors::save_with(&access, &generation.shard(own), &pieces, None::<(String, String)>)
        })?;
        save.map_or(Ok(()), |save| save.commit(&Manifest { version: VERSION, generation: number, arrays }))
    })
}

/// Returns an array's entry in the manifest, and the pieces that this process writes, each with its position in the
/// entry.
fn plan(array: &Placed, own: usize) -> Result<(Saved, Vec<(usize, Array)>)> {
    let (sharding, mut buffers) = (&array.sharding, array.buffers()?.into_iter());
    let is_whole = sharding.is_in_world() || sharding.is_fully_addressable();
    require!(is_whole, invalid!("no process has all of {sharding:?}"));
    let (blocks, mut pieces, mut local) = (sharding.indices(&array.ty.shape)?, Vec::new(), Vec::new());
    for (position, (first, device)) in first_equals(&blocks).into_iter().zip(sharding.devices()).enumerate() {
        let buffer = device.is_addressable().then(|| buffers.next()).flatten();
        if first == position {
            let buffer = buffer.filter(|_| device.process_index() == own);
            local.extend(buffer.map(|buffer| (pieces.len(), Array::from_tensor(buffer))));
            pieces.push((device.process_index(), blocks[position].clone()));
        }
    }
    Ok((Saved { dtype: array.ty.dtype.mlir_name().into(), shape: array.ty.shape.to_vec(), pieces }, local))
}

/// Reads what [`save_checkpoint`] wrote, into the shardings of `like`, which may be on another mesh or number of processes. Its
/// leaves must have the saved names, shapes and dtypes, and need no data. A process reads only the pieces that overlap its shards.
///
/// While a save is running, this gives the old checkpoint or the new one, and the same one in all processes.
#[track_caller]
pub fn restore_checkpoint<T: Tree>(folder: impl AsRef<Path>, like: &T) -> Result<T> {
    let (folder, named) = (folder.as_ref(), tree::named(like)?);
    let processes = if is_shared(like) { process_count()? } else { 1 };
    together(is_shared(like), "the restoring of a checkpoint", 0, |share| {
        let (mut round, place) = (0..MOST_ROUNDS, folder.display());
        let reader = loop {
            let reader = Reader::open(folder)?;
            let found: Vec<_> =
                (0..processes).map(|from| share(from, reader.manifest.generation)).try_collect()?;
            if found.iter().all_equal() {
                break reader;
            }
            round.next().ok_or_else(|| error!(Io, "the processes see different checkpoints in {place}"))?;
        };
        if let Some(stray) = reader.manifest.arrays.keys().find(|name| !named.contains_key(*name)) {
            return Err(invalid!(
                "the tree has no leaf named {stray:?}, which the checkpoint in {place} has"
            ));
        }
        let leaves: Result<_> =
            like.leaf_names().iter().map(|name| reader.array(name, &named[name])).collect();
        Ok(with_leaves(like, Ok(leaves?)))
    })
}

impl Manifest {
    /// The folder's manifest, if it has one. An empty file, which holds nothing to lose, counts as none.
    fn find(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(io_error("read", &path, error)),
            Ok(file) if file.metadata().is_ok_and(|it| it.len() == 0) => Ok(None),
            Ok(file) => Self::read(&path, &file).map(Some),
        }
    }

    /// The processes that have written a piece.
    fn writers(&self) -> impl Iterator<Item = usize> {
        self.arrays.values().flat_map(|saved| &saved.pieces).map(|piece| piece.0).unique()
    }

    fn read(path: &Path, mut file: &File) -> Result<Self> {
        let place = path.display();
        let malformed = |error| malformed!("cannot read {place} as a checkpoint: {error}");
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| io_error("read", path, error))?;
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(malformed)?;
        let other =
            |it| unsupported!("{place} has format version {it}, but this release reads version {VERSION}");
        require!(value["version"] == VERSION, other(value["version"].clone()));
        serde_json::from_value(value).map_err(malformed)
    }
}

struct Reader<'a> {
    folder: &'a Path,
    manifest: Manifest,
    /// A file that cannot be opened matters only to a process that needs a piece of it.
    files: BTreeMap<usize, Result<Safetensors>>,
}

impl<'a> Reader<'a> {
    /// Opens all the files of one checkpoint, so that they stay readable when a save removes them.
    fn open(folder: &'a Path) -> Result<Self> {
        let (path, mut round) = (folder.join(MANIFEST), 0..MOST_ROUNDS);
        loop {
            let file = File::open(&path).map_err(|error| io_error("read", &path, error))?;
            let manifest = Manifest::read(&path, &file)?;
            let generation = Generation { checkpoint: folder, number: manifest.generation };
            let files = manifest.writers().map(|it| (it, Safetensors::open(generation.shard(it)))).collect();
            // No save removes the files of a manifest that is still in place. The rounds are bounded because some file
            // systems cannot tell whether it is.
            if is_at(&file, &path) || round.next().is_none() {
                return Ok(Self { folder, manifest, files });
            }
        }
    }

    fn array(&self, name: &str, like: &Array) -> Result<Array> {
        let (ty, place) = (like.ty()?, self.folder.display());
        let missing = || invalid!("the checkpoint in {place} has no {name:?}");
        let saved @ Saved { shape, dtype, .. } = self.manifest.arrays.get(name).ok_or_else(missing)?;
        let fits = dtype == ty.dtype.mlir_name() && *shape == ty.shape[..];
        require!(fits, type_error!("{name:?} should be {ty}, but {place} has {shape:?} of {dtype:?}"));
        let damaged = || malformed!("the pieces of {name:?} in {place} do not make a {ty}");
        require!(tile(&saved.pieces.iter().map(|it| it.1.clone()).collect_vec(), &ty.shape), damaged());
        let mut pieces: Vec<Option<Tensor>> = vec![None; saved.pieces.len()];
        let mut block = |target: &[std::ops::Range<usize>]| {
            let mut sources = Vec::new();
            let needed = saved.pieces.iter().enumerate().filter(|it| overlap(&it.1.1, target).is_some());
            for (position, (process, block)) in needed {
                let read = || self.piece(*process, &format!("{name}/{position}"));
                let piece = pieces[position].clone().map_or_else(read, Ok)?;
                let fits = block.iter().map(|it| it.len()).eq(piece.shape().iter().copied());
                require!(fits && piece.dtype() == ty.dtype, damaged());
                sources.push((block.clone(), pieces[position].insert(piece).clone()));
            }
            assemble(ty.dtype, target, &sources).map(Array::from_tensor)
        };
        match like.commitment() {
            Some(sharding) => make_array_from_callback(&ty.shape[..], Some(ty.dtype), sharding, block),
            None => block(&whole(&ty.shape)),
        }
    }

    fn piece(&self, process: usize, name: &str) -> Result<Tensor> {
        self.files[&process].as_ref().map_err(Error::clone)?.get(name)?.tensor().cloned()
    }
}
