//! Handing a command to every worker and gathering the replies: all that threads and Ray differ in.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use super::Worker;
use crate::Error;
use crate::config::WorkersConfig;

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
    /// Has each worker obey its command, and returns the replies in worker order.
    fn call(&mut self, command: Commands<W>) -> Result<Vec<W::Reply>, Setback>;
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
