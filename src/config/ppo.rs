//! PPO's settings.

use super::algorithm::Section;
use super::check::MILLION;
use super::workers::{MAX_ROUND, ROUND_KEYS};
use super::{Config, Learning, Schedule};
use crate::Result;

section! {
    /// The `ppo` keys.
    PpoConfig {
        /// The discount.
        gamma: f64 = 0.99,
        /// GAE's lambda.
        lambda: f64 = 0.95,
        /// How far the probability ratio may move from 1.
        clip: f64 = 0.2,
        /// Passes over each round's samples. `None` is 10, or 2 with a CNN.
        epochs: Option<usize> = None,
        /// Samples per update, across all workers.
        minibatch: usize = 128,
        /// Adam's learning rate. `None` is 6e-4, or 1.2e-3 with a CNN.
        lr: Option<f64> = None,
        /// How the learning rate changes.
        schedule: Schedule = Schedule::Linear,
        /// The weight of the entropy bonus.
        entropy: f64 = 0.0,
        /// The weight of the value loss.
        value_coef: f64 = 0.25,
        /// How far a value may move from its estimate at collection before its loss is clipped.
        value_clip: Option<f64> = None,
        /// The largest norm of a gradient.
        max_grad_norm: Option<f64> = None,
        /// The KL divergence per round to aim for.
        target_kl: Option<f64> = None,
        /// How `target_kl` is kept.
        kl_mode: KlMode = KlMode::Stop,
        /// Steps in each sequence that an LSTM is trained on.
        sequence: usize = 32,
        /// A function in PyTorch that replaces or extends the loss, as `FILE.py:function`.
        loss: Option<String> = None,
    }
}

choice! {
    /// `ppo.kl_mode`.
    KlMode {
        /// End a round's learning once a minibatch passes 1.5 times the target.
        Stop,
        /// Add the KL divergence to the loss, with an adaptive coefficient.
        Penalty,
    }
}

impl PpoConfig {
    /// `epochs`. A CNN soon learns a round's samples by heart, noise and all.
    pub(crate) fn passes(&self, has_cnn: bool) -> usize {
        self.epochs.unwrap_or(if has_cnn { 2 } else { 10 })
    }

    /// `lr`. A CNN makes up for its fewer passes with longer steps.
    pub(crate) fn rate(&self, has_cnn: bool) -> f64 {
        self.lr.unwrap_or(if has_cnn { 1.2e-3 } else { 6e-4 })
    }

    /// With the numbers that a null `epochs` and `lr` stand for.
    pub(crate) fn spelt_out(&self, has_cnn: bool) -> Self {
        Self { epochs: Some(self.passes(has_cnn)), lr: Some(self.rate(has_cnn)), ..self.clone() }
    }

    /// `target_kl`, if it is kept in this way.
    pub(crate) fn target_kl_by(&self, mode: KlMode) -> Option<f64> {
        self.target_kl.filter(|_| self.kl_mode == mode)
    }
}

impl Section for PpoConfig {
    const SHARED_KEYS: &[&str] = &[
        "workers.merge",
        "model.shared",
        "model.squash",
        "model.std",
        "model.init_std",
        "model.lstm",
        "normalize.actions",
        "model.critic",
    ];
    const DEFAULTS: &str = "{data.hold: 1}";
    const SEARCH: &[&str] = &[
        "ppo.lr=3e-4..1e-2:log",
        "ppo.lambda=0.8,0.9,0.95,0.98",
        "ppo.epochs=4,6,10,16",
        "ppo.clip=0.1,0.2,0.3",
        "ppo.entropy=0,0.01,0.03",
    ];

    fn learning(&self) -> Option<Learning> {
        None
    }

    fn check(&self, config: &Config) -> Result<()> {
        config.check_count("ppo.epochs", self.passes(false), 1..=10_000)?;
        config.check_count("ppo.minibatch", self.minibatch, 1..=MAX_ROUND)?;
        config.check_count("ppo.sequence", self.sequence, 1..=MILLION)?;
        config.check_fraction("ppo.gamma", self.gamma)?;
        config.check_fraction("ppo.lambda", self.lambda)?;
        config.check_not_negative("ppo.entropy", self.entropy)?;
        config.check_not_negative("ppo.value_coef", self.value_coef)?;
        config.check_positive("ppo.clip", self.clip)?;
        config.check_positive("ppo.lr", self.lr)?;
        config.check_positive("ppo.value_clip", self.value_clip)?;
        config.check_positive("ppo.max_grad_norm", self.max_grad_norm)?;
        config.check_positive("ppo.target_kl", self.target_kl)?;
        config.check_code("ppo.loss", self.loss.as_deref(), "function")?;

        let (workers, minibatch) = (&config.workers, self.minibatch);
        if minibatch > workers.round() {
            let round = workers.round();
            let problem =
                format!("`ppo.minibatch` is {minibatch}, but a round has {round} samples");
            let keys = [&["ppo.minibatch"][..], &ROUND_KEYS].concat();
            return Err(config
                .refuse(&keys, problem)
                .hint(format!("a round is {}", workers.describe_round())));
        }
        if minibatch < workers.count {
            let problem = format!(
                "`ppo.minibatch` counts samples across all workers, so it must be at least \
                 `workers.count` ({}), found {minibatch}",
                workers.count
            );
            return Err(config.refuse(&["ppo.minibatch", "workers.count"], problem));
        }
        Ok(())
    }
}
