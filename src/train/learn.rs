//! PPO's epochs on one worker's samples.

use std::ops::Range;

use rand::seq::SliceRandom;

use super::protocol::Update;
use crate::Result;
use crate::backend::{Backend, Rollout};
use crate::config::{Config, KlMode, PpoConfig};
use crate::halt::Halt;
use crate::math::random::Stream;
use crate::ppo::advantage::{self, Spread, Trajectories};
use crate::ppo::loss::{Losses, Objective};

pub(super) struct Learner {
    pub backend: Box<dyn Backend>,
    pub rollout: Rollout,
    pub shuffle: Stream,
    pub kl_coef: f32,
    /// This round's so far.
    pub losses: Losses,
    ppo: PpoConfig,
    workers: usize,
    /// Consecutive steps that are shuffled as one.
    sequence: usize,
    halt: Halt,
}

/// The KL divergence past which a round's learning stops, if it ever does.
pub(super) fn kl_limit(ppo: &PpoConfig) -> Option<f64> {
    ppo.target_kl.filter(|_| ppo.kl_mode == KlMode::Stop)
}

impl Learner {
    pub fn new(
        backend: Box<dyn Backend>,
        rollout: Rollout,
        shuffle: Stream,
        config: &Config,
        halt: Halt,
    ) -> Self {
        let sequence = if config.model.lstm > 0 { config.ppo.sequence } else { 1 };
        let (ppo, workers) = (config.ppo.clone(), config.workers.count);
        Self {
            backend,
            rollout,
            shuffle,
            kl_coef: 0.0,
            losses: Losses::default(),
            ppo,
            workers,
            sequence,
            halt,
        }
    }

    /// Computes values, advantages and returns.
    pub fn estimate(&mut self) -> Result<()> {
        let rollout = &mut self.rollout;
        self.backend.load(rollout)?;
        rollout.advantages.resize(rollout.samples(), 0.0);
        let Rollout {
            envs, rewards, outcomes, values, bootstrap_values, advantages, returns, ..
        } = rollout;
        let steps = Trajectories { envs: *envs, rewards, outcomes, values, bootstrap_values };
        advantage::estimate(&steps, self.ppo.gamma as f32, self.ppo.lambda as f32, advantages);
        returns.clear();
        returns.extend(advantages.iter().zip(&*values).map(|(advantage, value)| advantage + value));
        Ok(())
    }

    /// Every epoch, with this worker's gradients alone.
    pub fn learn_alone(&mut self, lr: f32) -> Result<()> {
        for _ in 0..self.ppo.epochs {
            self.begin_epoch()?;
            for minibatch in 0..self.minibatches() {
                self.differentiate(minibatch, self.spread(minibatch))?;
                // Asking for the losses makes a GPU wait, so only KL stopping does it here.
                if let Some(target) = kl_limit(&self.ppo)
                    && self.take_losses()?.overshoots(target)
                {
                    return Ok(());
                }
                self.step(lr)?;
            }
        }
        Ok(())
    }

    pub fn begin_epoch(&mut self) -> Result<()> {
        let (samples, envs) = (self.rollout.samples() as u32, self.rollout.envs as u32);
        let order = &mut self.rollout.order;
        order.clear();
        if self.sequence == 1 {
            order.extend(0..samples);
            order.shuffle(&mut self.shuffle);
        } else {
            let span = self.sequence * envs as usize;
            let mut firsts: Vec<u32> =
                (0..samples).step_by(span).flat_map(|step| step..step + envs).collect();
            firsts.shuffle(&mut self.shuffle);
            order.extend(
                firsts
                    .iter()
                    .flat_map(|&first| (first..samples).step_by(envs as usize).take(self.sequence)),
            );
        }
        self.backend.begin_epoch(&self.rollout)
    }

    /// In lockstep this is `ceil(round / minibatch)`. An asynchronous worker with more or fewer
    /// samples than its share takes more or fewer minibatches of the same size.
    pub fn minibatches(&self) -> usize {
        (self.rollout.samples() * self.workers).div_ceil(self.ppo.minibatch)
    }

    pub fn spread(&self, minibatch: usize) -> Spread {
        let Rollout { order, advantages, .. } = &self.rollout;
        let samples = &order[part(order.len(), self.minibatches(), minibatch)];
        Spread::of(samples.iter().map(|&sample| advantages[sample as usize]))
    }

    pub fn differentiate(&mut self, minibatch: usize, advantages: Spread) -> Result<()> {
        self.halt.check()?;
        let (ppo, (advantage_mean, advantage_scale)) = (&self.ppo, advantages.mean_and_scale());
        let penalised = ppo.target_kl.is_some() && ppo.kl_mode == KlMode::Penalty;
        let objective = Objective {
            clip: ppo.clip as f32,
            value_clip: ppo.value_clip.map(|clip| clip as f32),
            value_coef: ppo.value_coef as f32,
            entropy_coef: ppo.entropy as f32,
            kl_coef: if penalised { self.kl_coef } else { 0.0 },
            advantage_mean,
            advantage_scale,
        };
        let range = part(self.rollout.samples(), self.minibatches(), minibatch);
        self.backend.compute_gradient(&self.rollout, range, &objective)
    }

    /// The losses since the last call, which also count towards the round's.
    pub fn take_losses(&mut self) -> Result<Losses> {
        let losses = self.backend.take_losses()?;
        self.losses += losses;
        Ok(losses)
    }

    pub fn apply(&mut self, update: Option<&Update>) -> Result<()> {
        let Some(Update { gradient, lr }) = update else { return Ok(()) };
        self.backend.set_gradient(gradient)?;
        self.step(*lr)
    }

    fn step(&mut self, lr: f32) -> Result<()> {
        self.backend.step(lr, self.ppo.max_grad_norm.map(|norm| norm as f32))
    }
}

/// Part `index` of `samples` split into `parts` whose sizes differ by one at most.
fn part(samples: usize, parts: usize, index: usize) -> Range<usize> {
    samples * index / parts..samples * (index + 1) / parts
}

#[cfg(test)]
mod tests {
    #[test]
    fn parts_are_even_and_drop_no_sample() {
        let parts: Vec<_> = (0..4).map(|index| super::part(10, 4, index)).collect();
        assert_eq!(parts, [0..2, 2..5, 5..7, 7..10]);
    }
}
