use rand::RngExt;

use super::*;
use crate::env::context::Context;
use crate::env::{ActionSpace, ObservationSpace, Observations, Spec};
use crate::math::random::{Purpose, Stream, stream};
use Arrival::*;

const SPACE: ObservationSpace = ObservationSpace::Vector(1);

fn shape(capacity: u64, envs: usize, context: usize, alpha: Option<f32>) -> Shape {
    let layout = Layout::new(&Spec::new(SPACE, ActionSpace::Discrete(2), true), false);
    Shape {
        layout,
        capacity,
        envs,
        context,
        alpha,
        half_life: None,
        gamma: 0.5,
        notes_values: true,
    }
}

/// The action, the mask and the error all follow from the other numbers.
fn add(replay: &mut Replay, env: usize, (arrival, observation, reward): (Arrival, f32, f32)) {
    let (shown, mut row) = (Observations::Floats(vec![observation]), vec![]);
    let mask = [true, observation % 2.0 == 0.0];
    let entry = Entry {
        arrival,
        reward,
        action: &[-reward],
        mask: &mask,
        hindsight: &[],
        observation: (&shown, 0),
    };
    replay.shape.layout.write(&entry, &mut row).unwrap();
    replay.append(env, &row, &mut [reward].into_iter());
}

fn filled(replay: &Replay, mut batch: Minibatch, n_step: usize) -> Minibatch {
    replay.fill(&Returns { n_step, gamma: 0.5, factor: 2.0, ends: 1 }, &mut batch);
    batch
}

fn drawn(replay: &mut Replay, count: usize, random: &mut Stream) -> Minibatch {
    let mut batch = Minibatch::new(SPACE);
    replay.sample(count, 0.5, random, &mut batch);
    filled(replay, batch, 3)
}

#[test]
fn returns_stop_at_an_episodes_end_and_bootstrap_through_truncation() {
    let mut replay = Replay::new(shape(100, 2, 1, None));
    let first =
        [(Start, 1.0, 0.0), (Running, 2.0, 1.0), (Running, 3.0, 2.0), (Terminated, 4.0, 4.0)];
    let second =
        [(Start, 5.0, 0.0), (Running, 6.0, 8.0), (Truncated, 7.0, 16.0), (Start, 8.0, 0.0)];
    for (first, second) in first.into_iter().zip(second) {
        add(&mut replay, 0, first);
        add(&mut replay, 1, second);
    }
    add(&mut replay, 1, (Running, 10.0, 32.0));
    let mut batch = Minibatch::new(SPACE);
    replay.select_all(&mut batch);
    let mut batch = filled(&replay, batch, 2);
    assert_eq!(batch.observations.floats(), [1.0, 5.0, 2.0, 6.0, 3.0, 8.0]);
    assert_eq!(batch.actions, [-1.0, -8.0, -2.0, -16.0, -4.0, -32.0]);
    assert_eq!(batch.rewards, [4.0, 32.0, 8.0, 32.0, 8.0, 64.0]);
    assert_eq!(batch.discounts, [0.25, 0.25, 0.0, 0.5, 0.0, 0.5]);
    let next = [0, 1, 3, 5]
        .map(|row| (batch.next_observations.floats()[row], batch.next_masks[2 * row + 1]));
    assert_eq!([0, 2, 3].map(|row| batch.masks[2 * row + 1]), [false, true, true]);
    assert_eq!(next, [(3.0, false), (7.0, false), (7.0, false), (10.0, true)]);

    // With an end after each step, the first three samples go on after their first.
    let (rewards, discounts) = (batch.rewards.clone(), batch.discounts.clone());
    replay.fill(&Returns { n_step: 2, gamma: 0.5, factor: 2.0, ends: 2 }, &mut batch);
    let end = |at: usize| {
        (batch.rewards[at], batch.discounts[at], batch.goes_on[at], batch.next_actions[at])
    };
    assert_eq!(
        [0, 2, 4].map(end),
        [(2.0, 0.5, true, -2.0), (16.0, 0.5, true, -16.0), (4.0, 0.5, true, -4.0)]
    );
    assert_eq!(
        [0, 2, 4].map(|at| (batch.next_observations.floats()[at], batch.next_masks[2 * at + 1])),
        [(2.0, true), (6.0, true), (3.0, false)]
    );
    assert_eq!(
        (&batch.with_last_ends().rewards, batch.with_last_ends().next_observations.floats()[0]),
        (&rewards, 3.0)
    );
    for at in [1, 3, 5, 6, 7, 8, 9, 10, 11] {
        assert_eq!(end(at), (rewards[at / 2], discounts[at / 2], false, 0.0));
    }
}

/// Environments that take turns unevenly, with each observation's frame stack as an actor has it.
struct World {
    contexts: Vec<Option<Context>>,
    frame_stacks: Vec<Vec<f32>>,
    random: Stream,
}

impl World {
    fn new(envs: usize) -> Self {
        Self {
            contexts: vec![None; envs],
            frame_stacks: vec![],
            random: stream(1, 0, Purpose::Actions),
        }
    }

    /// Observations count up from 0, so each is its own row's number.
    fn go_on(&mut self, rows: usize, replays: &mut [&mut Replay]) {
        for _ in 0..rows {
            let env = self.random.random_range(0..self.contexts.len().pow(2)).isqrt();
            let arrival = match (&self.contexts[env], self.random.random_range(0..12)) {
                (None, _) => Start,
                (_, 0) => Terminated,
                (_, 1) => Truncated,
                _ => Running,
            };
            let (observation, reward) = (self.frame_stacks.len() as f32, self.random.random());
            let context = self.contexts[env].get_or_insert_with(|| Context::new(SPACE, 3, 1));
            context.advance(&Observations::Floats(vec![observation]), &[arrival == Start]);
            self.frame_stacks.push(context.frame_stacks.floats().to_vec());
            self.contexts[env].take_if(|_| matches!(arrival, Terminated | Truncated));
            replays.iter_mut().for_each(|replay| add(replay, env, (arrival, observation, reward)));
        }
    }
}

#[test]
fn windows_are_the_actors_and_never_reach_what_has_been_dropped() {
    for alpha in [None, Some(1.0)] {
        let (mut replay, mut world) = (Replay::new(shape(300, 3, 3, alpha)), World::new(3));
        for _ in 0..60 {
            world.go_on(37, &mut [&mut replay]);
            let batch = drawn(&mut replay, 200, &mut world.random);
            for frame_stack in [&batch.observations, &batch.next_observations]
                .map(|all| all.floats().chunks(3))
                .into_iter()
                .flatten()
            {
                assert_eq!(frame_stack, world.frame_stacks[frame_stack[2] as usize]);
                assert!(frame_stack[0] as usize + 300 >= world.frame_stacks.len());
            }
            assert!(replay.full.len() <= 2);
        }
    }
}

#[test]
fn a_restored_buffer_goes_on_alike_and_a_save_shares_all_that_is_old() {
    for alpha in [None, Some(0.6)] {
        let shape = shape(1500, 3, 3, alpha);
        let (mut replay, mut world, mut earlier) = (Replay::new(shape), World::new(3), vec![]);
        for _ in 0..60 {
            let (position, segments) = replay.save();
            let is_new = |segment: &&Segment| !earlier.contains(segment.name());
            let rows = &segments[..segments.len() - alpha.map_or(0, |_| 2)];
            let new: usize = rows.iter().filter(is_new).map(|segment| segment.bytes().len()).sum();
            assert!(new <= (256 + 70) * shape.layout.width(), "{new}");
            assert!(segments[rows.len()..].iter().all(|segment| segment.bytes().len() <= 4 * 1500));
            earlier = segments.iter().map(|segment| segment.name().clone()).collect();

            let mut restored = Replay::restore(shape, position, &segments).unwrap();
            world.go_on(70, &mut [&mut replay, &mut restored]);
            let [original, copy] = [&mut replay, &mut restored].map(|replay| {
                let batch = drawn(replay, 50, &mut world.random.clone());
                batch
                    .steps
                    .iter()
                    .zip(&batch.rewards)
                    .for_each(|(&step, &error)| replay.set_error(step, error));
                (batch.steps, batch.rewards, batch.weights, batch.next_observations)
            });
            assert_eq!(original, copy);
        }
    }
}

#[test]
fn steps_are_drawn_in_proportion_to_their_priorities_and_weighted_against_them() {
    for alpha in [None, Some(0.5)] {
        // After it has wrapped round, and with three levels of sums.
        let mut replay = Replay::new(shape(301, 1, 1, alpha));
        add(&mut replay, 0, (Start, 0.0, 0.0));
        let error = |step: u64| ((step % 4 + 1) as f32).powi(2) - LEAST_ERROR;
        (0..500).for_each(|step| add(&mut replay, 0, (Running, 0.0, error(step))));
        replay.set_error(333, 1600.0);
        let priority = |step: u64| {
            alpha.map_or(1.0, |_| if step == 333 { 40.0 } else { (step % 4 + 1) as f64 })
        };

        let (mut random, mut counts) = (stream(0, 0, Purpose::Replay), [0.0; 501]);
        for _ in 0..3000 {
            let Minibatch { steps, weights, .. } = drawn(&mut replay, 100, &mut random);
            let least = steps.iter().map(|&step| priority(step)).fold(f64::MAX, f64::min);
            for (step, weight) in steps.into_iter().zip(weights) {
                counts[step as usize] += 1.0;
                assert!((f64::from(weight) - (least / priority(step)).sqrt()).abs() < 1e-4);
            }
        }
        let total: f64 = (200..500).map(priority).sum();
        for (step, count) in (0..).zip(counts) {
            let expected =
                if (200..500).contains(&step) { 3e5 * priority(step) / total } else { 0.0 };
            assert!(
                (count - expected).abs() <= 4.5 * expected.sqrt(),
                "{step}: {count}, not {expected}"
            );
        }
    }
}

#[test]
fn a_step_of_the_half_lifes_age_is_drawn_half_as_often_and_the_oldest_still_is() {
    let mut replay = Replay::new(Shape { half_life: Some(100), ..shape(1001, 1, 1, None) });
    add(&mut replay, 0, (Start, 0.0, 0.0));
    (0..1500).for_each(|_| add(&mut replay, 0, (Running, 0.0, 0.0)));
    let mut counts = [0.0; 1001];
    let batch = drawn(&mut replay, 1_000_000, &mut stream(0, 0, Purpose::Replay));
    batch.steps.iter().for_each(|&step| counts[1500 - step as usize] += 1.0);
    let [newest, halved, oldest] =
        [1, 101, 991].map(|age| counts[age..age + 10].iter().sum::<f64>());
    assert!((halved / newest - 0.507).abs() < 0.015, "{halved} of {newest}");
    assert!((oldest / newest - 0.040).abs() < 0.004, "{oldest} of {newest}");
    assert!(batch.weights.iter().all(|&weight| weight == 1.0));
}

#[test]
fn the_range_of_values_has_the_return_from_each_step_on() {
    let range = |rewards: &[f32], last| {
        let mut replay = Replay::new(shape(1000, 2, 1, None));
        add(&mut replay, 0, (Start, 0.0, 0.0));
        for (step, &reward) in rewards.iter().enumerate() {
            add(&mut replay, 1, (Start, 0.0, 0.0));
            add(
                &mut replay,
                0,
                (if step + 1 == rewards.len() { last } else { Running }, 0.0, reward),
            );
        }
        (replay.values().least, replay.values().most)
    };
    assert_eq!(range(&[-8.0, -4.0, 6.0], Terminated), (-8.5, 6.0));
    assert_eq!(range(&[0.0, 0.0, 1.0, 3.0], Truncated), (0.0, 5.0));
    assert_eq!(range(&[-1.0; 100], Running), (-2.0 + 0.5f64.powi(7), 0.0));
}

#[test]
fn the_lasting_segments_are_those_that_a_later_save_names_too() {
    let names = |segments: &[Segment]| {
        segments.iter().map(|segment| segment.name().clone()).collect::<Vec<_>>()
    };
    for (rows, more) in [(100, 10), (900, 50), (900, 400), (2000, 23), (2000, 24), (2000, 5000)] {
        let (mut replay, mut world) = (Replay::new(shape(1000, 2, 1, None)), World::new(2));
        world.go_on(rows, &mut [&mut replay]);
        let (now, lasting) = (replay.save().1, replay.lasting(more as u64));
        world.go_on(more, &mut [&mut replay]);
        let (mut shared, later) = (names(&now), names(&replay.save().1));
        shared.retain(|name| later.contains(name));
        assert_eq!(names(&now[lasting]), shared, "{rows} rows, and {more} more");
    }
}

#[test]
fn bytes_are_held_once_and_as_bytes() {
    let image =
        ObservationSpace::Image { height: 84, width: 84, channels: 1, channels_first: true };
    let layout = Layout::new(&Spec::new(image, ActionSpace::Discrete(6), false), true);
    let atari = Shape { layout, ..shape(1_000_000, 1, 4, Some(0.6)) };
    assert!((7056..7100).contains(&atari.bytes_per_row()));

    let layout =
        Layout::new(&Spec::new(ObservationSpace::Vector(2), ActionSpace::Discrete(6), false), true);
    let (shown, mut rows) = (Observations::Floats(vec![0.0, 255.0, 3.0, 0.5]), vec![]);
    let entry = |index| Entry {
        arrival: Running,
        reward: 1.0,
        action: &[2.0],
        mask: &[],
        hindsight: &[],
        observation: (&shown, index),
    };
    layout.write(&entry(0), &mut rows).unwrap();
    assert_eq!(rows, [0, 0, 0, 0, 2, 0, 0, 0x80, 0x3f, 0, 0, 0, 0x40, 0, 255]);
    let mut read = Observations::Floats(vec![]);
    layout.read_observations([&rows[..]].into_iter(), &mut read);
    assert_eq!(read.floats(), [0.0, 255.0]);
    assert_eq!(layout.write(&entry(1), &mut rows), Err((1, 0.5)));
}
