//! When a run is saved, and what is kept.

use super::Config;
use super::check::MILLION;
use crate::Result;

section! {
    /// The `checkpoint` keys.
    CheckpointConfig {
        /// The most work, in seconds, that a kill may lose.
        seconds: f64 = 60.0,
        /// How many routine checkpoints to keep.
        keep: usize = 3,
        /// Keep a checkpoint for good every so many steps.
        every: Option<u64> = None,
    }
}

impl CheckpointConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_not_negative("checkpoint.seconds", self.seconds)?;
        config.check_count("checkpoint.keep", self.keep, 1..=MILLION)?;
        config.check_steps("checkpoint.every", self.every)
    }
}
