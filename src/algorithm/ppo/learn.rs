//! One worker's samples, and its network learning from them.

use std::ops::Range;

use rand::seq::SliceRandom;

use super::epochs::{Minibatch, Minibatches};
use super::loss::{self, Losses};
use super::messages::Update;
use super::rollout::{COLLECTED, ESTIMATED, Rollout, Samples};
use crate::config::Config;
use crate::halt::Halt;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::graph::Graph;
use crate::nn::{Adam, Feed, Field, Placement, ProgramId, Rows};
use crate::policy::{Model, Runner};
use crate::{Error, Result};

const ADAM_EPSILON: f32 = 1e-5;

pub(super) struct Learner {
    /// Acting gives the values too where they come for free, or where an LSTM has to follow every step.
    pub runner: Runner,
    pub rollout: Rollout,
    pub shuffle: Stream,
    pub kl_coef: f32,
    /// This round's so far.
    pub losses: Losses,
    config: Config,
    value_program: ProgramId,
    loss_program: ProgramId,
    /// How many samples the loss's sums cover.
    unread: usize,
    /// Consecutive steps that are shuffled as one.
    sequence: usize,
    /// Room for the first sample of each of an epoch's sequences, and for a minibatch's sequences.
    firsts: Vec<u32>,
    sequences: Vec<Range<usize>>,
    halt: Halt,
}

impl Learner {
    pub fn new(
        worker: usize,
        config: &Config,
        model: &Model,
        placement: Placement,
        halt: Halt,
    ) -> Result<Self> {
        let envs = config.workers.envs * model.spec.agents;
        let mut rollout = Rollout::new(model.spec.observation, envs);
        rollout
            .observations
            .reserve(envs * config.workers.rollout * model.network.frame_stack.width());
        let mut runner =
            Runner::new(model, placement, config.model.shared || config.model.lstm > 0)?;
        let graph = Graph::new(model.network.frame_stack.clone());
        let Samples { observation, memory, .. } = Samples::new(&graph, model);
        let value = model.call(&graph, observation, graph.constant(0.0), memory).output("value");
        Ok(Self {
            value_program: runner.executor.compile(&value.program())?,
            loss_program: runner.executor.compile(&loss::program(config, model)?)?,
            runner,
            rollout,
            shuffle: stream(config.seed, worker, Purpose::Shuffle),
            kl_coef: 0.0,
            losses: Losses::default(),
            config: config.clone(),
            unread: 0,
            sequence: if config.model.lstm > 0 { config.ppo.sequence } else { 1 },
            firsts: vec![],
            sequences: vec![],
            halt,
        })
    }

    /// Computes values, advantages and returns, and leaves the rollout on the device.
    pub fn estimate(&mut self) -> Result<()> {
        let (rollout, executor, program) =
            (&mut self.rollout, &mut self.runner.executor, self.value_program);
        executor.upload(&rollout.fields(), COLLECTED)?;
        if rollout.values.is_empty() {
            executor.run(program, &Feed::resident(&rollout.fields(), rollout.samples()))?;
            rollout.values.extend(executor.take_output(program)?);
        }
        if !rollout.bootstraps.is_empty() {
            let memory = Field::Floats(&rollout.bootstrap_memory);
            let fields = [(&rollout.bootstrap_observations).into(), Field::Flags(&[]), memory];
            executor.run(program, &Feed::new(&fields, rollout.bootstraps.len()))?;
            rollout.bootstrap_values.extend(executor.take_output(program)?);
        }
        rollout.estimate(&self.config);
        executor.upload(&rollout.fields(), ESTIMATED)
    }

    /// Takes a step that all workers have worked out together.
    pub fn apply(&mut self, update: Option<&Update>) -> Result<()> {
        let Some(Update { gradient, lr }) = update else { return Ok(()) };
        self.runner.executor.set_gradient(0, gradient)?;
        self.step(*lr)
    }

    fn shuffle(&mut self) {
        let (samples, envs) = (self.rollout.samples() as u32, self.rollout.envs as u32);
        let Rollout { order, idle, .. } = &mut self.rollout;
        let is_taken = |&sample: &u32| idle.get(sample as usize) != Some(&true);
        order.clear();
        if self.sequence == 1 {
            order.extend((0..samples).filter(is_taken));
            order.shuffle(&mut self.shuffle);
        } else {
            let span = self.sequence * envs as usize;
            let firsts = &mut self.firsts;
            firsts.clear();
            firsts.extend((0..samples).step_by(span).flat_map(|step| step..step + envs));
            firsts.shuffle(&mut self.shuffle);
            order.extend(
                firsts
                    .iter()
                    .flat_map(|&first| (first..samples).step_by(envs as usize).take(self.sequence)),
            );
            order.retain(is_taken);
        }
    }
}

impl Minibatches for Learner {
    type Error = Error;

    fn differentiate(&mut self, Minibatch { index, count, advantages }: Minibatch) -> Result<()> {
        self.halt.check()?;
        if index == 0 && self.rollout.steps() > 0 {
            self.shuffle();
        }
        let samples = &self.rollout.order[part(self.rollout.order.len(), count, index)];
        if samples.is_empty() {
            // Other workers have this minibatch's samples, and its gradient counts by those.
            return Ok(());
        }
        let rows = if self.sequence == 1 {
            Rows::Chosen(samples)
        } else {
            self.rollout.cut_into_sequences(samples, &mut self.sequences);
            Rows::Sequences { rows: samples, parts: &self.sequences }
        };
        self.unread += samples.len();
        let (fields, scalars) =
            (&self.rollout.fields(), &[advantages.mean, advantages.scale, self.kl_coef]);
        self.runner
            .executor
            .run(self.loss_program, &Feed { fields, rows, scalars, is_resident: true })
    }

    /// They also count towards the round's.
    fn losses(&mut self) -> Result<Losses> {
        let sums = self.runner.executor.take_sums(self.loss_program)?;
        let sums = sums.try_into().expect("the loss has these sums");
        let losses = Losses { samples: std::mem::take(&mut self.unread), sums };
        self.losses += losses;
        Ok(losses)
    }

    fn step(&mut self, lr: f32) -> Result<()> {
        let max_grad_norm = self.config.ppo.max_grad_norm.map(|norm| norm as f32);
        self.runner.executor.step(0, &Adam { lr, epsilon: ADAM_EPSILON, max_grad_norm }, None)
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
