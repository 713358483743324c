//! From a network's outputs to the distribution of its actions.

use crate::nn::graph::{Call, Value};

/// The output `head` starts with a logit for each option, or a mean for each continuous dimension.
#[derive(Clone, Debug)]
pub(crate) struct ActionRule {
    /// For each continuous dimension, `(centre, radius)` if its mean is `centre + radius tanh(z)`.
    pub squash: Vec<Option<(f32, f32)>>,
    pub deviation: Deviation,
    /// For each continuous dimension, `(centre, radius)`: the environment gets `centre + radius x` for
    /// an `x` from the distribution. Empty if it gets `x`.
    pub units: Vec<(f32, f32)>,
}

/// How far actions stray from the likeliest.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deviation {
    /// The actions are choices, drawn from a softmax.
    None,
    /// Their logarithms are the output `log_std`.
    Log,
    /// `exp(log_max) sigmoid(z)`, for the outputs `z` that follow the means.
    Sigmoid { log_max: f64 },
    /// As `Sigmoid`, but the noise is added before the tanh.
    Squashed { log_max: f64 },
    /// There are only means. The standard deviation is `rate` times each radius.
    Fixed { rate: f32 },
    /// The actions are choices, of which this share is random.
    Epsilon { rate: f32 },
}

impl Deviation {
    /// Whether [`Explorer`](super::Explorer) chooses the actions, rather than a distribution.
    pub fn explores(self) -> bool {
        matches!(self, Self::Squashed { .. } | Self::Fixed { .. } | Self::Epsilon { .. })
    }
}

impl ActionRule {
    /// What [`Distribution`](crate::math::distribution::Distribution) reads: means and log deviations,
    /// or logits that are not yet masked. For an explorer the head stays as it is.
    pub fn parameters<'g>(&self, policy: &Call<'g>) -> Vec<Value<'g>> {
        let (head, size) = (policy.output("head"), self.squash.len());
        let log_std = match self.deviation {
            Deviation::Log => policy.output("log_std"),
            Deviation::Sigmoid { log_max } => {
                head.slice(size..2 * size).log_sigmoid() + log_max as f32
            }
            _ => return vec![head],
        };
        let mut means = head.slice(0..size);
        if let Some((squashed, centres, radii)) = self.squashing() {
            let [squashed, centres, radii] =
                [squashed.into_iter().map(f32::from).collect(), centres, radii]
                    .map(|row| head.graph.constants(row));
            means = squashed.select(centres + radii * means.tanh(), means);
        }
        vec![means, log_std]
    }

    /// The bounds of a continuous dimension, in the distribution's units.
    pub fn in_distribution_units(&self, dimension: usize, bounds: [f32; 2]) -> [f32; 2] {
        let (centre, radius) = self.units.get(dimension).copied().unwrap_or((0.0, 1.0));
        bounds.map(|bound| (bound - centre) / radius)
    }

    /// Whether each continuous dimension is squashed, its centre and its radius; unless none is.
    pub fn squashing(&self) -> Option<(Vec<bool>, Vec<f32>, Vec<f32>)> {
        let each = self.squash.iter().map(|bounds| (bounds.is_some(), bounds.unwrap_or_default()));
        let (squashed, (centres, radii)): (Vec<bool>, _) = each.unzip();
        squashed.contains(&true).then_some((squashed, centres, radii))
    }
}
