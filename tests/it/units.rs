//! Units do not matter: to no algorithm, be they of observations, action bounds or rewards.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use rlkit::env::{Action, ActionSpace, Env, EnvError, ObservationSpace, Step};
use rlkit::{Config, Trainer};

use crate::sandbox::Sandbox;

/// What the plain task's numbers are multiplied by, after a shift.
#[derive(Clone, Copy, Debug)]
struct Units {
    observations: [(f32, f32); 2],
    bounds: (f32, f32),
    rewards: f64,
}

impl Units {
    const PLAIN: Self = Self { observations: [(1.0, 0.0); 2], bounds: (1.0, 0.0), rewards: 1.0 };

    fn drawn(mut scale: impl FnMut() -> f32, mut shift: impl FnMut() -> f32) -> Self {
        let [first, second, bounds] = [(); 3].map(|()| (scale(), shift()));
        Self { observations: [first, second], bounds, rewards: scale().into() }
    }
}

/// For four steps, aim at the side that the first number shows. The best plain return is 4; aiming at
/// the middle, or choosing at random, gets 2.
#[derive(Clone)]
struct Aim {
    units: Units,
    is_continuous: bool,
    random: Random,
    side: f32,
    steps: u8,
}

impl Aim {
    fn show(&mut self, observation: &mut [f32]) {
        self.side = if self.random.random() { 0.5 } else { -0.5 };
        let plain = [self.side, f32::from(self.steps)];
        for ((to, x), (scale, shift)) in
            observation.iter_mut().zip(plain).zip(self.units.observations)
        {
            *to = (x + shift) * scale;
        }
    }
}

impl Env for Aim {
    type Observation = f32;

    fn observation_space(&self) -> ObservationSpace {
        ObservationSpace::Vector(2)
    }

    fn action_space(&self) -> ActionSpace {
        let (scale, shift) = self.units.bounds;
        let [low, high] = [-1.0, 1.0].map(|bound| vec![(bound + shift) * scale]);
        if self.is_continuous {
            ActionSpace::Continuous { low, high }
        } else {
            ActionSpace::Discrete(2)
        }
    }

    fn reset(&mut self, seed: u64, observation: &mut [f32]) -> Result<(), EnvError> {
        (self.random, self.steps) = (Random::seed_from_u64(seed), 0);
        self.show(observation);
        Ok(())
    }

    fn step(&mut self, action: Action, observation: &mut [f32]) -> Result<Step, EnvError> {
        let (scale, shift) = self.units.bounds;
        let aimed = match self.is_continuous {
            true => action.values()[0] / scale - shift,
            false => action.index() as f32 - 0.5,
        };
        let reward = f64::from(1.0 - (aimed - self.side).abs()) * self.units.rewards;
        self.steps += 1;
        self.show(observation);
        Ok(Step::new(reward, self.steps == 4, false))
    }
}

const REPLAY: &str =
    "steps: 10000, replay: {warmup: 500, prioritized: true}, model: {hidden: [16]}";
const LEARNERS: [(&str, &str, bool); 6] = [
    ("ppo", "steps: 20000, ppo: {lr: 0.003}", false),
    ("ppo", "steps: 20000, ppo: {lr: 0.003}", true),
    (
        "ppo",
        "steps: 20000, ppo: {lr: 0.003}, model: {squash: true}, workers: {merge: weights}",
        true,
    ),
    ("sac", REPLAY, true),
    ("td3", REPLAY, true),
    ("dqn", "steps: 10000, replay: {warmup: 500, prioritized: true}", false),
];

/// Gives the weights' hash, and the return in plain units.
fn train((algorithm, keys, is_continuous): (&str, &str, bool), units: Units) -> (String, f64) {
    let config =
        Config::from_yaml(&format!("{{algorithm: {algorithm}, log: {{curve: false}}, {keys}}}"));
    let env = Aim { units, is_continuous, random: Random::seed_from_u64(0), side: 0.0, steps: 0 };
    let (sandbox, trainer) =
        (Sandbox::new(), Trainer::new(config.unwrap()).env(move || Ok(env.clone())));
    let summary = trainer.runs_dir(sandbox.path("runs")).quiet(true).signals(false).run().unwrap();
    (summary.weights_sha256, summary.evaluation.unwrap().return_mean / units.rewards)
}

#[test]
fn scales_that_round_nothing_give_the_same_weights() {
    let mut random = Random::seed_from_u64(1);
    for learner in LEARNERS {
        let plain = train(learner, Units::PLAIN);
        assert!(plain.1 > 3.7, "{learner:?}: {plain:?}");
        let mut any = || 2f32.powi(random.random_range(-24..=24));
        let extremes = [-24, 24].map(|power| Units::drawn(|| 2f32.powi(power), || 0.0));
        for units in extremes.into_iter().chain([Units::drawn(&mut any, || 0.0)]) {
            assert_eq!(train(learner, units), plain, "{learner:?} in {units:?}");
        }
    }
}

#[test]
fn any_scales_and_shifts_give_the_same_return() {
    let [mut scales, mut shifts] = [2, 3].map(Random::seed_from_u64);
    for learner in LEARNERS.into_iter().flat_map(|learner| [learner; 2]) {
        let scale = || 10f32.powf(scales.random_range(-7.0..=7.0));
        let units = Units::drawn(scale, || shifts.random_range(-1000.0..1000.0));
        let (_, found) = train(learner, units);
        assert!(found > 3.7, "{learner:?} in {units:?}: {found}");
    }
}
