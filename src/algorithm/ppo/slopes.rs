//! [PPO's loss](super::loss) and its slope at each output, with a sample in each lane.

use fearless_simd::prelude::*;

use super::loss::{Losses, MAX_LOG_RATIO, Objective};
use super::rollout::Rollout;
use crate::math::distribution::{Distribution, LOG_SQRT_TAU, MASKED_LOGIT};
use crate::nn::native::LINE;
use crate::nn::native::math::{exp, ln, tanh};
use crate::nn::native::simd::{Isa, vectorized};
use crate::nn::{Columns, TILE};
use crate::policy::{Deviation, Model};

/// The columns of [`Slopes::targets`]. The action's dimensions come last.
const REAL: usize = 0;
const LOG_PROB: usize = TILE;
const ADVANTAGE: usize = 2 * TILE;
const RETURN: usize = 3 * TILE;
const OLD_VALUE: usize = 4 * TILE;
const ACTION: usize = 5 * TILE;

/// The loss of up to a tile of samples.
pub(super) struct Slopes {
    distribution: Distribution,
    squash: Vec<Option<(f32, f32)>>,
    /// `ln(2 init_std)`, under `std: state`.
    log_max_std: Option<f32>,
    value_scale: f32,
    /// After the policy's outputs, and before any free log deviations.
    value_column: usize,
    outputs: Columns,
    /// The loss's slope at each output.
    pub deltas: Columns,
    /// How the entropy moves with each output.
    entropy_slopes: Columns,
    targets: Columns,
}

impl Slopes {
    pub fn new(Model { architecture, spec, rule }: &Model, value_scale: f32) -> Self {
        let (distribution, outputs) = (spec.action.distribution(), architecture.outputs());
        Self {
            squash: rule.squash.clone(),
            log_max_std: match rule.deviation {
                Deviation::Sigmoid { log_max } => Some(log_max as f32),
                _ => None,
            },
            value_scale,
            value_column: architecture.trunks()[0].heads[0].columns.end,
            outputs: Columns::zeros(outputs, TILE),
            deltas: Columns::zeros(outputs, TILE),
            entropy_slopes: Columns::zeros(outputs, TILE),
            targets: Columns::zeros(ACTION / TILE + distribution.width(), TILE),
            distribution,
        }
    }

    pub fn values(&self, outputs: &Columns, rows: usize) -> impl Iterator<Item = f32> {
        outputs.column(self.value_column)[..rows].iter().map(|output| output * self.value_scale)
    }

    /// Fetches what the loss needs of `samples` and their `outputs`, from row `first` on, and applies their masks.
    pub fn gather(
        &mut self,
        (outputs, first): (&Columns, usize),
        rollout: &Rollout,
        samples: &[u32],
    ) {
        self.outputs.copy_rows(0, outputs, first..first + samples.len());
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
        if !rows.is_multiple_of(LINE) {
            let columns = self.targets.chunks_mut(TILE).chain(self.outputs.chunks_mut(TILE));
            columns.for_each(|column| column[rows..rows.next_multiple_of(LINE)].fill(0.0));
        }
        if !rollout.masks.is_empty() {
            for (lane, &sample) in samples.iter().enumerate() {
                let mask =
                    &rollout.masks[sample as usize * self.value_column..][..self.value_column];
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
        rows: usize,
        share: f32,
        objective: &Objective,
    ) -> Losses {
        vectorized!(isa, {
            let (zero, one) = (isa.splat(0.0), isa.splat(1.0));
            let [mut policy, mut value, mut entropies, mut kl, mut clipped] = [zero; 5];
            for lane in (0..rows).step_by(I::LANES) {
                let (log_prob, entropy) = match self.distribution {
                    Distribution::Gaussian(_) => self.gaussian(isa, lane),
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
        let at = self.value_column * TILE + lane;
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
    fn gaussian<I: Isa>(&mut self, isa: I, lane: usize) -> (I::Vector, I::Vector) {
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
                None => {
                    (at + (size + 1) * TILE, isa.load(&self.outputs, at + (size + 1) * TILE), one)
                }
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
