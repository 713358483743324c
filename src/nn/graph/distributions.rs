//! Distributions of actions, as functions that add operations.

use std::f32::consts::LN_2;

use super::builder::Value;
use crate::math::distribution::{Distribution, LOG_SQRT_TAU, MASKED_LOGIT};

pub(crate) struct Likelihood<'g> {
    pub log_prob: Value<'g>,
    pub entropy: Value<'g>,
}

/// An action that has been sampled.
pub(crate) struct Sample<'g> {
    pub action: Value<'g>,
    pub log_prob: Value<'g>,
}

/// The log density of a Gaussian, at `noise` deviations from its mean.
fn gaussian_log_prob<'g>(noise: Value<'g>, log_std: Value<'g>) -> Value<'g> {
    -LOG_SQRT_TAU * noise.width() as f32 - (0.5 * noise.square() + log_std).sum()
}

/// What a [`Distribution`] reads.
#[derive(Clone, Copy)]
pub(crate) struct Parameters<'g> {
    /// The means of any numbers, and their log deviations.
    pub gaussian: Option<[Value<'g>; 2]>,
    pub logits: Option<Value<'g>>,
}

impl<'g> Parameters<'g> {
    pub fn masked(self, allowed: Option<Value<'g>>) -> Self {
        Self { logits: self.logits.map(|logits| masked(logits, allowed)), ..self }
    }

    /// In the order of a row of outputs.
    pub fn all(self) -> impl Iterator<Item = Value<'g>> {
        self.gaussian.into_iter().flatten().chain(self.logits)
    }

    pub fn likelihood(self, distribution: &Distribution, action: Value<'g>) -> Likelihood<'g> {
        let Distribution { numbers, ref choices } = *distribution;
        let of_numbers = self.gaussian.map(|[mean, log_std]| Likelihood {
            log_prob: gaussian_log_prob(
                (action.slice(0..numbers) - mean) * (-log_std).exp(),
                log_std,
            ),
            entropy: log_std.sum() + (0.5 + LOG_SQRT_TAU) * numbers as f32,
        });
        let of_choices = self
            .logits
            .map(|logits| categorical(choices, logits, action.slice(numbers..action.width())));
        let both = |a: Likelihood<'g>, b: Likelihood<'g>| Likelihood {
            log_prob: a.log_prob + b.log_prob,
            entropy: a.entropy + b.entropy,
        };
        of_numbers.into_iter().chain(of_choices).reduce(both).expect("an action has some part")
    }
}

/// Of the `chosen`, among so many options each.
pub(crate) fn categorical<'g>(
    counts: &[usize],
    logits: Value<'g>,
    chosen: Value<'g>,
) -> Likelihood<'g> {
    let (mut first, mut choice, mut log_ps, mut taken) = (0, 0, vec![], vec![]);
    // Neighbouring choices of one size go through together.
    for alike in counts.chunk_by(|a, b| a == b) {
        let (count, width) = (alike[0], alike[0] * alike.len());
        let log_p = logits.slice(first..first + width).log_softmax(count);
        taken.push(log_p.gather(chosen.slice(choice..choice + alike.len())));
        log_ps.push(log_p);
        (first, choice) = (first + width, choice + alike.len());
    }
    let terms: Vec<Value> = log_ps.iter().map(|&log_p| log_p.exp() * log_p).collect();
    Likelihood { log_prob: Value::concat(&taken).sum(), entropy: -Value::concat(&terms).sum() }
}

/// Rules out the choices that `allowed` forbids, if it is given.
pub(crate) fn masked<'g>(logits: Value<'g>, allowed: Option<Value<'g>>) -> Value<'g> {
    allowed.map_or(logits, |allowed| allowed.select(logits, MASKED_LOGIT))
}

/// `tanh(mean + std noise)`, for standard normal `noise`.
pub(crate) fn squashed_gaussian<'g>(
    mean: Value<'g>,
    log_std: Value<'g>,
    noise: Value<'g>,
) -> Sample<'g> {
    let unsquashed = mean + log_std.exp() * noise;
    // ln(1 - tanh² u), in a form that holds for large u.
    let log_jacobian = 2.0 * (LN_2 - unsquashed + (2.0 * unsquashed).log_sigmoid());
    let log_prob = gaussian_log_prob(noise, log_std) - log_jacobian.sum();
    Sample { action: unsquashed.tanh(), log_prob }
}
