//! Implicit Q-learning (Kostrikov et al., 2022). It never asks what an action is worth that the data does not have.

use std::sync::Arc;

use super::critics::{self, CRITICS, CRITICS_TARGET, Q, regression};
use super::method::{Losses, Method, POLICY};
use super::policy::trunk;
use super::scales::{Scales, Statistics};
use super::transitions::Transitions;
use super::updater::{ADAM_EPSILON, Updater};
use crate::Result;
use crate::algorithm::imitation::{Imitation, discounted_returns};
use crate::algorithm::{Definition, offline};
use crate::config::{Config, Schedule};
use crate::data::Data;
use crate::math::random::Stream;
use crate::nn::graph::{Network, Value};
use crate::nn::{Adam, Placement};
use crate::policy::{Model, Policy, new_graph};
use crate::workers::Plan;

const VALUE: &str = "value";
/// No action is cloned with more than this weight.
const MOST_WEIGHT: f32 = 100.0;

pub(in crate::algorithm) const DEFINITION: Definition = Definition {
    metrics: &["loss", "q_loss", "q_mean", "value_loss", "lr", "learn_seconds"],
    changeable: &["iql."],
    shaping: &[],
    trunks: |_| &[POLICY, critics::TRUNKS[1], critics::TRUNKS[2], VALUE],
    start: offline::start::<Iql>,
    serve: None,
    off_policy: Some(METHOD),
};

const METHOD: Method = Method {
    continuous: true,
    needs_stops: false,
    model: Model::actor,
    networks: |config, model, networks| {
        let networks =
            networks.with(CRITICS, critics::network(config, model)).with_target(config.iql.tau, 1);
        networks.with(VALUE, value_network(config, model))
    },
    losses,
    exploration: |_, _, _| None,
};

fn losses<'g>(Config { iql, .. }: &Config, batch: &Transitions<'g>) -> Losses<'g> {
    let (value, next) = (|observation| batch.call(VALUE, &[observation]).output(VALUE), batch.next);
    let q = Q::lesser_mean(Q::of_twins(batch, CRITICS_TARGET, batch.observation, batch.action));
    let advantage = q.detach() - value(batch.observation);
    let expectile = iql.expectile as f32;
    let value_loss = advantage.greater(0.0).select(expectile, 1.0 - expectile) * advantage.square();

    let td_target = next.reward + next.discount * value(next.observation);
    let twins = Q::of_twins(batch, CRITICS, batch.observation, batch.action).map(|q| q.mean);
    let mut losses = regression(batch, &[CRITICS, VALUE, POLICY], Value::concat(&twins), td_target);

    let weight = (iql.beta as f32 * advantage.detach()).min(MOST_WEIGHT.ln()).exp();
    let policy = batch.call(POLICY, &[batch.observation]);
    let imitation = Imitation::new(batch.model, &policy, batch.action, batch.allowed);
    let policy_loss = weight * imitation.loss;

    // No two of the three share a weight, so one pass serves them all.
    let step = &mut losses.steps[0];
    step.loss = step.loss + value_loss + policy_loss + weight * imitation.of_deviation(0.0);
    step.metrics.extend([("value_loss", value_loss), ("loss", policy_loss)]);
    losses
}

fn value_network(config: &Config, Model { spec, traced, .. }: &Model) -> Network {
    let (graph, model) = (new_graph(config, spec), config.model.of_critic());
    let features = trunk(&graph, VALUE, &model, traced.of_trunk(config, spec, true), None);
    Network::new(&graph, &[(VALUE, features.linear("value.head", 1, 0.1))])
}

struct Iql {
    updater: Updater,
    data: Arc<Data>,
    scales: Scales,
    samples: usize,
}

impl offline::Learner for Iql {
    fn new(plan @ Plan { config, model, .. }: &Plan) -> Result<Self> {
        let (data, device) = (plan.data.clone().expect("it has data"), config.parsed_devices()?[0]);
        plan.prepare(&[device])?;
        let updater =
            Updater::new(config, model, Placement { is_sharded: true, ..plan.placement(device) })?;
        let statistics = Statistics {
            returns: discounted_returns(config, &data.steps),
            ..Statistics::default()
        };
        Ok(Self { updater, data, scales: statistics.scales(config), samples: config.iql.batch })
    }

    fn batch(config: &Config) -> usize {
        config.iql.batch
    }

    fn rate(Config { iql, .. }: &Config) -> (f64, Schedule) {
        (iql.lr, iql.schedule)
    }

    fn update(&mut self, number: u64, lr: f64, random: &mut Stream) -> Result<()> {
        let Self { updater, data, .. } = self;
        updater.batch.steps.clear();
        updater.batch.steps.resize_with(self.samples, || data.steps.replay.any_step(random));
        updater.load_data(&data.steps, self.scales, random)?;
        updater.update(number, &Adam { lr: lr as f32, epsilon: ADAM_EPSILON, max_grad_norm: None })
    }

    fn take_metrics(&mut self) -> Result<Vec<(&'static str, f64, usize)>> {
        let mut sums = vec![];
        self.updater.take_results(|name, sum, count| sums.push((name, sum, count)))?;
        Ok(sums)
    }

    fn policy_weights(&mut self) -> Result<Vec<f32>> {
        self.updater.executor.weights(0)
    }

    fn save(&mut self) -> Result<offline::Networks> {
        self.updater.save()
    }

    fn restore(
        &mut self,
        policy: &Policy,
        saved: offline::Networks,
        weights_only: bool,
    ) -> Result<()> {
        self.updater.set_normalizer(policy.normalizer.as_ref(), &policy.model)?;
        self.updater.restore(&policy.weights, saved, weights_only)
    }
}
