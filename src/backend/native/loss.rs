//! [PPO's loss](crate::ppo::loss) and its gradient at the heads, with a sample in each lane.

use fearless_simd::prelude::*;

use super::TILE;
use super::buffer::{Buffer, LINE};
use super::math::{exp, ln, tanh};
use super::simd::{Isa, vectorized};
use crate::backend::{Architecture, Rollout};
use crate::config::StdKind;
use crate::math::distribution::{Distribution, LOG_SQRT_TAU, MASKED_LOGIT};
use crate::ppo::loss::{Losses, MAX_LOG_RATIO, Objective};

/// The rows of [`Heads::targets`]. The action's dimensions come last.
const REAL: usize = 0;
const LOG_PROB: usize = TILE;
const ADVANTAGE: usize = 2 * TILE;
const RETURN: usize = 3 * TILE;
const OLD_VALUE: usize = 4 * TILE;
const ACTION: usize = 5 * TILE;

/// The top of the network for one tile. Every buffer has a row of `TILE` samples for each quantity.
pub(super) struct Heads {
    distribution: Distribution,
    squash: Vec<Option<(f32, f32)>>,
    /// `ln(2 init_std)`, under `std: state`.
    log_max_std: Option<f32>,
    value_scale: f32,
    /// The row of the value, after the policy's outputs.
    pub value_row: usize,
    pub outputs: Buffer,
    /// The gradient at each output, and after the value at each free log deviation.
    pub deltas: Buffer,
    /// How the entropy moves with each output.
    entropy_slopes: Buffer,
    targets: Buffer,
}

impl Heads {
    pub fn new(architecture: &Architecture) -> Self {
        let Architecture { model, distribution, .. } = architecture;
        let rows = |count: usize| Buffer::zeros(count * TILE);
        Self {
            distribution: distribution.clone(),
            squash: architecture.squash(),
            log_max_std: (model.std == StdKind::State).then(|| (2.0 * model.init_std).ln() as f32),
            value_scale: model.value_scale as f32,
            value_row: architecture.head_outputs(),
            outputs: rows(architecture.head_outputs() + 1),
            deltas: rows(distribution.outputs() + 1),
            entropy_slopes: rows(distribution.outputs() + 1),
            targets: rows(ACTION / TILE + distribution.width()),
        }
    }

    /// The values of the last forward pass.
    pub fn values(&self, rows: usize) -> impl Iterator<Item = f32> {
        self.outputs[self.value_row * TILE..][..rows].iter().map(|output| output * self.value_scale)
    }

    /// Writes the last forward pass as rows of policy outputs.
    #[inline]
    pub fn write_policy(&self, log_stds: &[f32], rows: &mut [f32]) {
        let (outputs, size) = (&*self.outputs, self.squash.len());
        for (sample, row) in rows.chunks_exact_mut(self.distribution.outputs()).enumerate() {
            for (index, number) in row.iter_mut().enumerate() {
                let output = || outputs[index * TILE + sample];
                *number = match (self.squash.get(index), self.log_max_std) {
                    (Some(Some((centre, radius))), _) => centre + radius * output().tanh(),
                    (None, None) if size > 0 => log_stds[index - size],
                    (None, Some(log_max)) if size > 0 => {
                        log_max + output().min(0.0) - (-output().abs()).exp().ln_1p()
                    }
                    _ => output(),
                };
            }
        }
    }

    /// Fetches what the loss needs of `samples`, after their forward pass, and applies their masks.
    pub fn gather(&mut self, rollout: &Rollout, samples: &[u32]) {
        let (rows, width) = (samples.len(), self.distribution.width());
        let mut fetch = |row: usize, from: &[f32], step: usize| {
            let to = self.targets[row..].iter_mut();
            to.zip(samples).for_each(|(to, &sample)| *to = from[sample as usize * step]);
        };
        fetch(LOG_PROB, &rollout.log_probs, 1);
        fetch(ADVANTAGE, &rollout.advantages, 1);
        fetch(RETURN, &rollout.returns, 1);
        fetch(OLD_VALUE, &rollout.values, 1);
        (0..width).for_each(|index| fetch(ACTION + index * TILE, &rollout.actions[index..], width));
        self.targets[REAL..][..rows].fill(1.0);
        // The lanes past the last sample count for nothing, but must stay finite.
        if rows % LINE != 0 {
            let all_rows = self.targets.chunks_mut(TILE).chain(self.outputs.chunks_mut(TILE));
            all_rows.for_each(|row| row[rows..rows.next_multiple_of(LINE)].fill(0.0));
        }
        if !rollout.masks.is_empty() {
            for (lane, &sample) in samples.iter().enumerate() {
                let mask = &rollout.masks[sample as usize * self.value_row..][..self.value_row];
                for (logit, _) in mask.iter().enumerate().filter(|(_, allowed)| !**allowed) {
                    self.outputs[logit * TILE + lane] = MASKED_LOGIT;
                }
            }
        }
    }

    /// Fills `deltas` for `rows` samples, each of which is `share` of the minibatch.
    pub fn differentiate<I: Isa>(
        &mut self,
        isa: I,
        log_stds: &[f32],
        rows: usize,
        share: f32,
        objective: &Objective,
    ) -> Losses {
        vectorized!(isa, {
            let (zero, one) = (isa.splat(0.0), isa.splat(1.0));
            let [mut policy, mut value, mut entropies, mut kl, mut clipped] = [zero; 5];
            for lane in (0..rows).step_by(I::LANES) {
                let (log_prob, entropy) = match self.distribution {
                    Distribution::Gaussian(_) => self.gaussian(isa, log_stds, lane),
                    Distribution::Categorical(_) => self.categorical(isa, lane),
                };
                let real = isa.load(&self.targets, REAL + lane);
                let log_ratio = (log_prob - isa.load(&self.targets, LOG_PROB + lane)) * real;
                let capped = log_ratio.simd_gt(isa.splat(MAX_LOG_RATIO));
                let log_ratio = capped.select(isa.splat(MAX_LOG_RATIO), log_ratio);
                let ratio = exp(isa, log_ratio);
                let advantage =
                    isa.load(&self.targets, ADVANTAGE + lane) - objective.advantage_mean;
                let cost = advantage * real * -objective.advantage_scale;
                let near = ratio.max(one - objective.clip).min(one + objective.clip);
                let (free, held) = (ratio * cost, near * cost);
                let slope =
                    held.simd_gt(free).select(zero, free) + (ratio - one) * objective.kl_coef;
                policy += free.max(held);
                kl += ratio - one - log_ratio;
                clipped += ratio.simd_eq(near).select(zero, one);
                entropies += entropy * real;

                let by_log_prob = capped.select(zero, slope * share);
                let by_entropy = real * (-objective.entropy_coef * share);
                for at in (lane..self.deltas.len()).step_by(TILE) {
                    let through_entropy = isa.load(&self.entropy_slopes, at) * by_entropy;
                    let delta = isa.load(&self.deltas, at).mul_add(by_log_prob, through_entropy);
                    isa.store(&mut self.deltas, at, delta);
                }
                value += self.value(isa, lane, real, share, objective);
            }
            Losses {
                samples: rows,
                policy: policy.reduce_sum().into(),
                value: value.reduce_sum().into(),
                entropy: entropies.reduce_sum().into(),
                kl: kl.reduce_sum().into(),
                clipped: clipped.reduce_sum().into(),
            }
        })
    }

    /// Writes the value's delta and returns its loss.
    #[inline(always)]
    fn value<I: Isa>(
        &mut self,
        isa: I,
        lane: usize,
        real: I::Vector,
        share: f32,
        objective: &Objective,
    ) -> I::Vector {
        let at = self.value_row * TILE + lane;
        let (value, target) = (
            isa.load(&self.outputs, at) * self.value_scale,
            isa.load(&self.targets, RETURN + lane),
        );
        let mut error = (value - target) * real;
        let mut loss = error * error;
        if let Some(clip) = objective.value_clip {
            let old = isa.load(&self.targets, OLD_VALUE + lane);
            let held = value.max(old - clip).min(old + clip) - target;
            error = (held * held).simd_gt(loss).select(isa.splat(0.0), error);
            loss = (held * held).max(loss);
        }
        isa.store(
            &mut self.deltas,
            at,
            error * (2.0 * objective.value_coef * self.value_scale * share),
        );
        loss
    }

    /// Returns the log-probability and the entropy, and writes their slopes at each output into
    /// `deltas` and `entropy_slopes`.
    #[inline(always)]
    fn gaussian<I: Isa>(
        &mut self,
        isa: I,
        log_stds: &[f32],
        lane: usize,
    ) -> (I::Vector, I::Vector) {
        let (zero, one, size) = (isa.splat(0.0), isa.splat(1.0), self.squash.len());
        let (mut log_prob, mut entropy) = (zero, zero);
        for (index, squash) in self.squash.iter().enumerate() {
            let at = index * TILE + lane;
            let (mut mean, mut mean_slope) = (isa.load(&self.outputs, at), one);
            if let Some((centre, radius)) = *squash {
                let unit = tanh(isa, mean);
                (mean, mean_slope) = (unit * radius + centre, (one - unit * unit) * radius);
            }
            let (std_at, log_std, std_slope) = match self.log_max_std {
                None => (at + (size + 1) * TILE, isa.splat(log_stds[index]), one),
                Some(log_max) => {
                    let z = isa.load(&self.outputs, at + size * TILE);
                    let small = exp(isa, -z.abs());
                    let log_sigmoid = z.min(zero) - ln(isa, small + one);
                    let slope = z.simd_gt(zero).select(small, one) / (small + one);
                    (at + size * TILE, log_sigmoid + log_max, slope)
                }
            };
            let precision = exp(isa, -log_std);
            let noise = (isa.load(&self.targets, ACTION + at) - mean) * precision;
            log_prob -= noise * noise * 0.5 + log_std + LOG_SQRT_TAU;
            entropy += log_std + (0.5 + LOG_SQRT_TAU);
            isa.store(&mut self.deltas, at, noise * precision * mean_slope);
            isa.store(&mut self.deltas, std_at, (noise * noise - one) * std_slope);
            isa.store(&mut self.entropy_slopes, std_at, std_slope);
        }
        (log_prob, entropy)
    }

    /// As [`Self::gaussian`], for choices.
    #[inline(always)]
    fn categorical<I: Isa>(&mut self, isa: I, lane: usize) -> (I::Vector, I::Vector) {
        let (zero, one) = (isa.splat(0.0), isa.splat(1.0));
        let Distribution::Categorical(choices) = &self.distribution else { return (zero, zero) };
        let (mut log_prob, mut entropy, mut first) = (zero, zero, lane);
        for (index, count) in choices.iter().enumerate() {
            let logits = (first..first + count * TILE).step_by(TILE);
            first += count * TILE;
            let mut largest = isa.splat(f32::MIN);
            for at in logits.clone() {
                largest = largest.max(isa.load(&self.outputs, at));
            }
            let (mut total, mut weighted) = (zero, zero);
            for at in logits.clone() {
                let shifted = isa.load(&self.outputs, at) - largest;
                let weight = exp(isa, shifted);
                isa.store(&mut self.deltas, at, weight);
                total += weight;
                weighted = weight.mul_add(shifted, weighted);
            }
            let (log_total, share) = (ln(isa, total), one / total);
            let own_entropy = log_total - weighted * share;
            entropy += own_entropy;
            let action = isa.load(&self.targets, ACTION + index * TILE + lane);
            for (option, at) in logits.enumerate() {
                let p = isa.load(&self.deltas, at) * share;
                let log_p = isa.load(&self.outputs, at) - largest - log_total;
                let taken = action.simd_eq(isa.splat(option as f32));
                log_prob += taken.select(log_p, zero);
                isa.store(&mut self.deltas, at, taken.select(one, zero) - p);
                isa.store(&mut self.entropy_slopes, at, -p * (log_p + own_entropy));
            }
        }
        (log_prob, entropy)
    }
}
