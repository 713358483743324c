//! Checks recorded steps against the spaces, and puts them into a buffer.

use std::ops::Range;

use indicatif::HumanBytes;

use super::Steps;
use super::array::Array;
use crate::config::Config;
use crate::env::flat::{Column, ColumnKind};
use crate::env::gym::Limits;
use crate::env::{ActionEntry, Form, Image, Observations, Outcome, Spec};
use crate::math::distribution::groups;
use crate::math::moments::Moments;
use crate::nn::graph::op::size;
use crate::policy::sides;
use crate::replay::{Arrival, Entry, Layout, Replay, Shape};
use crate::terminal::{grouped, one_line};
use crate::{Error, Result, memory};

const MAX_STEPS: u64 = 2_000_000_000;
/// The rest is for the networks, any replay buffer, and the system.
const USABLE: f64 = 0.8;

/// What the steps have to fit.
pub(super) struct Task {
    pub spec: Spec,
    pub limits: Option<Limits>,
}

/// Where a step is in its source. Each counts from 0.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub episode: u64,
    pub step: u64,
    /// In a source that has all episodes in one array.
    pub row: Option<usize>,
}

pub(super) struct Builder {
    pub place: Place,
    steps: Steps,
    limits: Option<Limits>,
    layout: Layout,
    arrays: Vec<(Form, Option<Image>, Range<usize>)>,
    /// Whether an observation's choices come as one-hot vectors, rather than as a number each.
    is_one_hot: bool,
    columns: Vec<Column>,
    /// What was seen last, and what was done before that.
    observation: Observations,
    numbers: Vec<f32>,
    mask: Vec<bool>,
    action: Vec<f32>,
    reward: f32,
    /// The episode's rewards so far.
    total: Option<f64>,
    row: Vec<u8>,
}

impl Builder {
    /// For at most so many `steps`, with arrays like these.
    pub fn new(
        config: &Config,
        Task { spec, limits }: Task,
        steps: u64,
        observations: &Array,
        actions: &Array,
    ) -> Result<Self> {
        let (arrays, columns) = (spec.arrays(), spec.action_columns());
        let as_given: usize = arrays.iter().map(|(form, ..)| size(&form.shape)).sum();
        let flat: usize = arrays
            .iter()
            .map(|(_, image, numbers)| image.map_or(numbers.len(), |image| image.size()))
            .sum();
        let whole = if let [(form, ..)] = &arrays[..] { form.shape.clone() } else { vec![flat] };
        let fits = |array: &Array, shape: &[usize], flat: &[usize]| {
            sides(&array.shape) == sides(shape)
                || sides(&array.shape).len() == 1 && flat.contains(&array.width())
        };
        let seen = Vec::from_iter(spec.entries.iter().map(|entry| entry.name.clone()));
        let done = Vec::from_iter(spec.action_entries.iter().map(ActionEntry::name));
        for (array, shape, flat, entries) in [
            (observations, &whole, [as_given, flat], seen),
            (actions, &spec.action_shape, [columns.len(); 2], done),
        ] {
            if !fits(array, shape, &flat) {
                let Array { name, shape: found, .. } = array;
                let error = Error::input(format!(
                    "episode 0, step 0: `{name}` has the shape {found:?}, but its space has {shape:?}"
                ));
                if entries.is_empty() {
                    return Err(error);
                }
                let (width, entries) = (flat[0], one_line(&entries.join(", ")).into_owned());
                return Err(error.hint(format!(
                    "give {entries} in that order, which is {width} numbers with one for each choice"
                )));
            }
        }
        let shape = Shape {
            layout: Layout::new(&spec, observations.dtype.is_bytes()),
            // A step may be an episode. What is never used costs nothing.
            capacity: 2 * steps.clamp(1, MAX_STEPS),
            envs: 1,
            context: config.env.context,
            alpha: None,
            half_life: None,
            gamma: config.replay_discount().unwrap_or(1.0),
            notes_values: config.model.critic.atoms > 1,
        };
        let (needed, there_is) =
            (steps.saturating_mul(shape.bytes_per_row()), memory::limit().unwrap_or(u64::MAX));
        if steps > MAX_STEPS || needed as f64 > USABLE * there_is as f64 {
            let (needed, there_is) = (HumanBytes(needed), HumanBytes(there_is));
            return Err(Error::input(format!(
                "its {} steps need about {needed} of memory, and there is {there_is}",
                grouped(steps)
            ))
            .hint("data may have two billion steps, in four fifths of the memory"));
        }
        Ok(Self {
            place: Place::default(),
            limits,
            layout: shape.layout,
            arrays,
            is_one_hot: observations.width() == flat && flat != as_given,
            action: vec![0.0; columns.len()],
            columns,
            observation: Observations::zeros(spec.observation, 1),
            numbers: vec![0.0; spec.observation.numbers()],
            mask: vec![true; spec.mask_width()],
            reward: 0.0,
            total: None,
            row: vec![],
            steps: Steps {
                spec,
                replay: Replay::new(shape),
                count: 0,
                episodes: 0,
                returns: None,
                warnings: vec![],
            },
        })
    }

    fn placed(&self, problem: impl std::fmt::Display) -> String {
        let Place { episode, step, row } = self.place;
        format!(
            "episode {episode}, step {step}{}: {problem}",
            row.map_or(String::new(), |row| format!(" (row {row})"))
        )
    }

    pub fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        Error::input(self.placed(problem))
    }

    /// The row that was read last, which has to be true or false.
    pub fn flag(&self, flags: &Array) -> Result<bool> {
        match flags.values[..] {
            [value @ (0.0 | 1.0)] => Ok(value == 1.0),
            _ => Err(self.refuse(format_args!(
                "`{}` is {:?}, which is neither true nor false",
                flags.name, flags.values
            ))),
        }
    }

    /// Takes the rows that were read last as the next observation, and as what it allows.
    pub fn see(&mut self, observations: &Array, masks: Option<&Array>) -> Result<()> {
        self.flatten(&observations.values).map_err(|(at, flaw)| {
            self.refuse(format_args!(
                "`{}[{at}]` is {}{flaw}",
                observations.name, observations.values[at] as f32
            ))
        })?;
        if let Some(breach) = self.limits.as_ref().and_then(|limits| limits.breach(&self.numbers)) {
            self.limits = None;
            self.steps.warnings.push(format!(
                "`data.source`: {}; are its units the environment's?",
                self.placed(breach)
            ));
        }
        self.mask.fill(true);
        if let Some(masks) = masks.filter(|_| !self.mask.is_empty()) {
            if masks.width() != self.mask.len() {
                let (found, options) = (masks.width(), self.mask.len());
                return Err(self.refuse(format_args!(
                    "`{}` has {found} entries, for {options} options",
                    masks.name
                )));
            }
            self.mask
                .iter_mut()
                .zip(&masks.values)
                .for_each(|(allowed, value)| *allowed = *value != 0.0);
            self.steps.spec.action.distribution().relax(&mut self.mask);
        }
        Ok(())
    }

    /// Into rlkit's own row. Fails with the index of a value, and what is wrong with it.
    fn flatten(&mut self, values: &[f64]) -> Result<(), (usize, String)> {
        if let Some(at) = values.iter().position(|&value| !(value as f32).is_finite()) {
            return Err((at, String::new()));
        }
        let mut at = 0;
        for (Form { path, counts, starts, .. }, image, span) in &self.arrays {
            let numbers = &mut self.numbers[span.clone()];
            if let (Some(image), Observations::Bytes(bytes)) = (image, &mut self.observation) {
                for pixel in &mut bytes[image.start..][..image.size()] {
                    *pixel = values[at] as u8;
                    if f64::from(*pixel) != values[at] {
                        return Err((at, ", but a pixel is a whole number from 0 to 255".into()));
                    }
                    at += 1;
                }
            } else if counts.is_empty() || self.is_one_hot {
                numbers
                    .iter_mut()
                    .zip(&values[at..])
                    .for_each(|(number, value)| *number = *value as f32);
                at += numbers.len();
            } else {
                numbers.fill(0.0);
                let mut first = 0;
                for (&count, &start) in counts.iter().zip(starts) {
                    let (index, name) = (
                        values[at] - start as f64,
                        path.last().map_or("its space", String::as_str),
                    );
                    if index.fract() != 0.0 || !(0.0..count as f64).contains(&index) {
                        let last = start + count as i64 - 1;
                        return Err((
                            at,
                            format!(
                                ", but the choices of {} are from {start} to {last}",
                                one_line(name)
                            ),
                        ));
                    }
                    numbers[first + index as usize] = 1.0;
                    (first, at) = (first + count, at + 1);
                }
            }
        }
        match &mut self.observation {
            Observations::Floats(row) => row.copy_from_slice(&self.numbers),
            Observations::Bytes(row) => row
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(&self.numbers)
                .for_each(|(bytes, number)| *bytes = number.to_le_bytes()),
        }
        Ok(())
    }

    /// Takes the rows that were read last as what was done there, and what that earned.
    pub fn act(&mut self, actions: &Array, rewards: Option<&Array>) -> Result<()> {
        let mut values = self.columns.iter().zip(&actions.values);
        let put =
            values.try_for_each(|(column, &value)| column.put(value, false, &mut self.action));
        put.map_err(|problem| self.refuse(problem))?;
        if !self.mask.is_empty() {
            let counts = self.steps.spec.action.distribution().choices;
            let choices = self
                .columns
                .iter()
                .filter(|column| matches!(column.kind, ColumnKind::Choice { .. }));
            let is_forbidden =
                |(column, allowed): &(&Column, &[bool])| !allowed[self.action[column.at] as usize];
            if let Some((column, _)) = choices.zip(groups(&self.mask, &counts)).find(is_forbidden) {
                return Err(self.refuse(format_args!(
                    "`{}` is {}, which its mask forbids",
                    column.name,
                    column.value(&self.action)
                )));
            }
        }
        let Some(Array { name, values, .. }) = rewards else { return Ok(()) };
        self.reward = match values[..] {
            [reward] if (reward as f32).is_finite() => reward as f32,
            [reward] => return Err(self.refuse(format_args!("`{name}` is {}", reward as f32))),
            _ => {
                return Err(
                    self.refuse(format_args!("`{name}` has {} numbers for one step", values.len()))
                );
            }
        };
        *self.total.get_or_insert(0.0) += values[0];
        Ok(())
    }

    /// An episode starts with what was seen last.
    pub fn begin(&mut self) {
        self.count_return();
        self.steps.episodes += 1;
        self.append(Arrival::Start);
    }

    /// What was done last has led to what was seen last.
    pub fn arrive(&mut self, outcome: Outcome) {
        self.steps.count += 1;
        self.append(outcome.into());
    }

    fn append(&mut self, arrival: Arrival) {
        let Self { reward, ref action, ref mask, ref observation, .. } = *self;
        let entry =
            Entry { arrival, reward, action, mask, hindsight: &[], observation: (observation, 0) };
        self.row.clear();
        self.layout.write(&entry, &mut self.row).expect("only bytes are kept as bytes");
        self.steps.replay.append(0, &self.row, &mut std::iter::empty());
    }

    fn count_return(&mut self) {
        if let Some(total) = self.total.take() {
            self.steps.returns.get_or_insert_default().merge(&Moments::of(&[total], 1));
        }
    }

    pub fn finish(mut self) -> Result<Steps> {
        if self.steps.count == 0 {
            return Err(Error::input("it has no step that says what came next")
                .hint("add `next_observations`"));
        }
        self.count_return();
        Ok(self.steps)
    }
}
