//! The hidden files that content is written to before it gets its name.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::{Pid, test_kill_process};
use tempfile::NamedTempFile;

use super::folder_of;

const PREFIX: &str = ".rlkit-";
const SUFFIX: &str = ".tmp";

/// A hidden file that is deleted unless it is persisted. It is never more open than the old file.
pub(super) fn draft_beside(path: &Path, old: Option<&Metadata>) -> io::Result<NamedTempFile> {
    draft_in(folder_of(path), old.map_or(0o666, |old| old.mode() & 0o777 | 0o600))
}

pub(super) fn draft_in(folder: &Path, mode: u32) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{PREFIX}{}-", std::process::id()))
        .suffix(SUFFIX)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)
}

/// Deletes the drafts in `folder` that no other process is still writing. This one must have none.
pub(crate) fn remove_dead_drafts(folder: &Path) {
    let is_another = |pid: i32| {
        let exists =
            pid > 0 && Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid).is_ok());
        exists && pid.cast_unsigned() != std::process::id()
    };
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let tag = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX));
        let writer = tag.and_then(|tag| tag.split_once('-')?.0.parse().ok());
        if tag.is_some() && !writer.is_some_and(is_another) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
