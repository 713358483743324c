//! The one learner: it owns the buffer and the networks, and makes the updates that steps earn.

use std::sync::Arc;

use super::messages::{Report, Shared};
use super::networks::Networks;
use super::{Rule, Update, if_diverged, learning, method, stored};
use crate::algorithm::metrics::{Metric, Metrics};
use crate::algorithm::post_mortem::PostMortem;
use crate::config::Config;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Adam, Placement};
use crate::policy::normalizer::Frozen;
use crate::policy::{Normalizer, Policy, all_finite};
use crate::replay::{Minibatch, Replay, Returns, Segment, Shape};
use crate::terminal::grouped;
use crate::workers::rewards::DiscountedReturns;
use crate::workers::{Failure, Plan};
use crate::{Error, Result};

const ADAM_EPSILON: f32 = 1e-8;
/// What normalised rewards give the discounted return. At 1, the jitter that Adam's steps leave in Q
/// would drown the differences between actions.
const RETURN_DEVIATION: f32 = 10.0;
/// Values within so many usual errors count as alike. Ending returns at every near tie would
/// leave them one step long, with which DQN learns far worse.
const LEEWAY: f32 = 2.0;
/// The usual error follows about this many updates.
const REMEMBERED_UPDATES: f32 = 100.0;

pub(super) struct Learner {
    plan: Arc<Plan>,
    pub step: u64,
    pub counts: stored::Counts,
    pub networks: Networks,
    pub replay: Replay,
    rule: Box<dyn Rule>,
    normalizer: Option<Normalizer>,
    /// What [`Networks::standardise`] has made of it, until new steps change it.
    frozen: Option<Option<Frozen>>,
    pub returns: DiscountedReturns,
    random: Stream,
    batch: Minibatch,
    errors: Vec<f32>,
    report: Vec<(&'static str, f32)>,
}

/// What rewards are multiplied by.
pub(super) fn reward_factor(config: &Config, returns: &DiscountedReturns) -> f32 {
    let factor = if config.normalize.rewards { returns.factor() * RETURN_DEVIATION } else { 1.0 };
    factor / config.model.value_scale as f32
}

/// Makes the chosen steps of `batch` what the networks see.
pub(super) fn fill(
    replay: &Replay,
    config: &Config,
    (normalizer, factor): (Option<&Frozen>, f32),
    batch: &mut Minibatch,
) {
    let (n_step, gamma) = (config.replay.n_step, learning(config).gamma as f32);
    replay.fill(&Returns { n_step, gamma, factor, with_stops: method(config).needs_stops }, batch);
    if let Some(normalizer) = normalizer {
        let Minibatch { observations, next_observations, stop_observations, .. } = batch;
        for all in [observations, next_observations, stop_observations] {
            normalizer.apply(all, 0);
        }
    }
}

impl Learner {
    pub fn new(plan: Arc<Plan>, shape: Shape) -> Result<Self> {
        let Plan { config, model, .. } = &*plan;
        let device = config.parsed_devices()?[0];
        plan.prepare(&[device])?;
        let placement = Placement { envs: 1, ..plan.placement(device) };
        Ok(Self {
            step: 0,
            counts: stored::Counts::default(),
            networks: Networks::new(config, model, placement, true)?,
            replay: Replay::new(shape),
            rule: (method(config).rule)(config, model)?,
            normalizer: Normalizer::of(config, &model.spec),
            frozen: None,
            returns: DiscountedReturns::default(),
            random: stream(config.seed, 0, Purpose::Replay),
            batch: Minibatch::new(model.spec.observation),
            errors: vec![],
            report: vec![],
            plan,
        })
    }

    pub fn policy(&mut self) -> Result<Policy> {
        let (weights, normalizer) =
            (self.networks.policy.first().weights()?, self.normalizer.clone());
        Ok(Policy { model: self.plan.model.clone(), weights, normalizer })
    }

    pub fn shared(&mut self) -> Result<Arc<Shared>> {
        let Policy { weights, normalizer, .. } = self.policy()?;
        let judges =
            self.plan.config.replay.prioritized.then(|| self.networks.judges()).transpose()?;
        let (step, returns, leeway) = (self.step, self.returns.clone(), self.leeway());
        Ok(Arc::new(Shared { step, weights, normalizer, returns, leeway, judges }))
    }

    pub fn append(&mut self, worker: usize, report: &Report) {
        let mut errors = report.errors.iter().copied();
        for (env, rows) in report.rows.iter().enumerate() {
            self.replay.append(worker * report.rows.len() + env, rows, &mut errors);
        }
    }

    /// Takes in a worker's steps. Those past the warm-up earn updates.
    pub fn take(&mut self, worker: usize, report: &Report) {
        self.append(worker, report);
        if let Some((normalizer, new)) = self.normalizer.as_mut().zip(report.observations.as_ref())
        {
            normalizer.moments.merge(new);
            self.frozen = None;
        }
        report.returns.iter().for_each(|new| self.returns.merge(new));
        let config = &self.plan.config;
        self.step += report.steps;
        let warm = (self.step - self.counts.filled_from).saturating_sub(config.replay.warmup);
        self.counts.owed += warm.min(report.samples) as f64 * learning(config).updates_per_step;
    }

    pub fn owes_an_update(&self) -> bool {
        self.counts.owed >= 1.0
    }

    /// The learning rate, which follows the step that the latest round began at.
    pub fn lr(&self) -> f64 {
        let (config, own) = (&self.plan.config, learning(&self.plan.config));
        config.scheduled(own.lr, own.schedule, self.step.saturating_sub(self.plan.round() as u64))
    }

    /// For [`Rule::correct`].
    fn leeway(&self) -> f32 {
        LEEWAY * self.counts.usual_error
    }

    /// Draws a batch, learns from it, and gives its steps their new priorities.
    pub fn update(&mut self, metrics: &mut Metrics) -> Result<(), Failure> {
        self.plan.halt.check()?;
        let (factor, lr) = (reward_factor(&self.plan.config, &self.returns), self.lr() as f32);
        let leeway = self.leeway();
        let Self { plan, counts, replay, batch, random, errors, report, frozen, .. } = self;
        let config = &plan.config;
        let frozen = match frozen {
            Some(frozen) => frozen,
            none => none.insert(self.networks.standardise(self.normalizer.as_ref(), &plan.model)?),
        };
        self.networks.catch_up_during(|| {
            replay.sample(learning(config).batch, config.replay.beta as f32, random, batch);
            fill(replay, config, (frozen.as_ref(), factor), batch);
        })?;
        self.rule.correct(&mut self.networks, batch, leeway, random)?;

        (counts.updates, counts.owed) = (counts.updates + 1, counts.owed - 1.0);
        report.clear();
        let (number, adam) =
            (counts.updates, Adam { lr, epsilon: ADAM_EPSILON, max_grad_norm: None });
        let mut update = Update { number, adam, reward_factor: factor, random, errors, report };
        self.rule.update(&mut self.networks, batch, &mut update)?;
        if let Some((name, value)) = self.report.iter().find(|(_, value)| !value.is_finite()) {
            return Err(self.diverged(&format!("{name} is {value}")));
        }
        for &(name, value) in &self.report {
            metrics.add(name, Metric::Mean { sum: value.into(), count: 1 });
        }
        let (weights, usual) = (&self.batch.weights, &mut self.counts.usual_error);
        let sum: f32 = weights.iter().zip(&self.errors).map(|(weight, error)| weight * error).sum();
        *usual += (sum / weights.iter().sum::<f32>() - *usual) / REMEMBERED_UPDATES;
        for (&step, &error) in self.batch.steps.iter().zip(&self.errors) {
            self.replay.set_error(step, error);
        }
        Ok(())
    }

    /// With the last batch that it learnt from.
    fn diverged(&self, what: &str) -> Failure {
        let (batch, rows, mut file) = (&self.batch, self.batch.len(), PostMortem::default());
        file.observations("observations", rows, &batch.observations);
        file.observations("next_observations", rows, &batch.next_observations);
        let size = self.plan.model.spec.action.distribution().width();
        let actions: Vec<f32> =
            (0..rows * size).map(|at| batch.actions.column(at % size)[at / size]).collect();
        for (name, values) in [
            ("actions", &actions),
            ("rewards", &batch.rewards),
            ("discounts", &batch.discounts),
            ("weights", &batch.weights),
            ("errors", &self.errors),
        ] {
            file.floats(name, rows, values);
        }
        let place = format!("the learner, step {}, update {}", self.step, self.counts.updates);
        let error = Error::failed(what).at(place).hint(if_diverged(&self.plan.config));
        Failure { error, batch: file.finish().ok() }
    }

    /// Everything but the policy, unless something is no longer finite.
    pub fn save(&mut self) -> Result<(stored::Learner, Arc<[Segment]>), Failure> {
        let (networks, finite) = self.networks.save()?;
        if !finite || !all_finite(&self.networks.policy.first().weights()?) {
            return Err(self.diverged("a weight or a gradient is NaN or infinite"));
        }
        let (replay, segments) = self.replay.save();
        let (counts, random) = (self.counts, (&self.random).into());
        let (returns, largest_return) = (self.returns.moments.clone().into(), self.returns.largest);
        Ok((
            stored::Learner { networks, replay, counts, returns, largest_return, random },
            segments,
        ))
    }

    /// Gives a warning if there are no `segments`, so that the buffer has to fill again.
    pub fn restore(
        &mut self,
        policy: &Policy,
        step: u64,
        saved: stored::Learner,
        segments: &[Segment],
    ) -> Result<Option<String>> {
        (self.returns, self.random) = (saved.returns(), (&saved.random).into());
        self.networks.restore(&policy.weights, saved.networks)?;
        (self.step, self.counts) = (step, saved.counts);
        (self.normalizer, self.frozen) = (policy.normalizer.clone(), None);
        let (shape, config) = (self.replay.shape(), &self.plan.config.replay);
        self.replay = Replay::new(shape);
        if !segments.is_empty() {
            self.replay = Replay::restore(shape, saved.replay, segments)?;
            return Ok(None);
        }
        (self.counts.filled_from, self.counts.owed) = (step, 0.0);
        Ok((step > 0).then(|| {
            format!(
                "the checkpoint has no replay buffer{}, so this run refills it for {} steps before it \
                 learns again, and will differ from an unbroken one",
                if config.save { "" } else { " (`replay.save` is false)" },
                grouped(config.warmup)
            )
        }))
    }
}
