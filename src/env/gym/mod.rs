//! Gymnasium environments, stepped by a Python process that runs python/bridge/.

mod channel;
mod journal;
mod memory;
mod process;
mod start;

use serde_json::{Value, json};

use super::batch::{Batch, Fault, Restored, Saved, Stepped};
use super::{Frame, Spec, each_type};
use crate::env::Outcome;
use crate::rope::Rope;
use crate::{Error, Result};
use channel::{Channel, Problem};
use journal::{Journal, Marks};
use memory::Memory;

/// How Python relates to the terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Session {
    /// It has no input, outlasts Ctrl+C, and is held to `env.timeout`.
    Background,
    /// It has the terminal and all the time it wants, so that `breakpoint()` works.
    Attached,
    /// Attached, and an exception opens the debugger.
    PostMortem,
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
}

impl Bridge {
    /// The observation and the action space, as Gymnasium prints them.
    pub fn spaces(&self) -> &[String; 2] {
        &self.opened.spaces
    }

    fn request(&mut self, request: Value, payload: &[u8]) -> Result<(Value, Vec<u8>), Fault> {
        let reply = self.channel.request(&request, payload, Some(&self.memory));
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
    }

    fn observation_checksum(&self, index: usize) -> u32 {
        let space = self.spec.observation;
        let mut row = vec![0u8; space.size() * if space.is_image() { 1 } else { size_of::<f32>() }];
        self.memory.read(self.memory.at.observations, index * row.len(), &mut row);
        crc32fast::hash(&row)
    }

    /// Says why, if the episode did not come out as its journal has it.
    fn replay(&mut self, index: usize, saved: Option<&Rope>) -> Result<Option<String>, Fault> {
        let actions = self.journals[index].reopen(saved.map(Rope::to_vec).unwrap_or_default());
        let journal = &self.journals[index];
        if journal.too_long {
            return Ok(Some("an episode was too long to replay".into()));
        }
        let seed = journal.current_seed(self.seeds[index]);
        let episode = json!({"index": index, "seed": seed, "marks": journal.marks});
        let request = json!({"command": "replay", "episode": episode});
        match self.channel.request(&request, &actions, Some(&self.memory)) {
            Ok((Value::String(generator), _)) => {
                return Ok(Some(format!(
                    "their steps all draw from one generator, `{generator}`; use `self.np_random`"
                )));
            }
            Ok(_) => {}
            // Actions that were legal then may not be in an episode that went another way.
            Err(problem) if problem.key.is_some() => {
                let why = "the environment raised an exception when its episode was replayed";
                return Ok(Some(why.into()));
            }
            Err(problem) => return Err(self.fault(*problem)),
        }
        let (mut reward, mut outcome) = ([0.0f64], [0u8]);
        self.memory.read(self.memory.at.rewards, index, &mut reward);
        self.memory.read(self.memory.at.outcomes, index, &mut outcome);
        let same = (reward, outcome, self.observation_checksum(index))
            == ([journal.reward], [0], journal.observation);
        Ok((!same).then(|| {
            "replaying an episode from its seed and actions gave a different result".into()
        }))
    }
}

impl Batch for Bridge {
    fn spec(&self) -> &Spec {
        &self.spec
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
        self.channel.step(&self.memory).map_err(|problem| self.fault(*problem))?;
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
            self.journals.iter_mut().zip(marks).for_each(|(journal, marks)| journal.marks = marks);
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
        match rmp_serde::from_slice::<Vec<Journal>>(state) {
            Ok(journals) if journals.len() == self.seeds.len() => self.journals = journals,
            _ => return Ok(Restored::No("they were saved by another kind of environment".into())),
        }
        let mut restored = Restored::Exactly;
        for index in 0..self.journals.len() {
            if let Some(reason) = self.replay(index, actions.get(index))? {
                restored = Restored::No(reason);
                break;
            }
            self.offer_seed(index);
        }
        // Copies may share a generator, which the replays have left wherever the last one did.
        let states: Vec<_> = self.journals.iter().map(|own| &own.marks.generators).collect();
        self.request(json!({"command": "generators", "states": states}), &[])?;
        Ok(restored)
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

    /// `{hash, python, folders, packages: {name: version}, files: {path: text}}`. `files` has the
    /// user's own modules, each under its path from the first of `folders` that holds it, else from
    /// where it was imported; no path is absolute or has `..`. `hash` covers those modules alone.
    /// Past 4 MiB of text, the rest are hashed and named in `left_out`.
    fn code(&self) -> Option<Value> {
        Some(self.opened.code.clone())
    }

    fn describe(&self) -> Option<String> {
        Some(self.description.clone())
    }
}
