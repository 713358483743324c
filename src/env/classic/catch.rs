//! Catch-v0: move a paddle under a falling ball, seeing only pixels. A catch pays 1 and a miss -1.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::canvas::{BLUE, Canvas, GREY, ORANGE};
use super::{Action, ActionSpace, Kwargs, ObservationSpace, Stream, Task};

/// The board has this many rows and columns.
const CELLS: usize = 9;
/// Pixels along a cell's side.
const CELL: usize = 4;
const SIDE: usize = CELLS * CELL;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Catch {
    ball_row: usize,
    ball_column: usize,
    /// Its column, in the last row.
    paddle: usize,
}

impl Task for Catch {
    type Observation = u8;
    const OBSERVATION: ObservationSpace =
        ObservationSpace::Image { height: SIDE, width: SIDE, channels: 1, channels_first: false };
    const STEP_LIMIT: u64 = CELLS as u64;
    const FRAME_RATE: f64 = 8.0;

    fn new(_: &mut Kwargs) -> crate::Result<Self> {
        Ok(Self::default())
    }

    /// Left, stay, right.
    fn action_space() -> ActionSpace {
        ActionSpace::Discrete(3)
    }

    fn reset(&mut self, random: &mut Stream) {
        *self = Self { ball_row: 0, ball_column: random.random_range(0..CELLS), paddle: CELLS / 2 };
    }

    fn step(&mut self, action: Action) -> (f64, bool) {
        self.paddle = (self.paddle + action.index()).clamp(1, CELLS) - 1;
        self.ball_row += 1;
        match self.ball_row == CELLS - 1 {
            true => (if self.paddle == self.ball_column { 1.0 } else { -1.0 }, true),
            false => (0.0, false),
        }
    }

    fn observe(&self, pixels: &mut [u8]) {
        pixels.fill(0);
        for (row, column) in [(self.ball_row, self.ball_column), (CELLS - 1, self.paddle)] {
            for line in pixels.chunks_mut(SIDE).skip(row * CELL).take(CELL) {
                line[column * CELL..][..CELL].fill(255);
            }
        }
    }

    fn draw(&self) -> Canvas {
        let mut canvas = Canvas::new([4.0, -4.2], 13.5);
        let paddle = self.paddle as f64;
        canvas.line([-0.5, -8.6], [8.5, -8.6], 0.04, GREY);
        canvas.line([paddle - 0.35, -8.0], [paddle + 0.35, -8.0], 0.15, BLUE);
        canvas.disc([self.ball_column as f64, -(self.ball_row as f64)], 0.35, ORANGE);
        canvas
    }
}
