//! Finding a file's earlier versions, and bringing one back.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::replace::{Target, write_with};
use super::{Written, folder_of, name};
use crate::{Error, Result};

/// One content that a path has had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Version {
    /// Where that content is now.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// When it was written.
    pub modified: SystemTime,
    /// Whether this is the file itself rather than an earlier version.
    pub current: bool,
}

/// The versions of `path`, oldest first, with the file itself last if it still exists.
pub fn versions(path: impl AsRef<Path>) -> Result<Vec<Version>> {
    let Target::File(path) = Target::of(path.as_ref())? else { return Ok(Vec::new()) };
    let (versions_folder, file_name) =
        (name::folder_for(&path), path.file_name().unwrap_or_default());
    let within = names_in(&versions_folder)?.filter_map(|entry| {
        Some((name::time_in_tag(entry.to_str()?)?, versions_folder.join(entry)))
    });
    let beside = names_in(folder_of(&path))?.filter_map(|entry| {
        Some((name::time_beside(file_name, &entry)?, path.with_file_name(entry)))
    });
    // The time in the name outlives copies that reset the file's own.
    let earlier = within.chain(beside).filter_map(|(modified, path)| {
        let bytes = fs::metadata(&path).ok().filter(|found| found.is_file())?.len();
        Some(Version { path, bytes, modified, current: false })
    });
    let mut found: Vec<Version> = earlier.collect();
    found.sort_by(|a, b| (a.modified, &a.path).cmp(&(b.modified, &b.path)));
    if let Ok(file) = fs::metadata(&path) {
        let modified = file.modified().map_err(|error| Error::reading(&path, error))?;
        found.push(Version { path, bytes: file.len(), modified, current: true });
    }
    Ok(found)
}

fn names_in(folder: &Path) -> Result<impl Iterator<Item = OsString> + use<>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        entries => Some(entries.map_err(|error| Error::reading(folder, error))?),
    };
    Ok(entries.into_iter().flatten().flatten().map(|entry| entry.file_name()))
}

/// Brings back an earlier version of `path`, and keeps the content that this replaces.
///
/// `version` is a version's path or file name, or a part of the name that only one has, such as
/// its id. `None` takes the newest. Returns the version taken and what became of `path`.
pub fn restore(path: impl AsRef<Path>, version: Option<&Path>) -> Result<(Version, Written)> {
    let path = path.as_ref();
    let mut earlier = versions(path)?;
    earlier.retain(|version| !version.current);
    let Some(newest) = earlier.last() else {
        return Err(Error::input(format!("{} has no earlier version", path.display())));
    };
    let chosen = version.map_or(Ok(newest), |wanted| choose(&earlier, wanted, path))?.clone();
    let mut content =
        File::open(&chosen.path).map_err(|error| Error::reading(&chosen.path, error))?;
    let written = write_with(path, |file| io::copy(&mut content, file).map(drop))?;
    if written == Written::Created {
        // With the file itself gone, only its version knows who may read it.
        let _ = content.metadata().and_then(|old| fs::set_permissions(path, old.permissions()));
    }
    Ok((chosen, written))
}

fn choose<'a>(earlier: &'a [Version], wanted: &Path, path: &Path) -> Result<&'a Version> {
    let part = wanted.file_name().unwrap_or(wanted.as_os_str()).to_string_lossy();
    let has_part = |version: &&Version| {
        version.path.file_name().is_some_and(|name| name.to_string_lossy().contains(&*part))
    };
    let problem = match earlier.iter().filter(has_part).collect::<Vec<_>>()[..] {
        [only] => return Ok(only),
        [] => "no",
        _ => "more than one",
    };
    Err(Error::input(format!("`{part}` names {problem} earlier version of {}", path.display()))
        .hint("`rlkit files versions` lists them"))
}
