//! PPO's entries in a checkpoint's `training` tensor. The names of these fields are the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::advantage::Spread;
use crate::math::packed;
use crate::run::checkpoint::stored::{Collector, Moments, Optimiser, Stream};

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    /// Of the discounted return.
    pub returns: Moments,
    #[serde(default)]
    pub largest_return: f64,
    #[serde(default)]
    pub advantages: Spread,
    pub kl_coef: f32,
    /// Empty until the first round has ended.
    pub workers: Arc<[Worker]>,
    /// In a run that starts from data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guide: Option<Guide>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Guide {
    /// That of its steps of cloning.
    pub optimiser: Optimiser,
    pub freedom: f64,
    pub lead: f64,
    pub cloned: Moments,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Worker {
    pub backend: Backend,
    pub shuffle: Stream,
    #[serde(flatten)]
    pub collector: Collector,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Backend {
    #[serde(flatten)]
    pub optimiser: Optimiser,
    /// For each trunk, the LSTM's hidden and then its cell state, `[envs, units]` each.
    #[serde(with = "packed")]
    pub recurrent: Vec<f32>,
}
