//! MountainCar-v0 and MountainCarContinuous-v0: a car too weak to drive straight up the hill.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas, INK, ORANGE};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

const LEFT_WALL: f64 = -1.2;
const RIGHT_END: f64 = 0.6;
const MAX_SPEED: f64 = 0.07;
const GRAVITY: f64 = 0.0025;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MountainCar {
    pub position: f64,
    pub velocity: f64,
    goal_velocity: f64,
}

impl MountainCar {
    /// Says whether the car reached `goal`.
    fn drive(&mut self, thrust: f64, goal: f64) -> bool {
        let acceleration = thrust - GRAVITY * (3.0 * self.position).cos();
        self.velocity = (self.velocity + acceleration).clamp(-MAX_SPEED, MAX_SPEED);
        self.position = (self.position + self.velocity).clamp(LEFT_WALL, RIGHT_END);
        if self.position == LEFT_WALL {
            self.velocity = self.velocity.max(0.0);
        }
        self.position >= goal && self.velocity >= self.goal_velocity
    }

    fn picture(&self, goal: f64) -> Canvas {
        let above = |x: f64, lift: f64| {
            let slope = (1.35 * (3.0 * x).cos()).atan();
            [x - lift * slope.sin(), 0.45 * (3.0 * x).sin() + lift * slope.cos()]
        };
        let mut canvas = Canvas::new([-0.3, 0.05], 2.0);
        let road =
            |part: u8| above(LEFT_WALL + (RIGHT_END - LEFT_WALL) * f64::from(part) / 60.0, 0.0);
        (0..60).for_each(|part| canvas.line(road(part), road(part + 1), 0.005, INK));
        let top = canvas.rod(above(goal, 0.0), 0.0, 0.16, 0.005, INK);
        canvas.disc(top, 0.025, ORANGE);
        canvas.disc(above(self.position, 0.05), 0.045, BLUE);
        canvas
    }
}

impl Task for MountainCar {
    type Observation = f32;
    const OBSERVATION: ObservationSpace = ObservationSpace::Vector(2);
    const STEP_LIMIT: u64 = 200;
    const FRAME_RATE: f64 = 30.0;

    fn new(kwargs: &mut Kwargs) -> crate::Result<Self> {
        Ok(Self {
            position: 0.0,
            velocity: 0.0,
            goal_velocity: kwargs.number("goal_velocity", 0.0)?,
        })
    }

    fn action_space() -> ActionSpace {
        ActionSpace::Discrete(3)
    }

    fn reset(&mut self, random: &mut Stream) {
        (self.position, self.velocity) = (random.random_range(-0.6..-0.4), 0.0);
    }

    fn step(&mut self, action: Action) -> (f64, bool) {
        (-1.0, self.drive((action.index() as f64 - 1.0) * 0.001, 0.5))
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&[self.position as f32, self.velocity as f32]);
    }

    fn draw(&self) -> Canvas {
        self.picture(0.5)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MountainCarContinuous(pub MountainCar);

impl Task for MountainCarContinuous {
    type Observation = f32;
    const OBSERVATION: ObservationSpace = MountainCar::OBSERVATION;
    const STEP_LIMIT: u64 = 999;
    const FRAME_RATE: f64 = MountainCar::FRAME_RATE;

    fn new(kwargs: &mut Kwargs) -> crate::Result<Self> {
        MountainCar::new(kwargs).map(Self)
    }

    fn action_space() -> ActionSpace {
        ActionSpace::symmetric(1, 1.0)
    }

    fn reset(&mut self, random: &mut Stream) {
        self.0.reset(random);
    }

    fn step(&mut self, action: Action) -> (f64, bool) {
        let (car, force) = (&mut self.0, f64::from(action.values()[0]));
        let arrived = car.drive(force.clamp(-1.0, 1.0) * 0.0015, 0.45);
        // Gymnasium keeps this one's state in f32.
        (car.position, car.velocity) =
            (f64::from(car.position as f32), f64::from(car.velocity as f32));
        (if arrived { 100.0 } else { 0.0 } - 0.1 * force * force, arrived)
    }

    fn observe(&self, observation: &mut [f32]) {
        self.0.observe(observation);
    }

    fn draw(&self) -> Canvas {
        self.0.picture(0.45)
    }
}
