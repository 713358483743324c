//! The built-in environments. The five from Gymnasium match it step for step.

mod acrobot;
mod canvas;
mod cartpole;
mod catch;
mod mountain_car;
mod pendulum;
mod recall;
#[cfg(test)]
mod tests;

use rand::SeedableRng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::kwargs::Kwargs;
use super::vec_env::{Request, VecEnv};
use super::{Action, ActionSpace, Element, Env, EnvError, Frame, ObservationSpace, Step, local};
use crate::Result;
use crate::config::Config;
use crate::math::random::Stream;

pub(super) type Constructor = fn(&Request) -> Result<Box<dyn VecEnv>>;

pub(super) const ALL: &[(&str, Constructor)] = &[
    ("Pendulum-v1", open::<pendulum::Pendulum>),
    ("CartPole-v1", open::<cartpole::CartPole>),
    ("Acrobot-v1", open::<acrobot::Acrobot>),
    ("MountainCar-v0", open::<mountain_car::MountainCar>),
    ("MountainCarContinuous-v0", open::<mountain_car::MountainCarContinuous>),
    ("Catch-v0", open::<catch::Catch>),
    ("Recall-v0", open::<recall::Recall>),
];

/// An environment's rules and state, without its step limit. Checkpoints hold it by the names of its
/// fields, which a test pins.
trait Task: Clone + Send + Serialize + DeserializeOwned + 'static {
    type Observation: Element;
    const OBSERVATION: ObservationSpace;
    const STEP_LIMIT: u64;
    /// Steps per second, in a video.
    const FRAME_RATE: f64;

    fn new(kwargs: &mut Kwargs) -> Result<Self>;
    fn action_space() -> ActionSpace;
    fn reset(&mut self, random: &mut Stream);
    /// Gives the reward, and whether the episode terminated.
    fn step(&mut self, action: Action) -> (f64, bool);
    fn observe(&self, observation: &mut [Self::Observation]);
    fn draw(&self) -> canvas::Canvas;
}

#[derive(Clone, Serialize, Deserialize)]
struct Limited<T> {
    task: T,
    steps: u64,
    limit: u64,
}

impl<T: Task> Limited<T> {
    fn new(config: &Config) -> Result<Self> {
        let mut kwargs = Kwargs::new(config);
        let task = T::new(&mut kwargs)?;
        let limit = kwargs.step_limit(T::STEP_LIMIT)?;
        kwargs.refuse_the_rest(&format!("the built-in {}", config.env.id))?;
        Ok(Self { task, steps: 0, limit })
    }
}

fn open<T: Task>(request: &Request) -> Result<Box<dyn VecEnv>> {
    let env = Limited::<T>::new(request.config)?;
    local::open(|| Ok(env.clone()), request, Some(env.limit))
}

impl<T: Task> Env for Limited<T> {
    type Observation = T::Observation;

    fn observation_space(&self) -> ObservationSpace {
        T::OBSERVATION
    }

    fn action_space(&self) -> ActionSpace {
        T::action_space()
    }

    fn reset(&mut self, seed: u64, observation: &mut [T::Observation]) -> Result<(), EnvError> {
        self.steps = 0;
        self.task.reset(&mut Stream::seed_from_u64(seed));
        self.task.observe(observation);
        Ok(())
    }

    #[inline]
    fn step(
        &mut self,
        action: Action,
        observation: &mut [T::Observation],
    ) -> Result<Step, EnvError> {
        self.steps += 1;
        let (reward, terminated) = self.task.step(action);
        self.task.observe(observation);
        Ok(Step::new(reward, terminated, self.steps >= self.limit))
    }

    fn save(&self) -> Option<Vec<u8>> {
        rmp_serde::to_vec_named(self).ok()
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        *self = rmp_serde::from_slice(state)?;
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        Some(self.task.draw().frame)
    }

    fn frame_rate(&self) -> Option<f64> {
        Some(T::FRAME_RATE)
    }
}
