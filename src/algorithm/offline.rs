//! Learning from data alone. A step is one update, and there are no workers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::metrics::{Metric, Span};
use super::off_policy::{StoredNetwork, check_without_buffer};
use super::{Algorithm, Metrics, Started, imitation};
use crate::config::{Config, Schedule};
use crate::data::Steps;
use crate::math::random::{Purpose, Stream, stream};
use crate::policy::{Model, Normalizer, Policy, all_finite};
use crate::run::checkpoint::{Snapshot, stored};
use crate::workers::{self, Order, Plan, Setback};
use crate::{Error, Result};

/// The updates in a round: of an MLP, and of a CNN.
const ROUNDS: [u64; 2] = [100, 10];

pub(super) type Networks = BTreeMap<String, StoredNetwork>;

/// What sets one such algorithm apart.
pub(super) trait Learner: Send + Sized + 'static {
    /// With the initial weights of all but the policy.
    fn new(plan: &Plan) -> Result<Self>;
    fn batch(config: &Config) -> usize;
    fn rate(config: &Config) -> (f64, Schedule);
    /// `number` counts from 1.
    fn update(&mut self, number: u64, lr: f64, random: &mut Stream) -> Result<()>;
    /// Each metric's name, sum and count since the last call.
    fn take_metrics(&mut self) -> Result<Vec<(&'static str, f64, usize)>>;
    fn policy_weights(&mut self) -> Result<Vec<f32>>;
    /// All but those.
    fn save(&mut self) -> Result<Networks>;
    /// With `weights_only`, the optimisers stay as they are.
    fn restore(&mut self, policy: &Policy, saved: Networks, weights_only: bool) -> Result<()>;
}

/// The entries in a checkpoint's `training` tensor. The names of these fields are the format.
#[derive(Serialize, Deserialize)]
struct State {
    networks: Networks,
    random: stored::Stream,
    workers: Vec<stored::Collector>,
}

struct Offline<L> {
    plan: Arc<Plan>,
    learner: L,
    normalizer: Option<Normalizer>,
    random: Stream,
    step: u64,
}

pub(super) fn start<L: Learner>(order: Order) -> Result<Started> {
    let (plan, pool) = workers::plan_alone(order, Model::actor)?;
    check_without_buffer(&plan, L::batch(&plan.config))?;
    let (learner, plan) = (L::new(&plan)?, Arc::new(plan));
    let random = stream(plan.config.seed, 0, Purpose::Data);
    let algorithm = Offline { plan: plan.clone(), learner, normalizer: None, random, step: 0 };
    Ok(Started { algorithm: Box::new(algorithm), plan, pool, warnings: vec![] })
}

impl<L: Learner> Algorithm for Offline<L> {
    fn advance(&mut self, metrics: &mut Metrics) -> Result<u64, Setback> {
        let (Plan { config, model, halt, meter, .. }, began) = (&*self.plan, Instant::now());
        let round = ROUNDS[usize::from(model.spec.observation.has_pixels())];
        let periods =
            [Some(round), config.eval.every, config.checkpoint.every].into_iter().flatten();
        let end = periods
            .map(|period| (self.step + 1).next_multiple_of(period))
            .fold(config.total_steps(), u64::min);
        let (lr, schedule) = L::rate(config);
        for step in self.step..end {
            halt.check()?;
            self.learner.update(
                step + 1,
                config.scheduled(lr, schedule, step),
                &mut self.random,
            )?;
            meter.add(0, 1);
        }
        let sums = self.learner.take_metrics()?;
        let flaw = sums
            .iter()
            .find(|(_, sum, _)| !sum.is_finite())
            .map(|(name, sum, _)| format!("{name} is {sum}"));
        let is_finite = all_finite(&self.learner.policy_weights()?);
        if let Some(flaw) = flaw.or((!is_finite).then(|| "a weight is NaN or infinite".into())) {
            let hint =
                format!("try a lower `{}.lr`, or the `normalize` keys", config.algorithm.name());
            return Err(Error::failed(format!("by update {end}, {flaw}")).hint(hint).into());
        }
        sums.into_iter()
            .for_each(|(name, sum, count)| metrics.add(name, Metric::Mean { sum, count }));
        metrics.add("lr", Metric::Latest(config.scheduled(lr, schedule, end - 1)));
        metrics.spans.push(Span {
            worker: None,
            name: "learn",
            start: 0.0,
            seconds: began.elapsed().as_secs_f64(),
        });
        Ok(end - std::mem::replace(&mut self.step, end))
    }

    fn policy(&mut self) -> Result<Policy> {
        let (weights, normalizer) = (self.learner.policy_weights()?, self.normalizer.clone());
        Ok(Policy { model: self.plan.model.clone(), weights, normalizer })
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let state = Arc::new(State {
            networks: self.learner.save()?,
            random: (&self.random).into(),
            workers: vec![],
        });
        Ok(Snapshot { step: self.step, state, actions: vec![], segments: [].into(), lasting: 0..0 })
    }

    fn restore(&mut self, policy: &Policy, from: &Snapshot) -> Result<Option<String>, Setback> {
        let State { networks, random, .. } = from.decode()?;
        (self.step, self.random, self.normalizer) =
            (from.step, (&random).into(), policy.normalizer.clone());
        self.learner.restore(policy, networks, false)?;
        Ok(None)
    }

    fn inherit(&mut self, policy: &Policy, parent: &Snapshot) -> Result<()> {
        self.learner.restore(policy, parent.decode::<State>()?.networks, true)
    }

    fn take_in(&mut self, data: &Steps, parent: Option<Policy>) -> Result<Policy> {
        let Plan { config, model, .. } = &*self.plan;
        Ok(parent
            .unwrap_or_else(|| imitation::untrained(Policy::initial(model.clone(), config), data)))
    }
}
