//! A run's folder: writing its log, and finding and reading runs.

mod builder;
pub(crate) mod checkpoint;
pub(crate) mod checkpoints;
pub(crate) mod curve;
pub(crate) mod event;
mod find;
pub(crate) mod group;
mod header;
mod legacy;
mod liveness;
mod log;
mod logger;
mod snapshot;
mod summary;
mod tensorboard;
mod trace;
mod variables;

use std::collections::BTreeSet;
use std::sync::Mutex;

pub use builder::LoggerBuilder;
pub(crate) use find::{
    Run, SWEEP_FILE, all, check_id, claim_folder, find, find_folder, find_many, find_sweep,
    sweep_plan,
};
pub(crate) use header::Header;
pub(crate) use liveness::{Usage, this_host, usage};
pub(crate) use log::Log;
pub use logger::Logger;
pub use summary::Status;
pub(crate) use summary::Summary;
pub(crate) use trace::Trace;

/// The log's name in a run's folder.
pub(crate) const LOG_FILE: &str = "log.yaml";

/// The event of a resume under other environment code. It has the keys of `code.environment`.
pub(crate) const NEW_CODE: &str = "new_code";

/// Where a program's runs live unless it says otherwise.
pub(crate) fn default_runs_dir() -> std::path::PathBuf {
    std::env::var_os("RLKIT_RUNS_DIR").filter(|dir| !dir.is_empty()).unwrap_or("runs".into()).into()
}

/// A command may go through a log several times, and should mention each flaw only once.
fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.clone())) {
        crate::terminal::warn(message);
    }
}
