//! Making a file's content into a version.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::draft::draft_beside;
use super::replace::{Turn, inherit, same_content};
use super::{flush, folder_of, name, prune, sync_folder};
use crate::{Error, Result};

/// In a file's folder of versions: a link to the latest, so that no write has to list them.
const LATEST: &str = ".latest";
/// What git ignores of a file, such as `*.pt` or `.env`, it must ignore of its versions too.
const IGNORE: &str = ".gitignore";

/// Copies `path` to a version, for a writer that is about to change the file in place. Returns
/// `None` if its latest version has that content already.
pub(crate) fn keep_copy(path: &Path) -> Result<Option<PathBuf>> {
    let _turn = Turn::wait(folder_of(path));
    let latest = name::folder_for(path).join(LATEST);
    let keep = || {
        let old = fs::metadata(path)?;
        // A version that is only another name for the file would change with it.
        let is_copy = fs::metadata(&latest).is_ok_and(|found| found.ino() != old.ino());
        if is_copy && same_content(path, &latest) {
            return Ok(None);
        }
        add_version(path, &old, |version| copy(path, &old, version)).map(Some)
    };
    keep().map_err(|error| {
        Error::failed(format!("cannot keep a copy of {}: {error}", path.display()))
    })
}

/// Moves `path` to a version, and gives that.
pub(crate) fn set_aside(path: &Path) -> Result<PathBuf> {
    let rename = || add_version(path, &fs::metadata(path)?, |version| fs::rename(path, version));
    rename().map_err(|error| Error::writing(path, error))
}

/// Gives the content of `path` a version's name too.
pub(super) fn keep(path: &Path, old: &Metadata) -> io::Result<PathBuf> {
    add_version(path, old, |version| {
        // A file with other names could still be changed through them, and some file systems have
        // no hard links.
        let is_linked = old.nlink() == 1 && fs::hard_link(path, version).is_ok();
        if is_linked { Ok(()) } else { copy(path, old, version) }
    })
}

/// Deletes a version that was made a moment ago and turns out to be needless, with any folder that
/// was made for it alone.
pub(crate) fn discard(version: &Path) -> Result<()> {
    let (versions, history) = (folder_of(version), folder_of(folder_of(version)));
    sync_folder(folder_of(history));
    prune(&[version.into(), versions.join(LATEST)])?;
    if fs::remove_dir(versions).is_ok() && history.read_dir().is_ok_and(|left| left.count() == 1) {
        let _ = fs::remove_file(history.join(IGNORE)).and_then(|()| fs::remove_dir(history));
    }
    Ok(())
}

/// Has `fill` make a new version of `path`, which is on the disk for good when this returns.
fn add_version(
    path: &Path,
    old: &Metadata,
    fill: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let (versions, name) = (name::folder_for(path), name::for_version(old.modified()?));
    if make_folder(folder_of(&versions))? {
        File::create_new(versions.with_file_name(IGNORE))?.write_all(b"*\n")?;
    }
    make_folder(&versions)?;
    fill(&versions.join(&name))?;
    // Where there are no links, every content is kept, even twice in a row.
    let _ = fs::remove_file(versions.join(LATEST));
    let _ = symlink(&name, versions.join(LATEST));
    sync_folder(&versions);
    Ok(versions.join(name))
}

/// Whoever may write beside it may write in it. Says whether it is new.
fn make_folder(folder: &Path) -> io::Result<bool> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        made => made?,
    }
    let parent = folder_of(folder);
    let _ = File::open(folder).and_then(|made| fs::metadata(parent).map(|to| inherit(&made, &to)));
    sync_folder(parent);
    Ok(true)
}

fn copy(path: &Path, old: &Metadata, version: &Path) -> io::Result<()> {
    let mut draft = draft_beside(path, Some(old))?;
    io::copy(&mut File::open(path)?, draft.as_file_mut())?;
    inherit(draft.as_file(), old);
    let _ = draft.as_file().set_modified(old.modified()?);
    flush(draft.as_file())?;
    draft.persist(version)?;
    Ok(())
}
