//! Each environment against real Gymnasium.

use std::process::Command;

use serde_json::{Map, Value, json};

use super::*;
use crate::env::Outcome;
use crate::math::moments::Moments;

#[derive(Deserialize)]
struct Recorded {
    state: Vec<f64>,
    elapsed: u64,
    action: Vec<f32>,
    observation: Vec<f32>,
    reward: f64,
    terminated: bool,
    truncated: bool,
}

#[derive(Deserialize)]
struct Recording {
    steps: Vec<Recorded>,
    starts: Vec<Vec<f32>>,
}

fn record(id: &str, kwargs: &Value) -> Recording {
    let root = env!("CARGO_MANIFEST_DIR");
    let python = std::env::var("RLKIT_TEST_PYTHON").unwrap_or(format!("{root}/.venv/bin/python"));
    let script = format!("{root}/tests/python/gymnasium_steps.py");
    let output = Command::new(python).args([&script, id, &kwargs.to_string()]).output();
    let output = output.expect("scripts/test sets up the Python for this");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Takes every recorded step from Gymnasium's own state, since chaos would turn one rounding into
/// a different episode. `ends` are the outcomes that the recording must have exercised.
fn compare<T: Task<Observation = f32>>(
    id: &str,
    kwargs: Value,
    ends: &[Outcome],
    set: impl Fn(&mut T, &[f64]),
) {
    let Recording { steps, starts } = record(id, &kwargs);
    let config = Config::default().with(&[format!("env.kwargs={kwargs}")]).unwrap();
    let mut env = Limited::<T>::new(&config).unwrap();
    let size = T::OBSERVATION.size();
    let (mut observation, mut seen) = (vec![0.0; size], vec![]);
    for expected in steps {
        set(&mut env.task, &expected.state);
        env.steps = expected.elapsed;
        let actual = env.step(Action::new(&expected.action), &mut observation).unwrap();
        for (actual, expected) in observation.iter().zip(&expected.observation) {
            assert!(
                (actual - expected).abs() <= 2e-7 * expected.abs().max(0.1),
                "{actual} != {expected}"
            );
        }
        assert!(
            (actual.reward - expected.reward).abs() < 1e-8,
            "{} != {}",
            actual.reward,
            expected.reward
        );
        assert_eq!(actual.outcome, Step::new(0.0, expected.terminated, expected.truncated).outcome);
        seen.push(actual.outcome);
    }
    assert!(ends.iter().all(|end| seen.contains(end)));

    let mut firsts = vec![0.0; starts.len() * size];
    for (seed, row) in firsts.chunks_mut(size).enumerate() {
        env.reset(seed as u64, row).unwrap();
    }
    let (actual, expected) = (Moments::of(&firsts, size), Moments::of(&starts.concat(), size));
    for column in 0..size {
        let deviation = expected.variance(column).sqrt();
        assert!((actual.mean[column] - expected.mean[column]).abs() <= 0.12 * deviation);
        assert!((actual.variance(column).sqrt() - deviation).abs() <= 0.08 * deviation);
    }
}

const BOTH: &[Outcome] = &[Outcome::Terminated, Outcome::Truncated];

#[test]
fn pendulum_matches_gymnasium() {
    for kwargs in [json!({}), json!({"g": 3.7, "max_episode_steps": 77})] {
        let set = |task: &mut pendulum::Pendulum, state: &[f64]| task.set([state[0], state[1]]);
        compare("Pendulum-v1", kwargs, &[Outcome::Truncated], set);
    }
}

#[test]
fn cartpole_matches_gymnasium() {
    for kwargs in [json!({}), json!({"sutton_barto_reward": true})] {
        let set = |task: &mut cartpole::CartPole, state: &[f64]| task.state.copy_from_slice(state);
        compare("CartPole-v1", kwargs, BOTH, set);
    }
}

#[test]
fn acrobot_matches_gymnasium() {
    let set = |task: &mut acrobot::Acrobot, state: &[f64]| task.state.copy_from_slice(state);
    compare("Acrobot-v1", json!({}), BOTH, set);
}

#[test]
fn both_mountain_cars_match_gymnasium() {
    let set = |car: &mut mountain_car::MountainCar, state: &[f64]| {
        (car.position, car.velocity) = (state[0], state[1]);
    };
    compare("MountainCar-v0", json!({}), BOTH, set);
    compare("MountainCar-v0", json!({"goal_velocity": 0.04}), &[Outcome::Truncated], set);
    let set =
        |task: &mut mountain_car::MountainCarContinuous, state: &[f64]| set(&mut task.0, state);
    compare("MountainCarContinuous-v0", json!({}), BOTH, set);
}

#[test]
fn saved_states_keep_their_names() {
    fn names<T: Task>() -> String {
        let saved = Limited::<T>::new(&Config::default()).unwrap().save().unwrap();
        let state: Map<String, Value> = rmp_serde::from_slice(&saved).unwrap();
        assert!(state.keys().eq(["task", "steps", "limit"]));
        Vec::from_iter(state["task"].as_object().unwrap().keys().cloned()).join(" ")
    }
    assert_eq!(names::<pendulum::Pendulum>(), "gravity angle speed sin_cos");
    assert_eq!(names::<cartpole::CartPole>(), "state sutton_barto_reward");
    assert_eq!(names::<acrobot::Acrobot>(), "state");
    assert_eq!(names::<mountain_car::MountainCarContinuous>(), "position velocity goal_velocity");
    assert_eq!(names::<catch::Catch>(), "ball_row ball_column paddle");
    assert_eq!(names::<recall::Recall>(), "delay cue time");
}
