//! CartPole-v1: push a cart left or right to keep a pole upright.

use std::f64::consts::TAU;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas, GREY, ORANGE};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = POLE_MASS + 1.0;
const HALF_LENGTH: f64 = 0.5;
const FORCE: f64 = 10.0;
const DT: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const MAX_ANGLE: f64 = 12.0 * TAU / 360.0;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CartPole {
    /// Position, velocity, angle, angular velocity.
    pub state: [f64; 4],
    /// Pay -1 for falling rather than 1 for each step.
    sutton_barto_reward: bool,
}

impl Task for CartPole {
    type Observation = f32;
    const OBSERVATION: ObservationSpace = ObservationSpace::Vector(4);
    const STEP_LIMIT: u64 = 500;
    const FRAME_RATE: f64 = 1.0 / DT;

    fn new(kwargs: &mut Kwargs) -> crate::Result<Self> {
        let sutton_barto_reward =
            kwargs.get("sutton_barto_reward", false, "true or false", |value| value.as_bool())?;
        Ok(Self { state: [0.0; 4], sutton_barto_reward })
    }

    fn action_space() -> ActionSpace {
        ActionSpace::Discrete(2)
    }

    fn reset(&mut self, random: &mut Stream) {
        self.state = std::array::from_fn(|_| random.random_range(-0.05..0.05));
    }

    #[inline]
    fn step(&mut self, action: Action) -> (f64, bool) {
        let [position, velocity, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let force = if action.index() == 1 { FORCE } else { -FORCE };
        let moment = POLE_MASS * HALF_LENGTH;
        let push = (force + moment * spin.powi(2) * sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos.powi(2) / TOTAL_MASS);
        let spin_rate = (GRAVITY * sin - cos * push) / inertia;
        let acceleration = push - moment * spin_rate * cos / TOTAL_MASS;
        self.state = [
            position + DT * velocity,
            velocity + DT * acceleration,
            angle + DT * spin,
            spin + DT * spin_rate,
        ];
        let fell = self.state[0].abs() > TRACK_END || self.state[2].abs() > MAX_ANGLE;
        let reward = match (self.sutton_barto_reward, fell) {
            (false, _) => 1.0,
            (true, false) => 0.0,
            (true, true) => -1.0,
        };
        (reward, fell)
    }

    #[inline]
    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&self.state.map(|x| x as f32));
    }

    fn draw(&self) -> Canvas {
        let [position, _, angle, _] = self.state;
        let mut canvas = Canvas::new([0.0, 0.5], 2.0 * TRACK_END + 0.8);
        canvas.line([-TRACK_END, 0.0], [TRACK_END, 0.0], 0.015, GREY);
        canvas.line([position - 0.18, 0.0], [position + 0.18, 0.0], 0.12, BLUE);
        canvas.rod([position, 0.06], angle, 2.0 * HALF_LENGTH, 0.045, ORANGE);
        canvas
    }
}
