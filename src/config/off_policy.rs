//! The settings of SAC, TD3 and DQN.

use super::algorithm::Section;
use super::check::MILLION;
use super::{Config, Schedule};
use crate::Result;

/// Declares a section that starts with the keys of [`Learning`].
macro_rules! learning_section {
    ($(#[$about:meta])* $name:ident { $($fields:tt)* }) => {
        section! {
            $(#[$about])*
            $name {
                /// The discount.
                gamma: f64 = 0.99,
                /// Adam's learning rate, for every network.
                lr: f64 = 1e-3,
                /// How the learning rate changes.
                schedule: Schedule = Schedule::Linear,
                /// Samples per update.
                batch: usize = 128,
                /// Updates for each environment step, of all workers together.
                updates_per_step: f64 = 0.25,
                $($fields)*
            }
        }

        impl From<&$name> for Learning {
            fn from(&$name { gamma, lr, schedule, batch, updates_per_step, .. }: &$name) -> Self {
                Self { gamma, lr, schedule, batch, updates_per_step }
            }
        }
    };
}

learning_section! {
    /// The `sac` keys.
    SacConfig {
        /// The share by which the target critics follow at each update.
        tau: f64 = 0.03,
        /// Updates of the critics for each one of the policy.
        policy_delay: usize = 2,
        /// Where the learnt temperature starts.
        alpha: f64 = 0.02,
        /// The entropy that the temperature aims for, for each action dimension.
        target_entropy: f64 = -0.5,
        /// Which of the twin critics the policy learns from.
        policy_q: PolicyQ = PolicyQ::First,
    }
}

learning_section! {
    /// The `td3` keys.
    Td3Config {
        /// The share by which the target networks follow at each update of the policy.
        tau: f64 = 0.03,
        /// Updates of the critics for each one of the policy.
        policy_delay: usize = 2,
        /// The deviation of the noise on actions, where their bounds are -1 and 1.
        noise: f64 = 0.1,
        /// The same for the target policy's actions.
        target_noise: f64 = 0.1,
        /// The bound on that noise.
        noise_clip: f64 = 0.5,
        /// The weight in the policy's loss of the mean square of its actions before their tanh.
        preactivation_penalty: f64 = 0.01,
        /// Whether every environment has the same noise.
        exploration: Td3Exploration = Td3Exploration::Fixed,
    }
}

learning_section! {
    /// The `dqn` keys.
    DqnConfig {
        /// The share by which the target network follows for each update.
        tau: f64 = 0.02,
        /// It follows only after so many updates, and then so many times as far, or all the way.
        target_every: usize = 1,
        /// The share of an action's gap to the best one that is taken off its target.
        munchausen: f64 = 0.9,
        /// The weights of each hidden layer are kept at one length.
        unit_weights: bool = true,
        /// The learning network chooses the action that the target network values.
        double: bool = false,
        /// Q is a state's value plus an action's advantage.
        dueling: bool = true,
        /// How often actions are random.
        exploration: DqnExploration = DqnExploration::Anneal,
        /// The share of random actions that annealing ends at.
        epsilon: f64 = 0.02,
        /// The share of the run that annealing takes.
        anneal: f64 = 0.25,
    }
}

choice! {
    /// `sac.policy_q`.
    PolicyQ {
        /// The first, as in TD3.
        First,
        /// Whichever values the action less, as in SAC's paper.
        Min,
    }
}

choice! {
    /// `td3.exploration`.
    Td3Exploration {
        /// `noise` everywhere.
        Fixed,
        /// From four times `noise` in the first environment down to a quarter of it in the last.
        Ladder,
    }
}

choice! {
    /// `dqn.exploration`.
    DqnExploration {
        /// From always down to `epsilon`.
        Anneal,
        /// Ape-X's fixed rate for each environment.
        Ladder,
    }
}

/// The keys that they all have.
#[derive(Clone, Copy)]
pub(crate) struct Learning {
    pub gamma: f64,
    pub lr: f64,
    pub schedule: Schedule,
    pub batch: usize,
    pub updates_per_step: f64,
}

impl Learning {
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        let key = |name: &str| format!("{}.{name}", config.algorithm.name());
        config.check_fraction(&key("gamma"), self.gamma)?;
        config.check_positive(&key("lr"), self.lr)?;
        config.check_count(&key("batch"), self.batch, 1..=MILLION)?;
        config.check_positive(&key("updates_per_step"), self.updates_per_step)?;
        config.replay.check(config)
    }
}

impl Section for SacConfig {
    const SHARED_KEYS: &[&str] = &[
        "replay",
        "data.share",
        "model.critic",
        "model.critic.action_scale",
        "model.critic.atoms",
    ];
    const DEFAULTS: &str = "{workers.rollout: 8, model.activation: relu, model.critic.hidden: [128, 128], \
                            model.critic.layer_norm: true, model.critic.action_scale: 3, \
                            model.critic.atoms: 64, replay.half_life: 60000}";
    const SEARCH: &[&str] = &[
        "sac.tau=0.002..0.05:log",
        "sac.alpha=0.005..0.2:log",
        "sac.target_entropy=-1.5,-1,-0.5,0",
    ];

    fn learning(&self) -> Option<Learning> {
        Some(self.into())
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_share("sac.tau", self.tau)?;
        config.check_count("sac.policy_delay", self.policy_delay, 1..=MILLION)?;
        config.check_positive("sac.alpha", self.alpha)?;
        // No distribution between -1 and 1 has more, so the temperature would grow for ever.
        let reachable = (-1e9..std::f64::consts::LN_2).contains(&self.target_entropy);
        let (what, found) =
            ("from -1e9 to below ln 2 = 0.693", format!("{:?}", self.target_entropy));
        config.require(reachable, "sac.target_entropy", what, found)
    }
}

impl Section for Td3Config {
    const SHARED_KEYS: &[&str] = SacConfig::SHARED_KEYS;
    const DEFAULTS: &str = SacConfig::DEFAULTS;
    const SEARCH: &[&str] = &["td3.tau=0.002..0.05:log", "td3.noise=0.05..0.5:log"];

    fn learning(&self) -> Option<Learning> {
        Some(self.into())
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_share("td3.tau", self.tau)?;
        config.check_count("td3.policy_delay", self.policy_delay, 1..=MILLION)?;
        config.check_not_negative("td3.noise", self.noise)?;
        config.check_not_negative("td3.target_noise", self.target_noise)?;
        config.check_not_negative("td3.preactivation_penalty", self.preactivation_penalty)?;
        config.check_not_negative("td3.noise_clip", self.noise_clip)
    }
}

impl Section for DqnConfig {
    const SHARED_KEYS: &[&str] = &["replay", "data.share"];
    const DEFAULTS: &str = "{workers.rollout: 8, model.activation: relu, model.hidden: [128, 128], \
                            model.layer_norm: true, normalize.flags: true}";
    const SEARCH: &[&str] =
        &["dqn.tau=0.004..0.2:log", "dqn.epsilon=0.005..0.2:log", "dqn.anneal=0.05,0.1,0.25,0.5"];

    fn learning(&self) -> Option<Learning> {
        Some(self.into())
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_share("dqn.tau", self.tau)?;
        // At 1, the gaps would grow for ever.
        let (is_stable, found) = ((0.0..1.0).contains(&self.munchausen), self.munchausen);
        config.require(is_stable, "dqn.munchausen", "from 0 to below 1", format!("{found:?}"))?;
        config.check_steps("dqn.target_every", Some(self.target_every as u64))?;
        config.check_fraction("dqn.epsilon", self.epsilon)?;
        config.check_fraction("dqn.anneal", self.anneal)
    }
}
