//! The program that runs this binary as its child: a sweep, or Python's `rlkit.train`.
//!
//! It holds the child's stdin, and closing that asks the child to save and stop. So does the program's
//! end, however it comes, so no child trains on without it.
//!
//! Python first writes one line of JSON there, a [`Host`]. Each line on stdout is then JSON too: any
//! `began` and `bar` messages, and last an `error` or what `--json` prints.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result};

/// What the `env.id` starts with of a class or function that has no name to be imported by.
pub(crate) const PREFIX: &str = "python::";

/// How often to look whether the parent is still there.
const PARENT_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

static HOST: OnceLock<Host> = OnceLock::new();

/// As in python/rlkit/_child.py.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Host {
    /// Where it imports its user's modules from.
    pub folders: Vec<PathBuf>,
    /// By `env.id`: what only it has of an environment, for the bridge. This is never stored.
    pub environments: HashMap<String, Value>,
    /// Whether it draws a bar.
    pub draws: bool,
    pub quiet: bool,
    /// Whether a sweep has passed this on to one of its runs, whose output is then for that sweep.
    #[serde(default)]
    is_relayed: bool,
}

/// The Python that this process works for, if any.
pub(crate) fn get() -> Option<&'static Host> {
    HOST.get()
}

/// The same, if that reads this process's stdout.
pub(crate) fn listening() -> Option<&'static Host> {
    get().filter(|host| !host.is_relayed)
}

/// The line that a sweep's run has to [`connect`] to, if the sweep works for Python.
pub(crate) fn relayed() -> Option<String> {
    let host = Host { draws: false, quiet: true, is_relayed: true, ..get()?.clone() };
    Some(format!("{}\n", serde_json::json!(host)))
}

/// Prints what a command is doing, unless Python has asked for quiet.
pub(crate) fn routine(message: impl std::fmt::Display) {
    if !get().is_some_and(|host| host.quiet) {
        crate::terminal::note(message);
    }
}

pub(crate) fn connect() -> Result<()> {
    let cannot = |cause: &dyn std::fmt::Display| Error::failed(cause).at("cannot hear Python");
    let mut line = String::new();
    io::stdin().read_line(&mut line).map_err(|error| cannot(&error))?;
    let host: Host = serde_json::from_str(&line).map_err(|error| cannot(&error))?;
    // An environment's errors may repeat what it has been sent.
    host.environments.values().for_each(|sent| crate::secret::learn(&sent["secrets"]));
    HOST.get_or_init(|| host);
    stop_with_input()
}

/// Says nothing without a host, or to one that is gone.
pub(crate) fn tell(message: Value) {
    if listening().is_some() {
        let _ = crate::terminal::result(format!("{message}\n").as_bytes());
    }
}

/// Turns the end of stdin, or of the parent process, into SIGTERM. A process that the parent has
/// forked may hold stdin open after it.
pub(crate) fn stop_with_input() -> Result<()> {
    let parent = parent_id();
    let wait = move || {
        let mut stdin = io::stdin();
        while parent_id() == parent {
            let polled = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&PARENT_INTERVAL));
            let is_ready = polled.is_ok_and(|ready| ready > 0);
            if is_ready && !stdin.read(&mut [0; 256]).is_ok_and(|count| count > 0) {
                break;
            }
        }
        let _ = signal_hook::low_level::raise(libc::SIGTERM);
    };
    let started = std::thread::Builder::new().spawn(wait);
    started.map(drop).map_err(|error| Error::starting("a thread", &error))
}
