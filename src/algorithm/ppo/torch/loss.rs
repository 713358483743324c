//! The loss of [`loss`](crate::algorithm::ppo::loss) on tensors, for autograd to differentiate.
//!
//! A figure for each sample is a column, `[samples, 1]`.

use tch::{Device, Kind, Reduction, Tensor};

use crate::algorithm::ppo::loss::{Losses, MAX_LOG_RATIO, Objective};
use crate::math::distribution::{LOG_SQRT_TAU, MASKED_LOGIT};
use crate::nn::torch::Result;
use crate::nn::torch::transfer::{download, upload, upload_indices};

/// What the policy makes of a minibatch's actions.
pub(super) struct Likelihood {
    /// Without the constant of a Gaussian's density; see [`gaussian_constant`].
    log_probs: Tensor,
    /// Summed over the samples, and also without its constant.
    entropy: Tensor,
    entropy_constant: f64,
}

/// What a Gaussian's log density has beyond what [`Likelihood`] holds. The old log-probabilities
/// lose it once, instead of the new ones gaining it at every minibatch.
pub(super) fn gaussian_constant(dimensions: usize) -> f32 {
    -LOG_SQRT_TAU * dimensions as f32
}

impl Likelihood {
    /// `log_stds` is a row for each sample, or one for all.
    pub fn gaussian(means: &Tensor, log_stds: &Tensor, actions: &Tensor) -> Result<Self> {
        let (samples, dimensions) = means.size2()?;
        let errors = actions.f_sub(means)?.f_div(&log_stds.f_exp()?)?;
        let surprise = log_stds.f_addcmul(&errors.f_mul_scalar(0.5)?, &errors)?;
        Ok(Self {
            log_probs: surprise.f_sum_dim_intlist(1, true, None)?.f_neg()?,
            entropy: log_stds.f_expand_as(means)?.f_sum(None)?,
            entropy_constant: (samples * dimensions) as f64 * (0.5 + f64::from(LOG_SQRT_TAU)),
        })
    }
}

/// Lays independent choices out as `[samples, choices, options]`, so that one softmax does all.
pub(super) struct Choices {
    shape: [i64; 3],
    /// Where they differ in size: the logit to put in each place, and whether it is only padding.
    padding: Option<(Tensor, Tensor)>,
}

impl Choices {
    pub fn new(counts: &[usize], device: Device) -> Result<Self> {
        let most = counts.iter().copied().max().unwrap_or(1);
        let shape = [-1, counts.len() as i64, most as i64];
        if counts.iter().all(|&count| count == most) {
            return Ok(Self { shape, padding: None });
        }
        let (mut sources, mut is_padding, mut first) = (vec![], vec![], 0);
        for &count in counts {
            sources.extend((0..most).map(|option| first + option.min(count - 1)));
            is_padding.extend((0..most).map(|option| option >= count));
            first += count;
        }
        let padding =
            (upload_indices(sources.into_iter(), device)?, upload(&is_padding, &[-1], device)?);
        Ok(Self { shape, padding: Some(padding) })
    }

    /// `actions` is `[samples, choices, 1]`.
    pub fn likelihood(
        &self,
        mut logits: Tensor,
        forbidden: Option<Tensor>,
        actions: &Tensor,
    ) -> Result<Likelihood> {
        if let Some(forbidden) = forbidden {
            logits = logits.f_masked_fill(&forbidden, f64::from(MASKED_LOGIT))?;
        }
        if let Some((sources, is_padding)) = &self.padding {
            let below_all = 2.0 * f64::from(MASKED_LOGIT);
            logits = logits.f_index_select(1, sources)?.f_masked_fill(is_padding, below_all)?;
        }
        let log_p = logits.f_view(self.shape)?.f_log_softmax(2, None)?;
        Ok(Likelihood {
            log_probs: log_p.f_gather(2, actions, false)?.f_sum_dim_intlist(1, false, None)?,
            entropy: log_p.f_exp()?.f_mul(&log_p)?.f_sum(None)?.f_neg()?,
            entropy_constant: 0.0,
        })
    }
}

/// The terms of the minibatches so far. They stay on the device until [`take`](Self::take).
#[derive(Default)]
pub(super) struct Terms {
    /// For each minibatch, the sums of the policy gain, the value loss and the entropy.
    sums: Vec<Tensor>,
    log_ratios: Vec<Tensor>,
    entropy_constant: f64,
    clip: f64,
}

impl Terms {
    /// Gives the minibatch's mean loss, up to a constant. `targets` has the columns old
    /// log-probability, advantage, return and old value.
    pub fn add(
        &mut self,
        new: Likelihood,
        values: &Tensor,
        targets: &Tensor,
        objective: &Objective,
    ) -> Result<Tensor> {
        let columns = targets.f_split(1, 1)?;
        let [old_log_probs, advantages, returns, old_values] = [0, 1, 2, 3].map(|i| &columns[i]);
        let clip = f64::from(objective.clip);
        let advantages = (advantages.f_sub_scalar(f64::from(objective.advantage_mean))?)
            .f_mul_scalar_(f64::from(objective.advantage_scale))?;
        let log_ratios =
            new.log_probs.f_sub(old_log_probs)?.f_clamp_max(f64::from(MAX_LOG_RATIO))?;
        let ratios = log_ratios.f_exp()?;
        let held = ratios.f_clamp(1.0 - clip, 1.0 + clip)?.f_mul(&advantages)?;
        let gain = ratios.f_mul(&advantages)?.f_minimum(&held)?.f_sum(None)?;
        let value_loss = match objective.value_clip.map(f64::from) {
            None => values.f_mse_loss(returns, Reduction::Sum)?,
            Some(limit) => {
                let held = old_values.f_add(&values.f_sub(old_values)?.f_clamp(-limit, limit)?)?;
                let error = |values: &Tensor| values.f_mse_loss(returns, Reduction::None);
                error(values)?.f_maximum(&error(&held)?)?.f_sum(None)?
            }
        };

        let share = |coefficient: f32| f64::from(coefficient) / targets.size()[0] as f64;
        let mut loss = value_loss
            .f_mul_scalar(share(objective.value_coef))?
            .f_sub(&gain.f_mul_scalar(share(1.0))?)?;
        if objective.entropy_coef != 0.0 {
            loss = loss.f_sub(&new.entropy.f_mul_scalar(share(objective.entropy_coef))?)?;
        }
        if objective.kl_coef != 0.0 {
            let kl = ratios.f_sub(&log_ratios)?.f_sum(None)?;
            loss = loss.f_add(&kl.f_mul_scalar(share(objective.kl_coef))?)?;
        }

        for sum in [gain, value_loss, new.entropy] {
            self.sums.push(sum.f_detach()?);
        }
        self.log_ratios.push(log_ratios.f_detach()?);
        self.entropy_constant += new.entropy_constant;
        self.clip = clip;
        Ok(loss)
    }

    pub fn take(&mut self) -> Result<Losses> {
        let Self { sums, log_ratios, entropy_constant, clip } = std::mem::take(self);
        if sums.is_empty() {
            return Ok(Losses::default());
        }
        let log_ratios = Tensor::f_cat(&log_ratios, 0)?;
        let changes = log_ratios.f_expm1()?;
        let kl = changes.f_sub(&log_ratios)?.f_sum(None)?;
        let clipped = changes.f_abs()?.f_gt(clip)?.f_sum(Kind::Float)?;
        let all = download(&Tensor::f_stack(
            &[kl, clipped].into_iter().chain(sums).collect::<Vec<_>>(),
            0,
        )?)?;
        let total =
            |term: usize| all[2 + term..].iter().step_by(3).map(|&sum| f64::from(sum)).sum::<f64>();
        Ok(Losses {
            samples: log_ratios.numel(),
            policy: -total(0),
            value: total(1),
            entropy: total(2) + entropy_constant,
            kl: all[0].into(),
            clipped: all[1].into(),
        })
    }
}
