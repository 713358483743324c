//! The recorded steps that a run learns from, or starts from.

use super::Config;
use super::check::MILLION;
use crate::Result;

section! {
    /// The `data` keys.
    DataConfig {
        /// An `.npz` file, a Minari dataset's folder or id, or a controller as `FILE.py:function`.
        source: Option<String> = None,
        /// How many to record from a controller.
        episodes: usize = 200,
        /// Updates of behaviour cloning before the first step. `None` is 100,000 for an MLP, and else 5,000.
        clone_updates: Option<u64> = None,
        /// How much the clone explores at first: the least deviation of its numbers, where their bounds are
        /// -1 and 1, or DQN's share of random actions.
        noise: f64 = 0.05,
        /// The share of the run in which only the critics learn.
        warmup: f64 = 0.05,
        /// The share of the run over which the policy's pull towards the data's actions fades.
        hold: f64 = 0.5,
        /// The share of an off-policy batch that comes from the data. It fades in the same way.
        share: f64 = 0.5,
    }
}

/// Whether this text names a controller, rather than a file or a run.
pub(crate) fn names_controller(text: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    text.starts_with(crate::host::PREFIX)
        || text.rsplit_once(':').is_some_and(|(_, name)| is_name(name))
}

impl DataConfig {
    pub(crate) fn controller(&self) -> Option<&str> {
        self.source.as_deref().filter(|source| names_controller(source))
    }

    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.require(
            self.source.as_deref() != Some(""),
            "data.source",
            "a name or null",
            "no text",
        )?;
        config.check_count("data.episodes", self.episodes, 1..=10 * MILLION)?;
        config.check_fraction("data.noise", self.noise)?;
        config.check_fraction("data.warmup", self.warmup)?;
        config.check_fraction("data.hold", self.hold)?;
        config.check_fraction("data.share", self.share)
    }
}

impl Config {
    /// Whether it learns from its environment, after starting from data.
    pub(crate) fn starts_from_data(&self) -> bool {
        self.data.source.is_some() && !self.is_offline()
    }

    /// Whether its policy knows nothing at step 0.
    pub(crate) fn begins_untrained(&self) -> bool {
        self.init_from.is_none() && !self.starts_from_data()
    }

    /// Refuses a config that lacks what its algorithm learns from. Data may stand for an environment.
    pub(crate) fn require_task(&self) -> Result<()> {
        if self.is_offline() && self.data.source.is_none() {
            let problem =
                format!("{} learns from data, but `data.source` is missing", self.algorithm.name());
            let hint =
                "set it to an .npz file, a Minari dataset, or a controller as FILE.py:function";
            return Err(self.refuse(&["algorithm"], problem).hint(hint));
        }
        let needs_env = !self.is_offline()
            || self.data.controller().is_some()
            || self.eval.every.is_some() && !self.evaluates();
        if needs_env { self.require_env() } else { Ok(()) }
    }

    /// Whether it has both episodes to be evaluated in, and an environment for those.
    pub(crate) fn evaluates(&self) -> bool {
        self.eval.episodes > 0 && self.names_env()
    }

    /// Whether it learns from data alone, and has no environment to be evaluated in.
    pub(crate) fn lacks_env(&self) -> bool {
        self.is_offline() && !self.names_env()
    }

    fn names_env(&self) -> bool {
        !self.env.id.is_empty() || self.eval.env.id.is_some()
    }
}
