//! One worker's samples of one round.

use crate::env::Outcome;
use crate::env::{ObservationSpace, Observations};

/// Sample `t * envs + e` is step `t` of environment `e`. The buffers are reused from round to round.
#[derive(Clone, Debug)]
pub(crate) struct Rollout {
    pub envs: usize,
    /// What the policy saw: context windows, already normalised.
    pub observations: Observations,
    /// Whether each sample is the first of its episode.
    pub starts: Vec<bool>,
    /// The actions allowed, an entry for each logit. Empty without masks.
    pub masks: Vec<bool>,
    /// As drawn, before clipping to the bounds.
    pub actions: Vec<f32>,
    pub log_probs: Vec<f32>,
    pub rewards: Vec<f32>,
    pub outcomes: Vec<Outcome>,

    /// In rising order, the samples that need the value of the observation after them: the
    /// truncated ones, and those still running at the last step.
    pub bootstraps: Vec<u32>,
    /// Those observations, as the policy would see them.
    pub bootstrap_observations: Observations,

    /// Filled by [`Backend::load`](super::Backend::load), as is `bootstrap_values`.
    pub values: Vec<f32>,
    pub bootstrap_values: Vec<f32>,
    pub advantages: Vec<f32>,
    pub returns: Vec<f32>,

    /// This epoch's permutation of the samples; a minibatch is a range of it. For an LSTM it is
    /// made of runs `i, i + envs, i + 2 envs, ...` of at most `ppo.sequence` samples.
    pub order: Vec<u32>,
}

impl Rollout {
    pub fn new(space: ObservationSpace, envs: usize) -> Self {
        Self {
            envs,
            observations: Observations::zeros(space, 0),
            starts: vec![],
            masks: vec![],
            actions: vec![],
            log_probs: vec![],
            rewards: vec![],
            outcomes: vec![],
            bootstraps: vec![],
            bootstrap_observations: Observations::zeros(space, 0),
            values: vec![],
            bootstrap_values: vec![],
            advantages: vec![],
            returns: vec![],
            order: vec![],
        }
    }

    pub fn samples(&self) -> usize {
        self.log_probs.len()
    }

    pub fn clear(&mut self) {
        self.observations.clear();
        self.bootstrap_observations.clear();
        self.starts.clear();
        self.masks.clear();
        self.outcomes.clear();
        self.bootstraps.clear();
        self.order.clear();
        for floats in [
            &mut self.actions,
            &mut self.log_probs,
            &mut self.rewards,
            &mut self.values,
            &mut self.bootstrap_values,
            &mut self.advantages,
            &mut self.returns,
        ] {
            floats.clear();
        }
    }
}
