//! The user's own rule for actions, which python/rlkit/_bridge/control.py runs.

use serde_json::{Value, json};

use super::seat::Seat;
use crate::config::Config;
use crate::env::flat::Column;
use crate::env::gym::Errand;
use crate::env::vec_env::{Fault, Stepped, VecEnv};
use crate::env::{Observations, Outcome, Spec, folders};
use crate::math::packed;
use crate::policy::inspect;
use crate::terminal::one_line;
use crate::{Error, Result, host};

pub(crate) struct Controller {
    /// As errors call it.
    title: String,
    errand: Errand,
    /// Its source, as an environment's is logged.
    pub code: Value,
}

impl Controller {
    /// Imports it. Its files are looked for where those of `config`'s environment are.
    pub fn start(name: &str, config: &Config, seed: u64) -> Result<Self> {
        let title = format!("the controller {}", one_line(name));
        let sent = host::get().and_then(|host| host.environments.get(name));
        if sent.is_none() && name.starts_with(host::PREFIX) {
            let problem = format!("{title} was defined in a Python program");
            return Err(Error::input(problem).hint("give it again: in Python, or as FILE.py:NAME"));
        }
        let request = json!({"command": "control", "name": name, "sent": sent, "folders": folders(config), "seed": seed});
        let mut errand =
            Errand::start("starting the controller", "NumPy").map_err(|error| error.at(&title))?;
        let (code, _) = errand.ask(config, &request, &[]).map_err(|error| error.at(&title))?;
        Ok(Self { title, errand, code })
    }
}

pub(super) struct Controlling<'a> {
    controller: &'a mut Controller,
    config: &'a Config,
    spec: Spec,
    columns: Vec<Column>,
    /// For each row that is in an episode: which of all that is, and the step that it acts at next.
    turns: Vec<Option<[u64; 2]>>,
    episodes: u64,
    actions: Vec<f32>,
}

impl<'a> Controlling<'a> {
    pub fn new(
        controller: &'a mut Controller,
        config: &'a Config,
        spec: &Spec,
        rows: usize,
    ) -> Self {
        let columns = spec.action_columns();
        let mut action = vec![0.0; columns.len()];
        spec.action.clip(&mut action);
        let (turns, actions) = (vec![None; rows], action.repeat(rows));
        Self { controller, config, spec: spec.clone(), columns, turns, episodes: 0, actions }
    }

    /// Those of every row. An environment that is not in Python has one plain array, which this describes.
    fn observations(&self, batch: &mut dyn VecEnv, stepped: &Stepped) -> Result<(Value, Vec<u8>)> {
        let space = self.spec.observation;
        let shape = space.image().map_or(vec![space.size()], |image| image.shape());
        Ok(match &stepped.observations {
            _ if batch.runs_in_python() => {
                (Value::Null, batch.pickled_observations().map_err(|fault| fault.error)?)
            }
            Observations::Floats(values) => {
                (json!({"dtype": "<f4", "shape": shape}), packed::to_bytes(values))
            }
            Observations::Bytes(bytes) => (json!({"dtype": "u1", "shape": shape}), bytes.clone()),
        })
    }
}

impl Seat for Controlling<'_> {
    fn observe(&mut self, stepped: &Stepped) -> Result<(), Fault> {
        for (turn, &outcome) in self.turns.iter_mut().zip(&stepped.outcomes) {
            turn.take_if(|_| outcome != Outcome::Running);
        }
        inspect(stepped, self.spec.observation)
    }

    fn act(&mut self, batch: &mut dyn VecEnv, stepped: &Stepped) -> Result<()> {
        let (layout, mut turns) = ((self.episodes == 0).then(|| self.spec.action_arrays()), vec![]);
        for (row, turn) in
            self.turns.iter_mut().enumerate().filter(|(row, _)| !stepped.is_absent(*row))
        {
            let [episode, step] = turn.get_or_insert_with(|| {
                self.episodes += 1;
                [self.episodes - 1, 0]
            });
            turns.push((row, *episode, *step));
            *step += 1;
        }
        let (array, payload) = self.observations(batch, stepped)?;
        let request = json!({"command": "next", "actions": layout, "array": array, "rows": self.turns.len(), "turns": turns});
        let (Controller { title, errand, .. }, width) = (&mut *self.controller, self.columns.len());
        let (_, reply) =
            errand.ask(self.config, &request, &payload).map_err(|error| error.at(&title))?;
        for ((row, episode, step), values) in
            turns.into_iter().zip(reply.as_chunks().0.chunks(width))
        {
            let action = &mut self.actions[row * width..][..width];
            let put = |(column, &value): (&Column, &[u8; 8])| {
                column.put(f64::from_le_bytes(value), true, action)
            };
            (self.columns.iter().zip(values).try_for_each(put)).map_err(|problem| {
                Error::input(format!("{title}: episode {episode}, step {step}: {problem}"))
            })?;
        }
        Ok(())
    }

    fn chosen(&self) -> &[f32] {
        &self.actions
    }
}
