//! All that a run is between two rounds. Checkpoints store it, and Ray redoes a round from it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::episodes::Unfinished;
use crate::backend::actor::Situation;
use crate::backend::{Architecture, BackendState, Policy, initial_weights};
use crate::config::Config;
use crate::math::moments::Moments;
use crate::math::packed;
use crate::math::random::Stream;
use crate::ppo::normalizer::Normalizer;
use crate::rope::Rope;
use crate::run::checkpoint::{Best, Checkpoint, Label, Owner};
use crate::{Error, Result};

/// What every worker takes at the start of a round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Shared {
    pub step: u64,
    #[serde(with = "packed")]
    pub weights: Vec<f32>,
    pub normalizer: Option<Normalizer>,
    /// Of the discounted return.
    pub returns: Moments,
    pub kl_coef: f32,
}

/// What is one worker's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WorkerState {
    pub backend: BackendState,
    pub noise: Stream,
    pub shuffle: Stream,
    #[serde(with = "serde_bytes")]
    pub environments: Vec<u8>,
    pub situation: Situation,
    pub episodes: Vec<Unfinished>,
}

/// How the run has been doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Time spent training, over all resumes.
    pub seconds: f64,
    /// The returns of the latest episodes, oldest first.
    pub recent: VecDeque<f64>,
    pub best: Option<Best>,
    /// The step of the last evaluation.
    pub evaluated: u64,
}

#[derive(Clone, Debug)]
pub(super) struct State {
    pub shared: Shared,
    /// Empty until the first round has ended.
    pub workers: Vec<WorkerState>,
    /// For each worker and each environment that is replayed: its unfinished episode's actions.
    pub actions: Vec<Vec<Rope>>,
    pub record: Record,
}

/// A checkpoint's `training` tensor: the state without the policy, which has tensors of its own.
#[derive(Serialize, Deserialize)]
struct Training<'a> {
    returns: Moments,
    kl_coef: f32,
    workers: std::borrow::Cow<'a, [WorkerState]>,
    record: Record,
    /// How the `actions` tensor divides among workers and environments.
    #[serde(default)]
    action_bytes: Vec<Vec<usize>>,
}

impl State {
    /// Step 0, with a parent's weights and normaliser if there is one.
    pub fn initial(config: &Config, architecture: &Architecture, parent: Option<Policy>) -> Self {
        let observation = architecture.spec.observation;
        let normalizes = config.normalize.observations && !observation.is_image();
        let (weights, normalizer) = match parent {
            Some(policy) => (policy.weights, policy.normalizer),
            None => (
                initial_weights(architecture, config.seed),
                normalizes.then(|| Normalizer::new(observation.size())),
            ),
        };
        let shared =
            Shared { step: 0, weights, normalizer, returns: Moments::new(1), kl_coef: 1.0 };
        Self { shared, workers: vec![], actions: vec![], record: Record::default() }
    }

    pub fn policy(&self, architecture: &Architecture) -> Policy {
        let Shared { weights, normalizer, .. } = &self.shared;
        Policy {
            architecture: architecture.clone(),
            weights: weights.clone(),
            normalizer: normalizer.clone(),
        }
    }

    pub fn to_checkpoint(
        &self,
        config: &Config,
        architecture: &Architecture,
        milestone: bool,
        owner: &Owner,
    ) -> Result<Checkpoint> {
        let training = Training {
            returns: self.shared.returns.clone(),
            kl_coef: self.shared.kl_coef,
            workers: self.workers.as_slice().into(),
            record: self.record.clone(),
            action_bytes: self
                .actions
                .iter()
                .map(|own| own.iter().map(Rope::len).collect())
                .collect(),
        };
        Ok(Checkpoint {
            label: Label { step: self.shared.step, best: self.record.best, milestone },
            owner: Some(owner.clone()),
            config: config.clone(),
            policy: self.policy(architecture),
            training: rmp_serde::to_vec_named(&training).map_err(Error::failed)?,
            actions: self.actions.iter().flatten().collect(),
        })
    }

    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let (Checkpoint { label, training, .. }, Policy { weights, normalizer, .. }) =
            (checkpoint, checkpoint.policy.clone());
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::input(format!("cannot read the checkpoint's training state: {why}"))
        };
        let Training { returns, kl_coef, workers, record, action_bytes } =
            rmp_serde::from_slice(training).map_err(|error| unreadable(&error))?;
        let all = checkpoint.actions.to_vec();
        let mut rest = &all[..];
        let mut take = |&bytes: &usize| rest.split_off(..bytes).map(Rope::from);
        let actions = (action_bytes.iter().map(|own| own.iter().map(&mut take).collect()))
            .collect::<Option<_>>()
            .ok_or_else(|| unreadable(&"it lacks some actions"))?;
        let shared = Shared { step: label.step, weights, normalizer, returns, kl_coef };
        Ok(Self { shared, workers: workers.into_owned(), actions, record })
    }

    pub fn actions_of(&self, worker: usize) -> &[Rope] {
        self.actions.get(worker).map_or(&[], Vec::as_slice)
    }
}
