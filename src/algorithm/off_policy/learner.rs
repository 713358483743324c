//! The one learner: it owns the buffer and the networks, and makes the updates that steps earn.

use std::sync::Arc;

use super::messages::{Report, Shared};
use super::method::{if_diverged, learning};
use super::scales::{Scales, Statistics};
use super::stored::{self, Weights};
use super::updater::{ADAM_EPSILON, Updater};
use crate::algorithm::imitation;
use crate::algorithm::metrics::{Metric, Metrics};
use crate::algorithm::post_mortem::PostMortem;
use crate::config::Config;
use crate::data::Steps;
use crate::env::goals::GoalPart;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Adam, Backend, Placement};
use crate::policy::{Normalizer, Policy, all_finite};
use crate::replay::{Minibatch, Relabelled, Replay, Segment, Shape};
use crate::terminal::grouped;
use crate::workers::{Failure, Plan};
use crate::{Error, Result};

/// The weight of imitation beside Q, which is in units of the normalised return, at a run's start.
const IMITATION: f64 = 10.0;
/// The share of a run from data in which its policy's learning rate rises from zero.
const RISE: f64 = 0.1;
/// The usual error follows about this many updates.
const REMEMBERED_UPDATES: f32 = 100.0;
/// Reading from a device waits for it, so torch's results are read after up to so many updates.
const MOST_UNREAD: usize = 64;

/// The policy's share of the learning rate. Adam's first steps move every weight by the whole rate,
/// and a few of those would undo a clone.
fn pace(config: &Config, step: u64) -> f32 {
    if !config.starts_from_data() {
        return 1.0;
    }
    let share = step.saturating_sub(config.replay.warmup) as f64 / config.total_steps() as f64;
    ((share - config.data.warmup) / RISE).clamp(0.0, 1.0) as f32
}

/// A sample whose TD error has not been read.
#[derive(Clone, Copy)]
struct Unread {
    /// Its place in the buffer, or in the data.
    step: u64,
    is_of_data: bool,
    weight: f32,
    relabelled: Option<Relabelled>,
}

pub(super) struct Learner {
    plan: Arc<Plan>,
    pub step: u64,
    pub counts: stored::Counts,
    pub updater: Updater,
    pub replay: Replay,
    normalizer: Option<Normalizer>,
    /// Whether the updater has yet to be given it.
    normalizer_is_new: bool,
    /// Empty without hindsight.
    goal_numbers: Vec<GoalPart>,
    statistics: Statistics,
    random: Stream,
    unread: Vec<Unread>,
    /// Those that were read last.
    td_errors: Vec<f32>,
    /// Of the updates whose results have been read.
    pub metrics: Metrics,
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
            normalizer: model.traced.normalizer(config, &model.spec),
            normalizer_is_new: true,
            goal_numbers: if plan.env_info.relabels { model.spec.goal_numbers() } else { vec![] },
            statistics: Statistics::default(),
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
        let (step, statistics) = (self.step, self.statistics.clone());
        Ok(Arc::new(Shared { step, weights, normalizer, statistics, other_networks }))
    }

    pub fn append(&mut self, worker: usize, report: &Report) {
        let mut errors = report.td_errors.iter().copied();
        for (env, rows) in report.rows.iter().enumerate() {
            self.replay.append(worker * report.rows.len() + env, rows, &mut errors);
        }
        self.note_values();
    }

    fn note_values(&mut self) {
        self.statistics.values = self.replay.values();
        self.statistics.hindsight_values = self.replay.hindsight_values();
        self.statistics.goal_value = self.replay.goal_value();
    }

    /// Those that `saved`'s networks were trained in.
    pub fn inherit_scales(&mut self, saved: &stored::Learner) {
        self.statistics.returns = saved.returns();
        self.replay.inherit(&saved.replay);
        self.note_values();
    }

    pub fn take_in_scales(&mut self, data: &Steps) {
        self.statistics.returns.merge(&imitation::discounted_returns(&self.plan.config, data));
        self.replay.cover(data.replay.values());
        self.note_values();
    }

    /// Takes in a worker's steps. Those past the warm-up earn updates.
    pub fn take(&mut self, worker: usize, report: &Report) -> Result<(), Failure> {
        // New steps could take the places of those that wait for their priorities.
        self.read_results()?;
        self.append(worker, report);
        if let Some((normalizer, new)) = self.normalizer.as_mut().zip(report.observations.as_ref())
        {
            normalizer.moments.merge(new);
            // Either may stand for the other, and a real goal may never vary.
            for GoalPart { achieved, desired } in &self.goal_numbers {
                achieved
                    .clone()
                    .zip(desired.clone())
                    .for_each(|(a, b)| normalizer.moments.pool(a, b));
            }
            self.normalizer_is_new = true;
        }
        report.returns.iter().for_each(|new| self.statistics.returns.merge(new));
        let config = &self.plan.config;
        self.step += report.steps;
        let warm = (self.step - self.counts.filled_from).saturating_sub(config.replay.warmup);
        self.counts.owed += warm.min(report.samples) as f64 * learning(config).updates_per_step;
        Ok(())
    }

    pub fn owes_an_update(&self) -> bool {
        self.counts.owed >= 1.0
    }

    /// What the schedule has left of `first`, at the step that the latest round began at.
    fn scheduled(&self, first: f64) -> f64 {
        let step = self.step.saturating_sub(self.plan.round() as u64);
        self.plan.config.scheduled(first, learning(&self.plan.config).schedule, step)
    }

    pub fn lr(&self) -> f64 {
        self.scheduled(learning(&self.plan.config).lr)
    }

    /// Samples a batch, and learns from it.
    pub fn update(&mut self) -> Result<(), Failure> {
        self.plan.halt.check()?;
        let adam = Adam { lr: self.lr() as f32, epsilon: ADAM_EPSILON, max_grad_norm: None };
        let lr_share = self.scheduled(1.0) as f32;
        let Self { plan, updater, replay, random, .. } = self;
        let (config, samples) = (&plan.config, learning(&plan.config).batch);
        if std::mem::take(&mut self.normalizer_is_new) {
            updater.set_normalizer(self.normalizer.as_ref(), &plan.model)?;
        }
        updater.from_data.steps.clear();
        if let Some(data) = &plan.data {
            let count = config.data.share * imitation::hold(config, self.step) * samples as f64;
            updater
                .from_data
                .steps
                .resize_with(count.ceil() as usize, || data.steps.replay.any_step(random));
        }
        let own = samples - updater.from_data.len();
        replay.sample(own, config.replay.beta as f32, random, &mut updater.batch);
        updater.pace = pace(config, self.step);
        let scales = Scales { lr_share, ..self.statistics.scales(config) };
        self.load(scales)?;

        let Self { plan, counts, updater, unread, .. } = self;
        (counts.updates, counts.owed) = (counts.updates + 1, counts.owed - 1.0);
        updater.update(counts.updates, &adam)?;
        let Minibatch { steps, weights, relabelled, .. } = &updater.batch;
        unread.extend((0..samples).map(|at| Unread {
            step: steps[at],
            is_of_data: at >= own,
            weight: weights[at],
            relabelled: relabelled.get(at).copied().flatten(),
        }));
        if plan.backend == Backend::Native || unread.len() >= MOST_UNREAD * samples {
            self.read_results()?;
        }
        Ok(())
    }

    /// The steps that have been chosen.
    fn load(&mut self, scales: Scales) -> Result<()> {
        let weight = (IMITATION * imitation::hold(&self.plan.config, self.step)) as f32;
        let data = self.plan.data.as_ref().map(|data| (&data.steps, weight));
        self.updater.load_both(&self.replay, data, scales, &mut self.random)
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
        let (rows, usual) = (self.updater.batch.len(), &mut self.statistics.usual_error);
        for (samples, errors) in self.unread.chunks(rows).zip(self.td_errors.chunks(rows)) {
            let (mut sum, mut weights) = (0.0, 0.0);
            for (&Unread { step, is_of_data, weight, relabelled }, &error) in
                samples.iter().zip(errors)
            {
                (sum, weights) = (sum + weight * error, weights + weight);
                if relabelled.is_none() && !is_of_data {
                    self.replay.set_error(step, error);
                }
            }
            *usual += (sum / weights - *usual) / REMEMBERED_UPDATES;
        }
        self.unread.clear();
        Ok(())
    }

    /// Results that are read late may cover updates after the one that failed. The buffer has not
    /// changed since, so that one's batch can be made again.
    fn go_back_to_first_overflow(&mut self) -> Result<()> {
        let (rows, scales) = (self.updater.batch.len(), self.statistics.scales(&self.plan.config));
        let first = self.td_errors.iter().position(|error| !(error * error).is_finite());
        let end = first.map_or(self.unread.len(), |sample| (sample / rows + 1) * rows);
        self.counts.updates -= ((self.unread.len() - end) / rows) as u64;
        self.td_errors.truncate(end);
        let (Updater { batch, from_data, .. }, samples) =
            (&mut self.updater, &self.unread[end - rows..end]);
        let (own, others) = samples.split_at(samples.partition_point(|sample| !sample.is_of_data));
        (batch.steps, batch.weights, batch.relabelled) =
            own.iter().map(|sample| (sample.step, sample.weight, sample.relabelled)).collect();
        from_data.steps = others.iter().map(|sample| sample.step).collect();
        self.load(scales)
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
        let (networks, random) = (stored::Networks::Named(networks), (&self.random).into());
        let Statistics { returns, usual_error, .. } = &self.statistics;
        let counts = stored::Counts { usual_error: *usual_error, ..self.counts };
        let (returns, largest_return) = (returns.moments.clone().into(), returns.largest);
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
        let shape = self.replay.shape();
        (self.replay, self.random) = (Replay::new(shape), (&saved.random).into());
        self.inherit_scales(&saved);
        self.statistics.usual_error = saved.counts.usual_error;
        self.updater.restore(&policy.weights, saved.networks.named(), false)?;
        (self.step, self.counts) = (step, saved.counts);
        (self.normalizer, self.normalizer_is_new) = (policy.normalizer.clone(), true);
        // What a broken round has left is dropped.
        self.updater.take_results(|_, _, _| ())?;
        (self.unread, self.metrics) = Default::default();
        let config = &self.plan.config.replay;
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
