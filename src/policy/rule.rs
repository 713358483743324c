//! From a network's outputs to the distribution of its actions.

use crate::nn::graph::Call;
use crate::nn::graph::distributions::Parameters;

/// The output `head` starts with a mean for each continuous dimension, and ends with a logit for each option.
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
    /// Their logits are not yet masked. An explorer's numbers are from -1 to 1, and its deviation is
    /// that before any tanh.
    pub fn parameters<'g>(&self, policy: &Call<'g>) -> Parameters<'g> {
        let (head, size) = (policy.output("head"), self.squash.len());
        let (log_std, first_logit) = match self.deviation {
            Deviation::None | Deviation::Epsilon { .. } => {
                return Parameters { gaussian: None, logits: Some(head) };
            }
            Deviation::Log => (policy.output("log_std"), size),
            Deviation::Sigmoid { log_max } | Deviation::Squashed { log_max } => {
                (head.slice(size..2 * size).log_sigmoid() + log_max as f32, 2 * size)
            }
            Deviation::Fixed { rate } => {
                (head.graph.constants(vec![rate.max(f32::EPSILON).ln(); size]), size)
            }
        };
        let mut means = head.slice(0..size);
        if self.deviation.explores() {
            means = means.tanh();
        } else if let Some((squashed, centres, radii)) = self.squashing() {
            let [squashed, centres, radii] =
                [squashed.into_iter().map(f32::from).collect(), centres, radii]
                    .map(|row| head.graph.constants(row));
            means = squashed.select(centres + radii * means.tanh(), means);
        }
        let logits = (first_logit < head.width()).then(|| head.slice(first_logit..head.width()));
        Parameters { gaussian: Some([means, log_std]), logits }
    }

    /// `(centre, radius)` for each continuous dimension: the environment gets `centre + radius x` for an
    /// `x` in the units of those. Empty if it gets `x`.
    pub fn units_of_parameters(&self) -> Vec<(f32, f32)> {
        match self.deviation.explores() {
            true => self.squash.iter().flatten().copied().collect(),
            false => self.units.clone(),
        }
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
