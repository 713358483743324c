//! Telling a live run from a dead one.
//!
//! A run holds an exclusive lock on its log, which the kernel drops however the process ends.
//! Locks may not reach across the hosts of a shared disk, so a run also keeps its log fresh.
//!
//! On an SMB share a lock also keeps readers out, so there it is on a file beside the log.

use std::fs::{File, TryLockError};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use sysinfo::System;

use super::Run;
use crate::files::{self, Appender};
use crate::{Error, Result};

/// Where a run's folder has this file, the run's lock is on it.
const LOCK_FILE: &str = ".log.lock";
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Many heartbeats, since NFS caches file times for up to a minute.
pub(super) const FRESH: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    Free,
    Held,
    /// The file system has no locks.
    Unknown,
}

pub(crate) fn this_host() -> String {
    System::host_name().unwrap_or_default()
}

/// How the lock of `run`, whose `log` this is, stands.
pub(super) fn probe(run: &Run, log: &File) -> Lock {
    probe_file(File::open(run.dir().join(LOCK_FILE)).as_ref().unwrap_or(log))
}

/// Readers take the lock shared, and only for an instant.
fn probe_file(file: &File) -> Lock {
    match file.try_lock_shared().map(|()| file.unlock()) {
        Ok(_) => Lock::Free,
        Err(TryLockError::WouldBlock) => Lock::Held,
        Err(TryLockError::Error(_)) => Lock::Unknown,
    }
}

/// Takes the run's lock if it is free. Says how it was found, and gives the file that it is on.
pub(super) fn claim(run: &Run, log: &File) -> Result<(Lock, File)> {
    let beside = run.dir().join(LOCK_FILE);
    let share = |file: &File| file.try_clone().map_err(|error| Error::writing(&run.log, error));
    if !beside.exists() {
        let lock = acquire(log);
        let bars_readers = || run.open().is_ok_and(|other| other.read_at(&mut [0], 0).is_err());
        // Another process may have moved the lock while this one waited for it.
        if lock != Lock::Free || !beside.exists() && !bars_readers() {
            return Ok((lock, share(log)?));
        }
    }
    let file = share(Appender::open(&beside)?.file())?;
    let lock = acquire(&file);
    let _ = log.unlock();
    Ok((lock, file))
}

/// Readers' probes are waited out.
fn acquire(file: &File) -> Lock {
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Lock::Free,
            Err(TryLockError::Error(_)) => return Lock::Unknown,
            Err(TryLockError::WouldBlock) => {}
        }
        // A process that was just killed takes a moment to let go.
        let patience = if probe_file(file) == Lock::Held { 200 } else { 10_000 };
        if start.elapsed() > Duration::from_millis(patience) {
            return Lock::Held;
        }
        thread::sleep(Duration::from_millis(2));
    }
}

/// Whether a run that has not logged its end is still going.
pub(super) fn is_alive(log: &File, lock: Lock, host: Option<&str>) -> bool {
    let is_fresh = || {
        let age = log.metadata().and_then(|log| log.modified()).map(|time| time.elapsed());
        age.is_ok_and(|age| age.unwrap_or_default() < FRESH)
    };
    match lock {
        Lock::Held => true,
        Lock::Free => host.is_some_and(|host| host != this_host()) && is_fresh(),
        Lock::Unknown => is_fresh(),
    }
}

/// Keeps a log fresh and flushed to disk until dropped, then lets go of the run's lock.
pub(super) struct Heartbeat {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
    /// Those that the thread holds.
    descriptors: [RawFd; 2],
}

impl Heartbeat {
    pub fn start(log: &File, locked: File) -> Result<Self> {
        let cannot = |error| Error::starting("the log's thread", &error);
        let log = log.try_clone().map_err(cannot)?;
        let (stop, stopped) = mpsc::channel();
        let descriptors = [log.as_raw_fd(), locked.as_raw_fd()];
        let beat = move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = log.set_modified(SystemTime::now());
                let _ = files::flush(&log);
            }
            // Closing is not enough while a child, forked but not yet started, holds a copy.
            let _ = locked.unlock();
        };
        let thread = thread::Builder::new().name("heartbeat".into()).spawn(beat).map_err(cannot)?;
        Ok(Self { stop, thread: Some(thread), descriptors })
    }

    /// A lock belongs to an open file, which a fork shares. So the fork opens the `log` anew.
    pub fn reopen_in_fork(&self, log: &File, path: &Path) {
        let Ok(fresh) = File::options().read(true).append(true).open(path) else { return };
        for descriptor in self.descriptors.into_iter().chain([log.as_raw_fd()]) {
            // SAFETY: each descriptor is open, and stays so for its owner, on the same log.
            unsafe {
                libc::dup2(fresh.as_raw_fd(), descriptor);
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
