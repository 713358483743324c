//! The off-policy entries in a checkpoint's `training` tensor. The names of these fields are the format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::math::packed;
use crate::replay::Position;
use crate::run::checkpoint::stored::{Collector, Moments, Network, Stream};
use crate::workers::rewards::DiscountedReturns;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub learner: Learner,
    /// Empty until their environments have been reset.
    pub workers: Vec<Arc<Collector>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Learner {
    pub networks: Networks,
    pub replay: Position,
    pub counts: Counts,
    /// Of the discounted return.
    pub returns: Moments,
    #[serde(default)]
    pub largest_return: f64,
    pub random: Stream,
}

impl Learner {
    pub fn returns(&self) -> DiscountedReturns {
        DiscountedReturns { moments: self.returns.clone().into(), largest: self.largest_return }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Counts {
    /// The step at which the buffer was empty.
    pub filled_from: u64,
    pub updates: u64,
    /// Updates that the steps so far have earned, and that are yet to be made.
    pub owed: f64,
    /// The mean size of Q's errors in the last updates.
    #[serde(default)]
    pub usual_error: f32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Networks {
    pub judges: Judges,
    /// Any target policy, and then the target critics.
    pub targets: Vec<Weights>,
    /// The policy's, and then the critics'.
    pub optimisers: Vec<Network>,
}

/// What values actions.
#[derive(Serialize, Deserialize)]
pub(super) struct Judges {
    pub critics: Vec<Weights>,
    pub temperature: Temperature,
}

/// Its logarithm, and Adam's state.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Temperature {
    pub log: f64,
    pub first: f64,
    pub second: f64,
    pub steps: u64,
}

/// Flat, as their architecture lays them out.
#[derive(Serialize, Deserialize)]
pub(super) struct Weights(#[serde(with = "packed")] pub Vec<f32>);

impl From<Vec<f32>> for Weights {
    fn from(weights: Vec<f32>) -> Self {
        Self(weights)
    }
}
