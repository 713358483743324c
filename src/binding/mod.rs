//! What the Python package needs beyond the public API. It is no promise to anyone else.
//!
//! This runs inside someone else's process, so it sets no signal handler, allocator option or thread
//! count, and never asks for `current_exe`. Training is left to the binary, as a child.

mod figures;
mod policy;
mod runs;

use std::path::PathBuf;

pub use figures::{guard_folder, keep, pack_call, unpack};
pub use policy::load;
pub use runs::{Events, describe_run};

pub use crate::policy::predictor::{Answer, Predictor, Question};

/// rlkit's own.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where runs live, if that was not `given`.
pub fn runs_dir(given: Option<PathBuf>) -> PathBuf {
    given.unwrap_or_else(crate::run::default_runs_dir)
}
