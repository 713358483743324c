//! Soft actor-critic, with a learnt temperature (Haarnoja et al., 2018).

use std::f32::consts::LN_2;
use std::sync::Arc;

use super::critics::{self, CRITICS, CRITICS_TARGET, Q};
use super::method::{Losses, Method, POLICY, Step};
use super::transitions::Transitions;
use super::{definition, policy};
use crate::algorithm::Definition;
use crate::config::{Config, PolicyQ};
use crate::env::Spec;
use crate::nn::graph::distributions::{Sample, squashed_gaussian};
use crate::nn::graph::{Network, Value};
use crate::policy::{Deviation, Model, Traced, new_graph};

pub(in crate::algorithm) const DEFINITION: Definition =
    definition!("sac.", [], critics::TRUNKS, ["policy_loss", "entropy", "temperature"], METHOD);

const METHOD: Method = Method {
    continuous: true,
    needs_stops: true,
    model,
    networks: |config, model, networks| {
        let networks =
            networks.with(CRITICS, critics::network(config, model)).with_target(config.sac.tau, 1);
        networks.with("temperature", temperature(config, &model.spec, config.sac.alpha))
    },
    losses,
    exploration: |_, _, _| None,
};

/// The logarithm of the largest standard deviation, before the tanh. It starts at half of that.
const LOG_MAX_STD: f32 = LN_2;

fn losses<'g>(Config { sac, .. }: &Config, batch: &Transitions<'g>) -> Losses<'g> {
    let (actor, next) = (SoftActor::new(batch), batch.next);
    let next_q =
        Q::lesser_mean(Q::of_twins(batch, CRITICS_TARGET, next.observation, actor.next.action));
    let td_target = actor.reward + next.discount * (next_q - actor.alpha * actor.next.log_prob);

    let twins = Q::of_twins(batch, CRITICS, batch.observation, actor.now.action);
    let q = match sac.policy_q {
        PolicyQ::First => twins[0].mean,
        PolicyQ::Min => Q::lesser_mean(twins),
    };
    critics::losses(batch, td_target, actor.step(q, sac.target_entropy, sac.policy_delay))
}

pub(super) fn model(config: &Config, spec: &Spec, traced: &Arc<Traced>) -> Model {
    let deviation = Deviation::Squashed { log_max: LOG_MAX_STD.into() };
    policy::model(
        config,
        spec,
        traced,
        &[("head", spec.action.distribution().outputs())],
        deviation,
    )
}

pub(super) fn temperature(config: &Config, spec: &Spec, initial: f64) -> Network {
    let graph = new_graph(config, spec);
    Network::new(&graph, &[("log", graph.parameter("temperature.log", 1, initial.ln() as f32))])
}

/// The policy and its temperature, whatever the critics are.
pub(super) struct SoftActor<'g> {
    log_alpha: Value<'g>,
    pub alpha: Value<'g>,
    /// Actions that the policy samples at the observation, and at the next.
    pub now: Sample<'g>,
    pub next: Sample<'g>,
    /// In a return, each step after the first also earns `-α ln π(a)`, for an action that is sampled there now.
    pub reward: Value<'g>,
}

impl<'g> SoftActor<'g> {
    pub fn new(batch: &Transitions<'g>) -> Self {
        let (size, noise) = (batch.action.width(), batch.noise(2 + batch.stops.len()));
        let sample = |observation, noise| {
            let head = batch.call(POLICY, &[observation]).output("head");
            squashed_gaussian(
                head.slice(0..size),
                head.slice(size..2 * size).log_sigmoid() + LOG_MAX_STD,
                noise,
            )
        };
        let log_alpha = batch.call("temperature", &[]).output("log");
        let (alpha, mut reward) = (log_alpha.exp().detach(), batch.next.reward);
        for (stop, &noise) in batch.stops.iter().zip(&noise[2..]) {
            reward = reward
                - stop.goes_on * stop.discount * alpha * sample(stop.observation, noise).log_prob;
        }
        let (next, now) =
            (sample(batch.next.observation, noise[1]), sample(batch.observation, noise[0]));
        Self { log_alpha, alpha, now, next, reward }
    }

    /// Given the `value` of its action now. The temperature falls while the entropy is above its
    /// target, which is for each number of an action.
    pub fn step(&self, value: Value<'g>, target_entropy: f64, every: usize) -> Step<'g> {
        let (actor_loss, entropy) = (self.alpha * self.now.log_prob - value, -self.now.log_prob);
        let temperature_loss = self.log_alpha
            * (entropy - target_entropy as f32 * self.now.action.width() as f32).detach();
        let metrics =
            vec![("policy_loss", actor_loss), ("entropy", entropy), ("temperature", self.alpha)];
        Step {
            loss: actor_loss + temperature_loss,
            networks: &[POLICY, "temperature"],
            every,
            metrics,
        }
    }
}
