//! One worker: its environments, its copy of the network, and the commands that it obeys.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::collect::Collector;
use super::episodes::discounted_returns;
use super::learn::Learner;
use super::plan::Plan;
use super::protocol::{Command, Failure, Figures, Introduction, Reply, Report};
use super::state::{Shared, WorkerState};
use super::{memory, post_mortem};
use crate::backend::actor::{all_finite, diverged};
use crate::backend::{self, Placement, Rollout};
use crate::config::{Config, Device, Synchrony};
use crate::env::Source;
use crate::env::batch::{Batch, Fault, Request, Restored};
use crate::halt::Halt;
use crate::math::moments::Moments;
use crate::math::random::{Purpose, environment_seeds, stream};
use crate::ppo::normalizer::scale_rewards;
use crate::rope::Rope;
use crate::{Error, Result};

/// Gives an asynchronous worker its next slice of the round's steps, or 0 when they are spent.
pub(super) type Claim<'a> = &'a mut dyn FnMut() -> usize;

pub(super) struct Worker {
    index: usize,
    config: Config,
    collector: Collector,
    learner: Learner,
    called: Instant,
    /// Of the round in progress.
    round: Round,
}

struct Round {
    first_step: u64,
    collected: Option<Instant>,
    observations: Moments,
    returns: Moments,
    figures: Figures,
}

impl Round {
    fn new(first_step: u64) -> Self {
        let (observations, returns) = (Moments::new(0), Moments::new(1));
        Self { first_step, collected: None, observations, returns, figures: Figures::default() }
    }
}

/// A worker's environments, which come first because the network's shape follows from them.
/// `resident` is how many of the workers live in this process.
pub(super) fn open_environments(
    index: usize,
    config: &Config,
    source: &Source,
    resident: usize,
    halt: &Halt,
) -> Result<(Box<dyn Batch>, Introduction)> {
    let seeds = environment_seeds(config.seed, index, Purpose::Environments, config.workers.envs);
    let admit = &|observation| memory::check_early(config, observation, resident);
    let request = Request { halt: halt.clone(), admit, ..Request::new(config, &seeds) };
    let batch = unless_it_panics(|| source.open(&request))??;
    let introduction = Introduction {
        spec: batch.spec().clone(),
        code: batch.code(),
        description: batch.describe(),
    };
    Ok((batch, introduction))
}

/// Turns a panic into an error, so that the run can still be saved.
pub(super) fn unless_it_panics<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        Error::failed(format!(
            "panicked: {}",
            text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
        ))
    })
}

impl Worker {
    pub fn new(index: usize, plan: &Plan, batch: Box<dyn Batch>, device: Device) -> Result<Self> {
        let Plan { config, architecture, halt, .. } = plan;
        let (envs, spec, kind) = (config.workers.envs, batch.spec(), plan.kind);
        let placement = Placement { kind, device, envs, beside_python: batch.describe().is_some() };
        let backend = backend::open(architecture, placement)?;
        let mut rollout = Rollout::new(spec.observation, envs);
        rollout.observations.reserve(envs * config.workers.rollout * architecture.inputs());
        let [noise, shuffle] =
            [Purpose::Actions, Purpose::Shuffle].map(|purpose| stream(config.seed, index, purpose));
        Ok(Self {
            index,
            config: config.clone(),
            collector: Collector::new(
                batch,
                architecture,
                envs,
                config.log.info.len(),
                noise,
                halt.clone(),
            ),
            learner: Learner::new(backend, rollout, shuffle, config, halt.clone()),
            called: Instant::now(),
            round: Round::new(0),
        })
    }

    /// `called` is when the command was given.
    pub fn obey(
        &mut self,
        command: &Command,
        called: Instant,
        claim: Claim,
    ) -> Result<Reply, Failure> {
        self.called = called;
        let result = unless_it_panics(|| self.execute(command, claim));
        result.unwrap_or_else(|panic| Err(panic.into())).map_err(|fault| {
            // As if every worker had come as far as this one, which in lockstep they will.
            let step = self.round.first_step
                + (self.learner.rollout.samples() * self.config.workers.count) as u64;
            Failure {
                error: fault.located(
                    format_args!("worker {}", self.index),
                    &self.config.env.id,
                    Some(step),
                ),
                batch: post_mortem::batch(&self.learner.rollout, &self.collector.stepped).ok(),
            }
        })
    }

    fn execute(&mut self, command: &Command, claim: Claim) -> Result<Reply, Fault> {
        Ok(match command {
            Command::Restore(None, _) => Reply::Ready(self.collector.reset().map(|()| None)?),
            Command::Restore(Some(state), actions) => Reply::Ready(self.restore(state, actions)?),
            Command::Round { shared, lr } => {
                if self.collect(shared, claim)? > 0 {
                    self.learner.learn_alone(*lr)?;
                }
                self.report()?
            }
            Command::Collect(shared) => {
                self.collect(shared, claim)?;
                self.shuffle()?
            }
            Command::Shuffle => self.shuffle()?,
            Command::Differentiate { update, minibatch, advantages } => {
                self.learner.apply(update.as_deref())?;
                self.learner.differentiate(*minibatch, *advantages)?;
                Reply::Gradient(self.learner.backend.gradient()?, self.learner.take_losses()?)
            }
            Command::Finish { update } => {
                self.learner.apply(update.as_deref())?;
                self.report()?
            }
        })
    }

    /// Says why the environments had to start new episodes, if they had to.
    fn restore(&mut self, state: &WorkerState, actions: &[Rope]) -> Result<Option<String>, Fault> {
        let (collector, learner) = (&mut self.collector, &mut self.learner);
        learner.backend.set_state(&state.backend)?;
        (collector.noise, learner.shuffle) = (state.noise.clone(), state.shuffle.clone());
        match collector.batch.restore(&state.environments, actions)? {
            Restored::No(why) => collector.reset().map(|()| Some(why)),
            Restored::Exactly => {
                (collector.actor.situation, collector.episodes) =
                    (state.situation.clone(), state.episodes.clone());
                Ok(None)
            }
        }
    }

    /// Gathers the round's samples and estimates their advantages. Returns how many there are.
    fn collect(&mut self, shared: &Shared, claim: Claim) -> Result<usize, Fault> {
        let (started, Self { config, collector, learner, round, called, .. }) =
            (Instant::now(), self);
        *round = Round::new(shared.step);
        round.figures.waited_seconds = (started - *called).as_secs_f64();
        let Learner { backend, rollout, kl_coef, .. } = learner;
        *kl_coef = shared.kl_coef;
        rollout.clear();
        backend.set_weights(&shared.weights)?;
        backend.begin_rollout();
        collector.begin_round(shared.normalizer.as_ref());
        match config.workers.sync {
            Synchrony::Lockstep => {
                collector.collect(&mut **backend, rollout, config.workers.rollout)?
            }
            Synchrony::Async => {
                while let steps @ 1.. = claim() {
                    collector.collect(&mut **backend, rollout, steps)?;
                }
            }
        }
        round.observations = collector.end_round(rollout);
        round.figures.collect_seconds = started.elapsed().as_secs_f64();
        round.collected = Some(Instant::now());
        if rollout.samples() == 0 {
            return Ok(0);
        }

        if config.normalize.rewards {
            let Rollout { rewards, outcomes, returns: scratch, .. } = rollout;
            round.returns = discounted_returns(
                &mut collector.episodes,
                rewards,
                outcomes,
                config.ppo.gamma,
                scratch,
            );
            // With this round's own returns counted in, so that the first round has a scale too.
            let mut known = shared.returns.clone();
            known.merge(&round.returns);
            scale_rewards(rewards, &known);
        }
        learner.estimate()?;
        round.figures.advantages = Moments::of(&learner.rollout.advantages, 1);
        round.figures.targets = Moments::of(&learner.rollout.returns, 1);
        Ok(learner.rollout.samples())
    }

    fn shuffle(&mut self) -> Result<Reply> {
        self.learner.begin_epoch()?;
        Ok(Reply::Spreads(
            (0..self.learner.minibatches())
                .map(|minibatch| self.learner.spread(minibatch))
                .collect(),
        ))
    }

    fn report(&mut self) -> Result<Reply> {
        let Self { collector, learner, round, .. } = self;
        learner.take_losses()?;
        let losses = std::mem::take(&mut learner.losses);
        if let Some((name, value)) = losses.means().into_iter().find(|(_, mean)| !mean.is_finite())
        {
            return Err(diverged(format_args!("{name} is {value}")));
        }
        let (weights, backend) = (learner.backend.weights()?, learner.backend.state()?);
        if !all_finite(&weights) || !all_finite(&backend.second_moments) {
            return Err(diverged("a weight or a gradient is NaN or infinite"));
        }
        let saved = collector.batch.save()?;
        let state = WorkerState {
            backend,
            noise: collector.noise.clone(),
            shuffle: learner.shuffle.clone(),
            environments: saved.state,
            situation: collector.actor.situation.clone(),
            episodes: collector.episodes.clone(),
        };
        let Round { collected, observations, returns, figures, .. } =
            std::mem::replace(round, Round::new(0));
        let learn_seconds = collected.map_or(0.0, |since| since.elapsed().as_secs_f64());
        let figures = Figures {
            episodes: std::mem::take(&mut collector.finished),
            losses,
            learn_seconds,
            ..figures
        };
        Ok(Reply::Report(Box::new(Report {
            state,
            actions: saved.actions,
            weights,
            samples: learner.rollout.samples(),
            observations,
            returns,
            figures,
        })))
    }
}
