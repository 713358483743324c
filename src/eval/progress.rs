//! How far an evaluation has come.

use std::time::{Duration, Instant};

use super::Transition;
use crate::terminal::grouped;

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Progress {
    /// As in `evaluating`.
    doing: &'static str,
    wanted: usize,
    episodes: usize,
    steps: u64,
    described: Instant,
}

impl Progress {
    pub fn new(doing: &'static str, wanted: usize) -> Self {
        Self { doing, wanted, episodes: 0, steps: 0, described: Instant::now() }
    }

    /// Counts a step, and describes the whole a few times a second.
    pub fn add(&mut self, transition: &Transition) -> Option<String> {
        let Transition { result, counted, .. } = transition;
        self.steps += transition.rows().count() as u64;
        self.episodes +=
            (0..counted.len()).filter(|&env| counted[env] && result.has_ended(env)).count();
        (self.described.elapsed() >= INTERVAL).then(|| {
            self.described = Instant::now();
            let (episodes, steps) = (self.episodes, grouped(self.steps));
            format!("{}: {episodes} of {} episodes, {steps} steps", self.doing, self.wanted)
        })
    }
}
