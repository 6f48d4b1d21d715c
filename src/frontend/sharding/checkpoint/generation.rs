//! The folders `shards-N` of a checkpoint, each of which holds what one save has written.
//!
//! Saves that overlap never wait for each other. Each makes a folder of its own, and puts a marker there that it keeps
//! locked until it has ended. A folder whose marker is unlocked, and that the manifest does not name, can never become
//! the checkpoint again, so any save may empty it. A folder without a marker is not ours to touch, and neither is
//! whatever a symbolic link points to.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{MANIFEST, Manifest};
use crate::saving::{Access, DRAFT_PREFIX, create_folder, sync_folder, write_atomically};
use tracelo_runtime::error::{ErrorDetails, Result, io_error};

const SHARDS: &str = "shards-";
const MARKER: &str = ".tracelo-shards";

/// These names are a file format: they never change.
#[derive(Serialize, Deserialize)]
struct Marker {
    /// The number in the folder's name. A user's copy under another number does not match it, and so is left alone.
    generation: u64,
    processes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Generation<'a> {
    pub checkpoint: &'a Path,
    pub number: u64,
}

impl Generation<'_> {
    fn folder(self) -> PathBuf {
        self.checkpoint.join(format!("{SHARDS}{}", self.number))
    }

    pub fn shard(self, process: usize) -> PathBuf {
        self.folder().join(format!("{process}.safetensors"))
    }

    fn marker(self) -> PathBuf {
        self.folder().join(MARKER)
    }

    /// Returns the permissions for the shards. They are the marker's, which are those of the previous checkpoint.
    pub fn access(self) -> Result<Access> {
        Access::of(&self.marker()).map_err(|error| io_error("write to", &self.folder(), error))
    }

    /// Creates the marker, and returns it locked. Its contents are written after locking, since other saves leave an
    /// empty marker alone.
    fn mark(self, processes: usize, access: &Access) -> io::Result<File> {
        let mut marker = access.create(&self.marker())?;
        // Failing to lock is harmless: other saves then fail to lock too, and leave the folder alone.
        let _ = marker.lock();
        marker.write_all(&serde_json::to_vec(&Marker { generation: self.number, processes })?)?;
        Ok(marker)
    }

    /// Removes what a save has written here, unless that save is still running or is the checkpoint. Without locks, only a
    /// save that `is_known_to_be_over` is removed. `synced` is a generation whose manifest is on the disk.
    fn remove_if_spent(self, is_known_to_be_over: bool, synced: Option<u64>) -> io::Result<()> {
        let marker = File::options().read(true).write(true).open(self.marker())?;
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            Err(TryLockError::Error(error)) if !is_known_to_be_over => return Err(error),
            _ => {}
        }
        let Marker { generation, processes } = serde_json::from_reader(io::BufReader::new(&marker))?;
        let current = Manifest::find(self.checkpoint).map_err(io::Error::other)?.map(|it| it.generation);
        // Another save may have removed this folder meanwhile, and a third one may have taken its number.
        let is_still_here = is_at(&marker, &self.marker());
        if generation != self.number || current == Some(self.number) || !is_still_here {
            return Ok(());
        }
        if current != synced {
            // The manifest that has just been read is another save's, and may not be on the disk yet.
            sync_folder(self.checkpoint)?;
        }
        for entry in self.folder().read_dir()? {
            let (entry, shard_of) = (entry?, |name: &str| name.strip_suffix(".safetensors")?.parse().ok());
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_shard = shard_of(&name).is_some_and(|it| it < processes && self.shard(it) == entry.path());
            if is_shard || name.starts_with(DRAFT_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        fs::remove_file(self.marker())?;
        drop(marker);
        // This fails if the user has put anything there.
        fs::remove_dir(self.folder())
    }
}

/// Whether `path` still names this open file.
pub(super) fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// A save in progress. When it ends, even by failing, it removes the files of its own and earlier saves that are not
/// needed.
pub(super) struct Save<'a> {
    pub generation: Generation<'a>,
    processes: usize,
    marker: File,
    /// The generation that was the checkpoint when the save began.
    previous: Option<u64>,
    is_committed: bool,
}

impl<'a> Save<'a> {
    pub fn begin(checkpoint: &'a Path, processes: usize) -> Result<Self> {
        create_folder(checkpoint)?;
        let manifest =
            Manifest::find(checkpoint).map_err(|error| error.within("a save replaces only a checkpoint"))?;
        let previous = manifest.as_ref().map(|it| Generation { checkpoint, number: it.generation });
        let [file_access, folder_access] = [previous.map(|it| it.shard(0)), previous.map(Generation::folder)]
            .map(|model| Access::of(&model?).ok());
        let access =
            file_access.or_else(|| Access::of(&checkpoint.join(MANIFEST)).ok()).unwrap_or(Access::Usual);
        let lacks_marker = |it: &Generation| !it.marker().exists() && !it.folder().is_symlink();
        if let Some((previous, manifest)) = previous.filter(lacks_marker).zip(manifest) {
            // The first release wrote no marker, but its manifest says what it has written.
            let _ = previous.mark(manifest.writers().max().unwrap_or(0).saturating_add(1), &access);
        }
        let mut generation =
            Generation { checkpoint, number: previous.map_or(0, |it| it.number.wrapping_add(1)) };
        let mode = if folder_access.is_some() { 0o700 } else { 0o777 };
        let claim = |generation: Generation| {
            DirBuilder::new().mode(mode).create(generation.folder())?;
            if let Some(access) = &folder_access {
                access.grant(&File::open(generation.folder())?);
            }
            generation.mark(processes, &access)
        };
        loop {
            match claim(generation) {
                Ok(marker) => {
                    let previous = previous.map(|it| it.number);
                    return Ok(Self { generation, processes, marker, previous, is_committed: false });
                }
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    generation.number = generation.number.wrapping_add(1)
                }
                Err(error) => return Err(io_error("create", &generation.folder(), error)),
            }
        }
    }

    /// Makes this save the checkpoint, once every process has written its shard.
    pub fn commit(mut self, manifest: &Manifest) -> Result<()> {
        let checkpoint = self.generation.checkpoint;
        if let Some(missing) = (0..self.processes).find(|&it| !self.generation.shard(it).exists()) {
            return Err(error!(Io, "process {missing} does not share the folder {}", checkpoint.display()));
        }
        sync_folder(checkpoint).map_err(|error| io_error("write to", checkpoint, error))?;
        let path = checkpoint.join(MANIFEST);
        let write = |file: &mut dyn Write| -> io::Result<()> { Ok(serde_json::to_writer(file, manifest)?) };
        if path.is_symlink() {
            // The link's target is another checkpoint's manifest, and that checkpoint lacks these shards, so the link
            // itself is replaced.
            let access = Access::of(&path).unwrap_or(Access::Usual);
            access.replace(&path, write).map_err(|error| io_error("write", &path, error))?;
        } else {
            write_atomically(&path, write)?;
        }
        self.is_committed = true;
        Ok(())
    }
}

impl Drop for Save<'_> {
    fn drop(&mut self) {
        let _ = self.marker.unlock();
        let Generation { checkpoint, number: own } = self.generation;
        let entries = checkpoint.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for number in folders.filter_map(|it| it.file_name().to_str()?.strip_prefix(SHARDS)?.parse().ok()) {
            // What cannot be removed now is left for the next save.
            let is_over = number == own || Some(number) == self.previous;
            let _ =
                Generation { checkpoint, number }.remove_if_spent(is_over, self.is_committed.then_some(own));
        }
    }
}
