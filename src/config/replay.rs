//! The buffer that off-policy algorithms learn from.

use super::Config;
use super::workers::ROUND_KEYS;
use crate::Result;
use crate::terminal::grouped;

section! {
    /// The `replay` keys.
    ReplayConfig {
        /// How many observations it holds. An episode has one more than it has steps.
        capacity: u64 = 1_000_000,
        /// Steps of random actions before learning begins. Unless it is written, SAC and TD3 take more
        /// in a long run.
        warmup: u64 = 5000,
        /// Steps of real rewards in each target.
        n_step: usize = 1,
        /// The age, in observations, at which a step is drawn half as often as a new one.
        half_life: Option<u64> = None,
        /// Draw steps by the size of their errors.
        prioritized: bool = false,
        /// A step's priority is its error to this power.
        alpha: f64 = 0.6,
        /// The power of the importance weights; 1 undoes all of the priorities' bias.
        beta: f64 = 1.0,
        /// Hindsight replay.
        her: Her = Her::Auto,
        /// Whether checkpoints keep the buffer.
        save: bool = true,
    }
}

/// `replay.her`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Her {
    /// For an environment that has goals and `compute_reward`.
    Auto,
    /// Any other environment is refused.
    True,
    /// Never.
    False,
}

impl serde::Serialize for Her {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Auto => serializer.serialize_str("auto"),
            _ => serializer.serialize_bool(*self == Self::True),
        }
    }
}

impl ReplayConfig {
    /// A policy that starts on little data can settle for the first habit that pays, so a long run
    /// spends more on random play.
    pub(super) fn lengthen_warmup(&mut self, steps: u64) {
        self.warmup = (steps / 20).clamp(self.warmup, 25_000);
    }

    pub(super) fn check(&self, config: &Config) -> Result<()> {
        config.check_steps("replay.capacity", Some(self.capacity))?;
        config.check_count("replay.n_step", self.n_step, 1..=1000)?;
        config.check_steps("replay.half_life", self.half_life)?;
        config.check_fraction("replay.alpha", self.alpha)?;
        config.check_fraction("replay.beta", self.beta)?;
        self.check_room(config, 1)
    }

    /// Refuses a capacity that one round with so many `agents` could overrun.
    pub(crate) fn check_room(&self, config: &Config, agents: usize) -> Result<()> {
        let least = config.observations_in_a_round() * agents as u64;
        if self.capacity < least {
            let problem = format!(
                "`replay.capacity` is {}, but one round can bring {} observations",
                grouped(self.capacity),
                grouped(least)
            );
            let keys = [&["replay.capacity"][..], &ROUND_KEYS].concat();
            let round = format!("a round is {}", config.workers.describe_round());
            return Err(config.refuse(&keys, problem).hint(round));
        }
        Ok(())
    }
}

impl Config {
    /// At most, for each agent: each step may end an episode, and the round may begin with whole frame stacks.
    pub(crate) fn observations_in_a_round(&self) -> u64 {
        let envs = (self.workers.count * self.workers.envs) as u64;
        2 * self.workers.round() as u64 + envs * self.env.context as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unwritten_warm_up_of_sac_and_td3_follows_the_steps() {
        let base = Config::from_yaml("{algorithm: sac, steps: 3e5}").unwrap();
        let warmup = |keys: &[&str]| base.with(keys).unwrap().replay.warmup;
        assert_eq!([warmup(&[]), warmup(&["algorithm=td3"])], [15_000; 2]);
        assert_eq!([warmup(&["steps=2e4"]), warmup(&["steps=1e7"])], [5000, 25_000]);
        assert_eq!([warmup(&["replay.warmup=7"]), warmup(&["algorithm=dqn"])], [7, 5000]);
    }
}
