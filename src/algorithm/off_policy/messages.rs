//! What the learner asks of a worker, and what comes back. Threads and Ray carry the same messages.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::scales::Statistics;
use super::stored::Weights;
use crate::env::vec_env::NewActions;
use crate::math::moments::Moments;
use crate::math::packed;
use crate::policy::Normalizer;
use crate::rope::Rope;
use crate::run::checkpoint::stored::Collector;
use crate::workers::episodes::Finished;
use crate::workers::rewards::DiscountedReturns;

#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Go back to this step, state and episodes' actions, or with `None` start afresh. The report has
    /// what each environment now shows, and a state only if they have begun new episodes.
    Restore(u64, Option<Arc<Collector>>, Vec<Rope>),
    /// Take `workers.rollout` steps in each environment.
    Collect { shared: Arc<Shared>, with_state: bool },
}

/// What a worker acts with.
#[derive(Serialize, Deserialize)]
pub(super) struct Shared {
    pub step: u64,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
    pub normalizer: Option<Normalizer>,
    pub statistics: Statistics,
    /// Where steps need a first priority: every network that is learnt, but the policy's.
    pub other_networks: Option<Vec<Weights>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Report(Box<Report>),
    /// Its environments' process has died, as this says. `Restore` starts another.
    Lost(String),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// How many it has taken, and how many have ended. Only an agent's may be held.
    pub steps: u64,
    pub samples: u64,
    /// For each agent of each environment, its rows for the buffer.
    pub rows: Vec<ByteBuf>,
    /// With priorities, the TD error of each step in them, in their order.
    #[serde(with = "packed")]
    pub td_errors: Vec<f32>,
    pub state: Option<(Collector, Vec<NewActions>)>,
    /// Of its raw observations and its discounted returns, where those are normalised.
    pub observations: Option<Moments>,
    pub returns: Option<DiscountedReturns>,
    pub episodes: Finished,
    /// How long it took.
    pub seconds: f64,
    /// If the environments could not be restored.
    pub warning: Option<String>,
}
