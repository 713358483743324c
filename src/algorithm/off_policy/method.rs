//! What sets one of the algorithms apart: its networks, and its losses on a minibatch.

use std::sync::Arc;

use super::projection::Projection;
use super::transitions::Transitions;
use crate::config::{Config, Learning};
use crate::env::Spec;
use crate::nn::SoftUpdate;
use crate::nn::graph::{Network, Value};
use crate::policy::{Model, Traced};

/// The name of the first network.
pub(super) const POLICY: &str = "policy";

pub(crate) struct Method {
    pub(super) continuous: bool,
    /// Whether its losses look at the observations in the middle of a return of several steps.
    pub(super) needs_stops: bool,
    pub(super) model: fn(&Config, &Spec, &Arc<Traced>) -> Model,
    /// Adds any others to the policy's.
    pub(super) networks: fn(&Config, &Model, Networks) -> Networks,
    pub(super) losses: for<'g> fn(&Config, &Transitions<'g>) -> Losses<'g>,
    /// How much an environment explores at a step, if that is set rather than learnt. The last
    /// argument goes from 0 in the first of all environments to 1 in the last.
    pub(super) exploration: fn(&Config, u64, f64) -> Option<f64>,
}

pub(super) fn method(config: &Config) -> &'static Method {
    crate::algorithm::of(config).off_policy.as_ref().expect("it is off-policy")
}

/// How many ways to end its return each sample has.
pub(super) fn ends(config: &Config) -> usize {
    if method(config).needs_stops { config.replay.n_step } else { 1 }
}

pub(super) fn learning(config: &Config) -> Learning {
    config.learning().expect("it is off-policy")
}

/// The exploration rate of each environment from the `first` on. One that is alone is on the middle rung.
pub(super) fn exploration_rates(
    config: &Config,
    step: u64,
    first: usize,
) -> impl Iterator<Item = f64> {
    let last = config.workers.count * config.workers.envs - 1;
    let rung = move |env: usize| if last == 0 { 0.5 } else { env as f64 / last as f64 };
    (first..=last).map_while(move |env| (method(config).exploration)(config, step, rung(env)))
}

/// For a network whose numbers have left the range of f32.
pub(super) fn if_diverged(config: &Config) -> String {
    format!("try a lower `{}.lr`, or the `normalize` keys", config.algorithm.name())
}

pub(super) struct Losses<'g> {
    /// The size of each sample's TD error, which is its priority.
    pub td_error: Value<'g>,
    /// One update goes through these in their order. The first is always due.
    pub steps: Vec<Step<'g>>,
}

/// A step of Adam down the mean of `loss`, in every so many updates.
pub(super) struct Step<'g> {
    pub loss: Value<'g>,
    pub networks: &'static [&'static str],
    pub every: usize,
    /// Their means go to the log.
    pub metrics: Vec<(&'static str, Value<'g>)>,
}

/// An algorithm's networks, under the names that its state is stored by.
pub(super) struct Networks(pub Vec<Named>);

pub(super) struct Named {
    pub name: String,
    pub network: Network,
    pub is_target: bool,
    /// Its target follows it when it takes a step in one of every so many updates.
    pub target: Option<(SoftUpdate, u64)>,
    pub projection: Option<Projection>,
}

impl Named {
    fn new(name: String, network: Network) -> Self {
        Self { name, network, is_target: false, target: None, projection: None }
    }
}

impl Networks {
    pub fn of(config: &Config, model: &Model) -> Self {
        (method(config).networks)(config, model, Self(vec![]).with(POLICY, model.network.clone()))
    }

    pub fn with(mut self, name: &str, network: Network) -> Self {
        self.0.push(Named::new(name.into(), network));
        self
    }

    /// Adds `NAME_target`, for the network that was added last.
    pub fn with_target(mut self, tau: f64, every: usize) -> Self {
        let (target, leader) = (self.0.len(), self.0.last_mut().expect("the policy comes first"));
        leader.target = Some((SoftUpdate { target, tau: tau as f32 }, every as u64));
        let (name, network) = (format!("{}_target", leader.name), leader.network.clone());
        self.0.push(Named { is_target: true, ..Named::new(name, network) });
        self
    }

    /// Those that are no targets. The policy's is the first.
    pub fn learnt(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| !self.0[index].is_target).collect()
    }

    /// The networks of those.
    pub fn trained(&self) -> impl Iterator<Item = &Network> {
        self.0.iter().filter(|named| !named.is_target).map(|named| &named.network)
    }

    pub fn index(&self, name: &str) -> usize {
        self.0.iter().position(|named| named.name == name).expect("the method has that network")
    }
}
