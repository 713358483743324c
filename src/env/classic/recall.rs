//! Recall-v0: see one of four cues, wait, then name it. The right answer pays 1, so a policy with
//! no memory averages 0.25.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas, GREY, ORANGE};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

const CUES: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Recall {
    /// Steps from the cue to the question.
    delay: u64,
    cue: usize,
    time: u64,
}

impl Task for Recall {
    type Observation = f32;
    /// The cue, one-hot and at the first step only; then whether the answer is due.
    const OBSERVATION: ObservationSpace = ObservationSpace::Vector(CUES + 1);
    const STEP_LIMIT: u64 = u64::MAX;
    const FRAME_RATE: f64 = 4.0;

    fn new(kwargs: &mut Kwargs) -> crate::Result<Self> {
        Ok(Self { delay: kwargs.count("delay", 10)?, cue: 0, time: 0 })
    }

    fn action_space() -> ActionSpace {
        ActionSpace::Discrete(CUES)
    }

    fn reset(&mut self, random: &mut Stream) {
        (self.cue, self.time) = (random.random_range(0..CUES), 0);
    }

    fn step(&mut self, action: Action) -> (f64, bool) {
        let answered = self.time == self.delay;
        self.time += 1;
        (f64::from(answered && action.index() == self.cue), answered)
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.fill(0.0);
        observation[self.cue] = f32::from(self.time == 0);
        observation[CUES] = f32::from(self.time == self.delay);
    }

    fn draw(&self) -> Canvas {
        let mut canvas = Canvas::new([1.5, -0.4], 5.0);
        for cue in 0..CUES {
            let lit = self.time == 0 && cue == self.cue;
            canvas.disc([cue as f64, 0.0], 0.35, if lit { ORANGE } else { GREY });
        }
        canvas.line([0.0, -1.0], [3.0, -1.0], 0.05, GREY);
        canvas.line([0.0, -1.0], [3.0 * self.time as f64 / self.delay as f64, -1.0], 0.05, BLUE);
        canvas
    }
}
