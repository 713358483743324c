//! A run's folder: writing its log, and finding and reading runs.

pub(crate) mod checkpoint;
pub(crate) mod code;
pub(crate) mod curve;
mod find;
mod git;
pub(crate) mod group;
mod liveness;
pub(crate) mod log;
pub(crate) mod naming;
pub(crate) mod publish;
pub(crate) mod settings;
mod study;
pub(crate) mod summary;
mod tensorboard;
mod trace;
mod usage;
mod variables;

use std::collections::BTreeSet;
use std::sync::Mutex;

use chrono::{Local, SecondsFormat};

pub(crate) use find::{
    Run, all, check_id, claim_folder, find, find_folder, find_many, find_plan, find_study, inside,
    searches,
};
pub(crate) use liveness::this_host;
pub(crate) use log::{Header, Log, Overview};
pub use log::{Logger, LoggerBuilder, Status};
pub(crate) use study::{
    RESULT_FILE, SEARCH_FILE, SWEEP_FILE, check_free, members, plan_in, read_plan,
};
pub(crate) use trace::Trace;
pub(crate) use usage::{Meter, Usage};

/// The log's name in a run's folder.
pub(crate) const LOG_FILE: &str = "log.yaml";

/// The event of a resume under other environment code. It has the keys of `code.environment`.
pub(crate) const NEW_CODE: &str = "new_code";

/// Where a program's runs live unless it says otherwise.
pub(crate) fn default_runs_dir() -> std::path::PathBuf {
    std::env::var_os("RLKIT_RUNS_DIR").filter(|dir| !dir.is_empty()).unwrap_or("runs".into()).into()
}

/// For the `started` of a run, a sweep or a search.
pub(crate) fn now() -> String {
    Local::now().to_rfc3339_opts(SecondsFormat::Micros, false)
}

/// A command may go through a log several times, and should mention each flaw only once.
fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.clone())) {
        crate::terminal::warn(message);
    }
}
