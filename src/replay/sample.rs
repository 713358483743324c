//! Choosing steps from the buffer, and making a batch of them.

use rand::RngExt;

use super::{Arrival, Layout, Replay, row};
use crate::env::{ObservationSpace, Observations, each_type};
use crate::math::random::Stream;
use crate::nn::Columns;

const CACHE_LINE: usize = 64;

/// Samples to learn from. The target of each is `reward + discount value(next_observation)`.
pub(crate) struct Minibatch {
    /// Where each is in the buffer.
    pub steps: Vec<u64>,
    /// Frame stacks, raw until their user normalises them.
    pub observations: Observations,
    pub actions: Columns,
    /// The discounted sum of up to n.
    pub rewards: Vec<f32>,
    /// The discount over that many steps, or 0 where the episode terminated.
    pub discounts: Vec<f32>,
    pub next_observations: Observations,
    /// What is allowed there, an entry for each choice. Empty without masks.
    pub next_masks: Vec<bool>,
    /// Importance weights, the largest of which is 1.
    pub weights: Vec<f32>,
    /// Where the returns of several steps pass between their two ends, by sample and then by time.
    pub stops: Vec<Stop>,
    /// As `next_observations` and `next_masks`, for each of those.
    pub stop_observations: Observations,
    pub stop_masks: Vec<bool>,
}

/// An observation in the middle of a sample's return.
pub(crate) struct Stop {
    pub sample: usize,
    /// What the sample would have, had its return ended here.
    pub reward: f32,
    pub discount: f32,
    /// The first number of the action that was taken here.
    pub action: f32,
}

impl Minibatch {
    pub fn new(space: ObservationSpace) -> Self {
        Self {
            steps: vec![],
            observations: Observations::zeros(space, 0),
            actions: Columns::zeros(0, 0),
            rewards: vec![],
            discounts: vec![],
            next_observations: Observations::zeros(space, 0),
            next_masks: vec![],
            weights: vec![],
            stops: vec![],
            stop_observations: Observations::zeros(space, 0),
            stop_masks: vec![],
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Makes a sample's return end at this one of the stops.
    pub fn end_at(&mut self, stop: usize) {
        fn copy<T: Copy>(
            (from, stop): (&[T], usize),
            to: &mut [T],
            (sample, samples): (usize, usize),
        ) {
            let width = to.len() / samples;
            to[sample * width..][..width].copy_from_slice(&from[stop * width..][..width]);
        }
        let Stop { sample, reward, discount, .. } = self.stops[stop];
        let row = (sample, self.len());
        (self.rewards[sample], self.discounts[sample]) = (reward, discount);
        copy((&self.stop_masks, stop), &mut self.next_masks, row);
        each_type!((from = &self.stop_observations, to = &mut self.next_observations) => copy((from, stop), to, row));
    }

    /// Given the value of each next observation.
    pub fn targets(&self, values: impl Iterator<Item = f32>, targets: &mut Vec<f32>) {
        let all = self.rewards.iter().zip(&self.discounts).zip(values);
        targets.clear();
        targets.extend(all.map(|((reward, discount), value)| reward + discount * value));
    }
}

/// How rewards add up: `Σ gamma^k factor r_k`, for `k` below `n_step`.
pub(crate) struct Returns {
    pub n_step: usize,
    pub gamma: f32,
    pub factor: f32,
    /// Whether to fill in [`Minibatch::stops`].
    pub with_stops: bool,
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
                    weights.push(priorities.as_ref().map_or(1.0, |own| own.get(slot).powf(-beta)));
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

    #[inline]
    fn append_frame_stack(&self, index: u64, frames: &mut Vec<u64>, to: &mut Observations) {
        if self.shape.context == 1 {
            return self.shape.layout.append_observation(self.row(index), to);
        }
        frames.clear();
        frames.extend(self.frame_stack(index));
        for &frame in frames.iter().rev() {
            self.shape.layout.append_observation(self.row(frame), to);
        }
    }

    #[inline]
    fn after(&self, index: u64) -> Option<u64> {
        let ahead = self.ahead[self.slot(index)];
        (ahead > 0).then(|| index + u64::from(ahead))
    }

    /// Fills in the chosen steps. A return stops short at an episode's end, or at its newest step.
    pub fn fill(&self, returns: &Returns, batch: &mut Minibatch) {
        let layout @ Layout { action, mask, .. } = &self.shape.layout;
        batch.actions.reshape(*action, batch.len());
        batch.observations.clear();
        batch.next_observations.clear();
        batch.rewards.clear();
        batch.discounts.clear();
        batch.next_masks.clear();
        batch.stops.clear();
        batch.stop_observations.clear();
        batch.stop_masks.clear();
        self.fetch(&batch.steps, returns.n_step);

        let mut frames = vec![];
        for (sample, &first) in batch.steps.iter().enumerate() {
            let (mut last, mut sum, mut discount) = (first, 0.0, 1.0);
            for step in 0..returns.n_step {
                let Some(next) = self.after(last) else { break };
                let row = self.row(next);
                for (column, value) in layout.action(row).enumerate().take_while(|_| step == 0) {
                    batch.actions.column_mut(column)[sample] = value;
                }
                if step > 0 && returns.with_stops {
                    let action = layout.action(row).next().unwrap_or_default();
                    batch.stops.push(Stop { sample, reward: sum, discount, action });
                    self.append_frame_stack(last, &mut frames, &mut batch.stop_observations);
                    batch.stop_masks.extend(layout.mask(self.row(last)));
                }
                sum += discount * returns.factor * row::reward(row);
                if row::arrival(row) == Arrival::Terminated {
                    // Its last observation is not kept, and any other serves.
                    discount = 0.0;
                    break;
                }
                (last, discount) = (next, discount * returns.gamma);
            }
            batch.rewards.push(sum);
            batch.discounts.push(discount);
            self.append_frame_stack(first, &mut frames, &mut batch.observations);
            self.append_frame_stack(last, &mut frames, &mut batch.next_observations);
            if *mask > 0 {
                batch.next_masks.extend(layout.mask(self.row(last)));
            }
        }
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
