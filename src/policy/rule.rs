//! From a network's outputs to the distribution of its actions.

use crate::nn::Columns;

/// The outputs start with a logit for each option, or a mean for each continuous dimension.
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
    /// Their logarithms are the outputs from `column` on.
    Log { column: usize },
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
    /// Fills rows of `width` numbers, as [`Distribution`](crate::math::distribution::Distribution)
    /// reads them: means and log deviations, or logits that are not yet masked. For an explorer the
    /// outputs stay as they are.
    #[inline]
    pub fn apply(&self, outputs: &Columns, rows: &mut [f32], width: usize) {
        let size = self.squash.len();
        for index in 0..width {
            let (numbers, own) = (&mut rows[index..], || outputs.column(index));
            match (self.squash.get(index), self.deviation) {
                (None, Deviation::Fixed { .. }) => {}
                (_, deviation) if deviation.explores() => fill(numbers, width, own(), |z| z),
                (Some(&Some((centre, radius))), _) => {
                    fill(numbers, width, own(), |z| centre + radius * z.tanh())
                }
                (None, Deviation::Log { column }) => {
                    fill(numbers, width, outputs.column(column + index - size), |z| z)
                }
                (None, Deviation::Sigmoid { log_max }) => {
                    let log_std = |z: f32| log_max as f32 + z.min(0.0) - (-z.abs()).exp().ln_1p();
                    fill(numbers, width, own(), log_std)
                }
                _ => fill(numbers, width, own(), |z| z),
            }
        }
    }

    /// The bounds of a continuous dimension, in the distribution's units.
    pub fn in_own_units(&self, dimension: usize, bounds: [f32; 2]) -> [f32; 2] {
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

/// Sets every `step`th number by `rule`, from a column.
#[inline]
fn fill(numbers: &mut [f32], step: usize, column: &[f32], rule: impl Fn(f32) -> f32) {
    let (mut at, mut row) = (0, 0);
    // `step_by` would divide, which costs more than a few rows do.
    while at < numbers.len() {
        numbers[at] = rule(column[row]);
        (at, row) = (at + step, row + 1);
    }
}
