//! The range of the values that the buffer's episodes show, which a categorical critic has to cover.

use serde::{Deserialize, Serialize};

use super::{Arrival, Position, Replay, row};

/// An unfinished episode is looked at from one row in so many. A prime does not fall in step with rounds.
const ROWS_PER_LOOK: u64 = 61;
/// Rewards more than so many horizons away count for next to nothing.
const HORIZONS: f64 = 4.0;

/// In raw rewards. It has 0 in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ValueRange {
    pub least: f64,
    pub most: f64,
}

impl ValueRange {
    pub fn with(self, value: f64) -> Self {
        Self { least: self.least.min(value), most: self.most.max(value) }
    }

    pub fn size(self) -> f64 {
        self.most.max(-self.least)
    }
}

/// What a reward of 1 at every step adds up to. Without a discount, that is taken to have an end too.
pub(super) fn horizon(gamma: f64) -> f64 {
    1.0 / (1.0 - gamma).max(1e-4)
}

impl Replay {
    /// Of the discounted returns from any step on. It never shrinks.
    pub fn values(&self) -> ValueRange {
        self.at.values
    }

    /// Goes on from what another buffer has seen, since the networks were trained on that.
    pub fn inherit(&mut self, other: &Position) {
        (self.at.values, self.at.hindsight) = (other.values, other.hindsight.for_new_buffer());
    }

    pub fn cover(&mut self, other: ValueRange) {
        self.at.values = self.at.values.with(other.least).with(other.most);
    }

    /// Takes in the returns that end at the newest row.
    pub(super) fn note_values(&mut self) {
        let (newest, gamma) = (self.at.end - 1, self.shape.gamma);
        let arrival = row::arrival(self.row(newest));
        if arrival == Arrival::Running && !newest.is_multiple_of(ROWS_PER_LOOK) {
            return;
        }
        let indices = std::iter::successors(Some(newest), |&at| self.before(at, self.row(at)));
        let steps = indices.map(|at| self.row(at)).take_while(|row| row::arrival(row).is_step());
        let rewards =
            steps.take((HORIZONS * horizon(gamma)) as usize).map(row::reward).map(f64::from);
        let mut value = 0.0;
        if arrival == Arrival::Truncated {
            // A value goes on past the time limit, with rewards like those of the episode's later half.
            let later = rewards.clone().count().div_ceil(2).max(1);
            value = horizon(gamma) * rewards.clone().take(later).sum::<f64>() / later as f64;
        }
        self.at.values = rewards.fold(self.at.values.with(value), |range, reward| {
            value = reward + gamma * value;
            range.with(value)
        });
    }
}
