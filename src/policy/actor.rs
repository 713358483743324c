//! From raw observations to actions, the same way in training and in evaluation.

use super::normalizer::{Frozen, Normalizer};
use super::{Explorer, Model, Runner};
use crate::env::context::Context;
use crate::env::vec_env::{Fault, Stepped};
use crate::env::{ActionSpace, ObservationSpace, Observations, Outcome, Spec};
use crate::math::distribution::{Distribution, mask};
use crate::math::random::Stream;
use crate::{Error, Result};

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
    /// The network's value for each environment, if its runner gives them.
    pub values: Vec<f32>,
    /// A row of LSTM state for each environment, or none before the first action; and the same
    /// before the last action.
    pub memory: Vec<f32>,
    pub last_memory: Vec<f32>,
    /// What the last actions were chosen from, with their masks.
    pub(super) outputs: Vec<f32>,
    units: Vec<(f32, f32)>,
    normalizer: Option<Frozen>,
    frames: usize,
    observed: ObservationSpace,
    space: ActionSpace,
    distribution: Distribution,
}

impl Actor {
    /// For `envs` rows of environments with this `spec`, whose bounds and masks may not be the model's.
    pub fn new(spec: &Spec, Model { network, rule, .. }: &Model, envs: usize) -> Self {
        let context = network.frame_stack.frames;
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
            values: vec![],
            memory: vec![],
            last_memory: vec![],
            outputs: vec![],
            units: rule.units.clone(),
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
                // It is to be shown the same again, and so forgets having seen it.
                let width = self.last_memory.len() / stepped.rewards.len();
                self.memory[row * width..][..width]
                    .copy_from_slice(&self.last_memory[row * width..][..width]);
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

    /// Fills `outputs` and any `values`, and moves `memory` on.
    #[inline]
    fn run(&mut self, runner: &mut Runner) -> Result<()> {
        let &mut Runner { parameters, gives_values, memory, .. } = runner;
        if memory > 0 {
            self.memory.resize(self.state.starts.len() * memory, 0.0);
            std::mem::swap(&mut self.memory, &mut self.last_memory);
        }
        let rows = runner.run(&self.seen, &self.state.starts, &self.last_memory)?;
        self.outputs.clear();
        if !gives_values && memory == 0 {
            self.outputs.extend_from_slice(rows);
            return Ok(());
        }
        self.values.clear();
        self.memory.clear();
        for row in rows.chunks_exact(parameters + usize::from(gives_values) + memory) {
            self.outputs.extend_from_slice(&row[..parameters]);
            self.values.extend(gives_values.then(|| row[parameters]));
            self.memory.extend_from_slice(&row[row.len() - memory..]);
        }
        Ok(())
    }

    /// Chooses each environment's action: drawn with `noise`, or without it the likeliest.
    #[inline]
    pub fn act(&mut self, runner: &mut Runner, mut noise: Option<&mut Stream>) -> Result<()> {
        crate::env::each_type!((seen = &mut self.seen, raw = &self.state.context.frame_stacks) => seen.copy_from_slice(raw));
        if let Some(normalizer) = &self.normalizer {
            normalizer.apply(&mut self.seen, 0);
        }
        self.run(runner)?;
        let ActorState { masks, held, .. } = &self.state;
        if !all_finite(&self.outputs) {
            let error = Error::failed("the policy's output is NaN or infinite");
            return Err(self.advice.iter().fold(error, Error::hint));
        }
        let (outputs, width) = (runner.parameters, self.distribution.width());
        if !masks.is_empty() {
            let rows = self
                .outputs
                .chunks_exact_mut(outputs)
                .zip(masks.chunks_exact(self.distribution.logits()));
            rows.for_each(|(row, allowed)| mask(row, allowed));
        }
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
        for action in self.clipped.chunks_exact_mut(width) {
            for (number, (centre, radius)) in action.iter_mut().zip(&self.units) {
                *number = centre + radius * *number;
            }
            self.space.clip(action);
        }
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

/// From `[outer, inner, units]` to `[inner, outer, units]`. Checkpoints and Python have LSTM states by
/// part and then by environment, and an actor has them the other way round.
pub(crate) fn swap_axes(values: &[f32], outer: usize, units: usize) -> Vec<f32> {
    let inner = values.len().checked_div(outer * units).unwrap_or(0);
    let run = |at: usize| &values[(at % outer * inner + at / outer) * units..][..units];
    (0..inner * outer).flat_map(run).copied().collect()
}

#[inline]
pub(crate) fn all_finite(values: &[f32]) -> bool {
    // No early exit, so that it vectorises.
    values.iter().fold(true, |finite, x| finite & x.is_finite())
}

/// Refuses a step with a number that is not finite.
pub(crate) fn inspect(stepped: &Stepped, space: ObservationSpace) -> Result<(), Fault> {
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
