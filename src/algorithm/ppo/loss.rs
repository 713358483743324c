//! PPO's loss. `slopes.rs` computes it on the CPU, and `torch/loss.rs` on libtorch's devices.
//!
//! For a sample with ratio `ρ = π(a) / π_old(a)`, standardised advantage `A`, value `v`, value at
//! collection `v_old` and return `R`:
//!
//! ```text
//! policy = max(-ρ A, -clamp(ρ, 1 - clip, 1 + clip) A)
//! value  = (v - R)², or with value_clip c: max of that and (v_old + clamp(v - v_old, -c, c) - R)²
//! kl     = ρ - 1 - ln ρ
//! loss   = policy + value_coef value - entropy_coef entropy + kl_coef kl
//! ```
//!
//! A minibatch's loss is the mean over its samples.

use serde::{Deserialize, Serialize};

/// `ln ρ` is capped here, with no gradient beyond, so that one stray sample cannot overflow f32.
pub(super) const MAX_LOG_RATIO: f32 = 20.0;

/// The settings of one minibatch's loss.
#[derive(Clone, Copy, Debug)]
pub(super) struct Objective {
    pub clip: f32,
    pub value_clip: Option<f32>,
    pub value_coef: f32,
    pub entropy_coef: f32,
    pub kl_coef: f32,
    /// `A = (advantage - advantage_mean) * advantage_scale`.
    pub advantage_mean: f32,
    pub advantage_scale: f32,
}

/// Each term of the loss, summed over `samples` samples, before its coefficient.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Losses {
    pub samples: usize,
    pub policy: f64,
    pub value: f64,
    pub entropy: f64,
    pub kl: f64,
    /// How many had `|ρ - 1| > clip`.
    pub clipped: f64,
}

impl std::ops::AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.policy += other.policy;
        self.value += other.value;
        self.entropy += other.entropy;
        self.kl += other.kl;
        self.clipped += other.clipped;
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
    pub fn sums(&self) -> [(&'static str, f64); 5] {
        [
            ("policy_loss", self.policy),
            ("value_loss", self.value),
            ("entropy", self.entropy),
            ("kl", self.kl),
            ("clip_fraction", self.clipped),
        ]
    }

    pub fn mean_kl(&self) -> f64 {
        self.kl / self.samples.max(1) as f64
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
