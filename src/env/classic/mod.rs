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
use serde_json::{Map, Value};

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

/// `env.kwargs`, which remembers what was asked for so that anything else can be refused.
struct Kwargs<'a> {
    config: &'a Config,
    known: Vec<&'static str>,
}

impl Kwargs<'_> {
    fn given(&self) -> &Map<String, Value> {
        &self.config.env.kwargs
    }

    fn get<T>(
        &mut self,
        name: &'static str,
        default: T,
        what: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<T> {
        self.known.push(name);
        let Some(value) = self.given().get(name) else { return Ok(default) };
        let key = format!("env.kwargs.{name}");
        read(value).ok_or_else(|| {
            self.config.refuse(&[&key], format!("`{key}` must be {what}, found {value}"))
        })
    }

    fn number(&mut self, name: &'static str, default: f64) -> Result<f64> {
        self.get(name, default, "a number", Value::as_f64)
    }

    fn count(&mut self, name: &'static str, default: u64) -> Result<u64> {
        self.get(name, default, "a whole number from 1", whole)
    }

    /// As `gymnasium.make` takes it.
    fn step_limit(&mut self, default: u64) -> Result<u64> {
        let limit = |value: &Value| match value.as_f64() {
            Some(-1.0) => Some(u64::MAX),
            _ => whole(value).or(value.is_null().then_some(default)),
        };
        self.get("max_episode_steps", default, "a whole number from 1, or -1 for no limit", limit)
    }

    fn refuse_the_rest(self) -> Result<()> {
        let Some(name) = self.given().keys().find(|name| !self.known.contains(&name.as_str()))
        else {
            return Ok(());
        };
        let (key, id) = (format!("env.kwargs.{name}"), &self.config.env.id);
        let takes = format!("the built-in {id} takes {}", self.known.join(", "));
        Err(self.config.refuse(&[&key], format!("unknown key `{key}`")).hint(takes))
    }
}

fn whole(value: &Value) -> Option<u64> {
    value.as_f64().filter(|n| *n >= 1.0 && n.fract() == 0.0).map(|n| n as u64)
}

#[derive(Clone, Serialize, Deserialize)]
struct Limited<T> {
    task: T,
    steps: u64,
    limit: u64,
}

impl<T: Task> Limited<T> {
    fn new(config: &Config) -> Result<Self> {
        let mut kwargs = Kwargs { config, known: vec![] };
        let task = T::new(&mut kwargs)?;
        let limit = kwargs.step_limit(T::STEP_LIMIT)?;
        kwargs.refuse_the_rest()?;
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
