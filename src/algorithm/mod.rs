//! How to learn. Training, workers and checkpoints reach an algorithm only through this file.

mod bc;
mod imitation;
pub(crate) mod metrics;
mod off_policy;
mod offline;
mod post_mortem;
mod ppo;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rayon::ThreadPool;

pub(crate) use metrics::Metrics;
pub(crate) use ppo::{LossArgument, loss_arguments};

use crate::Result;
use crate::config::{AlgorithmChoice, Config};
use crate::data::Steps;
use crate::policy::Policy;
use crate::run::checkpoint::Snapshot;
use crate::workers::ray::node::Node;
use crate::workers::{Order, Plan, Setback};

/// One run's learning, with its workers.
pub(crate) trait Algorithm: Send {
    /// Plays one round, and gives the steps that it took. After a setback `metrics` are as they
    /// were, and only `restore` may follow.
    fn advance(&mut self, metrics: &mut Metrics) -> Result<u64, Setback>;

    fn policy(&mut self) -> Result<Policy>;

    /// Everything but the policy, as of now: also before any round.
    fn snapshot(&mut self) -> Result<Snapshot>;

    /// Comes before the first round, and after a lost worker. Gives a warning if the run will differ
    /// from an unbroken one.
    fn restore(&mut self, policy: &Policy, from: &Snapshot) -> Result<Option<String>, Setback>;

    /// At step 0 of fine-tuning: takes over what its parent has learnt besides the policy.
    fn inherit(&mut self, _policy: &Policy, _parent: &Snapshot) -> Result<()> {
        Ok(())
    }

    /// At step 0 of a run that has data. It gives the policy to begin with, which is any parent's.
    fn take_in(&mut self, data: &Steps, parent: Option<Policy>) -> Result<Policy>;
}

/// What there is to know of an algorithm before it runs.
pub(crate) struct Definition {
    /// What it may add to a progress line.
    pub metrics: &'static [&'static str],
    /// The keys, or sections with their dot, that a resume may change beyond the
    /// [adjustable](Config::is_adjustable) ones.
    pub changeable: &'static [&'static str],
    /// Those of its keys that decide its layers, which neither a resume nor fine-tuning may change.
    pub shaping: &'static [&'static str],
    /// The names of its networks' trunks, of which the first is the policy's.
    pub trunks: fn(&Config) -> &'static [&'static str],
    pub start: fn(Order) -> Result<Started>,
    /// Runs one of its workers on a Ray node.
    pub serve: Option<fn(Node) -> Result<()>>,
    /// The networks and losses of one that learns from a replay buffer.
    off_policy: Option<off_policy::Method>,
}

/// An algorithm at step 0, with its workers ready.
pub(crate) struct Started {
    pub algorithm: Box<dyn Algorithm>,
    pub plan: Arc<Plan>,
    /// Where its rounds are to run.
    pub pool: ThreadPool,
    /// Of what is unwise in its config.
    pub warnings: Vec<String>,
}

pub(crate) fn of(config: &Config) -> &'static Definition {
    match config.algorithm {
        AlgorithmChoice::Ppo => &ppo::DEFINITION,
        AlgorithmChoice::Sac => &off_policy::sac::DEFINITION,
        AlgorithmChoice::Td3 => &off_policy::td3::DEFINITION,
        AlgorithmChoice::Dqn => &off_policy::dqn::DEFINITION,
        AlgorithmChoice::Bc => &bc::DEFINITION,
        AlgorithmChoice::Iql => &off_policy::iql::DEFINITION,
    }
}

/// `rlkit ray-worker`.
pub(crate) fn serve_on_ray() -> Result<()> {
    let node = Node::connect()?;
    of(&node.config).serve.expect("only workers are sent to a node")(node)
}
