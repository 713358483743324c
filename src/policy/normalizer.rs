//! Standardising observations and scaling rewards.

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::env::{ObservationSpace, Observations, Spec};
use crate::math::moments::Moments;

const EPSILON: f64 = 1e-8;
const CLIP: f32 = 10.0;

/// `clamp((x - mean) / sqrt(variance + epsilon), -clip, clip)`, with the moments of single
/// observations; each frame of a context is treated alike. It is part of the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Normalizer {
    pub moments: Moments,
    pub epsilon: f64,
    pub clip: f32,
}

/// A [`Normalizer`] ready to apply: `clamp((x - mean) * scale, -clip, clip)`.
pub(crate) struct Frozen {
    pub mean: Vec<f32>,
    pub scale: Vec<f32>,
    pub clip: f32,
    space: ObservationSpace,
}

impl Normalizer {
    pub fn new(size: usize) -> Self {
        Self { moments: Moments::new(size), epsilon: EPSILON, clip: CLIP }
    }

    /// A new one, unless observations are all pixels or `config` wants none.
    pub fn of(config: &Config, Spec { observation, .. }: &Spec) -> Option<Self> {
        (config.normalize.observations && observation.numbers() > 0)
            .then(|| Self::new(observation.numbers()))
    }

    /// For runs of `frames` observations at a time.
    pub fn freeze(&self, space: ObservationSpace, frames: usize) -> Frozen {
        let columns = 0..self.moments.mean.len();
        let scale = |column| (self.moments.variance(column) + self.epsilon).sqrt().recip() as f32;
        Frozen {
            mean: self.moments.mean.iter().map(|&x| x as f32).collect::<Vec<_>>().repeat(frames),
            scale: columns.map(scale).collect::<Vec<_>>().repeat(frames),
            clip: self.clip,
            space,
        }
    }
}

impl Frozen {
    /// Normalises the numbers of whole observations in place, from element `start` on.
    #[inline(always)]
    pub fn apply(&self, rows: &mut Observations, start: usize) {
        match rows {
            Observations::Floats(values) if values.len() - start <= self.mean.len() => {
                self.apply_to_run(&mut values[start..])
            }
            _ => self.apply_to_many(rows, start),
        }
    }

    #[inline(always)]
    fn normalized(&self, x: f32, mean: f32, scale: f32) -> f32 {
        ((x - mean) * scale).max(-self.clip).min(self.clip)
    }

    #[inline(always)]
    fn apply_to_run(&self, run: &mut [f32]) {
        for ((x, &mean), &scale) in run.iter_mut().zip(&self.mean).zip(&self.scale) {
            *x = self.normalized(*x, mean, scale);
        }
    }

    fn apply_to_many(&self, rows: &mut Observations, start: usize) {
        match rows {
            Observations::Floats(values) => {
                values[start..].chunks_mut(self.mean.len()).for_each(|run| self.apply_to_run(run))
            }
            Observations::Bytes(bytes) => {
                for row in bytes[start..].chunks_exact_mut(self.space.size()) {
                    let numbers = row.as_chunks_mut().0[..self.space.numbers()].iter_mut();
                    for ((x, &mean), &scale) in numbers.zip(&self.mean).zip(&self.scale) {
                        *x = self.normalized(f32::from_le_bytes(*x), mean, scale).to_le_bytes();
                    }
                }
            }
        }
    }
}

/// `r ← clamp(r factor, -clip, clip)`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RewardScale {
    pub factor: f32,
    clip: f32,
}

impl RewardScale {
    pub const NONE: Self = Self { factor: 1.0, clip: f32::INFINITY };

    /// By `1 / sqrt(Var[discounted return] + epsilon)`.
    pub fn of(returns: &Moments) -> Self {
        Self { factor: (returns.variance(0) + EPSILON).sqrt().recip() as f32, clip: CLIP }
    }

    /// The same, in a unit that is `factor` times smaller.
    pub fn times(self, factor: f32) -> Self {
        Self { factor: self.factor * factor, clip: self.clip * factor }
    }

    /// The size from which a raw reward is clipped.
    pub fn raw_limit(self) -> f32 {
        self.clip / self.factor
    }

    #[inline]
    pub fn apply(self, reward: f32) -> f32 {
        (reward * self.factor).clamp(-self.clip, self.clip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_standardised_and_clipped() {
        let moments = Moments::of(&[1.0f32, 5.0, 5.0, 5.0], 2);
        let mut frames = Observations::Floats(vec![7.0, 5.0, 2.0, 4.0]);
        Normalizer { moments, ..Normalizer::new(2) }
            .freeze(ObservationSpace::Vector(2), 2)
            .apply(&mut frames, 0);
        assert_eq!(frames.floats(), [2.0, 0.0, -0.5, -10.0]);
    }

    #[test]
    fn rewards_are_scaled_but_not_centred() {
        let scale = RewardScale::of(&Moments::of(&[8.0f32, 12.0], 1));
        assert_eq!([1.0, -100.0].map(|reward| scale.apply(reward)), [0.5, -10.0]);
    }
}
