//! Acrobot-v1: two links of unit mass, length and inertia, driven only at the elbow. The dynamics
//! are those of Sutton and Barto's book.

use std::f64::consts::{PI, TAU};

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas, GREY, ORANGE};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

const GRAVITY: f64 = 9.8;
const DT: f64 = 0.2;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Acrobot {
    /// The shoulder's and the elbow's angle, then their speeds. At 0 both hang down.
    pub state: [f64; 4],
}

fn derivative([shoulder, elbow, shoulder_speed, elbow_speed]: [f64; 4], torque: f64) -> [f64; 4] {
    let (sin, cos) = elbow.sin_cos();
    let (inertia, coupling) = (3.5 + cos, 1.25 + 0.5 * cos);
    let elbow_load = 0.5 * GRAVITY * (shoulder + elbow).sin();
    let coriolis = (0.5 * elbow_speed + shoulder_speed) * elbow_speed * sin;
    let shoulder_load = 1.5 * GRAVITY * shoulder.sin() + elbow_load - coriolis;
    let centrifugal = 0.5 * shoulder_speed.powi(2) * sin;
    let elbow_rate = (torque + coupling / inertia * shoulder_load - centrifugal - elbow_load)
        / (1.25 - coupling.powi(2) / inertia);
    let shoulder_rate = -(coupling * elbow_rate + shoulder_load) / inertia;
    [shoulder_speed, elbow_speed, shoulder_rate, elbow_rate]
}

fn runge_kutta(state: [f64; 4], torque: f64) -> [f64; 4] {
    let along = |slope: [f64; 4], dt: f64| std::array::from_fn(|i| state[i] + dt * slope[i]);
    let k1 = derivative(state, torque);
    let k2 = derivative(along(k1, DT / 2.0), torque);
    let k3 = derivative(along(k2, DT / 2.0), torque);
    let k4 = derivative(along(k3, DT), torque);
    along(std::array::from_fn(|i| k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i]), DT / 6.0)
}

fn wrap(angle: f64) -> f64 {
    if angle.abs() <= PI { angle } else { (angle + PI).rem_euclid(TAU) - PI }
}

impl Task for Acrobot {
    type Observation = f32;
    const OBSERVATION: ObservationSpace = ObservationSpace::Vector(6);
    const STEP_LIMIT: u64 = 500;
    const FRAME_RATE: f64 = 3.0 / DT;

    fn new(_: &mut Kwargs) -> crate::Result<Self> {
        Ok(Self { state: [0.0; 4] })
    }

    fn action_space() -> ActionSpace {
        ActionSpace::Discrete(3)
    }

    fn reset(&mut self, random: &mut Stream) {
        self.state = std::array::from_fn(|_| random.random_range(-0.1..0.1f32).into());
    }

    fn step(&mut self, action: Action) -> (f64, bool) {
        let [shoulder, elbow, shoulder_speed, elbow_speed] =
            runge_kutta(self.state, action.index() as f64 - 1.0);
        self.state = [
            wrap(shoulder),
            wrap(elbow),
            shoulder_speed.clamp(-4.0 * PI, 4.0 * PI),
            elbow_speed.clamp(-9.0 * PI, 9.0 * PI),
        ];
        let above = -self.state[0].cos() - (self.state[0] + self.state[1]).cos() > 1.0;
        (if above { 0.0 } else { -1.0 }, above)
    }

    fn observe(&self, observation: &mut [f32]) {
        let [shoulder, elbow] = [0, 1].map(|joint| self.state[joint].sin_cos());
        let values = [shoulder.1, shoulder.0, elbow.1, elbow.0, self.state[2], self.state[3]];
        observation.copy_from_slice(&values.map(|x| x as f32));
    }

    fn draw(&self) -> Canvas {
        let [shoulder, elbow, ..] = self.state;
        let mut canvas = Canvas::new([0.0, 0.0], 6.0);
        canvas.line([-2.5, 1.0], [2.5, 1.0], 0.015, GREY);
        let joint = canvas.rod([0.0, 0.0], PI - shoulder, 1.0, 0.1, BLUE);
        canvas.rod(joint, PI - shoulder - elbow, 1.0, 0.1, ORANGE);
        canvas
    }
}
