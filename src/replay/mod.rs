//! The replay buffer: every environment's observations in one log, each held once.
//!
//! A row (`row.rs`) links back to the same environment's row before. A step is known by the number
//! of the row that it began at. Frame stacks and n-step returns are made when a batch is drawn (`sample.rs`).

mod hindsight;
mod priorities;
mod row;
mod sample;
mod segment;
#[cfg(test)]
mod tests;
mod values;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use hindsight::Relabelled;
pub(crate) use row::{Arrival, Entry, Layout};
pub(crate) use sample::{Minibatch, Returns};
pub(crate) use segment::Segment;
pub(crate) use values::ValueRange;

use crate::{Error, Result};
use priorities::Priorities;
use segment::Growing;

/// Links are 32 bits wide, and the largest stands for any that is too long.
pub(crate) const MAX_CAPACITY: u64 = 4_000_000_000;
/// A buffer has about this many segments, unless they would be larger than this many bytes.
const SEGMENTS: u64 = 64;
const MAX_SEGMENT_BYTES: usize = 16 << 20;
/// Added to an error, so that every step is drawn again some time.
const LEAST_ERROR: f32 = 1e-4;

/// What is fixed for the life of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub layout: Layout,
    /// In rows.
    pub capacity: u64,
    pub envs: usize,
    /// Observations in a frame stack.
    pub context: usize,
    /// The power that makes an error a priority, if there are priorities.
    pub alpha: Option<f32>,
    /// Without priorities: the age in rows at which a step is drawn half as often as a new one.
    pub half_life: Option<u64>,
    pub gamma: f64,
    /// Whether it keeps track of the range of its returns.
    pub notes_values: bool,
}

impl Shape {
    /// The memory that each row takes: its own, a link forward, and its share of the priorities' tree
    /// and of their copies for saving.
    pub fn bytes_per_row(&self) -> u64 {
        self.layout.width() as u64 + 4 + self.alpha.map_or(0, |_| 17)
    }
}

/// What a checkpoint has of a buffer besides its segments. The names of its fields are the format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The rows that have ever been added.
    end: u64,
    row_bytes: usize,
    /// A full segment has two to this power rows.
    segment_bits: u32,
    /// Each environment's newest row.
    latest: Vec<Option<u64>>,
    #[serde(default)]
    values: ValueRange,
    #[serde(default)]
    hindsight: hindsight::Seen,
}

pub(crate) struct Replay {
    shape: Shape,
    at: Position,
    /// The full segments that still have a row in use, oldest first, and the first one's number.
    full: VecDeque<(Segment, Arc<[u8]>)>,
    first_segment: u64,
    open: Growing,
    /// For each slot: how many rows on its step ends, or 0 if none began there.
    ahead: Vec<u32>,
    priorities: Option<Priorities>,
}

impl Replay {
    pub fn new(shape: Shape) -> Self {
        let row_bytes = shape.layout.width();
        let rows = (shape.capacity / SEGMENTS).max(256).min((MAX_SEGMENT_BYTES / row_bytes) as u64);
        let (segment_bits, latest) = (rows.max(1).ilog2(), vec![None; shape.envs]);
        let (values, hindsight) = Default::default();
        Self {
            shape,
            at: Position { end: 0, row_bytes, segment_bits, latest, values, hindsight },
            full: VecDeque::new(),
            first_segment: 0,
            open: Growing::default(),
            ahead: vec![0; shape.capacity as usize],
            priorities: shape.alpha.map(|_| Priorities::new(shape.capacity as usize)),
        }
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// In rows.
    pub fn len(&self) -> u64 {
        self.at.end.min(self.shape.capacity)
    }

    #[inline]
    fn oldest(&self) -> u64 {
        self.at.end - self.len()
    }

    #[inline]
    fn slot(&self, index: u64) -> usize {
        if index < self.shape.capacity {
            index as usize
        } else {
            (index % self.shape.capacity) as usize
        }
    }

    #[inline]
    fn row(&self, index: u64) -> &[u8] {
        &self.rows_from(index)[..self.at.row_bytes]
    }

    /// Up to the end of their segment.
    #[inline]
    fn rows_from(&self, index: u64) -> &[u8] {
        let Position { row_bytes, segment_bits, .. } = self.at;
        let segment = self.full.get(((index >> segment_bits) - self.first_segment) as usize);
        let bytes = segment.map_or(&self.open.bytes[..], |(_, bytes)| bytes);
        &bytes[(index & ((1 << segment_bits) - 1)) as usize * row_bytes..]
    }

    /// The same environment's row before, unless the buffer has dropped that.
    #[inline]
    fn before(&self, index: u64, row: &[u8]) -> Option<u64> {
        index.checked_sub(row::link(row).into()).filter(|&before| before >= self.oldest())
    }

    /// Adds an environment's next rows. With priorities, `errors` gives one for each of their steps.
    pub fn append(&mut self, env: usize, rows: &[u8], errors: &mut impl Iterator<Item = f32>) {
        for row in rows.chunks_exact(self.at.row_bytes) {
            let (index, start) = (self.at.end, self.open.bytes.len());
            let link = self.at.latest[env].replace(index).map_or(0, |before| index - before);
            self.open.bytes.extend_from_slice(row);
            row::set_link(&mut self.open.bytes[start..], link.try_into().unwrap_or(u32::MAX));
            self.at.end += 1;
            self.link_hindsight();
            if self.shape.notes_values {
                self.note_values();
            }

            let slot = self.slot(index);
            self.ahead[slot] = 0;
            self.priorities.iter_mut().for_each(|priorities| priorities.set(slot, 0.0));
            let error = row::arrival(row).is_step().then(|| errors.next()).flatten();
            if let Some((began, error)) = self.link_forward(index).zip(error) {
                self.set_error(began, error);
            }
            if self.at.end.trailing_zeros() >= self.at.segment_bits {
                let bytes: Arc<[u8]> = self.open.bytes[..].into();
                self.full.push_back((Segment::new(bytes.clone().into()), bytes));
                self.open.clear();
            }
        }
        while self.first_segment < self.oldest() >> self.at.segment_bits {
            self.full.pop_front();
            self.first_segment += 1;
        }
    }

    /// Makes the step that ends at this row one that can be drawn, and gives where it began.
    fn link_forward(&mut self, index: u64) -> Option<u64> {
        let row = self.row(index);
        let began = self.before(index, row).filter(|_| row::arrival(row).is_step())?;
        let slot = self.slot(began);
        self.ahead[slot] = (index - began) as u32;
        Some(began)
    }

    /// Gives a step the priority for this error, if there are priorities.
    pub fn set_error(&mut self, step: u64, error: f32) {
        let slot = self.slot(step);
        if let Some((priorities, alpha)) = self.priorities.as_mut().zip(self.shape.alpha) {
            priorities.set(slot, (error + LEAST_ERROR).powf(alpha));
        }
    }

    /// The segments are its rows, oldest first, and then any two of priorities.
    pub fn save(&mut self) -> (Position, Arc<[Segment]>) {
        let used = self.len() as usize;
        let full = self.full.iter().map(|(segment, _)| segment.clone());
        let priorities = self.priorities.iter_mut().flat_map(|tree| tree.segments(used));
        (self.at.clone(), full.chain([self.open.segment()]).chain(priorities).collect())
    }

    /// Which of those segments will be the same, and still in use, after this many more rows.
    pub fn lasting(&self, rows: u64) -> Range<usize> {
        let oldest = self.at.end.saturating_add(rows).saturating_sub(self.shape.capacity);
        let dropped = (oldest >> self.at.segment_bits) - self.first_segment;
        self.full.len().min(dropped as usize)..self.full.len()
    }

    pub fn restore(shape: Shape, at: Position, mut segments: &[Segment]) -> Result<Self> {
        let misfit = || {
            Error::input("the saved replay buffer does not fit this environment's observations")
                .hint("change their type or `compute_reward` back, or start a new run from this one with init_from=RUN")
        };
        let mut replay = Self { at, priorities: None, ..Self::new(Shape { alpha: None, ..shape }) };
        replay.shape = shape;
        if shape.alpha.is_some() {
            let (rows, priority_segments) = segments.split_last_chunk().ok_or_else(misfit)?;
            (segments, replay.priorities) =
                (rows, Some(Priorities::restore(shape.capacity as usize, priority_segments)));
        }
        let fits = replay.at.row_bytes == shape.layout.width();
        let (open, full) = segments.split_last().filter(|_| fits).ok_or_else(misfit)?;
        replay.full =
            full.iter().map(|segment| (segment.clone(), segment.bytes().joined())).collect();
        replay.first_segment = replay.oldest() >> replay.at.segment_bits;
        replay.open = Growing::after(open);
        for index in replay.oldest()..replay.at.end {
            replay.link_forward(index);
        }
        Ok(replay)
    }
}
