//! Ranges, and keys that contradict each other.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{BackendChoice, Config, Device, Merge, Synchrony};
use crate::Result;
use crate::terminal::grouped;

/// Sample indices are 32 bits wide.
const MAX_ROUND: usize = 1 << 31;
const MAX_STEPS: u64 = 1_000_000_000_000_000;
/// The network computes in f32, where larger settings only overflow.
const MAX_SETTING: f64 = 1e9;

impl Config {
    /// Refuses what no environment could make work.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_counts()?;
        self.check_numbers()?;
        self.check_combinations()
    }

    /// `env.id` is the one key with no default, unless a program brings its own environment.
    pub(crate) fn require_env(&self) -> Result<()> {
        let missing = || {
            self.refuse(&["env"], "`env.id` is missing")
                .hint("add `env: {id: Pendulum-v1}`, or give --env ID")
        };
        if self.env.id.is_empty() { Err(missing()) } else { Ok(()) }
    }

    fn require(
        &self,
        holds: bool,
        key: &str,
        what: impl Display,
        found: impl Display,
    ) -> Result<()> {
        match holds {
            true => Ok(()),
            false => Err(self.refuse(&[key], format!("`{key}` must be {what}, found {found}"))),
        }
    }

    fn within(&self, key: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
        let what = format!("from {} to {}", range.start(), grouped(*range.end()));
        self.require(range.contains(&value), key, what, value)
    }

    fn check_counts(&self) -> Result<()> {
        let Config { workers, model, ppo, .. } = self;
        let million = 1_000_000;
        for (key, value, range) in [
            ("env.context", self.env.context, 1..=10_000),
            ("workers.count", workers.count, 1..=4096),
            ("workers.envs", workers.envs, 1..=million),
            ("workers.rollout", workers.rollout, 1..=MAX_ROUND as u64),
            ("model.lstm", model.lstm, 0..=million),
            ("ppo.epochs", ppo.epochs, 1..=10_000),
            ("ppo.minibatch", ppo.minibatch, 1..=MAX_ROUND as u64),
            ("ppo.sequence", ppo.sequence, 1..=million),
            ("eval.episodes", self.eval.episodes, 0..=10 * million),
            ("checkpoint.keep", self.checkpoint.keep, 1..=million),
        ] {
            self.within(key, value as u64, range)?;
        }
        for (key, value) in [
            ("steps", Some(self.steps)),
            ("eval.every", self.eval.every),
            ("checkpoint.every", self.checkpoint.every),
        ] {
            self.within(key, value.unwrap_or(1), 1..=MAX_STEPS)?;
        }
        let layers = model.hidden.len();
        self.require(layers <= 256, "model.hidden", "at most 256 layers", layers)?;
        (model.hidden.iter())
            .try_for_each(|&width| self.within("model.hidden", width as u64, 1..=million))
    }

    fn check_numbers(&self) -> Result<()> {
        let Config { model, ppo, .. } = self;
        for (key, value) in [("ppo.gamma", ppo.gamma), ("ppo.lambda", ppo.lambda)] {
            self.require(
                (0.0..=1.0).contains(&value),
                key,
                "from 0 to 1",
                format_args!("{value:?}"),
            )?;
        }
        for (key, value) in [
            ("ppo.entropy", ppo.entropy),
            ("ppo.value_coef", ppo.value_coef),
            ("checkpoint.seconds", self.checkpoint.seconds),
        ] {
            self.require(
                (0.0..=MAX_SETTING).contains(&value),
                key,
                "from 0 to 1e9",
                format_args!("{value:?}"),
            )?;
        }
        for (key, value) in [
            ("env.timeout", Some(self.env.timeout)),
            ("model.init_std", Some(model.init_std)),
            ("model.value_scale", Some(model.value_scale)),
            ("ppo.clip", Some(ppo.clip)),
            ("ppo.lr", Some(ppo.lr)),
            ("ppo.value_clip", ppo.value_clip),
            ("ppo.max_grad_norm", ppo.max_grad_norm),
            ("ppo.target_kl", ppo.target_kl),
        ] {
            let Some(value) = value else { continue };
            let holds = value as f32 > 0.0 && value <= MAX_SETTING;
            self.require(holds, key, "above 0 and at most 1e9", format_args!("{value:?}"))?;
        }
        Ok(())
    }

    fn check_combinations(&self) -> Result<()> {
        let Config { workers, ppo, .. } = self;
        let shape = ["workers.rollout", "workers.envs", "workers.count"];
        let product = format!(
            "workers.count {} x workers.envs {} x workers.rollout {}",
            workers.count, workers.envs, workers.rollout
        );
        if workers.round() > MAX_ROUND {
            let limit = grouped(MAX_ROUND as u64);
            let problem = format!("a round of {product} samples cannot fit in memory");
            return Err(self.refuse(&shape, problem).hint(format!("the most is {limit} samples")));
        }
        if ppo.minibatch > workers.round() {
            let (minibatch, round) = (ppo.minibatch, workers.round());
            let problem =
                format!("`ppo.minibatch` is {minibatch}, but a round has {round} samples");
            let keys = [&["ppo.minibatch"][..], &shape].concat();
            return Err(self.refuse(&keys, problem).hint(format!("a round is {product}")));
        }
        if ppo.minibatch < workers.count {
            let problem = format!(
                "`ppo.minibatch` counts samples across all workers, so it must be at least \
                 `workers.count` ({}), found {}",
                workers.count, ppo.minibatch
            );
            return Err(self.refuse(&["ppo.minibatch", "workers.count"], problem));
        }
        if workers.sync == Synchrony::Async && workers.merge == Merge::Gradients {
            let problem = "`workers.sync: async` cannot go with `workers.merge: gradients`, \
                           where workers meet at every minibatch";
            return Err(self.refuse(&["workers.sync", "workers.merge"], problem));
        }
        if self.eval.every.is_some() && self.eval.episodes == 0 {
            let problem =
                "`eval.every` is set, but `eval.episodes` is 0, which turns evaluation off";
            return Err(self.refuse(&["eval.every"], problem));
        }
        let on_gpu = self.parsed_devices()?.iter().any(|device| *device != Device::Cpu);
        for (needs_torch, key) in [(on_gpu, "devices"), (self.model.lstm > 0, "model.lstm")] {
            if needs_torch && self.backend == BackendChoice::Native {
                let problem = format!("this `{key}` needs libtorch, but `backend` is native");
                return Err(self.refuse(&[key], problem).hint("set backend=auto"));
            }
        }
        Ok(())
    }

    /// `devices`, never empty.
    pub(crate) fn parsed_devices(&self) -> Result<Vec<Device>> {
        self.require(!self.devices.is_empty(), "devices", "at least one device", "none")?;
        let parse = |name: &String| {
            let index = name.strip_prefix("cuda:").and_then(|index| index.parse().ok());
            match (name.as_str(), index) {
                ("cpu", _) => Ok(Device::Cpu),
                ("cuda", _) => Ok(Device::Cuda(0)),
                (_, Some(index)) => Ok(Device::Cuda(index)),
                _ => Err(self.refuse(
                    &["devices"],
                    format!("`devices` takes cpu or cuda:N, found `{name}`"),
                )),
            }
        };
        self.devices.iter().map(parse).collect()
    }
}
