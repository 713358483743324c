//! A worker's steps, as rows for the buffer.

use std::cell::LazyCell;

use serde_bytes::ByteBuf;

use crate::Result;
use crate::algorithm::post_mortem::PostMortem;
use crate::env::vec_env::{Fault, Stepped};
use crate::env::{ObservationSpace, Observations, Outcome};
use crate::policy::{Actor, ActorState, all_finite};
use crate::replay::{Arrival, Entry, Layout};
use crate::workers::{Plan, Recorder};

pub(super) struct Steps {
    pub layout: Layout,
    space: ObservationSpace,
    /// The centre and radius of each continuous dimension. The buffer's actions are from -1 to 1.
    bounds: Vec<(f32, f32)>,
    /// For each row of the batch, of which each environment has so many.
    agents: usize,
    rows: Vec<ByteBuf>,
    /// The first observation that a row could not hold.
    flaw: Option<Fault>,
    /// These have an entry for each environment at each step. The observations are as they were seen.
    observations: Observations,
    actions: Vec<f32>,
    pub rewards: Vec<f32>,
    pub outcomes: Vec<Outcome>,
    pub idle: Vec<bool>,
}

pub(super) fn layout(Plan { model, env_info, .. }: &Plan) -> Layout {
    Layout::new(&model.spec, env_info.observes_bytes).with_hindsight(env_info.relabels)
}

impl Steps {
    pub fn new(plan @ Plan { model, .. }: &Plan) -> Self {
        Self {
            layout: layout(plan),
            space: model.spec.observation,
            bounds: model.rule.squash.iter().flatten().copied().collect(),
            agents: model.spec.agents,
            rows: vec![ByteBuf::new(); plan.rows()],
            flaw: None,
            observations: Observations::zeros(model.spec.observation, 0),
            actions: vec![],
            rewards: vec![],
            outcomes: vec![],
            idle: vec![],
        }
    }

    pub fn clear(&mut self) {
        self.observations.clear();
        self.actions.clear();
        self.rewards.clear();
        self.outcomes.clear();
        self.idle.clear();
        self.rows.iter_mut().for_each(|rows| rows.clear());
    }

    fn write(&mut self, env: usize, entry: &Entry) {
        if let Err((at, value)) = self.layout.write(entry, &mut self.rows[env]) {
            let problem =
                format!("returned {value} in observation[{at}], but its space is of bytes");
            let Fault { environment, error } = Fault::of_row(env, self.agents, problem);
            let error = error.hint("give `observation_space` the dtype float32");
            self.flaw.get_or_insert(Fault { environment, error });
        }
    }

    /// Adds what each environment shows now, with the rest of its frame stack.
    pub fn begin(&mut self, ActorState { context, starts, masks, .. }: &ActorState) {
        for (env, &is_start) in starts.iter().enumerate() {
            let first = if is_start { context.length - 1 } else { 0 };
            for frame in first..context.length {
                let arrival = if frame == first { Arrival::Start } else { Arrival::Frame };
                let (mask, observation) = (
                    row_of(masks, env, starts.len()),
                    (&context.frame_stacks, env * context.length + frame),
                );
                let (action, hindsight) = (&[], &[]);
                self.write(
                    env,
                    &Entry { arrival, reward: 0.0, action, mask, hindsight, observation },
                );
            }
        }
    }

    /// How many have been taken since it was cleared.
    pub fn count(&self) -> usize {
        self.rewards.len() - self.idle.iter().filter(|idle| **idle).count()
    }

    /// Each environment's rows since this was last called.
    pub fn take(&mut self) -> Result<Vec<ByteBuf>, Fault> {
        let rows = self.rows.clone();
        self.rows.iter_mut().for_each(|rows| rows.clear());
        self.flaw.take().map_or(Ok(rows), Err)
    }

    pub fn post_mortem(&self, last: &Stepped) -> Result<Vec<u8>> {
        let (mut file, width) = (PostMortem::of_steps(last), self.bounds.len().max(1));
        file.observations("observations", self.actions.len() / width, &self.observations);
        file.floats("actions", self.actions.len() / width, &self.actions);
        file.floats("rewards", self.rewards.len(), &self.rewards);
        file.finish()
    }
}

/// Row `env` of `envs`.
fn row_of<T>(all: &[T], env: usize, envs: usize) -> &[T] {
    let width = all.len() / envs;
    &all[env * width..][..width]
}

impl Recorder for Steps {
    fn acted(&mut self, actor: &Actor) {
        self.observations.extend(&actor.seen, 0..actor.seen.len());
        self.actions.extend_from_slice(&actor.clipped);
    }

    fn stepped(&mut self, actor: &Actor, stepped: &Stepped) {
        let (envs, mut actions) = (self.rows.len(), actor.clipped.clone());
        for (action, (centre, radius)) in actions.iter_mut().zip(self.bounds.iter().cycle()) {
            *action = if *radius > 0.0 { (*action - centre) / radius } else { 0.0 };
        }
        let space = self.space;
        let finals = LazyCell::new(|| stepped.finals.numbers(space));
        for (env, &outcome) in stepped.outcomes.iter().enumerate() {
            let (reward, action) = (stepped.rewards[env] as f32, row_of(&actions, env, envs));
            let (mask, observation) =
                (row_of(&stepped.masks, env, envs), (&stepped.observations, env));
            let (arrival, hindsight) = (outcome.into(), row_of(&stepped.hindsight, env, envs));
            let mut entry = Entry { arrival, reward, action, mask, hindsight, observation };
            if outcome != Outcome::Running {
                let (mask, observation) =
                    (row_of(&stepped.final_masks, env, envs), (&stepped.finals, env));
                // A terminated episode's last observation is not checked, as only hindsight reads it.
                if !hindsight.is_empty() && !all_finite(row_of(&finals, env, envs)) {
                    entry.hindsight = &[];
                }
                if !stepped.is_idle(env) {
                    self.write(env, &Entry { mask, observation, ..entry });
                }
                entry = Entry {
                    arrival: Arrival::Start,
                    reward: 0.0,
                    action: &[],
                    hindsight: &[],
                    ..entry
                };
            }
            if !stepped.is_absent(env) {
                self.write(env, &entry);
            }
            self.rewards.push(reward);
            self.outcomes.push(outcome);
        }
        self.idle.extend_from_slice(&stepped.idle);
    }
}
