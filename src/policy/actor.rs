//! From raw observations to actions, the same way in training and in evaluation.

use super::normalizer::{Frozen, Normalizer};
use super::{ActionRule, Explorer};
use crate::env::batch::{Fault, Stepped};
use crate::env::context::Context;
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec};
use crate::math::distribution::{Distribution, groups, mask};
use crate::math::random::Stream;
use crate::{Error, Result};

/// What computes a policy.
pub(crate) trait Act {
    /// For each environment's row of `seen`, fills a row of `out` as the
    /// [`ActionRule`](super::ActionRule) does. A recurrent state is first cleared where `starts`.
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> Result<()>;
}

/// What a batch's next actions depend on, apart from the policy.
#[derive(Clone, Debug)]
pub(crate) struct ActorState {
    pub context: Context,
    /// Whether each environment is at the start of an episode.
    pub starts: Vec<bool>,
    pub masks: Vec<bool>,
}

pub(crate) struct Actor {
    pub state: ActorState,
    /// The windows as the policy last saw them.
    pub seen: Observations,
    /// As drawn.
    pub actions: Vec<f32>,
    /// Within the bounds, for the environments.
    pub clipped: Vec<f32>,
    pub log_probs: Vec<f32>,
    /// What to try if the policy gives a NaN.
    pub advice: Option<String>,
    /// Chooses the actions, where the outputs are no distribution.
    pub explorer: Option<Explorer>,
    outputs: Vec<f32>,
    normalizer: Option<Frozen>,
    frames: usize,
    observed: ObservationSpace,
    space: ActionSpace,
    distribution: Distribution,
}

impl Actor {
    pub fn new(spec: &Spec, rule: &ActionRule, context: usize, envs: usize) -> Self {
        let (frames, distribution) = (envs * context, spec.action.distribution());
        Self {
            state: ActorState {
                context: Context::new(spec.observation, context, envs),
                starts: vec![true; envs],
                masks: vec![true; envs * spec.mask_width()],
            },
            seen: Observations::zeros(spec.observation, frames),
            actions: vec![0.0; envs * distribution.width()],
            clipped: vec![0.0; envs * distribution.width()],
            log_probs: vec![0.0; envs],
            outputs: vec![0.0; envs * distribution.outputs()],
            advice: None,
            explorer: Explorer::new(rule, envs),
            normalizer: None,
            frames,
            observed: spec.observation,
            space: spec.action.clone(),
            distribution,
        }
    }

    pub fn set_normalizer(&mut self, normalizer: Option<&Normalizer>) {
        self.normalizer =
            normalizer.map(|normalizer| normalizer.freeze(self.observed, self.frames));
    }

    /// Takes in the result of a reset.
    pub fn begin(&mut self, stepped: &mut Stepped) -> Result<(), Fault> {
        stepped.outcomes.fill(Outcome::Terminated);
        stepped.rewards.fill(0.0);
        self.observe(stepped)
    }

    /// Takes in the result of a step, unless something in it is unusable.
    #[inline]
    pub fn observe(&mut self, stepped: &Stepped) -> Result<(), Fault> {
        let ActorState { context, starts, masks } = &mut self.state;
        let mut suspect =
            !masks.is_empty() || !all_finite(&stepped.observations.numbers(self.observed));
        for ((start, outcome), &reward) in
            starts.iter_mut().zip(&stepped.outcomes).zip(&stepped.rewards)
        {
            *start = *outcome != Outcome::Running;
            suspect |= *start | !(reward as f32).is_finite();
        }
        if suspect {
            inspect(stepped, self.observed, &self.distribution)?;
            masks.copy_from_slice(&stepped.masks);
        }
        context.advance(&stepped.observations, starts);
        Ok(())
    }

    /// Chooses each environment's action: drawn with `noise`, or without it the likeliest.
    #[inline]
    pub fn act(&mut self, policy: &mut dyn Act, mut noise: Option<&mut Stream>) -> Result<()> {
        let ActorState { context, starts, masks } = &self.state;
        crate::env::each_type!((seen = &mut self.seen, raw = &context.windows) => seen.copy_from_slice(raw));
        if let Some(normalizer) = &self.normalizer {
            normalizer.apply(&mut self.seen, 0);
        }
        policy.act(&self.seen, starts, &mut self.outputs)?;
        if !all_finite(&self.outputs) {
            let error = Error::failed("the policy's output is NaN or infinite");
            return Err(self.advice.iter().fold(error, Error::hint));
        }
        mask(&mut self.outputs, masks);
        let (outputs, width) = (self.distribution.outputs(), self.distribution.width());
        for (index, log_prob) in self.log_probs.iter_mut().enumerate() {
            let (row, action) = (
                &self.outputs[index * outputs..][..outputs],
                &mut self.actions[index * width..][..width],
            );
            match (&self.explorer, &mut noise) {
                (Some(explorer), noise) => {
                    explorer.choose(index, row, noise.as_deref_mut(), action)
                }
                (None, Some(noise)) => *log_prob = self.distribution.sample(row, noise, action),
                (None, None) => self.distribution.mode(row, action),
            }
        }
        self.space.clip(&self.actions, &mut self.clipped);
        Ok(())
    }

    /// Appends what the policy would see if environment `index` moved on to its row of `next`.
    pub fn peek(&self, index: usize, next: &Observations, out: &mut Observations) {
        self.state.context.peek(index, next, out);
        self.normalize_last(out);
    }

    /// Appends what the policy is about to see in environment `index`.
    pub fn current(&self, index: usize, out: &mut Observations) {
        let context = &self.state.context;
        out.extend(&context.windows, index * context.width()..(index + 1) * context.width());
        self.normalize_last(out);
    }

    fn normalize_last(&self, windows: &mut Observations) {
        if let Some(normalizer) = &self.normalizer {
            let start = windows.len() - self.state.context.width();
            normalizer.apply(windows, start);
        }
    }
}

#[inline]
pub(crate) fn all_finite(values: &[f32]) -> bool {
    // No early exit, so that it vectorises.
    values.iter().fold(true, |finite, x| finite & x.is_finite())
}

fn inspect(
    stepped: &Stepped,
    space: ObservationSpace,
    distribution: &Distribution,
) -> Result<(), Fault> {
    let envs = stepped.rewards.len();
    let (size, mask_width) = (space.numbers(), stepped.masks.len() / envs);
    let [observations, finals] =
        [&stepped.observations, &stepped.finals].map(|all| all.numbers(space));
    let name = |x: f32| if x.is_nan() { "a NaN" } else { "an infinity" };
    for index in 0..envs {
        let flaw = |rows: &[f32]| {
            let mut row = rows[index * size..][..size].iter().enumerate();
            row.find(|(_, x)| !x.is_finite())
                .map(|(at, &x)| format!("{} in observation[{at}]", name(x)))
        };
        let reward = stepped.rewards[index] as f32;
        let stuck = match distribution {
            Distribution::Categorical(choices) if mask_width > 0 => {
                groups(&stepped.masks[index * mask_width..], choices)
                    .any(|group| !group.contains(&true))
            }
            _ => false,
        };
        let problem = (!reward.is_finite())
            .then(|| format!("{} as its reward", name(reward)))
            .or_else(|| flaw(&observations))
            .or_else(|| (stepped.outcomes[index] == Outcome::Truncated).then(|| flaw(&finals))?)
            .or_else(|| stuck.then(|| "an action mask that allows nothing".into()));
        if let Some(problem) = problem {
            return Err(Fault::of_row(index, stepped.agents, format!("returned {problem}")));
        }
    }
    Ok(())
}
