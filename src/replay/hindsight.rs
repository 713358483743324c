//! Hindsight replay (Andrychowicz et al., 2017): steps under a goal that their episode reached later.
//!
//! Each row lists a few earlier steps of its episode, with what they would have earned had their goal
//! been that row's `achieved_goal`. So a row is whole when it is added, and a goal is always newer than
//! its step, and outlasts it in the buffer.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::values::{ValueRange, horizon};
use super::{Arrival, Minibatch, Replay, row};
use crate::env::each_type;
use crate::env::goals::{GoalPart, RELABELLED};
use crate::math::random::Stream;

/// A step in a row's list: how far back it ended as a u32, its reward as an f32, and its [`End`].
const ITEM: usize = 9;
/// The list is followed by whether the row has reached its real goal.
pub(super) const BYTES: usize = RELABELLED * ITEM + 1;
const NO_STEP: u32 = u32::MAX;

/// Whether a step would have ended its episode.
#[derive(Clone, Copy, PartialEq)]
enum End {
    GoesOn = 0,
    Ends = 1,
    /// It reaches its goal, and the environment has no `compute_terminated`.
    Reached = 2,
}

const ENDS: [End; 3] = [End::GoesOn, End::Ends, End::Reached];

/// The goal that a sample has in place of its own, and what its step earns under that.
#[derive(Clone, Copy)]
pub(crate) struct Relabelled {
    goal_row: u64,
    pub(super) reward: f32,
    pub(super) terminated: bool,
}

/// What all rows so far have shown. The names of its fields are the format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Seen {
    /// Whether every step that reached its real goal was terminal, if any has reached it.
    goals_end_episodes: Option<bool>,
    /// Of the relabelled steps with each [`End`].
    rewards: [ValueRange; 3],
    /// The sum and the number of those of them that arrive at their goal.
    #[serde(default)]
    arrivals: [(f64, u64); 3],
}

impl Seen {
    /// Nothing could overturn that goals do not end episodes, and the task may be another one.
    pub(super) fn for_new_buffer(&self) -> Self {
        Self { goals_end_episodes: self.goals_end_episodes.filter(|&end| end), ..self.clone() }
    }

    fn is_terminal(&self, end: End) -> bool {
        end == End::Ends || end == End::Reached && self.goals_end_episodes == Some(true)
    }

    /// What a reward adds up to if it is paid from a step with this end on.
    fn times_paid(&self, end: End, gamma: f64) -> f64 {
        if self.is_terminal(end) { 1.0 } else { horizon(gamma) }
    }
}

/// `numbers` are as an environment gives them. Until the row is added, they count steps, not rows.
pub(super) fn write(numbers: &[f32], list: &mut [u8]) {
    let (items, [reached]) = list.as_chunks_mut::<ITEM>() else { return };
    let (steps, is_reached) = numbers.as_chunks::<3>();
    *reached = (is_reached == [1.0]).into();
    for (index, item) in items.iter_mut().enumerate() {
        let &[back, reward, end] = steps.get(index).unwrap_or(&[-1.0, 0.0, 0.0]);
        item[..4].copy_from_slice(&if back < 0.0 { NO_STEP } else { back as u32 }.to_le_bytes());
        item[4..8].copy_from_slice(&reward.to_le_bytes());
        item[8] = end as u8;
    }
}

fn read(&[a, b, c, d, e, f, g, h, end]: &[u8; ITEM]) -> (u32, f32, End) {
    let end = ENDS[usize::from(end).min(2)];
    (u32::from_le_bytes([a, b, c, d]), f32::from_le_bytes([e, f, g, h]), end)
}

impl Replay {
    /// Makes the newest row's list count rows, as its link does. Its steps come newest first.
    pub(super) fn link_hindsight(&mut self) {
        let (place, index) = (self.shape.layout.hindsight(), self.at.end - 1);
        let Ok(mut list) = <[u8; BYTES]>::try_from(&self.row(index)[place.clone()]) else { return };
        let (mut steps, mut ended) = (0, Some(index));
        for item in list.as_chunks_mut::<ITEM>().0 {
            let (back, reward, end) = read(item);
            while let Some(later) = ended.filter(|_| steps < back && back != NO_STEP) {
                let row = self.row(later);
                ended = self.before(later, row).filter(|_| row::arrival(row).is_step());
                steps += 1;
            }
            // A buffer that was refilled in the middle of an episode lacks that episode's first steps.
            let is_step = |&ended: &u64| steps == back && row::arrival(self.row(ended)).is_step();
            let found = ended.filter(is_step);
            let rows = found.map_or(NO_STEP, |ended| (index - ended) as u32);
            item[..4].copy_from_slice(&rows.to_le_bytes());
            if found.is_none() {
                continue;
            }
            let range = &mut self.at.hindsight.rewards[end as usize];
            *range = range.with(reward.into());
            if back == 0 {
                let (sum, count) = &mut self.at.hindsight.arrivals[end as usize];
                (*sum, *count) = (*sum + f64::from(reward), *count + 1);
            }
        }
        if list[BYTES - 1] != 0 {
            let is_terminal = row::arrival(self.row(index)) == Arrival::Terminated;
            *self.at.hindsight.goals_end_episodes.get_or_insert(true) &= is_terminal;
        }
        let start = self.open.bytes.len() - self.at.row_bytes;
        self.open.bytes[start..][place].copy_from_slice(&list);
    }

    /// One of the steps that this row lists, unless the buffer no longer has all of it.
    pub(super) fn relabel(&self, goal_row: u64, random: &mut Stream) -> Option<(u64, Relabelled)> {
        let list = self.row(goal_row)[self.shape.layout.hindsight()].as_chunks().0;
        let (back, reward, end) = read(&list[random.random_range(0..RELABELLED)]);
        let is_kept = |&ended: &u64| back != NO_STEP && ended >= self.oldest();
        let ended = goal_row.checked_sub(back.into()).filter(is_kept)?;
        let step = self.before(ended, self.row(ended)).filter(|&step| self.can_draw(step))?;
        let terminated = self.at.hindsight.is_terminal(end);
        Some((step, Relabelled { goal_row, reward, terminated }))
    }

    /// Gives every frame of a filled batch's relabelled samples its new goal.
    pub fn replace_goals(&self, parts: &[GoalPart], batch: &mut Minibatch) {
        let Minibatch { relabelled, observations, next_observations, goals, .. } = batch;
        if relabelled.is_empty() {
            return;
        }
        let rows =
            relabelled.iter().map(|new| self.row(new.map_or(self.oldest(), |new| new.goal_row)));
        self.shape.layout.read_observations(rows, goals);
        let size = goals.len() / relabelled.len();
        for frames in [observations, next_observations] {
            each_type!((frames = frames, goals = &*goals) => {
                let each = frames.len() / relabelled.len();
                let samples = frames.chunks_mut(each).zip(goals.chunks(size)).zip(&*relabelled);
                for ((frames, goal), _) in samples.filter(|(_, new)| new.is_some()) {
                    for frame in frames.chunks_mut(size) {
                        for GoalPart { achieved, desired } in parts {
                            frame[desired.clone()].copy_from_slice(&goal[achieved.clone()]);
                        }
                    }
                }
            });
        }
    }

    /// What the relabelled rewards can add up to.
    pub fn hindsight_values(&self) -> ValueRange {
        let seen = &self.at.hindsight;
        ENDS.into_iter().fold(ValueRange::default(), |range, end| {
            let ValueRange { least, most } = seen.rewards[end as usize];
            let steps = seen.times_paid(end, self.shape.gamma);
            range.with(steps * least).with(steps * most)
        })
    }

    /// What it is worth, on average, to arrive at a goal and stay there. It is 0 without hindsight.
    pub fn goal_value(&self) -> f64 {
        let seen = &self.at.hindsight;
        let of_end = |end| seen.arrivals[end as usize].0 * seen.times_paid(end, self.shape.gamma);
        let count: u64 = seen.arrivals.iter().map(|&(_, count)| count).sum();
        ENDS.map(of_end).iter().sum::<f64>() / count.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Entry, Layout, Returns, Shape};
    use super::*;
    use crate::env::{ActionSpace, ObservationSpace, Observations, Spec};
    use crate::math::random::{Purpose, stream};

    /// An observation is its achieved goal and its desired one.
    const SPACE: ObservationSpace = ObservationSpace::Vector(2);
    const REAL_GOAL: f32 = -1.0;

    fn buffer(capacity: u64, context: usize, alpha: Option<f32>) -> Replay {
        let spec = Spec::new(SPACE, ActionSpace::Discrete(2), false);
        let layout = Layout::new(&spec, false).with_hindsight(true);
        Replay::new(Shape {
            layout,
            capacity,
            envs: 3,
            context,
            alpha,
            half_life: None,
            gamma: 0.5,
            notes_values: false,
        })
    }

    fn add(replay: &mut Replay, env: usize, arrival: Arrival, achieved: f32, hindsight: &[f32]) {
        let (shown, mut row) = (Observations::Floats(vec![achieved, REAL_GOAL]), vec![]);
        let (action, mask, observation) = (&[0.0], &[], (&shown, 0));
        let entry = Entry { arrival, reward: -1.0, action, mask, hindsight, observation };
        replay.shape.layout.write(&entry, &mut row).unwrap();
        replay.append(env, &row, &mut [achieved.abs() % 3.0].into_iter());
    }

    fn drawn(replay: &mut Replay, random: &mut Stream) -> Minibatch {
        let mut batch = Minibatch::new(SPACE);
        replay.sample(200, 1.0, random, &mut batch);
        replay.fill(&Returns { n_step: 2, gamma: 0.5, factor: 1.0, ends: 1 }, &mut batch);
        replay.replace_goals(&[GoalPart { achieved: 0..1, desired: 1..2 }], &mut batch);
        batch
    }

    #[test]
    fn a_goal_is_later_in_its_steps_episode_and_both_are_still_in_the_buffer() {
        for alpha in [None, Some(1.0)] {
            let (mut replay, mut random) = (buffer(60, 2, alpha), stream(0, 0, Purpose::Replay));
            // What is achieved is 100 times the episode's number, and its step. Each has 21 rows.
            let (mut places, mut episodes, mut history) = ([20; 3], 0, vec![]);
            let (mut relabelled, mut all) = (0, 0);
            for _ in 0..2000 {
                let env = random.random_range(0..9usize).isqrt();
                episodes += usize::from(places[env] % 100 == 20);
                places[env] =
                    if places[env] % 100 == 20 { 100 * episodes } else { places[env] + 1 };
                let (place, step) = (places[env] as f32, places[env] % 100);
                // The new reward is how far off the goal is. The last reaches into the episode before.
                let backs = (0..RELABELLED).map(|index| (index * step / (RELABELLED - 1)) as f32);
                let list =
                    Vec::from_iter(backs.flat_map(|back| [back, back, f32::from(back == 0.0)]));
                match step {
                    0 => add(&mut replay, env, Arrival::Start, place, &[]),
                    20 => add(&mut replay, env, Arrival::Terminated, place, &list),
                    _ => add(&mut replay, env, Arrival::Running, place, &list),
                }
                history.push(place);
                if history.len() < 20 {
                    continue;
                }
                let (batch, kept) =
                    (drawn(&mut replay, &mut random), history.len().saturating_sub(60));
                let stacks = [&batch.observations, &batch.next_observations]
                    .map(|all| all.floats().chunks(4));
                for (sample, (now, next)) in stacks[0].clone().zip(stacks[1].clone()).enumerate() {
                    let goal = now[1];
                    assert_eq!([now[3], next[1], next[3]], [goal; 3]);
                    assert_eq!(goal != REAL_GOAL, batch.relabelled[sample].is_some());
                    all += 1;
                    if goal != REAL_GOAL {
                        relabelled += 1;
                        assert!(next[2] == now[2] + 1.0 && (0.0..20.0).contains(&(goal - next[2])));
                        assert_eq!(batch.rewards[sample], goal - next[2]);
                        assert_eq!(
                            batch.discounts[sample],
                            if goal == next[2] { 0.0 } else { 0.5 }
                        );
                        assert!([now[0], goal].iter().all(|place| history[kept..].contains(place)));
                    }
                }
            }
            assert!((0.4..0.8).contains(&(f64::from(relabelled) / f64::from(all))));
        }
    }

    #[test]
    fn reaching_a_goal_is_terminal_while_every_real_one_has_been() {
        let (mut replay, mut random) = (buffer(100, 1, None), stream(0, 0, Purpose::Replay));
        let mut after = |arrival, has_reached: f32| {
            let list = [[0.0, 3.0, 2.0].repeat(RELABELLED), vec![has_reached]].concat();
            add(&mut replay, 0, Arrival::Start, 0.0, &[]);
            add(&mut replay, 0, arrival, 1.0, &list);
            let (position, segments) = replay.save();
            replay = Replay::restore(replay.shape, position, &segments).unwrap();
            (drawn(&mut replay, &mut random).discounts[199], replay.hindsight_values().most)
        };
        assert_eq!(after(Arrival::Terminated, 0.0), (0.5, 6.0));
        assert_eq!(after(Arrival::Terminated, 1.0), (0.0, 3.0));
        assert_eq!(after(Arrival::Truncated, 1.0), (0.5, 6.0));
        assert_eq!(after(Arrival::Terminated, 1.0), (0.5, 6.0));

        let mut other = buffer(100, 1, None);
        other.inherit(&replay.at);
        add(&mut other, 0, Arrival::Start, 0.0, &[]);
        let list = [[0.0, 1.0, 2.0].repeat(RELABELLED), vec![1.0]].concat();
        add(&mut other, 0, Arrival::Terminated, 1.0, &list);
        assert_eq!(other.hindsight_values().most, 3.0);
        assert_eq!(other.goal_value(), (4.0 * 3.0 + 1.0) / 5.0);
    }
}
