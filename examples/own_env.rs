//! Trains on an environment of your own: `cargo run --release --example own_env`.

use rlkit::env::{Action, ActionSpace, Env, EnvError, ObservationSpace, Step};
use rlkit::{Config, Trainer};

/// A puck on ice, to be pushed to the origin and stopped there.
#[derive(Default)]
struct Puck {
    position: f32,
    velocity: f32,
    steps: u32,
}

impl Env for Puck {
    type Observation = f32;

    fn observation_space(&self) -> ObservationSpace {
        ObservationSpace::Vector(2)
    }

    fn action_space(&self) -> ActionSpace {
        ActionSpace::symmetric(1, 1.0)
    }

    fn reset(&mut self, seed: u64, observation: &mut [f32]) -> Result<(), EnvError> {
        let position = (seed % 2001) as f32 / 1000.0 - 1.0;
        *self = Self { position, ..Self::default() };
        observation.copy_from_slice(&[self.position, self.velocity]);
        Ok(())
    }

    fn step(&mut self, action: Action, observation: &mut [f32]) -> Result<Step, EnvError> {
        self.velocity += 0.1 * action.values()[0];
        self.position += 0.1 * self.velocity;
        self.steps += 1;
        observation.copy_from_slice(&[self.position, self.velocity]);
        Ok(Step::new(-f64::from(self.position.abs()), false, self.steps == 100))
    }
}

fn main() -> rlkit::Result<()> {
    let config = Config::from_yaml("{steps: 200_000, ppo: {gamma: 0.95}}")?;
    let summary = Trainer::new(config).env(|| Ok(Puck::default())).run()?;
    if let Some(evaluation) = summary.evaluation {
        println!(
            "run {} scores {:.1}; doing nothing scores -50",
            summary.id, evaluation.return_mean
        );
    }
    Ok(())
}
