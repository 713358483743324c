//! Standardising observations and scaling rewards.

use serde::{Deserialize, Serialize};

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
}

impl Normalizer {
    pub fn new(size: usize) -> Self {
        Self { moments: Moments::new(size), epsilon: EPSILON, clip: CLIP }
    }

    /// For runs of `frames` observations at a time.
    pub fn freeze(&self, frames: usize) -> Frozen {
        let columns = 0..self.moments.mean.len();
        let scale = |column| (self.moments.variance(column) + self.epsilon).sqrt().recip() as f32;
        Frozen {
            mean: self.moments.mean.iter().map(|&x| x as f32).collect::<Vec<_>>().repeat(frames),
            scale: columns.map(scale).collect::<Vec<_>>().repeat(frames),
            clip: self.clip,
        }
    }
}

impl Frozen {
    /// Normalises whole observations in place, at most as many as it was frozen for.
    #[inline]
    pub fn apply(&self, values: &mut [f32]) {
        debug_assert!(values.len() <= self.mean.len());
        for ((x, mean), scale) in values.iter_mut().zip(&self.mean).zip(&self.scale) {
            *x = ((*x - mean) * scale).max(-self.clip).min(self.clip);
        }
    }
}

/// `r ← clamp(r / sqrt(Var[discounted return] + epsilon), -clip, clip)`.
pub(crate) fn scale_rewards(rewards: &mut [f32], returns: &Moments) {
    let scale = (returns.variance(0) + EPSILON).sqrt().recip() as f32;
    rewards.iter_mut().for_each(|reward| *reward = (*reward * scale).clamp(-CLIP, CLIP));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_frame_is_standardised_and_clipped() {
        let moments = Moments::of(&[1.0f32, 5.0, 5.0, 5.0], 2);
        let mut frames = [7.0, 5.0, 2.0, 4.0];
        Normalizer { moments, ..Normalizer::new(2) }.freeze(2).apply(&mut frames);
        assert_eq!(frames, [2.0, 0.0, -0.5, -10.0]);
    }

    #[test]
    fn rewards_are_scaled_but_not_centred() {
        let mut rewards = [1.0, -100.0];
        scale_rewards(&mut rewards, &Moments::of(&[8.0f32, 12.0], 1));
        assert_eq!(rewards, [0.5, -10.0]);
    }
}
