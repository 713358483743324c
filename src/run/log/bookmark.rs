//! Where reading a log has got to. It holds no file open, since there may be thousands.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::header::Code;
use super::{Log, Overview, Status};
use crate::run::Run;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Bookmark {
    /// With only the hashes of the header's `code`.
    pub overview: Overview,
    pub modified: Option<SystemTime>,
    /// Where the last whole line ends.
    end: u64,
    /// The file, and its length before it was read.
    seen: (Identity, u64),
}

/// A file's inode and when it was made, since a new file may get the inode of a deleted one.
type Identity = (u64, Option<SystemTime>);

fn identity(file: &Metadata) -> Identity {
    (file.ino(), file.created().ok())
}

impl Bookmark {
    /// Visits each line of events.
    pub fn new(run: &Run, visit: &mut dyn FnMut(&[u8])) -> Result<Self> {
        let (file, found) = open(run)?;
        Ok(Self::after(Log::from_start(run, file, Code::Hashes, visit)?, &found))
    }

    /// A run can die without a change to its log.
    pub fn is_stale(&self) -> bool {
        let now = self.overview.run.log.metadata();
        self.overview.status == Status::Running
            || !now.is_ok_and(|now| (identity(&now), now.len()) == self.seen)
    }

    /// Visits the lines that have come since. False if the file is no longer the log that it was.
    pub fn advance(&mut self, visit: &mut dyn FnMut(&[u8])) -> Result<bool> {
        let (file, found) = open(&self.overview.run)?;
        let is_same = identity(&found) == self.seen.0 && found.len() >= self.end;
        // A log of the Python script is written anew each time.
        if !is_same || self.overview.header.format == 0 {
            return Ok(false);
        }
        *self =
            Self::after(Log::from_offset(self.overview.clone(), file, self.end, visit)?, &found);
        Ok(true)
    }

    fn after(log: Log, found: &Metadata) -> Self {
        let (seen, modified) = ((identity(found), found.len()), found.modified().ok());
        Self { end: log.end, overview: log.overview, seen, modified }
    }
}

fn open(run: &Run) -> Result<(File, Metadata)> {
    let file = run.open()?;
    let found = file.metadata().map_err(|error| Error::reading(&run.log, error))?;
    Ok((file, found))
}
