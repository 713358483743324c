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

/// Of `action`, under `parameters` as `distribution` reads them.
pub(crate) fn likelihood<'g>(
    distribution: &Distribution,
    parameters: &[Value<'g>],
    action: Value<'g>,
) -> Likelihood<'g> {
    match (distribution, parameters) {
        (Distribution::Gaussian(size), &[mean, log_std]) => Likelihood {
            log_prob: gaussian_log_prob((action - mean) * (-log_std).exp(), log_std),
            entropy: log_std.sum() + (0.5 + LOG_SQRT_TAU) * *size as f32,
        },
        (Distribution::Categorical(counts), &[logits]) => {
            let (mut first, mut choice, mut log_ps, mut taken) = (0, 0, vec![], vec![]);
            // Neighbouring choices of one size go through together.
            for alike in counts.chunk_by(|a, b| a == b) {
                let (count, width) = (alike[0], alike[0] * alike.len());
                let log_p = logits.slice(first..first + width).log_softmax(count);
                taken.push(log_p.gather(action.slice(choice..choice + alike.len())));
                log_ps.push(log_p);
                (first, choice) = (first + width, choice + alike.len());
            }
            let terms: Vec<Value> = log_ps.iter().map(|&log_p| log_p.exp() * log_p).collect();
            Likelihood {
                log_prob: Value::concat(&taken).sum(),
                entropy: -Value::concat(&terms).sum(),
            }
        }
        _ => unreachable!("a Gaussian has two parameters, and choices have one"),
    }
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
