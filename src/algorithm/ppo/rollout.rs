//! One worker's samples of one round.

use std::ops::Range;

use super::advantage::{self, Trajectories};
use crate::config::Config;
use crate::env::vec_env::Stepped;
use crate::env::{ObservationSpace, Observations, Outcome};
use crate::nn::Field;
use crate::nn::graph::{Graph, Value};
use crate::policy::{Actor, MEMORY, Model, OBSERVATION, STARTS};
use crate::workers::Recorder;

/// The [fields](Rollout::fields) that acting fills, and those that follow from the values.
pub(super) const COLLECTED: Range<usize> = 0..6;
pub(super) const ESTIMATED: Range<usize> = 6..9;

/// A rollout as values of a graph. `log_prob` and `value` are those of when it was collected.
pub(super) struct Samples<'g> {
    pub observation: Value<'g>,
    pub starts: Value<'g>,
    pub memory: Value<'g>,
    pub allowed: Option<Value<'g>>,
    pub action: Value<'g>,
    pub log_prob: Value<'g>,
    pub value: Value<'g>,
    pub advantage: Value<'g>,
    pub value_target: Value<'g>,
}

impl<'g> Samples<'g> {
    pub fn new(graph: &'g Graph, model @ Model { spec, .. }: &Model) -> Self {
        let [log_prob, value, advantage, value_target] =
            [5, 6, 7, 8].map(|field| graph.input(field, 1));
        let (observation, starts) = (graph.observation(OBSERVATION), graph.input(STARTS, 1));
        let (memory, action) = (
            graph.input(MEMORY, model.memory_width(true)),
            graph.input(4, spec.action.distribution().width()),
        );
        let allowed = spec.masked.then(|| graph.input(3, spec.mask_width()));
        Self {
            observation,
            starts,
            memory,
            allowed,
            action,
            log_prob,
            value,
            advantage,
            value_target,
        }
    }
}

/// Sample `t * envs + e` is step `t` of the batch's row `e`. The buffers are reused from round to round.
#[derive(Clone, Debug, Default)]
pub(super) struct Rollout {
    pub envs: usize,
    /// What the policy saw: context frame stacks, already normalised.
    pub observations: Observations,
    /// Whether each sample is the first of its episode.
    pub starts: Vec<bool>,
    /// The LSTMs' state before each sample.
    pub memory: Vec<f32>,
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
    /// Those observations, as the policy would see them, and the LSTMs' state before each.
    pub bootstrap_observations: Observations,
    pub bootstrap_memory: Vec<f32>,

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
        let [observations, bootstrap_observations] =
            [(); 2].map(|()| Observations::zeros(space, 0));
        Self { envs, observations, bootstrap_observations, ..Self::default() }
    }

    /// In the order that [`Samples::new`] reads them.
    pub fn fields(&self) -> [Field<'_>; ESTIMATED.end] {
        [
            (&self.observations).into(),
            Field::Flags(&self.starts),
            Field::Floats(&self.memory),
            Field::Flags(&self.masks),
            Field::Floats(&self.actions),
            Field::Floats(&self.log_probs),
            Field::Floats(&self.values),
            Field::Floats(&self.advantages),
            Field::Floats(&self.returns),
        ]
    }

    pub fn samples(&self) -> usize {
        self.log_probs.len()
    }

    /// The samples that are not idle.
    pub fn steps(&self) -> usize {
        self.samples() - self.idle.iter().filter(|idle| **idle).count()
    }

    /// Cuts these samples into the sequences that an LSTM goes through, the longest first.
    pub fn cut_into_sequences(&self, samples: &[u32], parts: &mut Vec<Range<usize>>) {
        let is_held =
            |&at: &usize| self.idle.get(at) == Some(&true) && self.outcomes[at] == Outcome::Running;
        let next = |sample: u32| {
            (sample as usize + self.envs..).step_by(self.envs).find(|at| !is_held(at))
        };
        parts.clear();
        for sequence in samples.chunk_by(|&a, &b| next(a) == Some(b as usize)) {
            let start = parts.last().map_or(0, |part| part.end);
            parts.push(start..start + sequence.len());
        }
        parts.sort_unstable_by_key(|part| (std::cmp::Reverse(part.len()), part.start));
    }

    fn add_bootstrap(&mut self, sample: usize, actor: &Actor) {
        let width = actor.memory.len() / self.envs;
        self.bootstraps.push(sample as u32);
        self.bootstrap_memory.extend(&actor.memory[sample % self.envs * width..][..width]);
    }

    /// Adds the observations that follow the last step.
    pub fn finish(&mut self, actor: &Actor) {
        if let Some(last) = self.samples().checked_sub(self.envs) {
            // Bootstraps must be in sample order, so the last step's truncations are laid anew.
            let earlier = self.bootstraps.partition_point(|&sample| (sample as usize) < last);
            let width = actor.state.context.width();
            let truncated = self.bootstrap_observations.split_off(earlier * width);
            self.bootstraps.truncate(earlier);
            self.bootstrap_memory.truncate(earlier * actor.memory.len() / self.envs);
            let mut taken = 0;
            for index in 0..self.envs {
                match self.outcomes[last + index] {
                    Outcome::Terminated => continue,
                    Outcome::Running => actor.current(index, &mut self.bootstrap_observations),
                    Outcome::Truncated => {
                        self.bootstrap_observations.extend(&truncated, taken..taken + width);
                        taken += width;
                    }
                }
                self.add_bootstrap(last + index, actor);
            }
        }
    }

    /// From the network's `values` and `bootstrap_values` to true ones, advantages and returns.
    pub fn estimate(&mut self, Config { ppo, model, .. }: &Config) {
        let Self { envs, rewards, outcomes, idle, values, bootstrap_values, advantages, .. } = self;
        for value in values.iter_mut().chain(&mut *bootstrap_values) {
            *value *= model.value_scale as f32;
        }
        advantages.resize(values.len(), 0.0);
        let steps = Trajectories { envs: *envs, rewards, outcomes, idle, values, bootstrap_values };
        advantage::estimate(&steps, ppo.gamma as f32, ppo.lambda as f32, advantages);
        self.returns.clear();
        self.returns
            .extend(advantages.iter().zip(values).map(|(advantage, value)| advantage + *value));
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
            &mut self.memory,
            &mut self.bootstrap_memory,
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
        if !actor.values.is_empty() {
            self.values.extend_from_slice(&actor.values);
            self.memory.extend_from_slice(&actor.last_memory);
        }
    }

    #[inline]
    fn stepped(&mut self, actor: &Actor, stepped: &Stepped) {
        let (first, outcomes) = (self.rewards.len(), stepped.outcomes.iter().enumerate());
        self.rewards.extend(stepped.rewards.iter().map(|&reward| reward as f32));
        self.outcomes.extend_from_slice(&stepped.outcomes);
        self.idle.extend_from_slice(&stepped.idle);
        for (index, _) in outcomes.filter(|(_, end)| **end == Outcome::Truncated) {
            self.add_bootstrap(first + index, actor);
            actor.peek(index, &stepped.finals, &mut self.bootstrap_observations);
        }
    }
}
