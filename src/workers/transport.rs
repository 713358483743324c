//! Handing a command to every worker and gathering the replies: all that threads and Ray differ in.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use super::Worker;
use crate::config::WorkersConfig;
use crate::{Error, Result};

/// Why a worker could not go on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub error: Error,
    /// The samples that it had, as a safetensors file.
    #[serde(with = "serde_bytes")]
    pub batch: Option<Vec<u8>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, batch: None }
    }
}

pub(crate) enum Setback {
    Failed(Failure),
    /// A worker went away, for this reason. The next call makes all of them anew, so it must restore them.
    Lost(String),
}

impl<T: Into<Failure>> From<T> for Setback {
    fn from(failure: T) -> Self {
        Self::Failed(failure.into())
    }
}

/// Makes the command for each worker, given its number.
pub(crate) type Commands<'a, W> = &'a (dyn Fn(usize) -> <W as Worker>::Command + Sync);

pub(crate) trait Transport<W: Worker>: Send {
    /// Has each worker execute its command, and returns the replies in worker order.
    fn call(&mut self, command: Commands<W>) -> Result<Vec<W::Reply>, Setback>;

    /// Gives an idle worker a command, and does not wait. Only under `async` is there a thread for
    /// it. A `call` first waits for all that are busy, and drops their replies.
    fn post(&mut self, worker: usize, command: W::Command) -> Result<()>;

    /// The next reply to a `post`, and whose it is. With `wait`, one must be to come.
    fn receive(&mut self, wait: bool) -> Result<Option<(usize, W::Reply)>, Setback>;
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
