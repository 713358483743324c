//! PPO's entries in a checkpoint's `training` tensor. The names of these fields are the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::advantage::Spread;
use crate::run::checkpoint::stored::{Collector, Moments, Network, Stream};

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
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Worker {
    pub backend: Network,
    pub shuffle: Stream,
    #[serde(flatten)]
    pub collector: Collector,
}
