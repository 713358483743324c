//! From a network's outputs to the distribution of its actions.

use crate::nn::Columns;

/// The outputs start with a logit for each option, or a mean for each continuous dimension.
#[derive(Clone, Debug)]
pub(crate) struct ActionRule {
    /// For each continuous dimension, `(centre, radius)` if its mean is `centre + radius tanh(z)`.
    pub squash: Vec<Option<(f32, f32)>>,
    pub deviation: Deviation,
}

/// Where the standard deviations of continuous actions come from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deviation {
    /// The actions are choices.
    None,
    /// Their logarithms are the outputs from `column` on.
    Log { column: usize },
    /// `most sigmoid(z)`, for the outputs `z` that follow the means.
    Sigmoid { most: f64 },
}

impl ActionRule {
    /// Fills rows of `width` numbers, as [`Distribution`](crate::math::distribution::Distribution)
    /// reads them: means and log deviations, or logits that are not yet masked.
    #[inline]
    pub fn apply(&self, outputs: &Columns, rows: &mut [f32], width: usize) {
        let size = self.squash.len();
        for (sample, row) in rows.chunks_exact_mut(width).enumerate() {
            for (index, number) in row.iter_mut().enumerate() {
                let output = |column| outputs.column(column)[sample];
                *number = match (self.squash.get(index), self.deviation) {
                    (Some(Some((centre, radius))), _) => centre + radius * output(index).tanh(),
                    (None, Deviation::Log { column }) => output(column + index - size),
                    (None, Deviation::Sigmoid { most }) => {
                        let z = output(index);
                        most.ln() as f32 + z.min(0.0) - (-z.abs()).exp().ln_1p()
                    }
                    _ => output(index),
                };
            }
        }
    }

    /// Whether each continuous dimension is squashed, its centre and its radius; unless none is.
    pub fn squashing(&self) -> Option<(Vec<bool>, Vec<f32>, Vec<f32>)> {
        let each = self.squash.iter().map(|bounds| (bounds.is_some(), bounds.unwrap_or_default()));
        let (squashed, (centres, radii)): (Vec<bool>, _) = each.unzip();
        squashed.contains(&true).then_some((squashed, centres, radii))
    }
}
