//! What the Python package needs beyond the public API. It is no promise to anyone else.
//!
//! This runs inside someone else's process, so it sets no signal handler, allocator option or thread
//! count, and never asks for `current_exe`. Training is left to the binary, as a child.

mod figures;
mod policy;
mod runs;

use std::path::PathBuf;

use crate::secret::{self, Syntax};

pub use figures::{guard_folder, keep, pack_call, unpack};
pub use policy::Loaded;
pub use runs::{Events, describe_run, find_study};

pub use crate::policy::predictor::{Answer, Predictor, Question};

/// rlkit's own.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where runs live, if that was not `given`.
pub fn runs_dir(given: Option<PathBuf>) -> PathBuf {
    given.unwrap_or_else(crate::run::default_runs_dir)
}

/// Whether `text` is or holds a secret, as the value under these `names`, or as source code.
pub fn is_secret(names: &[impl AsRef<str>], text: &str, is_code: bool) -> bool {
    secret::is_in(names, text, if is_code { Syntax::Code } else { Syntax::Text })
}

/// Has [`is_secret`] know the values of the environment variables that hold secrets.
pub fn learn_secrets() {
    secret::learn_variables();
}

/// For a process that has just been forked from the one that made `log`.
pub fn leave_lock_to_parent(log: &crate::Logger) {
    log.leave_lock_to_parent();
}
