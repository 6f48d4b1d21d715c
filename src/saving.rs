//! The one way in which a file is written.
//!
//! The bytes go to a draft beside the file, which is synced to disk before it is renamed to the file's name. So a
//! reader, a failure or a crash finds either the old file or the new one, whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tracelo_runtime::error::{Result, io_error};

/// The start of a draft's name. A draft is left behind only if its process dies.
pub(crate) const DRAFT_PREFIX: &str = ".tracelo-draft-";

/// The most symbolic links that are followed in a row, as in Linux.
const MOST_LINKS: usize = 40;

/// Replaces `path` only once everything is written. The new file has the old one's [`Access`], and a symbolic link to
/// it stays a link. A device, a pipe or an open descriptor such as `/dev/stdout` is written to, and not replaced.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    Access::Usual.write_atomically(path, write)
}

/// Who may use a file or a folder.
pub(crate) enum Access {
    /// The umask decides, as for any new file.
    Usual,
    OwnerOnly,
    /// The owner, the group and the permissions of another file, and its access control list if it has one.
    Like(fs::Metadata, Option<Vec<u8>>),
}

impl Access {
    pub fn of(path: &Path) -> io::Result<Self> {
        Ok(Self::Like(path.metadata()?, control_list::read(path)))
    }

    /// Like [`write_atomically`], but the file gets this access if there is no old file to take it from.
    pub fn write_atomically(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let attempt = || {
            let path = match destination(path)? {
                Destination::Stream(stream) => return write_to(&stream, write),
                Destination::File(path) => path,
            };
            // The old file is opened for writing first, because a rename would succeed even if it is write-protected.
            let old = match File::options().write(true).open(&path).and_then(|_| Self::of(&path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                old => Some(old?),
            };
            old.as_ref().unwrap_or(self).replace(&path, write)
        };
        attempt().map_err(|error| io_error("write", path, error))
    }

    /// Puts a file with this access in the place of whatever has that name. A symbolic link is not followed.
    pub fn replace(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.draft(path, write)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        sync_folder(folder_of(path))
    }

    /// Like [`Self::replace`], but does not wait for the disk, so the file may be damaged after a loss of power.
    pub fn replace_unsynced(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        Ok(self.draft(path, write)?.persist(path).map(drop)?)
    }

    fn draft(
        &self,
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<tempfile::NamedTempFile> {
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .make_in(folder_of(path), |name| self.create(name))?;
        write_to(draft.as_file(), write)?;
        Ok(draft)
    }

    /// Creates an empty file, which must not exist yet. At no moment can anyone open it who should not.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        let mode = if matches!(self, Self::Usual) { 0o666 } else { 0o600 };
        let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
        self.grant(&file);
        Ok(file)
    }

    /// Gives `file` this access. If the system refuses a step, the file stays more private than was asked for.
    pub fn grant(&self, file: &File) {
        let Self::Like(model, list) = self else { return };
        // Only root may give a file away, but anyone may give it to a group of their own.
        let owned = fchown(file, Some(model.uid()), Some(model.gid()))
            .or_else(|_| fchown(file, None, Some(model.gid())));
        let mut mode = model.mode() & if model.is_dir() { 0o7777 } else { 0o777 };
        if owned.and_then(|()| control_list::write(file, list.as_deref())).is_err() {
            // The group's permissions would reach the wrong people, so the group gets no more than everyone else.
            mode &= !0o070 | (mode & 0o007) << 3;
        }
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
}

fn write_to(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut buffered = BufWriter::new(file);
    write(&mut buffered).and_then(|()| buffered.flush())
}

enum Destination {
    /// The path of a regular file, with links resolved. The file need not exist.
    File(PathBuf),
    Stream(File),
}

fn destination(path: &Path) -> io::Result<Destination> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let folder = folder_of(&path).canonicalize()?;
        if folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd") {
            // A descriptor is written to directly, because its holder would never see a file that replaced it. Standard
            // output is not opened again, since that would erase what has already been redirected to it.
            let is_own = Path::new("/dev/fd").canonicalize().is_ok_and(|own| own == folder);
            return Ok(Destination::Stream(match path.file_name().and_then(|name| name.to_str()) {
                Some("1") if is_own => {
                    io::stdout().flush().and_then(|()| io::stdout().as_fd().try_clone_to_owned())?.into()
                }
                Some("2") if is_own => io::stderr().as_fd().try_clone_to_owned()?.into(),
                _ => File::create(path)?,
            }));
        }
        match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => path = folder.join(path.read_link()?),
            Ok(found) if !found.is_file() => return File::create(path).map(Destination::Stream),
            _ => return Ok(Destination::File(path)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Syncs a folder's entries to disk, unless the folder may not be read or its file system cannot do that.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidInput | Unsupported) => Ok(()),
        synced => synced,
    }
}

/// Makes a folder and those above it, so that they survive a crash.
pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    let missing: Vec<_> =
        folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    let created = fs::create_dir_all(folder)
        .and_then(|()| missing.iter().try_for_each(|it| sync_folder(folder_of(it))));
    created.map_err(|error| io_error("create", folder, error))
}

/// Access control lists. If a file has one, the group's bits of its mode are only a mask over the list, so copying the
/// mode alone could let more people in. Linux keeps the list as an extended attribute; elsewhere the attribute is never
/// there.
mod control_list {
    use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr, getxattr};

    use super::{File, Path, io};

    const ATTRIBUTE: &str = "system.posix_acl_access";
    /// The largest size of an extended attribute in Linux.
    const MOST_BYTES: usize = 64 << 10;

    pub fn read(path: &Path) -> Option<Vec<u8>> {
        let mut list = vec![0; MOST_BYTES];
        let length = getxattr(path, ATTRIBUTE, &mut list[..]).ok()?;
        Some(list[..length].into())
    }

    pub fn write(file: &File, list: Option<&[u8]>) -> io::Result<()> {
        match list {
            Some(list) => fsetxattr(file, ATTRIBUTE, list, XattrFlags::empty())?,
            // A new file may have inherited a list from its folder.
            None if fgetxattr(file, ATTRIBUTE, &mut vec![0; MOST_BYTES][..]).is_ok() => {
                fremovexattr(file, ATTRIBUTE)?
            }
            None => {}
        }
        Ok(())
    }
}
