//! The settings of the algorithms that learn from data alone. Their `steps` count updates.

use super::algorithm::Section;
use super::check::MILLION;
use super::{Config, Learning, Schedule};
use crate::Result;

section! {
    /// The `bc` keys.
    BcConfig {
        /// Adam's learning rate.
        lr: f64 = 3e-3,
        /// How the learning rate changes.
        schedule: Schedule = Schedule::Linear,
        /// Samples per update.
        batch: usize = 128,
    }
}

section! {
    /// The `iql` keys.
    IqlConfig {
        /// The discount.
        gamma: f64 = 0.99,
        /// Adam's learning rate, for every network.
        lr: f64 = 1e-3,
        /// How the learning rate changes.
        schedule: Schedule = Schedule::Linear,
        /// Samples per update.
        batch: usize = 128,
        /// The share by which the target critics follow at each update.
        tau: f64 = 0.02,
        /// Which expectile of a state's Q values is its value. At 0.5 that is their mean.
        expectile: f64 = 0.7,
        /// An action is cloned with the weight `exp(beta advantage)`, in units of the normalised return.
        beta: f64 = 1.0,
    }
}

impl Section for BcConfig {
    const IS_OFFLINE: bool = true;
    const SHARED_KEYS: &[&str] = &["model.lstm", "normalize.actions"];
    const DEFAULTS: &str = "{steps: 100000, model.activation: relu}";
    const SEARCH: &[&str] =
        &["bc.lr=3e-4..1e-2:log", "bc.batch=64,128,256,512", "model.activation=tanh,relu"];

    fn learning(&self) -> Option<Learning> {
        None
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_positive("bc.lr", self.lr)?;
        config.check_count("bc.batch", self.batch, 1..=MILLION)
    }
}

impl Section for IqlConfig {
    const IS_OFFLINE: bool = true;
    const SHARED_KEYS: &[&str] = &["model.critic", "normalize.actions"];
    const DEFAULTS: &str = "{steps: 100000, model.activation: relu, model.critic.hidden: [128, 128], \
                            model.critic.layer_norm: true}";
    const SEARCH: &[&str] = &[
        "iql.lr=1e-4..3e-3:log",
        "iql.tau=0.005..0.05:log",
        "iql.expectile=0.6,0.7,0.8,0.9",
        "iql.beta=0.5..20:log",
    ];

    fn learning(&self) -> Option<Learning> {
        None
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_fraction("iql.gamma", self.gamma)?;
        config.check_positive("iql.lr", self.lr)?;
        config.check_count("iql.batch", self.batch, 1..=MILLION)?;
        config.check_share("iql.tau", self.tau)?;
        let (holds, found) = ((0.5..1.0).contains(&self.expectile), self.expectile);
        config.require(holds, "iql.expectile", "from 0.5 to below 1", format!("{found:?}"))?;
        config.check_not_negative("iql.beta", self.beta)
    }
}

impl Config {
    /// The discount of an algorithm that learns values from recorded steps.
    pub(crate) fn replay_discount(&self) -> Option<f64> {
        let offline = (self.algorithm == super::AlgorithmChoice::Iql).then_some(self.iql.gamma);
        self.learning().map(|learning| learning.gamma).or(offline)
    }
}
