//! Writing files without ever losing what they held.
//!
//! [`write()`] replaces a file in one step and keeps its old content as a version, in the hidden
//! folder `.rlkit-versions` beside it. [`versions`] lists those, and [`restore`] brings one back.
//!
//! ```
//! # let folder = tempfile::tempdir().unwrap();
//! let path = folder.path().join("results.csv");
//! rlkit::files::write(&path, "a week of work")?;
//! rlkit::files::write(&path, "a slip")?;
//! rlkit::files::restore(&path, None)?;
//! assert_eq!(std::fs::read_to_string(&path).unwrap(), "a week of work");
//! assert_eq!(rlkit::files::versions(&path)?.len(), 3);
//! # Ok::<(), rlkit::Error>(())
//! ```

mod append;
mod draft;
pub(crate) mod guard;
mod history;
mod keep;
mod name;
mod replace;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub(crate) use append::Appender;
pub(crate) use draft::remove_dead_drafts;
pub use history::{Version, restore, versions};
pub(crate) use keep::{discard, keep_copy, set_aside};
pub(crate) use name::random_id;
pub use replace::{Written, write, write_with};
pub(crate) use replace::{complete, write_in_folder};

use crate::{Error, Result};

/// Deletes rlkit's own routine checkpoints and segments, or a copy that it has just made and that
/// turns out to be needless: the only files that it ever deletes.
///
/// Their folder is flushed first, so that a power cut cannot keep a deletion and lose the newer
/// file that justified it.
pub(crate) fn prune(paths: &[PathBuf]) -> Result<()> {
    if let Some(first) = paths.first() {
        sync_folder(folder_of(first));
    }
    for path in paths {
        match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(Error::failed(format!("cannot delete {}: {error}", path.display())));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Makes a folder and any missing parents.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| Error::writing(path, error))
}

/// Makes a folder inside one that is there.
pub(crate) fn create_subfolder(path: &Path) -> Result<()> {
    match fs::create_dir(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::writing(path, error)),
        _ => Ok(()),
    }
}

/// Makes a file that only its owner can read, unless it is there.
pub(crate) fn create_private(path: &Path, content: &[u8]) -> Result<()> {
    let create = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
        let mut draft = draft::draft_in(folder_of(path), 0o600)?;
        draft.write_all(content)?;
        flush(draft.as_file())?;
        draft.persist_noclobber(path)?;
        sync_folder(folder_of(path));
        io::Result::Ok(())
    };
    match path.exists() {
        true => Ok(()),
        // Another process may have come first.
        false => {
            create().or_else(|error| path.exists().then_some(()).ok_or(Error::writing(path, error)))
        }
    }
}

/// The folder that an XDG `variable` names, or else the `usual` one under the home folder.
pub(crate) fn user_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let absolute =
        |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    absolute(variable).or_else(|| Some(absolute("HOME")?.join(usual)))
}

/// The folder that holds `path`, which is `.` for a bare name.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Lets the kernel reuse the memory that caches a flushed file, which nobody will read soon.
/// Taking fresh pages instead is most of what a large write costs, above all in a virtual machine.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn uncache(path: &Path) {
    #[cfg(target_os = "linux")]
    if let Ok(file) = File::open(path) {
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

/// Has a file's content reach the disk, as far as its file system can promise that. On macOS the
/// first call asks for more than an SMB share does.
pub(crate) fn flush(file: &File) -> io::Result<()> {
    let is_unsupported = |error: &io::Error| {
        let codes = [libc::ENOTSUP, libc::EOPNOTSUPP, libc::EINVAL, libc::ENOSYS, libc::ENOTTY];
        error.raw_os_error().is_some_and(|code| codes.contains(&code))
    };
    match file.sync_data() {
        Err(error) if is_unsupported(&error) => {}
        flushed => return flushed,
    }
    let failure = rustix::fs::fsync(file).err().map(io::Error::from);
    failure.filter(|error| !is_unsupported(error)).map_or(Ok(()), Err)
}

/// Some file systems cannot flush a folder; they order its changes by themselves.
pub(crate) fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all().or_else(|_| flush(&folder)));
}
