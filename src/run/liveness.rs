//! Telling a live run from a dead one.
//!
//! A run holds an exclusive lock on its log, which the kernel drops however the process ends.
//! Locks may not reach across the hosts of a shared disk, so a run also keeps its log fresh.

use std::fs::{File, TryLockError};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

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

/// Readers take the lock shared, and only for an instant.
pub(super) fn probe(log: &File) -> Lock {
    match log.try_lock_shared().map(|()| log.unlock()) {
        Ok(_) => Lock::Free,
        Err(TryLockError::WouldBlock) => Lock::Held,
        Err(TryLockError::Error(_)) => Lock::Unknown,
    }
}

/// Takes the lock if it is free, and says how it was found. Readers' probes are waited out.
pub(super) fn acquire(log: &File) -> Lock {
    let start = Instant::now();
    loop {
        match log.try_lock() {
            Ok(()) => return Lock::Free,
            Err(TryLockError::Error(_)) => return Lock::Unknown,
            Err(TryLockError::WouldBlock) => {}
        }
        // A process that was just killed takes a moment to let go.
        let patience = if probe(log) == Lock::Held { 200 } else { 10_000 };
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

/// Keeps a log fresh and flushed to disk until dropped, then unlocks it.
pub(super) struct Heartbeat {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub fn start(log: &File) -> std::io::Result<Self> {
        let log = log.try_clone()?;
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = log.set_modified(SystemTime::now());
                let _ = log.sync_data();
            }
            // Closing is not enough while a child, forked but not yet started, holds a copy.
            let _ = log.unlock();
        };
        Ok(Self {
            stop,
            thread: Some(thread::Builder::new().name("heartbeat".into()).spawn(beat)?),
        })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What a live run takes of this machine, with the processes that it started.
#[derive(Serialize)]
pub(crate) struct Usage {
    /// 100 is one core.
    pub cpu_percent: f64,
    pub memory_bytes: u64,
}

/// Watches `pid` for a fifth of a second.
pub(crate) fn usage(pid: u32) -> Option<Usage> {
    let mut system = System::new().ok()?;
    let mut sample = || {
        let kind = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, kind);
        let mut family = vec![system.process(Pid::from_u32(pid))?];
        let mut next = 0;
        while let Some(parent) = family.get(next).map(|process| process.pid()) {
            family.extend(system.processes().values().filter(|p| p.parent() == Some(parent)));
            next += 1;
        }
        let busy: u64 = family.iter().map(|process| process.accumulated_cpu_time()).sum();
        Some((Instant::now(), busy, family.iter().map(|process| process.memory()).sum()))
    };
    let (start, busy_before, _) = sample()?;
    thread::sleep(Duration::from_millis(200));
    let (end, busy, memory_bytes) = sample()?;
    let cores =
        Duration::from_millis(busy.saturating_sub(busy_before)).div_duration_f64(end - start);
    Some(Usage { cpu_percent: (100.0 * cores).round(), memory_bytes })
}
