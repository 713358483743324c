//! From raw observations to actions, the same way in training and in evaluation.

use super::normalizer::{Frozen, Normalizer};
use super::{Explorer, Model};
use crate::env::context::Context;
use crate::env::vec_env::{Fault, Stepped};
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec};
use crate::math::distribution::{Distribution, mask};
use crate::math::random::Stream;
use crate::nn::Network;
use crate::{Error, Result};

/// What computes a policy.
pub(crate) trait Act {
    /// For each environment's row of `seen`, fills a row of `out` as the
    /// [`ActionRule`](super::ActionRule) does. A recurrent state is first cleared where `starts`.
    fn act(&mut self, seen: &Observations, starts: &[bool], out: &mut [f32]) -> Result<()>;

    fn network(&mut self) -> &mut dyn Network;
}

/// An action whose step is [held](Stepped::is_held), as it was drawn.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub row: usize,
    pub action: Vec<f32>,
    pub log_prob: f32,
}

/// What a batch's next actions depend on, apart from the policy.
#[derive(Clone, Debug)]
pub(crate) struct ActorState {
    pub context: Context,
    /// Whether each environment is at the start of an episode.
    pub starts: Vec<bool>,
    pub masks: Vec<bool>,
    /// These rows show the same frame stack and the same action until their steps are over.
    pub held: Vec<Held>,
}

pub(crate) struct Actor {
    pub state: ActorState,
    /// The frame stacks as the policy last saw them.
    pub seen: Observations,
    /// As drawn, in the policy's own units.
    pub actions: Vec<f32>,
    /// Within the bounds, for the environments.
    pub clipped: Vec<f32>,
    pub log_probs: Vec<f32>,
    /// What to try if the policy gives a NaN.
    pub advice: Option<String>,
    /// Chooses the actions, where the outputs are no distribution.
    pub explorer: Option<Explorer>,
    outputs: Vec<f32>,
    /// Where a step can be held: an LSTM's units, and its state before the last action.
    memory: Option<(usize, Vec<f32>)>,
    units: Vec<(f32, f32)>,
    normalizer: Option<Frozen>,
    frames: usize,
    observed: ObservationSpace,
    space: ActionSpace,
    distribution: Distribution,
}

impl Actor {
    /// For `envs` rows of environments with this `spec`, whose bounds and masks may not be the model's.
    pub fn new(spec: &Spec, Model { architecture, rule, .. }: &Model, envs: usize) -> Self {
        let context = architecture.frames;
        let (frames, distribution) = (envs * context, spec.action.distribution());
        Self {
            state: ActorState {
                context: Context::new(spec.observation, context, envs),
                starts: vec![true; envs],
                masks: vec![true; envs * spec.mask_width()],
                held: vec![],
            },
            seen: Observations::zeros(spec.observation, frames),
            actions: vec![0.0; envs * distribution.width()],
            clipped: vec![0.0; envs * distribution.width()],
            log_probs: vec![0.0; envs],
            outputs: vec![0.0; envs * distribution.outputs()],
            memory: architecture.memory().filter(|_| spec.agents > 1).map(|units| (units, vec![])),
            units: rule.units.repeat(envs),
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
            normalizer.and_then(|normalizer| normalizer.freeze(self.observed, self.frames));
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
        let ActorState { context, starts, masks, held } = &mut self.state;
        let mut suspect =
            !masks.is_empty() || !all_finite(&stepped.observations.numbers(self.observed));
        held.clear();
        for (row, (start, &reward)) in starts.iter_mut().zip(&stepped.rewards).enumerate() {
            if stepped.is_held(row) {
                let width = self.distribution.width();
                let action = self.actions[row * width..][..width].to_vec();
                held.push(Held { row, action, log_prob: self.log_probs[row] });
            } else {
                *start = stepped.outcomes[row] != Outcome::Running;
                suspect |= *start | !(reward as f32).is_finite();
            }
        }
        if suspect {
            inspect(stepped, self.observed)?;
            masks.copy_from_slice(&stepped.masks);
            self.distribution.relax(masks);
        }
        context.advance_but(&stepped.observations, starts, |row| stepped.is_held(row));
        Ok(())
    }

    /// Follows [`observe`](Self::observe). A row that is to be shown the same again forgets having seen it.
    #[inline]
    pub fn rewind(&mut self, policy: &mut dyn Act) -> Result<()> {
        let ActorState { starts, held, .. } = &self.state;
        if let Some(&(units, ref before)) = self.memory.as_ref().filter(|_| !held.is_empty()) {
            let mut memory = policy.network().memory()?;
            for part in (0..memory.len()).step_by(starts.len() * units) {
                for own in held.iter().map(|own| part + own.row * units) {
                    memory[own..own + units].copy_from_slice(&before[own..own + units]);
                }
            }
            policy.network().set_memory(&memory)?;
        }
        Ok(())
    }

    /// Chooses each environment's action: drawn with `noise`, or without it the likeliest.
    #[inline]
    pub fn act(&mut self, policy: &mut dyn Act, mut noise: Option<&mut Stream>) -> Result<()> {
        let ActorState { context, starts, masks, held } = &self.state;
        crate::env::each_type!((seen = &mut self.seen, raw = &context.frame_stacks) => seen.copy_from_slice(raw));
        if let Some(normalizer) = &self.normalizer {
            normalizer.apply(&mut self.seen, 0);
        }
        if let Some((_, memory)) = &mut self.memory {
            *memory = policy.network().memory()?;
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
        for Held { row, action, log_prob } in held {
            self.actions[row * width..][..width].copy_from_slice(action);
            self.log_probs[*row] = *log_prob;
        }
        self.clipped.copy_from_slice(&self.actions);
        for (action, (centre, radius)) in self.clipped.iter_mut().zip(&self.units) {
            *action = centre + radius * *action;
        }
        self.space.clip(&mut self.clipped);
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
        out.extend(&context.frame_stacks, index * context.width()..(index + 1) * context.width());
        self.normalize_last(out);
    }

    fn normalize_last(&self, frame_stacks: &mut Observations) {
        if let Some(normalizer) = &self.normalizer {
            let start = frame_stacks.len() - self.state.context.width();
            normalizer.apply(frame_stacks, start);
        }
    }
}

#[inline]
pub(crate) fn all_finite(values: &[f32]) -> bool {
    // No early exit, so that it vectorises.
    values.iter().fold(true, |finite, x| finite & x.is_finite())
}

fn inspect(stepped: &Stepped, space: ObservationSpace) -> Result<(), Fault> {
    let (envs, size) = (stepped.rewards.len(), space.numbers());
    let [observations, finals] =
        [&stepped.observations, &stepped.finals].map(|all| all.numbers(space));
    let name =
        |x: f32| if x.is_nan() { "a NaN" } else { "an infinity, or more than float32 holds," };
    for index in 0..envs {
        let flaw = |rows: &[f32]| {
            let mut row = rows[index * size..][..size].iter().enumerate();
            row.find(|(_, x)| !x.is_finite())
                .map(|(at, &x)| format!("{} in observation[{at}]", name(x)))
        };
        let reward = stepped.rewards[index] as f32;
        let problem = (!reward.is_finite())
            .then(|| format!("{} as its reward", name(reward)))
            .or_else(|| flaw(&observations))
            .or_else(|| (stepped.outcomes[index] == Outcome::Truncated).then(|| flaw(&finals))?);
        if let Some(problem) = problem {
            return Err(Fault::of_row(index, stepped.agents, format!("returned {problem}")));
        }
    }
    Ok(())
}
