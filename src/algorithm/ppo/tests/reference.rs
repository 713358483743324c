//! The action rule and the loss, written naively in f64 straight from their definitions.

use super::cases::{ADVANTAGES, KL_COEF};
use crate::algorithm::ppo::loss::Losses;
use crate::algorithm::ppo::rollout::Rollout;
use crate::config::{Config, StdKind};
use crate::math::distribution::{Distribution, groups};
use crate::nn::tests::naive_outputs;
use crate::nn::{Feed, Field, Rows};
use crate::policy::Model;

pub struct Reference<'a> {
    pub weights: Vec<f64>,
    pub model: &'a Model,
    pub config: &'a Config,
}

impl Reference<'_> {
    /// For each sample and then each bootstrap, played in order: the policy's distribution, and the value.
    pub fn play(&self, rollout: &Rollout) -> Vec<(Vec<f64>, f64)> {
        let (mut observations, mut starts) = (rollout.observations.clone(), rollout.starts.clone());
        observations
            .extend(&rollout.bootstrap_observations, 0..rollout.bootstrap_observations.len());
        starts.resize(starts.len() + rollout.envs, false);
        let (steps, zeros) =
            (starts.len() / rollout.envs, vec![0.0; starts.len() * self.model.memory_width(false)]);
        let rows = Vec::from_iter(
            (0..starts.len()).map(|at| (at % steps * rollout.envs + at / steps) as u32),
        );
        let parts = Vec::from_iter((0..rollout.envs).map(|env| env * steps..(env + 1) * steps));
        let fields = [
            (&observations).into(),
            Field::Flags(&starts),
            Field::Floats(&zeros),
            Field::Floats(&zeros),
        ];
        let feed =
            Feed { rows: Rows::Sequences { rows: &rows, parts: &parts }, ..Feed::new(&fields, 0) };
        let outputs =
            naive_outputs(&self.model.network, &self.weights, &["head", "value", "log_std"], &feed);
        (0..rows.len())
            .map(|sample| {
                self.read(outputs[sample % rollout.envs * steps + sample / rollout.envs].clone())
            })
            .collect()
    }

    fn read(&self, mut row: Vec<f64>) -> (Vec<f64>, f64) {
        let distribution = self.model.spec.action.distribution();
        let (size, is_free) = (distribution.numbers, self.config.model.std == StdKind::Free);
        let value_at = distribution.outputs() - if is_free { size } else { 0 };
        let value = self.config.model.value_scale * row.remove(value_at);
        if is_free {
            row[size..].rotate_right(size);
        }
        for (mean, squash) in row.iter_mut().zip(self.model.rule.squash.clone()) {
            if let Some((centre, radius)) = squash {
                *mean = f64::from(centre) + f64::from(radius) * mean.tanh();
            }
        }
        for z in row[size..2 * size].iter_mut().filter(|_| !is_free) {
            *z = (2.0 * self.config.model.init_std / (1.0 + (-*z).exp())).ln();
        }
        (row, value)
    }

    fn log_prob_and_entropy(&self, row: &[f64], action: &[f32], mask: &[bool]) -> (f64, f64) {
        let (mut log_prob, mut entropy) = (0.0, 0.0);
        let Distribution { numbers: size, choices } = self.model.spec.action.distribution();
        for (i, &action) in action[..size].iter().enumerate() {
            let variance = (2.0 * row[size + i]).exp();
            let log_scale = 0.5 * (std::f64::consts::TAU * variance).ln();
            log_prob -= (f64::from(action) - row[i]).powi(2) / (2.0 * variance) + log_scale;
            entropy += 0.5 + log_scale;
        }
        let logits = &row[2 * size..];
        let weight = |i: usize| if mask.get(i) == Some(&false) { 0.0 } else { logits[i].exp() };
        let weights: Vec<f64> = (0..logits.len()).map(weight).collect();
        for (weights, &action) in groups(&weights, &choices).zip(&action[size..]) {
            let total: f64 = weights.iter().sum();
            log_prob += (weights[action as usize] / total).ln();
            entropy -= weights
                .iter()
                .filter(|w| **w > 0.0)
                .map(|w| w / total * (w / total).ln())
                .sum::<f64>();
        }
        (log_prob, entropy)
    }

    /// The mean loss of `samples`, and the sums of its terms.
    pub fn loss(&self, rollout: &Rollout, samples: &[u32]) -> (f64, Losses) {
        let (width, masks) =
            (self.model.spec.action.distribution().width(), self.model.spec.mask_width());
        let played = self.play(rollout);
        let ppo = &self.config.ppo;
        let (mut sums, clip) = (Losses::default(), ppo.clip);
        for i in samples.iter().map(|&sample| sample as usize) {
            let (action, mask) =
                (&rollout.actions[i * width..][..width], &rollout.masks[i * masks..][..masks]);
            let (log_prob, entropy) = self.log_prob_and_entropy(&played[i].0, action, mask);
            let ratio = (log_prob - f64::from(rollout.log_probs[i])).exp();
            let advantage = f64::from((rollout.advantages[i] - ADVANTAGES.mean) * ADVANTAGES.scale);
            let (value, old, target) =
                (played[i].1, f64::from(rollout.values[i]), f64::from(rollout.returns[i]));
            let held = ppo.value_clip.map_or(value, |c| old + (value - old).clamp(-c, c));
            let policy = -(ratio * advantage).min(ratio.clamp(1.0 - clip, 1.0 + clip) * advantage);
            let value = (value - target).powi(2).max((held - target).powi(2));
            let (kl, clipped) = (ratio - 1.0 - ratio.ln(), f64::from((ratio - 1.0).abs() > clip));
            sums += Losses { samples: 1, sums: [policy, value, entropy, kl, clipped] };
        }
        let [policy, value, entropy, kl, _] = sums.sums;
        let kl_coef = ppo.target_kl.map_or(0.0, |_| f64::from(KL_COEF));
        let total = policy + ppo.value_coef * value - ppo.entropy * entropy + kl_coef * kl;
        (total / samples.len() as f64, sums)
    }
}
