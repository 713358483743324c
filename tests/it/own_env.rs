//! The Rust API on toy environments whose answers are known exactly.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rlkit::env::{Action, ActionSpace, Env, EnvError, ObservationSpace, Step};
use rlkit::{Config, Summary, Trainer};
use safetensors::SafeTensors;

use crate::sandbox::Sandbox;

/// Shows which of three states it is in, one-hot, and follows `rule` from state 0.
#[derive(Clone)]
pub struct Toy<R> {
    state: usize,
    actions: ActionSpace,
    mask: Option<Vec<bool>>,
    rule: R,
}

/// Given the state and the action, gives the next state and the step.
pub trait Rule: Fn(usize, Action) -> (usize, Step) + Clone + Send + Sync + 'static {}
impl<F: Fn(usize, Action) -> (usize, Step) + Clone + Send + Sync + 'static> Rule for F {}

impl<R: Rule> Env for Toy<R> {
    type Observation = u8;

    fn observation_space(&self) -> ObservationSpace {
        ObservationSpace::Vector(3)
    }

    fn action_space(&self) -> ActionSpace {
        self.actions.clone()
    }

    fn reset(&mut self, _: u64, observation: &mut [u8]) -> Result<(), EnvError> {
        self.state = 0;
        observation.copy_from_slice(&[1, 0, 0]);
        Ok(())
    }

    fn step(&mut self, action: Action, observation: &mut [u8]) -> Result<Step, EnvError> {
        let step;
        (self.state, step) = (self.rule)(self.state, action);
        observation.fill(0);
        observation[self.state] = 1;
        Ok(step)
    }

    fn action_mask(&self) -> Option<&[bool]> {
        self.mask.as_deref()
    }
}

pub fn toy<R: Fn(usize, Action) -> (usize, Step)>(actions: ActionSpace, rule: R) -> Toy<R> {
    Toy { state: 0, actions, mask: None, rule }
}

fn train(sandbox: &Sandbox, toy: Toy<impl Rule>, overrides: &[&str]) -> rlkit::Result<Summary> {
    // Seven steps end rounds at every point of an episode; 50 does not divide 112.
    let config = Config::from_yaml(
        "{steps: 22400, workers: {count: 2, envs: 8, rollout: 7}, model: {hidden: []}, log: {curve: false},
          ppo: {gamma: 0.5, lr: 0.03, minibatch: 50}, normalize: {observations: false, rewards: false}}",
    )?;
    let trainer = Trainer::new(config.with(overrides)?).env(move || Ok(toy.clone()));
    trainer.runs_dir(sandbox.path("runs")).quiet(true).signals(false).run()
}

fn tensor(file: &std::path::Path, name: &str) -> Vec<f64> {
    let bytes = std::fs::read(file).unwrap();
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor(name).unwrap();
    match tensor.dtype() {
        safetensors::Dtype::F64 => {
            tensor.data().as_chunks().0.iter().map(|b| f64::from_le_bytes(*b)).collect()
        }
        _ => tensor.data().as_chunks().0.iter().map(|b| f32::from_le_bytes(*b).into()).collect(),
    }
}

fn saved(summary: &Summary, name: &str) -> Vec<f64> {
    tensor(&summary.dir.join(format!("checkpoints/{:09}.safetensors", summary.steps)), name)
}

#[track_caller]
fn assert_values(summary: &Summary, expected: &[f64]) {
    let bias = saved(summary, "value.head.bias")[0];
    for (weight, expected) in saved(summary, "value.head.weight").iter().zip(expected) {
        assert!((weight + bias - expected).abs() < 0.02, "{} is not {expected}", weight + bias);
    }
}

#[test]
fn a_termination_ends_the_sum() {
    let walk = toy(ActionSpace::Discrete(2), |state, _| {
        ((state + 1) % 3, Step::new(1.0, state == 2, false))
    });
    for mode in ["workers.merge=weights", "workers.merge=gradients", "workers.sync=async"] {
        let sandbox = Sandbox::new();
        let summary = train(&sandbox, walk.clone(), &[mode]).unwrap();
        assert_values(&summary, &[1.75, 1.5, 1.0]);
        assert_eq!(summary.evaluation.unwrap().return_mean, 3.0);
    }
}

#[test]
fn a_truncation_bootstraps_from_the_true_last_observation() {
    // State 1 pays 1 and leads to itself, so it is worth 2. Bootstrapping from the next episode's
    // first state would make that 4/3, and not bootstrapping 1.
    let rule = |state, _: Action| (1, Step::new(state as f64, false, state == 1));
    for model in ["model.shared=false", "model.shared=true"] {
        assert_values(
            &train(&Sandbox::new(), toy(ActionSpace::Discrete(2), rule), &[model]).unwrap(),
            &[1.0, 2.0],
        );
    }
}

#[test]
fn the_normaliser_holds_the_pooled_moments_and_returns_stay_raw() {
    let walk =
        toy(ActionSpace::Discrete(2), |state, _| (1 - state, Step::new(50.0, state == 1, false)));
    let sandbox = Sandbox::new();
    let summary =
        train(&sandbox, walk, &["normalize={observations: true, rewards: true}"]).unwrap();
    assert_eq!(saved(&summary, "normalizer.count"), [22400.0]);
    for (name, expected) in
        [("normalizer.mean", [0.5, 0.5, 0.0]), ("normalizer.m2", [5600.0, 5600.0, 0.0])]
    {
        assert!(
            saved(&summary, name)
                .iter()
                .zip(expected)
                .all(|(got, expected)| (got - expected).abs() < 1e-8)
        );
    }
    assert_eq!(summary.evaluation.unwrap().return_mean, 100.0);
}

#[test]
fn every_kind_of_action_is_learnt() {
    let best = |actions, mask, reward: fn(Action) -> f64| {
        let bandit = Toy {
            mask,
            ..toy(actions, move |_, action| (0, Step::new(reward(action), true, false)))
        };
        train(&Sandbox::new(), bandit, &[]).unwrap().evaluation.unwrap().return_mean
    };
    let aim = |action: Action| {
        assert!(action.values().iter().all(|x| x.abs() <= 1.0), "actions must arrive clipped");
        action
            .values()
            .iter()
            .zip([0.5, -0.25, 3.0])
            .map(|(x, goal)| -f64::from(x - goal).abs())
            .sum()
    };
    assert!(best(ActionSpace::symmetric(3, 1.0), None, aim) > -2.1);
    let choices =
        |action: Action| f64::from(action.choice(0) == 2) + f64::from(action.choice(1) == 1);
    assert_eq!(best(ActionSpace::MultiDiscrete(vec![3, 4]), None, choices), 2.0);
    let switches = |action: Action| {
        [true, false, true]
            .iter()
            .enumerate()
            .map(|(i, on)| f64::from(action.is_on(i) == *on))
            .sum()
    };
    assert_eq!(best(ActionSpace::MultiBinary(3), None, switches), 3.0);
    let greedy = |action: Action| {
        assert_ne!(action.index(), 3, "a masked action must never be taken");
        action.index() as f64
    };
    assert_eq!(best(ActionSpace::Discrete(4), Some(vec![true, true, true, false]), greedy), 2.0);
}

#[test]
fn a_nan_or_a_panic_fails_the_run_and_leaves_the_batch() {
    for (reward, expected) in [
        ((|| f64::NAN) as fn() -> f64, "returned a NaN as its reward"),
        (|| panic!("oh no"), "panicked: oh no"),
    ] {
        let (sandbox, calls) = (Sandbox::new(), Arc::new(AtomicUsize::new(0)));
        let faulty = toy(ActionSpace::Discrete(2), move |_, _| {
            let broken = calls.fetch_add(1, Ordering::Relaxed) == 2 * 56 + 8 + 3;
            (0, Step::new(if broken { reward() } else { 0.0 }, true, false))
        });
        let error = train(&sandbox, faulty, &["workers.count=1"]).unwrap_err().to_string();
        assert!(
            error.starts_with("worker 0") && error.contains(&format!("step 128: {expected}")),
            "{error}"
        );
        let shown = sandbox.json(&["logs", "show", "latest"]);
        assert_eq!(
            (shown["status"].as_str(), shown["steps"].as_u64()),
            (Some("failed"), Some(112))
        );
        let dir = sandbox.path("runs").join(shown["id"].as_str().unwrap());
        assert_eq!(tensor(&dir.join("failed-batch-000000112.safetensors"), "actions").len(), 16);

        let mended = toy(ActionSpace::Discrete(2), |_, _| (0, Step::new(0.0, true, false)));
        let resumed = Trainer::resume(&dir, &["steps=560"]).env(move || Ok(mended.clone()));
        assert_eq!(resumed.quiet(true).signals(false).run().unwrap().steps, 560);
        assert!(
            std::fs::read_to_string(dir.join("log.yaml"))
                .unwrap()
                .contains("does not implement `Env::save`")
        );
    }
}

#[test]
fn evaluation_makes_no_more_copies_than_training_did() {
    let (sandbox, made) = (Sandbox::new(), Arc::new(AtomicUsize::new(0)));
    let config = "{steps: 8, workers: {count: 1, envs: 1, rollout: 8}, ppo: {minibatch: 8}}";
    let counted = made.clone();
    let trainer = Trainer::new(Config::from_yaml(config).unwrap()).env(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(toy(ActionSpace::Discrete(2), |_, _| (0, Step::new(0.0, true, false))))
    });
    let summary = trainer.runs_dir(sandbox.path("runs")).quiet(true).signals(false).run().unwrap();
    assert_eq!((summary.evaluation.unwrap().episodes, made.load(Ordering::Relaxed)), (20, 2));
}

/// Pays the step that it was last told of, over the total.
struct Told(f64);

impl Env for Told {
    type Observation = f32;

    fn observation_space(&self) -> ObservationSpace {
        ObservationSpace::Vector(1)
    }

    fn action_space(&self) -> ActionSpace {
        ActionSpace::Discrete(2)
    }

    fn progress(&mut self, step: u64, total: u64) {
        self.0 = step as f64 / total as f64;
    }

    fn reset(&mut self, _: u64, _: &mut [f32]) -> Result<(), EnvError> {
        Ok(())
    }

    fn step(&mut self, _: Action, _: &mut [f32]) -> Result<Step, EnvError> {
        Ok(Step::new(self.0, true, false))
    }
}

#[test]
fn an_environment_is_told_the_step_at_the_start_of_the_round() {
    let sandbox = Sandbox::new();
    let train = |more: &[&str]| {
        let config = "{steps: 60, workers: {count: 2, envs: 4, rollout: 2}, ppo: {minibatch: 16}}";
        let trainer = Trainer::new(Config::from_yaml(config)?.with(more)?).env(|| Ok(Told(9.0)));
        trainer.runs_dir(sandbox.path("runs")).quiet(true).signals(false).run()
    };
    assert_eq!(train(&[]).unwrap().evaluation.unwrap().return_mean, 1.0);
    // Of a round's two episodes, the first began in the round before.
    let lines = sandbox.json(&["logs", "export", "latest"]);
    let returns = lines.as_array().unwrap().iter().map(|line| line["return"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(returns), [0.0, 0.125, 0.375, 0.625]);
    let refused = train(&["eval.env.kwargs.hard=true"]).unwrap_err();
    assert!(refused.to_string().contains("own environment takes no"), "{refused}");
}

/// Pays its level, which rises with each episode, up to 5.
struct Climbing(u8);

impl Env for Climbing {
    type Observation = f32;

    fn observation_space(&self) -> ObservationSpace {
        ObservationSpace::Vector(1)
    }

    fn action_space(&self) -> ActionSpace {
        ActionSpace::Discrete(2)
    }

    fn reset(&mut self, _: u64, _: &mut [f32]) -> Result<(), EnvError> {
        self.0 = 5.min(self.0 + 1);
        Ok(())
    }

    fn step(&mut self, _: Action, _: &mut [f32]) -> Result<Step, EnvError> {
        Ok(Step::new(self.0.into(), true, false))
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        self.0 = state[0];
        Ok(())
    }
}

#[test]
fn an_environment_is_evaluated_at_the_level_that_it_has_saved() {
    let sandbox = Sandbox::new();
    let config = "{steps: 64, workers: {count: 2, envs: 4, rollout: 8}, ppo: {minibatch: 16}}";
    let trainer = Trainer::new(Config::from_yaml(config).unwrap()).env(|| Ok(Climbing(0)));
    let summary = trainer.runs_dir(sandbox.path("runs")).quiet(true).signals(false).run().unwrap();
    assert_eq!(summary.evaluation.unwrap().return_mean, 5.0);
}
