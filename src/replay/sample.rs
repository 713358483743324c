//! Choosing steps from the buffer, and making a batch of them.

use std::f64::consts::SQRT_2;

use rand::RngExt;

use super::{Arrival, Relabelled, Replay, row};
use crate::env::{ObservationSpace, Observations};
use crate::math::random::Stream;

const CACHE_LINE: usize = 64;
/// With hindsight, one sample in so many keeps its own goal.
const SAMPLES_PER_REAL_GOAL: usize = 5;

/// Samples to learn from. Each has [`Returns::ends`] ways to end its return, and the target of one
/// that ends there is `reward + discount value(next_observation)`.
#[derive(Clone, Default)]
pub(crate) struct Minibatch {
    /// Where each is in the buffer.
    pub steps: Vec<u64>,
    /// Frame stacks, raw until their user normalises them.
    pub observations: Observations,
    pub actions: Vec<f32>,
    /// What was allowed, an entry for each choice. Empty without masks.
    pub masks: Vec<bool>,
    /// Importance weights, the largest of which is 1.
    pub weights: Vec<f32>,
    /// How much each one's action is imitated. Empty in a run without data.
    pub imitation: Vec<f32>,
    /// Empty without hindsight.
    pub relabelled: Vec<Option<Relabelled>>,

    // The rest have an entry for each end of each sample.
    /// The discounted sum so far.
    pub rewards: Vec<f32>,
    /// The discount over that many steps, or 0 where the episode terminated.
    pub discounts: Vec<f32>,
    pub next_observations: Observations,
    pub next_masks: Vec<bool>,
    /// Whether the return goes on from there, and then the first number of the action that was taken.
    pub goes_on: Vec<bool>,
    pub next_actions: Vec<f32>,
    /// Room to work in.
    ends: Vec<End>,
    frames: Vec<u64>,
    pub(super) goals: Observations,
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
        let [observations, next_observations, goals] =
            [(); 3].map(|()| Observations::zeros(space, 0));
        Self { observations, next_observations, goals, ..Self::default() }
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

    /// Of another that has been filled in, and has no sample under another goal.
    pub fn append(&mut self, other: &Self) {
        self.observations.extend(&other.observations, 0..other.observations.len());
        self.next_observations.extend(&other.next_observations, 0..other.next_observations.len());
        self.steps.extend(&other.steps);
        self.weights.resize(self.steps.len(), 1.0);
        self.actions.extend(&other.actions);
        self.masks.extend(&other.masks);
        self.rewards.extend(&other.rewards);
        self.discounts.extend(&other.discounts);
        self.next_masks.extend(&other.next_masks);
        self.goes_on.extend(&other.goes_on);
        self.next_actions.extend(&other.next_actions);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.steps.len()
    }
}

/// How rewards add up: `Σ gamma^k factor r_k`, for `k` below `n_step`.
#[derive(Clone, Copy)]
pub(crate) struct Returns {
    pub n_step: usize,
    pub gamma: f32,
    pub factor: f32,
    /// 1 for the whole return alone, or `n_step` for an end after each step. A return that is shorter
    /// repeats its last end.
    pub ends: usize,
}

impl Returns {
    /// Each step's own reward, as it is.
    pub const RAW: Self = Self { n_step: 1, gamma: 1.0, factor: 1.0, ends: 1 };
}

impl Replay {
    /// Chooses `count` steps, with replacement. Step `i` comes with probability `P(i)`, in proportion
    /// to any priority, and has a weight in proportion to `P(i)^-beta`. There must be a step to choose.
    pub fn sample(&mut self, count: usize, beta: f32, random: &mut Stream, batch: &mut Minibatch) {
        let Minibatch { steps, weights, relabelled, .. } = batch;
        let (oldest, relabels) = (self.oldest(), self.shape.layout.relabels);
        let real = if relabels { count.div_ceil(SAMPLES_PER_REAL_GOAL) } else { count };
        steps.clear();
        weights.clear();
        while steps.len() < real {
            let index = match &self.priorities {
                None => self.any_row(random),
                Some(priorities) => {
                    // One from each equal part of the total.
                    let share = (steps.len() as f64 + random.random::<f64>()) / real as f64;
                    let (slot, capacity) = (priorities.find(share) as u64, self.shape.capacity);
                    oldest + (slot + capacity - self.slot(oldest) as u64) % capacity
                }
            };
            let slot = self.slot(index);
            match (self.can_draw(index), &mut self.priorities) {
                (true, priorities) => {
                    steps.push(index);
                    weights
                        .push(priorities.as_ref().map_or(1.0, |tree| tree.get(slot).powf(-beta)));
                }
                (false, Some(priorities)) => priorities.set(slot, 0.0),
                (false, None) => {}
            }
        }
        refill(relabelled, steps.iter().filter(|_| relabels).map(|_| None));
        while steps.len() < count {
            let index = self.any_row(random);
            let Some(goal_row) = self.after(index).filter(|_| self.can_draw(index)) else {
                continue;
            };
            let (step, new) = self.relabel(goal_row, random).unzip();
            steps.push(step.unwrap_or(index));
            relabelled.push(new);
        }
        // A priority says nothing of a step under another goal, so those count as steps of the mean one.
        let mean = self.priorities.as_ref().map_or(1.0, |tree| tree.total() / self.len() as f32);
        weights.resize(count, mean.powf(-beta));
        let largest = weights.iter().copied().fold(0.0, f32::max);
        weights.iter_mut().for_each(|weight| *weight /= largest);
    }

    /// With a half-life, a row's chance goes with `1 / (1 + age / scale)²`. Unlike an exponential, that
    /// keeps the oldest steps in use.
    #[inline]
    fn any_row(&self, random: &mut Stream) -> u64 {
        let Some(half_life) = self.shape.half_life else {
            return random.random_range(self.oldest()..self.at.end);
        };
        let (scale, rows) = (half_life as f64 / (SQRT_2 - 1.0), self.len() as f64);
        let share = random.random::<f64>();
        let age = share * rows * scale / (scale + (1.0 - share) * rows);
        self.at.end - 1 - (age as u64).min(self.len() - 1)
    }

    /// Any step, each as likely as the next. There must be one.
    #[inline]
    pub fn any_step(&self, random: &mut Stream) -> u64 {
        loop {
            let index = random.random_range(self.oldest()..self.at.end);
            if self.can_draw(index) {
                return index;
            }
        }
    }

    /// Chooses each step once, in the order that they were added.
    pub fn select_all(&self, batch: &mut Minibatch) {
        let all = self.oldest()..self.at.end;
        batch.steps = all.filter(|&index| self.ahead[self.slot(index)] > 0).collect();
        (batch.weights, batch.relabelled) = (vec![1.0; batch.len()], vec![]);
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
    pub fn can_draw(&self, index: u64) -> bool {
        self.ahead[self.slot(index)] > 0 && self.frame_stack(index).count() == self.shape.context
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
    /// One under another goal has a single step, and is yet to be [given that goal](Self::replace_goals).
    pub fn fill(&self, returns: &Returns, batch: &mut Minibatch) {
        let layout = &self.shape.layout;
        self.fetch(&batch.steps, returns.n_step);
        batch.ends.clear();
        for (sample, &first) in batch.steps.iter().enumerate() {
            let (all, mut end) = (
                batch.ends.len() + returns.ends,
                End { row: first, reward: 0.0, discount: 1.0, action: None },
            );
            if let Some(Some(new)) = batch.relabelled.get(sample) {
                end.row = self.after(first).expect("it is a step");
                end.reward = returns.factor * new.reward;
                end.discount = if new.terminated { 0.0 } else { returns.gamma };
                batch.ends.resize(all, end);
                continue;
            }
            for step in 0..returns.n_step {
                let Some(next) = self.after(end.row) else { break };
                let row = self.row(next);
                if step > 0 && returns.ends > 1 {
                    batch.ends.push(End { action: layout.action(row).next(), ..end });
                }
                end.reward += end.discount * returns.factor * row::reward(row);
                if row::arrival(row) == Arrival::Terminated {
                    // Its last observation may not have been kept, and any other serves.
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
        if layout.mask > 0 {
            refill(&mut batch.masks, steps.iter().flat_map(|&row| layout.mask(self.row(row))));
            refill(&mut batch.next_masks, ends.clone().flat_map(|row| layout.mask(self.row(row))));
        }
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
