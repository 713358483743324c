//! When a run is evaluated.

use super::Config;
use super::check::MILLION;
use crate::Result;

section! {
    /// The `eval` keys.
    EvalConfig {
        /// Evaluate every so many steps, as well as at the end.
        every: Option<u64> = None,
        /// Episodes per evaluation; 0 for none.
        episodes: usize = 20,
    }
}

impl EvalConfig {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_count("eval.episodes", self.episodes, 0..=10 * MILLION)?;
        config.check_steps("eval.every", self.every)?;
        if self.every.is_some() && self.episodes == 0 {
            let problem =
                "`eval.every` is set, but `eval.episodes` is 0, which turns evaluation off";
            return Err(config.refuse(&["eval.every"], problem));
        }
        Ok(())
    }
}
