//! The steps that the workers of this process have taken, for showing while a slow round lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// On cache lines of its own, so that workers do not slow each other.
#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicU64);

#[derive(Clone)]
pub(crate) struct Meter(Arc<[Count]>);

impl Meter {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Count::default()).collect())
    }

    /// Only that worker may call this.
    #[inline]
    pub fn add(&self, worker: usize, steps: usize) {
        let Count(count) = &self.0[worker];
        count.store(count.load(Ordering::Relaxed) + steps as u64, Ordering::Relaxed);
    }

    pub fn steps(&self) -> u64 {
        self.0.iter().map(|Count(count)| count.load(Ordering::Relaxed)).sum()
    }
}
