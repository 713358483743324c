//! Handing a command to every worker and gathering the replies: all that threads and Ray differ in.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rayon::prelude::*;

use super::protocol::{Command, Failure, Reply};
use super::worker::Worker;
use crate::config::WorkersConfig;

pub(super) enum Setback {
    Failed(Failure),
    /// A worker went away, for this reason. The next call makes all of them anew, so it must be a `Restore`.
    Lost(String),
}

impl<T: Into<Failure>> From<T> for Setback {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

pub(super) trait Crew: Send {
    /// Has each worker obey its command, and returns the replies in worker order.
    fn call<'a>(
        &mut self,
        command: &(dyn Fn(usize) -> Command<'a> + Sync),
    ) -> Result<Vec<Reply>, Setback>;
}

/// The steps of one asynchronous round, which workers claim a slice at a time.
pub(super) struct Budget {
    claimed: AtomicUsize,
    steps: usize,
    slice: usize,
}

impl Budget {
    /// A slice is a sixteenth of a fair share: the longest that anyone waits for a slow worker.
    pub fn new(workers: &WorkersConfig) -> Self {
        Self {
            claimed: 0.into(),
            steps: workers.count * workers.rollout,
            slice: workers.rollout.div_ceil(16),
        }
    }

    pub fn claim(&self) -> usize {
        self.steps
            .saturating_sub(self.claimed.fetch_add(self.slice, Ordering::Relaxed))
            .min(self.slice)
    }
}

/// Workers as tasks of the current rayon pool. None waits for another, so any number of them runs
/// on any number of threads.
pub(super) struct Threads {
    pub workers: Vec<Worker>,
    pub config: WorkersConfig,
}

impl Crew for Threads {
    fn call<'a>(
        &mut self,
        command: &(dyn Fn(usize) -> Command<'a> + Sync),
    ) -> Result<Vec<Reply>, Setback> {
        let budget = Budget::new(&self.config);
        let called = Instant::now();
        let obey = |(index, worker): (usize, &mut Worker)| {
            worker.obey(&command(index), called, &mut || budget.claim())
        };
        let results: Vec<_> =
            self.workers.par_iter_mut().with_max_len(1).enumerate().map(obey).collect();
        // In worker order, so that the same failure is reported whichever came first.
        Ok(results.into_iter().collect::<Result<_, Failure>>()?)
    }
}
