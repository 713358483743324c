//! Choosing steps from the buffer, and making a batch of them.

use rand::RngExt;

use super::{Arrival, Replay, row};
use crate::env::{ObservationSpace, Observations};
use crate::math::random::Stream;

const CACHE_LINE: usize = 64;

/// Samples to learn from. Each has [`Returns::ends`] ways to end its return, and the target of one
/// that ends there is `reward + discount value(next_observation)`.
#[derive(Clone, Default)]
pub(crate) struct Minibatch {
    /// Where each is in the buffer.
    pub steps: Vec<u64>,
    /// Frame stacks, raw until their user normalises them.
    pub observations: Observations,
    pub actions: Vec<f32>,
    /// Importance weights, the largest of which is 1.
    pub weights: Vec<f32>,

    // The rest have an entry for each end of each sample.
    /// The discounted sum so far.
    pub rewards: Vec<f32>,
    /// The discount over that many steps, or 0 where the episode terminated.
    pub discounts: Vec<f32>,
    pub next_observations: Observations,
    /// What is allowed there, an entry for each choice. Empty without masks.
    pub next_masks: Vec<bool>,
    /// Whether the return goes on from there, and then the first number of the action that was taken.
    pub goes_on: Vec<bool>,
    pub next_actions: Vec<f32>,
    /// Room to work in.
    ends: Vec<End>,
    frames: Vec<u64>,
}

#[derive(Clone, Copy)]
struct End {
    row: u64,
    reward: f32,
    discount: f32,
    /// If the return goes on.
    action: Option<f32>,
}

fn refill<T>(values: &mut Vec<T>, new: impl Iterator<Item = T>) {
    values.clear();
    values.extend(new);
}

impl Minibatch {
    pub fn new(space: ObservationSpace) -> Self {
        let [observations, next_observations] = [(); 2].map(|()| Observations::zeros(space, 0));
        Self { observations, next_observations, ..Self::default() }
    }

    /// A copy whose rewards, discounts and next observations are those of whole returns alone.
    pub fn with_last_ends(&self) -> Self {
        let (mut copy, rows) = (self.clone(), self.len().max(1));
        let (ends, width) = (self.rewards.len() / rows, self.observations.len() / rows);
        let last = (1..=self.len()).map(|row| row * ends - 1);
        refill(&mut copy.rewards, last.clone().map(|at| self.rewards[at]));
        refill(&mut copy.discounts, last.clone().map(|at| self.discounts[at]));
        copy.next_observations.clear();
        last.for_each(|at| {
            copy.next_observations.extend(&self.next_observations, at * width..(at + 1) * width)
        });
        copy
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.steps.len()
    }
}

/// How rewards add up: `Σ gamma^k factor r_k`, for `k` below `n_step`.
pub(crate) struct Returns {
    pub n_step: usize,
    pub gamma: f32,
    pub factor: f32,
    /// 1 for the whole return alone, or `n_step` for an end after each step. A return that is shorter
    /// repeats its last end.
    pub ends: usize,
}

impl Replay {
    /// Chooses `count` steps, with replacement. Step `i` comes with probability `P(i)`, in proportion
    /// to any priority, and has a weight in proportion to `P(i)^-beta`. There must be a step to choose.
    pub fn sample(&mut self, count: usize, beta: f32, random: &mut Stream, batch: &mut Minibatch) {
        let (oldest, Minibatch { steps, weights, .. }) = (self.oldest(), batch);
        steps.clear();
        weights.clear();
        while steps.len() < count {
            let index = match &self.priorities {
                None => random.random_range(oldest..self.at.end),
                Some(priorities) => {
                    // One from each equal part of the total.
                    let share = (steps.len() as f64 + random.random::<f64>()) / count as f64;
                    let (slot, capacity) = (priorities.find(share) as u64, self.shape.capacity);
                    oldest + (slot + capacity - self.slot(oldest) as u64) % capacity
                }
            };
            let slot = self.slot(index);
            match (self.ahead[slot] > 0 && self.has_its_frame_stack(index), &mut self.priorities) {
                (true, priorities) => {
                    steps.push(index);
                    weights
                        .push(priorities.as_ref().map_or(1.0, |tree| tree.get(slot).powf(-beta)));
                }
                (false, Some(priorities)) => priorities.set(slot, 0.0),
                (false, None) => {}
            }
        }
        let largest = weights.iter().copied().fold(0.0, f32::max);
        weights.iter_mut().for_each(|weight| *weight /= largest);
    }

    /// Chooses each step once, in the order that they were added.
    pub fn select_all(&self, batch: &mut Minibatch) {
        let all = self.oldest()..self.at.end;
        batch.steps = all.filter(|&index| self.ahead[self.slot(index)] > 0).collect();
        batch.weights = vec![1.0; batch.len()];
    }

    /// The rows of the frame stack that ends at this one, newest first. As in acting, an episode's first
    /// observation fills any rest. It is short if the buffer has dropped some.
    #[inline]
    fn frame_stack(&self, index: u64) -> impl Iterator<Item = u64> {
        let mut newer = None;
        (0..self.shape.context).map_while(move |_| {
            newer = match newer.map(|newer| (newer, self.row(newer))) {
                None => Some(index),
                Some((newer, row)) if row::arrival(row) == Arrival::Start => Some(newer),
                Some((newer, row)) => self.before(newer, row),
            };
            newer
        })
    }

    #[inline]
    fn has_its_frame_stack(&self, index: u64) -> bool {
        self.frame_stack(index).count() == self.shape.context
    }

    /// Those that end at these `rows`. `frames` is room for all of their rows.
    fn read_frame_stacks(
        &self,
        rows: impl Iterator<Item = u64>,
        frames: &mut Vec<u64>,
        to: &mut Observations,
    ) {
        frames.clear();
        if self.shape.context == 1 {
            frames.extend(rows);
        } else {
            for row in rows {
                let first = frames.len();
                frames.extend(self.frame_stack(row));
                frames[first..].reverse();
            }
        }
        self.shape.layout.read_observations(frames.iter().map(|&frame| self.row(frame)), to);
    }

    #[inline]
    fn after(&self, index: u64) -> Option<u64> {
        let ahead = self.ahead[self.slot(index)];
        (ahead > 0).then(|| index + u64::from(ahead))
    }

    /// Fills in the chosen steps. A return stops short at an episode's end, or at its newest step.
    pub fn fill(&self, returns: &Returns, batch: &mut Minibatch) {
        let layout = &self.shape.layout;
        self.fetch(&batch.steps, returns.n_step);
        batch.ends.clear();
        for &first in &batch.steps {
            let (all, mut end) = (
                batch.ends.len() + returns.ends,
                End { row: first, reward: 0.0, discount: 1.0, action: None },
            );
            for step in 0..returns.n_step {
                let Some(next) = self.after(end.row) else { break };
                let row = self.row(next);
                if step > 0 && returns.ends > 1 {
                    batch.ends.push(End { action: layout.action(row).next(), ..end });
                }
                end.reward += end.discount * returns.factor * row::reward(row);
                if row::arrival(row) == Arrival::Terminated {
                    // Its last observation is not kept, and any other serves.
                    end.discount = 0.0;
                    break;
                }
                (end.row, end.discount) = (next, end.discount * returns.gamma);
            }
            batch.ends.resize(all, end);
        }

        let Minibatch { steps, ends, frames, .. } = batch;
        refill(&mut batch.rewards, ends.iter().map(|end| end.reward));
        refill(&mut batch.discounts, ends.iter().map(|end| end.discount));
        refill(&mut batch.goes_on, ends.iter().map(|end| end.action.is_some()));
        refill(&mut batch.next_actions, ends.iter().map(|end| end.action.unwrap_or_default()));
        let ends = ends.iter().map(|end| end.row);
        refill(
            &mut batch.next_masks,
            ends.clone().take_while(|_| layout.mask > 0).flat_map(|row| layout.mask(self.row(row))),
        );
        layout.read_actions(
            steps.iter().map(|&step| self.row(self.after(step).expect("it is a step"))),
            &mut batch.actions,
        );
        self.read_frame_stacks(steps.iter().copied(), frames, &mut batch.observations);
        self.read_frame_stacks(ends, frames, &mut batch.next_observations);
    }

    /// Reads from where these steps' rows mostly are, so that the waits for memory overlap. `fill`
    /// would meet them one by one.
    fn fetch(&self, steps: &[u64], n_step: usize) {
        let (row_bytes, mut sum) = (self.at.row_bytes, 0u8);
        for &first in steps {
            let onwards = self.rows_from(first);
            let wanted = onwards.len().min((1 + n_step) * row_bytes).min(8 * CACHE_LINE);
            sum = onwards[..wanted]
                .iter()
                .step_by(CACHE_LINE)
                .fold(sum ^ onwards[wanted - 1], |a, b| a ^ b);
        }
        std::hint::black_box(sum);
    }
}
