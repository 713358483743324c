//! The network and the loss, written naively in f64 straight from their definitions.

use crate::backend::architecture::{LAYER_NORM_EPSILON, LEAKY_SLOPE};
use crate::backend::{Architecture, Rollout};
use crate::config::{Activation, StdKind};
use crate::math::distribution::{Distribution, groups};
use crate::ppo::loss::{Losses, Objective};

pub struct Reference<'a> {
    pub architecture: &'a Architecture,
    pub weights: Vec<f64>,
}

impl Reference<'_> {
    fn tensor(&self, name: &str) -> &[f64] {
        &self.weights[self.architecture.tensor(name).range.clone()]
    }

    fn linear(&self, name: &str, x: &[f64]) -> Vec<f64> {
        let (weight, bias) =
            (self.tensor(&format!("{name}.weight")), self.tensor(&format!("{name}.bias")));
        let output = |j: usize| {
            bias[j] + (0..x.len()).map(|i| x[i] * weight[i * bias.len() + j]).sum::<f64>()
        };
        (0..bias.len()).map(output).collect()
    }

    fn trunk(&self, name: &str, observation: &[f32]) -> Vec<f64> {
        let model = &self.architecture.model;
        let activate = |z: f64| match model.activation {
            Activation::Tanh => z.tanh(),
            Activation::Relu => z.max(0.0),
            Activation::LeakyRelu => z.max(f64::from(LEAKY_SLOPE) * z),
        };
        let mut x: Vec<f64> = observation.iter().map(|&x| x.into()).collect();
        for layer in 0..model.hidden.len() {
            x = self
                .linear(&format!("{name}.hidden{layer}"), &x)
                .into_iter()
                .map(activate)
                .collect();
            if model.layer_norm {
                let [gain, shift] = ["weight", "bias"]
                    .map(|part| self.tensor(&format!("{name}.norm{layer}.{part}")));
                let mean = x.iter().sum::<f64>() / x.len() as f64;
                let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
                let deviation = (variance + f64::from(LAYER_NORM_EPSILON)).sqrt();
                x = (0..x.len()).map(|i| gain[i] * (x[i] - mean) / deviation + shift[i]).collect();
            }
        }
        x
    }

    pub fn value(&self, observation: &[f32]) -> f64 {
        let features = self.trunk(self.architecture.trunks().last().unwrap(), observation);
        self.architecture.model.value_scale * self.linear("value.head", &features)[0]
    }

    /// A row of policy outputs.
    pub fn policy(&self, observation: &[f32]) -> Vec<f64> {
        let Architecture { model, distribution, .. } = self.architecture;
        let mut row =
            self.linear("policy.head", &self.trunk(self.architecture.trunks()[0], observation));
        let Distribution::Gaussian(size) = *distribution else { return row };
        for (mean, squash) in row.iter_mut().zip(self.architecture.squash()) {
            if let Some((centre, radius)) = squash {
                *mean = f64::from(centre) + f64::from(radius) * mean.tanh();
            }
        }
        match model.std {
            StdKind::Free => row.extend(self.tensor("policy.log_std")),
            StdKind::State => row[size..]
                .iter_mut()
                .for_each(|z| *z = (2.0 * model.init_std / (1.0 + (-*z).exp())).ln()),
        }
        row
    }

    fn log_prob_and_entropy(&self, row: &[f64], action: &[f32], mask: &[bool]) -> (f64, f64) {
        let (mut log_prob, mut entropy) = (0.0, 0.0);
        match &self.architecture.distribution {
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
        let Architecture { distribution, spec, .. } = self.architecture;
        let (inputs, width, masks) =
            (self.architecture.inputs(), distribution.width(), spec.mask_width());
        let (mut sums, clip) = (Losses::default(), f64::from(objective.clip));
        for i in samples.iter().map(|&sample| sample as usize) {
            let observation = &rollout.observations.floats()[i * inputs..][..inputs];
            let (action, mask) =
                (&rollout.actions[i * width..][..width], &rollout.masks[i * masks..][..masks]);
            let (log_prob, entropy) =
                self.log_prob_and_entropy(&self.policy(observation), action, mask);
            let ratio = (log_prob - f64::from(rollout.log_probs[i])).exp();
            let advantage = f64::from(
                (rollout.advantages[i] - objective.advantage_mean) * objective.advantage_scale,
            );
            let (value, old, target) = (
                self.value(observation),
                f64::from(rollout.values[i]),
                f64::from(rollout.returns[i]),
            );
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
