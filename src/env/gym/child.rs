//! One Python process, and the environments that it steps.

use std::ops::Range;

use serde_json::{Value, json};

use super::channel::{Channel, Problem};
use super::journal::{Journal, Marks};
use super::memory::Memory;
use super::start::Kind;
use crate::env::goals::HINDSIGHT_WIDTH;
use crate::env::vec_env::{Fault, Stepped, Warnings};
use crate::env::{Outcome, Spec, each_type};
use crate::{Error, Result};

/// As in python/rlkit/_bridge/values.py.
const RUNNING: u8 = 0;
const TRUNCATED: u8 = 2;
const IDLE: u8 = 3;
const HELD: u8 = 4;

pub(super) struct Child {
    pub channel: Channel,
    pub memory: Memory,
    pub spec: Spec,
    pub kind: Kind,
    /// Which of the bridge's environments it has.
    pub envs: Range<usize>,
    /// For each of them, or for all together if they are one batch.
    pub seeds: Vec<u64>,
    pub journals: Vec<Journal>,
    /// Room for the outcomes or the masks of all its rows.
    pub bytes: Vec<u8>,
}

impl Child {
    fn rows(&self) -> Range<usize> {
        self.envs.start * self.spec.agents..self.envs.end * self.spec.agents
    }

    pub fn request(&mut self, request: Value, payload: &[u8]) -> Result<(Value, Vec<u8>), Fault> {
        let reply = self.channel.request(&request, payload, &self.memory);
        reply.map_err(|problem| self.fault(*problem))
    }

    /// Once it has started, whatever an environment does wrong is a failure and not bad input. But
    /// only an episode's end shows that a batch needs `env.autoreset`.
    pub fn fault(&self, problem: Problem) -> Fault {
        let local_index = usize::try_from(self.memory.progress()[0]).ok();
        let environment = local_index.map(|index| self.envs.start + index);
        let input = problem.key.as_deref() == Some("env.autoreset");
        Fault { environment, error: Problem { input, ..problem }.into_error() }
    }

    /// Python resets an environment by itself, so the seed has to be there beforehand.
    pub fn offer_seed(&mut self, index: usize) {
        let seed = self.journals[index].next_seed(self.seeds[index]);
        self.memory.write(self.memory.at.seeds, index, &[seed]);
    }

    fn begin_episode(&mut self, index: usize) {
        self.journals[index].begin_episode();
        self.offer_seed(index);
    }

    pub fn reset(&mut self) -> Result<(), Fault> {
        (0..self.journals.len()).for_each(|index| self.offer_seed(index));
        self.request(json!({"command": "reset"}), &[])?;
        (0..self.journals.len()).for_each(|index| self.begin_episode(index));
        Ok(())
    }

    /// Fills `flags` from the array of bytes at this offset.
    fn read_flags(&mut self, at: usize, flags: &mut [bool]) {
        let bytes = &mut self.bytes[..flags.len()];
        self.memory.read(at, 0, bytes);
        flags.iter_mut().zip(bytes).for_each(|(flag, byte)| *flag = *byte != 0);
    }

    /// Fills in its rows of what is acted on next.
    pub fn read_observations(&mut self, out: &mut Stepped) {
        let (at, rows, size) = (self.memory.at, self.rows(), self.spec.observation.size());
        each_type!((observations = &mut out.observations) => {
            self.memory.read(at.observations, 0, &mut observations[scaled(&rows, size)]);
        });
        if self.spec.masked {
            let mask_span = scaled(&rows, self.spec.mask_width());
            self.read_flags(at.masks, &mut out.masks[mask_span.clone()]);
            self.read_flags(at.final_masks, &mut out.final_masks[mask_span]);
        }
        if self.kind != Kind::Copies {
            self.read_flags(at.absent, &mut out.absent[rows]);
        }
    }

    /// Starts a step, given the actions of all processes, `width` to a row.
    pub fn begin_step(&mut self, actions: &[f32], width: usize) -> Result<(), Fault> {
        self.memory.write(self.memory.at.actions, 0, &actions[scaled(&self.rows(), width)]);
        self.channel.begin_step().map_err(|problem| self.fault(*problem))
    }

    /// Waits for that step, and fills in its rows of `out`. Gives any new warnings.
    pub fn end_step(
        &mut self,
        actions: &[f32],
        width: usize,
        out: &mut Stepped,
    ) -> Result<Option<Warnings>, Fault> {
        let (said, _) = self.channel.end_step(&self.memory).map_err(|why| self.fault(*why))?;
        let (at, rows, size) = (self.memory.at, self.rows(), self.spec.observation.size());
        self.memory.read(at.rewards, 0, &mut out.rewards[rows.clone()]);
        if !out.scores.is_empty() {
            self.memory.read(at.scores, 0, &mut out.scores[rows.clone()]);
        }
        if !out.hindsight.is_empty() {
            self.memory.read(at.hindsight, 0, &mut out.hindsight[scaled(&rows, HINDSIGHT_WIDTH)]);
        }
        self.memory.read(at.outcomes, 0, &mut self.bytes[..rows.len()]);
        for (local_row, (row, &byte)) in rows.zip(&self.bytes).enumerate() {
            out.outcomes[row] = match byte {
                RUNNING | HELD => Outcome::Running,
                TRUNCATED => Outcome::Truncated,
                _ => Outcome::Terminated,
            };
            out.idle.get_mut(row).into_iter().for_each(|idle| *idle = byte >= IDLE);
            if byte != RUNNING && byte < IDLE {
                each_type!((finals = &mut out.finals) => {
                    self.memory.read(at.finals, local_row * size, &mut finals[row * size..][..size]);
                });
            }
        }
        if !out.ends.is_empty() {
            self.read_flags(at.ends, &mut out.ends[self.envs.clone()]);
        }
        if out.info_keys > 0 {
            self.memory.read(at.info, 0, &mut out.info[scaled(&self.envs, out.info_keys)]);
        }
        if self.kind != Kind::VecEnv {
            self.record(actions, width, out);
        }
        self.read_observations(out);
        Ok(serde_json::from_value(said).map_err(Error::failed)?)
    }

    fn record(&mut self, actions: &[f32], width: usize, out: &Stepped) {
        for (index, env) in self.envs.clone().enumerate() {
            let rows = scaled(&(env..env + 1), self.spec.agents);
            // A game that goes on after a lost life has been reset all the same.
            let was_reset = match self.kind {
                Kind::Agents => out.has_ended(env),
                _ => out.outcomes[env] != Outcome::Running,
            };
            match was_reset {
                true => self.begin_episode(index),
                false => self.journals[index]
                    .record(&actions[scaled(&rows, width)], out.rewards[rows].iter().sum()),
            }
        }
    }

    /// Brings the journals up to date for a save.
    pub fn mark(&mut self, has_bookmarks: bool) -> Result<(), Fault> {
        if has_bookmarks {
            let (marks, _) = self.request(json!({"command": "bookmarks"}), &[])?;
            let marks: Vec<Marks> = serde_json::from_value(marks).map_err(Error::failed)?;
            self.journals.iter_mut().zip(marks).for_each(|(journal, marks)| journal.mark(marks));
        }
        for index in 0..self.journals.len() {
            self.journals[index].observation = self.observation_checksum(index);
        }
        Ok(())
    }
}

/// Where these rows lie in an array with `width` numbers to a row.
#[inline]
fn scaled(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}
