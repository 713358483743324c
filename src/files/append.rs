//! Files that only grow.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::folder_of;
use super::replace::{Turn, draft_beside};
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
            draft.as_file().sync_data()?;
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

    /// Cuts off a record that a crash tore.
    pub(crate) fn cut_to(&mut self, length: u64) -> Result<()> {
        self.file.set_len(length).map_err(|error| Error::writing(&self.path, error))
    }
}
