//! The one learner: it owns the buffer and the networks, and makes the updates that steps earn.

use std::sync::Arc;

use super::messages::{Report, Shared};
use super::method::{if_diverged, learning};
use super::stored::{self, Weights};
use super::updater::Updater;
use crate::algorithm::metrics::{Metric, Metrics};
use crate::algorithm::post_mortem::PostMortem;
use crate::config::Config;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Adam, Backend, Placement};
use crate::policy::{Normalizer, Policy, all_finite};
use crate::replay::{Replay, Segment, Shape};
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
/// Reading from a device waits for it, so torch's results are read after up to so many updates.
const MOST_UNREAD: usize = 64;

pub(super) struct Learner {
    plan: Arc<Plan>,
    pub step: u64,
    pub counts: stored::Counts,
    pub updater: Updater,
    pub replay: Replay,
    normalizer: Option<Normalizer>,
    /// Whether the updater has yet to be given it.
    normalizer_is_new: bool,
    pub returns: DiscountedReturns,
    random: Stream,
    /// The place in the buffer and the weight of each sample whose TD error has not been read.
    unread: Vec<(u64, f32)>,
    /// Those that were read last.
    td_errors: Vec<f32>,
    /// Of the updates whose results have been read.
    pub metrics: Metrics,
}

/// What rewards are multiplied by.
pub(super) fn reward_factor(config: &Config, returns: &DiscountedReturns) -> f32 {
    let factor = if config.normalize.rewards { returns.factor() * RETURN_DEVIATION } else { 1.0 };
    factor / config.model.value_scale as f32
}

impl Learner {
    pub fn new(plan: Arc<Plan>, shape: Shape) -> Result<Self> {
        let Plan { config, model, .. } = &*plan;
        let device = config.parsed_devices()?[0];
        plan.prepare(&[device])?;
        Ok(Self {
            step: 0,
            counts: stored::Counts::default(),
            updater: Updater::new(
                config,
                model,
                Placement { is_sharded: true, ..plan.placement(device) },
            )?,
            replay: Replay::new(shape),
            normalizer: Normalizer::of(config, &model.spec),
            normalizer_is_new: true,
            returns: DiscountedReturns::default(),
            random: stream(config.seed, 0, Purpose::Replay),
            unread: vec![],
            td_errors: vec![],
            metrics: Metrics::default(),
            plan,
        })
    }

    pub fn policy(&mut self) -> Result<Policy> {
        let (weights, normalizer) = (self.updater.executor.weights(0)?, self.normalizer.clone());
        Ok(Policy { model: self.plan.model.clone(), weights, normalizer })
    }

    pub fn shared(&mut self) -> Result<Arc<Shared>, Failure> {
        self.read_results()?;
        let (Policy { weights, normalizer, .. }, updater) = (self.policy()?, &mut self.updater);
        let others = || {
            updater.networks.learnt()[1..]
                .iter()
                .map(|&index| updater.executor.weights(index).map(Weights))
                .collect::<Result<_>>()
        };
        let other_networks = self.plan.config.replay.prioritized.then(others).transpose()?;
        let (step, returns, leeway) =
            (self.step, self.returns.clone(), LEEWAY * self.counts.usual_error);
        Ok(Arc::new(Shared { step, weights, normalizer, returns, leeway, other_networks }))
    }

    pub fn append(&mut self, worker: usize, report: &Report) {
        let mut errors = report.td_errors.iter().copied();
        for (env, rows) in report.rows.iter().enumerate() {
            self.replay.append(worker * report.rows.len() + env, rows, &mut errors);
        }
    }

    /// Takes in a worker's steps. Those past the warm-up earn updates.
    pub fn take(&mut self, worker: usize, report: &Report) -> Result<(), Failure> {
        // New steps could take the places of those that wait for their priorities.
        self.read_results()?;
        self.append(worker, report);
        if let Some((normalizer, new)) = self.normalizer.as_mut().zip(report.observations.as_ref())
        {
            normalizer.moments.merge(new);
            self.normalizer_is_new = true;
        }
        report.returns.iter().for_each(|new| self.returns.merge(new));
        let config = &self.plan.config;
        self.step += report.steps;
        let warm = (self.step - self.counts.filled_from).saturating_sub(config.replay.warmup);
        self.counts.owed += warm.min(report.samples) as f64 * learning(config).updates_per_step;
        Ok(())
    }

    pub fn owes_an_update(&self) -> bool {
        self.counts.owed >= 1.0
    }

    /// The learning rate, which follows the step that the latest round began at.
    pub fn lr(&self) -> f64 {
        let (config, learning) = (&self.plan.config, learning(&self.plan.config));
        config.scheduled(
            learning.lr,
            learning.schedule,
            self.step.saturating_sub(self.plan.round() as u64),
        )
    }

    /// Samples a batch, and learns from it.
    pub fn update(&mut self) -> Result<(), Failure> {
        self.plan.halt.check()?;
        let adam = Adam { lr: self.lr() as f32, epsilon: ADAM_EPSILON, max_grad_norm: None };
        let Self { plan, counts, updater, replay, random, unread, .. } = self;
        let (config, samples) = (&plan.config, learning(&plan.config).batch);
        if std::mem::take(&mut self.normalizer_is_new) {
            updater.set_normalizer(self.normalizer.as_ref(), &plan.model)?;
        }
        replay.sample(samples, config.replay.beta as f32, random, &mut updater.batch);
        updater.load(
            replay,
            LEEWAY * counts.usual_error,
            reward_factor(config, &self.returns),
            random,
        )?;
        (counts.updates, counts.owed) = (counts.updates + 1, counts.owed - 1.0);
        updater.update(counts.updates, &adam)?;
        unread
            .extend(updater.batch.steps.iter().copied().zip(updater.batch.weights.iter().copied()));
        if plan.backend == Backend::Native || unread.len() >= MOST_UNREAD * samples {
            self.read_results()?;
        }
        Ok(())
    }

    /// Adds the last updates to the metrics, and gives their steps new priorities.
    pub fn read_results(&mut self) -> Result<(), Failure> {
        if self.unread.is_empty() {
            return Ok(());
        }
        let mut flaw = None;
        let td_errors = self.updater.take_results(|name, sum, count| {
            flaw = flaw.or((!sum.is_finite()).then_some((name, sum)));
            self.metrics.add(name, Metric::Mean { sum, count });
        })?;
        td_errors.clone_into(&mut self.td_errors);
        if let Some((name, value)) = flaw {
            self.go_back_to_first_overflow()?;
            return Err(self.diverged(&format!("{name} is {value}")));
        }
        let (rows, usual) = (self.updater.batch.len(), &mut self.counts.usual_error);
        for (samples, errors) in self.unread.chunks(rows).zip(self.td_errors.chunks(rows)) {
            let (mut sum, mut weights) = (0.0, 0.0);
            for (&(step, weight), &error) in samples.iter().zip(errors) {
                (sum, weights) = (sum + weight * error, weights + weight);
                self.replay.set_error(step, error);
            }
            *usual += (sum / weights - *usual) / REMEMBERED_UPDATES;
        }
        self.unread.clear();
        Ok(())
    }

    /// Results that are read late may cover updates after the one that failed. The buffer has not
    /// changed since, so that one's batch can be made again.
    fn go_back_to_first_overflow(&mut self) -> Result<()> {
        let (rows, factor) =
            (self.updater.batch.len(), reward_factor(&self.plan.config, &self.returns));
        let first = self.td_errors.iter().position(|error| !(error * error).is_finite());
        let end = first.map_or(self.unread.len(), |sample| (sample / rows + 1) * rows);
        self.counts.updates -= ((self.unread.len() - end) / rows) as u64;
        self.td_errors.truncate(end);
        let batch = &mut self.updater.batch;
        (batch.steps, batch.weights) = self.unread[end - rows..end].iter().copied().unzip();
        self.updater.load(&self.replay, 0.0, factor, &mut self.random)
    }

    /// With the last batch that it learnt from.
    fn diverged(&self, what: &str) -> Failure {
        let (batch, mut file) = (self.updater.batch.with_last_ends(), PostMortem::default());
        let rows = batch.len();
        file.observations("observations", rows, &batch.observations);
        file.observations("next_observations", rows, &batch.next_observations);
        for (name, values) in [
            ("actions", &batch.actions[..]),
            ("rewards", &batch.rewards),
            ("discounts", &batch.discounts),
            ("weights", &batch.weights),
            ("errors", &self.td_errors[self.td_errors.len().saturating_sub(rows)..]),
        ] {
            file.floats(name, rows, values);
        }
        let place = format!("the learner, step {}, update {}", self.step, self.counts.updates);
        let error = Error::failed(what).at(place).hint(if_diverged(&self.plan.config));
        Failure { error, batch: file.finish().ok() }
    }

    /// Everything but the policy, unless something is no longer finite.
    pub fn save(&mut self) -> Result<(stored::Learner, Arc<[Segment]>), Failure> {
        let networks = self.updater.save()?;
        if !networks.values().all(stored::Network::is_finite)
            || !all_finite(&self.updater.executor.weights(0)?)
        {
            return Err(self.diverged("a weight or a gradient is NaN or infinite"));
        }
        let (replay, segments) = self.replay.save();
        let (networks, counts, random) =
            (stored::Networks::Named(networks), self.counts, (&self.random).into());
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
        self.updater.restore(&policy.weights, saved.networks.named(), false)?;
        (self.step, self.counts) = (step, saved.counts);
        (self.normalizer, self.normalizer_is_new) = (policy.normalizer.clone(), true);
        // What a broken round has left is dropped.
        self.updater.take_results(|_, _, _| ())?;
        (self.unread, self.metrics) = Default::default();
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
