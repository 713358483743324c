//! How many workers there are, and how they work together.

use super::Config;
use super::check::MILLION;
use crate::Result;
use crate::terminal::grouped;

/// Sample indices are 32 bits wide.
pub(crate) const MAX_ROUND: usize = 1 << 31;
/// The keys whose product is a round.
pub(super) const ROUND_KEYS: [&str; 3] = ["workers.rollout", "workers.envs", "workers.count"];

section! {
    /// The `workers` keys.
    WorkersConfig {
        /// How many workers.
        count: usize = 2,
        /// Environments per worker.
        envs: usize = 8,
        /// Python processes that share one worker's environments.
        processes: usize = 1,
        /// Steps per environment and round.
        rollout: usize = 128,
        /// Whether workers wait for each other while collecting.
        sync: Synchrony = Synchrony::Lockstep,
        /// What workers average. Left out of a file, it is `weights` under `sync: async`.
        merge: Merge = Merge::Gradients,
    }
}

choice! {
    /// `workers.sync`.
    Synchrony {
        /// Every worker collects the same number of steps.
        Lockstep,
        /// Workers claim steps from a shared budget.
        Async,
    }
}

choice! {
    /// `workers.merge`.
    Merge {
        /// Average the weights after each round.
        Weights,
        /// Average the gradients at each minibatch.
        Gradients,
    }
}

impl WorkersConfig {
    /// Steps of environments in one round, over all workers. With one agent that takes them all, those
    /// are its samples.
    pub(crate) fn round(&self) -> usize {
        self.count.saturating_mul(self.envs).saturating_mul(self.rollout)
    }

    pub(super) fn describe_round(&self) -> String {
        let Self { count, envs, rollout, .. } = self;
        format!("workers.count {count} x workers.envs {envs} x workers.rollout {rollout}")
    }

    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_count("workers.count", self.count, 1..=4096)?;
        config.check_count("workers.envs", self.envs, 1..=MILLION)?;
        config.check_count("workers.rollout", self.rollout, 1..=MAX_ROUND)?;
        config.check_count("workers.processes", self.processes, 1..=4096)?;
        if self.processes > 1 && config.env.vector {
            let problem =
                "a batch (`env.vector`) lives in one process, so `workers.processes` must be 1";
            let hint = "raise `workers.count` for more batches at once";
            return Err(config.refuse(&["workers.processes", "env.vector"], problem).hint(hint));
        }
        if self.processes > self.envs {
            let Self { processes, envs, .. } = self;
            let problem = format!(
                "`workers.processes` is {processes}, but `workers.envs` gives them only {envs} to share"
            );
            return Err(config.refuse(&["workers.processes", "workers.envs"], problem));
        }
        if self.round() > MAX_ROUND {
            let problem =
                format!("a round of {} samples cannot fit in memory", self.describe_round());
            let most = format!("the most is {} samples", grouped(MAX_ROUND as u64));
            return Err(config.refuse(&ROUND_KEYS, problem).hint(most));
        }
        let averages = config.learning().is_none();
        if averages && self.sync == Synchrony::Async && self.merge == Merge::Gradients {
            let problem = "`workers.sync: async` cannot go with `workers.merge: gradients`, \
                           where workers meet at every minibatch";
            let keys = ["workers.sync", "workers.merge"];
            return Err(config.refuse(&keys, problem).hint("set workers.merge=weights"));
        }
        Ok(())
    }
}
