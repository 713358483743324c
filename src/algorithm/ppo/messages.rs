//! What a round asks of a worker, and what comes back. Threads and Ray carry the same messages.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::advantage::Spread;
use super::epochs::Minibatch;
use super::loss::Losses;
use super::stored;
use crate::env::vec_env::NewActions;
use crate::math::moments::Moments;
use crate::math::packed;
use crate::policy::Normalizer;
use crate::rope::Rope;
use crate::workers::episodes::Finished;
use crate::workers::rewards::DiscountedReturns;

/// One fork-join. Each has exactly one kind of [`Reply`].
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// Go back to this step, state and episodes' actions, or with `None` start afresh. Gives `Ready`.
    Restore(u64, Option<Box<stored::Worker>>, Vec<Rope>),
    /// A whole round under `merge: weights`: collect, then learn alone at this rate. Gives `Report`.
    Round(Arc<Shared>, f32),
    /// The start of a round under `merge: gradients`. Gives `Collected`.
    Collect(Arc<Shared>),
    /// Apply this update, then differentiate this minibatch. Gives `Gradient`.
    Differentiate(Option<Arc<Update>>, Minibatch),
    /// Apply this update and end the round. Gives `Report`.
    Finish(Option<Arc<Update>>),
}

/// Takes the expected kind out of each reply.
macro_rules! each {
    ($replies:expr, $pattern:pat => $value:expr) => {
        $replies.into_iter().map(|reply| match reply {
            $pattern => $value,
            _ => unreachable!("each command has one kind of reply"),
        })
    };
}
pub(super) use each;

/// What every worker takes at the start of a round.
#[derive(Serialize, Deserialize)]
pub(super) struct Shared {
    pub step: u64,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
    pub normalizer: Option<Normalizer>,
    pub returns: DiscountedReturns,
    pub spread: Spread,
    pub kl_coef: f32,
}

/// One Adam step that all workers take alike.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Update {
    #[serde(with = "packed")]
    pub gradient: Vec<f32>,
    pub lr: f32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// With a warning if the environments could not be restored.
    Ready(Option<String>),
    /// Of its samples' advantages.
    Collected(Moments),
    Gradient(#[serde(with = "packed")] Vec<f32>, Losses),
    Report(Box<Report>),
}

/// One worker's round.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub state: stored::Worker,
    pub actions: Vec<NewActions>,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
    pub totals: Totals,
}

/// What a worker's round adds to the normalisers and the log.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Totals {
    pub steps: usize,
    pub samples: usize,
    /// Of its raw observations.
    pub observations: Moments,
    pub returns: DiscountedReturns,
    /// Of its advantages and its value targets, for the explained variance.
    pub advantages: Moments,
    pub targets: Moments,
    pub episodes: Finished,
    pub losses: Losses,
    /// When it got a thread, had collected and had learnt, in seconds from the round's start.
    pub times: [f64; 3],
}
