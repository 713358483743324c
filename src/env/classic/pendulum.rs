//! Pendulum-v1: a rod of unit mass and length, with too little torque to lift it at once.

use std::f64::consts::{PI, TAU};

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

const MAX_TORQUE: f32 = 2.0;
const MAX_SPEED: f64 = 8.0;
const DT: f64 = 0.05;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pendulum {
    gravity: f64,
    /// From upright, and not wrapped.
    angle: f64,
    speed: f64,
    /// Of `angle`: the observation and the next step both need them.
    sin_cos: (f64, f64),
}

impl Pendulum {
    pub fn set(&mut self, [angle, speed]: [f64; 2]) {
        (self.angle, self.speed, self.sin_cos) = (angle, speed, angle.sin_cos());
    }
}

impl Task for Pendulum {
    type Observation = f32;
    const OBSERVATION: ObservationSpace = ObservationSpace::Vector(3);
    const STEP_LIMIT: u64 = 200;
    const FRAME_RATE: f64 = 1.0 / DT;

    fn new(kwargs: &mut Kwargs) -> crate::Result<Self> {
        Ok(Self { gravity: kwargs.number("g", 10.0)?, angle: 0.0, speed: 0.0, sin_cos: (0.0, 1.0) })
    }

    fn action_space() -> ActionSpace {
        ActionSpace::symmetric(1, MAX_TORQUE)
    }

    fn reset(&mut self, random: &mut Stream) {
        self.set([random.random_range(-PI..PI), random.random_range(-1.0..1.0)]);
    }

    #[inline]
    fn step(&mut self, action: Action) -> (f64, bool) {
        // NumPy keeps the torque's own products in f32.
        let torque = action.values()[0].clamp(-MAX_TORQUE, MAX_TORQUE);
        let turns = (self.angle.abs() * (1.0 / TAU) + 0.5) as i64;
        let tilt = self.angle.abs() - TAU * turns as f64;
        let cost = tilt * tilt + 0.1 * self.speed.powi(2) + f64::from(0.001 * (torque * torque));
        let acceleration = 1.5 * self.gravity * self.sin_cos.0 + f64::from(3.0 * torque);
        let speed = (self.speed + acceleration * DT).clamp(-MAX_SPEED, MAX_SPEED);
        self.set([self.angle + speed * DT, speed]);
        (-cost, false)
    }

    #[inline]
    fn observe(&self, observation: &mut [f32]) {
        observation
            .copy_from_slice(&[self.sin_cos.1, self.sin_cos.0, self.speed].map(|x| x as f32));
    }

    fn draw(&self) -> Canvas {
        let mut canvas = Canvas::new([0.0, 0.0], 3.2);
        canvas.rod([0.0, 0.0], -self.angle, 1.0, 0.08, BLUE);
        canvas
    }
}
