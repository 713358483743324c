//! One worker: its environments, its copy of the network, and the commands that it executes.

use std::sync::Arc;
use std::time::Instant;

use super::epochs::{self, Minibatches};
use super::learn::Learner;
use super::messages::{Command, Reply, Report, Shared, Totals};
use super::rollout::Rollout;
use super::{clipping, post_mortem, stored};
use crate::config::{Config, Device, Synchrony};
use crate::env::Spec;
use crate::env::vec_env::{Fault, VecEnv, taken};
use crate::math::moments::Moments;
use crate::nn::Placement;
use crate::policy::{Model, Traced, all_finite, swap_axes};
use crate::workers::rewards::DiscountedReturns;
use crate::workers::{self, Claim, Collector, Failure, Plan, unless_it_panics};
use crate::{Error, Result};

/// For a network whose numbers have left the range of f32.
const IF_DIVERGED: &str = "try a lower `ppo.lr`, a `ppo.max_grad_norm`, or the `normalize` keys";

pub(super) struct Worker {
    index: usize,
    config: Config,
    model: Arc<Model>,
    collector: Collector,
    learner: Learner,
    /// Of the round in progress: when it was called for, at which step, and how it has gone.
    began: (Instant, u64),
    totals: Totals,
}

impl workers::Worker for Worker {
    type Command = Command;
    type Reply = Reply;

    fn recurrent_rows(config: &Config) -> usize {
        config.ppo.minibatch.max(config.workers.envs)
    }

    fn model(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Model {
        Model::actor_critic(config, spec, traced)
    }

    fn new(index: usize, plan: &Plan, batch: Box<dyn VecEnv>, device: Device) -> Result<Self> {
        let (config, beside_python) = (&plan.config, batch.runs_in_python());
        let placement = Placement { beside_python, ..plan.placement(device) };
        let mut collector = Collector::new(index, plan, batch);
        collector.actor.advice = Some(IF_DIVERGED.into());
        let (learner, began) = (
            Learner::new(index, config, &plan.model, placement, plan.halt.clone())?,
            (Instant::now(), 0),
        );
        Ok(Self {
            index,
            config: config.clone(),
            model: plan.model.clone(),
            collector,
            learner,
            began,
            totals: Totals::default(),
        })
    }

    fn execute(
        &mut self,
        command: Command,
        called: Instant,
        claim: Claim,
    ) -> Result<Reply, Failure> {
        if let Command::Round(shared, _) | Command::Collect(shared) = &command {
            self.began = (called, shared.step);
        }
        let result = unless_it_panics(|| self.dispatch(command, claim));
        result.unwrap_or_else(|panic| Err(panic.into())).map_err(|fault| {
            let (rollout, who) = (&self.learner.rollout, format!("worker {}", self.index));
            // As if every worker had come as far as this one, which in lockstep they will.
            let step = self.began.1 + (rollout.steps() * self.config.workers.count) as u64;
            let batch = post_mortem::batch(rollout, &self.collector.stepped).ok();
            Failure { error: fault.located(who, &self.config.env.id, Some(step)), batch }
        })
    }
}

impl Worker {
    fn dispatch(&mut self, command: Command, claim: Claim) -> Result<Reply, Fault> {
        let learner = &mut self.learner;
        Ok(match command {
            Command::Restore(_, None, _) => Reply::Ready(self.collector.reset().map(|()| None)?),
            Command::Restore(step, Some(state), actions) => {
                self.began.1 = step;
                learner.rollout.clear();
                let stored::Backend { optimiser, recurrent } = state.backend;
                learner.runner.executor.set_optimiser(0, &optimiser.into())?;
                let units = self.config.model.lstm;
                self.collector.actor.memory =
                    swap_axes(&recurrent, learner.runner.memory / units.max(1), units);
                learner.shuffle = (&state.shuffle).into();
                Reply::Ready(self.collector.restore(step, state.collector, &actions)?.warning())
            }
            Command::Round(shared, lr) => {
                self.collect(&shared, claim)?;
                // One with more or fewer samples than the others takes more or fewer minibatches of
                // the same size.
                let Config { workers, ppo, .. } = &self.config;
                let count = (self.totals.samples * workers.count).div_ceil(ppo.minibatch);
                let advantages = shared.spread.standard(&self.totals.advantages);
                epochs::run(&mut self.learner, (ppo, &self.model), (count, advantages), lr)?;
                self.report()?
            }
            Command::Collect(shared) => {
                self.collect(&shared, claim)?;
                Reply::Collected(self.totals.advantages.clone())
            }
            Command::Differentiate(update, minibatch) => {
                learner.apply(update.as_deref())?;
                learner.differentiate(minibatch)?;
                Reply::Gradient(learner.runner.executor.gradient(0)?, learner.losses()?)
            }
            Command::Finish(update) => {
                learner.apply(update.as_deref())?;
                self.report()?
            }
        })
    }

    /// Gathers the round's samples and estimates their advantages.
    fn collect(&mut self, shared: &Shared, claim: Claim) -> Result<(), Fault> {
        let Self { config, model: policy, collector, learner, totals, began: (began, _), .. } =
            self;
        totals.times[0] = began.elapsed().as_secs_f64();
        let Learner { runner, rollout, kl_coef, .. } = learner;
        *kl_coef = shared.kl_coef;
        rollout.clear();
        runner.load(&shared.weights, shared.normalizer.as_ref(), &policy.spec)?;
        collector.begin_round(shared.step, shared.normalizer.as_ref());
        match config.workers.sync {
            Synchrony::Lockstep => collector.collect(runner, rollout, config.workers.rollout)?,
            Synchrony::Async => {
                while let steps @ 1.. = claim() {
                    collector.collect(runner, rollout, steps)?;
                }
            }
        }
        rollout.finish(&collector.actor);
        (totals.observations, totals.samples) = (collector.end_round(), rollout.steps());
        totals.steps = collector.steps;
        totals.times[1] = began.elapsed().as_secs_f64();
        if totals.samples == 0 {
            return Ok(());
        }

        if shared.step == 0 && config.begins_untrained() {
            let warning = clipping::warning(&rollout.actions, policy, config);
            collector
                .finished
                .warnings
                .extend(warning.map(|text| ("clipped actions".into(), text)));
        }
        // A new policy acts much the same whatever it sees, so its first round can be read anew.
        if let Some(new) = shared.normalizer.as_ref().filter(|known| known.moments.count == 0) {
            new.after(&totals.observations).scale_pixels(&policy.spec, &mut *runner.executor)?;
        }
        if config.normalize.rewards {
            let Rollout { rewards, outcomes, idle, returns: scratch, .. } = rollout;
            let (episodes, gamma) = (&mut collector.episodes, config.ppo.gamma);
            totals.returns =
                DiscountedReturns::of(episodes, rewards, (outcomes, idle), gamma, scratch);
            // With this round's own returns counted in, so that the first round has a scale too.
            let mut known = shared.returns.clone();
            known.merge(&totals.returns);
            let factor = known.factor();
            rewards.iter_mut().for_each(|reward| *reward *= factor);
        }
        learner.estimate()?;
        let Rollout { advantages, returns, idle, .. } = &learner.rollout;
        totals.advantages = Moments::of(&taken(advantages, idle), 1);
        totals.targets = Moments::of(&taken(returns, idle), 1);
        Ok(())
    }

    fn report(&mut self) -> Result<Reply> {
        let Self { collector, learner, totals, .. } = self;
        let diverged = |what: String| Err(Error::failed(what).hint(IF_DIVERGED));
        learner.losses()?;
        let losses = std::mem::take(&mut learner.losses);
        if let Some((name, value)) = losses.named().find(|(_, sum)| !sum.is_finite()) {
            return diverged(format!("{name} is {value}"));
        }
        let executor = &mut learner.runner.executor;
        let (weights, optimiser) = (executor.weights(0)?, executor.optimiser(0)?);
        if !all_finite(&weights) || !all_finite(&optimiser.second_moments) {
            return diverged("a weight or a gradient is NaN or infinite".into());
        }
        let ((saved, actions), shuffle) = (collector.save()?, (&learner.shuffle).into());
        let recurrent =
            swap_axes(&collector.actor.memory, learner.rollout.envs, self.config.model.lstm);
        let state = stored::Worker {
            backend: stored::Backend { optimiser: optimiser.into(), recurrent },
            shuffle,
            collector: saved,
        };
        (totals.episodes, totals.losses) = (std::mem::take(&mut collector.finished), losses);
        totals.times[2] = self.began.0.elapsed().as_secs_f64();
        let totals = std::mem::take(totals);
        Ok(Reply::Report(Box::new(Report { state, actions, weights, totals })))
    }
}
