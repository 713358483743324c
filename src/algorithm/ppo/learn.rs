//! One worker's samples, and its network learning from them.

use std::ops::Range;

use rand::seq::SliceRandom;

use super::actor_critic::ActorCritic;
use super::advantage::{self, Trajectories};
use super::epochs::{Minibatch, Minibatches};
use super::loss::{Losses, Objective};
use super::messages::Update;
use super::rollout::Rollout;
use crate::config::{KlMode, PpoConfig};
use crate::halt::Halt;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::Adam;
use crate::workers::Plan;
use crate::{Error, Result};

const ADAM_EPSILON: f32 = 1e-5;

pub(super) struct Learner {
    pub model: Box<dyn ActorCritic>,
    pub rollout: Rollout,
    pub shuffle: Stream,
    pub kl_coef: f32,
    /// This round's so far.
    pub losses: Losses,
    ppo: PpoConfig,
    /// Consecutive steps that are shuffled as one.
    sequence: usize,
    halt: Halt,
}

impl Learner {
    pub fn new(worker: usize, plan: &Plan, model: Box<dyn ActorCritic>) -> Self {
        let (config, envs) = (&plan.config, plan.rows());
        let mut rollout = Rollout::new(plan.model.spec.observation, envs);
        rollout
            .observations
            .reserve(envs * config.workers.rollout * plan.model.architecture.inputs());
        Self {
            model,
            rollout,
            shuffle: stream(config.seed, worker, Purpose::Shuffle),
            kl_coef: 0.0,
            losses: Losses::default(),
            ppo: config.ppo.clone(),
            sequence: if config.model.lstm > 0 { config.ppo.sequence } else { 1 },
            halt: plan.halt.clone(),
        }
    }

    /// Computes values, advantages and returns.
    pub fn estimate(&mut self) -> Result<()> {
        let rollout = &mut self.rollout;
        self.model.load(rollout)?;
        rollout.advantages.resize(rollout.samples(), 0.0);
        let Rollout {
            envs,
            rewards,
            outcomes,
            idle,
            values,
            bootstrap_values,
            advantages,
            returns,
            ..
        } = rollout;
        let steps = Trajectories { envs: *envs, rewards, outcomes, idle, values, bootstrap_values };
        advantage::estimate(&steps, self.ppo.gamma as f32, self.ppo.lambda as f32, advantages);
        returns.clear();
        returns.extend(advantages.iter().zip(&*values).map(|(advantage, value)| advantage + value));
        Ok(())
    }

    /// Takes a step that all workers have worked out together.
    pub fn apply(&mut self, update: Option<&Update>) -> Result<()> {
        let Some(Update { gradient, lr }) = update else { return Ok(()) };
        self.model.network().set_gradient(gradient)?;
        self.step(*lr)
    }

    fn shuffle(&mut self) -> Result<()> {
        let (samples, envs) = (self.rollout.samples() as u32, self.rollout.envs as u32);
        let Rollout { order, idle, .. } = &mut self.rollout;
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
        if !idle.is_empty() {
            order.retain(|&sample| !idle[sample as usize]);
        }
        self.model.begin_epoch(&self.rollout)
    }
}

impl Minibatches for Learner {
    type Error = Error;

    fn differentiate(&mut self, Minibatch { index, count, advantages }: Minibatch) -> Result<()> {
        self.halt.check()?;
        if index == 0 && self.rollout.steps() > 0 {
            self.shuffle()?;
        }
        let ppo = &self.ppo;
        let objective = Objective {
            clip: ppo.clip as f32,
            value_clip: ppo.value_clip.map(|clip| clip as f32),
            value_coef: ppo.value_coef as f32,
            entropy_coef: ppo.entropy as f32,
            kl_coef: ppo.target_kl_by(KlMode::Penalty).map_or(0.0, |_| self.kl_coef),
            advantage_mean: advantages.mean,
            advantage_scale: advantages.scale,
        };
        let range = part(self.rollout.order.len(), count, index);
        if range.is_empty() {
            // Other workers have this minibatch's samples, and its gradient counts by those.
            return Ok(());
        }
        self.model.differentiate(&self.rollout, range, &objective)
    }

    /// They also count towards the round's.
    fn losses(&mut self) -> Result<Losses> {
        let losses = self.model.take_losses()?;
        self.losses += losses;
        Ok(losses)
    }

    fn step(&mut self, lr: f32) -> Result<()> {
        let max_grad_norm = self.ppo.max_grad_norm.map(|norm| norm as f32);
        self.model.network().step(&Adam { lr, epsilon: ADAM_EPSILON, max_grad_norm })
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
