//! How far an evaluation has come.

use std::time::{Duration, Instant};

use super::Transition;
use crate::env::Outcome;
use crate::terminal::grouped;

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    wanted: usize,
    episodes: usize,
    steps: u64,
    described: Instant,
}

impl Progress {
    pub fn new(wanted: usize) -> Self {
        Self { wanted, episodes: 0, steps: 0, described: Instant::now() }
    }

    /// Counts a step, and describes the whole a few times a second.
    pub fn add(&mut self, Transition { result, counted, .. }: &Transition) -> Option<String> {
        for (outcome, _) in result.outcomes.iter().zip(*counted).filter(|(_, counted)| **counted) {
            self.steps += 1;
            self.episodes += usize::from(*outcome != Outcome::Running);
        }
        (self.described.elapsed() >= INTERVAL).then(|| {
            self.described = Instant::now();
            let (episodes, steps) = (self.episodes, grouped(self.steps));
            format!("evaluating: {episodes} of {} episodes, {steps} steps", self.wanted)
        })
    }
}
