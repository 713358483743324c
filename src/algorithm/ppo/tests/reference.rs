//! The action rule and the loss, written naively in f64 straight from their definitions.

use crate::algorithm::ppo::loss::{Losses, Objective};
use crate::algorithm::ppo::rollout::Rollout;
use crate::config::{ModelConfig, StdKind};
use crate::env::Observations;
use crate::math::distribution::{Distribution, groups};
use crate::nn::reference::{self, widened};
use crate::policy::Model;

pub struct Reference<'a> {
    pub network: reference::Reference<'a>,
    pub model: &'a Model,
    pub keys: &'a ModelConfig,
}

impl Reference<'_> {
    /// For each row, played in order: the policy's distribution, and the value.
    pub fn play(&self, rows: &Observations, starts: &[bool], envs: usize) -> Vec<(Vec<f64>, f64)> {
        let numbers = widened(&rows.numbers(self.model.spec.observation));
        self.network
            .outputs(rows.bytes(), &numbers, starts, envs)
            .into_iter()
            .map(|row| self.read(row))
            .collect()
    }

    fn read(&self, mut row: Vec<f64>) -> (Vec<f64>, f64) {
        let distribution = self.model.spec.action.distribution();
        let value_at = match (&distribution, self.keys.std) {
            (Distribution::Gaussian(size), StdKind::Free) => *size,
            _ => distribution.outputs(),
        };
        let value = self.keys.value_scale * row.remove(value_at);
        let Distribution::Gaussian(size) = distribution else { return (row, value) };
        for (mean, squash) in row.iter_mut().zip(self.model.rule.squash.clone()) {
            if let Some((centre, radius)) = squash {
                *mean = f64::from(centre) + f64::from(radius) * mean.tanh();
            }
        }
        for z in row[size..].iter_mut().filter(|_| self.keys.std == StdKind::State) {
            *z = (2.0 * self.keys.init_std / (1.0 + (-*z).exp())).ln();
        }
        (row, value)
    }

    fn log_prob_and_entropy(&self, row: &[f64], action: &[f32], mask: &[bool]) -> (f64, f64) {
        let (mut log_prob, mut entropy) = (0.0, 0.0);
        match &self.model.spec.action.distribution() {
            Distribution::Gaussian(size) => {
                for (i, &action) in action.iter().enumerate() {
                    let variance = (2.0 * row[size + i]).exp();
                    let log_scale = 0.5 * (std::f64::consts::TAU * variance).ln();
                    log_prob -= (f64::from(action) - row[i]).powi(2) / (2.0 * variance) + log_scale;
                    entropy += 0.5 + log_scale;
                }
            }
            Distribution::Categorical(choices) => {
                let weight =
                    |i: usize| if mask.get(i) == Some(&false) { 0.0 } else { row[i].exp() };
                let weights: Vec<f64> = (0..row.len()).map(weight).collect();
                for (weights, &action) in groups(&weights, choices).zip(action) {
                    let total: f64 = weights.iter().sum();
                    log_prob += (weights[action as usize] / total).ln();
                    entropy -= weights
                        .iter()
                        .filter(|w| **w > 0.0)
                        .map(|w| w / total * (w / total).ln())
                        .sum::<f64>();
                }
            }
        }
        (log_prob, entropy)
    }

    /// The mean loss of `samples`, and the sums of its terms.
    pub fn loss(&self, rollout: &Rollout, samples: &[u32], objective: &Objective) -> (f64, Losses) {
        let (width, masks) =
            (self.model.spec.action.distribution().width(), self.model.spec.mask_width());
        let played = self.play(&rollout.observations, &rollout.starts, rollout.envs);
        let (mut sums, clip) = (Losses::default(), f64::from(objective.clip));
        for i in samples.iter().map(|&sample| sample as usize) {
            let (action, mask) =
                (&rollout.actions[i * width..][..width], &rollout.masks[i * masks..][..masks]);
            let (log_prob, entropy) = self.log_prob_and_entropy(&played[i].0, action, mask);
            let ratio = (log_prob - f64::from(rollout.log_probs[i])).exp();
            let advantage = f64::from(
                (rollout.advantages[i] - objective.advantage_mean) * objective.advantage_scale,
            );
            let (value, old, target) =
                (played[i].1, f64::from(rollout.values[i]), f64::from(rollout.returns[i]));
            let held = objective
                .value_clip
                .map_or(value, |c| old + (value - old).clamp((-c).into(), c.into()));
            sums += Losses {
                samples: 1,
                policy: -(ratio * advantage).min(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage),
                value: (value - target).powi(2).max((held - target).powi(2)),
                entropy,
                kl: ratio - 1.0 - ratio.ln(),
                clipped: f64::from((ratio - 1.0).abs() > clip),
            };
        }
        let total = sums.policy + f64::from(objective.value_coef) * sums.value
            - f64::from(objective.entropy_coef) * sums.entropy
            + f64::from(objective.kl_coef) * sums.kl;
        (total / samples.len() as f64, sums)
    }
}
