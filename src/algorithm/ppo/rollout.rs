//! One worker's samples of one round.

use std::ops::Range;

use crate::env::vec_env::Stepped;
use crate::env::{ObservationSpace, Observations, Outcome};
use crate::nn::Sequences;
use crate::policy::Actor;
use crate::workers::Recorder;

/// Sample `t * envs + e` is step `t` of the batch's row `e`. The buffers are reused from round to round.
#[derive(Clone, Debug)]
pub(super) struct Rollout {
    pub envs: usize,
    /// What the policy saw: context frame stacks, already normalised.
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
    /// Those whose row sat the step out, and that nothing is learnt from. Empty where none can.
    pub idle: Vec<bool>,

    /// In rising order, the samples that need the value of the observation after them: the
    /// truncated ones, and those still running at the last step.
    pub bootstraps: Vec<u32>,
    /// Those observations, as the policy would see them.
    pub bootstrap_observations: Observations,

    /// Filled by [`load`](super::actor_critic::ActorCritic::load), as is `bootstrap_values`.
    pub values: Vec<f32>,
    pub bootstrap_values: Vec<f32>,
    pub advantages: Vec<f32>,
    pub returns: Vec<f32>,

    /// This epoch's permutation of the samples that are not idle; a minibatch is a range of it. For an LSTM it is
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
            idle: vec![],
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

    /// The samples that are not idle.
    pub fn steps(&self) -> usize {
        self.samples() - self.idle.iter().filter(|idle| **idle).count()
    }

    /// This part of `order`, cut into the sequences that an LSTM goes through.
    pub fn runs(&self, minibatch: Range<usize>) -> Vec<&[u32]> {
        let is_held =
            |&at: &usize| self.idle.get(at) == Some(&true) && self.outcomes[at] == Outcome::Running;
        Sequences::runs(&self.order[minibatch], |sample| {
            let mut later = (sample + self.envs..).step_by(self.envs);
            later.find(|at| !is_held(at)).expect("the rollout has an end")
        })
    }

    /// Adds the observations that follow the last step.
    pub fn finish(&mut self, actor: &Actor) {
        if let Some(last) = self.samples().checked_sub(self.envs) {
            // Bootstraps must be in sample order, so the last step's truncations are laid anew.
            let earlier = self.bootstraps.partition_point(|&sample| (sample as usize) < last);
            let width = actor.state.context.width();
            let truncated = self.bootstrap_observations.split_off(earlier * width);
            self.bootstraps.truncate(earlier);
            let mut taken = 0;
            for (index, outcome) in self.outcomes[last..].iter().enumerate() {
                match outcome {
                    Outcome::Terminated => continue,
                    Outcome::Running => actor.current(index, &mut self.bootstrap_observations),
                    Outcome::Truncated => {
                        self.bootstrap_observations.extend(&truncated, taken..taken + width);
                        taken += width;
                    }
                }
                self.bootstraps.push((last + index) as u32);
            }
        }
    }

    pub fn clear(&mut self) {
        self.observations.clear();
        self.bootstrap_observations.clear();
        self.starts.clear();
        self.masks.clear();
        self.outcomes.clear();
        self.idle.clear();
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

impl Recorder for Rollout {
    #[inline]
    fn acted(&mut self, actor: &Actor) {
        self.observations.extend(&actor.seen, 0..actor.seen.len());
        self.starts.extend_from_slice(&actor.state.starts);
        self.masks.extend_from_slice(&actor.state.masks);
        self.actions.extend_from_slice(&actor.actions);
        self.log_probs.extend_from_slice(&actor.log_probs);
    }

    #[inline]
    fn stepped(&mut self, actor: &Actor, stepped: &Stepped) {
        let (first, outcomes) = (self.rewards.len(), stepped.outcomes.iter().enumerate());
        self.rewards.extend(stepped.rewards.iter().map(|&reward| reward as f32));
        self.outcomes.extend_from_slice(&stepped.outcomes);
        self.idle.extend_from_slice(&stepped.idle);
        for (index, _) in outcomes.filter(|(_, end)| **end == Outcome::Truncated) {
            self.bootstraps.push((first + index) as u32);
            actor.peek(index, &stepped.finals, &mut self.bootstrap_observations);
        }
    }
}
