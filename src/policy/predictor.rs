//! Acting for a caller that steps its own environments, and keeps their state between calls.

use super::{Actor, Policy, Runner, all_finite, swap_axes};
use crate::config::Device;
use crate::env::Observations;
use crate::math::packed;
use crate::math::random::{Purpose, Stream, stream};
use crate::nn::{Backend, Placement};
use crate::{Error, Result};

/// A policy on the native backend. It acts just as an evaluation does.
pub struct Predictor {
    policy: Policy,
    beside_python: bool,
    noise: Stream,
    /// For the number of rows that the last call had.
    ready: Option<(Actor, Runner)>,
}

/// A row for each environment. Numbers are little-endian f32, and flags are bytes.
pub struct Question<'a> {
    /// Raw.
    pub observations: &'a [u8],
    /// From the last [`Answer`]; or nothing, where every episode starts.
    pub frame_stacks: &'a [u8],
    /// The same.
    pub memory: &'a [u8],
    /// Whether each episode starts. Nothing if none does.
    pub starts: &'a [u8],
    /// Nothing if all is allowed.
    pub masks: &'a [u8],
    /// Take the likeliest actions, rather than draw them as training does.
    pub deterministic: bool,
}

/// A row for each environment.
pub struct Answer {
    /// Within the bounds; choices counted from 0.
    pub actions: Vec<u8>,
    /// The context, if it has more than one frame.
    pub frame_stacks: Vec<u8>,
    /// An LSTM's hidden states, and then its cell states.
    pub memory: Vec<u8>,
}

impl Predictor {
    /// With `beside_python` as an evaluation of this policy has it, since that can change the rounding.
    pub(crate) fn new(policy: Policy, beside_python: bool) -> Self {
        Self { policy, beside_python, noise: stream(0, 0, Purpose::EvalActions), ready: None }
    }

    /// Starts the noise of drawn actions anew.
    pub fn seed(&mut self, seed: u64) {
        self.noise = stream(seed, 0, Purpose::EvalActions);
    }

    fn prepare(&mut self, rows: usize) -> Result<()> {
        let Policy { model, normalizer, .. } = &self.policy;
        let runner = match self.ready.take() {
            Some((_, runner)) => runner,
            None => {
                let placement = Placement::new(Backend::Native, Device::Cpu);
                self.policy.runner(Placement { beside_python: self.beside_python, ..placement })?
            }
        };
        let mut actor = Actor::new(&model.spec, model, rows);
        actor.set_normalizer(normalizer.as_ref());
        self.ready = Some((actor, runner));
        Ok(())
    }

    /// Chooses each environment's action.
    pub fn predict(&mut self, question: &Question) -> Result<Answer> {
        let space = self.policy.model.spec.observation;
        let read = |bytes: &[u8]| match space.has_pixels() {
            true => Observations::Bytes(bytes.to_vec()),
            false => Observations::Floats(packed::from_bytes(bytes)),
        };
        let latest = read(question.observations);
        let rows = latest.len() / space.size();
        self.check(question, &latest, rows)?;
        if self.ready.as_ref().is_none_or(|(actor, _)| actor.state.starts.len() != rows) {
            self.prepare(rows)?;
        }
        let (network, (actor, runner)) =
            (&self.policy.model.network, self.ready.as_mut().expect("it was just prepared"));

        let state = &mut actor.state;
        let is_first = question.frame_stacks.is_empty() && question.memory.is_empty();
        set_flags(&mut state.starts, if is_first { &[] } else { question.starts }, is_first);
        set_flags(&mut state.masks, question.masks, true);
        self.policy.model.spec.action.distribution().relax(&mut state.masks);
        if !question.frame_stacks.is_empty() {
            state.context.frame_stacks = read(question.frame_stacks);
        }
        state.context.advance(&latest, &state.starts);

        let noise = (!question.deterministic).then_some(&mut self.noise);
        let units = network.lstm_units().unwrap_or(0);
        actor.memory = swap_axes(&packed::from_bytes(question.memory), 2, units);
        actor.act(runner, noise)?;
        let memory = packed::to_bytes(&swap_axes(&actor.memory, rows, units));
        let frame_stacks = match &actor.state.context.frame_stacks {
            _ if network.frame_stack.frames == 1 => vec![],
            Observations::Floats(values) => packed::to_bytes(values),
            Observations::Bytes(bytes) => bytes.clone(),
        };
        Ok(Answer { actions: packed::to_bytes(&actor.clipped), frame_stacks, memory })
    }

    fn check(&self, question: &Question, latest: &Observations, rows: usize) -> Result<()> {
        let (spec, frames) =
            (&self.policy.model.spec, self.policy.model.network.frame_stack.frames);
        let row_bytes = spec.observation.size() * spec.observation.element_bytes();
        let frames = if frames > 1 { frames } else { 0 };
        let memory_bytes = size_of::<f32>() * self.policy.model.memory_width(false);
        let fits = |given: &[u8], each: usize| given.is_empty() || given.len() == rows * each;
        let state = (question.frame_stacks.len(), question.memory.len());
        let problem: String = if rows == 0 || question.observations.len() != rows * row_bytes {
            "there is no whole observation".into()
        } else if state != (0, 0) && state != (rows * frames * row_bytes, rows * memory_bytes) {
            format!("`state` is not what this policy gave for {rows} observation(s)")
        } else if !fits(question.starts, 1) {
            format!("`episode_start` has {} flags for {rows} observation(s)", question.starts.len())
        } else if !fits(question.masks, spec.mask_width()) {
            format!("the action masks are not those of {rows} observation(s)")
        } else if !all_finite(&latest.numbers(spec.observation)) {
            "the observation has a NaN or an infinity".into()
        } else {
            return Ok(());
        };
        Err(Error::input(problem))
    }
}

fn set_flags(flags: &mut [bool], given: &[u8], otherwise: bool) {
    flags.fill(otherwise);
    flags.iter_mut().zip(given).for_each(|(flag, byte)| *flag = *byte != 0);
}
