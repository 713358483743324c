//! One observation, with the step that led to it, as bytes. Workers send this, the buffer holds it
//! and segments store it, so **it is a stored format**; docs/formats.md has it.

use std::ops::Range;

use super::hindsight;
use crate::env::{Observations, Outcome, Spec, le_floats};

const LINK: Range<usize> = 0..4;
const ARRIVAL: usize = 4;
const REWARD: Range<usize> = 5..9;

/// How an observation came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// Nothing came before it.
    Start = 0,
    /// It follows the one before by a step that is not known, so it serves only in frame stacks.
    Frame = 1,
    Running = 2,
    Terminated = 3,
    Truncated = 4,
}

impl From<Outcome> for Arrival {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Running => Self::Running,
            Outcome::Terminated => Self::Terminated,
            Outcome::Truncated => Self::Truncated,
        }
    }
}

impl Arrival {
    pub(super) fn is_step(self) -> bool {
        !matches!(self, Self::Start | Self::Frame)
    }
}

/// What a row is made of.
pub(crate) struct Entry<'a> {
    pub arrival: Arrival,
    /// Those of the step. Where there is none, the action may be empty.
    pub reward: f32,
    pub action: &'a [f32],
    /// What is allowed next. It may be empty where nothing is chosen on it.
    pub mask: &'a [bool],
    /// As in [`Stepped`](crate::env::vec_env::Stepped). It is empty if it relabels no step.
    pub hindsight: &'a [f32],
    /// Some observations, and which of them it is.
    pub observation: (&'a Observations, usize),
}

/// The sizes of a row's parts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(super) action: usize,
    pub(super) mask: usize,
    pub(super) relabels: bool,
    observation: usize,
    /// Whether an observation has a byte for each number, rather than an f32.
    bytes: bool,
}

impl Layout {
    pub fn new(spec: &Spec, observes_bytes: bool) -> Self {
        let (action, observation) = (spec.action.distribution().width(), spec.observation.size());
        Self {
            action,
            mask: spec.mask_width(),
            relabels: false,
            observation,
            bytes: observes_bytes || spec.observation.has_pixels(),
        }
    }

    /// With room for the steps that a row relabels, or without.
    pub fn with_hindsight(self, relabels: bool) -> Self {
        Self { relabels, ..self }
    }

    #[inline]
    fn mask_at(&self) -> usize {
        REWARD.end + 4 * self.action
    }

    #[inline]
    pub(super) fn hindsight(&self) -> Range<usize> {
        let start = self.mask_at() + self.mask;
        start..start + if self.relabels { hindsight::BYTES } else { 0 }
    }

    #[inline]
    fn observation_at(&self) -> usize {
        self.hindsight().end
    }

    /// In bytes.
    #[inline]
    pub fn width(&self) -> usize {
        self.observation_at() + self.observation * if self.bytes { 1 } else { 4 }
    }

    /// Appends a row. Fails with the place and value of a number that should be a byte and is not.
    pub fn write(&self, entry: &Entry, rows: &mut Vec<u8>) -> Result<(), (usize, f32)> {
        let start = rows.len();
        rows.resize(start + self.width(), 0);
        let (row, observation) = rows[start..].split_at_mut(self.observation_at());
        row[ARRIVAL] = entry.arrival as u8;
        write_floats(&[entry.reward], &mut row[REWARD]);
        write_floats(entry.action, &mut row[REWARD.end..]);
        row[self.mask_at()..].iter_mut().zip(entry.mask).for_each(|(to, &from)| *to = from.into());
        hindsight::write(entry.hindsight, &mut row[self.hindsight()]);

        let (observations, index) = entry.observation;
        let span = index * self.observation..(index + 1) * self.observation;
        match observations {
            _ if entry.arrival == Arrival::Terminated && entry.hindsight.is_empty() => {}
            Observations::Bytes(observations) => observation.copy_from_slice(&observations[span]),
            Observations::Floats(observations) if !self.bytes => {
                write_floats(&observations[span], observation)
            }
            Observations::Floats(observations) => {
                for (at, (to, &from)) in observation.iter_mut().zip(&observations[span]).enumerate()
                {
                    *to = from as u8;
                    if f32::from(*to) != from {
                        return Err((at, from));
                    }
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn action(&self, row: &[u8]) -> impl Iterator<Item = f32> {
        le_floats(&row[REWARD.end..self.mask_at()])
    }

    pub(super) fn read_actions<'a>(
        &self,
        rows: impl ExactSizeIterator<Item = &'a [u8]>,
        to: &mut Vec<f32>,
    ) {
        read_floats(rows, REWARD.end..self.mask_at(), to);
    }

    #[inline]
    pub(super) fn mask(&self, row: &[u8]) -> impl Iterator<Item = bool> {
        row[self.mask_at()..][..self.mask].iter().map(|&byte| byte != 0)
    }

    pub(super) fn read_observations<'a>(
        &self,
        rows: impl ExactSizeIterator<Item = &'a [u8]>,
        to: &mut Observations,
    ) {
        let at = self.observation_at();
        match to {
            Observations::Floats(to) if !self.bytes => read_floats(rows, at..self.width(), to),
            Observations::Floats(to) => {
                to.clear();
                rows.for_each(|row| to.extend(row[at..].iter().map(|&x| f32::from(x))));
            }
            Observations::Bytes(to) => {
                to.clear();
                rows.for_each(|row| to.extend_from_slice(&row[at..]));
            }
        }
    }
}

/// Makes `to` these `bytes` of each row.
fn read_floats<'a>(
    rows: impl ExactSizeIterator<Item = &'a [u8]>,
    bytes: Range<usize>,
    to: &mut Vec<f32>,
) {
    let width = bytes.len() / size_of::<f32>();
    to.resize(rows.len() * width, 0.0);
    for (to, row) in to.chunks_exact_mut(width).zip(rows) {
        let from = row[bytes.clone()].as_chunks().0;
        // A call to copy a few would cost more than they do.
        match width {
            1..=4 => [0, 1, 2, 3]
                .map(|at| at.min(width - 1))
                .into_iter()
                .for_each(|at| to[at] = f32::from_le_bytes(from[at])),
            _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = f32::from_le_bytes(*from)),
        }
    }
}

/// How many rows back the same environment's observation before this one is.
#[inline]
pub(super) fn link(row: &[u8]) -> u32 {
    u32::from_le_bytes(row[LINK].try_into().expect("four bytes"))
}

pub(super) fn set_link(row: &mut [u8], link: u32) {
    row[LINK].copy_from_slice(&link.to_le_bytes());
}

#[inline]
pub(super) fn arrival(row: &[u8]) -> Arrival {
    match row[ARRIVAL] {
        0 => Arrival::Start,
        1 => Arrival::Frame,
        2 => Arrival::Running,
        3 => Arrival::Terminated,
        _ => Arrival::Truncated,
    }
}

#[inline]
pub(super) fn reward(row: &[u8]) -> f32 {
    f32::from_le_bytes(row[REWARD].try_into().expect("four bytes"))
}

fn write_floats(values: &[f32], to: &mut [u8]) {
    to.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, from)| *to = from.to_le_bytes());
}
