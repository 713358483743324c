//! One actor: it steps its environments, and works out first priorities. It learns nothing.

use std::sync::Arc;
use std::time::Instant;

use serde_bytes::ByteBuf;

use super::messages::{Command, Reply, Report, Shared};
use super::method::{exploration_rates, if_diverged, learning, method};
use super::policy;
use super::recorder::Steps;
use super::updater::Updater;
use crate::config::{Config, Device, Synchrony};
use crate::env::vec_env::{Fault, Restored, VecEnv};
use crate::env::{Source, Spec};
use crate::halt::Halt;
use crate::math::random::{Purpose, stream};
use crate::nn::{Backend, Placement};
use crate::policy::{Model, Runner, Traced, all_finite};
use crate::replay::{Replay, Shape};
use crate::rope::Rope;
use crate::run::checkpoint::stored;
use crate::workers::rewards::DiscountedReturns;
use crate::workers::{self, Claim, Collector, Failure, Plan, open_environments, unless_it_panics};
use crate::{Error, Result};

pub(super) struct Worker {
    index: usize,
    config: Config,
    model: Arc<Model>,
    placement: Placement,
    /// For starting its environments again.
    source: Source,
    halt: Halt,
    collector: Collector,
    runner: Runner,
    steps: Steps,
    /// Its own copy of what the learner has, made when it first needs one.
    updater: Option<Updater>,
}

impl workers::Worker for Worker {
    type Command = Command;
    type Reply = Reply;

    fn admit(config: &Config, spec: &Spec) -> Result<()> {
        policy::admit(config, spec)
    }

    /// Only a CNN is worth the trip, for a few rows at a time.
    fn needs_device(model: &Model) -> bool {
        model.spec.observation.has_pixels()
    }

    fn model(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Model {
        (method(config).model)(config, spec, traced)
    }

    fn new(index: usize, plan: &Plan, batch: Box<dyn VecEnv>, device: Device) -> Result<Self> {
        let Plan { config, model, source, halt, .. } = plan;
        let placement = Placement {
            backend: if Self::needs_device(model) { plan.backend } else { Backend::Native },
            beside_python: batch.runs_in_python(),
            ..plan.placement(device)
        };
        let mut collector = Collector::new(index, plan, batch);
        collector.actor.advice = Some(if_diverged(config));
        Ok(Self {
            index,
            config: config.clone(),
            model: model.clone(),
            placement,
            source: source.clone(),
            halt: halt.clone(),
            collector,
            runner: Runner::new(model, placement, false)?,
            steps: Steps::new(plan),
            updater: None,
        })
    }

    fn execute(&mut self, command: Command, _: Instant, _: Claim) -> Result<Reply, Failure> {
        self.steps.clear();
        let (step, result) = match command {
            Command::Restore(step, state, actions) => {
                (None, unless_it_panics(|| self.restore(step, state, &actions)))
            }
            Command::Collect { shared, with_state } => {
                (Some(shared.step), unless_it_panics(|| self.collect(&shared, with_state)))
            }
        };
        let fault = match result.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(report) => return Ok(Reply::Report(Box::new(report))),
            Err(fault) => fault,
        };
        let Config { workers, env, .. } = &self.config;
        // As if every worker had come as far as this one, which in lockstep they will.
        let step = step.map(|step| step + (self.steps.count() * workers.count) as u64);
        let error = fault.located(format_args!("worker {}", self.index), &env.id, step);
        let is_replaced =
            workers.sync == Synchrony::Async && step.is_some() && self.halt.check().is_ok();
        if is_replaced && self.collector.batch.has_died() {
            return Ok(Reply::Lost(format!(
                "lost {}",
                error.to_string().lines().next().unwrap_or_default()
            )));
        }
        Err(Failure { error, batch: self.steps.post_mortem(&self.collector.stepped).ok() })
    }
}

impl Worker {
    fn restore(
        &mut self,
        step: u64,
        state: Option<Arc<stored::Collector>>,
        actions: &[Rope],
    ) -> Result<Report, Fault> {
        let Self { index, config, source, halt, collector, steps, .. } = self;
        if collector.batch.has_died() {
            collector.batch = open_environments::<Self>(*index, config, source, 1, halt)?.0;
        }
        let restored = match &state {
            Some(state) => collector.restore(step, stored::Collector::clone(state), actions)?,
            None => collector.reset().map(|()| Restored::default())?,
        };
        let (is_new, warning) = (state.is_none() || restored.failure.is_some(), restored.warning());
        let state = is_new.then(|| collector.save()).transpose()?;
        steps.begin(&collector.actor.state);
        Ok(Report { rows: steps.take()?, state, warning, ..Report::default() })
    }

    fn collect(&mut self, shared: &Shared, with_state: bool) -> Result<Report, Fault> {
        let (began, Self { index, config, model, collector, steps, runner, .. }) =
            (Instant::now(), &mut *self);
        runner.load(&shared.weights, shared.normalizer.as_ref(), &model.spec)?;
        collector.begin_round(shared.step, shared.normalizer.as_ref());
        let explorer = collector.actor.explorer.as_mut().expect("its model has one");
        explorer.at_random = shared.step < config.replay.warmup && config.begins_untrained();
        let rates = exploration_rates(config, shared.step, *index * config.workers.envs);
        let agents = explorer.rates.chunks_mut(collector.stepped.agents);
        agents.zip(rates).for_each(|(agents, rate)| agents.fill(rate as f32));
        let frame_stacks = shared.other_networks.is_some().then(|| {
            steps.begin(&collector.actor.state);
            steps.take()
        });
        collector.collect(runner, steps, config.workers.rollout)?;

        let gamma = learning(config).gamma;
        let mut report = Report {
            steps: collector.steps as u64,
            samples: steps.count() as u64,
            rows: steps.take()?,
            observations: shared.normalizer.is_some().then(|| collector.end_round()),
            returns: config.normalize.rewards.then(|| {
                DiscountedReturns::of(
                    &mut collector.episodes,
                    &steps.rewards,
                    (&steps.outcomes, &steps.idle),
                    gamma,
                    &mut vec![],
                )
            }),
            episodes: std::mem::take(&mut collector.finished),
            state: with_state.then(|| collector.save()).transpose()?,
            ..Report::default()
        };
        if let Some(frame_stacks) = frame_stacks.transpose()? {
            report.td_errors = self.td_errors(shared, &frame_stacks, &report)?;
        }
        report.seconds = began.elapsed().as_secs_f64();
        Ok(report)
    }

    /// The TD error of each step in `report`, whose environments began with these `frame_stacks`.
    fn td_errors(
        &mut self,
        shared: &Shared,
        frame_stacks: &[ByteBuf],
        report: &Report,
    ) -> Result<Vec<f32>> {
        let Self { config, model, .. } = self;
        let updater = match &mut self.updater {
            Some(updater) => updater,
            none => none.insert(Updater::new(config, model, self.placement)?),
        };
        let others = shared.other_networks.iter().flatten().map(|weights| &weights.0);
        for (index, weights) in
            updater.networks.learnt().into_iter().zip([&shared.weights].into_iter().chain(others))
        {
            updater.set_weights(index, weights)?;
        }

        let (envs, context) = (frame_stacks.len(), config.env.context);
        let capacity = (envs * (context + 2 * config.workers.rollout)) as u64;
        let (layout, gamma) = (self.steps.layout, learning(config).gamma);
        let mut replay = Replay::new(Shape {
            layout,
            capacity,
            envs,
            context,
            gamma,
            alpha: None,
            half_life: None,
            notes_values: false,
        });
        for (env, (frame_stack, rows)) in frame_stacks.iter().zip(&report.rows).enumerate() {
            replay.append(env, frame_stack, &mut std::iter::empty());
            replay.append(env, rows, &mut std::iter::empty());
        }
        replay.select_all(&mut updater.batch);
        if updater.batch.len() == 0 {
            return Ok(vec![]);
        }
        // With these steps counted in, so that those of the first round have a scale too.
        let (mut statistics, seen) = (shared.statistics.clone(), report.observations.as_ref());
        report.returns.iter().for_each(|new| statistics.returns.merge(new));
        let normalizer = shared.normalizer.as_ref().zip(seen).map(|(known, new)| known.after(new));
        updater.set_normalizer(normalizer.as_ref(), model)?;
        let mut random =
            stream(config.seed.wrapping_add(shared.step), self.index + 1, Purpose::Replay);
        updater.load(&replay, statistics.scales(config), &mut random)?;
        let errors = updater.td_errors()?;
        match all_finite(errors) {
            true => Ok(errors.to_vec()),
            false => {
                Err(Error::failed("a step's TD error is NaN or infinite").hint(if_diverged(config)))
            }
        }
    }
}
