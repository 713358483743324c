//! Replacing a file in one step, with its old content kept.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::draft::draft_beside;
use super::keep::{discard, keep};
use super::{create_folder, flush, folder_of};
use crate::{Error, Result};

/// What a write did to its path.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written {
    /// There was no such file before.
    Created,
    /// The file already had this content, and was left alone.
    Unchanged,
    /// The file was replaced, and its old content is now at this path.
    Replaced(PathBuf),
    /// The path is a device or a pipe, and was simply written to.
    Streamed,
}

/// Writes `content` to `path`, keeping any different content that it had as a version.
///
/// At no instant is the path missing or half-written, also with many writers at once. Permissions
/// carry over, a symlink is followed, and missing folders are made. If anything fails, a full disk
/// for one, the old file stays as it was.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<Written> {
    write_with(path, |file| file.write_all(content.as_ref()))
}

/// Like [`write()`], for content that `fill` streams out. If `fill` fails, the old file stays.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// use rlkit::files::{Written, write_with};
///
/// let path = folder.path().join("results.csv");
/// assert_eq!(write_with(&path, |file| writeln!(file, "1,2"))?, Written::Created);
/// assert!(write_with(&path, |_| Err(std::io::Error::other("no results"))).is_err());
/// assert_eq!(std::fs::read_to_string(&path).unwrap(), "1,2\n");
/// # Ok::<(), rlkit::Error>(())
/// ```
pub fn write_with(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Written> {
    if let Target::File(target) = Target::of(path.as_ref())? {
        create_folder(folder_of(&target))?;
    }
    write_in_folder(path.as_ref(), fill)
}

/// Like [`write_with`], but makes no folder: one that has just been moved must not come back.
pub(crate) fn write_in_folder(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Written> {
    let written = match Target::of(path)? {
        Target::Stream => stream(path, fill),
        Target::File(target) => replace(&target, fill),
    };
    written.map_err(|cause| match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Error::writing(path, cause).hint("no file was changed; free some space and try again")
        }
        _ => Error::writing(path, cause),
    })
}

/// What a path leads to.
pub(super) enum Target {
    /// A regular file, or a place for one, with symlinks followed.
    File(PathBuf),
    Stream,
}

impl Target {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let kind = fs::metadata(path).map(|found| found.file_type()).ok();
        let names_folder =
            path.file_name().is_none() || path.as_os_str().as_bytes().ends_with(b"/");
        if names_folder || kind.is_some_and(|kind| kind.is_dir()) {
            return Err(Error::input(format!("`{}` is a folder", path.display()))
                .hint("give the path of a file"));
        }
        if kind.is_some_and(|kind| !kind.is_file()) {
            return Ok(Self::Stream);
        }
        // `canonicalize` would refuse a link whose target does not exist yet.
        let mut target = path.to_path_buf();
        for _ in 0..40 {
            // /dev/stdout is a stream to its user even when the shell has aimed it at a file.
            if target.starts_with("/dev/fd") || target.starts_with("/proc/self/fd") {
                return Ok(Self::Stream);
            }
            match fs::read_link(&target) {
                Ok(link) => target = target.parent().unwrap_or(Path::new("")).join(link),
                Err(_) => return Ok(Self::File(target)),
            }
        }
        Err(Error::input(format!("{} is a loop of symbolic links", path.display())))
    }
}

fn stream(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Written> {
    match buffered(&File::options().append(true).open(path)?, fill) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(Written::Streamed),
    }
}

fn replace(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Written> {
    let existing = fs::metadata(path).ok();
    let mut draft = draft_beside(path, existing.as_ref())?;
    buffered(draft.as_file(), fill)?;
    flush(draft.as_file())?;
    if existing.is_none() {
        match draft.persist_noclobber(path) {
            Ok(_) => return Ok(Written::Created),
            // Another writer came first, or this file system cannot rename without replacing.
            Err(refused) => draft = refused.file,
        }
    }

    let _turn = Turn::wait(folder_of(path));
    let old = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            draft.persist(path)?;
            return Ok(Written::Created);
        }
        old => old?,
    };
    if same_content(path, draft.path()) {
        return Ok(Written::Unchanged);
    }
    inherit(draft.as_file(), &old);
    // The kernel's own stamps are too coarse to order writes that follow each other closely.
    let _ = draft.as_file().set_modified(SystemTime::now());
    let version = keep(path, &old)?;
    if let Err(refused) = draft.persist(path) {
        let _ = discard(&version);
        return Err(refused.error);
    }
    Ok(Written::Replaced(version))
}

/// Replaces a file that was written a moment ago with `content` that holds all of it, and so keeps
/// no version.
pub(crate) fn complete(path: &Path, content: &[u8]) -> Result<()> {
    let replace = || {
        let path = path.canonicalize()?;
        let old = fs::metadata(&path)?;
        let mut draft = draft_beside(&path, Some(&old))?;
        draft.write_all(content)?;
        inherit(draft.as_file(), &old);
        flush(draft.as_file())?;
        io::Result::Ok(draft.persist(path).map(drop)?)
    };
    replace().map_err(|error| Error::writing(path, error))
}

/// Only root may give a file away, and some file systems have no permissions, so each may fail.
pub(super) fn inherit(file: &File, old: &Metadata) {
    let _ = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())));
    let _ = file.set_permissions(old.permissions());
}

fn buffered(file: &File, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    fill(&mut writer)?;
    writer.flush()
}

/// A file that cannot be read counts as different, so it is kept.
pub(super) fn same_content(a: &Path, b: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let (a, b) = (File::open(a)?, File::open(b)?);
        if a.metadata()?.len() != b.metadata()?.len() {
            return Ok(false);
        }
        let [mut a, mut b] = [a, b].map(|file| BufReader::with_capacity(1 << 16, file));
        loop {
            let (left, right) = (a.fill_buf()?, b.fill_buf()?);
            let length = left.len().min(right.len());
            if length == 0 || left[..length] != right[..length] {
                return Ok(left.is_empty() && right.is_empty());
            }
            a.consume(length);
            b.consume(length);
        }
    };
    compare().unwrap_or(false)
}

/// A lock on a folder, under which one process at a time changes what a name in it refers to.
pub(super) struct Turn(Option<File>);

impl Turn {
    /// On a file system without locks, writers go ahead unordered.
    pub(super) fn wait(folder: &Path) -> Self {
        let lock = |folder: &File| loop {
            match folder.lock() {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => break outcome.is_ok(),
            }
        };
        Self(File::open(folder).ok().filter(lock))
    }
}

impl Drop for Turn {
    /// Closing would not be enough while a child that another thread has just forked holds a copy.
    fn drop(&mut self) {
        if let Some(folder) = &self.0 {
            let _ = folder.unlock();
        }
    }
}
