//! PPO's loss (Schulman et al., 2017), and what is logged of it.

use serde::{Deserialize, Serialize};

use super::own_loss::{self, Terms};
use super::rollout::Samples;
use crate::Result;
use crate::config::{Config, KlMode};
use crate::nn::graph::distributions::Likelihood;
use crate::nn::graph::{Goals, Graph, Program};
use crate::policy::Model;

/// `ln ρ` is capped here, with no gradient beyond, so that one stray sample cannot overflow f32.
const MAX_LOG_RATIO: f32 = 20.0;

/// The names of their means in the log.
const TERMS: [&str; 5] = ["policy_loss", "value_loss", "entropy", "kl", "clip_fraction"];

/// Its scalars are the advantages' mean and scale, and the coefficient of any KL penalty. Its sums are
/// those of [`Losses`].
pub(super) fn program(config @ Config { ppo, .. }: &Config, model: &Model) -> Result<Program> {
    let graph = Graph::new(model.network.frame_stack.clone());
    let batch = Samples::new(&graph, model);
    let network = model.call(&graph, batch.observation, batch.starts, batch.memory);
    let parameters = model.rule.parameters(&network).masked(batch.allowed);
    let Likelihood { log_prob, entropy } =
        parameters.likelihood(&model.spec.action.distribution(), batch.action);

    let log_ratio = (log_prob - batch.log_prob).min(MAX_LOG_RATIO);
    let (ratio, clip) = (log_ratio.exp(), ppo.clip as f32);
    let advantage = (batch.advantage - graph.scalar(0)) * graph.scalar(1);
    let policy_loss = -(ratio * advantage).min(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage);
    let kl = ratio - 1.0 - log_ratio;

    let value = network.output("value") * config.model.value_scale as f32;
    let mut value_loss = (value - batch.value_target).square();
    if let Some(clip) = ppo.value_clip.map(|clip| clip as f32) {
        let clipped = value.max(batch.value - clip).min(batch.value + clip);
        value_loss = value_loss.max((clipped - batch.value_target).square());
    }

    let mut loss = policy_loss + ppo.value_coef as f32 * value_loss - ppo.entropy as f32 * entropy;
    if ppo.target_kl_by(KlMode::Penalty).is_some() {
        loss = loss + graph.scalar(2) * kl;
    }
    let features = network.output("features");
    let loss = own_loss::apply(
        model,
        &batch,
        Terms { advantage, features, parameters, log_prob, entropy, value, default: loss },
    )?;
    let sums = vec![policy_loss, value_loss, entropy, kl, (ratio - 1.0).abs().greater(clip)];
    Ok(graph.program(Goals { sums, loss: Some((loss, vec![0])), ..Goals::default() }))
}

/// Each term of the loss, summed over `samples` samples, before its coefficient.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Losses {
    pub samples: usize,
    /// In the order of [`TERMS`].
    pub sums: [f64; TERMS.len()],
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, term)| *sum += term);
    }
}

impl std::iter::Sum for Losses {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

impl Losses {
    /// Each term, under the name of its mean in the log.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
        TERMS.into_iter().zip(self.sums)
    }

    pub fn mean_kl(&self) -> f64 {
        let [.., kl, _] = self.sums;
        kl / self.samples.max(1) as f64
    }

    /// Whether `kl_mode: stop` ends the round's learning at this minibatch.
    pub fn overshoots(&self, target_kl: f64) -> bool {
        self.mean_kl() > 1.5 * target_kl
    }
}

/// The next round's coefficient under `kl_mode: penalty`. It is kept from 1e-4 to 1e4, so that it
/// can always come back.
pub(super) fn adapt_kl_coef(coefficient: f32, kl: f64, target: f64) -> f32 {
    let factor = match kl {
        kl if kl > 2.0 * target => 1.5,
        kl if kl < 0.5 * target => 0.5,
        _ => 1.0,
    };
    (coefficient * factor).clamp(1e-4, 1e4)
}

#[cfg(test)]
mod tests {
    use super::adapt_kl_coef;

    #[test]
    fn the_penalty_follows_the_divergence() {
        let next = [0.021, 0.019, 0.006, 0.004].map(|kl| adapt_kl_coef(2.0, kl, 0.01));
        assert_eq!(next, [3.0, 2.0, 2.0, 1.0]);
    }
}
