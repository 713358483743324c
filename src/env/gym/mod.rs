//! Gymnasium environments, stepped by a Python process that runs python/bridge/.

mod bounds;
mod channel;
mod journal;
mod memory;
mod process;
mod replay;
mod start;

use serde_json::{Value, json};

use super::batch::{Batch, Fault, Restored, Saved, Stepped, Warnings};
use super::{Frame, Spec, each_type};
use crate::env::Outcome;
use crate::rope::Rope;
use crate::terminal::warn;
use crate::{Error, Result};
use bounds::Limits;
use channel::{Channel, Problem};
use journal::{Journal, Marks};
use memory::Memory;

/// The kind of warning for an observation beyond its bounds, as in python/bridge/suspects.py.
pub(super) const OUTSIDE_SPACE: &str = "outside space";

/// How Python relates to the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Session {
    /// It has no input, outlasts Ctrl+C, and is held to `env.timeout`.
    Background,
    /// It has the terminal and all the time it wants, so that `breakpoint()` works.
    Attached,
    /// Attached, and an exception opens the debugger.
    PostMortem,
    /// Attached, but a repeat of what has been seen, so `breakpoint()` does nothing.
    Repeat,
}

pub(crate) struct Bridge {
    channel: Channel,
    memory: Memory,
    spec: Spec,
    opened: start::Opened,
    description: String,
    seeds: Vec<u64>,
    journals: Vec<Journal>,
    /// Room for the outcomes or the masks of all environments.
    bytes: Vec<u8>,
    /// Until an observation has been found beyond them.
    limits: Option<Limits>,
    warnings: Warnings,
}

impl Bridge {
    /// The observation and the action space, as Gymnasium prints them.
    pub fn spaces(&self) -> &[String; 2] {
        &self.opened.spaces
    }

    fn request(&mut self, request: Value, payload: &[u8]) -> Result<(Value, Vec<u8>), Fault> {
        let reply = self.channel.request(&request, payload, &self.memory);
        reply.map_err(|problem| self.fault(*problem))
    }

    /// Once it has started, whatever an environment does wrong is a failure and not bad input.
    fn fault(&self, problem: Problem) -> Fault {
        let environment = usize::try_from(self.memory.progress()[0]).ok();
        Fault { environment, error: Problem { input: false, ..problem }.into_error() }
    }

    /// Python resets an environment by itself, so the seed has to be there beforehand.
    fn offer_seed(&mut self, index: usize) {
        let seed = self.journals[index].next_seed(self.seeds[index]);
        self.memory.write(self.memory.at.seeds, index, &[seed]);
    }

    fn begin_episode(&mut self, index: usize) {
        self.journals[index].begin_episode();
        self.offer_seed(index);
    }

    fn read_observations(&mut self, out: &mut Stepped) {
        let Self { memory, bytes, .. } = self;
        each_type!((rows = &mut out.observations) => memory.read(memory.at.observations, 0, rows));
        for (at, masks) in
            [(memory.at.masks, &mut out.masks), (memory.at.final_masks, &mut out.final_masks)]
        {
            let bytes = &mut bytes[..masks.len()];
            memory.read(at, 0, bytes);
            masks.iter_mut().zip(bytes).for_each(|(allowed, byte)| *allowed = *byte != 0);
        }
        if let Some(breach) = self.limits.as_ref().and_then(|own| own.breach(&out.observations)) {
            self.limits = None;
            self.warnings.insert(OUTSIDE_SPACE.into(), breach);
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if let Err(problem) = self.channel.close(&self.memory) {
            warn(format_args!("not every environment was closed: {}", problem.message));
        }
    }
}

impl Batch for Bridge {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn set_step(&mut self, step: u64) {
        self.memory.write(self.memory.at.run, 0, &[step as i64]);
    }

    fn reset(&mut self, out: &mut Stepped) -> Result<(), Fault> {
        (0..self.seeds.len()).for_each(|index| self.offer_seed(index));
        self.request(json!({"command": "reset"}), &[])?;
        (0..self.seeds.len()).for_each(|index| self.begin_episode(index));
        self.read_observations(out);
        Ok(())
    }

    fn step(&mut self, actions: &[f32], out: &mut Stepped) -> Result<(), Fault> {
        let (at, envs) = (self.memory.at, self.seeds.len());
        self.memory.write(at.actions, 0, actions);
        let (said, _) = self.channel.step(&self.memory).map_err(|problem| self.fault(*problem))?;
        if !said.is_null() {
            self.warnings.extend(serde_json::from_value::<Warnings>(said).map_err(Error::failed)?);
        }
        self.memory.read(at.rewards, 0, &mut out.rewards);
        self.memory.read(at.outcomes, 0, &mut self.bytes[..envs]);
        let (size, keys) = (self.spec.observation.size(), out.info.len() / envs);
        for (index, action) in actions.chunks_exact(actions.len() / envs).enumerate() {
            out.outcomes[index] = match self.bytes[index] {
                0 => Outcome::Running,
                1 => Outcome::Terminated,
                _ => Outcome::Truncated,
            };
            if out.outcomes[index] == Outcome::Running {
                self.journals[index].record(action, out.rewards[index]);
                continue;
            }
            each_type!((rows = &mut out.finals) => {
                self.memory.read(at.finals, index * size, &mut rows[index * size..][..size]);
            });
            self.memory.read(at.info, index * keys, &mut out.info[index * keys..][..keys]);
            self.begin_episode(index);
        }
        self.read_observations(out);
        Ok(())
    }

    fn save(&mut self) -> Result<Saved> {
        if self.opened.bookmarks {
            let marks = self.request(json!({"command": "bookmarks"}), &[]).map_err(|f| f.error)?.0;
            let marks: Vec<Marks> = serde_json::from_value(marks).map_err(Error::failed)?;
            self.journals.iter_mut().zip(marks).for_each(|(journal, marks)| journal.mark(marks));
        }
        for index in 0..self.journals.len() {
            self.journals[index].observation = self.observation_checksum(index);
        }
        let actions = self.journals.iter_mut().map(Journal::take_actions).collect();
        Ok(Saved {
            state: rmp_serde::to_vec_named(&self.journals).map_err(Error::failed)?,
            actions,
        })
    }

    fn restore(&mut self, state: &[u8], actions: &[Rope]) -> Result<Restored, Fault> {
        self.go_back(state, actions)
    }

    fn render(&mut self) -> Result<Option<Frame>> {
        let (shape, rgb) = self.request(json!({"command": "render"}), &[]).map_err(|f| f.error)?;
        let shape: Option<(usize, usize)> = serde_json::from_value(shape).map_err(Error::failed)?;
        Ok(shape.map(|(height, width)| Frame::new(width, height, rgb)))
    }

    fn runs_in_python(&self) -> bool {
        true
    }

    fn has_died(&mut self) -> bool {
        self.channel.has_ended()
    }

    fn observes_bytes(&self) -> bool {
        self.opened.observes_bytes
    }

    fn frame_rate(&self) -> Option<f64> {
        self.opened.frame_rate
    }

    /// `{hash, python, folders, working_folder, packages: {name: version}, files: {path: text}}`. `files` has the
    /// user's own modules, each under its path from the first of `folders` that holds it, else from
    /// where it was imported; no path is absolute or has `..`. `hash` covers those modules alone.
    /// Past 4 MiB of text, the rest are hashed and named in `left_out`.
    fn code(&self) -> Option<Value> {
        Some(self.opened.code.clone())
    }

    fn step_limit(&self) -> Option<u64> {
        self.opened.step_limit
    }

    fn take_warnings(&mut self) -> Warnings {
        std::mem::take(&mut self.warnings)
    }

    fn describe(&self) -> Option<String> {
        Some(self.description.clone())
    }
}
