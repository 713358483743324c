//! Files that only grow.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::draft::draft_beside;
use super::replace::Turn;
use super::{flush, folder_of};
use crate::{Error, Result};

/// A file that takes whole records: each lands completely or not at all.
pub(crate) struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    /// Opens `path` for appending and reading, making it if it is missing.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path);
        Ok(Self { file: file.map_err(|error| Error::writing(path, error))?, path: path.into() })
    }

    /// Makes `path` appear whole, holding `first` and locked from its first instant, on a file
    /// system that has locks. Returns `None` if the path is taken.
    pub(crate) fn create_locked(path: &Path, first: &[u8]) -> Result<Option<Self>> {
        let create = || {
            let mut draft = draft_beside(path, None)?;
            draft.as_file_mut().write_all(first)?;
            flush(draft.as_file())?;
            let file = File::options().read(true).append(true).open(draft.path())?;
            let _ = file.try_lock();
            let _turn = Turn::wait(folder_of(path));
            if path.symlink_metadata().is_ok() {
                return Ok(None);
            }
            match draft.persist_noclobber(path) {
                Ok(_) => {}
                Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
                    return Ok(None);
                }
                // Some file systems can neither link nor rename without replacing.
                Err(refused) => drop(refused.file.persist(path)?),
            }
            io::Result::Ok(Some(Self { file, path: path.into() }))
        };
        create().map_err(|error| Error::writing(path, error))
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Where the open file is now, unless it has been deleted or the system cannot tell.
    pub(crate) fn whereabouts(&self) -> Option<PathBuf> {
        // It may be moved between being named and being looked for.
        (0..3).filter_map(|_| self.present_name()).find(|path| path.exists())
    }

    fn present_name(&self) -> Option<PathBuf> {
        cfg_select! {
            target_os = "macos" => {{
                use std::os::unix::ffi::OsStrExt;
                let name = rustix::fs::getpath(&self.file).ok()?;
                Some(std::ffi::OsStr::from_bytes(name.as_bytes()).into())
            }}
            _ => {{
                use std::os::fd::AsRawFd;
                std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).ok()
            }}
        }
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        let at_path = path.metadata().map(identity);
        at_path.is_ok_and(|at_path| {
            self.file.metadata().map(identity).is_ok_and(|opened| opened == at_path)
        })
    }

    /// From `start` to the end.
    pub(crate) fn content(&self, start: u64) -> Result<Vec<u8>> {
        let mut content = vec![0; self.length()?.saturating_sub(start) as usize];
        let read = self.file.read_exact_at(&mut content, start);
        read.map(|()| content).map_err(|error| Error::reading(&self.path, error))
    }

    pub(crate) fn length(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|error| Error::writing(&self.path, error))?.len())
    }

    /// Appends `record` with one write. If the disk takes only a part, that part is cut off again.
    pub(crate) fn append(&mut self, record: &[u8]) -> Result<()> {
        let before = self.length()?;
        self.file.write_all(record).map_err(|error| {
            // Should this fail too, readers skip the torn record.
            let _ = self.file.set_len(before);
            Error::writing(&self.path, error)
        })
    }

    /// Like `append`, on a line of its own even if someone has added text without a line break.
    pub(crate) fn append_line(&mut self, line: &[u8]) -> Result<()> {
        match self.content(self.length()?.saturating_sub(1))?.last() {
            Some(b'\n') | None => self.append(line),
            Some(_) => self.append(&[b"\n", line].concat()),
        }
    }

    /// Cuts off a record that a crash tore.
    pub(crate) fn cut_to(&mut self, length: u64) -> Result<()> {
        self.file.set_len(length).map_err(|error| Error::writing(&self.path, error))
    }
}
