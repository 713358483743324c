//! What a round asks of a worker, and what comes back. Threads and Ray carry the same messages.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::episodes::Finished;
use super::state::{Shared, WorkerState};
use crate::Error;
use crate::env::Spec;
use crate::env::batch::NewActions;
use crate::math::moments::Moments;
use crate::math::packed;
use crate::ppo::advantage::Spread;
use crate::ppo::loss::Losses;
use crate::rope::Rope;

/// One fork-join. Each has exactly one kind of [`Reply`].
#[derive(Serialize, Deserialize)]
pub(super) enum Command<'a> {
    /// Go back to this state and its episodes' actions, or with `None` start afresh. Gives `Ready`.
    Restore(Option<Box<Cow<'a, WorkerState>>>, Cow<'a, [Rope]>),
    /// A whole round under `merge: weights`: collect, then learn alone. Gives `Report`.
    Round { shared: Cow<'a, Shared>, lr: f32 },
    /// The start of a round under `merge: gradients`. Gives `Spreads`, as `Shuffle` does.
    Collect(Cow<'a, Shared>),
    /// Begin the next epoch.
    Shuffle,
    /// Apply `update`, then differentiate this minibatch. Gives `Gradient`.
    Differentiate { update: Option<Cow<'a, Update>>, minibatch: usize, advantages: Spread },
    /// Apply `update` and end the round. Gives `Report`.
    Finish { update: Option<Cow<'a, Update>> },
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
    /// With why the environments could not be restored, if they could not.
    Ready(Option<String>),
    /// Of the advantages in each of this epoch's minibatches.
    Spreads(Vec<Spread>),
    Gradient(#[serde(with = "packed")] Vec<f32>, Losses),
    Report(Box<Report>),
}

/// One worker's round.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub state: WorkerState,
    pub actions: Vec<NewActions>,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
    pub samples: usize,
    /// Of this round's raw observations and discounted returns alone.
    pub observations: Moments,
    pub returns: Moments,
    pub figures: Figures,
}

/// What the log wants to know.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Figures {
    pub episodes: Finished,
    pub losses: Losses,
    /// Of the advantages and of the value targets, for the explained variance.
    pub advantages: Moments,
    pub targets: Moments,
    /// How long it waited for a free thread before it began.
    pub waited_seconds: f64,
    pub collect_seconds: f64,
    pub learn_seconds: f64,
}

impl Default for Figures {
    fn default() -> Self {
        Self {
            episodes: Finished::default(),
            losses: Losses::default(),
            advantages: Moments::new(1),
            targets: Moments::new(1),
            waited_seconds: 0.0,
            collect_seconds: 0.0,
            learn_seconds: 0.0,
        }
    }
}

impl Figures {
    pub fn merge(&mut self, other: &Self) {
        self.episodes.merge(&other.episodes);
        self.losses += other.losses;
        self.advantages.merge(&other.advantages);
        self.targets.merge(&other.targets);
        self.collect_seconds += other.collect_seconds;
        self.learn_seconds += other.learn_seconds;
    }
}

/// What a worker says once its environments are open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Introduction {
    pub spec: Spec,
    pub code: Option<serde_json::Value>,
    pub description: Option<String>,
}

/// Why a worker could not go on.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Failure {
    pub error: Error,
    /// The samples that it had, as a safetensors file.
    #[serde(with = "serde_bytes")]
    pub batch: Option<Vec<u8>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, batch: None }
    }
}
